"""The Newton solver as users configure it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fenchelsvm.ir.form import DualForm, Solution
from fenchelsvm.ir.stop import Stop
from fenchelsvm.kernels.features import Features
from fenchelsvm.solvers.newton.factor import factored
from fenchelsvm.solvers.newton.memory import shortage
from fenchelsvm.solvers.newton.multipliers import minimise
from fenchelsvm.solvers.newton.term_space import TermSpace
from fenchelsvm.solvers.newton.weight_space import WeightSpace

# Beyond this size of Qα/λ's summands, relative to the decisions, a linear system in
# α loses too many digits, and the kernel matrix is factored into features first.
STIFF = 1e7


@dataclass(frozen=True)
class Newton:
    """Newton's method with a line search, for every convex form.

    A differentiable loss is minimised as it stands. Any other is smoothed by the
    method of multipliers, which needs no extrapolation to reach the exact optimum.
    """

    name = "newton"

    def declines(self, dual: DualForm) -> str | None:
        if not dual.is_convex:
            return "the kernel is indefinite, so the problem is not convex"
        return shortage(dual)

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        if isinstance(dual.points, Features):
            return minimise(
                dual, WeightSpace(dual, dual.points, start, stop.deadline), stop, start
            )
        features = factored(dual.points) if _is_stiff(dual) else None
        if features is not None:
            return minimise(
                dual, WeightSpace(dual, features, start, stop.deadline), stop, start
            )
        return minimise(dual, TermSpace(dual, start, stop), stop, start)


def _is_stiff(dual: DualForm) -> bool:
    """Constraints count as stiff, since their multipliers have no bound."""
    sizes = dual.terms.magnitudes(dual.scale)
    reach = sizes.sum() * np.max(dual.diagonal) / (dual.lam * dual.scale)
    return bool(reach > STIFF or not sizes.all())
