"""Points whose kernel runs on the vector micro-kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.cells import REACH, divided, spatial_order, telling_columns
from fenchelsvm.kernels.device import GPU_LEAD, on_gpu
from fenchelsvm.kernels.embedded import NOTHING, Embedded, Formula
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense
from fenchelsvm.kernels.microkernel import STRIP, microkernel
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.simd import PANEL_BYTES, aligned
from fenchelsvm.kernels.threads import by_rows, in_slices, thread_count

_EVERYWHERE = np.zeros((0, 0), np.uint8), np.zeros(0, np.int32), np.zeros(0, np.int32)
FEWEST_DIVIDED = 2048  # new points, below which cells cost more than they save
FEW_ROWS, FEW_VALUES = 3, 2**18  # these would leave most lanes of a panel idle
SMALL_TABLE = 256  # points, for which the loop of blocks is the only one compiled
CLEAR_NS = 0.05  # for a byte
LAUNCH_NS, FETCH_NS = 3e5, 0.1  # of a job on the GPU, and of a byte that comes back
FEWEST_ON_DEVICE = 4096  # points, among which jobs are large enough for that
MANY_OUTPUTS = 8  # from here on, BLAS on blocks beats spreading dense coefficients


@dataclass(frozen=True, eq=False)
class TilePoints(Gram):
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
        Z = (
            Z[order]
            if sparse.issparse(Z)
            else by_rows(Z.__getitem__, order, Z.shape[1])
        )
        return cls(Embedded.of(formula, Z, cells), index)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def entry_ns(self) -> float:  # type: ignore[override]
        is_large = self.is_on_device and len(self.embedded.h) >= FEWEST_ON_DEVICE
        return self.embedded.entry_ns / (GPU_LEAD if is_large else 1)

    @property
    def is_on_device(self) -> bool:
        return on_gpu() and self.embedded.Z.shape[1] > 0

    def _goes_to_device(self, others: TilePoints, saved_ns: float) -> bool:
        """Small jobs are done before they could have reached it."""
        return self.is_on_device and len(self) * len(others) * saved_ns > LAUNCH_NS

    @cached_property
    def _tiles(self) -> Any:
        from fenchelsvm.kernels.cuda.tiles import Tiles

        return Tiles.of(self.embedded.on_device, self.index)

    def device_block(self, others: TilePoints) -> Any:
        return self._tiles.block(others._tiles)

    @property
    def dtype(self) -> type:  # type: ignore[override]
        return self.embedded.h.dtype.type

    def take(self, index: Index) -> TilePoints:
        return TilePoints(self.embedded, self.index[index])

    def like(self, X: Matrix) -> TilePoints:
        formula, cells = self.embedded.formula, self.embedded.cells
        columns = None if cells is None else cells.columns
        return TilePoints._divided(formula, formula.embed(X), columns)

    def applied_to(self, X: Matrix, coefficients: Any) -> Array:
        embedded, formula = self.embedded, self.embedded.formula
        is_few = X.shape[0] <= FEW_ROWS and X.shape[1] <= FEW_VALUES
        if not is_few or formula.measure == "overlap":
            return super().applied_to(X, coefficients)
        z = formula.embed(X, as_dense=True)
        with np.errstate(all="ignore"):
            u = embedded.exponents(z)[self.index]
            if formula.shape == "power":
                K = u**formula.degree
            else:
                K = np.tanh(u) if formula.shape == "tanh" else np.exp2(np.fmax(u, -500))
            return (coefficients.T @ K).T

    def order(self) -> Index | None:
        is_large = self.is_on_device and len(self) >= FEWEST_ON_DEVICE
        if is_large and self.embedded.cells is None:  # parallel blocks must lie apart
            return spatial_order(self.embedded.Z[self.index])
        return self._order

    def neighbourly(self) -> Index | None:
        if self.embedded.cells is not None:
            return np.argsort(self.index)
        is_fading = self.embedded.formula.decay and self.embedded.Z.shape[1]
        return spatial_order(self.embedded.Z[self.index]) if is_fading else None

    @cached_property
    def _order(self) -> Index | None:
        index = self.index
        is_sorted = self.embedded.cells is None or (index[1:] >= index[:-1]).all()
        return None if is_sorted else np.argsort(index)

    @cached_property
    def _ordered(self) -> TilePoints:
        return TilePoints(self.embedded, self.index[self._order])

    def single(self) -> TilePoints:
        if self.dtype == np.float32 or not self.embedded.formula.single_is_enough:
            return self
        return replace(self, embedded=self.embedded.single)

    def diagonal(self) -> Array:
        return self.embedded.diagonal[self.index]

    def block(self, others: TilePoints) -> Array:
        buffer = aligned(len(self) * others.padded, self.dtype)
        return self.padded_block(others, buffer)[:, : len(others)]

    def padded_block(self, others: TilePoints, buffer: Array) -> Array:
        out = buffer[: len(self) * others.padded].reshape(len(self), others.padded)
        fetching_ns = FETCH_NS * out.itemsize * thread_count() if on_gpu() else np.inf
        if self._goes_to_device(others, self.embedded.entry_ns - fetching_ns):
            self._tiles.copy_block(others._tiles, out)
        else:
            others._write(self, out)
        return out

    def _write(self, sources: TilePoints, out: Array) -> None:
        """out[source, point] = their kernel value."""
        if self.embedded.cells is not None and sources.embedded.cells is not None:
            in_slices(lambda a, b: out[a:b].fill(0), len(out), out.nbytes * CLEAR_NS)
        self._sweep(sources, "keep", NOTHING, out)

    def product(self, sources: TilePoints, coefficients: Any) -> Array:
        if (order := self._order) is not None:
            out = np.empty((len(self), *coefficients.shape[1:]))
            out[order] = self._ordered.product(sources, coefficients)
            return out
        lists = self.index, self.embedded.h, sources.index, sources.embedded.h
        if max(map(len, lists)) <= SMALL_TABLE:
            return (coefficients.T @ sources.block(self)).T
        uses_device = self._goes_to_device(sources, sources.embedded.entry_ns)
        if uses_device and (order := sources._order) is not None:
            sources, coefficients = sources._ordered, coefficients[order]
        if coefficients.ndim == 1:
            # Scaled, so that neither huge nor tiny coefficients leave float32's range.
            size = 2.0 ** np.frexp(np.abs(coefficients).max(initial=0.0))[1]
            by = (coefficients / size).astype(self.dtype)
            if uses_device:
                return self._tiles.product(sources._tiles, by) * size
            out = np.zeros((1, self.padded))
            self._sweep(sources, "fold", by, out)
            return out[0, : len(self)] * size
        if uses_device and coefficients.shape[1] == 1:
            return self.product(sources, dense(coefficients)[:, 0])[:, None]
        if uses_device:
            return super().product(sources, coefficients)
        if not sparse.issparse(coefficients):
            if np.count_nonzero(coefficients) > MANY_OUTPUTS * len(sources):
                return super().product(sources, coefficients)
            coefficients = sparse.csr_array(coefficients)
        outputs = coefficients.shape[1]
        out = np.zeros((outputs, self.padded))
        rows = (
            coefficients.data.astype(self.dtype),
            coefficients.indices.astype(np.intp),
            coefficients.indptr.astype(np.uint64),
        )
        self._sweep(sources, "spread", rows, out)
        by_panel = out.reshape(-1, outputs, self._lanes).transpose(0, 2, 1)
        return by_panel.reshape(-1, outputs)[: len(self)]

    def estimate(
        self, sources: TilePoints, coefficients: Any, singles: Any = None
    ) -> tuple[Array, Array] | None:
        """For the Gaussian kernel, whose exponent is −e = h + h' + z·z'.

        No partial sum exceeds |h| + |h'| + e/2, so rounding z and summing D products
        moves the exponent by at most (D + 6)·u times that, where u is float32's unit.
        Let A = Σ|a| and T = Σ|a|·K. Under the weights |a|·K/T, Jensen's inequality
        bounds the mean of e by ē = log₂(A/T), and that of |h'| by (√|h| + √ē)². The
        latter is also at most τ + Σ|a|·(|h'| − τ)₊/T, for any τ. The polynomial and a
        strip's sum add 40u·T, and what is left out 2^−reach·A. With exponents that are
        off by at most 3δ ≤ 0.09, a factor of 1.1 + 10δ covers the higher orders, and
        that T too comes from float32.

        `singles` are both lists in float32, if the caller has them with cached rows.
        """
        formula, unit = self.embedded.formula, 2.0**-24
        if (formula.measure, formula.shape) != ("product", "exp2"):
            return None
        if self.is_on_device and (
            self.embedded.on_device.is_wide or coefficients.ndim == 2
        ):
            return None  # these go through cuBLAS, which a setting can make round more
        offsets = np.abs(self.embedded.h[self.index])
        depth = max(self.embedded.depth, sources.embedded.depth) + 6
        delta = depth * unit * (offsets.max() + 60)
        if not formula.single_is_enough or delta > 0.03:
            return None
        if coefficients.size > MANY_OUTPUTS * len(sources):  # of those that are stored
            return None
        targets, origins = singles or (self.single(), sources.single())
        up, down = targets.signed_products(origins, coefficients)
        total = abs(coefficients).sum(axis=0)
        left_out = 2.0 ** -REACH[4] * total + 1e-37 * len(sources)  # with underflow
        T = up + down + left_out
        e = np.log2(np.maximum(total / T, np.e))
        h = offsets if T.ndim == 1 else offsets[:, None]
        theirs = np.abs(sources.embedded.h[sources.index], dtype=np.float64)
        tau = theirs.mean()
        beyond = abs(coefficients).T @ (theirs - tau).clip(0)
        sums = h + e / 2 + np.minimum((h**0.5 + e**0.5) ** 2, tau + beyond / T)
        relative = (1.1 + 10 * delta) * unit * (np.log(2) * depth * sums + 40)
        return up - down, relative * T + 2 * left_out

    @property
    def _lanes(self) -> int:
        return PANEL_BYTES // self.embedded.h.itemsize

    @property
    def padded(self) -> int:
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

    def _sweep(
        self, sources: TilePoints, use: str, by: Any, out: Array, vicinity: Any = None
    ) -> None:
        """Pass the sources by these points, sharing the panels among the threads."""
        embedded, formula = self.embedded, self.embedded.formula
        loop = microkernel(embedded.is_sparse, formula.measure, formula.shape, use)
        vicinity = vicinity or self._vicinity(sources)
        given = embedded.arrays, self.index, sources._gathered, vicinity, formula.degree

        def panels(start: int, stop: int) -> None:
            values = aligned((STRIP + embedded.panel_rows) * self._lanes, self.dtype)
            slots = NOTHING
            if embedded.is_sparse:
                slots = np.zeros(embedded.Z.shape[1] + embedded.panel_rows, np.uint32)
            if stop * self._lanes > len(self):  # no NaN or denormals in idle lanes
                rows = 1 if embedded.is_sparse else embedded.panel_rows
                values[: (STRIP + rows) * self._lanes] = 0
            chosen = np.empty(len(sources) + 6 + STRIP, np.uintp)
            marks = np.empty(vicinity[0].shape[1], np.uint8)
            loop(*given, by, out, (values, slots, chosen, marks), start, stop)

        cost = len(self) * (len(sources) + 16) * sources.entry_ns
        in_slices(panels, self.padded // self._lanes, cost)
