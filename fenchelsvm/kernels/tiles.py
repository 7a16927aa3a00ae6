"""Points whose kernel runs on the vector micro-kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.cells import REACH, Cells, divided, telling_columns
from fenchelsvm.kernels.matrices import Array, Index, Matrix
from fenchelsvm.kernels.microkernel import STRIP, microkernel
from fenchelsvm.kernels.points import Points
from fenchelsvm.kernels.simd import PANEL_BYTES, WIDE_REGISTERS, aligned
from fenchelsvm.kernels.threads import in_slices

_NOTHING = np.zeros(0, np.uint32)
_EVERYWHERE = np.zeros((0, 0), np.uint8), np.zeros(0, np.int32), np.zeros(0, np.int32)
FEWEST_DIVIDED = 2048  # new points, below which cells cost more than they save
MANY_OUTPUTS = 8  # from here on, BLAS on blocks beats spreading dense coefficients


@dataclass(frozen=True)
class Formula:
    """k(x, x') = shape(h + h' + Σ_k measure(z_k, z'_k)), as in `microkernel`.

    `embed` maps data to z, `offsets` gives h from z, and `diagonal` gives k(x, x).
    If the kernel is 2^(−Σ|Δz|^p/p), then `decay` is p.
    """

    measure: str
    shape: str
    embed: Callable[[Matrix], Matrix]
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
        return cls(formula, Z, formula.offsets(Z).astype(Z.dtype, copy=False), cells)

    def near(self, sources: Cells) -> Array:
        assert self.cells is not None
        if sources not in self._near:
            self._near[sources] = self.cells.near(sources, self.h.itemsize)
        return self._near[sources]

    @cached_property
    def near_share(self) -> float:
        """The share of pairs that are measured."""
        if self.cells is None:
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
            return self.Z, _NOTHING, _NOTHING, self.h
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
        return Embedded.of(self.formula, Z.astype(np.float32, copy=False), self.cells)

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

    def rows(self, index: Index) -> tuple[Array, Array, Array, Array]:
        """The `arrays` of some points, gathered so that they stream from memory."""
        values, features, starts, h = self.arrays
        if not self.is_sparse:
            return values.take(index, axis=0), features, starts, h[index]
        first = self.Z.indptr[index]
        counts = self.Z.indptr[index + 1] - first
        ends = np.cumsum(counts)
        where = np.repeat(first - (ends - counts), counts)
        where += np.arange(len(where))
        new_starts = np.zeros(len(index) + 1, np.uint64)
        new_starts[1:] = ends
        return values[where], features[where], new_starts, h[index]


@dataclass(frozen=True, eq=False)
class TilePoints(Points):
    """Some rows of an embedding."""

    embedded: Embedded
    index: Index

    @classmethod
    def of(cls, formula: Formula, Z: Matrix) -> TilePoints:
        columns = telling_columns(Z, formula.decay) if formula.decay else None
        return cls._divided(formula, Z, columns)

    @classmethod
    def _divided(cls, formula: Formula, Z: Matrix, columns: Index | None) -> TilePoints:
        index = np.arange(Z.shape[0])
        if columns is None or len(index) < FEWEST_DIVIDED:
            return cls(Embedded.of(formula, Z), index)
        cells, order = divided(Z, columns, formula.decay)
        index[order] = index.copy()
        return cls(Embedded.of(formula, Z[order], cells), index)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def entry_ns(self) -> float:  # type: ignore[override]
        return self.embedded.entry_ns

    @property
    def dtype(self) -> type:  # type: ignore[override]
        return self.embedded.h.dtype.type

    def take(self, index: Index) -> TilePoints:
        return TilePoints(self.embedded, self.index[index])

    def like(self, X: Matrix) -> TilePoints:
        formula, cells = self.embedded.formula, self.embedded.cells
        return TilePoints._divided(formula, formula.embed(X), cells and cells.columns)

    def order(self) -> Index | None:
        is_sorted = self.embedded.cells is None or (np.diff(self.index) >= 0).all()
        return None if is_sorted else np.argsort(self.index)

    def single(self) -> TilePoints:
        if not self.embedded.formula.single_is_enough:
            return self
        return replace(self, embedded=self.embedded.single)

    def diagonal(self) -> Array:
        return self.embedded.diagonal[self.index]

    def block(self, others: TilePoints) -> Array:
        buffer = aligned(len(self) * others._padded, self.dtype)
        return self.padded_block(others, buffer)[:, : len(others)]

    def padded_block(self, others: TilePoints, buffer: Array) -> Array:
        out = buffer[: len(self) * others._padded].reshape(len(self), others._padded)
        others._sweep(self, "keep", _NOTHING, out)
        return out

    def product(self, sources: TilePoints, coefficients: Any) -> Array:
        if (order := self.order()) is not None:
            out = np.empty((len(self), *coefficients.shape[1:]))
            out[order] = self.take(order).product(sources, coefficients)
            return out
        if coefficients.ndim == 1:
            # Scaled, so that neither huge nor tiny coefficients leave float32's range.
            size = 2.0 ** np.frexp(np.abs(coefficients).max(initial=0.0))[1]
            out = np.zeros((1, self._padded))
            self._sweep(sources, "fold", (coefficients / size).astype(self.dtype), out)
            return out[0, : len(self)] * size
        if not sparse.issparse(coefficients):
            if np.count_nonzero(coefficients) > MANY_OUTPUTS * len(sources):
                return super().product(sources, coefficients)
            coefficients = sparse.csr_array(coefficients)
        outputs = coefficients.shape[1]
        out = np.zeros((outputs, self._padded))
        rows = (
            coefficients.data.astype(self.dtype),
            coefficients.indices.astype(np.intp),
            coefficients.indptr.astype(np.uint64),
        )
        self._sweep(sources, "spread", rows, out)
        by_panel = out.reshape(-1, outputs, self._lanes).transpose(0, 2, 1)
        return by_panel.reshape(-1, outputs)[: len(self)]

    def estimate(
        self, sources: TilePoints, coefficients: Array
    ) -> tuple[Array, Array] | None:
        """For the Gaussian kernel, whose exponent is −e = h + h' + z·z'.

        Rounding z and summing D products moves the exponent by at most (D + 6)·u
        times |h| + |h'| + e ≤ 3(|h| + e), where u is float32's unit. With A = Σ|a|
        and T = Σ|a|·K, Jensen's inequality gives Σ|a|·K·e ≤ T·log₂(A/T). The
        polynomial and a strip's sum add 40u·T, and what is left out 2^−reach·A. A
        factor of 2 covers the higher orders, and that T too comes from float32.
        """
        formula, unit = self.embedded.formula, 2.0**-24
        if (formula.measure, formula.shape) != ("product", "exp2"):
            return None
        offsets = np.abs(self.embedded.h[self.index])
        depth = max(self.embedded.depth, sources.embedded.depth) + 6
        if not formula.single_is_enough or depth * unit * (offsets.max() + 60) > 0.03:
            return None
        rough, parts = self.single(), np.zeros((2, len(self)))
        for part, signed in zip(parts, (coefficients, -coefficients), strict=True):
            if len(chosen := np.flatnonzero(signed > 0)):
                part += rough.product(sources.single().take(chosen), signed[chosen])
        total = float(np.abs(coefficients).sum())
        left_out = 2.0 ** -REACH[4] * total
        T = parts.sum(axis=0) + left_out
        exponents = offsets + np.log2(np.maximum(total / T, np.e))
        relative = 2 * unit * (3 * np.log(2) * depth * exponents + 40)
        return parts[0] - parts[1], relative * T + 2 * left_out

    @property
    def _lanes(self) -> int:
        return PANEL_BYTES // self.embedded.h.itemsize

    @property
    def _padded(self) -> int:
        return -(-len(self) // self._lanes) * self._lanes

    @cached_property
    def _gathered(self) -> tuple[Array, Array, Array, Array]:
        return self.embedded.rows(self.index)

    def _vicinity(self, sources: TilePoints) -> tuple[Array, Array, Array]:
        """Which cells are near, and the cells of all points and of the sources."""
        own, theirs = self.embedded.cells, sources.embedded.cells
        if own is None or theirs is None:
            return _EVERYWHERE
        return self.embedded.near(theirs), own.labels, theirs.labels[sources.index]

    def _sweep(self, sources: TilePoints, use: str, by: Any, out: Array) -> None:
        """Pass the sources by these points, sharing the panels among the threads."""
        embedded, formula = self.embedded, self.embedded.formula
        loop = microkernel(embedded.is_sparse, formula.measure, formula.shape, use)
        vicinity = self._vicinity(sources)
        if use == "keep" and vicinity is not _EVERYWHERE:
            out[:] = 0
        given = embedded.arrays, self.index, sources._gathered, vicinity, formula.degree

        def panels(start: int, stop: int) -> None:
            values = aligned((STRIP + embedded.panel_rows) * self._lanes, self.dtype)
            slots = _NOTHING
            if embedded.is_sparse:
                slots = np.zeros(embedded.Z.shape[1] + embedded.panel_rows, np.uint32)
            if stop * self._lanes > len(self):
                values[:] = 0  # the idle lanes must not hold NaN or denormals
            chosen = np.empty(len(sources) + 6, np.uintp)
            marks = np.empty(vicinity[0].shape[1], np.uint8)
            loop(*given, by, out, (values, slots, chosen, marks), start, stop)

        cost = len(self) * (len(sources) + 16) * sources.entry_ns
        in_slices(panels, self._padded // self._lanes, cost)
