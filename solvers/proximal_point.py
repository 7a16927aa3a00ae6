"""The proximal point method on the free variables (Rockafellar, 1976), around SMO.

SMO needs equalities that fall into groups. Adding ‖b − b̄‖²/(2σ) to the primal removes
them: the dual then has the matrix Q/λ + σEEᵀ and the linear term αᵀE(b̄ − σh). Each
round solves that dual, and moves b̄ by σ(Eᵀα − h). The rounds end when the form's own
violation meets tol; Newton's method takes over if they crawl.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import _infeasibility as infeasibility
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.combined import SumPoints
from fenchelsvm.kernels.features import MatrixFeatures
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.registry import find
from fenchelsvm.solvers.smo.outer import TwoLevel

import os
SHARE = float(os.environ.get("SH", 0.3))  # of the trace of Q, which σEEᵀ has at first
MAX_WIDTH = 200
FIRST_TOL, MAX_ROUNDS = 0.1, 30
SLOW, GROWTH = 0.3, 10.0  # σ grows if b̄ moves by this share of its last move


@dataclass(frozen=True)
class ProximalPoint:
    name = "smo"

    def declines(self, dual: DualForm) -> str | None:
        if not (isinstance(dual.terms, ScalarTerms) and dual.outputs == 1 and dual.lam):
            return "a proximal term does not help either"
        return "there are too many equalities" if len(dual.h) > MAX_WIDTH else None

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        first = _rounds(dual, stop, start)
        if first.status != "stalled" or (newton := find("newton")).declines(dual):
            return first
        second = newton.solve(dual, stop.after(first.steps), first)
        note = "SMO stalled, and Newton took over"
        steps = first.steps + second.steps
        return replace(second, steps=steps, solver="smo+newton", note=note)


def _rounds(form: DualForm, stop: Stop, start: Solution | None) -> Solution:
    assert isinstance(form.terms, ScalarTerms)
    basis = _whitening(form.E)
    basis *= np.sqrt(SHARE * (np.abs(form.diagonal).sum() or 1.0) / form.lam / basis.shape[1])
    is_warm = start is not None and start.offsets is not None
    centre = np.array(start.offsets) if start and is_warm else np.zeros(len(form.h))
    found = start or Solution(form.terms.project(np.zeros(len(form))))
    tol, steps, last, inner = stop.tol if is_warm else max(FIRST_TOL, stop.tol), 0, np.inf, None
    for _ in range(MAX_ROUNDS):
        metric = basis @ basis.T  # σ, for each direction of b

        def whole(own: Solution, centre: Array = centre, metric: Array = metric) -> Solution:
            return replace(own, offsets=centre + metric @ (form.totals(own.alpha) - form.h))

        inner = _without_equalities(form, basis, centre - metric @ form.h, inner)
        later = replace(stop.after(steps, whole), tol=tol)
        found = whole(TwoLevel(inner, later, found, hasty=True).run())
        assert found.offsets is not None
        steps, move = steps + found.steps, form.lift(found.offsets - centre)
        moved, centre = 2 * float(np.abs(move).max()) / form.scale, found.offsets
        if os.environ.get("DBG"): print(f"tol {tol:.1e} steps {found.steps} moved {moved:.1e} infeas {infeasibility(form, found.alpha):.1e} {found.status}")
        if found.status != "optimal":
            return replace(found, steps=steps)
        if tol <= stop.tol and infeasibility(form, found.alpha) <= stop.tol and moved <= 10 * stop.tol:
            return replace(found, steps=steps)
        if moved > SLOW * last and moved > 10 * tol:
            basis, inner, moved = basis * np.sqrt(GROWTH), None, np.inf
        tol, last = max(stop.tol, min(tol / 3, moved / 30)), moved
    return replace(found, status="stalled", steps=steps)


def _whitening(E: Array) -> Array:
    """B with orthonormal columns in E·B, so that no unit of a variable matters."""
    sizes = np.linalg.norm(E, axis=0)
    sizes[sizes == 0] = 1.0
    _, values, vectors = np.linalg.svd(E / sizes, full_matrices=False)
    kept = values > 1e-10 * values[0]
    return (vectors[kept] / values[kept, None] / sizes).T


def _without_equalities(
    form: DualForm, basis: Array, offsets: Array, earlier: DualForm | None
) -> DualForm:
    """The form of one round. It takes over what an `earlier` one knows of Qα."""
    assert isinstance(form.terms, ScalarTerms)
    terms = form.terms.tilted(form.lift(offsets))
    if earlier is not None:
        inner = replace(earlier, terms=terms)
        inner.remember(earlier.remembered())
        return inner
    points = SumPoints([form.points, MatrixFeatures(np.sqrt(form.lam) * form.E @ basis)])
    none = np.zeros((len(form), 0))
    return replace(form, points=points, terms=terms, E=none, h=np.zeros(0), losses=None, _screens=False)
