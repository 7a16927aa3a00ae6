"""The linear kernel on a Dask cluster, whose workers keep the rows."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse

from fenchelsvm.fit.data import Data
from fenchelsvm.kernels.cluster_rows import ClusterBlocks, ClusterMatrix
from fenchelsvm.kernels.embeddings import centred_linear
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Matrix, as_matrix
from fenchelsvm.kernels.matrix_features import MatrixFeatures


def linear_on_cluster(data: Data, may_centre: bool) -> tuple[Features, Array | None]:
    """The features, and the large offsets that were taken off them."""
    X = ClusterMatrix.of(data.client, data.X)
    centre = centred_linear(X.sample)[1] if may_centre else None
    return ClusterBlocks.of(X, data.rows, partial(_features, centre)), centre


def _features(centre: Array | None, block: Matrix) -> Features:
    X = as_matrix(block)
    if centre is not None and sparse.issparse(X):
        ones = sparse.csr_array(np.ones((X.shape[0], 1)))
        return MatrixFeatures(as_matrix(X - ones @ sparse.csr_array(centre[None])))
    return MatrixFeatures(X if centre is None else X - centre)
