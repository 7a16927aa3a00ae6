"""Explicit features F with FFᵀ = Q to within rounding, by pivoted Cholesky."""

from __future__ import annotations

import numpy as np

from fenchelsvm.duality.table import EPS
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.span import pivoted_cholesky
from fenchelsvm.kernels.threads import raise_if_abandoned
from fenchelsvm.solvers.newton.hessian import Hessian
from fenchelsvm.solvers.newton.weight_system import WeightSystems

WHOLE_MATRIX = 2500  # points up to which Q is formed, and any rank is affordable
MAX_RANK, MAX_ENTRIES = 600, 5e7  # for more points than that
NEGLIGIBLE = 16 * EPS  # what is left of a point's own squared length
REFINEMENTS, EXACT = 3, 1e-9


class RefinedSystems(WeightSystems):
    """The model is α, not w, so what a solve leaves of λw − Fᵀα comes back over λ."""

    def solve(self, hessian: Hessian, right: Array) -> Array:
        x, before = super().solve(hessian, right), np.inf
        for _ in range(REFINEMENTS):
            residual = right - hessian.times(x)
            size = float(np.linalg.norm(residual))
            if not EXACT * np.linalg.norm(right) < size < before / 10:
                break
            x, before = x + super().solve(hessian, residual), size
        return x


def factored(points: Gram) -> MatrixFeatures | None:
    """None if there are many points and Q is not of low rank."""
    lengths = np.sqrt(points.diagonal().clip(0))
    scale = np.where(lengths > 0, lengths, 1.0)
    if len(points) > WHOLE_MATRIX:
        F = _column_by_column(points, scale, (lengths > 0).astype(float))
        return None if F is None else MatrixFeatures(F * scale[:, None])
    unit = points.block(points) / scale / scale[:, None]
    L, order = pivoted_cholesky(unit, NEGLIGIBLE)
    F = L[np.argsort(order)] if L.size else np.zeros((len(points), 1))
    return MatrixFeatures(F * scale[:, None])


def _column_by_column(points: Gram, scale: Array, left: Array) -> Array | None:
    columns = np.empty((int(min(MAX_RANK, MAX_ENTRIES // len(points))), len(points)))
    for rank in range(len(columns)):
        raise_if_abandoned()
        pivot = int(left.argmax())
        if rank and left[pivot] <= NEGLIGIBLE * (1 + rank) ** 0.5:
            return np.ascontiguousarray(columns[:rank].T)
        column = points.take(np.array([pivot])).block(points)[0] / scale / scale[pivot]
        column -= columns[:rank, pivot] @ columns[:rank]
        columns[rank] = column / np.sqrt(max(left[pivot], NEGLIGIBLE))
        left -= columns[rank] ** 2
        left[pivot] = 0.0
    return None
