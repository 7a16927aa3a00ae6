"""Rows that combine the values of several functions, or outputs, of one kernel.

Each function or output is a *channel*. A row that takes the channels of the point x
with the coefficients u has the feature vector φ(x) ⊗ u. So one kernel value serves
all channels: k(x, x′)·⟨u, u′⟩.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.mapped import MappedPoints
from fenchelsvm.kernels.matrices import Array, Index, dense
from fenchelsvm.kernels.points import Gram

LONG_ROW = 32  # a row with more points than this has its column of Q stored
STORED_ENTRIES = 2**27
FEW_CHANNELS = 8  # with more, most coefficients of a product are zero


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


class ChannelPoints(Gram):
    """φ(base[rows[j]]) ⊗ U[j]."""

    def __init__(self, base: Gram, rows: Index, U: Array) -> None:
        self.base, self.rows, self.U = base, rows, U
        self.entry_ns, self.dtype = base.entry_ns + 0.3, base.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: Index) -> ChannelPoints:
        return ChannelPoints(self.base, self.rows[index], self.U[index])

    def single(self) -> ChannelPoints:
        return ChannelPoints(self.base.single(), self.rows, self.U)

    @cached_property
    def _plain(self) -> Gram:
        return self.base.take(self.rows)

    @cached_property
    def _distinct(self) -> tuple[Gram, Index]:
        """The points that count, and the place of each row's among them."""
        occurs = np.zeros(len(self.base), bool)
        occurs[self.rows[self.U.any(axis=1)]] = True
        places = np.maximum(np.cumsum(occurs)[self.rows] - 1, 0)
        return self.base.take(np.flatnonzero(occurs)), places

    def diagonal(self) -> Array:
        return self._plain.diagonal() * np.square(self.U).sum(axis=1)

    def block(self, others: ChannelPoints) -> Array:
        K = self._plain.block(others._plain)
        left, right = self.U.astype(K.dtype), others.U.astype(K.dtype)
        if left.shape[1] > 1:
            K *= left @ right.T
        else:
            K *= left
            K *= right.T
        return K

    def product(self, sources: ChannelPoints, coefficients: Any) -> Array:
        if coefficients.ndim > 1:
            columns = dense(coefficients).T
            return np.column_stack([self.product(sources, each) for each in columns])
        (targets, places), (rows, own) = self._distinct, sources._distinct
        if not (len(targets) and len(rows)):
            return np.zeros(len(self))
        by_channel = sources.U.T * coefficients
        sums = np.column_stack([np.bincount(own, c, len(rows)) for c in by_channel])
        if sums.shape[1] == 1:
            return rows.combination(sums[:, 0], targets)[places] * self.U[:, 0]
        is_sparse = sums.shape[1] > FEW_CHANNELS
        values = targets.product(rows, sparse.csr_array(sums) if is_sparse else sums)
        return np.einsum("jc,jc->j", values[places], self.U)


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
