"""Sums over the rows of explicit features, in bounded memory and on several threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.outer_products import add_at, add_outer_products, mirror, padded
from fenchelsvm.kernels.resources import resources
from fenchelsvm.kernels.simd import aligned
from fenchelsvm.kernels.threads import (
    LONGEST_SLICE_NS,
    WORTH_SHARING_NS,
    in_slices,
    raise_if_abandoned,
    side_by_side,
    thread_count,
)

TILE, WIDE = 1024, 1536  # columns of a tile of a Gram matrix, and from which it has any
TILE_ROWS, BAND = 1024, 512
FEW_ENTRIES = 2**15  # for which compiling a loop would never pay


def pieces(index: Index, width: int) -> list[Index]:
    """The index, cut so that each piece's rows of this width make a small block."""
    count = 1 + len(index) * width // resources().block_entries
    return np.array_split(index, min(count, max(len(index), 1)))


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
        total = aligned(math.prod(shape), float).reshape(shape)
        total[...] = 0.0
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
    extra = np.empty((len(weights), 0)) if border is None else border
    order = width + extra.shape[1]
    make = rows if callable(rows) else rows.__getitem__
    if order >= WIDE:
        columns = np.arange(width)
        runs = ((run, columns, make(run)) for run in runs_of(weights))
        return gram_by_tiles(runs, width, weights, extra, kind)
    if weights.min(initial=0.0) < 0:
        halves = weights.clip(0), (-weights).clip(0)
        up, down = (weighted_gram(rows, width, h, row_ns, border) for h in halves)
        return up - down
    used = np.flatnonzero(weights != 0)
    roots = np.sqrt(weights[used])
    extra = extra[used] if len(used) < len(extra) else extra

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

    if len(used) * order < FEW_ENTRIES:
        part = np.hstack([make(used), extra]) * roots[:, None]
        return part.T @ part
    total = summed_over(add, padded(order), len(used), len(used) * row_ns)
    return total[:order, :order].copy()


def runs_of(weights: Array, order: Index | None = None) -> list[Index]:
    """The rows that have a weight, in short runs of one sign."""
    order = np.arange(len(weights)) if order is None else order
    signed = order[weights[order] > 0], order[weights[order] < 0]
    counts = ((used, -(-len(used) // TILE_ROWS)) for used in signed if len(used))
    return [run for used, count in counts for run in np.array_split(used, count)]


def gram_by_tiles(
    runs: Iterable[tuple[Index, Index, Array]],
    width: int,
    weights: Array,
    border: Array,
    kind: Any = np.float64,
    least: float = 0.0,
) -> Array:
    """`weighted_gram` of wide rows. Given a `least`, all lower values count as zero.

    A run holds row numbers, the rising columns in which they are not zero, and those
    values. Threads share tiles of the total, which keeps each call short for Ctrl-C.
    """
    order = width + border.shape[1]
    total, last = np.zeros((order, order)), np.arange(width, order)

    def add_run(run: Index, columns: Index, values: Array) -> None:
        places, roots = np.append(columns, last), np.sqrt(np.abs(weights[run, None]))
        part, sign = np.empty((len(run), len(places)), kind), np.sign(weights[run[0]])

        def scale(start: int, stop: int) -> None:
            rows, own = slice(start, stop), values[start:stop]
            own = own * (own >= least) if least else own
            np.multiply(own, roots[rows], part[rows, : len(columns)], casting="unsafe")
            part[rows, len(columns) :] = border[run[rows]] * roots[rows]

        def add_tile(tile: tuple[Index, Index]) -> None:
            left, right = (slice(band[0], band[-1] + 1) for band in tile)
            found = part[:, right].T @ part[:, left]
            add_at(total, places[right], places[left], sign, found)

        in_slices(scale, len(run), 2 * part.size)
        count = max(-(-len(places) // TILE), min(2, len(places)))
        bands = np.array_split(np.arange(len(places)), count) if count else []
        tiles = combinations_with_replacement(bands, 2)
        side_by_side(add_tile, sorted(tiles, key=lambda tile: tile[0] is tile[1]))

    for run in runs:
        add_run(*run)
    in_slices(partial(mirror, total), order, total.size)
    return total


def times_upper(rows: Array, upper: Array, out: Array) -> None:
    """out = rows·upper, without most of the zeros of that triangular matrix."""
    band = max(len(upper) // 8, BAND // 4)
    for left in range(0, len(upper), band):
        right = left + band
        np.matmul(rows[:, :right], upper[:right, left:right], out=out[:, left:right])


def in_basis(matrix: Array, upper: Array) -> Array:
    """upperᵀ·matrix·upper, for a symmetric matrix and an upper triangular one."""
    out = np.empty(upper.shape)

    def fill(left: int) -> None:
        band, right = slice(left, left + BAND), min(left + BAND, len(upper))
        tops = range(0, right, BAND)
        half = np.empty((right, right - left))
        for top in tops:
            rows = slice(top, min(top + BAND, right))
            np.matmul(matrix[rows, :right], upper[:right, band], out=half[rows])
        for top in tops:
            rows = slice(top, min(top + BAND, right))
            out[rows, band] = upper[: rows.stop, rows].T @ half[: rows.stop]
            out[band, rows] = out[rows, band].T

    side_by_side(fill, range(0, len(upper), BAND)[::-1])
    return out
