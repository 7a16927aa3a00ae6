"""The compiled loop of dual coordinate descent."""

from typing import Any

import numpy as np

from fenchelsvm.ir.table import decisions_for, response
from fenchelsvm.kernels.jit import helper, inline, jit
from fenchelsvm.kernels.rows import add_row, dot_row, expect_row, prefetch

AHEAD = 4  # terms; their rows are fetched while the present one is worked on


@helper
def _shuffle(order: Any, state: Any) -> None:
    """Fisher–Yates, on the high bits of Knuth's linear congruential generator."""
    seed = state[0]
    for k in range(len(order) - 1, 0, -1):
        seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((seed >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]
    state[0] = seed


@inline
def _lifted(E: Any, j: int, offsets: Any) -> float:
    total = 0.0
    for p in range(len(offsets)):
        total += E[j, p] * offsets[p]
    return total


@helper
def _sweep(problem: Any, point: Any, order: Any, margin: float) -> tuple[Any, ...]:
    """One exact step in each α_j of `order`, with the equalities as a penalty.

    Terms whose decision is more than `margin` from moving them are dropped. Returns
    how many are kept, and the largest and the mean error of those that moved.
    """
    rows, stored, table, E, bends, lam, firmness = problem
    alpha, w, offsets, excess = point
    kept, moved, worst, total = 0, 0, 0.0, 0.0
    for k in range(len(order)):
        j, soon = order[k], order[min(k + AHEAD, len(order) - 1)]
        expect_row(rows, min(soon, stored))
        prefetch(table, soon * table.shape[1] * table.shape[2])
        t = _lifted(E, j, offsets) + (dot_row(rows, j, w) if j < stored else 0.0)
        new, give = response(table[j], t, alpha[j], bends[j])
        change = new - alpha[j]
        if change != 0:
            error = abs(change) * (1 / give if give > 0 else bends[j])
            moved, worst, total = moved + 1, max(worst, error), total + error
            alpha[j] = new
            if j < stored:
                add_row(rows, j, change / lam, w)
            for p in range(len(offsets)):
                excess[p] += E[j, p] * change
                offsets[p] += firmness[p] * E[j, p] * change
        elif give == 0:
            low, high, _ = decisions_for(table[j], new)
            if min(t - low, high - t) > margin:
                continue
        order[kept] = j
        kept += 1
    return kept, worst, total / max(moved, 1)


@jit
def sweeps(
    problem: Any, point: Any, order: Any, state: Any, limits: Any
) -> tuple[int, float, float, int, int]:
    """Sweep until no decision is off by more than `goal`, or for `visits` steps.

    Returns the terms left in `order`, the last sweep's error and next margin, and
    the steps and sweeps made. After each sweep the offsets move as the multipliers of the
    equalities do in the method of multipliers.
    """
    offsets, excess, firmness = point[2], point[3], problem[6]
    margin, patience, goal, visits = limits
    count, worst, made, rounds = len(order), np.inf, 0, 0
    while made < visits and worst > goal:
        made, rounds = made + count + 1, rounds + 1
        _shuffle(order[:count], state)
        count, worst, mean = _sweep(problem, point, order[:count], margin)
        for p in range(len(offsets)):
            offsets[p] += firmness[p] * excess[p]
            worst = max(worst, abs(firmness[p] * excess[p]))
        margin = patience * mean
    return count, worst, margin, made, rounds
