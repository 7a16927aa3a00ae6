"""The exact step for one pair: α_i rises by τ and α_j falls by τ."""

from typing import Any

import numpy as np

from fenchelsvm.duality.table import (
    LOWER,
    QUADRATIC,
    UPPER,
    is_curved,
    piece_above,
    piece_below,
    slopes,
)
from fenchelsvm.kernels.jit import helper

ENDLESS = 1e100  # a step along which the dual falls without bound stops here


@helper
def _curved_step(
    rising: Any, a: float, falling: Any, b: float, v: float, Q: float, slack: float
) -> float:
    """The root of g'(τ) = Qτ − v + Δf_i' − Δf_j', to a fraction `slack` of v.

    Slope and curvature may be infinite at the end of a piece, where a Newton step is
    0 or NaN. So the root is bracketed, and the lower end, a descent, is returned.
    """
    room = min(rising[UPPER] - a, b - falling[LOWER], ENDLESS)
    blur_a, blur_b = 1e-15 * abs(a) + 1e-150, 1e-15 * abs(b) + 1e-150
    start_i, curvature_i = slopes(rising, a + blur_a)
    start_j, curvature_j = slopes(falling, b - blur_b)
    low, high, tau, slope = 0.0, min(room, v / Q), 0.0, -v
    for attempt in range(100):
        tau -= slope / (Q + curvature_i + curvature_j)
        if attempt == 0 and tau >= room:
            tau = room
        elif not low < tau < high or attempt % 4 == 3:
            wide = high > 100 * low and attempt > 1
            tau = np.sqrt(max(low, 1e-12 * high) * high) if wide else (low + high) / 2
        end_i, curvature_i = slopes(
            rising, rising[UPPER] if tau >= rising[UPPER] - a else a + tau
        )
        end_j, curvature_j = slopes(
            falling, falling[LOWER] if tau >= b - falling[LOWER] else b - tau
        )
        slope = Q * tau - v + (end_i - start_i) - (end_j - start_j)
        if abs(slope) <= slack * v or (slope < 0 and tau == room):
            return tau
        low, high = (tau, high) if slope < 0 else (low, tau)
        if high - low <= 1e-15 * high:
            break
    return high if high == room and high - low <= 1e-15 * high else low


@helper
def exact_step(
    term_i: Any, a: float, term_j: Any, b: float, v: float, Q: float, slack: float
) -> tuple[float, float]:
    """The new α_i and α_j, where the dual falls at the rate v and Q > 0 is from K.

    The end of a piece is a temporary bound. It is assigned exactly, because dust
    beside a bound would be read as a free variable.
    """
    rising, falling = term_i[piece_above(term_i, a)], term_j[piece_below(term_j, b)]
    room_i, room_j = rising[UPPER] - a, b - falling[LOWER]
    if is_curved(rising) or is_curved(falling):
        tau = _curved_step(rising, a, falling, b, v, Q, slack)
    else:
        tau = v / (Q + rising[QUADRATIC] + falling[QUADRATIC])
    tau = min(tau, room_i, room_j, ENDLESS)
    near = tau * (1 + 1e-13)  # two rooms that differ by rounding are both used up
    return (
        rising[UPPER] if near >= room_i else a + tau,
        falling[LOWER] if near >= room_j else b - tau,
    )
