"""A seeded part of the data that is small enough for cvxpy."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.model.operators import Affine, Design
from fenchelsvm.model.problem import Problem

MAX_ROWS = 200
MAX_TERMS = 800  # for operators and losses that make several of each row
ROWS_PER_GROUP = 10
MAX_PAIRS = 21  # all those of seven classes


def sampled(problem: Problem, data: Data) -> Data:
    """The data with fewer `rows`. X stays whole, so row numbers keep their meaning."""
    order, classes = _order(data), 0 if data.classes is None else len(data.classes)
    least = max(2, 2 * classes)
    count = min(len(order), max(MAX_ROWS, 4 * classes))
    while True:
        some = data.take(np.sort(order[:count]))
        if count <= least or _terms(problem, some) <= MAX_TERMS:
            return some
        count = max(least, count * 9 // 10)


def pairs_of(classes: int) -> list[tuple[int, int]]:
    """All pairs of a few classes; else disjoint ones, which leave few classes out."""
    if classes * (classes - 1) <= 2 * MAX_PAIRS:
        return list(combinations(range(classes), 2))
    firsts = (min(k, classes - 2) for k in range(0, classes, 2))
    return [(first, first + 1) for first in firsts][:MAX_PAIRS]


def _terms(problem: Problem, data: Data) -> int:
    if problem.loss._purpose() == "multiclass":
        assert data.classes is not None
        return len(data.y) * len(data.classes)
    if isinstance(problem.operator, Affine):
        return 0
    design = problem.operator.design(data.y, data.weights, data.group)
    return len(design.y) if isinstance(design, Design) else 0  # lowering names faults


def _order(data: Data) -> Index:
    """A random order whose every start has all the targets in proportion.

    Groups come ten rows at a time, those with different targets first.
    """
    random = np.random.default_rng(0)
    order = random.permutation(len(data.y))
    levels = np.unique(data.y, return_inverse=True)[1]
    if data.group is not None:
        levels = np.unique(data.group * len(levels) + levels, return_inverse=True)[1]
    if (
        data.classes is not None
        or data.group is not None
        or levels.max() < MAX_ROWS / 4
    ):
        share = _places(levels[order]) / np.bincount(levels)[levels[order]]
        order = order[np.argsort(share, kind="stable")]
    if data.group is None:
        return order
    group = data.group[order]
    varied = np.bincount(data.group[np.unique(levels, return_index=True)[1]]) > 1
    turn = random.permutation(len(varied))[group]
    order = order[np.lexsort((turn, _places(group) // ROWS_PER_GROUP, ~varied[group]))]
    if data.classes is None:
        return order
    return order[np.argsort(_places(data.y[order]) > 0, kind="stable")]


def _places(labels: Array) -> Index:
    """How many earlier entries have the same label."""
    order = np.argsort(labels, kind="stable")
    places = np.empty(len(labels), np.intp)
    places[order] = np.arange(len(labels)) - np.searchsorted(
        labels[order], labels[order]
    )
    return places
