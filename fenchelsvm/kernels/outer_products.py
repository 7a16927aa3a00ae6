"""The compiled loop behind Gram matrices: a sum of the outer products of dense rows.

A strip of rows is gathered, scaled and rounded once, and then serves as both factors of
a register-blocked product (Goto and van de Geijn, 2008). BLAS would need a scaled copy
first, and would pack that twice.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fenchelsvm.kernels.jit import helper, inline, loop
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.simd import (
    PAIR_BYTES,
    VECTOR_BYTES,
    accumulate,
    aligned,
    fma,
    full,
    lanes_in,
    load_pair,
    prefetch,
)

HEIGHT, ABREAST = 128, 6  # rows of a strip, and of a tile of the total
SQUARE = 16  # columns that are mirrored side by side


def padded(order: int) -> tuple[int, int]:
    """The shape of a total with room for the tiles that overhang it."""
    return order + ABREAST, order + PAIR_BYTES // 4


def add_outer_products(
    rows: Array,
    index: Index | None,
    border: Array,
    roots: Array,
    kind: Any,
    total: Array,
) -> None:
    """total += Σ x_k·x_kᵀ, for x_k = roots[k]·(rows[index[k]], border[k])."""
    line = VECTOR_BYTES // np.dtype(kind).itemsize
    stride = line * (total.shape[1] // line + 1 | 1)  # odd, to use all of the cache
    strip = aligned(HEIGHT * stride, kind)
    strip[:] = 0
    rows = rows.view() if rows.flags.forc else rows.copy()
    rows.flags.writeable = False
    index = np.arange(len(rows)) if index is None else index
    _add(rows, index, np.array(border, order="C"), roots, strip, total)


@loop
def _add(rows: Any, index: Any, border: Any, roots: Any, strip: Any, out: Any) -> None:
    width, stride = rows.shape[1], len(strip) // HEIGHT
    order = width + border.shape[1]
    for top in range(0, len(index), HEIGHT):
        height = min(HEIGHT, len(index) - top)
        for r in range(height):
            source, root = rows[index[top + r]], roots[top + r]
            target, end = strip[r * stride :], strip[r * stride + width :]
            for k in range(width):
                target[k] = root * source[k]
            for k in range(border.shape[1]):
                end[k] = root * border[top + r, k]
        ahead, last = top + HEIGHT, min(top + 2 * HEIGHT, len(index))
        for j in range(0, order, lanes_in(PAIR_BYTES, strip)):
            for i in range(j, order, ABREAST):
                _add_tile(strip, height, stride, i, j, out)
                if ahead < last and rows.strides[1] == 8:  # a row for each tile
                    for k in range(0, width, 8):
                        prefetch(rows, index[ahead] * width + k)
                    ahead += 1
    _mirror(out, 0, order)


@helper
def _mirror(matrix: Any, start: int, stop: int) -> None:
    for left in range(0, stop, SQUARE):
        for i in range(max(start, left), stop):
            for j in range(left, min(left + SQUARE, i)):
                matrix[j, i] = matrix[i, j]


@loop
def mirror(matrix: Any, start: int, stop: int) -> None:
    """Copy some rows of the lower triangle to the upper one."""
    _mirror(matrix, start, stop)


@loop
def add_at(total: Any, rows: Any, columns: Any, factor: float, tile: Any) -> None:
    for i in range(len(rows)):
        target, source = total[rows[i]], tile[i]
        for j in range(len(columns)):
            target[np.uintp(columns[j])] += factor * source[j]


@inline
def _add_tile(strip: Any, height: int, stride: int, i: int, j: int, out: Any) -> None:
    a = b = c = d = e = f = full(load_pair(strip, 0), 0.0)
    x0, x1, x2 = strip[i:], strip[i + 1 :], strip[i + 2 :]
    x3, x4, x5 = strip[i + 3 :], strip[i + 4 :], strip[i + 5 :]
    for r in range(height):
        v, p = load_pair(strip, r * stride + j), np.uint64(r * stride)
        a, b, c = fma(v, x0[p], a), fma(v, x1[p], b), fma(v, x2[p], c)
        d, e, f = fma(v, x3[p], d), fma(v, x4[p], e), fma(v, x5[p], f)
    step = out.shape[1]
    accumulate(out, i * step + j, a)
    accumulate(out, (i + 1) * step + j, b)
    accumulate(out, (i + 2) * step + j, c)
    accumulate(out, (i + 3) * step + j, d)
    accumulate(out, (i + 4) * step + j, e)
    accumulate(out, (i + 5) * step + j, f)
