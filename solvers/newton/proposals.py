"""From the iterates of Newton's method to feasible solutions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fenchelsvm.duality.blocks import BlockCurvature
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.multiclass import RowTerms
from fenchelsvm.duality.table import EPS
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.extended import WithCoordinates
from fenchelsvm.kernels.matrices import Array

FEW_OFFSETS = 10  # up to which a product for each is cheaper than gathering their rows
DUST = 1e-10  # a weight that changes the decisions this little is 0 if α allows it


@dataclass(frozen=True, eq=False)
class Proposal:
    """A point inside the terms' domain, whose equalities are mended on demand."""

    form: DualForm
    point: Solution
    H: GeneralizedHessian

    @cached_property
    def solution(self) -> Solution:
        alpha = rebalanced(self.form, self.point.alpha, self.H)
        return _with_exact_coordinates(self.form, replace(self.point, alpha=alpha))


def offset_curvature(form: DualForm, H: GeneralizedHessian) -> Array:
    """EᵀHE, with a row and a column for each offset."""
    count = len(form.h)
    is_by_row = isinstance(form.terms, RowTerms) and form.terms.outputs == form.outputs
    if is_by_row and isinstance(H, BlockCurvature) and form.E.shape[1] == 1:
        return _summed_blocks(H, form.E**2)
    if count > FEW_OFFSETS and len(H.index) * count <= 1e6:
        G = H.gather(form.offset_rows(H.index))
        return G.T @ G
    images = [form.totals(H.times(form.lift(unit))) for unit in np.eye(count)]
    return np.reshape(images, (count, count))


def _summed_blocks(H: BlockCurvature, weights: Array) -> Array:
    """The weighted sum of (diag(own) + left·rightᵀ)·D·(the same)ᵀ over the rows."""
    arrays = H.diagonal, H.coupling.own, H.coupling.left, H.coupling.right
    d, own, left, right = (each.reshape(len(weights), -1) for each in arrays)
    left, d = left * (d != 0), d * weights
    pulled = d * right
    cross = (own * pulled).T @ left
    along = left.T * np.einsum("ik,ik->i", pulled, right) @ left
    return np.diag(np.einsum("ik,ik->k", own * d, own)) + cross + cross.T + along


def rebalanced(form: DualForm, alpha: Array, H: GeneralizedHessian) -> Array:
    """Restore Eᵀα = h on the curved terms only: dust on the others would free them."""
    gram, before = None, np.inf
    while len(H.index):  # a term that is pushed out of its domain leaves some undone
        missing = form.h - form.totals(alpha)
        size = np.abs(missing).max(initial=0.0)
        if not EPS * np.abs(alpha).sum() < size < before / 4:
            break
        gram, before = offset_curvature(form, H) if gram is None else gram, size
        if not np.isfinite(gram).all():
            break
        shift = np.linalg.lstsq(gram, missing, rcond=1e-13)[0]
        alpha = form.terms.project(alpha + H.times(form.lift(shift)))
    return alpha


def _with_exact_coordinates(form: DualForm, found: Solution) -> Solution:
    """Give w the exact zeros and bounds that its own terms call for.

    Their multipliers then take up what is left of the balance Fᵀα = λw.
    """
    points = form.points
    if not isinstance(points, WithCoordinates) or found.weights is None:
        return found
    n, w = len(points.base), form.columns(found.weights).copy()
    t = points.forward(w).ravel()
    snapped = form.columns(form.terms.snap(found.alpha, t))[n:].copy()
    effects = (np.abs(w).T * points.base.column_norms).T[points.coordinates]
    at_zero = form.columns(form.terms.distances(found.alpha, np.zeros(len(t))))[n:] == 0
    snapped[at_zero & (effects <= DUST * form.scale)] = 0.0
    pinned = np.nonzero(snapped != form.columns(t)[n:])
    w[points.coordinates[pinned[0]], *pinned[1:]] = snapped[pinned]
    alpha = form.columns(found.alpha).copy()
    missing = form.lam * w - points.adjoint(alpha)
    alpha[n + pinned[0], *pinned[1:]] += missing[points.coordinates][pinned]
    return replace(found, alpha=form.terms.project(alpha.ravel()), weights=w.ravel())
