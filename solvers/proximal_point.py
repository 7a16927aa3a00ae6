"""The proximal point method on the free variables (Rockafellar, 1976), around SMO.

SMO needs equalities that fall into groups. Adding ‖b − b̄‖²/(2σ) to the primal removes
them: the dual then has the matrix Q/λ + σEEᵀ and the linear term αᵀE(b̄ − σh). Each
round solves that dual, and moves b̄ by σ(Eᵀα − h). The rounds end when the form's own
violation meets tol; Newton's method takes over if they crawl.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import infeasibility_of
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.combined import SumPoints
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.solvers.registry import find
from fenchelsvm.solvers.smo.outer import TwoLevel
from fenchelsvm.solvers.stages import hand_over

SHARE = 0.1  # of the trace of Q, which σEEᵀ has at first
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
        first, newton = _rounds(dual, stop, start), find("newton")
        if first.status != "stalled" or newton.declines(dual):
            return first
        return replace(hand_over(dual, stop, first, newton.solve), solver="smo+newton")


def _rounds(form: DualForm, stop: Stop, start: Solution | None) -> Solution:
    basis, trace = _whitening(form.E), np.abs(form.diagonal).sum() or 1.0
    basis *= np.sqrt(SHARE * trace / form.lam / basis.shape[1])
    found = start or Solution(form.terms.project(np.zeros(len(form))))
    centre = np.zeros(len(form.h)) if found.offsets is None else found.offsets
    tol = max(FIRST_TOL, stop.tol) if found.offsets is None else stop.tol
    steps, last, inner = 0, np.inf, None
    for _ in range(MAX_ROUNDS):
        sigma = basis @ basis.T
        whole = partial(_with_offsets, form, centre, sigma)
        inner = _without_equalities(form, basis, centre - sigma @ form.h, inner)
        later = replace(stop.after(steps, whole), tol=tol)
        found = whole(TwoLevel(inner, later, found, can_hand_over=True).run())
        assert found.offsets is not None
        steps, move = steps + found.steps, form.lift(found.offsets - centre)
        moved, centre = 2 * float(np.abs(move).max()) / form.scale, found.offsets
        error = max(tol, infeasibility_of(form, found.alpha), moved / 10)
        if found.status != "optimal" or error <= stop.tol:
            return replace(found, steps=steps)
        if moved > max(SLOW * last, 10 * tol):
            basis, inner, moved = basis * np.sqrt(GROWTH), None, np.inf
        tol, last = max(stop.tol, min(tol / 3, moved / 30)), moved
    return replace(found, status="stalled", steps=steps)


def _with_offsets(
    form: DualForm, centre: Array, sigma: Array, own: Solution
) -> Solution:
    return replace(own, offsets=centre + sigma @ (form.totals(own.alpha) - form.h))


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
    points = SumPoints(
        [form.points, MatrixFeatures(np.sqrt(form.lam) * form.E @ basis)]
    )
    none = np.zeros((len(form), 0))
    return replace(
        form,
        points=points,
        terms=terms,
        E=none,
        h=np.zeros(0),
        losses=None,
        _screens=False,
    )
