"""A bounded cache of kernel rows, for kernels that cost more than memory does."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fenchelsvm.kernels.jit import loop
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.simd import aligned
from fenchelsvm.kernels.stored import GATHER_NS, READ_NS, combined_rows, gather_rows
from fenchelsvm.kernels.threads import in_slices
from fenchelsvm.kernels.tiles import TilePoints

CACHE_BYTES = 2**28
FEWEST_ROWS = 512  # a cache with less room would be overwritten in every round
WORTH_CACHING_NS = 2.5  # a cheaper value costs less than storing and gathering it
TOGETHER = 16  # rows that are filled from columns at a time, sharing cache lines


def cached(points: Gram, room: int = CACHE_BYTES) -> Gram:
    """The same points, with their rows kept in `room` bytes if that pays."""
    capacity = room // (len(points) * np.dtype(points.dtype).itemsize)
    is_dear = points.may_cache and points.entry_ns >= WORTH_CACHING_NS
    if not is_dear or capacity < FEWEST_ROWS:
        return points
    columns, places = points.as_columns()
    return CachedPoints(_Store(columns, min(capacity, len(points))), places)


class _Store:
    """`slots` says where a point's row is, or −1. `stamps` say when each was used."""

    def __init__(self, points: Gram, capacity: int) -> None:
        self.points, self.clock = points, 2
        self.rows: Array = np.empty((capacity, points.padded), points.dtype)
        self.slots = np.full(len(points), -1)
        self.owners, self.stamps = np.full(capacity, -1), np.zeros(capacity, np.intp)

    def use(self, index: Index, admit: bool) -> Index:
        """The slots of some points. New rows replace only those long unused."""
        self.clock += 1
        slots = self.slots[index]
        self.stamps[slots[slots >= 0]] = self.clock
        if not admit or (slots >= 0).all():
            return slots
        new = np.unique(index[slots < 0])
        spare = np.argsort(self.stamps, kind="stable")[: len(new)]
        spare = spare[self.stamps[spare] < self.clock - 2]
        new, leaving = new[: len(spare)], self.owners[spare]
        self.slots[leaving[leaving >= 0]] = -1
        entering = self.points.take(new)
        if len(new) and (np.diff(spare) == 1).all():  # written in place
            entering.padded_block(self.points, self.rows[spare[0] :].ravel())
        elif len(new):
            self.rows[spare, : len(self.points)] = entering.block(self.points)
        self.slots[new], self.owners[spare], self.stamps[spare] = spare, new, self.clock
        return self.slots[index]


@dataclass(frozen=True, eq=False)
class CachedPoints(Gram):
    """A row is computed in full when it is needed for at least half of the points."""

    store: _Store
    index: Index

    def __len__(self) -> int:
        return len(self.index)

    @property
    def entry_ns(self) -> float:  # type: ignore[override]
        return self.store.points.entry_ns / 3

    @property
    def dtype(self) -> type:  # type: ignore[override]
        return self.store.points.dtype

    def take(self, index: Index) -> CachedPoints:
        return CachedPoints(self.store, self.index[index])

    def _plain(self, index: Any = slice(None)) -> Gram:
        return self.store.points.take(self.index[index])

    def diagonal(self) -> Array:
        return self._plain().diagonal()

    def block(self, others: CachedPoints) -> Array:
        return self._plain().block(others._plain())

    def padded_block(self, others: CachedPoints, buffer: Array) -> Array:
        slots = self.store.slots[self.index]
        if others is not self or (slots < 0).all():
            return self._plain().padded_block(others._plain(), buffer)
        out = buffer[: len(self) * self.padded].reshape(len(self), -1)
        out[:, len(self) :] = 0
        held, missing = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        gather_rows(self.store.rows, slots[held], self.index, out, held)
        if len(missing):
            unknown = self._plain(missing)
            fresh = unknown.padded_block(
                unknown, aligned(unknown.padded**2, self.dtype)
            )
            fill = partial(_complete, held, missing, fresh, out)
            in_slices(fill, len(missing), len(missing) * len(self) * GATHER_NS)
        return out

    def estimate(
        self, sources: CachedPoints, coefficients: Array
    ) -> tuple[Array, Array] | None:
        if not isinstance(plain := self._plain(), TilePoints):
            return None
        theirs: Any = sources._plain()
        return plain.estimate(theirs, coefficients, (self, sources))

    def product(self, sources: CachedPoints, coefficients: Any) -> Array:
        store, total = self.store, len(self.store.points)
        if len(self) * store.points.entry_ns < 2 * total * READ_NS:
            return self._plain().product(sources._plain(), coefficients)
        slots = store.use(sources.index, admit=2 * len(self) >= total)
        held, missing = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        sums = combined_rows(store.rows, slots[held], coefficients[held], total)
        if not len(missing):
            return sums[self.index]
        rest = self._plain().product(sources._plain(missing), coefficients[missing])
        return sums[self.index] + rest


@loop
def _complete(
    held: Any, missing: Any, fresh: Any, out: Any, start: int, stop: int
) -> None:
    """The rows of some `missing` points, by symmetry or else from `fresh`."""
    for first in range(start, stop, TOGETHER):
        some = missing[first : min(first + TOGETHER, stop)]
        for b in held:
            for a in some:
                out[np.uintp(a), np.uintp(b)] = out[np.uintp(b), np.uintp(a)]
        for k in range(len(some)):
            row, own = fresh[first + k], out[some[k]]
            for b in range(len(missing)):
                own[np.uintp(missing[b])] = row[b]
