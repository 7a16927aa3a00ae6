"""Products of stored features with several vectors, which are the rows of a matrix.

They cost little more than a product with one, since the features are read once.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.rows import LANES, add_lanes, fill_lanes, rows_of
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
    for top in range(0, len(vectors), LANES):
        lanes, some = np.zeros((matrix.shape[1], LANES)), vectors[top : top + LANES]
        lanes[:, : len(some)] = some.T
        loop = partial(fill_lanes, rows, lanes, out[top : top + LANES])
        in_slices(loop, matrix.shape[0], SPARSE_NS * matrix.size)


def combinations(features: MatrixFeatures, vectors: Array) -> Array:
    """vectors[:, :rows]·F."""
    matrix, count, width = features.matrix, len(features), features.width
    if not features.is_sparse:
        return features.adjoint(vectors[:, :count].T).T
    rows, out = rows_of(matrix.tocsr()), np.empty((len(vectors), width))
    for top in range(0, len(vectors), LANES):
        loop = partial(add_lanes, rows, some := vectors[top : top + LANES])
        lanes = summed_over(loop, (width, LANES), count, SPARSE_NS * matrix.size)
        out[top : top + LANES] = lanes.T[: len(some)]
    return out
