"""How far a chosen pair moves: α_i rises by τ and α_j falls by τ."""

from typing import Any

import numpy as np

from fenchelsvm.duality.table import LOWER, UPPER, piece_above, piece_below, slopes
from fenchelsvm.kernels.jit import helper
from fenchelsvm.solvers.smo.pair import exact_step
from fenchelsvm.solvers.smo.textbook import STEPS
from fenchelsvm.solvers.smo.textbook.active import DOWN, UP, rate, room
from fenchelsvm.solvers.smo.textbook.quadrature import mean_slope

ARMIJO = STEPS.index("armijo")
ROOT_ACCURACY = 1e-6  # of an exact step on a curved piece, as a share of v_ij


@helper
def mean_rate(active: Any, i: int, j: int, Q: float, a: float, b: float) -> float:
    """The fall of the dual for each unit of τ, when α_i becomes a and α_j becomes b."""
    table, old_a, old_b = active.table, active.alpha[i], active.alpha[j]
    rising = table[i, piece_above(table[i], old_a)]
    falling = table[j, piece_below(table[j], old_b)]
    if slopes(rising, a)[0] == np.inf or slopes(falling, b)[0] == -np.inf:
        return -np.inf  # the end of a barrier, which quadrature would not see
    own = mean_slope(rising, old_a, a) - mean_slope(falling, b, old_b)
    tau = max(a - old_a, old_b - b)
    return active.scores[j] - active.scores[i] - own - 0.5 * Q * tau


@helper
def _armijo(active: Any, i: int, j: int, Q: float, method: Any) -> tuple[float, float]:
    """The first τ of min(ε_ij, s₀)·ηᵏ at which the dual falls by σ·τ·v_ij."""
    table, old_a, old_b = active.table, active.alpha[i], active.alpha[j]
    upper = table[i, piece_above(table[i], old_a), UPPER]
    lower = table[j, piece_below(table[j], old_b), LOWER]
    v, tau = rate(active, i, j), min(room(active, i, j), method.first)
    while 0.5 * Q * tau > (1 - method.sufficient) * v:  # too long, whatever f adds
        tau *= method.backtrack
    while True:
        near = tau * (1 + 1e-13)  # bounds are assigned exactly, as by `exact_step`
        a = upper if near >= active.room[UP, i] else old_a + tau
        b = lower if near >= active.room[DOWN, j] else old_b - tau
        if a == old_a and b == old_b:
            return a, b
        if mean_rate(active, i, j, Q, a, b) >= method.sufficient * v:
            return a, b
        tau *= method.backtrack


@helper
def exact(active: Any, i: int, j: int, Q: float) -> tuple[float, float]:
    table, alpha, v = active.table, active.alpha, rate(active, i, j)
    return exact_step(table[i], alpha[i], table[j], alpha[j], v, Q, ROOT_ACCURACY)


@helper
def step_for(method: Any, active: Any, i: int, j: int, Q: float) -> tuple[float, float]:
    """The new α_i and α_j."""
    if method.step == ARMIJO:
        return _armijo(active, i, j, Q, method)
    return exact(active, i, j, Q)
