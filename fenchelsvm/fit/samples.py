"""The sample of one convex problem: its rows, their targets, and the unit of tol."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fenchelsvm.duality.units import ball_unit, decision_unit
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.decomposition import Pair, cells_of, has_signs, strategy
from fenchelsvm.fit.feature_space import FeatureSpace, plain_sample
from fenchelsvm.fit.memory import check_pairs
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.model.binding import Sample
from fenchelsvm.model.expressions import walk
from fenchelsvm.model.operators import Pairwise
from fenchelsvm.model.primal import Primal
from fenchelsvm.model.problem import Problem


def sample_of(
    problem: Problem,
    data: Data,
    spaces: FeatureSpace | list[FeatureSpace],
    pair: Pair = (0, 1),
) -> tuple[Sample, Index]:
    """The sample of the whole problem or of one pair of classes, and its rows."""
    if type(getattr(problem, "operator", None)) is Pairwise:
        check_pairs(data.y, data.group)
    spaces = spaces if isinstance(spaces, list) else [spaces]
    points = tuple(each.points for each in spaces)
    primal, rows = problem.primal, np.arange(len(data.y))
    sample = plain_sample(data, *points[:1])
    if strategy(problem, data.classes) == "ovo":
        rows = cells_of(pair, data.y)[0]
    if len(rows) < len(data.y):
        sample = sample.take(rows, sample.points.take(rows))
    y, outputs, scale = sample.y, 1, 1.0
    if has_signs(problem):
        y = 2.0 * (y == pair[1]) - 1
        if pair[0] == pair[1] and data.rest_weights is not None:
            weights = np.where(y > 0, data.weights, data.rest_weights)
            sample = replace(sample, weights=weights)
    elif primal.task == "multiclass":
        assert data.classes is not None
        outputs = len(data.classes)
    elif primal.task == "regression":
        _refuse_zero_labels(primal, y)
        outputs, scale = (*y.shape, 1)[1], target_unit(problem, data)
    elif any(each.op == "diagonal" for each in primal.nodes):
        scale = ball_unit(sample.points)
    is_convex = all(each.is_convex for each in spaces)
    sample = replace(
        sample,
        y=y,
        outputs=outputs,
        scale=scale,
        is_convex=is_convex,
        pair=pair,
        other_points=points[1:],
        columns=spaces[0].columns if spaces else None,
    )
    return sample, rows


def sample_of_classes(problem: Problem, data: Data, space: FeatureSpace) -> Sample:
    """Each class against the rest, with a column of signs for each."""
    assert data.classes is not None
    is_own, weights = data.y[:, None] == np.arange(len(data.classes)), data.weights
    if data.rest_weights is not None:
        weights = np.where(is_own, weights[:, None], data.rest_weights[:, None])
    first = sample_of(problem, data, space, (0, 0))[0]
    return replace(first, y=2.0 * is_own - 1, weights=weights, outputs=is_own.shape[1])


def _refuse_zero_labels(primal: Primal, y: Array) -> None:
    """In a margin y·t, the label 0 would take its whole class out of the loss."""
    losses = [t for t in primal.losses if t.function._purpose() == "classification"]
    products = [e for loss in losses for e in walk(loss.argument) if e.op == "mul"]
    is_factor = any(a.op == "data" and a.value == "y" for e in products for a in e.args)
    if is_factor and np.array_equal(np.unique(y), [0, 1]):
        raise ValueError(
            "a margin is multiplied by y, whose labels are 0 and 1; pass "
            "task='classification' to fs.minimize, which makes them −1 and 1"
        )


def target_unit(problem: Problem, data: Data) -> float:
    """The least spread of any target, so that tol means the same in any unit."""
    columns, losses = data.y.reshape(len(data.y), -1).T, problem.primal.losses
    is_direct = bool(losses) and (losses[0].is_on_target or hasattr(problem, "loss"))
    are_decisions = is_direct and losses[0].function._is_of_residual()
    return min(decision_unit(each, are_decisions) for each in columns)
