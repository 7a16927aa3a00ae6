"""From a dual form and a solver to a certified result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import (
    FEASIBLE,
    PrimalDualPoint,
    assess,
    rounding_level,
)
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.vertex import nearby_vertex
from fenchelsvm.fit.certificate import Certificate, certify
from fenchelsvm.kernels.features import Features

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
        form, violation = self.checked.form, self.certificate.violation
        if violation <= self.tol:
            return "optimal" if form.is_convex else "stationary"
        if self.solution.status not in ("optimal", "stalled"):
            return str(self.solution.status)
        at_rounding = violation <= 10 * rounding_level(form, self.checked.alpha)
        return "rounding" if at_rounding else "stalled"


def solve_certified(
    form: DualForm, run: Run, stop: Stop, start: Solution | None = None
) -> Certified:
    """Solve `form` to `stop.tol`. `run` may be called again, from its last answer."""
    tol = stop.tol
    solution = _vetted(run(form, stop, start), form)
    solution, checked = _with_lower_bound(form, run, stop, solution)
    solution, checked = _at_vertex(solution, checked, tol)
    certificate = certify(checked, tol)
    if certificate.violation > tol:
        checked, certificate = _with_better_weights(solution, checked, certificate, tol)
    return Certified(solution, checked, certificate, tol)


def _with_lower_bound(
    form: DualForm, run: Run, stop: Stop, found: Solution
) -> tuple[Solution, PrimalDualPoint]:
    """A loose tol can be met with the equalities too far off for a finite gap."""
    checked, tol = assess(form, found), stop.tol
    if checked.violation > tol:
        return found, checked
    while min(checked.infeasibility, tol) > FEASIBLE:
        tol = max(FEASIBLE, min(tol, checked.violation) / 10)
        tighter = replace(stop.after(found.steps), tol=tol)
        later = _vetted(run(form, tighter, found), form)
        steps, rival = found.steps + later.steps, assess(form, later)
        if rival.violation > checked.violation:
            return replace(found, steps=steps), checked
        found, checked = replace(later, steps=steps), rival
    return found, checked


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


def _at_vertex(
    solution: Solution, checked: PrimalDualPoint, tol: float
) -> tuple[Solution, PrimalDualPoint]:
    """An optimal vertex is preferred, since it puts the bias amid its interval."""
    if checked.violation <= tol:
        vertex = nearby_vertex(checked.form, solution.alpha)
        if vertex is not None:
            moved = replace(solution, alpha=vertex)
            rival = assess(checked.form, moved)
            if rival.violation <= tol and rival.infeasibility <= FEASIBLE:
                return moved, rival
    return solution, checked


def _with_better_weights(
    solution: Solution, checked: PrimalDualPoint, certificate: Certificate, tol: float
) -> tuple[PrimalDualPoint, Certificate]:
    """Short of the optimum, a primal method's own w can be far better than α's."""
    form = checked.form
    if solution.weights is None or not isinstance(form.points, Features):
        return checked, certificate
    w = form.columns(solution.weights.ravel())
    offsets = checked.offsets if solution.offsets is None else solution.offsets
    scores = form.points.forward(w).ravel()
    own = replace(checked, weights=w, scores=scores, offsets=offsets)
    primal = own.primal(tol)
    if not primal < certificate.primal:
        return checked, certificate
    gap = primal - certificate.dual
    distance = (2 * abs(gap) / form.lam) ** 0.5 if form.lam else np.inf
    return own, replace(certificate, primal=primal, gap=gap, distance=distance)
