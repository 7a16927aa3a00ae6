"""Changes of a dual term, found from its slopes.

Near the optimum a difference of two values is all rounding, while slopes keep their
digits. So line searches that are built on them work to the last digit.
"""

from typing import Any

import numpy as np

from fenchelsvm.duality.table import LINEAR, QUADRATIC, is_curved, slopes
from fenchelsvm.kernels.jit import helper

# Gauss's rule on [0, 1], after the substitution x = 3u² − 2u³. That crowds the nodes
# towards the ends, where the slope of an entropy is infinite.
_U, _W = np.polynomial.legendre.leggauss(5)
_U = (_U + 1) / 2
NODES, WEIGHTS = _U**2 * (3 - 2 * _U), 3 * _U * (1 - _U) * _W


@helper
def mean_slope(piece: Any, a: float, b: float) -> float:
    """(f(b) − f(a))/(b − a) on one piece; exact if it is quadratic."""
    if not is_curved(piece):
        return piece[LINEAR] + piece[QUADRATIC] * 0.5 * (a + b)
    mean = 0.0
    for k in range(len(NODES)):
        mean += WEIGHTS[k] * slopes(piece, a + NODES[k] * (b - a))[0]
    return mean
