"""Products of stored features with several vectors, which are the rows of a matrix.

They cost little more than a product with one, since the features are read once.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.kernels.rows import LANES, add_lanes, fill_lanes, rows_of
from fenchelsvm.kernels.simd import aligned
from fenchelsvm.kernels.sums import summed_over
from fenchelsvm.kernels.threads import in_slices

SPARSE_NS, DENSE_NS = 1.0, 0.05  # of a stored value: for all lanes, and for each vector


def fill_images(matrix: Matrix, vectors: Array, out: Array) -> None:
    """out[:, :rows] = vectors·matrixᵀ."""
    if not sparse.issparse(matrix):

        def fill(start: int, stop: int) -> None:
            np.matmul(vectors, matrix[start:stop].T, out=out[:, start:stop])

        in_slices(fill, len(matrix), DENSE_NS * matrix.size * len(vectors))
        return
    rows = rows_of(matrix.tocsr())
    lanes = aligned(matrix.shape[1] * LANES, float).reshape(-1, LANES)
    for top in range(0, len(vectors), LANES):
        some = vectors[top : top + LANES]
        lanes[:, : len(some)], lanes[:, len(some) :] = some.T, 0.0
        loop = partial(fill_lanes, rows, lanes, out[top : top + LANES])
        in_slices(loop, matrix.shape[0], SPARSE_NS * matrix.size)


def combinations(matrix: Matrix, factors: Array) -> Array:
    """matrixᵀ·factors, for a CSR matrix."""
    (count, width), rows = matrix.shape, rows_of(matrix)
    out = np.empty((width, factors.shape[1]))
    for left in range(0, factors.shape[1], LANES):
        loop = partial(add_lanes, rows, (some := factors[:, left : left + LANES]).T)
        lanes = summed_over(loop, (width, LANES), count, SPARSE_NS * matrix.size)
        out[:, left : left + LANES] = lanes[:, : some.shape[1]]
    return out
