"""The one compiled loop, for every rule and every step."""

from typing import Any, NamedTuple

from fenchelsvm.kernels.jit import helper, jit
from fenchelsvm.solvers.smo.textbook.active import assign, curvature, rate
from fenchelsvm.solvers.smo.textbook.columns import read
from fenchelsvm.solvers.smo.textbook.rules import (
    WAIT,
    choose,
    forget_search,
    safeguard,
)
from fenchelsvm.solvers.smo.textbook.steps import step_for
from fenchelsvm.solvers.smo.textbook.violation import most_violating

# Why the loop has returned. A number from 0 on is a column that it needs.
PAUSED, CONVERGED, STUCK, MOVED = WAIT, -2, -3, -4
NEGLIGIBLE = 1e-6  # of r


class Method(NamedTuple):
    """`cap` is the s of r⋄, and Armijo's s₀, η and σ follow it.

    The loop ends at a violation of `aim`. A rate below `noise` is not worth a step.
    """

    rule: int
    step: int
    cap: float
    first: float
    backtrack: float
    sufficient: float
    aim: float
    noise: float


@helper
def _move(active: Any, cache: Any, method: Any, i: int, j: int) -> int:
    """Take the step of one pair: MOVED, STUCK, or a column that is missing."""
    slot_i, slot_j = read(cache, i), read(cache, j)
    if slot_i < 0 or slot_j < 0:
        return i if slot_i < 0 else j
    column_i, column_j, scores = (
        cache.values[slot_i],
        cache.values[slot_j],
        active.scores,
    )
    Q = curvature(active, i, j, column_i[j])
    a, b = step_for(method, active, i, j, Q)
    rise, fall = a - active.alpha[i], active.alpha[j] - b
    if not rise + fall > 0:
        return STUCK
    assign(active, i, a)
    assign(active, j, b)
    for k in range(len(scores)):
        scores[k] += rise * column_i[k] - fall * column_j[k]
    return MOVED


@jit
def descend(
    active: Any, cache: Any, scratch: Any, method: Any, budget: int, until: int
) -> tuple[int, float, int]:
    """At most `budget` steps, while the cache's clock is before `until`.

    Returns their number, the violation after them, and why there were no more.
    """
    steps = 0
    while True:
        worst = most_violating(active)
        r = worst[0]
        if not r > method.aim:
            return steps, r, CONVERGED
        if steps >= budget or cache.clock[0] >= until:
            return steps, r, PAUSED
        i, j = choose(active, cache, scratch, method, worst, until)
        if i == WAIT:
            return steps, r, j
        i, j = safeguard(active, scratch, method.cap, r, i, j)
        outcome = STUCK
        if rate(active, i, j) > max(method.noise, NEGLIGIBLE * r):
            outcome = _move(active, cache, method, i, j)
        # A multiplier of 1e-30 can be far from optimal and yet have nothing to gain,
        # so that no other rule ever picks it. But `tol` bounds r.
        if outcome == STUCK:
            outcome = _move(active, cache, method, worst[1], worst[2])
        if outcome != MOVED:
            return steps, r, outcome
        forget_search(scratch)
        steps += 1
