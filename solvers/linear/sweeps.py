"""The compiled loop of dual coordinate descent."""

from typing import Any

import numpy as np

from fenchelsvm.duality.table import (
    LINEAR,
    LOWER,
    PRIMAL,
    QUADRATIC,
    UPPER,
    decisions_for,
    response,
)
from fenchelsvm.kernels.jit import helper, inline, jit
from fenchelsvm.kernels.rows import add_row, dot_row, expect_row
from fenchelsvm.kernels.simd import prefetch

AHEAD = 8  # terms; their data are fetched while the present one is worked on


@helper
def shuffle(order: Any, state: Any) -> None:
    """Fisher–Yates, on the high bits of Knuth's linear congruential generator."""
    seed = state[0]
    for k in range(len(order) - 1, 0, -1):
        seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((seed >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]
    state[0] = seed


@inline
def _step(table: Any, j: int, t: float, a: float, q: float) -> tuple[float, ...]:
    """The new α_j, the curvature that it met, and its decision's room if it rests.

    A single quadratic piece, as the hinges have, is worth a path without branches.
    """
    if table.shape[1] == 1 and table.shape[2] == PRIMAL:
        piece = table[j, 0]
        slope, curvature = (
            t + piece[LINEAR] + piece[QUADRATIC] * a,
            q + piece[QUADRATIC],
        )
        new = min(max(a - slope / curvature, piece[LOWER]), piece[UPPER])
        return new, curvature, abs(slope)
    new, give = response(table[j], t, a, q)
    if new != a or give > 0:
        return new, (1 / give if give > 0 else q), 0.0
    low, high, _ = decisions_for(table[j], a)
    return a, q, min(t - low, high - t)


@helper
def _sweep(problem: Any, point: Any, order: Any, margin: float) -> tuple[Any, ...]:
    """One step in each α_j of `order`, with the equalities as a penalty.

    Terms whose decision is more than `margin` from moving them are dropped. Returns
    how many are kept, and the largest and the mean error of those that moved.
    """
    rows, stored, table, E, curvatures, over_lam, firmness = problem
    alpha, w, offsets, excess = point
    kept, moved, worst, total, last = 0, 0, 0.0, 0.0, len(order) - 1
    for k in range(len(order)):
        j, soon = order[k], order[min(k + AHEAD, last)]
        later = order[min(k + 2 * AHEAD, last)]
        expect_row(rows, min(soon, stored), later)
        prefetch(table, later * table.shape[1] * table.shape[2])
        prefetch(E, later * len(offsets))
        prefetch(alpha, later)
        prefetch(curvatures, later)
        t = dot_row(rows, j, w) if j < stored else 0.0
        for p in range(len(offsets)):
            t += E[j, p] * offsets[p]
        new, curvature, room = _step(table, j, t, alpha[j], curvatures[j])
        change, order[kept] = new - alpha[j], j
        kept += (change != 0) | (room <= margin)
        if change != 0:
            error, alpha[j] = abs(change) * curvature, new
            moved, worst, total = moved + 1, max(worst, error), total + error
            if j < stored:
                add_row(rows, j, change * over_lam, w)
            for p in range(len(offsets)):
                excess[p] += E[j, p] * change
                offsets[p] += firmness[p] * E[j, p] * change
    return kept, worst, total / max(moved, 1)


@jit
def sweeps(
    problem: Any, point: Any, order: Any, state: Any, limits: Any
) -> tuple[int, float, float, int, int]:
    """Sweep until no decision is off by more than `goal`, or for `visits` steps.

    After each sweep the offsets move as in the method of multipliers. Returns how
    many terms are left in `order`, the last sweep's error, the next margin, and the
    numbers of steps and sweeps.
    """
    offsets, excess, firmness = point[2], point[3], problem[6]
    margin, patience, goal, visits = limits
    count, worst, made, rounds = len(order), np.inf, 0, 0
    while made < visits and worst > goal:
        made, rounds = made + count + 1, rounds + 1
        shuffle(order[:count], state)
        count, worst, mean = _sweep(problem, point, order[:count], margin)
        for p in range(len(offsets)):
            offsets[p] += firmness[p] * excess[p]
            worst = max(worst, abs(firmness[p] * excess[p]))
        margin = patience * np.sqrt(mean * worst)
        if mean == 0:  # only the dropped terms can now hold the offsets back
            break
    return count, worst, margin, made, rounds
