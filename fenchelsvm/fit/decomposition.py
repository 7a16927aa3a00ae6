"""How a binary loss trains more than two classes: one against one, or against the rest.

A pair (a, b) of ranks trains b, as +1, against a. The pair (b, b) trains b against all
other classes. A row's multiplier lies in the column of its rival, or else in column b.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem

Pair = tuple[int, int]


def strategy(problem: Problem, classes: Array | None) -> str | None:
    """Either "ovo" or "ovr"; None if there is only one convex problem."""
    if classes is None or len(classes) < 3 or not has_signs(problem):
        return None
    return getattr(getattr(problem, "operator", None), "multiclass", None) or "ovo"


def has_signs(problem: Problem) -> bool:
    """Whether the terms see labels as ±1. An operator's design gets their ranks."""
    operator = getattr(problem, "operator", None)
    by_row = operator is None or isinstance(operator, Affine)
    return by_row and problem.primal.task == "classification"


def class_pairs(problem: Problem, classes: Array | None) -> list[Pair]:
    """One for each convex problem."""
    if classes is None or not (found := strategy(problem, classes)):
        return [(0, 1)]
    ranks = range(len(classes))
    return list(
        combinations(ranks, 2) if found == "ovo" else zip(ranks, ranks, strict=True)
    )


def cells_of(pair: Pair, ranks: Index) -> tuple[Index, Index]:
    """The rows that take part in a pair's problem, and the column of each."""
    first, second = pair
    if first == second:
        return np.arange(len(ranks)), np.full(len(ranks), second)
    rows = np.flatnonzero((ranks == first) | (ranks == second))
    return rows, first + second - ranks[rows]
