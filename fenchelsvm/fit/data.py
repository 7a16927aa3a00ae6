"""Training data, checked and encoded once, with the rows of zero weight dropped."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fenchelsvm.fit import checks
from fenchelsvm.fit.dask_arrays import checked_on_cluster, computed, is_dask_array
from fenchelsvm.fit.inputs import checked_inputs
from fenchelsvm.fit.memory import check_memory
from fenchelsvm.kernels.matrices import Array, Index, Matrix, as_matrix
from fenchelsvm.kernels.resources import reuse_temporaries
from fenchelsvm.model.kernels import Precomputed
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.operators import Affine, Pairwise
from fenchelsvm.model.problem import Problem
from fenchelsvm.tables.frames import column_names

MAX_CLASSES = 2000
WORTH_FIRST_SUMS = 2**18  # values of X


@dataclass(frozen=True, eq=False)
class Data:
    """`X` is the caller's whole table; all other arrays cover its `rows` only.

    Where there are `classes`, `y` holds ranks into them. If the problem `is_streamed`,
    `X` may hold any type of real number. With a `client` it may be a `ClusterMatrix`.
    `inputs` are the further data that the problem names, whole as X is.
    """

    X: Matrix
    rows: Index
    y: Array
    weights: Array
    group: Array | None
    inputs: dict[str, Any]
    classes: Array | None
    feature_names: tuple[str, ...] | None
    client: Any = None
    groups: Array | None = None
    """The labels that `group` holds ranks into."""
    explicit: Any = None
    """X as explicit features, if its check has read it as such."""
    rest_weights: Array | None = None
    """One against the rest, those of rows among the rest, if they are not `weights`."""

    @classmethod
    def checked(
        cls,
        problem: Problem,
        X: Any,
        y: Any,
        sample_weight: Any,
        group: Any,
        client: Any = None,
        data: Any = None,
    ) -> Data:
        if not isinstance(problem, Problem):
            raise TypeError(
                f"the first argument must be a Problem, not {type(problem).__name__}; "
                "make one with fenchelsvm.Problem or fenchelsvm.minimize"
            )
        check_memory(problem, X)
        reuse_temporaries()
        names, is_unread = column_names(X), False
        if client is not None and is_dask_array(X) and _has_features(problem):
            X = checked_on_cluster(X, client)
        else:
            X = checks.checked_table(computed(X, client), is_streamed(problem))
            if not (is_unread := client is None and _is_worth_first_sums(problem, X)):
                checks.check_finite(X)
        y, sample_weight, group = (
            computed(each, client) for each in (y, sample_weight, group)
        )
        count = X.shape[0]
        if is_precomputed(problem) and X.shape[1] != count:
            raise ValueError(
                f"a precomputed kernel matrix must be square, but its shape is "
                f"{X.shape}; pass k(x_i, x_j) for all pairs of training rows"
            )
        weights = checks.checked_weights(sample_weight, count)
        rows = weights.nonzero()[0]
        y, classes = _targets(problem, y, count, rows)
        check_memory(problem, X, 0 if classes is None else len(classes))
        needed, groups = problem.primal.inputs, None
        if group is not None and "group" in needed:
            data, group = {"group": group, **(data or {})}, None
        if group is not None:
            if not any(each.op == "design" for each in problem.primal.nodes):
                raise ValueError(
                    "group= has no meaning for this problem; use Pairwise(), or "
                    "fs.Data('group') in a term"
                )
            labels = checks.checked_labels(group, "group", count)
            groups, group = np.unique(labels[rows], return_inverse=True)
        inputs = checked_inputs(needed, data, count, "X", "y")
        # The model keeps what its decision needs, if new rows will not bring it.
        if data is not None:
            named = problem.primal.decision_inputs.items()
            kept = {k: v for k, v in named if not v.per_row and k in data}
            inputs |= checked_inputs(kept, data, count)
        _check_parameters(problem, count)
        given = X, rows, y, weights[rows], group, inputs, classes, names, client, groups
        return cls(*given, _with_first_sums(X, y) if is_unread else None)

    def take(self, index: Index) -> Data:
        """Some of the rows, by their places in `rows`."""
        group = self.group
        if group is not None:
            group = np.unique(group[index], return_inverse=True)[1]
        y, weights = self.y[index], self.weights[index]
        return replace(self, rows=self.rows[index], y=y, weights=weights, group=group)

    @property
    def features(self) -> Matrix:
        """The rows of X that have weight."""
        is_whole = len(self.rows) == self.X.shape[0]
        return as_matrix(self.X if is_whole else self.X[self.rows])

    def spread(self, values: Array, fill: float = 0.0) -> Array:
        """Values for `rows`, placed at the caller's row numbers."""
        return placed(values, self.rows, self.X.shape[0], fill)


def placed(values: Array, rows: Index, count: int, fill: float) -> Array:
    if len(rows) == count:
        return values
    whole = np.full((count, *values.shape[1:]), fill)
    whole[rows] = values
    return whole


def is_precomputed(problem: Problem) -> bool:
    return any(isinstance(s.kernel, Precomputed) for s in problem.primal.spaces)


def is_streamed(problem: Problem) -> bool:
    """Whether fits and predictions read X only in blocks of rows."""
    space = problem.primal.only_space
    return bool(space and space.subspace) and not is_precomputed(problem)


def _has_features(problem: Problem) -> bool:
    """Whether each row's feature vector is explicit, and comes from that row alone."""
    space = problem.primal.only_space
    return bool(space and space.is_linear) or is_streamed(problem)


def _is_worth_first_sums(problem: Problem, X: Matrix) -> bool:
    if not isinstance(X, np.ndarray) or X.size < WORTH_FIRST_SUMS:
        return False
    space = problem.primal.only_space
    return bool(space and space.is_linear and X.flags.c_contiguous and X.shape[1] >= 32)


def _with_first_sums(X: Array, y: Array) -> Any:
    """The pass that looks for NaN also gives a linear fit its first products."""
    from fenchelsvm.kernels.matrix_features import MatrixFeatures

    features = MatrixFeatures(X)
    if y.shape == X.shape[:1] and features.read_first_sums(y):
        return features
    checks.check_finite(X)
    return None


def _targets(
    problem: Problem, y: Any, count: int, rows: Index
) -> tuple[Array, Array | None]:
    primal, operator = problem.primal, getattr(problem, "operator", None)
    losses = [term.function for term in primal.losses if term.is_on_target or operator]
    task, name = primal.task, type(losses[0]).__name__ if losses else ""
    if operator is None:
        is_idle = "y" not in primal.inputs and (y is None or task == "unsupervised")
    else:
        is_idle = task == "unsupervised" and (y is None or isinstance(operator, Affine))
    if is_idle:
        if y is not None and losses and getattr(losses[0], "task", "") is None:
            warnings.warn(
                f"y is ignored, since {losses[0]!r} does not mention it. For labels "
                "write y*t, and for targets t - y; or else pass no y",
                stacklevel=2,
            )
        return np.zeros(len(rows)), None
    if y is None:
        user = f"the loss {name}" if name else "the problem"
        raise ValueError(f"y is None, but {user} needs a target for each row")
    if isinstance(operator, Pairwise) or task not in ("classification", "multiclass"):
        remedy = "for labels, choose a classification loss such as Hinge()"
        if operator is None:
            remedy += " on y itself, or give minimize task='classification'"
        takes_matrix = operator is None or type(operator) is Affine
        y = checks.checked_targets(y, count, remedy, takes_matrix)[rows]
        for loss in losses:
            if isinstance(loss, ScalarLoss):
                loss._check_targets(y.ravel())
        return y, None
    labels = checks.checked_labels(y, "y", count)[rows]
    ordered = np.sort(labels)  # `unique` hashes, which is several times as slow
    classes = ordered[np.append(True, ordered[1:] != ordered[:-1])]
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
            f"{name or 'this'} is a classification loss; choose a regression loss "
            "such as EpsilonInsensitive()"
        )
    return classes.searchsorted(labels), classes


def _check_parameters(problem: Problem, count: int) -> None:
    if isinstance(loss := getattr(problem, "loss", None), ScalarLoss):
        for name, value in loss._parameters().items():
            if isinstance(value, tuple):
                checks.one_per_row(value, name, count)
