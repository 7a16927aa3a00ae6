"""The terms that are not frozen, laid out for the compiled loop."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fenchelsvm.duality.table import (
    EPS,
    LOWER,
    QUADRATIC,
    UPPER,
    decisions_for,
    is_curved,
    piece_above,
    piece_below,
)
from fenchelsvm.kernels.jit import helper, inline, jit
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.solvers.smo.start import Paired

UP, DOWN = 0, 1


class Active(NamedTuple):
    """Group g holds the terms from starts[g] to starts[g + 1].

    `scores` is Qα/λ and `diagonal` that of Q/λ. The last three have a row for each of
    the directions UP and DOWN in which α can move: the decision that matches α on that
    side, the room to the end of the piece, and the curvature of f there.
    """

    table: Array
    starts: Index
    alpha: Array
    scores: Array
    diagonal: Array
    decision: Array
    room: Array
    curvature: Array


def activate(paired: Paired, index: Index, alpha: Array, scores: Array) -> Active:
    """The terms `index`, which must be sorted by group, out of all α and scores."""
    groups = np.arange(len(paired.groups) + 1)
    active = Active(
        paired.terms.table[index],
        np.searchsorted(paired.groups.labels[index], groups),
        alpha[index],
        scores[index],
        paired.diagonal[index] / paired.form.lam,
        *np.empty((3, 2, len(index))),
    )
    _assign_all(active)
    return active


@helper
def assign(active: Any, i: int, a: float) -> None:
    """Set α_i, and all that depends on it alone."""
    term = active.table[i]
    active.alpha[i] = a
    active.decision[UP, i], active.decision[DOWN, i], curvature = decisions_for(term, a)
    for way in range(2):
        p = piece_above(term, a) if way == UP else piece_below(term, a)
        end = term[p, UPPER if way == UP else LOWER]
        active.room[way, i] = abs(end - a) if p >= 0 else 0.0
        active.curvature[way, i] = (
            curvature if is_curved(term[p]) else term[p, QUADRATIC]
        )


@jit
def _assign_all(active: Any) -> None:
    for i in range(len(active.alpha)):
        assign(active, i, active.alpha[i])


@inline
def bias(active: Any, way: int, i: int) -> float:
    """b⁻ (UP) or b⁺ (DOWN): an end of the interval of biases that term i admits."""
    return active.decision[way, i] - active.scores[i]


@inline
def rate(active: Any, i: int, j: int) -> float:
    """v_ij: how fast the dual falls as α_i rises and α_j falls."""
    return bias(active, UP, i) - bias(active, DOWN, j)


@inline
def room(active: Any, i: int, j: int) -> float:
    """ε_ij: how far that move can go. A kink is a temporary bound."""
    return min(active.room[UP, i], active.room[DOWN, j])


@inline
def curvature(active: Any, i: int, j: int, entry: float) -> float:
    """Q_ii + Q_jj − 2·entry, over λ, and positive even for duplicate points."""
    both = active.diagonal[i] + active.diagonal[j]
    return max(both - 2 * entry, EPS * abs(both) + 1e-300)
