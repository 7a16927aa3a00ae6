"""Training data, checked and encoded once, with the rows of zero weight dropped."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from fenchelsvm.fit import checks
from fenchelsvm.fit.dask_arrays import checked_on_cluster, computed, is_dask_array
from fenchelsvm.fit.memory import check_memory
from fenchelsvm.kernels.matrices import Array, Index, Matrix, as_matrix
from fenchelsvm.model.kernels import Linear, Precomputed
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.operators import Affine, Pairwise
from fenchelsvm.model.problem import Problem
from fenchelsvm.tables.frames import column_names

MAX_CLASSES = 2000


@dataclass(frozen=True, eq=False)
class Data:
    """`X` is the caller's whole table; all other arrays cover its `rows` only.

    Where there are `classes`, `y` holds ranks into them. If the problem `is_streamed`,
    `X` may hold any type of real number. With a `client` it may be a `ClusterMatrix`.
    """

    X: Matrix
    rows: Index
    y: Array
    weights: Array
    group: Array | None
    parameters: dict[str, Any]
    classes: Array | None
    feature_names: tuple[str, ...] | None
    client: Any = None

    @classmethod
    def checked(
        cls,
        problem: Problem,
        X: Any,
        y: Any,
        sample_weight: Any,
        group: Any,
        client: Any = None,
    ) -> Data:
        if not isinstance(problem, Problem):
            raise TypeError(
                f"the first argument must be a Problem, not {type(problem).__name__}; "
                "make one with fenchelsvm.Problem(regularizer, operator, loss)"
            )
        check_memory(problem, X)
        names = column_names(X)
        if client is not None and is_dask_array(X) and _has_features(problem):
            X = checked_on_cluster(X, client)
        else:
            X = checks.checked_features(computed(X, client), is_streamed(problem))
        y, sample_weight, group = (
            computed(each, client) for each in (y, sample_weight, group)
        )
        count = X.shape[0]
        if isinstance(problem.operator.kernel, Precomputed) and X.shape[1] != count:
            raise ValueError(
                f"a precomputed kernel matrix must be square, but its shape is "
                f"{X.shape}; pass k(x_i, x_j) for all pairs of training rows"
            )
        weights = checks.checked_weights(sample_weight, count)
        rows = np.flatnonzero(weights > 0)
        y, classes = _targets(problem, y, count, rows)
        check_memory(problem, X, 0 if classes is None else len(classes))
        if group is not None:
            if isinstance(problem.operator, Affine):
                raise ValueError("group= has no meaning for Affine; use Pairwise()")
            labels = checks.checked_labels(group, "group", count)
            group = np.unique(labels[rows], return_inverse=True)[1]
        parameters = _parameters(problem, count, rows)
        return cls(X, rows, y, weights[rows], group, parameters, classes, names, client)

    @property
    def features(self) -> Matrix:
        """The rows of X that have weight."""
        is_whole = len(self.rows) == self.X.shape[0]
        return as_matrix(self.X if is_whole else self.X[self.rows])

    def spread(self, values: Array, fill: float = 0.0) -> Array:
        """Values for `rows`, placed at the caller's row numbers."""
        if len(self.rows) == self.X.shape[0]:
            return values
        whole = np.full((self.X.shape[0], *values.shape[1:]), fill)
        whole[self.rows] = values
        return whole


def is_streamed(problem: Problem) -> bool:
    """Whether fits and predictions read X only in blocks of rows."""
    is_given = isinstance(problem.operator.kernel, Precomputed)
    return problem._penalties.subspace is not None and not is_given


def _has_features(problem: Problem) -> bool:
    """Whether each row's feature vector is explicit, and comes from that row alone."""
    kernel = problem.operator.kernel
    in_subspace = problem._penalties.subspace and not isinstance(kernel, Precomputed)
    return isinstance(kernel, Linear) or bool(in_subspace)


def _targets(
    problem: Problem, y: Any, count: int, rows: Index
) -> tuple[Array, Array | None]:
    task, name = problem.loss._purpose(), type(problem.loss).__name__
    ranking = isinstance(problem.operator, Pairwise)
    if task == "unsupervised" and (y is None or isinstance(problem.operator, Affine)):
        if y is not None and getattr(problem.loss, "task", "") is None:
            warnings.warn(
                f"y is ignored, since {problem.loss!r} does not mention it. For labels "
                "write y*t, and for targets t - y; or else pass no y",
                stacklevel=2,
            )
        return np.zeros(len(rows)), None
    if y is None:
        raise ValueError(f"y is None, but the loss {name} needs a target for each row")
    if ranking or task not in ("classification", "multiclass"):
        remedy = "for labels, choose a classification loss such as Hinge()"
        y = checks.checked_numbers(y, "y", count, remedy)[rows]
        if isinstance(problem.loss, ScalarLoss):
            problem.loss._check_targets(y)
        return y, None
    labels = checks.checked_labels(y, "y", count)[rows]
    classes = np.unique(labels)
    if len(classes) < 2:
        among = "" if len(rows) == count else " among the rows with positive weight"
        raise ValueError(
            f"y has only one class{among} ({classes.tolist()[0]!r}); classification "
            "needs at least two. For data of one class, see problems.one_class"
        )
    fractional = classes.dtype.kind == "f" and (classes % 1).any()
    limit = f" (the limit is {MAX_CLASSES} classes)" * (len(classes) > MAX_CLASSES)
    if limit or (fractional and len(classes) > max(2, len(rows) / 4)):
        raise ValueError(
            f"y has {len(classes)} different values and looks continuous{limit}, but "
            f"{name} is a classification loss; choose a regression loss such as "
            "EpsilonInsensitive()"
        )
    return np.searchsorted(classes, labels), classes


def _parameters(problem: Problem, count: int, rows: Index) -> dict[str, Any]:
    if not isinstance(problem.loss, ScalarLoss):
        return {}
    return {
        name: checks.one_per_row(value, name, count)[rows] if np.ndim(value) else value
        for name, value in problem.loss._parameters().items()
    }
