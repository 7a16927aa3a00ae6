"""The two measures of violation, each with the pair that attains it."""

from typing import Any

import numpy as np

from fenchelsvm.kernels.jit import helper, jit
from fenchelsvm.solvers.smo.textbook.active import DOWN, UP, bias, rate


@helper
def extremes(active: Any, group: int) -> tuple[float, int, int]:
    """max b⁻ − min b⁺ in one group, and where the two are."""
    top, bottom, i, j = -np.inf, np.inf, 0, 0
    for k in range(active.starts[group], active.starts[group + 1]):
        if bias(active, UP, k) > top:
            top, i = bias(active, UP, k), k
        if bias(active, DOWN, k) < bottom:
            bottom, j = bias(active, DOWN, k), k
    return top - bottom, i, j


@helper
def most_violating(active: Any) -> tuple[float, int, int, int]:
    """The violation r, the maximal violating pair, and its group."""
    best = 0.0, 0, 0, 0
    for group in range(len(active.starts) - 1):
        v, i, j = extremes(active, group)
        if v > best[0]:
            best = v, i, j, group
    return best


@helper
def _sink(rooms: Any, events: Any, count: int, place: int) -> None:
    """Restore a heap with the largest room on top, below one place."""
    room, event = rooms[place], events[place]
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count and rooms[child + 1] > rooms[child]:
            child += 1
        if rooms[child] <= room:
            break
        rooms[place], events[place], place = rooms[child], events[child], child
    rooms[place], events[place] = room, event


@helper
def _sweep(
    active: Any, group: int, cap: float, rooms: Any, events: Any
) -> tuple[float, int, int]:
    """Meet the moves by decreasing room, and track the best riser and faller so far.

    Moves with the full room `cap` need no order, and moves that are in no violating
    pair need not be met. Only the rest go through the heap, as 2·term + direction.
    """
    r, first, second = extremes(active, group)
    highest, lowest = bias(active, UP, first), bias(active, DOWN, second)
    top, bottom, i, j, count = -np.inf, np.inf, first, second, np.intp(0)
    for k in range(active.starts[group], active.starts[group + 1]):
        below, above = bias(active, UP, k), bias(active, DOWN, k)
        if below > lowest and below > top:
            if active.room[UP, k] >= cap:
                top, i = below, k
            else:
                rooms[count], events[count] = active.room[UP, k], 2 * k + UP
                count += 1
        if above < highest and above < bottom:
            if active.room[DOWN, k] >= cap:
                bottom, j = above, k
            else:
                rooms[count], events[count] = active.room[DOWN, k], 2 * k + DOWN
                count += 1
    best = (cap * (top - bottom), i, j) if top > bottom else (0.0, first, second)
    for place in range(count // 2 - 1, -1, -1):
        _sink(rooms, events, count, place)
    while count and rooms[0] * r > best[0]:
        k, way = events[0] // 2, events[0] % 2
        if way == UP and bias(active, UP, k) > top:
            top, i = bias(active, UP, k), k
        if way == DOWN and bias(active, DOWN, k) < bottom:
            bottom, j = bias(active, DOWN, k), k
        if rooms[0] * (top - bottom) > best[0]:
            best = rooms[0] * rate(active, i, j), i, j
        count -= 1
        rooms[0], events[0] = rooms[count], events[count]
        _sink(rooms, events, count, np.intp(0))
    return best


@jit
def bound_aware(
    active: Any, cap: float, rooms: Any, events: Any
) -> tuple[float, int, int]:
    """r⋄ = max min(ε_ij, cap)·v_ij and its pair, in O(n log n).

    `rooms` and `events` are scratch, with two places for each term.
    """
    best = 0.0, 0, 0
    for group in range(len(active.starts) - 1):
        found = _sweep(active, group, cap, rooms, events)
        if found[0] > best[0]:
            best = found
    return best
