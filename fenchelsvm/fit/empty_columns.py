"""Leaving out the columns of a sparse X that hold nothing, as hashed features do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.feature_space import FeatureSpace, feature_space_of
from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.kernels.features import MatrixFeatures
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.minimize import Minimization
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import L1

NARROW = 10_000  # up to this width, empty columns cost less than finding them


def treats_columns_alike(problem: Problem) -> bool:
    """Whether the problem names no column, and its penalties are least at w = 0."""
    on_w = [
        t for t in problem.primal.terms if getattr(t.argument, "op", "") == "weights"
    ]
    plain = (isinstance(t.function, L1) and not np.ndim(t.function.lam) for t in on_w)
    return not isinstance(problem, Minimization) and all(plain)


def space_in_use(problem: Problem, data: Data) -> FeatureSpace:
    """The feature space, without the empty columns if most are. Their w is 0."""
    space = feature_space_of(problem, data)
    points = space.points
    if not isinstance(points, MatrixFeatures) or points.width <= NARROW:
        return space
    X, width = points.matrix, points.width
    if not (sparse.issparse(X) and treats_columns_alike(problem)):
        return space
    is_used = np.zeros(width, bool)
    is_used[X.indices] = True
    used = np.flatnonzero(is_used)
    if not 0 < len(used) < width / 2:
        return space
    place = np.empty(width, X.indices.dtype)  # untouched pages take no memory
    place[used] = np.arange(len(used))
    narrow = sparse.csr_array(
        (X.data, place[X.indices], X.indptr), (len(points), len(used))
    )

    def predictor(w: Array) -> Hyperplane:
        whole = np.zeros((width, *w.shape[1:]))
        whole[used] = w
        return Hyperplane(whole)

    centre = None if space.centre is None else space.centre[used]
    return replace(
        space, points=MatrixFeatures(narrow), predictor=predictor, centre=centre
    )
