"""Blocks of points that lie near each other, as the kernel sees them."""

from __future__ import annotations

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.resources import resources


def voronoi_cells(
    points: Gram, size: int, largest: int, rng: np.random.Generator
) -> list[Index]:
    """The cells of random centres, one for each `size` points.

    Small cells are joined. One beyond `largest` is cut into its core and shells.
    """
    count = len(points)
    if count <= 2 * size:
        return [np.arange(count)]
    centres = points.take(rng.choice(count, count // size, replace=False))
    half: Array = (centres.diagonal() / 2).astype(points.dtype)
    nearest, closeness = np.empty(count, np.intp), np.empty(count)
    pieces = 1 + count * len(centres) // resources().block_entries
    for some in np.array_split(np.arange(count), pieces):
        K = centres.block(points.take(some)) - half[:, None]
        nearest[some], closeness[some] = K.argmax(axis=0), K.max(axis=0)
    order = np.lexsort((-closeness, nearest))
    ends = np.flatnonzero(np.diff(nearest[order])) + 1
    cuts = ends[np.diff(ends // (size // 2), prepend=0) > 0]
    return [
        part
        for cell in np.split(order, cuts)
        for part in np.split(cell, range(largest, len(cell), largest))
    ]
