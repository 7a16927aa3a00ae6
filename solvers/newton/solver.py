"""The Newton solver as users configure it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import assess, rounding_level
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.features import Features
from fenchelsvm.solvers.newton.augmented_lagrangian import minimise
from fenchelsvm.solvers.newton.block_descent import Rounds, suits_rounds
from fenchelsvm.solvers.newton.defect_correction import (
    DefectCorrection,
    suits_correction,
)
from fenchelsvm.solvers.newton.factor import WHOLE_MATRIX, RefinedSystems, factored
from fenchelsvm.solvers.newton.memory import shortage
from fenchelsvm.solvers.newton.term_space import TermSpace
from fenchelsvm.solvers.newton.weight_space import WeightSpace
from fenchelsvm.solvers.stages import hand_over

# Beyond this size of Qα/λ's summands, relative to the decisions, a linear system in
# α loses too many digits, and the kernel matrix is factored into features first.
STIFF = 1e7
FAR_OFF = 1e-4  # a stall at a smaller violation is not worth a second try


@dataclass(frozen=True)
class Newton:
    """Newton's method with a line search, for every convex form.

    A differentiable loss is minimised as it stands. Any other is smoothed by the
    method of multipliers, which needs no extrapolation to reach the exact optimum.
    With a kernel, a cheaper method goes first and mostly suffices: coordinate descent
    for a multi-class loss, and steps from a model of low rank for a smooth one.
    """

    name = "newton"

    def declines(self, dual: DualForm) -> str | None:
        if not dual.is_convex:
            return "the kernel is indefinite, so the problem is not convex"
        return shortage(dual)

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        if suits_rounds(dual):
            first = Rounds(dual, stop, start).run()
            note = "coordinate descent on the rows was enough"
        elif suits_correction(dual) and (
            len(dual.points) > WHOLE_MATRIX or not _is_stiff(dual)
        ):
            first = DefectCorrection(dual, stop, start).run()
            note = "the steps came from a model of low rank"
        else:
            return _with_second_try(dual, stop, start)
        if first.status != "stalled":
            return replace(first, note=note)
        return hand_over(dual, stop, first, _with_second_try)


def _with_second_try(dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
    """A stall far from the optimum comes of a wild start, or of too firm a σ."""
    first = _newton(dual, stop, start)
    if first.status != "stalled" or (start is None and not _is_stiff(dual)):
        return first
    if assess(dual, first).violation <= FAR_OFF:
        return first
    return hand_over(dual, stop, first, _anew_and_softly)


def _anew_and_softly(dual: DualForm, stop: Stop, _: Solution | None) -> Solution:
    return _newton(dual, stop, None, softly=True)


def _newton(
    dual: DualForm, stop: Stop, start: Solution | None, softly: bool = False
) -> Solution:
    if isinstance(dual.points, Features):
        features: Features | None = dual.points
    else:
        is_zero = not dual.diagonal.any()  # leaves a system in α nothing to go by
        features = factored(dual.points) if is_zero or _is_stiff(dual) else None
        if start and _has_run_off(dual, start):
            start = None
    if features is None:
        return minimise(dual, TermSpace(dual, start, stop), stop, start, softly)
    space = WeightSpace(dual, features, start, stop.deadline)
    if features is not dual.points:
        space.systems = RefinedSystems(stop.deadline)
    return minimise(dual, space, stop, start, softly)


def _has_run_off(dual: DualForm, start: Solution) -> bool:
    """Infeasible constraints drive multipliers so far that their scores are noise."""
    return dual.terms.has_constraints and rounding_level(dual, start.alpha) > 1e-3


def _is_stiff(dual: DualForm) -> bool:
    """Constraints count as stiff, since their multipliers have no bound."""
    sizes = dual.terms.magnitudes(dual.scale)
    reach = sizes.sum() * np.max(dual.diagonal) / (dual.lam * dual.scale)
    return bool(reach > STIFF or not sizes.all())
