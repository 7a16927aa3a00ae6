"""From a dual form and a solver to a certified result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality.bounds import ROUGH, PrimalDualPoint
from fenchelsvm.duality.existence import check_curvature
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import assess, rounding_level
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.table import EPS
from fenchelsvm.duality.units import typical
from fenchelsvm.duality.vertex import nearby_vertex
from fenchelsvm.fit.certificate import Certificate, certify
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array

MAX_ROUNDS, MOST_SHRINKS = 12, 30
DEEPEST_CUT = 1e3  # of the violation in one round, for the sake of the gap
FINEST = 4 * EPS

Run = Callable[[DualForm, Stop, Solution | None], Solution]


@dataclass(frozen=True, eq=False)
class Certified:
    """A solver's answer, the library's check of it, and the `tol` that judges it.

    A search around several solves replaces `certificate` and `tol` with its own, and
    the status follows.
    """

    solution: Solution
    checked: PrimalDualPoint
    certificate: Certificate
    tol: float

    @property
    def status(self) -> str:
        if not self.checked.form.is_convex and self.certificate.violation <= self.tol:
            return "stationary"
        if self.certificate.meets(self.tol):
            return "optimal"
        if self.solution.status not in ("optimal", "stalled"):
            return str(self.solution.status)
        return "rounding" if self._is_at_rounding else "stalled"

    @property
    def _is_at_rounding(self) -> bool:
        checked, form = self.checked, self.checked.form
        sizes = np.abs(checked.alpha) + form.typical_multiplier / len(form)
        level = rounding_level(form, sizes)  # a solver may have got nowhere from 0
        level += 16 * EPS * typical(np.abs(checked.decisions)) / form.scale
        return checked.violation <= 10 * level or (
            self.certificate.gap <= 10 * checked.noise
        )


def solve_certified(
    form: DualForm, run: Run, stop: Stop, start: Solution | None = None
) -> Certified:
    """Solve `form` until its certificate meets `stop.tol`.

    A solver aims only for a violation. While that leaves the gap too wide, `run` is
    called again from its last answer, with a smaller aim.
    """
    tol = aim = stop.tol
    best = latest = _certified(form, run(form, stop, start), tol)
    steps = best.solution.steps
    for _ in range(MAX_ROUNDS):
        reached = latest.checked.violation
        if best.status in ("optimal", "stationary") or not FINEST < reached <= aim:
            break
        if latest.solution.status not in ("optimal", "stalled"):
            break
        aim = max(reached * _cut(latest), FINEST)
        later = run(form, replace(stop.after(steps), tol=aim), latest.solution)
        latest, steps = _certified(form, later, tol), steps + later.steps
        best = min(latest, best, key=_shortfall)
    solution = replace(best.solution, status=latest.solution.status, steps=steps)
    return replace(best, solution=solution)


def _shortfall(found: Certified) -> tuple[bool, float, float]:
    certificate, tol = found.certificate, found.tol
    return not certificate.meets(tol), max(certificate.violation, tol), certificate.gap


def _cut(found: Certified) -> float:
    """By how much to lower the violation, to which the gap is at most proportional."""
    certificate, tol = found.certificate, found.tol
    excess = certificate.violation / tol
    if found.checked.form.is_convex:
        excess = max(excess, min(certificate._relative_gap / tol**0.5, DEEPEST_CUT))
    return 0.25 / max(excess, 1.0)


def _certified(form: DualForm, solution: Solution, tol: float) -> Certified:
    solution = _vetted(solution, form)
    checked = assess(form, solution)
    if checked.violation > tol:
        if not form.is_convex:
            check_curvature(form, solution.alpha)
        return _with_better_weights(solution, checked, tol)
    if checked.violation > ROUGH and form.lam and form.terms.is_smooth:
        better = _with_better_weights(solution, checked, tol)
        if better.status == "optimal":
            return better
    # An optimal vertex is preferred, since it puts the bias amid its interval.
    vertex = nearby_vertex(form, solution.alpha)
    if vertex is not None and (found := _if_optimal(form, solution, vertex, tol)):
        return found
    found = Certified(solution, checked, certify(checked, tol), tol)
    if found.status in ("optimal", "stationary") or not _has_idle_bounds(checked):
        return found
    # Under a large C the gap is mostly margins that fall short by the violation.
    factor = 1 + checked.violation + 64 * EPS
    w = solution.weights
    grown = replace(
        solution,
        offsets=factor * checked.offsets,
        weights=None if w is None else factor * w,
    )
    return _if_optimal(form, grown, factor * solution.alpha, tol) or found


def _has_idle_bounds(checked: PrimalDualPoint) -> bool:
    """Whether all multipliers are far below their bounds, as at a hard margin."""
    form = checked.form
    is_small = np.abs(checked.alpha).max() < form.typical_multiplier / 2
    return bool(is_small) and not form.h.any()


def _if_optimal(
    form: DualForm, solution: Solution, alpha: Array, tol: float
) -> Certified | None:
    """The solution with other multipliers, if they meet `tol`."""
    moved = replace(solution, alpha=form.terms.project(alpha))
    if (rival := assess(form, moved)).violation > tol:
        return None
    found = Certified(moved, rival, certify(rival, tol), tol)
    return found if found.status in ("optimal", "stationary") else None


def _vetted(solution: Solution, form: DualForm) -> Solution:
    if not isinstance(solution, Solution):
        raise TypeError("a solver must return a fenchelsvm.solvers.Solution")
    alpha = np.array(solution.alpha, np.float64).ravel()
    if len(alpha) != len(form) or not np.isfinite(alpha).all():
        raise ValueError(
            f"the solver must return {len(form)} finite multipliers, and did not; if "
            "they overflowed, scale the features and targets"
        )
    return replace(solution, alpha=alpha)


def _with_better_weights(
    solution: Solution, checked: PrimalDualPoint, tol: float
) -> Certified:
    """Short of the optimum, a primal method's own w can be far better than α's."""
    form, model = checked.form, checked
    if solution.weights is not None and isinstance(form.points, Features):
        w = form.columns(solution.weights.ravel())
        offsets = checked.offsets if solution.offsets is None else solution.offsets
        scores = form.points.forward(w).ravel()
        own = replace(checked, weights=w, scores=scores, offsets=offsets)
        model = min(checked, own, key=lambda point: point.primal(tol))
    if model.weights is not None and solution.status != "optimal":
        model = _shrunk(model, tol)
    return Certified(solution, model, certify(checked, tol, model), tol)


def _shrunk(model: PrimalDualPoint, tol: float) -> PrimalDualPoint:
    """An early iterate can be far worse than w = 0, or than a point on the way."""
    for _ in range(MOST_SHRINKS):
        assert model.weights is not None
        w, scores, offsets = model.weights / 4, model.scores / 4, model.offsets / 4
        smaller = replace(model, weights=w, scores=scores, offsets=offsets)
        if not smaller.primal(tol) < model.primal(tol):
            break
        model = smaller
    return model
