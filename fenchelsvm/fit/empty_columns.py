"""Leaving out the columns of a sparse X that hold nothing, as hashed features do."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.feature_space import FeatureSpace, feature_spaces_of
from fenchelsvm.fit.memory import excludes_zero, may_drop_columns
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.binding import Columns
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import Box, GroupLasso

FIRST_ENTRIES = 8  # for each column; they often show that most are in use
NARROW = 10_000  # up to this width, empty columns cost less than finding them


def space_in_use(problem: Problem, data: Data) -> FeatureSpace:
    """That of a problem with one function."""
    return spaces_in_use(problem, data)[0]


def spaces_in_use(problem: Problem, data: Data) -> list[FeatureSpace]:
    """The feature spaces, without the empty columns if most are. Their w is 0."""
    X, width = data.X, data.X.shape[1]
    if not (sparse.issparse(X) and width > NARROW and may_drop_columns(problem)):
        return feature_spaces_of(problem, data)
    is_used = np.zeros(width, bool)
    is_used[X.indices[: FIRST_ENTRIES * width]] = True
    if np.count_nonzero(is_used) < width / 2:
        is_used[X.indices[FIRST_ENTRIES * width :]] = True
    for part in (term.function for term in problem.primal.terms):
        if isinstance(part, GroupLasso):  # no group may vanish
            is_used[[min(group[0], width - 1) for group in part.groups]] = True
        elif isinstance(part, Box) and np.shape(held := excludes_zero(part)) == (
            width,
        ):
            is_used |= held
    used = np.flatnonzero(is_used)
    if not 0 < len(used) < width / 2:
        return feature_spaces_of(problem, data)
    place = np.empty(width, X.indices.dtype)  # untouched pages take no memory
    place[used] = np.arange(len(used))
    narrow = sparse.csr_array(
        (X.data, place[X.indices], X.indptr), (X.shape[0], len(used))
    )
    [space] = feature_spaces_of(problem, replace(data, X=narrow))
    columns = Columns(used, width)
    return [replace(space, predictor=partial(_widened, columns), columns=columns)]


def _widened(columns: Columns, w: Array) -> Hyperplane:
    return Hyperplane(columns.spread(w))


def weights_in(space: FeatureSpace, model: Model) -> Array | None:
    """The model's w on the columns of the space, if both are of the linear kernel."""
    if not isinstance(model._predictor, Hyperplane):
        return None
    if space.columns:
        return model._predictor.w[space.columns.used]
    return model._predictor.w if space.predictor is Hyperplane else None
