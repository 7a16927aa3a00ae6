"""Data in the form that the micro-kernel reads, and what a kernel value costs there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.cells import Cells
from fenchelsvm.kernels.device import on_gpu
from fenchelsvm.kernels.jit import loop
from fenchelsvm.kernels.matrices import Array, Index, Matrix
from fenchelsvm.kernels.simd import PANEL_BYTES, WIDE_REGISTERS
from fenchelsvm.kernels.threads import by_rows, in_slices

NOTHING = np.zeros(0, np.uint32)


@dataclass(frozen=True)
class Formula:
    """k(x, x') = shape(h + h' + Σ_k measure(z_k, z'_k)), as in `microkernel`.

    `embed` maps data to z, `offsets` gives h from z, and `diagonal` gives k(x, x).
    If the kernel is 2^(−Σ|Δz|^p/p), then `decay` is p.
    """

    measure: str
    shape: str
    embed: Callable[..., Matrix]
    offsets: Callable[[Matrix], Array]
    diagonal: Callable[[Matrix], Array]
    degree: int = 1
    single_is_enough: bool = True
    decay: int = 0


@dataclass(frozen=True, eq=False)
class Embedded:
    """The points (z, h), with z dense or in CSR, in the order of their cells if any."""

    formula: Formula
    Z: Matrix
    h: Array
    cells: Cells | None = None
    _near: dict[Cells, Array] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, formula: Formula, Z: Matrix, cells: Cells | None = None) -> Embedded:
        h = by_rows(formula.offsets, Z).astype(Z.dtype, copy=False)
        return cls(formula, Z, h, cells)

    def near(self, sources: Cells) -> Array:
        assert self.cells is not None
        if sources not in self._near:
            self._near[sources] = self.cells.near(sources, self.h.itemsize)
        return self._near[sources]

    @cached_property
    def near_share(self) -> float:
        """The share of pairs that are measured."""
        if self.cells is None or on_gpu():  # which has boxes of its own
            return 1.0
        sizes = np.bincount(self.cells.labels) / len(self.h)
        return float(sizes @ self.near(self.cells) @ sizes)

    @cached_property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.Z)

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """What the micro-kernel reads. Unsigned positions need no wrap-around test."""
        if not self.is_sparse:
            return self.Z, NOTHING, NOTHING, self.h
        features, starts = self.Z.indices, self.Z.indptr
        features = features.astype(np.int32, copy=False).view(np.uint32)
        return self.Z.data, features, starts.astype(np.uint64), self.h

    @cached_property
    def single(self) -> Embedded:
        Z = self.Z
        if self.is_sparse:  # astype would copy the positions too
            Z = sparse.csr_array(
                (Z.data.astype(np.float32), Z.indices, Z.indptr), Z.shape
            )
        Z = by_rows(lambda rows: rows.astype(np.float32, copy=False), Z)
        return Embedded.of(self.formula, Z, self.cells)

    @cached_property
    def on_device(self) -> Any:
        from fenchelsvm.kernels.cuda.tiles import DeviceEmbedded

        return DeviceEmbedded(self)

    @cached_property
    def diagonal(self) -> Array:
        return self.formula.diagonal(self.Z)

    @cached_property
    def entry_ns(self) -> float:
        """A feature costs one multiply-add in a lane, and the shape about fourteen."""
        rows, width = self.Z.shape
        depth = 2.5 * self.Z.nnz / max(rows, 1) if self.is_sparse else width
        lane_ns = self.h.itemsize * (0.003 if WIDE_REGISTERS else 0.006)
        return (depth + 14) * lane_ns * max(self.near_share, 0.02)

    @cached_property
    def depth(self) -> int:
        """The most entries in a row."""
        if not self.is_sparse:
            return self.Z.shape[1]
        return int(np.diff(self.Z.indptr).max(initial=0))

    @cached_property
    def panel_rows(self) -> int:
        """The most rows that a panel of these points can need."""
        return min(self.Z.shape[1], self.depth * PANEL_BYTES // self.h.itemsize) + 2

    def exponents(self, z: Array) -> Array:
        """What the shape is applied to, between all points and a few dense rows."""
        if self.formula.measure == "product":
            return self.Z @ z.T + self.formula.offsets(z) + self.h[:, None]
        gaps = np.abs(self.Z[:, None] - z)
        if self.formula.measure == "distance":
            return -np.einsum("ijk->ij", gaps)
        return -0.5 * np.einsum("ijk,ijk->ij", gaps, gaps)

    def rows(self, index: Index) -> tuple[Array, Array, Array, Array]:
        """The `arrays` of some points, gathered so that they stream from memory."""
        values, features, starts, h = self.arrays
        if not self.is_sparse:
            return values.take(index, axis=0), features, starts, h[index]
        ends = np.zeros(len(index) + 1, np.uint64)
        np.cumsum(starts[index + 1] - starts[index], out=ends[1:])
        total = int(ends[-1])
        taken = np.empty(total, values.dtype), np.empty(total, features.dtype), ends
        _copy_rows((values, features, starts), index, taken)
        return *taken, h[index]


def sparse_rows(X: Array, centre: Array | None, scale: Array) -> Matrix:
    """scale·(X − centre) in CSR."""
    X, (rows, width) = np.ascontiguousarray(X), X.shape
    shift = np.zeros(width) if centre is None else centre
    starts = np.zeros(rows + 1, np.int32 if X.size < 2**31 else np.int64)
    in_slices(partial(_count, X, shift, starts[1:]), rows, X.size / 3)
    np.cumsum(starts, out=starts)
    out = np.empty(starts[-1]), np.empty(starts[-1], starts.dtype), starts
    in_slices(partial(_compress, X, shift, scale * np.ones(width), out), rows, X.size)
    return sparse.csr_array(out, shape=X.shape)


@loop
def _count(X: Any, centre: Any, counts: Any, start: int, stop: int) -> None:
    for i in range(start, stop):
        row, count = X[i], 0
        for k in range(len(row)):
            count += row[k] != centre[k]
        counts[i] = count


@loop
def _compress(X: Any, centre: Any, scale: Any, out: Any, start: int, stop: int) -> None:
    """Each column is listed, and a zero's is overwritten, which spares a branch."""
    values, columns, starts = out
    for i in range(start, stop):
        place, end, row = np.uintp(starts[i]), np.uintp(starts[i + 1]), X[i]
        for k in range(len(row)):
            if place == end:
                break
            columns[place] = k
            place += np.uintp(row[k] != centre[k])
        for p in range(np.uintp(starts[i]), end):
            own = np.uintp(columns[p])
            values[p] = (row[own] - centre[own]) * scale[own]


@loop
def _copy_rows(rows: Any, index: Any, out: Any) -> None:
    for k in range(len(index)):
        place = out[2][k]
        for p in range(rows[2][index[k]], rows[2][index[k] + 1]):
            out[0][place], out[1][place] = rows[0][p], rows[1][p]
            place += np.uint64(1)
