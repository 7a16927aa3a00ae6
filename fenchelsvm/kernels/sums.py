"""Sums over the rows of explicit features, in bounded memory and on several threads."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.outer_products import add_outer_products, padded
from fenchelsvm.kernels.resources import resources
from fenchelsvm.kernels.threads import (
    LONGEST_SLICE_NS,
    WORTH_SHARING_NS,
    raise_if_abandoned,
    side_by_side,
    thread_count,
)

TILE, WIDE = 1024, 1536  # columns of a tile of a Gram matrix, and from which it has any
TILE_ROWS, BAND = 2048, 512
FEW_ENTRIES = 2**15  # for which compiling a loop would never pay


def pieces(index: Index, width: int) -> list[Index]:
    """The index, cut so that each piece's rows of this width make a small block."""
    return np.array_split(index, 1 + len(index) * width // resources().block_entries)


def summed_over(
    add: Callable[[Array, int, int], object],
    shape: tuple[int, ...],
    size: int,
    cost_ns: float,
) -> Array:
    """The total that add(total, start, stop) builds up over slices of range(size).

    Each thread has a total and slices of its own, so the result is repeatable.
    """
    shared = cost_ns > 2 * WORTH_SHARING_NS + 5 * math.prod(shape)
    threads = thread_count() if shared else 1
    slices = threads * int(1 + cost_ns / threads / LONGEST_SLICE_NS)

    def share(first: int) -> Array:
        total = np.zeros(shape)
        for k in range(first, slices, threads):
            raise_if_abandoned()
            add(total, size * k // slices, size * (k + 1) // slices)
        return total

    first, *others = side_by_side(share, range(threads)) if threads > 1 else [share(0)]
    return sum(others, first)


def weighted_gram(
    rows: Array | Callable[[Index], Array],
    width: int,
    weights: Array,
    row_ns: float,
    border: Array | None = None,
    kind: Any = np.float64,
) -> Array:
    """Σ weights_i·x_i·x_iᵀ in the precision `kind`, where x_i ends with border[i].

    The dense `rows` are stored, or are made by their numbers.
    """
    if weights.min(initial=0.0) < 0:
        halves = weights.clip(0), (-weights).clip(0)
        up, down = (weighted_gram(rows, width, h, row_ns, border) for h in halves)
        return up - down
    used = np.flatnonzero(weights != 0)
    extra = np.empty((len(weights), 0)) if border is None else border
    roots, order = np.sqrt(weights[used]), width + extra.shape[1]
    extra = extra[used] if len(used) < len(extra) else extra
    make = rows if callable(rows) else rows.__getitem__

    def scaled(places: slice) -> Array:
        part = make(used[places])
        part = np.hstack([part, extra[places]]) if order > width else part
        return np.multiply(part, roots[places, None], dtype=kind, casting="same_kind")

    def add(total: Array, start: int, stop: int) -> None:
        if not callable(rows):
            own = slice(start, stop)
            add_outer_products(rows, used[own], extra[own], roots[own], kind, total)
            return
        height = max(resources().block_entries // 32 // width, min(4 * width, 2048))
        for top in range(start, stop, height):
            part = rows(used[own := slice(top, min(top + height, stop))])
            index = np.arange(len(part))
            add_outer_products(part, index, extra[own], roots[own], kind, total)

    if order >= WIDE:
        return _by_tiles(scaled, len(used), order)
    if len(used) * order < FEW_ENTRIES:
        return np.asarray((part := scaled(slice(len(used)))).T @ part, np.float64)
    total = summed_over(add, padded(order), len(used), len(used) * row_ns)
    return total[:order, :order].copy()


def _by_tiles(rows: Callable[[slice], Array], count: int, width: int) -> Array:
    """A short slice of wide rows would spend its time adding to the total. So threads
    share tiles of the total, which also keeps each call short for Ctrl-C."""
    total = np.zeros((width, width))
    bands = [slice(left, left + TILE) for left in range(0, width, TILE)]

    def add_tile(part: Array, tile: tuple[slice, slice]) -> None:
        total[tile] += part[:, tile[0]].T @ part[:, tile[1]]

    tiles = [*combinations_with_replacement(bands, 2)]
    for top in range(0, count, TILE_ROWS):
        side_by_side(partial(add_tile, rows(slice(top, top + TILE_ROWS))), tiles)
    for upper, lower in combinations(bands, 2):
        total[lower, upper] = total[upper, lower].T
    return total


def in_basis(matrix: Array, basis: Array) -> Array:
    """basisᵀ·matrix·basis, for a symmetric matrix.

    A basis from a pivoted factor is triangular, which spares two thirds of the work.
    """
    out, width = np.empty((basis.shape[1],) * 2), basis.shape[1]
    firsts = (basis != 0).argmax(axis=1)  # each row is zero before this column

    def fill(left: int) -> None:
        band, right = slice(left, left + BAND), min(left + BAND, width)
        used = firsts < right
        own = basis[used, band]
        parts = pieces(np.flatnonzero(used), len(used))
        half = np.vstack([matrix[part].compress(used, axis=1) @ own for part in parts])
        for top in range(0, right, BAND):
            rows = slice(top, min(top + BAND, right))
            out[rows, band] = basis[used, rows].T @ half
            out[band, rows] = out[rows, band].T

    side_by_side(fill, range(0, width, BAND)[::-1])
    return out
