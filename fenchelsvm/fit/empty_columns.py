"""Leaving out the columns of a sparse X that hold nothing, as hashed features do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.feature_space import FeatureSpace, feature_space_of
from fenchelsvm.fit.memory import treats_columns_alike
from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.problem import Problem

NARROW = 10_000  # up to this width, empty columns cost less than finding them


def space_in_use(problem: Problem, data: Data) -> FeatureSpace:
    """The feature space, without the empty columns if most are. Their w is 0."""
    X, width = data.X, data.X.shape[1]
    if not (sparse.issparse(X) and width > NARROW and treats_columns_alike(problem)):
        return feature_space_of(problem, data)
    is_used = np.zeros(width, bool)
    is_used[X.indices] = True
    used = np.flatnonzero(is_used)
    if not 0 < len(used) < width / 2:
        return feature_space_of(problem, data)
    place = np.empty(width, X.indices.dtype)  # untouched pages take no memory
    place[used] = np.arange(len(used))
    narrow = sparse.csr_array(
        (X.data, place[X.indices], X.indptr), (X.shape[0], len(used))
    )

    def predictor(w: Array) -> Hyperplane:
        whole = np.zeros((width, *w.shape[1:]))
        whole[used] = w
        return Hyperplane(whole)

    return replace(
        feature_space_of(problem, replace(data, X=narrow)), predictor=predictor
    )
