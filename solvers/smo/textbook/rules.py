"""Which pair moves next.

A rule gives (i, j), or (WAIT, k) if it needs column k, or (WAIT, WAIT) if it has used
up its time. It is asked again afterwards.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fenchelsvm.duality.table import PRIMAL
from fenchelsvm.kernels.jit import helper, inline
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.solvers.smo.textbook import RULES
from fenchelsvm.solvers.smo.textbook.active import (
    DOWN,
    UP,
    bias,
    curvature,
    rate,
    room,
)
from fenchelsvm.solvers.smo.textbook.columns import read
from fenchelsvm.solvers.smo.textbook.steps import exact, mean_rate
from fenchelsvm.solvers.smo.textbook.violation import bound_aware, extremes

MVP, BAMVP, MUDP, MDP, TMDP = range(len(RULES))
WAIT = -1
OMEGA = 1e-3  # any ω > 0 gives convergence, and a small one rarely overrules a rule


class Scratch(NamedTuple):
    """The heap of `bound_aware`, and how far the search of all pairs has come.

    `search` holds its next row and its best pair, and `gain` what that pair gains.
    """

    rooms: Array
    events: Index
    search: Index
    gain: Array

    @classmethod
    def of(cls, count: int) -> Scratch:
        heap = np.empty(2 * count), np.empty(2 * count, np.intp)
        return cls(*heap, np.zeros(3, np.intp), np.zeros(1))


@inline
def _gain(active: Any, i: int, j: int, entry: float, bounded: bool) -> float:
    """The fall of the dual's quadratic model; up to the bounds, or regardless."""
    v = rate(active, i, j)
    Q = (
        curvature(active, i, j, entry)
        + active.curvature[UP, i]
        + active.curvature[DOWN, j]
    )
    tau = min(v / Q, room(active, i, j)) if bounded else v / Q
    return tau * (v - 0.5 * Q * tau)


@helper
def _best_partner(
    active: Any, group: int, centre: int, way: int, column: Any, bounded: bool
) -> tuple[float, int, int]:
    """The best violating pair in which `centre` moves in the direction `way`."""
    best = 0.0, centre, centre
    for k in range(active.starts[group], active.starts[group + 1]):
        i, j = (centre, k) if way == UP else (k, centre)
        if rate(active, i, j) > 0:
            gain = _gain(active, i, j, column[k], bounded)
            if gain > best[0]:
                best = gain, i, j
    return best


@helper
def _around(
    active: Any, cache: Any, group: int, i: int, j: int, bounded: bool
) -> tuple[int, int]:
    """The best pair that shares a term with the maximal violating pair (i, j)."""
    best = 0.0, i, j
    for way in range(2):
        centre = i if way == UP else j
        slot = read(cache, centre)
        if slot < 0:
            return WAIT, centre
        column = cache.values[slot]
        found = _best_partner(active, group, centre, way, column, bounded)
        if found[0] > best[0]:
            best = found
    return best[1], best[2]


@helper
def _among_all(
    active: Any, cache: Any, scratch: Any, bounded: bool, until: int
) -> tuple[int, int]:
    """The best of all pairs. The search goes on from where it was interrupted."""
    search, best = scratch.search, scratch.gain
    for group in range(len(active.starts) - 1):
        lowest = bias(active, DOWN, extremes(active, group)[2])
        for i in range(max(active.starts[group], search[0]), active.starts[group + 1]):
            if active.room[UP, i] * (bias(active, UP, i) - lowest) > best[0]:
                if cache.clock[0] >= until:
                    return WAIT, WAIT
                slot = read(cache, i)
                if slot < 0:
                    return WAIT, i
                column = cache.values[slot]
                found = _best_partner(active, group, i, np.intp(UP), column, bounded)
                if found[0] > best[0]:
                    best[0], search[1], search[2] = found
            search[0] = i + 1
    return search[1], search[2]


@inline
def forget_search(scratch: Any) -> None:
    scratch.search[0] = scratch.search[1] = scratch.search[2] = 0
    scratch.gain[0] = 0.0


@helper
def _true_gain(active: Any, i: int, j: int, entry: float) -> float:
    Q = curvature(active, i, j, entry)
    a, b = exact(active, i, j, Q)
    tau = max(a - active.alpha[i], active.alpha[j] - b)
    return tau * mean_rate(active, i, j, Q, a, b)


@helper
def _truly_better(active: Any, cache: Any, pair: Any, other: Any) -> tuple[int, int]:
    """Beside the end of a curved piece f'' is huge, and the quadratic model blind."""
    best = -np.inf, other[0], other[1]
    for i, j in (pair, other):
        slot = read(cache, i)
        if slot < 0:
            return WAIT, i
        if rate(active, i, j) > 0:
            gain = _true_gain(active, i, j, cache.values[slot, j])
            if gain > best[0]:
                best = gain, i, j
    return best[1], best[2]


@helper
def choose(
    active: Any, cache: Any, scratch: Any, method: Any, worst: Any, until: int
) -> tuple[int, int]:
    """The pair of `method.rule`, given the result `worst` of `most_violating`."""
    _, i, j, group = worst
    if method.rule == MVP:
        return i, j
    if method.rule == BAMVP:
        return bound_aware(active, method.cap, scratch.rooms, scratch.events)[1:]
    bounded = method.rule != MUDP
    if method.rule == TMDP:
        pair = _among_all(active, cache, scratch, bounded, until)
    else:
        pair = _around(active, cache, group, i, j, bounded)
    if pair[0] != WAIT and active.table.shape[2] > PRIMAL:
        return _truly_better(active, cache, pair, (i, j))
    return pair


@helper
def safeguard(
    active: Any, scratch: Any, cap: float, r: float, i: int, j: int
) -> tuple[int, int]:
    """(i, j) if min(ε_ij, cap)·v_ij ≥ ω·r⋄, and otherwise the pair that attains r⋄.

    Violating pairs alone can zigzag in ever shorter steps towards a point that is not
    optimal. As r⋄ ≤ cap·r, most pairs pass without r⋄ being computed.
    """
    promise = min(room(active, i, j), cap) * rate(active, i, j)
    if promise >= OMEGA * cap * r:
        return i, j
    best, first, second = bound_aware(active, cap, scratch.rooms, scratch.events)
    return (i, j) if promise >= OMEGA * best else (first, second)
