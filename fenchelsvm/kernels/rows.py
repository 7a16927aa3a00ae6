"""Compiled loops over the rows of a stored matrix, written once for both layouts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable
from scipy import sparse

from fenchelsvm.kernels.jit import inline, jit, loop
from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.kernels.simd import (
    VECTOR_BYTES,
    fma,
    full,
    load,
    prefetch,
    store,
)

Rows = Any
"""A C-contiguous array, or the values, columns and row starts of a CSR matrix."""

LANES = VECTOR_BYTES // 8
AHEAD = 16  # entries of a sparse row, whose places are fetched this early
BAND = 384  # columns, whose eight rows stay in the first-level cache
_0, _1 = (-0.0,) * 8, (1.0,) * 8  # the compiler drops an addition of −0
_INLINED = {"forceinline": True, "_nrt": False, "fastmath": {"reassoc", "contract"}}


def rows_of(matrix: Matrix) -> Rows:
    """All read-only and unsigned, so that each loop is compiled once for a layout."""
    if not sparse.issparse(matrix):
        return _frozen(matrix)
    columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    starts = matrix.indptr.astype(np.uint64)
    return _frozen(matrix.data), _frozen(columns), _frozen(starts)


def identity_rows(size: int) -> Rows:
    columns, starts = (
        np.arange(size, dtype=np.uint32),
        np.arange(size + 1, dtype=np.uint64),
    )
    return _frozen(np.ones(size)), _frozen(columns), _frozen(starts)


def _frozen(array: Array) -> Array:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _by_layout(on_dense: Callable[..., Any], on_sparse: Callable[..., Any]) -> Any:
    """`on_dense`, which compiled code replaces by `on_sparse` for CSR rows."""

    def choose(rows: Any, *_: Any) -> Any:
        return on_dense if isinstance(rows, types.Array) else on_sparse

    return overload(on_dense, jit_options=_INLINED, strict=False)(choose) and on_dense


def _dense_dot(rows, i, w):  # type: ignore[no-untyped-def]
    total = w.dtype.type(0)
    for k in range(rows.shape[1]):
        total += rows[i, k] * w[k]
    return total


def _sparse_dot(rows, i, w):  # type: ignore[no-untyped-def]
    """Two sums side by side hide the latency of the additions."""
    values, columns, starts = rows
    p, end, one = starts[i], starts[i + 1], np.uint64(1)
    even = odd = 0.0
    while p + one < end:
        even += values[p] * w[columns[p]]
        odd += values[p + one] * w[columns[p + one]]
        p += one + one
    return even + odd + (values[p] * w[columns[p]] if p < end else 0.0)


def _dense_add(rows, i, factor, w):  # type: ignore[no-untyped-def]
    own = w.dtype.type(factor)
    for k in range(rows.shape[1]):
        w[k] += own * rows[i, k]


def _sparse_add(rows, i, factor, w):  # type: ignore[no-untyped-def]
    values, columns, starts = rows
    for p in range(starts[i], starts[i + 1]):
        w[columns[p]] += factor * values[p]


def _dense_expect(rows, i, later):  # type: ignore[no-untyped-def]
    for ahead in 0, 8, 16:
        prefetch(rows, i * rows.shape[1] + ahead)


def _sparse_expect(rows, i, later):  # type: ignore[no-untyped-def]
    values, columns, starts = rows
    first = np.intp(starts[i])
    for ahead in 0, 8, 16:
        prefetch(values, first + ahead)
    prefetch(columns, first)
    prefetch(columns, first + 16)
    prefetch(starts, later)


@register_jitable(**_INLINED)
def dot(x: Any, y: Any) -> float:
    total = 0.0
    for k in range(len(x)):
        total += x[k] * y[k]
    return total


@register_jitable(**_INLINED)
def _squared_length(values: Any) -> float:
    return dot(values, values)


dot_row = _by_layout(_dense_dot, _sparse_dot)
add_row = _by_layout(_dense_add, _sparse_add)
expect_row = _by_layout(_dense_expect, _sparse_expect)


@jit
def fill_products(rows: Rows, w: Any, out: Any, start: int, stop: int) -> None:
    for i in range(start, stop):
        out[i] = dot_row(rows, i, w)


@jit
def fill_columns(
    rows: Rows, columns: Any, places: Any, out: Any, start: int, stop: int
) -> None:
    """Some columns of dense rows, as some rows of `out`, a strip of rows at a time."""
    strip = np.empty((16, len(columns)))
    for top in range(start, stop, 16):
        height = min(16, stop - top)
        for i in range(height):
            source, target = rows[top + i], strip[i]
            for k in range(len(columns)):
                prefetch(rows, (top + i + 1) * len(source) + columns[k])
                target[k] = source[np.uint64(columns[k])]
        for k in range(len(columns)):
            target = out[places[k], top:]
            for i in range(height):
                target[i] = strip[i, k]


@jit
def copy_rows(rows: Any, index: Any, places: Any, out: Any) -> None:
    """out[places] = rows[index], without a copy in between."""
    for k in range(len(index)):
        source, target = rows[index[k]], out[places[k]]
        for i in range(len(source)):
            target[i] = source[i]


@jit
def fill_squares(rows: Rows, out: Any) -> None:
    """The squared length of each CSR row."""
    values, _, starts = rows
    for i in range(len(out)):
        out[i] = _squared_length(values[starts[i] : starts[i + 1]])


@jit
def add_rows(rows: Rows, factors: Any, out: Any, start: int, stop: int) -> None:
    for i in range(start, stop):
        if factors[i] != 0:
            add_row(rows, i, factors[i], out)


@jit
def add_squares(rows: Rows, weights: Any, out: Any, start: int, stop: int) -> None:
    """out += Σ weights_i·(row i)², for CSR rows."""
    values, columns, starts = rows
    for i in range(start, stop):
        if weights[i] != 0:
            for p in range(starts[i], starts[i + 1]):
                out[columns[p]] += weights[i] * values[p] * values[p]


@inline
def _far_rows(i: int, start: int, stop: int) -> tuple[Any, Any]:
    """Eight rows far apart, and their shares: 0 for one that only fills the number.

    Reading dense rows is what costs, and eight streams keep the memory busy.
    """
    s, z = (stop - start + 7) // 8, stop - 1
    a, b, c, d = i, i + s, i + 2 * s, i + 3 * s
    e, f, g, h = a + 4 * s, b + 4 * s, c + 4 * s, d + 4 * s
    shares = a <= z, b <= z, c <= z, d <= z, e <= z, f <= z, g <= z, h <= z
    near = a, min(b, z), min(c, z), min(d, z)
    return near + (min(e, z), min(f, z), min(g, z), min(h, z)), _fma(shares, _1, _0)  # noqa: RUF005


@inline
def _at(x: Any, places: Any) -> Any:
    a, b, c, d, e, f, g, h = places
    return x[a], x[b], x[c], x[d], x[e], x[f], x[g], x[h]


@inline
def _from(rows: Any, k: int) -> Any:
    a, b, c, d, e, f, g, h = rows
    return a[k:], b[k:], c[k:], d[k:], e[k:], f[k:], g[k:], h[k:]


@inline
def _column(rows: Any, k: int) -> Any:
    a, b, c, d, e, f, g, h = rows
    return a[k], b[k], c[k], d[k], e[k], f[k], g[k], h[k]


@register_jitable(**_INLINED)
def _fma(x: Any, y: Any, z: Any) -> Any:
    a, b, c = x[0] * y[0] + z[0], x[1] * y[1] + z[1], x[2] * y[2] + z[2]
    d, e, f = x[3] * y[3] + z[3], x[4] * y[4] + z[4], x[5] * y[5] + z[5]
    return a, b, c, d, e, f, x[6] * y[6] + z[6], x[7] * y[7] + z[7]


@register_jitable(**_INLINED)
def _dot(x: Any, y: Any) -> float:
    a, b, c, d, e, f, g, h = _fma(x, y, _0)
    return a + b + c + d + e + f + g + h


@loop
def fill_dense_products(rows: Rows, W: Any, out: Any, start: int, stop: int) -> None:
    """out = rows·Wᵀ."""
    for i in range(start, start + (stop - start + 7) // 8):
        places = _far_rows(i, start, stop)[0]
        lines = _at(rows, places)
        for m in range(len(W)):
            sums, w = _0, W[m]
            for k in range(len(w)):
                v = w[k]
                sums = _fma(_column(lines, k), (v, v, v, v, v, v, v, v), sums)
            for r in range(8):
                out[places[r], m] = sums[r]


@loop
def add_dense_rows(rows: Rows, factors: Any, out: Any, start: int, stop: int) -> None:
    """out += factorsᵀ·rows."""
    for i in range(start, start + (stop - start + 7) // 8):
        places, shares = _far_rows(i, start, stop)
        lines, given = _at(rows, places), _at(factors, places)
        band = BAND if len(out) > 1 else rows.shape[1]
        for left in range(0, rows.shape[1], band):
            part = _from(lines, left)
            for m in range(len(out)):
                own, total = _fma(_column(given, m), shares, _0), out[m, left:][:band]
                for k in range(len(total)):
                    total[k] += _dot(own, _column(part, k))


@loop
def add_moments(rows: Rows, a: Any, b: Any, out: Any, start: int, stop: int) -> None:
    """out += Σ a_i·x_i and Σ b_i·x_i², for dense rows."""
    first, second = out[0], out[1]
    for i in range(start, start + (stop - start + 7) // 8):
        places, shares = _far_rows(i, start, stop)
        lines, factors = _at(rows, places), _fma(_at(a, places), shares, _0)
        weights = _fma(_at(b, places), shares, _0)
        for k in range(len(first)):
            x = _column(lines, k)
            first[k] += _dot(factors, x)
            second[k] += _dot(weights, _fma(x, x, _0))


@loop
def add_first_sums(
    rows: Rows, a: Any, squares: Any, out: Any, start: int, stop: int
) -> None:
    """out += Σ a_i·x_i, Σ x_i and Σ x_i², for dense rows; `squares` gets ‖x_i‖²."""
    first, second, third, end = out[0], out[1], out[2], stop - (stop - start) % 8
    for i in range(start, start + (end - start) // 8):
        places, sums = _far_rows(i, start, end)[0], _0
        lines, factors = _at(rows, places), _at(a, places)
        for k in range(len(first)):
            x = _column(lines, k)
            first[k] += _dot(factors, x)
            second[k] += _dot(_1, x)
            third[k] += _dot(x, x)
            sums = _fma(x, x, sums)
        for r in range(8):
            squares[places[r]] = sums[r]
    for i in range(end, stop):
        squares[i] = 0.0
        for k in range(len(first)):
            v = rows[i, k]
            first[k], second[k] = first[k] + a[i] * v, second[k] + v
            third[k], squares[i] = third[k] + v * v, squares[i] + v * v


@jit
def fill_scaled_columns(rows: Rows, factors: Any, out: Any, squares: Any) -> None:
    """The values of CSR rows times their columns' factors, and the rows' squares."""
    values, columns, starts = rows
    for p in range(len(out)):
        out[p] = values[p] * factors[columns[p]]
    for i in range(len(squares)):
        squares[i] = _squared_length(out[starts[i] : starts[i + 1]])


@jit
def fill_projected(
    rows: Rows, factors: Any, parts: Any, out: Any, squares: Any
) -> None:
    """out = rows·diag(factors) − shares·basis, and its squares. Rows may end early."""
    (shares, basis), line = parts, np.empty(len(factors))
    for i in range(len(out)):
        source, target = rows[i], out[i]
        for k in range(len(source)):
            line[k] = source[k] * factors[k]
        for k in range(len(source), len(line)):
            line[k] = 0.0
        for p in range(len(basis)):
            add_row(basis, p, -shares[i, p], line)
        for k in range(len(line)):
            target[k] = line[k]
        squares[i] = _squared_length(line)


@jit
def fill_lanes(rows: Rows, w: Any, out: Any, start: int, stop: int) -> None:
    """out = (rows·w)ᵀ, for CSR rows. w has LANES columns, and `out` may use fewer."""
    values, columns, starts = rows
    sums = np.zeros(LANES)
    for i in range(start, stop):
        total = full(load(sums, 0), 0.0)
        for p in range(starts[i], starts[i + 1]):
            total = fma(load(w, LANES * np.intp(columns[p])), values[p], total)
        store(sums, 0, total)
        for k in range(len(out)):
            out[k, i] = sums[k]


@jit
def add_lanes(rows: Rows, factors: Any, out: Any, start: int, stop: int) -> None:
    """out += (factors·rows)ᵀ, in the layout of `fill_lanes`."""
    values, columns, starts = rows
    strip, last = np.zeros((32, LANES)), np.uint64(max(len(columns) - 1, 0))
    for top in range(start, stop, 32):
        height = min(32, stop - top)
        for k in range(len(factors)):
            for i in range(height):
                strip[i, k] = factors[k, top + i]
        for i in range(height):
            own = load(strip, LANES * i)
            for p in range(starts[top + i], starts[top + i + 1]):
                place = LANES * np.intp(columns[p])
                prefetch(out, LANES * np.intp(columns[min(p + np.uint64(AHEAD), last)]))
                store(out, place, fma(own, values[p], load(out, place)))


@jit
def add_outer(rows: Rows, weights: Any, out: Any, start: int, stop: int) -> None:
    """Add Σ weights_i·x_i·x_iᵀ to out + outᵀ, for CSR rows x_i."""
    values, columns, starts = rows
    for i in range(start, stop):
        if weights[i] != 0:
            for p in range(starts[i], starts[i + 1]):
                line, factor = out[columns[p]], weights[i] * values[p]
                line[columns[p]] += 0.5 * factor * values[p]
                for r in range(starts[i], p):
                    line[columns[r]] += factor * values[r]
