"""Points whose kernel runs on the vector micro-kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Index, Matrix
from fenchelsvm.kernels.microkernel import STRIP, microkernel
from fenchelsvm.kernels.points import Points
from fenchelsvm.kernels.simd import PANEL_BYTES, aligned
from fenchelsvm.kernels.threads import in_slices

_NOTHING = np.zeros(0, np.uint32)
MANY_OUTPUTS = 8  # from here on, BLAS on blocks beats spreading dense coefficients


@dataclass(frozen=True)
class Formula:
    """k(x, x') = shape(h + h' + Σ_k measure(z_k, z'_k)), as in `microkernel`.

    `embed` maps data to z, `offsets` gives h from z, and `diagonal` gives k(x, x).
    """

    measure: str
    shape: str
    embed: Callable[[Matrix], Matrix]
    offsets: Callable[[Matrix], Array]
    diagonal: Callable[[Matrix], Array]
    degree: int = 1
    single_is_enough: bool = True


@dataclass(frozen=True, eq=False)
class Embedded:
    """The points (z, h), with z dense or in CSR."""

    formula: Formula
    Z: Matrix
    h: Array

    @classmethod
    def of(cls, formula: Formula, Z: Matrix) -> Embedded:
        return cls(formula, Z, formula.offsets(Z).astype(Z.dtype, copy=False))

    @cached_property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.Z)

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """What the micro-kernel reads. Unsigned positions need no wrap-around test."""
        if not self.is_sparse:
            return self.Z, _NOTHING, _NOTHING, self.h
        features, starts = self.Z.indices, self.Z.indptr
        return self.Z.data, features.astype(np.uint32), starts.astype(np.uint64), self.h

    @cached_property
    def single(self) -> Embedded:
        return Embedded.of(self.formula, self.Z.astype(np.float32))

    @cached_property
    def diagonal(self) -> Array:
        return self.formula.diagonal(self.Z)

    @cached_property
    def entry_ns(self) -> float:
        """A feature costs one multiply-add in a lane, and the shape about ten."""
        rows, width = self.Z.shape
        depth = 1.6 * self.Z.nnz / max(rows, 1) if self.is_sparse else width
        return (depth + 10) * self.h.itemsize * 0.0025 * (256 / PANEL_BYTES) ** 0.5

    @cached_property
    def panel_rows(self) -> int:
        """The most rows that a panel of these points can need."""
        if not self.is_sparse:
            return self.Z.shape[1] + 1
        longest = int(np.diff(self.Z.indptr).max(initial=0))
        return min(self.Z.shape[1], longest * PANEL_BYTES // self.h.itemsize) + 2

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
        return cls(Embedded.of(formula, Z), np.arange(Z.shape[0]))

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
        formula = self.embedded.formula
        return TilePoints.of(formula, formula.embed(X))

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

    @property
    def _lanes(self) -> int:
        return PANEL_BYTES // self.embedded.h.itemsize

    @property
    def _padded(self) -> int:
        """The length in whole panels, and in whole vectors of either precision."""
        unit = max(self._lanes, 16)
        return -(-len(self) // unit) * unit

    @cached_property
    def _gathered(self) -> tuple[Array, Array, Array, Array]:
        return self.embedded.rows(self.index)

    def _sweep(self, sources: TilePoints, use: str, by: Any, out: Array) -> None:
        """Pass the sources by these points, sharing the panels among the threads."""
        embedded, formula = self.embedded, self.embedded.formula
        loop = microkernel(embedded.is_sparse, formula.measure, formula.shape, use)
        given = embedded.arrays, self.index, sources._gathered, formula.degree, by, out

        def panels(start: int, stop: int) -> None:
            scratch = aligned((STRIP + embedded.panel_rows) * self._lanes, self.dtype)
            slots = _NOTHING
            if embedded.is_sparse:
                slots = np.zeros(embedded.Z.shape[1] + embedded.panel_rows, np.uint32)
            if stop * self._lanes > len(self):
                scratch[:] = 0  # the idle lanes must not hold NaN or denormals
            loop(*given, scratch, slots, start, stop)

        cost = len(self) * (len(sources) + 16) * sources.entry_ns
        in_slices(panels, self._padded // self._lanes, cost)
