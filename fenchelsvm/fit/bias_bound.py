"""How far the bias is from every optimal one, which the ridge does not tell.

Each loss matches its multiplier on an interval of decisions, and so of biases. Above
all their lower ends b⁻ no optimal multiplier is greater than ours. As both sum to the
same, they are then equal, and the bias is below all upper ends b⁺. So an optimal bias
lies between max b⁻ and min b⁺, once the scores have moved to the optimal ones. None
of them moves by more than ‖w − w*‖·‖φ(x)‖.
"""

from __future__ import annotations

import math

import numpy as np

from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.fit.training import Fit
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.points import Gram
from fenchelsvm.model.kernels import RBF, Laplacian
from fenchelsvm.model.primal import Primal


def longest_square(primal: Primal, points: Gram) -> float:
    """A bound on ‖φ(x)‖² over the training rows."""
    space = primal.spaces[0]
    if space.subspace:  # its features are never all at hand
        return 1.0 if isinstance(space.kernel, RBF | Laplacian) else math.inf
    if isinstance(points, Features):
        return points.longest_square
    return float(np.abs(points.diagonal()).max())


def bias_distance(fit: Fit, centre: Array | None) -> float:
    """For a problem with one function, whose features may have lost their `centre`."""
    form, checked, primal = fit.lowering.form, fit.checked, fit.lowering.dual.primal
    if not len(fit.offsets):
        return 0.0
    distance, is_on = fit.certificate.distance, form.E[:, 0] != 0
    factors = form.E[is_on, 0]
    is_one = form.E.shape[1] == 1 and len(factors) and (factors == factors[0]).all()
    if not (is_one and isinstance(form.terms, ScalarTerms)):
        return math.inf
    if primal.margins or checked.infeasibility:
        return math.inf
    ends = form.terms.decisions(checked.alpha)
    low, high = (form.columns(end - checked.decisions)[is_on] for end in ends)
    spread = np.abs([low.max(axis=0), high.min(axis=0)]).max()
    spread += distance * longest_square(primal, form.points) ** 0.5
    found = spread / abs(factors[0])
    if centre is not None:
        found += distance * np.linalg.norm(centre)
    return math.inf if math.isnan(found) else float(found)
