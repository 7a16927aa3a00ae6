"""The transpose of a large CSR matrix, by a counting sort that threads share."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.jit import loop
from fenchelsvm.kernels.matrices import Matrix
from fenchelsvm.kernels.rows import AHEAD, Rows, rows_of
from fenchelsvm.kernels.simd import prefetch
from fenchelsvm.kernels.threads import side_by_side, thread_count


def transposed(matrix: Matrix) -> Matrix:
    (count, width), rows, size = matrix.shape, rows_of(matrix), matrix.nnz
    parts = int(np.clip(size // width, 1, thread_count()))
    cuts = np.searchsorted(matrix.indptr, np.arange(parts + 1) * size // parts)
    places = np.zeros((parts, width), matrix.indptr.dtype)
    side_by_side(lambda k: _count(rows, cuts[k], cuts[k + 1], places[k]), range(parts))
    starts = np.zeros(width + 1, places.dtype)
    np.cumsum(places.sum(axis=0), out=starts[1:])
    places[:] = starts[:-1] + places.cumsum(axis=0) - places
    out = np.empty(size), np.empty(size, places.dtype)
    side_by_side(
        lambda k: _deal(rows, cuts[k], cuts[k + 1], places[k], *out), range(parts)
    )
    return sparse.csr_array((*out, starts), (width, count))


@loop
def _count(rows: Rows, start: int, stop: int, counts: Any) -> None:
    _, columns, starts = rows
    for p in range(starts[start], starts[stop]):
        counts[columns[p]] += 1


@loop
def _deal(
    rows: Rows, start: int, stop: int, places: Any, data: Any, index: Any
) -> None:
    values, columns, starts = rows
    last = len(columns) - 1
    for i in range(start, stop):
        for p in range(np.intp(starts[i]), np.intp(starts[i + 1])):
            later = np.intp(places[columns[np.uintp(min(p + AHEAD, last))]])
            prefetch(data, later)
            prefetch(index, later)
            column = columns[np.uintp(p)]
            place = np.uintp(places[column])
            data[place], index[place] = values[np.uintp(p)], i
            places[column] += 1
