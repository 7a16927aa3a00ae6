"""Points with explicit feature vectors, so that w can be held and K need not be."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense, squared_norms
from fenchelsvm.kernels.points import Points


class Features(Points):
    """The rows of a matrix F of points × `width`, which need not be stored."""

    width: int

    @abstractmethod
    def forward(self, weights: Array) -> Array:
        """F·weights, for a vector or a matrix of weights."""

    @abstractmethod
    def adjoint(self, coefficients: Array) -> Array:
        """Fᵀ·coefficients."""

    @abstractmethod
    def rows(self, index: Index) -> Matrix:
        """Some rows of F."""

    @abstractmethod
    def normal(self, H: Any) -> Array:
        """FᵀHF as a dense array, for H a sparse matrix or the vector on a diagonal."""

    @abstractmethod
    def column_squares(self, weights: Array) -> Array:
        """Σ_i weights_i·F_ik² for each k: the diagonal of `normal`, or close to it."""

    @cached_property
    def column_norms(self) -> Array:
        return np.sqrt(self.column_squares(np.ones(len(self))))

    def take(self, index: Index) -> Features:
        return MatrixFeatures(self.rows(index))

    def block(self, others: Features) -> Array:
        left, right = (p.rows(np.arange(len(p))) for p in (self, others))
        return dense(left @ right.T)

    def product(self, sources: Features, coefficients: Any) -> Array:
        return self.forward(dense(sources.adjoint(coefficients)))

    def combination(self, coefficients: Array, targets: Any = None) -> Array:
        return (self if targets is None else targets).product(self, coefficients)


class MatrixFeatures(Features):
    """Features that are stored, as an array or in CSR."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.width = matrix, matrix.shape[1]
        stored = matrix.nnz if sparse.issparse(matrix) else matrix.size / 20
        self.entry_ns = 1.0 + stored / max(matrix.shape[0], 1)

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def like(self, X: Matrix) -> MatrixFeatures:
        return MatrixFeatures(X)

    def diagonal(self) -> Array:
        return squared_norms(self.matrix)

    def forward(self, weights: Array) -> Array:
        return self.matrix @ weights

    def adjoint(self, coefficients: Array) -> Array:
        return self._transposed @ coefficients

    @cached_property
    def _transposed(self) -> Matrix:
        return self.matrix.T

    def rows(self, index: Index) -> Matrix:
        return self.matrix[index]

    def normal(self, H: Any) -> Array:
        if sparse.issparse(H):
            return dense(self._transposed @ (H @ self.matrix))
        used = np.flatnonzero(H)
        part = self.matrix[used]
        return dense(part.T @ (part * H[used, None]))

    def column_squares(self, weights: Array) -> Array:
        if sparse.issparse(self.matrix):
            return self.matrix.power(2).T @ weights
        return np.einsum("i,ij,ij->j", weights, self.matrix, self.matrix)


class WithCoordinates(Features):
    """Some features, followed by rows that each pick one coordinate of w.

    Terms on these rows are how a regularizer acts on the coordinates themselves.
    """

    def __init__(self, base: Features, coordinates: Index) -> None:
        self.base, self.coordinates = base, coordinates
        self.width, self.entry_ns = base.width, base.entry_ns
        count = len(coordinates)
        self._picks = sparse.csr_array(
            (np.ones(count), coordinates, np.arange(count + 1)), (count, self.width)
        )

    def __len__(self) -> int:
        return len(self.base) + len(self.coordinates)

    def diagonal(self) -> Array:
        return np.concatenate([self.base.diagonal(), np.ones(len(self.coordinates))])

    def forward(self, weights: Array) -> Array:
        return np.concatenate([self.base.forward(weights), weights[self.coordinates]])

    def adjoint(self, coefficients: Array) -> Array:
        n = len(self.base)
        return self.base.adjoint(coefficients[:n]) + self._picks.T @ coefficients[n:]

    def rows(self, index: Index) -> Matrix:
        picked = index >= len(self.base)
        parts = (
            sparse.csr_array(self.base.rows(index[~picked])),
            self._picks[index[picked] - len(self.base)],
        )
        order = np.argsort(np.argsort(picked, kind="stable"))
        return sparse.vstack(parts, format="csr")[order]

    def normal(self, H: Any) -> Array:
        """No term couples a coordinate with a data row, so H is block diagonal."""
        n = len(self.base)
        if sparse.issparse(H):
            H = H.tocsr()
            upper, lower = H[:n, :n], H[n:, n:]
        else:
            upper, lower = H[:n], sparse.diags_array(H[n:])
        return self.base.normal(upper) + dense(self._picks.T @ lower @ self._picks)

    def column_squares(self, weights: Array) -> Array:
        n = len(self.base)
        return self.base.column_squares(weights[:n]) + self._picks.T @ weights[n:]
