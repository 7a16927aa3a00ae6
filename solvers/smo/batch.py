"""SMO on many small problems that share a kernel matrix, in one compiled loop.

Problem p has the terms starts[p] to starts[p + 1], on the points `rows`, and their
multipliers sum to zero. Each is solved from α = 0 as one working set, in float64, until
its violation is at most `aim`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import EPS, decisions_for
from fenchelsvm.duality.vertex import move_to_ends
from fenchelsvm.kernels.jit import helper, jit
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.simd import PANEL_BYTES, aligned
from fenchelsvm.kernels.threads import in_slices
from fenchelsvm.solvers.smo.inner import OFFSETS, descend
from fenchelsvm.solvers.smo.work import step_ns

LANES = PANEL_BYTES // 8
STEPS_PER_TERM = 100  # a problem that needs more is left to a solver with more means


def solve_batch(
    K: Array, rows: Index, starts: Index, terms: ScalarTerms, lam: float, aim: float
) -> tuple[Array, Index]:
    """The multipliers of all terms, and the steps of each problem."""
    alpha, steps = np.zeros(len(rows)), np.zeros(len(starts) - 1, np.intp)
    side = -(-int(np.diff(starts).max()) // LANES) * LANES

    def some(first: int, last: int) -> None:
        room = aligned(side**2, np.float64), aligned((OFFSETS + 2) * side, np.float64)
        own = starts[first : last + 1], steps[first:last]
        _solve_each(K, rows, *own, terms.table, alpha, lam, aim, *room)

    in_slices(some, len(steps), len(rows) * step_ns(side))
    return alpha, steps


@jit
def _solve_each(
    K: Any,
    rows: Any,
    starts: Any,
    steps: Any,
    table: Any,
    alpha: Any,
    lam: float,
    aim: float,
    block: Any,
    work: Any,
) -> None:
    for p in range(len(steps)):
        first, last = starts[p], starts[p + 1]
        own, terms, a = rows[first:last], table[first:last], alpha[first:last]
        size, side = len(own), -(-len(own) // LANES) * LANES
        Q, vectors = block[: size * side].reshape(size, side), np.zeros((4, size))
        low, high, scores = vectors[0], vectors[1], vectors[2]
        least = np.inf
        for i in range(size):
            for j in range(side):
                Q[i, j] = K[own[i], own[j]] if j < size else 0.0
            least = min(least, Q[i, i])
        top, bottom = _biases(Q, terms, a, lam, low, high)
        if not (aim < top - bottom < np.inf and least > 0):
            continue
        labels, target = np.zeros(size, np.intp), aim / (top - bottom)
        steps[p] = descend(
            Q,
            work[: (OFFSETS + 2) * side].reshape(OFFSETS + 2, side),
            (terms, a, low, high, vectors[3]),
            scores,
            labels,
            np.full(1, (top + bottom) / 2),
            lam,
            top - bottom,
            (target, target),
            EPS * least,
            1,
            (0, STEPS_PER_TERM * size),
        )
        # An optimal vertex is preferred, since it puts the bias amid its interval.
        vertex = a.copy()
        if move_to_ends(terms, labels, 0, 0.0, vertex):
            top, bottom = _biases(Q, terms, vertex, lam, low, high)
            for i in range(size if top - bottom <= aim else 0):
                a[i] = vertex[i]


@helper
def _biases(Q: Any, terms: Any, a: Any, lam: float, low: Any, high: Any) -> Any:
    """max b⁻ and min b⁺. The ends of each term's decisions go in `low` and `high`."""
    top, bottom = -np.inf, np.inf
    for i in range(len(a)):
        total = 0.0
        for j in range(len(a)):
            total += Q[i, j] * a[j]
        low[i], high[i], _ = decisions_for(terms[i], a[i])
        top, bottom = max(top, low[i] - total / lam), min(bottom, high[i] - total / lam)
    return top, bottom
