"""How a binary loss trains more than two classes: one against one, or against the rest.

A pair (a, b) of ranks trains b, as +1, against a. The pair (b, b) trains b against all
other classes. A row's multiplier lies in the column of its rival, or else in column b.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem

Pair = tuple[int, int]


def strategy(problem: Problem, classes: Array | None) -> str | None:
    """Either "ovo" or "ovr"; None if there is only one convex problem."""
    operator, is_binary = problem.operator, isinstance(problem.loss, ScalarLoss)
    if (
        classes is not None
        and len(classes) > 2
        and is_binary
        and isinstance(operator, Affine)
    ):
        return operator.multiclass or "ovo"
    return None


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
