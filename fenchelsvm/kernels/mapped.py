"""The feature vectors A·φ of the terms, where A is a sparse matrix of terms × rows."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.channels import ChannelPoints
from fenchelsvm.kernels.delegating import DelegatingPoints
from fenchelsvm.kernels.extended import WithOrigin
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.jit import jit
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense, squared_norms
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.symmetric import own_product
from fenchelsvm.kernels.threads import in_slices

GATHER_NS = 0.5


def mapped(points: Gram, A: Any) -> Gram:
    """A·φ, for A None (the identity), an array of row numbers, or a CSR matrix."""
    if A is None:
        return points
    if isinstance(points, Features):
        return MappedFeatures(points, as_map(A, len(points)))
    return MappedPoints(points, A) if sparse.issparse(A) else RepeatedPoints(points, A)


def as_map(A: Any, rows: int) -> Any:
    """Any of the three forms of A as a CSR matrix."""
    if sparse.issparse(A):
        return A
    index = np.arange(rows) if A is None else A
    entries = np.ones(len(index)), index, np.arange(len(index) + 1)
    return sparse.csr_array(entries, shape=(len(index), rows))


def with_origin(points: Gram) -> Gram:
    """The points, and one more whose feature vector is zero."""
    if isinstance(points, Features):
        return WithOrigin(points)
    rows = np.append(np.arange(len(points)), 0)
    return ChannelPoints(points, rows, np.append(np.ones(len(points)), 0.0)[:, None])


class RepeatedPoints(DelegatingPoints):
    """Some rows, which may occur several times; products take each only once."""

    def __init__(self, base: Gram, rows: Index) -> None:
        self.base, self.rows = base, rows
        self.entry_ns, self.dtype = base.entry_ns, base.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: Index) -> RepeatedPoints:
        return RepeatedPoints(self.base, self.rows[index])

    def single(self) -> RepeatedPoints:
        return RepeatedPoints(self.base.single(), self.rows)

    @cached_property
    def plain(self) -> Gram:  # type: ignore[override]
        return self.base.take(self.rows)

    @cached_property
    def _distinct(self) -> tuple[Gram, Index]:
        """The rows that occur, and the place of each term's among them."""
        occurs = np.zeros(len(self.base), bool)
        occurs[self.rows] = True
        return self.base.take(np.flatnonzero(occurs)), np.cumsum(occurs)[self.rows] - 1

    def product(self, sources: RepeatedPoints, coefficients: Any) -> Array:
        targets, places = self._distinct
        if coefficients.ndim > 1:
            return targets.product(sources.plain, coefficients)[places]
        rows, own = sources._distinct
        return rows.combination(np.bincount(own, coefficients), targets)[places]


class MappedPoints(Gram):
    """Kernel values are computed once for each row that the terms touch."""

    def __init__(self, base: Gram, A: Any) -> None:
        self.base, self.A = base, A
        self.entry_ns, self.dtype = base.entry_ns, base.dtype

    def __len__(self) -> int:
        return self.A.shape[0]

    def take(self, index: Index) -> MappedPoints:
        return MappedPoints(self.base, self.A[index])

    def single(self) -> MappedPoints:
        return MappedPoints(self.base.single(), self.A)

    @cached_property
    def _touched(self) -> tuple[Gram, Any]:
        """The rows that occur, and A on those columns alone."""
        rows, columns = np.unique(self.A.indices, return_inverse=True)
        entries = self.A.data.astype(self.dtype), columns, self.A.indptr
        compact = sparse.csr_array(entries, shape=(len(self), len(rows)))
        return self.base.take(rows.astype(np.intp)), compact

    def simplified(self) -> Gram:
        is_selection = (np.diff(self.A.indptr) == 1).all() and (self.A.data == 1).all()
        return self.base.take(self.A.indices.astype(np.intp)) if is_selection else self

    def diagonal(self) -> Array:
        parts = [np.zeros(0)]
        for start in range(0, len(self), 256):
            rows, A = self.take(np.arange(start, min(start + 256, len(self))))._touched
            parts.append(A.multiply(A @ rows.block(rows)).sum(axis=1, dtype=np.float64))
        return np.concatenate(parts)

    def block(self, others: MappedPoints) -> Array:
        return self._written(others, np.empty((len(self), len(others)), self.dtype))

    def padded_block(self, others: MappedPoints, buffer: Array) -> Array:
        out = buffer[: len(self) * others.padded].reshape(len(self), -1)
        out[:, len(others) :] = 0
        return self._written(others, out)

    def _written(self, others: MappedPoints, out: Array) -> Array:
        (rows, left), (columns, right) = self._touched, others._touched
        K: Array = np.ascontiguousarray(rows.block(columns), self.dtype)
        fill = partial(_sandwich, _entries(left), K, _entries(right), out)
        in_slices(fill, len(self), len(self) * (right.nnz + len(columns)) * GATHER_NS)
        return out

    def product(self, sources: MappedPoints, coefficients: Any) -> Array:
        (rows, left), (columns, right) = self._touched, sources._touched
        if self.base is sources.base and len(rows) == len(self.base):
            return self.A @ own_product(self.base, dense(sources.A.T @ coefficients))
        return left @ columns.combination(dense(right.T @ coefficients), rows)


def _entries(A: Any) -> tuple[Array, Array, Array]:
    return A.data, A.indices.astype(np.uintp), A.indptr.astype(np.uintp)


@jit
def _sandwich(left: Any, K: Any, right: Any, out: Any, start: int, stop: int) -> None:
    """Some rows of left·K·rightᵀ, for two matrices in CSR."""
    (a, rows, a_starts), (b, columns, b_starts) = left, right
    mixed = np.empty(K.shape[1], K.dtype)
    for j in range(start, stop):
        mixed[:] = 0
        for e in range(a_starts[j], a_starts[j + 1]):
            factor, row = a[e], K[rows[e]]
            for k in range(len(mixed)):
                mixed[k] += factor * row[k]
        for k in range(len(b_starts) - 1):
            total = K.dtype.type(0)
            for e in range(b_starts[k], b_starts[k + 1]):
                total += b[e] * mixed[columns[e]]
            out[j, k] = total


class MappedFeatures(Features):
    """A·F, which is never formed: ranking can have far more terms than rows."""

    def __init__(self, base: Features, A: Any) -> None:
        self.base, self.A = base, A
        self.width, self.entry_ns = base.width, base.entry_ns

    def __len__(self) -> int:
        return self.A.shape[0]

    @property
    def row_entries(self) -> float:
        mixed = self.A.nnz / max(len(self), 1)
        return min(self.width, mixed * self.base.row_entries)

    @property
    def row_ns(self) -> float:
        return 4 + self.base.row_ns * len(self.base) / max(len(self), 1)

    @property
    def outer_ns(self) -> float:
        return super().outer_ns + 40 * self.A.nnz / max(len(self), 1)

    @cached_property
    def longest_square(self) -> float:
        return float(squared_norms(self.A).max()) * self.base.longest_square

    def diagonal(self) -> Array:
        starts = range(0, len(self), 8192)
        parts = (np.arange(start, min(start + 8192, len(self))) for start in starts)
        return np.concatenate([squared_norms(self.rows(part)) for part in parts])

    def forward(self, weights: Array) -> Array:
        return self.A @ self.base.forward(weights)

    def adjoint(self, coefficients: Array) -> Array:
        return self.base.adjoint(self.A.T @ coefficients)

    def rows(self, index: Index) -> Matrix:
        return Features.mixed_rows(self.base, self.A[index])  # makes each row once

    def normal(self, H: Any) -> Array:
        H = self.A.T @ (H if sparse.issparse(H) else sparse.diags_array(H)) @ self.A
        diagonal = H.diagonal()
        only_diagonal = H.count_nonzero() == np.count_nonzero(diagonal)
        return self.base.normal(diagonal if only_diagonal else H)

    def column_squares(self, weights: Array) -> Array:
        return self.base.column_squares(self.A.power(2).T @ weights)
