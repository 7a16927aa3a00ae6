"""Solutions in which no multiplier is free, so that a whole interval of biases is best.

An iterative solver may only approach such a point. A multiplier that is just short of
its bound then counts as free, and pins the bias to one end of the interval.
"""

from __future__ import annotations

from typing import Any

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import EPS, LOWER, UPPER, piece_above
from fenchelsvm.kernels.jit import helper, inline, loop
from fenchelsvm.kernels.matrices import Array

NEAR = 0.4  # of the largest multiplier in the group


def nearby_vertex(form: DualForm, alpha: Array) -> Array | None:
    """α, with each group on its breakpoints if it is near them and they balance.

    None if that changes nothing. Whether the point is optimal is left to the caller.
    """
    terms, groups = form.terms, form.groups
    if groups is None or not isinstance(terms, ScalarTerms):
        return None
    if terms.is_smooth or groups.loose.any():
        return None
    vertex = alpha.copy()
    moved = [
        move_to_ends(terms.table, groups.labels, group, total, vertex)
        for group, total in enumerate(groups.totals.tolist())
    ]
    return vertex if any(moved) else None


@loop
def move_to_ends(table: Any, labels: Any, group: int, total: float, a: Any) -> bool:
    """Whether the group's multipliers were moved, which happens to all or to none."""
    largest = size = 0.0
    for j in range(len(a)):
        if labels[j] == group:
            largest, size = max(largest, abs(a[j])), size + abs(a[j])
    missing, furthest = total, 0.0
    for j in range(len(a)):
        if labels[j] == group:
            end = _nearest_end(table[j], a[j])
            furthest = max(furthest, abs(end - a[j]))
            if furthest > NEAR * largest:
                return False
            missing -= end
    if furthest == 0 or abs(missing) > len(a) * EPS * size:
        return False
    for j in range(len(a)):
        if labels[j] == group:
            a[j] = _nearest_end(table[j], a[j])
    return True


_move = helper(move_to_ends.py_func)


@loop
def move_all_to_ends(table: Any, labels: Any, starts: Any, totals: Any, a: Any) -> bool:
    """The same for runs of terms that are a group each; whether any were moved."""
    is_moved = False
    for k in range(len(totals)):
        own = slice(starts[k], starts[k + 1])
        is_moved |= _move(table[own], labels[own], labels[starts[k]], totals[k], a[own])
    return is_moved


@inline
def _nearest_end(term: Any, a: float) -> float:
    piece = term[piece_above(term, a)]  # at the upper end, −1 is the last piece
    return float(piece[UPPER] if piece[UPPER] - a < a - piece[LOWER] else piece[LOWER])
