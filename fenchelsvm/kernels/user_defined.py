"""Kernels whose values the user gives: a stored matrix, or a Python function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.stored import GATHER_NS, combined_rows, gather_rows


@dataclass(frozen=True, eq=False)
class StoredPoints(Gram):
    """Rows of a matrix whose columns stand for the training points.

    To steer by, the matrix is taken as `symmetric`: rows are read in place of columns.
    """

    matrix: Array
    index: Index
    symmetric: bool = False
    entry_ns: float = GATHER_NS

    @classmethod
    def of(cls, K: Matrix) -> StoredPoints:
        return cls(dense(K), np.arange(K.shape[0]))

    def __len__(self) -> int:
        return len(self.index)

    def take(self, index: Index) -> StoredPoints:
        return replace(self, index=self.index[index])

    def like(self, X: Matrix) -> StoredPoints:
        return StoredPoints.of(X)

    def diagonal(self) -> Array:
        return self.matrix[self.index, self.index]

    def single(self) -> StoredPoints:
        return replace(self, symmetric=len(self.matrix) == self.matrix.shape[1])

    def block(self, others: StoredPoints) -> Array:
        return self._written(others, np.empty((len(self), len(others))))

    def padded_block(self, others: StoredPoints, buffer: Array) -> Array:
        out = buffer[: len(self) * others.padded].reshape(len(self), others.padded)
        out[:, len(others) :] = 0
        return self._written(others, out)

    def _written(self, others: StoredPoints, out: Array) -> Array:
        gather_rows(self.matrix, self.index, others.index, out, np.arange(len(self)))
        return out

    def product(self, sources: StoredPoints, coefficients: Any) -> Array:
        rows, columns = self.matrix.shape
        is_mirrored = self.symmetric and sources.matrix is self.matrix
        if is_mirrored and coefficients.ndim == 1 and 10 * len(self) > columns:
            given = sources.index, coefficients.astype(np.float64), columns
            return combined_rows(self.matrix, *given)[self.index]
        if 4 * len(self) * len(sources) < rows * columns:
            return super().product(sources, coefficients)
        # One pass of BLAS over the whole matrix is faster than gathering a quarter.
        spread = np.zeros((columns, *coefficients.shape[1:]))
        np.add.at(spread, sources.index, dense(coefficients))
        return (self.matrix @ spread)[self.index]


@dataclass(frozen=True, eq=False)
class CallablePoints(Gram):
    """Rows of data under a function k(A, B) that returns their kernel matrix."""

    function: Callable[[Any, Any], Any]
    X: Matrix

    def __len__(self) -> int:
        return self.X.shape[0]

    def take(self, index: Index) -> CallablePoints:
        return replace(self, X=self.X[index])

    def like(self, X: Matrix) -> CallablePoints:
        return replace(self, X=X)

    def diagonal(self) -> Array:
        pieces = np.array_split(np.arange(len(self)), -(-len(self) // 128) or 1)
        parts = (self.take(piece) for piece in pieces)
        return np.concatenate([np.diagonal(part.block(part)) for part in parts])

    def block(self, others: CallablePoints) -> Array:
        shape = len(self), len(others)
        if 0 in shape:
            return np.zeros(shape)
        K = np.array(dense(self.function(self.X, others.X)), np.float64)
        if K.shape != shape:
            raise ValueError(
                f"the kernel function returned the shape {K.shape} for {shape[0]} and "
                f"{shape[1]} rows; k(A, B) must return a matrix of len(A) × len(B)"
            )
        if not np.isfinite(K).all():
            raise ValueError("the kernel function returned NaN or infinity")
        return K
