"""The curvature of the losses in some entries of w, with the offsets eliminated."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dtrtri

from fenchelsvm.kernels.features import BLAS_NS
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense, squared_norms
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.rows import (
    Rows,
    fill_projected,
    fill_scaled_columns,
    identity_rows,
    rows_of,
)
from fenchelsvm.kernels.threads import blas_for
from fenchelsvm.solvers.linalg import cholesky

MAX_GRAM = 5000  # a Gram matrix of this order takes 200 MB
USUAL_SWEEPS = 16
BOOST = 2e-6  # of the diagonal of a Gram matrix in float32, so that it stays convex
WORTH_ROUNDING_NS = 2e6
SINGLE_SQUARE = 1e-20  # the least squared length of a column that is held in float32
SCALING_NS, TRANSPOSING_NS = 1, 3  # of a stored value
UNEVEN = 3  # long sparse rows count with their square
DENSE_VISIT_NS, SPARSE_VISIT_NS, ENTRY_NS = 0.14, 1.2, 40

Factors = tuple[tuple[Rows, Rows, Rows, int], tuple[Array, Array]]
"""A model for `descend` without its unit, and its rightᵀd and tiedᵀd at d = 0."""


class GramHessian:
    """A matrix that is given, with what descent reads of a `ColumnHessian`."""

    sweeps_gram, gram_ns, sweeps = True, 0.0, 0

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.diagonal = matrix, np.diagonal(matrix).copy()
        self.sweep_ns = _gram_sweep_ns(len(matrix))

    def gram(self) -> Array:
        return self.matrix

    def factors(self) -> Factors:
        size = len(self.matrix)
        none = rows_of(np.empty((size, 0)))
        model = identity_rows(size), rows_of(self.matrix), none, -1
        return model, (np.zeros(size), np.zeros(0))


def _gram_sweep_ns(size: int) -> float:
    return size * (ENTRY_NS + size * DENSE_VISIT_NS)


class ColumnHessian:
    """FᵀHF − tied·tiedᵀ, which is the Schur complement of the offsets' block EᵀHE.

    Entry j of w is on column `columns[j]` of the `block`, and on `outputs[j]`. On each
    row, H = diag(curvature) − shared·sharedᵀ. Descent reads either the scaled columns
    or their Gram matrix, which is formed when it promises to cost less.
    """

    def __init__(
        self,
        block: MatrixFeatures,
        columns: Index,
        outputs: Index,
        E: Array,
        curvature: Array,
        shared: Array | None,
        sweeps: int,
        may_round: bool,
    ) -> None:
        self.block, self.columns, self.outputs = block, columns, outputs
        self.E, self.curvature, self.shared = E, curvature, shared
        self._gram: Array | None = None
        self.boost: Array | None = None
        self._is_shuffled = bool((columns[1:] < columns[:-1]).any())
        self._eliminate_offsets()
        self.sweeps = sweeps
        is_dear = len(block) * len(columns) ** 2 * BLAS_NS / 2 > WORTH_ROUNDING_NS
        is_tall = len(block) > 2 * block.width and not block.is_sparse
        self.is_single = may_round and is_dear and is_tall and not block.has_gram
        saving = self._column_sweep_ns - self._gram_sweep_ns
        each = SCALING_NS + TRANSPOSING_NS * ("by_column" not in vars(block))
        scaling = each * block.matrix.size * (saving > 0)
        if self.gram_ns < sweeps * saving + scaling:
            self.gram()

    def _eliminate_offsets(self) -> None:
        """With EᵀHE = RᵀR, `inverse` is R⁻¹, and `tied` is FᵀHE·R⁻¹."""
        (rows, count), outputs = self.E.shape, self.curvature.shape[1]
        self.inverse = np.empty((count * outputs,) * 2)
        self.tied = np.empty((len(self.columns), count * outputs))
        for k in range(count * outputs):
            column, output = self.E[:, k // outputs], k % outputs
            pull = np.zeros((rows, outputs))
            pull[:, output] = column * self.curvature[:, output]
            if self.shared is not None:
                pull -= self.shared * (column * self.shared[:, output])[:, None]
            self.inverse[k], self.tied[:, k] = (
                (self.E.T @ pull).ravel(),
                self.adjoint(pull),
            )
        if count:
            own = np.square(self.E).T @ self.curvature  # softmax ignores a common shift
            matrix = self.inverse + np.diag(1e-12 * own.ravel() + 1e-300)
            factor = cholesky(matrix.copy, 0.0)
            self.inverse = np.triu(dtrtri(matrix if factor is None else factor)[0])
            self.tied = self.tied @ self.inverse

    @cached_property
    def lifts(self) -> Array:
        """By how much each entry of w lowers the best offset, if there is just one."""
        return self.tied @ self.inverse.sum(axis=0)

    def adjoint(self, alpha: Array) -> Array:
        """Fᵀα in the entries, for α with a column for each output."""
        alpha = alpha[: len(self.block)]
        if alpha.shape[1] == 1:
            return self.block.steering_adjoint(alpha[:, 0])[self.columns]
        return self.block.adjoint(alpha)[self.columns, self.outputs]

    @cached_property
    def _column_sweep_ns(self) -> float:
        is_sparse = sparse.issparse(self.block.matrix) or self.curvature.shape[1] > 1
        length = (
            self.block.matrix.size / self.block.width * (1 + (self.shared is not None))
        )
        visit = SPARSE_VISIT_NS if is_sparse else DENSE_VISIT_NS
        return len(self.columns) * (ENTRY_NS + length * visit)

    @property
    def _gram_sweep_ns(self) -> float:
        return _gram_sweep_ns(len(self.columns))

    @property
    def sweeps_gram(self) -> bool:
        return self._gram is not None and self._gram_sweep_ns < self._column_sweep_ns

    @property
    def sweep_ns(self) -> float:
        return self._gram_sweep_ns if self.sweeps_gram else self._column_sweep_ns

    @property
    def gram_ns(self) -> float:
        """What the Gram matrix would still cost."""
        size, block = len(self.columns), self.block
        if self._gram is not None or size > MAX_GRAM:
            return 0.0 if size <= MAX_GRAM else np.inf
        if block.has_gram and self.curvature.min() == self.curvature.max():
            return 3.0 * size**2
        if self.curvature.shape[1] == 1 and sparse.issparse(block.matrix):
            each = block.outer_ns + TRANSPOSING_NS * block.row_entries * (
                block.matrix.format == "csc"
            )
            return UNEVEN * len(block) * each + 5 * size**2
        if self.curvature.shape[1] == 1:
            return (
                len(block) * block.outer_ns / (1.5 + 2 * self.is_single) + 5 * size**2
            )
        if block.is_sparse:
            return size**2 * (
                10 + len(block) * 5 * (block.row_entries / block.width) ** 2
            )
        each = size * (2 + size * BLAS_NS / (2 + 2 * self.is_single))
        return 10 * size**2 + len(block) * each

    def gram(self) -> Array:
        if self._gram is None:
            gram = (
                self._plain_gram()
                if self.curvature.shape[1] == 1
                else self._joint_gram()
            )
            self._gram = gram - self.tied @ self.tied.T if self.tied.size else gram
        return self._gram

    def _plain_gram(self) -> Array:
        normal = self.block.single_normal if self.is_single else self.block.normal
        gram = normal(self.curvature[: len(self.block), 0])
        if self._is_shuffled:
            gram = gram.take(self.columns, axis=0).take(self.columns, axis=1)
        if self.is_single:
            self.boost = BOOST * np.diagonal(gram)
            np.einsum("ii->i", gram)[:] += self.boost
        return gram

    def _joint_gram(self) -> Array:
        """A block for each output, less the products through `shared`."""
        gram, root = np.zeros((len(self.columns),) * 2), np.sqrt(self.curvature)
        for output in np.unique(self.outputs):
            own = np.flatnonzero(self.outputs == output)
            gram[np.ix_(own, own)] = _inner(self._scaled(root, own))
        if self.shared is None:
            return gram
        if self.block.is_sparse:
            return gram - _inner(self._scaled(self.shared))
        # In units of these lengths, float32 has the range, and no slow subnormals.
        lengths = np.sqrt(np.diagonal(gram)) + 1e-150
        kind, least = (np.float32, 1e-9) if self.is_single else (np.float64, 0.0)
        shared = self.shared[: len(self.block)]
        shared = np.where(shared > least * shared.max(), shared, 0.0).T.copy()
        used, total = np.flatnonzero(shared.any(axis=0)), np.zeros(gram.shape)
        for rows in np.array_split(used, 1 + len(used) // max(len(gram), 512)):
            part = self.block.by_column[:, rows][self.columns] / lengths[:, None]
            part *= shared[:, rows][self.outputs]
            total += _inner(part.astype(kind, copy=False))
        np.einsum("ii->i", total)[:] -= BOOST * self.is_single
        return gram - total * lengths * lengths[:, None]

    def _scaled(self, factors: Array, entries: Any = slice(None)) -> Matrix:
        """A row for each entry: its column, times the factors of its output."""
        rows, outputs = (
            self.block.by_column[self.columns[entries]],
            self.outputs[entries],
        )
        if not sparse.issparse(rows):
            return rows * factors[: len(self.block)].T[outputs]
        rows.data *= factors[rows.indices, outputs.repeat(np.diff(rows.indptr))]
        return rows

    @cached_property
    def _by_columns(self) -> tuple[Factors, Array]:
        """The factors, and the diagonal of left·rightᵀ − tied·tiedᵀ."""
        tied, rows = self.tied, self.block.by_column
        if self.curvature.shape[1] > 1:
            left, right = self._halves()
            squares = left.multiply(right).sum(axis=1) - squared_norms(tied)
            model = rows_of(left), rows_of(right), rows_of(tied), self.curvature.size
            return (model, (np.zeros(right.shape[1]), np.zeros(tied.shape[1]))), squares
        own = rows_of(rows[self.columns] if self._is_shuffled else rows)
        root, squares = np.sqrt(self.curvature[:, 0]), np.empty(len(tied))
        is_sparse = self.block.is_sparse
        if not is_sparse:
            parts = tied, np.ascontiguousarray((self.E @ self.inverse).T * root)
        # float32 halves what a sweep reads, and the next step mends its errors. A
        # difference with `tied` would not stay convex in it.
        for kind in (np.float32, np.float64)[bool(is_sparse and tied.size) :]:
            out = np.empty(rows.nnz if is_sparse else (len(tied), len(root)), kind)
            if is_sparse:
                fill_scaled_columns(own, root, out, squares)
            else:
                fill_projected(own, root, parts, out, squares)
            is_filled = np.diff(own[2]) > 0 if is_sparse else squares != 0
            sizes = squares[is_filled]
            if ((sizes > SINGLE_SQUARE) & (sizes < 1 / SINGLE_SQUARE)).all():
                break
        if is_sparse:
            own, squares = (rows_of(out), *own[1:]), squares - squared_norms(tied)
        else:
            own, tied = rows_of(out), tied[:, :0]
        zeros = np.zeros(len(root), kind), np.zeros(tied.shape[1])
        return ((own, own, rows_of(tied), len(root)), zeros), squares

    def _halves(self) -> tuple[Matrix, Matrix]:
        """left and right, with FᵀHF = left·rightᵀ, for several outputs."""
        own = sparse.csr_array(self._scaled(np.sqrt(self.curvature)))
        (size, rows), outputs = own.shape, self.curvature.shape[1]
        shifts = np.repeat(self.outputs * rows, np.diff(own.indptr))
        apart = own.data, own.indices + shifts, own.indptr
        own = sparse.csr_array(apart, (size, rows * outputs))
        if self.shared is None:
            return own, own
        shared = sparse.csr_array(self._scaled(self.shared))
        return sparse.hstack([own, -shared], "csr"), sparse.hstack([own, shared], "csr")

    def factors(self) -> Factors:
        """left, right and tied, for which this is left·rightᵀ − tied·tiedᵀ."""
        if not self.sweeps_gram:
            return self._by_columns[0]
        return GramHessian(self.gram()).factors()

    @cached_property
    def diagonal(self) -> Array:
        """Kept clear of zero, which rounding can reach on a constant column."""
        own = self._by_columns[1] if self._gram is None else np.diagonal(self._gram)
        return np.maximum(own, 1e-12 * np.abs(own + squared_norms(self.tied)) + 1e-150)


def _inner(rows: Matrix) -> Array:
    with blas_for(rows.shape[0] * rows.size):
        return dense(rows @ rows.T)
