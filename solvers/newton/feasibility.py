"""Newton's method as a test of whether a form's constraints can be met."""

from __future__ import annotations

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.stop import Stop
from fenchelsvm.solvers.newton.solver import Newton

MET = 1e-6  # a violation at which the constraints are as good as met


def check_feasible(form: DualForm, stop: Stop, stalled: Solution) -> None:
    """Raise `NoSolutionError` if infeasible constraints are why a solver has stalled.

    Cheap steps move α out along the ray that proves it at a constant pace, too slowly
    to finish the proof. Newton's method gets there in a few steps.
    """
    tol, newton = max(stop.tol, MET), Newton()
    if not form.terms.has_constraints or newton.declines(form):
        return
    if assess(form, stalled).violation > tol:
        newton.solve(form, Stop(tol, stop.deadline), None)
