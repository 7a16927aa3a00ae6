"""Expressions once they have met the data: sparse linear maps, plus an offset."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Index, dense

CANCELLED = 1e-12  # of its summands: a sum below this, as of centred data, is zero


def beyond_rounding(sums: Any, sizes: Any) -> Any:
    """The sums, but 0 where they cancel: a free variable would make use of the rest."""
    return sums * (abs(sums) > CANCELLED * sizes)


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A sparse matrix. Most have one entry in each row, and then need no scipy.

    Without a `matrix`, row j is factor[j] at column index[j]. An `index` of None
    stands for 0, 1, 2, ..., and a `factor` of None for ones.
    """

    rows: int
    columns: int
    index: Index | None = None
    factor: Array | None = None
    matrix: Any = None

    @classmethod
    def of(cls, matrix: Any) -> LinearMap:
        matrix = sparse.csr_array(matrix, dtype=np.float64)
        return cls(matrix.shape[0], matrix.shape[1], matrix=matrix)

    @classmethod
    def stacked(
        cls, parts: Sequence[tuple[int, LinearMap | None]], columns: int
    ) -> LinearMap:
        """One below the other. Each comes with its height, and None is zero."""
        maps = [
            cls.of(sparse.csr_array((n, columns))) if m is None else m for n, m in parts
        ]
        if len(maps) == 1:
            return maps[0]
        if not all(each.is_selection for each in maps):
            return cls.of(sparse.vstack([each.csr() for each in maps], format="csr"))
        index = np.concatenate([each.places for each in maps])
        return cls(len(index), columns, index)

    @property
    def is_selection(self) -> bool:
        """Whether each row is one entry of the argument, as it stands."""
        return self.matrix is None and self.factor is None

    @property
    def places(self) -> Index:
        return np.arange(self.rows) if self.index is None else self.index

    @property
    def factors(self) -> Array:
        return np.ones(self.rows) if self.factor is None else self.factor

    def take(self, rows: Index) -> LinearMap:
        if self.matrix is not None:
            return LinearMap.of(self.matrix[rows])
        index = rows if self.index is None else self.index[rows]
        factor = None if self.factor is None else self.factor[rows]
        return LinearMap(len(rows), self.columns, index, factor)

    def scaled(self, by_row: Array) -> LinearMap:
        if self.matrix is not None:
            return LinearMap.of(sparse.diags_array(by_row) @ self.matrix)
        factor = by_row if self.factor is None else by_row * self.factor
        kept = None if (factor == 1).all() else factor
        return LinearMap(self.rows, self.columns, self.index, kept)

    def over(self, by_row: Array) -> LinearMap:
        """`scaled` by the inverse, which leaves exact ones where the factors agree."""
        if self.matrix is not None:
            return self.scaled(1 / by_row)
        return LinearMap(self.rows, self.columns, self.index).scaled(
            self.factors / by_row
        )

    def placed(self, first: int, columns: int) -> LinearMap:
        """The same as a part of a wider matrix, from its column `first` on."""
        if columns == self.columns:
            return self
        if (A := self.matrix) is None:
            return LinearMap(self.rows, columns, self.places + first, self.factor)
        entries = A.data, A.indices + first, A.indptr
        return LinearMap.of(sparse.csr_array(entries, shape=(self.rows, columns)))

    def by_output(self, outputs: int) -> LinearMap | None:
        """The A for which this is A ⊗ I, if there is one."""
        if self.rows % outputs or self.columns % outputs:
            return None
        if not self.is_selection:
            A = (whole := self.csr())[::outputs, ::outputs]
            product = sparse.kron(A, sparse.eye_array(outputs), "csr")
            return None if (product != whole).nnz else LinearMap.of(A)
        rows, columns = self.rows // outputs, self.columns // outputs
        if self.index is None:
            return LinearMap(rows, columns)
        index = self.index[::outputs] // outputs
        wanted = index[:, None] * outputs + np.arange(outputs)
        is_product = (wanted.ravel() == self.index).all()
        return LinearMap(rows, columns, index) if is_product else None

    def __add__(self, other: LinearMap) -> LinearMap:
        is_simple = self.matrix is None and other.matrix is None
        if is_simple and np.array_equal(self.places, other.places):
            plain = LinearMap(self.rows, self.columns, self.index)
            a, b = self.factors, other.factors
            return plain.scaled(beyond_rounding(a + b, abs(a) + abs(b)))
        A, B = self.csr(), other.csr()
        return LinearMap.of(beyond_rounding(A + B, abs(A) + abs(B)))

    def after(self, left: LinearMap) -> LinearMap:
        """left·self."""
        if left.is_selection:
            return self if left.index is None else self.take(left.index)
        is_identity = self.is_selection and self.index is None
        if is_identity:
            return left
        A, B = left.csr(), self.csr()
        if left.matrix is None:
            return LinearMap.of(A @ B)
        return LinearMap.of(beyond_rounding(A @ B, abs(A) @ abs(B)))

    def csr(self) -> Any:
        if self.matrix is not None:
            return self.matrix
        entries = self.factors, self.places, np.arange(self.rows + 1)
        return sparse.csr_array(entries, shape=(self.rows, self.columns))

    def dense(self) -> Array:
        if self.matrix is not None:
            return self.matrix.toarray()
        if self.columns == 1:
            return self.factors[:, None]
        out = np.zeros((self.rows, self.columns))
        out[np.arange(self.rows), self.places] = self.factors
        return out

    def adjoint(self, values: Array) -> Array:
        if self.matrix is not None:
            return self.matrix.T @ values
        values = values if self.factor is None else values * self.factor
        if self.index is None:
            return values
        return np.bincount(self.index, values, self.columns)


@dataclass(frozen=True, eq=False)
class AffineArray:
    """Σ maps[k]·x_k + offset, flattened row by row. An `offset` of None is zero.

    Each x_k is a variable, or the values of a function on one table of data.
    """

    shape: tuple[int, ...]
    maps: dict[Any, LinearMap]
    offset: Array | None = None

    @classmethod
    def unknown(cls, key: Any, shape: tuple[int, ...]) -> AffineArray:
        return cls(shape, {key: LinearMap(math.prod(shape), math.prod(shape))})

    @classmethod
    def of(cls, value: Any) -> AffineArray:
        if isinstance(value, AffineArray):
            return value
        array = np.asarray(dense(value), np.float64)
        return cls(array.shape, {}, array.ravel())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def offsets(self) -> Array:
        return np.zeros(self.size) if self.offset is None else self.offset

    def rearranged(self, how: Callable[[Index], Any]) -> AffineArray:
        """The entries, selected and ordered as `how` does it to their numbers."""
        positions = np.asarray(how(np.arange(self.size).reshape(self.shape)))
        flat = positions.ravel()
        maps = {key: each.take(flat) for key, each in self.maps.items()}
        offset = None if self.offset is None else self.offset[flat]
        return AffineArray(positions.shape, maps, offset)

    def broadcast(self, other: tuple[int, ...]) -> AffineArray:
        if other == self.shape or not other:
            return self
        if not self.shape and self.offset is None:  # a bias: the commonest case
            first = np.zeros(math.prod(other), np.intp)
            return AffineArray(other, {k: m.take(first) for k, m in self.maps.items()})
        shape = np.broadcast_shapes(self.shape, other)
        if shape == self.shape:
            return self
        return self.rearranged(lambda places: np.broadcast_to(places, shape))

    def plus(self, other: AffineArray) -> AffineArray:
        left, right = self.broadcast(other.shape), other.broadcast(self.shape)
        maps = dict(left.maps)
        for key, each in right.maps.items():
            maps[key] = maps[key] + each if key in maps else each
        is_linear = left.offset is None and right.offset is None
        return AffineArray(
            left.shape, maps, None if is_linear else left.offsets + right.offsets
        )

    def times(self, factor: Any) -> AffineArray:
        factor = np.asarray(dense(factor), np.float64)
        if not np.isfinite(factor).all():
            raise ValueError("a factor is not finite, as after a division by zero")
        own = self.broadcast(factor.shape)
        by_row = np.broadcast_to(factor, own.shape).flatten()
        maps = {key: each.scaled(by_row) for key, each in own.maps.items()}
        offset = None if own.offset is None else own.offset * by_row
        return AffineArray(own.shape, maps, offset)

    def mapped(self, left: LinearMap, shape: tuple[int, ...]) -> AffineArray:
        maps = {key: each.after(left) for key, each in self.maps.items()}
        offset = None if self.offset is None else left.csr() @ self.offset
        return AffineArray(shape, maps, offset)

    def summed(self, axis: int | None) -> AffineArray:
        places = np.arange(self.size).reshape(self.shape)
        places = places.ravel() if axis is None else np.moveaxis(places, axis, -1)
        shape, width = places.shape[:-1], places.shape[-1]
        count = math.prod(shape)
        entries = np.ones(self.size), places.ravel(), width * np.arange(count + 1)
        adder = sparse.csr_array(entries, shape=(count, self.size))
        return self.mapped(LinearMap.of(adder), shape)

    def after(self, matrix: Any) -> AffineArray:
        """matrix @ self, for a vector or a matrix on either side."""
        is_vector = not isinstance(matrix, LinearMap) and np.ndim(matrix) == 1
        if not isinstance(matrix, LinearMap):
            if np.ndim(matrix) not in (1, 2):
                raise ValueError("@ takes a vector or a matrix")
            matrix = LinearMap.of(matrix.reshape(1, -1) if is_vector else matrix)
        if not self.shape or matrix.columns != self.shape[0]:
            raise ValueError(f"@ cannot pair {matrix.columns} with {self.shape[:1]}")
        shape = (() if is_vector else (matrix.rows,)) + self.shape[1:]
        if (width := math.prod(self.shape[1:])) > 1:
            matrix = LinearMap.of(sparse.kron(matrix.csr(), sparse.eye_array(width)))
        return self.mapped(matrix, shape)

    def transposed(self) -> AffineArray:
        return self.rearranged(np.transpose) if len(self.shape) > 1 else self
