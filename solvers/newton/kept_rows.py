"""The working set of coordinate descent, with the rows of its kernel matrix."""

from __future__ import annotations

from functools import partial

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.simd import PANEL_BYTES, aligned
from fenchelsvm.kernels.threads import in_slices
from fenchelsvm.solvers.newton.sweeps import gather_square, pass_on
from fenchelsvm.solvers.newton.units import LARGEST, Units

READ_NS, MOVE_NS = 0.1, 0.015  # of a stored kernel value, and of each output it serves
ENTRY_NS = 30  # of the bookkeeping in a product, for each of its derived points


class KeptRows:
    """Rows of a working set's kernel matrix, computed as they are needed.

    `moved` is the transposed change of the set's scores. Once the buffer is full, its
    last `chunk` rows serve one caller after another. Of derived points nothing is
    kept, since their products cost less than their rows.
    """

    def __init__(self, points: Gram, rows: Index, buffer: Array, units: Units) -> None:
        outputs, self.is_derived = units.form.outputs, units.is_derived
        self.points, self.rows, width = points, rows, points.padded
        self.values = buffer[: len(buffer) // width * width].reshape(-1, width)
        self.moved = aligned(outputs * width, buffer.dtype).reshape(outputs, width)
        self.moved[:] = 0.0
        self.chunk = min(LARGEST, len(self.values) // 2)
        self.slots, self.count, self.work = np.full(len(rows), -1), 0, 0.0

    def serves(self, rows: Index, total: int) -> bool:
        """Whether to keep the set: it is, until its idle rows have cost a new one."""
        wasted = self.work * (1 - len(rows) / len(self.rows))
        is_cheaper = wasted < len(rows) * total * self.points.entry_ns
        return is_cheaper and bool(np.isin(rows, self.rows).all())

    def square(self, places: Index, buffer: Array) -> Array:
        """The kernel matrix of some of the points, in rows of whole panels."""
        if (slots := self.slots[places]).min() < 0:
            some = self.points.take(places)
            return some.padded_block(some, buffer)
        out = buffer[: len(places) * -(-len(places) // 64) * 64].reshape(
            len(places), -1
        )
        gather_square(self.values, slots, places, out)
        return out

    def pass_on(self, places: Index, change: Array) -> float:
        """Add the effect of some rows' changes of α/λ to `moved`; returns the work."""
        movers, width, work = np.flatnonzero(change.any(axis=1)), len(self.rows), 0.0
        if self.is_derived and len(movers):
            by = change[movers] if len(self.moved) > 1 else change[movers, 0]
            self.moved[:, :width] += self.points.product(
                self.points.take(places[movers]), by
            ).T
            movers, work = movers[:0], width * (len(movers) * READ_NS + ENTRY_NS)
        for first in range(0, len(movers), self.chunk):
            some = movers[first : first + self.chunk]
            (slots, fresh), factors = self._held(places[some]), change[some]
            cost = width * (len(some) * READ_NS + np.count_nonzero(factors) * MOVE_NS)
            fill = partial(pass_on, self.values, slots, factors, self.moved)
            in_slices(fill, self.moved[0].nbytes // PANEL_BYTES, cost)
            work += cost + width * fresh * self.points.entry_ns
        self.work += work
        return work

    def _held(self, places: Index) -> tuple[Index, int]:
        """The slots of some rows until the next call, and how many were computed."""
        slots, first = self.slots[places], self.count
        if len(new := places[slots < 0]):
            self.points.take(new).padded_block(self.points, self.values[first:].ravel())
            slots[slots < 0] = first + np.arange(len(new))
            self.count = min(first + len(new), len(self.values) - self.chunk)
            self.slots[new[: self.count - first]] = np.arange(first, self.count)
        return slots, len(new)
