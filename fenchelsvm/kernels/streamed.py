"""Features that are made when they are needed, one block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.features import BLAS_NS, GRAM_NS, Features
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense, squared_norms
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.resources import resources
from fenchelsvm.kernels.span import Span
from fenchelsvm.kernels.sums import (
    WIDE,
    gram_by_tiles,
    in_basis,
    pieces,
    runs_of,
    times_upper,
    weighted_gram,
)
from fenchelsvm.kernels.threads import blas_for, raise_if_abandoned

PROBES = 8
UNSTORED = 0.7  # the share of its cost for a kernel value that is only added up
FAINT = 2.0**-26  # leaving out less blurs a Gram matrix no more than its rounding does
SAMPLE_ROWS = 500  # give the sizes that only steer a solver or scale a tolerance


def by_block(starts: Index, index: Index) -> tuple[list[tuple[int, Index]], Index]:
    """The blocks with their own row numbers, and the order that these are in."""
    blocks = np.searchsorted(starts, index, side="right") - 1
    order = np.argsort(blocks, kind="stable")
    ends = np.cumsum(np.bincount(blocks))
    runs = enumerate(np.split(index[order], ends[:-1]))
    picks = [(k, own - starts[k]) for k, own in runs if len(own)]
    return picks or [(0, index)], order


def joined(parts: list[Matrix], order: Index) -> Matrix:
    """The rows that `by_block` picked, back in the order of its index."""
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")[np.argsort(order)]
    rows = np.concatenate(parts) if len(parts) > 1 else parts[0]
    return rows[np.argsort(order)] if (np.diff(order) < 0).any() else rows


class _Streamed(Features):
    """Rows that are dear to make, so that one pass gives all of `bordered`."""

    def normal(self, H: Any) -> Array:
        if sparse.issparse(H):
            return self._normal_by_columns(H)
        return self.bordered(np.empty((len(H), 0)), H)


class RowBlocks(_Streamed):
    """The rows of make(0), make(1), ..., of which the first `kept` stay in memory.

    All work on the blocks passes through `each` and `total`, so a subclass that
    holds them elsewhere needs to replace only these and `on_rows`.
    """

    def __init__(
        self, sizes: Iterable[int], make: Callable[[int], Features], kept: int
    ) -> None:
        self.starts, self.make, self.kept = np.cumsum([0, *sizes]), make, kept
        self._blocks: dict[int, Features] = {}
        self.width, self.entry_ns = self.first.width, self.first.entry_ns
        self.can_mix = self.first.can_mix

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _block(self, k: int) -> Features:
        block = self._blocks[k] if k in self._blocks else self.make(k)
        if k < max(self.kept, 1):
            self._blocks[k] = block
        return block

    @property
    def first(self) -> Features:
        """A block that stands for all in estimates of cost."""
        return self._block(0)

    def each(self, method: str, jobs: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """block(k).method(*arguments) for each job (k, *arguments), in order."""
        for k, *arguments in jobs:
            raise_if_abandoned()
            yield getattr(self._block(k), method)(*arguments)

    def total(self, method: str, jobs: Iterable[tuple[Any, ...]]) -> Any:
        """The sum of `each`, for jobs (k, arrays with an entry for each row)."""
        return reduce(iadd, self.each(method, jobs))

    def on_rows(self, picks: list[tuple[int, Index]]) -> RowBlocks:
        """Some rows of some blocks."""
        return RowBlocks(
            (len(own) for _, own in picks),
            lambda k: self._block(picks[k][0]).take(picks[k][1]),
            sum(k < self.kept for k, _ in picks),
        )

    def _everywhere(self, method: str, *arguments: Any) -> Array:
        jobs = ((k, *arguments) for k in range(len(self.starts) - 1))
        return np.concatenate([*self.each(method, jobs)])

    def _summed(self, method: str, shape: tuple[int, ...], *by_row: Array) -> Array:
        """A block whose share of the last array is zero is not even made."""
        shares = zip(*(np.split(a, self.starts[1:-1]) for a in by_row), strict=True)
        jobs = [(k, *own) for k, own in enumerate(shares) if own[-1].any()]
        return self.total(method, jobs) if jobs else np.zeros(shape)

    def forward(self, weights: Array) -> Array:
        if not weights.any():
            return np.zeros((len(self), *weights.shape[1:]))
        return self._everywhere("forward", weights)

    def diagonal(self) -> Array:
        return self._everywhere("diagonal")

    def diagonal_in(self, basis: Array) -> Array:
        return self._everywhere("diagonal_in", basis)

    def adjoint(self, coefficients: Array) -> Array:
        shape = self.width, *coefficients.shape[1:]
        return self._summed("adjoint", shape, coefficients)

    def column_squares(self, weights: Array) -> Array:
        return self._summed("column_squares", (self.width,), weights)

    def bordered(self, E: Array, weights: Array, single: bool = False) -> Array:
        return self._summed("bordered", (self.width + E.shape[1],) * 2, E, weights)

    def rows(self, index: Index) -> Matrix:
        jobs, order = by_block(self.starts, index)
        return joined([*self.each("rows", jobs)], order)

    def mixed_rows(self, A: Any) -> Matrix:
        blocks = [k for k, _ in by_block(self.starts, A.indices)[0]]
        out = np.zeros((A.shape[0], self.width))
        for k in blocks:
            own = A[:, self.starts[k] : self.starts[k + 1]]
            used = np.flatnonzero(np.diff(own.indptr))
            [found] = self.each("mixed_rows", [(k, own[used])])
            if len(blocks) == 1 and len(used) == len(out):
                return found
            out[used] += dense(found)
        return out

    def device_rows(self, index: Index) -> Any:
        jobs, order = by_block(self.starts, index)
        return joined([*self.each("device_rows", jobs)], order)

    def can_take(self, count: int) -> bool:
        return True

    def take(self, index: Index) -> Features:
        jobs, order = by_block(self.starts, index)
        is_small = len(index) * self.row_entries <= resources().block_entries
        if is_small or (np.diff(order) < 0).any():
            return super().take(index)
        return self.on_rows(jobs)

    @property
    def row_entries(self) -> float:
        return self.first.row_entries

    @property
    def row_ns(self) -> float:
        return self.first.row_ns

    @property
    def outer_ns(self) -> float:
        return self.first.outer_ns

    @property
    def mixed_outer_ns(self) -> float:
        return self.first.mixed_outer_ns


class KernelColumns(_Streamed):
    """The kernel values of some points against landmarks, computed at each use."""

    def __init__(self, points: Gram, landmarks: Gram) -> None:
        self.points, self.landmarks = points, landmarks
        self.width, self.entry_ns = len(landmarks), 1 + len(landmarks) / 20
        self.can_mix = not points.is_on_device

    def __len__(self) -> int:
        return len(self.points)

    @property
    def row_ns(self) -> float:
        if self.points.is_on_device:
            return 2 + self.width * self.points.entry_ns
        return 20 + self.width * self.points.entry_ns * UNSTORED

    def forward(self, weights: Array) -> Array:
        return self.points.product(self.landmarks, weights)

    def adjoint(self, coefficients: Array) -> Array:
        return self.points.combination(coefficients, self.landmarks)

    def rows(self, index: Index) -> Array:
        return self.points.take(index).block(self.landmarks)

    def mixed_rows(self, A: Any) -> Array:
        """Each entry of A is a source with one coefficient, and its row an output."""
        outputs = np.arange(A.shape[0]).repeat(np.diff(A.indptr))
        layout = A.data, outputs, np.arange(A.nnz + 1)
        by = sparse.csr_array(layout, (A.nnz, A.shape[0]))
        return self.landmarks.product(self.points.take(A.indices), by).T

    def device_rows(self, index: Index) -> Any:
        return self.points.take(index).device_block(self.landmarks)

    def bordered(self, E: Array, weights: Array, single: bool = False) -> Array:
        """Under a narrow kernel, a run of neighbours reaches few of the landmarks."""
        if (order := self._neighbourly) is None:
            return weighted_gram(self.rows, self.width, weights, self.outer_ns, E)
        runs = map(self._cut, runs_of(weights, order))
        return gram_by_tiles(runs, self.width, weights, E, least=FAINT)

    @cached_property
    def _neighbourly(self) -> Index | None:
        return self.points.neighbourly() if self.width >= WIDE else None

    def _cut(self, run: Index) -> tuple[Index, Index, Array]:
        """The run, the landmarks that it reaches, and its values against those."""
        points = self.points.take(run)
        sums = self.landmarks.product(points, np.ones(len(run)))
        if not len(near := np.flatnonzero(sums >= FAINT)):
            return run, near, np.empty((len(run), 0))
        K = points.block(self.landmarks.take(near))
        reached = K.max(axis=0) >= FAINT
        if reached.mean() > 0.95:
            return run, near, K
        return run, near[reached], K.compress(reached, axis=1)

    @cached_property
    def outer_ns(self) -> float:
        if (order := self._neighbourly) is None:
            return super().outer_ns
        runs = runs_of(np.ones(len(self)), order)
        some = runs[len(runs) // 8 :: -(-len(runs) // 4)]
        near = np.array([len(self._cut(run)[1]) for run in some])
        return self.row_ns + float(np.mean(3 * near + GRAM_NS * near**2 / 2))

    def column_squares(self, weights: Array) -> Array:
        parts = pieces(np.flatnonzero(weights), self.width)
        return sum(weights[part] @ np.square(self.rows(part)) for part in parts)  # type: ignore[return-value]

    def diagonal(self) -> Array:
        parts = pieces(np.arange(len(self)), self.width)
        return np.concatenate([squared_norms(self.rows(part)) for part in parts])

    def can_take(self, count: int) -> bool:
        return True

    def take(self, index: Index) -> KernelColumns:
        return KernelColumns(self.points.take(index), self.landmarks)


class InBasis(_Streamed):
    """F·basis. The basis is upper triangular, unless a subclass holds it on a GPU.

    Wherever it can, it is applied to a sum and not to each row. In `normal` that
    squares its condition number, so it may be ruled out.
    """

    landmarks: Gram | None = None
    """Those that the basis is orthonormal for, if F holds kernel values."""

    def __init__(self, base: Features, basis: Array, by_rows: bool = False) -> None:
        self.base, self.basis, self.by_rows = base, basis, by_rows
        self.width, self.entry_ns = basis.shape[1], base.entry_ns
        self.can_mix = base.can_mix
        self.normal_ns = 0.0 if by_rows else BLAS_NS * basis.size * self.width

    def before_basis(self) -> tuple[Features, Span] | None:
        if self.landmarks is None:
            return None
        return self.base, Span(self.landmarks, self.basis)

    def __len__(self) -> int:
        return len(self.base)

    @property
    def row_ns(self) -> float:
        return self.base.row_ns

    @property
    def outer_ns(self) -> float:
        return self.row_ns + self.mixed_outer_ns if self.by_rows else self.base.outer_ns

    @property
    def mixed_outer_ns(self) -> float:
        return super().mixed_outer_ns * (2.2 if self.by_rows else 1)

    def forward(self, weights: Array) -> Array:
        return self.base.forward(self.coefficients(weights))

    def coefficients(self, weights: Array) -> Array:
        """The weights of F itself."""
        return self.basis @ weights

    def adjoint(self, coefficients: Array) -> Array:
        return self.basis.T @ self.base.adjoint(coefficients)

    def rows(self, index: Index) -> Array:
        return self._turned(map(self.base.rows, pieces(index, self.width)), len(index))

    def mixed_rows(self, A: Any) -> Array:
        return self._turned([self.base.mixed_rows(A)], A.shape[0])

    def _turned(self, parts: Iterable[Matrix], count: int) -> Array:
        out, top = np.empty((count, self.width)), 0
        for raw in map(dense, parts):
            with blas_for(2 * raw.size * self.width):
                times_upper(raw, self.basis, out[top : top + len(raw)])
            top += len(raw)
        return out

    def bordered(self, E: Array, weights: Array, single: bool = False) -> Array:
        if self.is_on_device:
            return super().bordered(E, weights)
        if self.by_rows or np.count_nonzero(weights) < self.width:
            return weighted_gram(self.rows, self.width, weights, self.outer_ns, E)
        matrix, width = self.base.bordered(E, weights), self.width
        matrix[:width, :width] = in_basis(matrix[:width, :width], self.basis)
        matrix[width:, :width] = matrix[width:, :width] @ self.basis
        matrix[:width, width:] = matrix[width:, :width].T
        return matrix

    def _sample(self, weights: Array) -> Array:
        """Evenly spaced rows, each of which stands for the same share of the weight."""
        totals = np.cumsum(weights)
        marks = (np.arange(SAMPLE_ROWS) + 0.5) * (totals[-1] / SAMPLE_ROWS)
        return self.rows(np.searchsorted(totals, marks))

    def column_squares(self, weights: Array) -> Array:
        return squared_norms(self._sample(weights), 0) * (weights.sum() / SAMPLE_ROWS)

    @cached_property
    def longest_square(self) -> float:
        return float(squared_norms(self._sample(np.ones(len(self)))).max())

    def diagonal(self) -> Array:
        return self.base.diagonal_in(self.basis)

    def estimated_diagonal(self) -> Array | None:
        """From random projections, which cost no product of the basis with each row."""
        if self.width < 10 * PROBES:
            return None
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (self.width, PROBES))
        return squared_norms(self.forward(probes)) / PROBES

    def can_take(self, count: int) -> bool:
        return self.base.can_take(count)

    def take(self, index: Index) -> Features:
        if len(index) * self.width <= resources().block_entries:
            return MatrixFeatures(self.rows(index))
        part = type(self)(self.base.take(index), self.basis, self.by_rows)
        part.landmarks = self.landmarks
        return part
