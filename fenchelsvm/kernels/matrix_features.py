"""Explicit features that are held as a matrix, and the products with it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels import rows as loops
from fenchelsvm.kernels.batched import combinations, fill_images
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense, squared_norms
from fenchelsvm.kernels.sums import summed_over, weighted_gram
from fenchelsvm.kernels.threads import in_slices
from fenchelsvm.kernels.transposition import transposed

WORTH_RECALLING = 4  # values for each row and column, from which products are kept
LARGE_ENTRIES, LONG_ROW, FEW_VECTORS = 2**17, 32, 12  # where our loops beat BLAS
MOST_LANES = 32  # vectors, beyond which scipy is as fast on sparse rows


class MatrixFeatures(Features):
    """Features that are stored, as an array, in CSR, or in CSC if they are `columns`.

    The last product of each kind is kept: the certificate repeats a solver's last
    check, and the next fit of a path begins with it.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.width = matrix, matrix.shape[1]
        self.is_sparse = sparse.issparse(matrix)
        self.can_round = not self.is_sparse
        self._entries = matrix.size  # of a sparse matrix, the stored ones
        self.entry_ns = 1.0 + self.row_entries / (1 if self.is_sparse else 20)
        self._is_by_row, self._is_by_column = False, False
        if self.is_sparse:
            self._is_by_column = matrix.format == "csc"
        elif matrix.size >= LARGE_ENTRIES and min(matrix.shape) >= LONG_ROW:
            self._is_by_row = matrix.flags.c_contiguous
            self._is_by_column = matrix.flags.f_contiguous
        self.keeps_summands = False
        """Whether `adjoint` also finds the sizes of its summands, for a check."""
        self._last: dict[str, tuple[Array, Array]] = {}
        self._held: tuple[Index, MatrixFeatures | None] = np.zeros(0, np.intp), None
        self._gram: Array | None = None
        self._was_single = False
        self._first_sums: tuple[Array, Array] | None = None

    def __len__(self) -> int:
        return self.matrix.shape[0]

    @cached_property
    def row_entries(self) -> float:
        return self._entries / max(len(self), 1)

    @cached_property
    def _rows(self) -> loops.Rows:
        return loops.rows_of(self.matrix.tocsr() if self.is_sparse else self.matrix)

    @cached_property
    def by_column(self) -> Matrix:
        """Fᵀ, laid out row by row."""
        if not self.is_sparse:
            return np.ascontiguousarray(self.matrix.T)
        is_dear = self._entries >= LARGE_ENTRIES and not self._is_by_column
        return transposed(self.matrix) if is_dear else self.matrix.T.tocsr()

    @cached_property
    def _transposed(self) -> MatrixFeatures:
        return MatrixFeatures(self.by_column)

    def columns(self, index: Index) -> MatrixFeatures:
        """Some distinct columns in rising order, laid out column by column.

        What was fetched and computed for the last such call is used again.
        """
        if len(index) == self.width:
            return self
        held, last = self._held
        if last is not None and np.array_equal(held, index):
            return last
        place = np.searchsorted(held, index)
        is_held = np.append(held, -1)[place] == index
        new, old = np.flatnonzero(~is_held), place[is_held]
        if self.is_sparse or self.matrix.flags.f_contiguous:
            rows = self.by_column[index]
        else:
            rows = np.empty((len(index), len(self)))
            fill = partial(loops.fill_columns, self._rows, index[new], new, rows)
            in_slices(fill, len(self), 5 * len(new) * len(self))
            if last is not None:
                loops.copy_rows(last.by_column, old, np.flatnonzero(is_held), rows)
        block = MatrixFeatures(rows.T)
        block.by_column = rows
        is_similar = not self.is_sparse and 2 * len(new) < len(index) < len(self) / 2
        if last is not None and last._gram is not None and is_similar:
            block._gram = last._gram.take(place, 0, mode="clip").take(
                place, 1, mode="clip"
            )
            block._gram[new] = rows[new] @ rows.T
            block._gram[:, new] = block._gram[new].T
        self._held = index, block
        return block

    def apart(self) -> MatrixFeatures:
        """The same features for another fit, which shares only what is constant."""
        twin = MatrixFeatures(self.matrix)
        twin.column_norms, twin._squares = self.column_norms, self._squares
        twin._rows, twin._first_sums = self._rows, self._first_sums
        return twin

    def like(self, X: Matrix) -> MatrixFeatures:
        return MatrixFeatures(X)

    def can_take(self, count: int) -> bool:
        return True

    def stored(self) -> Matrix:
        return self.matrix

    def diagonal(self) -> Array:
        return self._squares.copy()

    @cached_property
    def _squares(self) -> Array:
        if not self.is_sparse:
            return squared_norms(self.matrix)
        out = np.empty(len(self))
        loops.fill_squares(self._rows, out)
        return out

    def rows(self, index: Index) -> Matrix:
        return (self.matrix.tocsr() if self.is_sparse else self.matrix)[index]

    def _recalled(self, product: Callable[[Array], Array], x: Array) -> Array:
        """product(x), which is linear: a multiple of the last x costs nothing."""
        if self._entries < WORTH_RECALLING * (len(self) + self.width):
            return product(x)
        last = self._last.get(product.__name__)
        if last is None or (factor := _multiple(x, last[0])) is None:
            factor, last = 1.0, (x.copy(), product(x))
            self._last[product.__name__] = last
        return factor * last[1]

    def forward(self, weights: Array) -> Array:
        return self._recalled(self._forward, weights)

    def adjoint(self, coefficients: Matrix) -> Array:
        if sparse.issparse(coefficients):  # those of many pairs of classes
            return dense(coefficients.T @ self.matrix).T
        return self._recalled(self._adjoint, coefficients)

    def read_first_sums(self, y: Array) -> bool:
        """One pass over dense rows, for all that a fit begins with; whether they are
        finite and far from overflow. At w = 0, most α are affine in the targets."""
        rise = (y - y.min()) / (np.ptp(y) or 1.0)
        self._squares = np.empty(len(self))
        add = partial(loops.add_first_sums, self._rows, _plain(rise), self._squares)
        found = summed_over(add, (3, self.width), len(self), len(self) * self.row_ns)
        self._first_sums, self.column_norms = (rise, found[:2]), np.sqrt(found[2])
        return bool(np.isfinite(found).all())

    def steering_adjoint(self, coefficients: Array) -> Array:
        if self._first_sums is not None and coefficients.ndim == 1:
            rise, sums = self._first_sums
            low, high = coefficients[[rise.argmin(), rise.argmax()]]
            span, blur = high - low, 2e-15 * (abs(low) + abs(high))
            if _agree(lambda i: abs(low + span * rise[i] - coefficients[i]) <= blur):
                return span * sums[0] + low * sums[1]
        return self.adjoint(coefficients)

    def _forward(self, weights: Array) -> Array:
        if weights.ndim == 1:
            (held, block), count = self._held, np.count_nonzero(weights != 0)
            if not count:
                return np.zeros(len(self))
            if block is not None and np.count_nonzero(weights[held]) == count:
                return block.forward(weights[held])
            if self._is_by_column:
                return self._transposed._adjoint(weights)
        elif self._takes_lanes(weights):
            fill_images(
                self.matrix,
                weights.T,
                (out := np.empty((len(self), weights.shape[1]))).T,
            )
            return out
        elif self.is_sparse:
            return self.matrix @ weights
        out, W = np.empty((len(self), *weights.shape[1:])), _plain(weights.T)
        if self.is_sparse:
            fill = partial(loops.fill_products, self._rows, W, out)
        elif self._is_by_row and W.size <= FEW_VECTORS * self.width:
            given = W.reshape(-1, self.width), out.reshape(len(self), -1)
            fill = partial(loops.fill_dense_products, self._rows, *given)
        else:
            fill = partial(_fill_by_blas, self.matrix, weights, out)
        in_slices(fill, len(self), (len(self) + out.size) * self.row_ns / 2)
        return out

    def _adjoint(self, coefficients: Array) -> Array:
        if coefficients.ndim == 1:
            if not (count := np.count_nonzero(coefficients != 0)):
                return np.zeros(self.width)
            if self._is_by_column:
                return self._transposed._forward(coefficients)
            if self._is_by_row and self.keeps_summands:
                sums, weighted = self._moments(coefficients, squares := coefficients**2)
                self._last["_column_squares"] = squares, weighted
                return sums
            if self.is_sparse or (self._is_by_row and 2 * count < len(self)):
                return self._sum(loops.add_rows, coefficients, self.row_ns)
        elif self._takes_lanes(coefficients):
            return combinations(self.matrix, coefficients)
        elif self.is_sparse:
            return self.matrix.T @ coefficients
        factors = coefficients.reshape(len(self), math.prod(coefficients.shape[1:]))
        add = partial(_add_by_blas, self.matrix, factors)
        if self._is_by_row and factors.shape[1] <= FEW_VECTORS:
            add = partial(loops.add_dense_rows, self._rows, _plain(factors))
        cost = (len(self) + factors.size) * self.row_ns / 2
        total = summed_over(add, (factors.shape[1], self.width), len(self), cost)
        return total.T if coefficients.ndim > 1 else total[0]

    def _takes_lanes(self, vectors: Array) -> bool:
        is_large = self.is_sparse and self._entries >= LARGE_ENTRIES
        return is_large and not self._is_by_column and vectors.shape[1] <= MOST_LANES

    def _sum(self, loop: Any, factors: Array, row_ns: float, axes: int = 1) -> Array:
        add = partial(loop, self._rows, _plain(factors))
        used = len(self) if len(self) < 5000 else np.count_nonzero(factors != 0)
        return summed_over(add, (self.width,) * axes, len(self), used * row_ns)

    def normal(self, H: Any) -> Array:
        if sparse.issparse(H):
            return dense(self.matrix.T @ (H @ self.matrix))
        if not (len(H) and H.min() == H.max() != 0):
            return self._normal(H)
        if self._gram is None:  # all fits of a path share it under the squared loss
            self._gram = self._normal(np.ones(len(H)))
        return H[0] * self._gram

    def _normal(self, H: Array) -> Array:
        # BLAS does a dense multiply-add about fifteen times as fast as a sparse one.
        if self.is_sparse and self.row_entries < 16 + self.width / 4:
            half = self._sum(loops.add_outer, H, self.outer_ns, 2)
            return half + half.T
        if self.is_sparse:
            rows = self.matrix.tocsr()
            return weighted_gram(lambda i: dense(rows[i]), self.width, H, self.outer_ns)
        return weighted_gram(self.matrix, self.width, H, self.outer_ns)

    def single_normal(self, weights: Array) -> Array:
        """A Gram matrix that is asked for twice is worth keeping exactly."""
        is_plain = weights.min() == weights.max()
        is_known = is_plain and (self._was_single or self._gram is not None)
        self._was_single = is_plain
        if self.is_sparse or is_known:
            return self.normal(weights)
        return self._single(weights, None)

    def bordered(self, E: Array, weights: Array, single: bool = False) -> Array:
        if self.is_sparse or not len(self) or weights.min() == weights.max():
            return super().bordered(E, weights, single)
        if single:
            return self._single(weights, E)
        return weighted_gram(self.matrix, self.width, weights, self.outer_ns, E)

    def _single(self, weights: Array, E: Array | None) -> Array:
        """In float32, at twice the speed, unless the numbers are out of its range."""
        gram, top = partial(weighted_gram, self.matrix, self.width), weights.max()
        with np.errstate(all="ignore"):  # tiny shares would make slow subnormal numbers
            shares = np.where(weights > 1e-18 * top, weights / top, 0.0)
            found = gram(shares, self.outer_ns / 2, E, np.float32)
        squares = np.diagonal(found)
        faint = np.flatnonzero(squares < 1e-20)
        is_lost = len(faint) and (
            faint[-1] >= self.width or self.matrix[np.ix_(shares > 0, faint)].any()
        )
        if is_lost or not squares.max() < 1e30:
            return gram(weights, self.outer_ns, E)
        return top * found

    @property
    def has_gram(self) -> bool:
        """Whether `normal` is free for equal weights."""
        return self._gram is not None

    def _moments(self, a: Array, b: Array) -> Array:
        add = partial(loops.add_moments, self._rows, _plain(a), _plain(b))
        return summed_over(add, (2, self.width), len(self), len(self) * self.row_ns)

    def column_squares(self, weights: Array) -> Array:
        if "column_norms" in vars(self) and _agree(lambda i: weights[i] == weights[0]):
            return weights[0] * np.square(self.column_norms)
        return self._recalled(self._column_squares, weights)

    def _column_squares(self, weights: Array) -> Array:
        if self.is_sparse:
            return self._sum(loops.add_squares, weights, self.row_ns)
        if self.matrix.flags.c_contiguous and self._entries >= LARGE_ENTRIES:
            return self._moments(weights, weights)[1]
        return np.einsum("ij,ij,i->j", self.matrix, self.matrix, weights)


def _multiple(x: Array, known: Array) -> float | None:
    """The factor that makes `known` into x, to within the rounding of x."""
    if x.shape != known.shape or not known.size:
        return None
    k = int(known.argmax()) if known.flat[0] == 0 else 0
    factor = float(x.flat[k]) / float(known.flat[k]) if known.flat[k] else 1.0
    if factor == 1 or not 0.5 < factor < 2:
        return 1.0 if factor == 1 and np.array_equal(x, known) else None
    is_same = _agree(lambda i: abs(x[i] - factor * known[i]) <= 2e-15 * abs(x[i]))
    return factor if is_same else None


def _agree(test: Callable[[slice], Array]) -> bool:
    """Whether it holds for all entries. Most calls fail on the first few."""
    return bool(test(slice(16)).all() and test(slice(None)).all())


def _fill_by_blas(matrix: Array, w: Array, out: Array, start: int, stop: int) -> None:
    np.matmul(matrix[start:stop], w, out=out[start:stop])


def _add_by_blas(
    matrix: Array, factors: Array, out: Array, start: int, stop: int
) -> None:
    out += factors[start:stop].T @ matrix[start:stop]


def _plain(vector: Array) -> Array:
    """The one kind of vector that the loops are compiled for."""
    flags = vector.flags
    usable = vector.dtype == np.float64 and flags.c_contiguous and flags.writeable
    return vector if usable else np.array(vector, np.float64, order="C")
