"""The compiled semismooth Newton method of multipliers, for a small dense matrix D.

    minimise  Σ_j loss_j(D_j·x) + costsᵀx + Σ_k ridges_k·x_k²/2

A proximal term q_j·(α_j − centre_j)²/2 on the dual rounds the kinks of loss j. Newton
steps with a line search solve that problem roughly; then the centre moves to α, and q
falls (Rockafellar, 1976). A full step also predicts multipliers that balance the new x
exactly, and the run ends when all decisions match those to within a goal.

A problem is (D, table, ridges, costs), and a point is (α, x, q).
"""

import math
from typing import Any

from fenchelsvm.duality.table import LOWER, UPPER, decisions_for, response
from fenchelsvm.kernels.jit import helper, inline, loop
from fenchelsvm.kernels.rows import add_row, dot, dot_row

SOFTENING, ROUNDS = 0.2, 9  # of q in a round, and in how many
ROUGH = 0.05  # a round ends when a step promises this share of the proximal term
FLAT, TRIALS = 0.1, 40  # the share of the first slope that a line search may leave
DAMPING = 1e-13  # of each diagonal entry


@helper
def _add_outer(D: Any, index: Any, factors: Any, H: Any) -> None:
    """Add factors_j·D_j·D_jᵀ to the lower triangle, for four rows j at a time."""
    last = len(index) - 1
    for p in range(0, len(index), 4):
        i, j = index[p], index[min(p + 1, last)]
        k, m = index[min(p + 2, last)], index[min(p + 3, last)]
        f, g = factors[i], factors[j] * (p + 1 <= last)
        u, v = factors[k] * (p + 2 <= last), factors[m] * (p + 3 <= last)
        for r in range(len(H)):
            a, b, c, d = f * D[i, r], g * D[j, r], u * D[k, r], v * D[m, r]
            if a != 0 or b != 0 or c != 0 or d != 0:
                for s in range(min((r | 7) + 1, len(H))):
                    H[r, s] += a * D[i, s] + b * D[j, s] + c * D[k, s] + d * D[m, s]


@helper
def _update(D: Any, h: Any, held: Any, change: Any, index: Any, H: Any) -> bool:
    """Bring H from the curvatures `held` to h. Returns whether they differed."""
    changed, curved = 0, 0
    for j in range(len(h)):
        changed, curved = changed + (h[j] != held[j]), curved + (h[j] != 0)
    if changed >= curved:
        _clear(held)
        for r in range(len(H)):
            _clear(H[r])
    count = 0
    for j in range(len(h)):
        index[count], change[j], held[j] = j, h[j] - held[j], h[j]
        count += change[j] != 0
    _add_outer(D, index[:count], change, H)
    return changed > 0


@inline
def _clear(x: Any) -> None:
    for k in range(len(x)):
        x[k] = 0.0


@helper
def _factor(H: Any, ridges: Any, damping: Any, L: Any) -> None:
    """Cholesky's, with the inverses on its diagonal."""
    for i in range(len(H)):
        for j in range(i):
            L[i, j] = (H[i, j] - dot(L[i, :j], L[j, :j])) * L[j, j]
        least = ridges[i] + damping[i] + DAMPING * abs(H[i, i])
        L[i, i] = 1 / math.sqrt(least + max(H[i, i] - dot(L[i, :i], L[i, :i]), 0.0))


@helper
def _direction(problem: Any, alpha: Any, x: Any, L: Any, d: Any, move: Any) -> float:
    """The Newton step d and its image D·d. Returns minus the slope along it."""
    D, _, ridges, costs = problem
    for k in range(len(x)):
        d[k] = -ridges[k] * x[k] - costs[k]
    for j in range(len(alpha)):
        if alpha[j] != 0:
            add_row(D, j, alpha[j], d)
    for k in range(len(x)):
        d[k] = (d[k] - dot(L[k, :k], d[:k])) * L[k, k]
    gain = dot(d, d)
    for k in range(len(x) - 1, -1, -1):
        d[k] = own = d[k] * L[k, k]
        for r in range(k):
            d[r] -= own * L[k, r]
    for j in range(len(move)):
        move[j] = dot_row(D, j, d)
    return gain


@helper
def _respond(table: Any, rows: Any, q: Any, alpha: Any, step: float) -> Any:
    """α and its curvatures at t + step·move, and the sums of both along the move."""
    t, move, centre, h = rows[0], rows[1], rows[2], rows[3]
    pull, bend = 0.0, 0.0
    for j in range(len(t)):
        alpha[j], h[j] = response(table[j], t[j] + step * move[j], centre[j], q[j])
        pull, bend = pull + alpha[j] * move[j], bend + h[j] * move[j] * move[j]
    return pull, bend


@helper
def _matches(table: Any, rows: Any, alpha: Any, goal: float, gain: float) -> bool:
    """Whether the multipliers that a full step predicts match its decisions.

    They balance only if the curvatures, and not the damping, account for the `gain`.
    """
    t, move, h, size = rows[0], rows[1], rows[3], 0.0
    for j in range(len(t)):
        a, end = alpha[j] - h[j] * move[j], t[j] + move[j]
        if not table[j, 0, LOWER] <= a <= table[j, table.shape[1] - 1, UPPER]:
            return False
        low, high, _ = decisions_for(table[j], a)
        if not low - goal <= end <= high + goal:
            return False
        bend = h[j] * move[j] * move[j]
        gain, size = gain - bend, size + 1e-4 * bend + 1e-16 * abs(alpha[j] * t[j])
    return gain <= size


@loop
def newton(problem: Any, point: Any, work: Any, goal: float, most: int) -> int:
    """Returns the number of steps, negated if they did not reach the goal.

    `work` holds six vectors like α, two like x, two matrices, and room for an index.
    The last vector like x has the damping.
    """
    (D, table, ridges, _), (alpha, x, q) = problem, point
    rows, vectors, matrices, index = work
    t, move, centre, h = rows[0], rows[1], rows[2], rows[3]
    d, H, L = vectors[0], matrices[0], matrices[1]
    for j in range(len(t)):
        t[j], move[j], centre[j], rows[4, j] = dot_row(D, j, x), 0.0, alpha[j], math.nan
    gain, ridge, rounds, exact = 0.0, 0.0, 0, 0
    for count in range(1, most):
        low, high, step, first = 0.0, math.inf, 1.0, dot(alpha, move)
        for _ in range(0 if exact else TRIALS):
            pull, bend = _respond(table, rows, q, alpha, step)
            slope = step * ridge - gain + first - pull
            if not gain or abs(slope) <= FLAT * gain:
                break
            low, high = (step, high) if slope < 0 else (low, step)
            guess, room = step - slope / (ridge + bend), 0.02 * (high - low)
            if high == math.inf:
                step = min(guess, 100 * low)
            else:
                step = guess if low < guess < high - room else low + 15 * room
        for j in range(len(t)):
            t[j] += step * move[j]
            alpha[j] -= h[j] * move[j] if exact else 0.0
        for k in range(len(x) if gain else 0):
            x[k] += step * d[k]
        if exact == 2:  # the second such step has mended the rounding of the first
            return count
        if _update(D, h, rows[4], rows[5], index, H):
            _factor(H, ridges, vectors[1], L)
        gain, ridge, moved = _direction(problem, alpha, x, L, d, move), 0.0, 0.0
        if not gain < math.inf:
            break
        for k in range(len(x)):
            ridge += ridges[k] * d[k] * d[k]
        if _matches(table, rows, alpha, goal, gain - 1.0001 * ridge):
            exact += 1
            continue
        exact = 0
        for j in range(len(t)):
            moved += q[j] * (alpha[j] - centre[j]) ** 2
        if gain <= ROUGH * moved:
            gain, rounds = 0.0, rounds + 1
            for j in range(len(t)):
                centre[j], move[j] = alpha[j], 0.0
                q[j] *= SOFTENING if rounds < ROUNDS else 1.0
    return -most
