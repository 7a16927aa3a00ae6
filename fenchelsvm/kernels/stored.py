"""Blocks and products from rows of a kernel matrix that lie in memory."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fenchelsvm.kernels.jit import loop
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.threads import in_slices

READ_NS, GATHER_NS = 0.15, 1.0  # of a value in a whole row, and of one that is picked


def combined_rows(rows: Array, slots: Index, coefficients: Array, width: int) -> Array:
    """coefficients @ rows[slots, :width], in float64."""
    sums = np.zeros(width)
    add = partial(_add, rows, slots, coefficients, sums)
    in_slices(add, width, width * len(slots) * READ_NS)
    return sums


def gather_rows(
    rows: Array, slots: Index, columns: Index, out: Array, places: Index
) -> None:
    """out[places, : len(columns)] = rows[slots][:, columns]."""
    gather = partial(_gather, rows, slots, columns, out, places)
    in_slices(gather, len(slots), len(slots) * len(columns) * GATHER_NS)


@loop
def _add(rows: Any, slots: Any, by: Any, sums: Any, start: int, stop: int) -> None:
    """Four rows at a time, which streams better and spares writes."""
    part, whole = sums[start:stop], len(slots) // 4 * 4
    for k in range(0, whole, 4):
        a, b = rows[slots[k], start:stop], rows[slots[k + 1], start:stop]
        c, d = rows[slots[k + 2], start:stop], rows[slots[k + 3], start:stop]
        p, q, r, s = by[k], by[k + 1], by[k + 2], by[k + 3]
        for i in range(len(part)):
            part[i] += (p * a[i] + q * b[i]) + (r * c[i] + s * d[i])
    for k in range(whole, len(slots)):
        row, factor = rows[slots[k], start:stop], by[k]
        for i in range(len(part)):
            part[i] += factor * row[i]


@loop
def _gather(
    rows: Any, slots: Any, columns: Any, out: Any, places: Any, start: int, stop: int
) -> None:
    for k in range(start, stop):
        row, own = rows[slots[k]], out[places[k]]
        for b in range(len(columns)):
            own[b] = row[np.uintp(columns[b])]
