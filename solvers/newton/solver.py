"""The Newton solver as users configure it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.ir.form import DualForm, Solution
from fenchelsvm.ir.optimality import rounding_level
from fenchelsvm.ir.stop import Stop
from fenchelsvm.kernels.features import Features
from fenchelsvm.solvers.newton.coarse import coarse_start
from fenchelsvm.solvers.newton.factor import RefinedSystems, factored
from fenchelsvm.solvers.newton.memory import shortage
from fenchelsvm.solvers.newton.multipliers import minimise
from fenchelsvm.solvers.newton.rounds import Rounds, suits_rounds
from fenchelsvm.solvers.newton.term_space import TermSpace, is_quadratic
from fenchelsvm.solvers.newton.weight_space import WeightSpace

# Beyond this size of Qα/λ's summands, relative to the decisions, a linear system in
# α loses too many digits, and the kernel matrix is factored into features first.
STIFF = 1e7


@dataclass(frozen=True)
class Newton:
    """Newton's method with a line search, for every convex form.

    A differentiable loss is minimised as it stands. Any other is smoothed by the
    method of multipliers, which needs no extrapolation to reach the exact optimum.
    A large multi-class hinge loss gets coordinate descent first, which often suffices.
    """

    name = "newton"

    def declines(self, dual: DualForm) -> str | None:
        if not dual.is_convex:
            return "the kernel is indefinite, so the problem is not convex"
        return shortage(dual)

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        if not suits_rounds(dual):
            return _newton(dual, stop, start)
        first = Rounds(dual, stop, start).run()
        if first.status != "stalled":
            return replace(first, note="coordinate descent on the rows was enough")
        second = _newton(dual, stop.after(first.steps), first)
        return replace(second, steps=first.steps + second.steps)


def _newton(dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
    if isinstance(dual.points, Features):
        features: Features | None = dual.points
    else:
        features = factored(dual.points) if _is_stiff(dual) else None
        if start and _has_run_off(dual, start):
            start = None
    if features is None:
        if start is None and dual.terms.is_smooth and not is_quadratic(dual.terms):
            start = coarse_start(dual, stop, _newton)
        return minimise(dual, TermSpace(dual, start, stop), stop, start)
    space = WeightSpace(dual, features, start, stop.deadline)
    if features is not dual.points:
        space.systems = RefinedSystems(stop.deadline)
    return minimise(dual, space, stop, start)


def _has_run_off(dual: DualForm, start: Solution) -> bool:
    """Infeasible constraints drive multipliers so far that their scores are noise."""
    return dual.terms.has_constraints and rounding_level(dual, start.alpha) > 1e-3


def _is_stiff(dual: DualForm) -> bool:
    """Constraints count as stiff, since their multipliers have no bound."""
    sizes = dual.terms.magnitudes(dual.scale)
    reach = sizes.sum() * np.max(dual.diagonal) / (dual.lam * dual.scale)
    return bool(reach > STIFF or not sizes.all())
