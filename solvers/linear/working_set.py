"""The entries of w that may move, and the columns that they are on."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.kernels.extended import WithOrigin
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.solvers.linear.penalty import Regularized

if TYPE_CHECKING:
    from fenchelsvm.solvers.linear.column_hessian import ColumnHessian

FIRST_ENTRIES, FIRST_SHARE = 100, 0.03  # fetching this share costs about one product
FULL, GROWTH = 0.85, 3  # a set with this share in use makes room for more
SPARE = 0.4  # as a share of the groups in use: those that are nearest to moving
PRODUCTS = 50  # what a Gram matrix of all columns may cost, if it is needed only once


def stored_features(form: DualForm) -> MatrixFeatures | None:
    """The features as a matrix, without the final zero rows; None if too large."""
    features = form.points
    assert isinstance(features, Features)
    own = features.base if isinstance(features, WithOrigin) else features
    if isinstance(own, MatrixFeatures):
        return own
    return None if (matrix := features.stored()) is None else MatrixFeatures(matrix)


def has_cheap_gram(features: Features) -> bool:
    is_tall = len(features) > 2 * features.width
    return is_tall and features.outer_ns < PRODUCTS * features.row_ns


class WorkingSet:
    """Some groups of a penalty. `entries` are their places in the penalty's order."""

    def __init__(
        self, problem: Regularized, features: MatrixFeatures, groups: Index
    ) -> None:
        self.data, self.features, self.groups = problem.data, features, groups
        self.entries = problem.penalty.members(groups)[0]
        columns, self.outputs = np.divmod(
            problem.order[self.entries], self.data.outputs
        )
        self.used, self.columns = np.unique(columns, return_inverse=True)
        self.block = features.columns(self.used)
        self.hessian: ColumnHessian | None = None

    @classmethod
    def next(
        cls,
        problem: Regularized,
        features: MatrixFeatures,
        is_quadratic: bool,
        excess: Array,
        rests: Array,
        last: WorkingSet | None,
    ) -> tuple[WorkingSet, float]:
        """The groups in use and those pulled hardest, of which there may be as many.

        Also how many groups are pulled off their kinks, over the room for new ones.
        """
        used, size = int(np.count_nonzero(~rests)), len(problem.order) / len(rests)
        first = np.clip(
            FIRST_SHARE * features.width, FIRST_ENTRIES, len(features) / 3 + 20
        )
        is_full = last is not None and used > FULL * len(last.groups)
        room = max(used * (GROWTH if is_full else 1), int(first / size) + 1)
        wanted = int(np.count_nonzero(rests & (excess > 0)))
        count = used + min(room, wanted + int(SPARE * room))
        if count > 0.7 * len(rests) or (is_quadratic and has_cheap_gram(features)):
            groups, wanted = np.arange(len(rests)), 0
        else:
            urgency = np.where(rests, excess, np.inf)
            groups = np.sort(np.argpartition(urgency, -count)[-count:])
        if last is not None and len(last.groups) <= 1.5 * len(groups):
            missing = ~rests | (excess > 0)
            missing[last.groups] = False
            if not missing.any():
                return last, 0.0
        return cls(problem, features, groups), wanted / room * (wanted > SPARE * room)

    @cached_property
    def offset_lengths(self) -> Array:
        return np.linalg.norm(self.data.E, axis=0).repeat(self.data.outputs) + 1e-300

    def decisions(self, w: Array, offsets: Array) -> Array:
        """F·w + E·offsets on all rows of the data, for w on the entries."""
        whole = np.zeros((self.block.width, self.data.outputs))
        whole[self.columns, self.outputs] = w
        out = np.zeros(len(self.data))
        scores = self.block.forward(self.data.columns(whole.ravel())).ravel()
        out[: len(scores)] = scores
        return out + self.data.lift(offsets)

    def adjoint(self, alpha: Array) -> Array:
        pull = self.block.steering_adjoint(alpha[: len(self.block)])
        return pull.reshape(len(pull), -1)[self.columns, self.outputs]
