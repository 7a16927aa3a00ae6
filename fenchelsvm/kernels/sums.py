"""Sums over the rows of explicit features, in bounded memory and on several threads."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import BLOCK_ENTRIES
from fenchelsvm.kernels.threads import (
    LONGEST_SLICE_NS,
    WORTH_SHARING_NS,
    raise_if_abandoned,
    side_by_side,
    thread_count,
)


def pieces(index: Index, width: int) -> list[Index]:
    """The index, cut so that each piece's rows of this width make a small block."""
    return np.array_split(index, 1 + len(index) * width // BLOCK_ENTRIES)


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


def weighted_gram(rows: Array, weights: Array) -> Array:
    """Σ weights_i·x_i·x_iᵀ by BLAS's symmetric product. `rows` is overwritten."""
    rows *= np.sqrt(np.abs(weights))[:, None]
    if weights.min(initial=0.0) >= 0:
        return rows.T @ rows
    rising, falling = rows[weights > 0], rows[weights < 0]
    return rising.T @ rising - falling.T @ falling
