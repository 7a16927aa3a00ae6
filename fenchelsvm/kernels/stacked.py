"""The points of rows that are any linear combinations of one kernel's values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.channels import ChannelPoints
from fenchelsvm.kernels.mapped import MappedPoints
from fenchelsvm.kernels.matrices import Array, Index, dense
from fenchelsvm.kernels.points import Gram

LONG_ROW = 32  # a row with more points than this has its column of Q stored
STORED_ENTRIES = 2**27


def with_channels(points: Gram, maps: Sequence[tuple[Any, int]]) -> Gram:
    """Each CSR map has, for each point, a column for each of its channels."""
    rows, count = maps[0][0].shape[0], len(points)
    firsts = np.cumsum([0, *(channels for _, channels in maps)])
    cells, channel, values = [], [], []
    for (A, channels), first in zip(maps, firsts, strict=False):
        entries = A.tocoo()
        used = entries.data != 0
        columns = entries.col[used].astype(np.intp)
        cells.append(entries.row[used].astype(np.intp) * count + columns // channels)
        channel.append(first + columns % channels)
        values.append(entries.data[used])
    pairs, which = np.unique(np.concatenate(cells), return_inverse=True)
    U = np.zeros((len(pairs), firsts[-1]))
    np.add.at(U, (which, np.concatenate(channel)), np.concatenate(values))
    row, point = np.divmod(pairs, count)
    lengths = np.bincount(row, minlength=rows)
    is_long = lengths > LONG_ROW
    if is_long.any() and is_long.sum() * rows <= STORED_ENTRIES:
        short = ~is_long[row]
        rest = _summed(points, row[short], point[short], U[short], rows)
        return WithLongRows.of(_summed(points, row, point, U, rows), rest, is_long)
    return _summed(points, row, point, U, rows)


def _summed(points: Gram, row: Index, point: Index, U: Array, rows: int) -> Gram:
    """Each row is the sum of its φ(point) ⊗ u."""
    if (np.diff(row) > 0).all():
        own, vectors = np.zeros(rows, np.intp), np.zeros((rows, U.shape[1]))
        own[row], vectors[row] = point, U
        return ChannelPoints(points, own, vectors)
    if U.shape[1] == 1:
        A = sparse.csr_array((U[:, 0], (row, point)), (rows, len(points)))
        return MappedPoints(points, A)
    entries = np.ones(len(row)), (row, np.arange(len(row)))
    adder = sparse.csr_array(entries, (rows, len(row)))
    return MappedPoints(ChannelPoints(points, point, U), adder)


class WithLongRows(Gram):
    """Rows, of which a few combine many points, as a mean does.

    In `short` those are zero. `columns` holds their columns of Q, and `slots` the
    column of each row, or −1.
    """

    def __init__(self, short: Gram, columns: Array, slots: Index) -> None:
        self.short, self.columns, self.slots = short, columns, slots
        self.entry_ns, self.dtype = short.entry_ns, short.dtype
        self._long = np.flatnonzero(slots >= 0)

    @classmethod
    def of(cls, whole: Gram, short: Gram, is_long: Array) -> WithLongRows:
        long = np.flatnonzero(is_long)
        identity = np.eye(len(long))
        by = identity[0] if len(long) == 1 else identity
        columns = whole.product(whole.take(long), by).reshape(len(whole), -1)
        columns[long] = (columns[long] + columns[long].T) / 2
        return cls(short, columns, np.where(is_long, np.cumsum(is_long) - 1, -1))

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, index: Index) -> WithLongRows:
        return WithLongRows(
            self.short.take(index), self.columns[index], self.slots[index]
        )

    def single(self) -> WithLongRows:
        return WithLongRows(self.short.single(), self.columns, self.slots)

    def diagonal(self) -> Array:
        diagonal, long = np.array(self.short.diagonal()), self._long
        diagonal[long] = self.columns[long, self.slots[long]]
        return diagonal

    def block(self, others: WithLongRows) -> Array:
        K = self.short.block(others.short)
        K[:, others._long] = self.columns[:, others.slots[others._long]]
        K[self._long] = others.columns[:, self.slots[self._long]].T
        return K

    def product(self, sources: WithLongRows, coefficients: Any) -> Array:
        coefficients, theirs, own = dense(coefficients), sources._long, self._long
        out = self.short.product(sources.short, coefficients)
        out += self.columns[:, sources.slots[theirs]] @ coefficients[theirs]
        out[own] = sources.columns[:, self.slots[own]].T @ coefficients
        return out
