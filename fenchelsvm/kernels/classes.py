"""Kernel values within a class, which all the pairs that it takes part in share.

Half of a row of a pair's kernel matrix belongs to the row's own class, and a support
vector of one pair is often one of the next. The micro-kernel gives a value the same
bits whatever it is computed with, so no result depends on which pair came first.
"""

from __future__ import annotations

from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np

from fenchelsvm.kernels.embedded import NOTHING
from fenchelsvm.kernels.jit import jit
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.tiles import TilePoints

SHARED_BYTES = 2**28  # for each precision
WORTH_SHARING_NS = 2000  # for a row within a class; less is lost to the bookkeeping


def sharing_classes(points: Gram, labels: Index, room: int = SHARED_BYTES) -> Gram:
    """The same points, which share `room` bytes of cached rows within their classes."""
    if type(points) is not TilePoints or points.embedded.cells is not None:
        return points
    if np.bincount(labels).max() * points.entry_ns < WORTH_SHARING_NS:
        return points
    return ClassPoints(points.embedded, points.index, _Classes(points, labels, room))


class _Rows:
    """Rows of one class's kernel matrix. None is replaced, so readers need no lock."""

    def __init__(self, size: int, capacity: int, dtype: type) -> None:
        self.rows: Array = np.empty((min(capacity, size), size), dtype)
        self.slots, self.count, self.lock = np.full(size, -1), 0, Lock()

    def keep(self, places: Index, block: Array, rows: Index, left: int) -> None:
        """The points at `places` have those `rows` of the block, from column `left`."""
        with self.lock:
            new = np.flatnonzero(self.slots[places] < 0)[: len(self.rows) - self.count]
            slots = self.count + np.arange(len(new))
            _copy(block, rows[new], left, self.rows, slots, 0, len(self.slots))
            self.slots[places[new]], self.count = slots, self.count + len(new)


class _Classes:
    """For each row of an embedding, its class and its place in there."""

    def __init__(self, points: TilePoints, labels: Index, room: int) -> None:
        self.sizes, self.room = np.bincount(labels), room
        ordered = points.index[np.argsort(labels, kind="stable")]
        self.members = np.split(ordered, np.cumsum(self.sizes)[:-1])
        self.labels = np.zeros(len(points.embedded.h), np.int32)
        self.places = np.zeros(len(self.labels), np.intp)
        for label, members in enumerate(self.members):
            self.labels[members], self.places[members] = label, np.arange(len(members))
        # A source with a kept row skips its class; the last column is for all others.
        self.needed = 1 - np.eye(len(self.sizes), len(self.sizes) + 1, dtype=np.uint8)
        self._rows: dict[tuple[int, type], _Rows] = {}

    def rows(self, label: int, dtype: type) -> _Rows:
        if (label, dtype) not in self._rows:
            capacity = self.room // (len(self.labels) * np.dtype(dtype).itemsize)
            rows = _Rows(self.sizes[label], capacity, dtype)
            self._rows.setdefault((label, dtype), rows)
        return self._rows[label, dtype]


@dataclass(frozen=True, eq=False)
class ClassPoints(TilePoints):
    """Points that know their classes."""

    classes: _Classes

    def take(self, index: Index) -> ClassPoints:
        return ClassPoints(self.embedded, self.index[index], self.classes)

    def as_columns(self) -> tuple[Gram, Index]:
        classes, labels = self.classes, self.classes.labels[self.index]
        order, present = np.argsort(labels, kind="stable"), np.unique(labels).tolist()
        whole = np.concatenate([classes.members[label] for label in present])
        is_dear = len(self) / len(present) * self.entry_ns >= WORTH_SHARING_NS
        if not is_dear or not np.array_equal(self.index[order], whole):
            return super().as_columns()
        return _WholeClasses(self.embedded, whole, classes, present), np.argsort(order)


@dataclass(frozen=True, eq=False)
class _WholeClasses(TilePoints):
    """One class after another. A block takes what it can from their kept rows."""

    classes: _Classes
    present: list[int]

    def _write(self, sources: TilePoints, out: Array) -> None:
        classes, left, parts = self.classes, 0, []
        labels, places = classes.labels[sources.index], classes.places[sources.index]
        skipped = np.full(len(sources), len(classes.sizes), np.int32)
        for label in self.present:
            kept, own = classes.rows(label, self.dtype), np.flatnonzero(labels == label)
            slots = kept.slots[places[own]]
            held, missing = own[slots >= 0], own[slots < 0]
            parts.append((kept, slots[slots >= 0], held, missing, left))
            skipped[held], left = label, left + len(kept.slots)
        out[:, len(self) :] = 0
        vicinity = classes.needed, classes.labels, skipped
        self._sweep(sources, "keep", NOTHING, out, vicinity)
        for kept, slots, held, missing, left in parts:
            _copy(kept.rows, slots, 0, out, held, left, len(kept.slots))
            kept.keep(places[missing], out, missing, left)


@jit
def _copy(
    source: Any, rows: Any, left: int, target: Any, places: Any, at: int, width: int
) -> None:
    """target[places, at:at + width] = source[rows, left:left + width]."""
    for k in range(len(rows)):
        values, copy = source[rows[k], left:], target[places[k], at:]
        for i in range(width):
            copy[i] = values[i]
