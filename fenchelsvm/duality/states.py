"""Whether each multiplier is zero, free, or at an end of its range."""

from __future__ import annotations

import numpy as np

from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.terms import DualFunction
from fenchelsvm.kernels.matrices import Array

DUST = 1e-12  # a multiplier this close to a bound, relatively, is at it
STATES = np.array(["inactive", "free", "bound"])


def states_of(terms: DualFunction, alpha: Array) -> Array:
    """Places in `STATES`."""
    lower, upper = getattr(terms, "box", (-np.inf, np.inf))
    if isinstance(terms, ScalarTerms):
        lower, upper = terms.lower, terms.upper
    blur = DUST * np.abs(alpha)
    at_end = (alpha <= np.ravel(lower) + blur) | (alpha >= np.ravel(upper) - blur)
    return np.where(alpha == 0, 0, 1 + at_end)
