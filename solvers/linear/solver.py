"""The solver for explicit features, which chooses its method by the form."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import inf

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.extended import WithCoordinates
from fenchelsvm.kernels.features import Features
from fenchelsvm.solvers.handover import SMOThenNewton
from fenchelsvm.solvers.linear.columns import FEW_COLUMNS, newton_on_columns
from fenchelsvm.solvers.linear.descent import can_shrink, descend, suits_descent
from fenchelsvm.solvers.linear.multipliers import smoothed_rounds
from fenchelsvm.solvers.linear.penalty import Regularized
from fenchelsvm.solvers.linear.plans import step_ns
from fenchelsvm.solvers.linear.proximal_newton import ProximalNewton
from fenchelsvm.solvers.linear.quasi_newton import QuasiNewton
from fenchelsvm.solvers.linear.row_space import in_row_space, row_space_ns
from fenchelsvm.solvers.linear.shrinking import newton_with_shrinking
from fenchelsvm.solvers.linear.small import solve_small
from fenchelsvm.solvers.linear.smooth import SmoothLosses
from fenchelsvm.solvers.linear.working_set import stored_features
from fenchelsvm.solvers.stages import Method, hand_over

FAR_OFF = 1e-3  # a stall beyond this violation is a worse start than none
FEWEST_STEPS = 16  # that wide data take as they are
FEW_ROWS, SMO_ROWS, ROWS_PER_COLUMN = 100, 2000, 3
MANY_TERMS = 5000  # beyond, it pays to hold those still that are far from a kink
_SMO = SMOThenNewton(only_on_stall=True)


@dataclass(frozen=True)
class LinearSolver:
    """Works on w itself, in time and memory linear in the non-zeros of the data.

    A method that suits the form goes first. If there is none, or if it stalls, the
    augmented Lagrangian method takes over, which can solve any convex form.
    """

    name = "linear"

    def declines(self, dual: DualForm) -> str | None:
        if not isinstance(dual.points, Features):
            return "the kernel has no explicit features"
        return None

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        is_long = len(dual) > MANY_TERMS and can_shrink(dual)
        small = (
            None
            if is_long or _suits_smo(dual)
            else solve_small(dual, stop, start, _large)
        )
        return small or _large(dual, stop, start)


def _suits_smo(form: DualForm) -> bool:
    """Where sweeps crawl on kinks with few rows for each column, like rows undo each
    other's steps. SMO moves them in pairs, on a K that is hardly larger than F."""
    features = form.points
    assert isinstance(features, Features)
    rows = len(features) // max(len(form.h), 1)  # a budget has two terms for each
    is_square = FEW_ROWS < rows < min(SMO_ROWS, ROWS_PER_COLUMN * features.width)
    if not is_square or form.terms.is_smooth or isinstance(features, WithCoordinates):
        return False
    return not _SMO.declines(form)


def _large(form: DualForm, stop: Stop, start: Solution | None) -> Solution:
    on_w = isinstance(form.points, WithCoordinates)
    general: Method = newton_on_columns if on_w else newton_with_shrinking
    general = _SMO.solve if _suits_smo(form) else general
    if (narrow_ns := row_space_ns(form, stop.deadline)) < inf:
        general = partial(_narrowed, general)
    if narrow_ns < FEWEST_STEPS * step_ns(form):
        return general(form, stop, start)
    first = (_penalised if on_w else _under_ridge)(form, stop, start)
    if first is None:
        return general(form, stop, start)
    return hand_over(form, stop, first, general)


def _narrowed(
    last: Method, form: DualForm, stop: Stop, start: Solution | None
) -> Solution:
    if row_space_ns(form, stop.deadline) == inf:
        return last(form, stop, start)
    found = in_row_space(LinearSolver().solve, form, stop, start)
    return hand_over(form, stop, found, last)


def _penalised(form: DualForm, stop: Stop, start: Solution | None) -> Solution | None:
    problem = Regularized.of(form)
    if not problem or (features := stored_features(problem.data)) is None:
        return None
    if not (losses := SmoothLosses.of(problem.data)):
        is_wide = len(problem.order) > FEW_COLUMNS * form.outputs
        parts = form, problem, features, stop, start
        return smoothed_rounds(*parts) if is_wide else None
    method = ProximalNewton(form, problem, features, losses, stop, start)
    found = method.run()
    has_run_off = found.status == "stalled" and not method.violation < FAR_OFF
    return None if has_run_off else found


def _under_ridge(form: DualForm, stop: Stop, start: Solution | None) -> Solution | None:
    if suits_descent(form) and (found := descend(form, stop, start)):
        return found
    if not (form.lam > 0 and (losses := SmoothLosses.of(form))):
        return None
    method = QuasiNewton(losses, stop, start)
    method.rival_ns = row_space_ns(form, stop.deadline)
    return method.run()
