"""Rounds of SMO in compiled code, for many small problems that share kernel rows.

Each group of a problem's multipliers keeps the sum that it has. A round steps on the
terms whose rows are at hand, and that are in some violating pair. It then updates all
scores of its problem, in float64. Once the worst violator has no row, the problem asks
for those of the worst few, and waits. All that is asked for is computed at once.

A problem is solved when max b⁻ − min b⁺ is at most its aim, and its relative duality
gap about `gap`. One that runs out of room or of work is left to `outer.TwoLevel`, which
has more means.

R.-E. Fan, P.-H. Chen and C.-J. Lin, JMLR 6 (2005), for the choice of a pair.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import (
    CONSTANT,
    EPS,
    LINEAR,
    LOWER,
    QUADRATIC,
    UPPER,
    piece_above,
)
from fenchelsvm.kernels.block_diagonal import KernelRows, add_row
from fenchelsvm.kernels.jit import helper, loop
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.simd import PANEL_BYTES
from fenchelsvm.solvers.smo.inner import OFFSETS, descend
from fenchelsvm.solvers.smo.working_set import BIAS, BOTTOM, TOP, choose, find_violators

LANES = PANEL_BYTES // 8
MOST_MEMBERS, BINS = 1024, 256
FEWEST_ASKED, GROWTH = 32, 0.4  # rows; the latter for each row that a problem holds
GAIN, DEEPEST_GAIN = 0.1, 1e-12  # of a round: while some violators lack rows, and then
VISIT_NS = 100_000  # what the interpreter takes to serve the problems once
STEP_NS, WORK_NS, WORK_NS_PER_TERM = 100, 1e6, 5e3  # a step also costs 1 for a member
STEPS, WORK, STAGE = range(3)  # the columns of `progress`
RUNNING, WAITING, ENDED = range(3)

# As helpers they are not compiled for the interpreter too.
_find_violators, _choose, _descend = (
    helper(f.py_func) for f in (find_violators, choose, descend)
)


def solve_batch(
    rows: KernelRows,
    terms: ScalarTerms,
    labels: Index,
    alpha: Array,
    lam: float,
    aims: tuple[Array, float],
    must_stop: Callable[[], object],
) -> Index:
    """Improve `alpha` in place, to `aims`: (one for each problem, gap).

    `labels` numbers the groups within each problem. Returns each problem's steps.
    """
    scores = np.zeros(len(terms))
    if np.count_nonzero(alpha):
        used = np.unique(rows.arrays[2][alpha != 0])
        if not rows.add(used[rows.slots[used] < 0]):
            return np.zeros(len(rows.sizes), np.intp)
        scores = rows.times(alpha) / lam
    state = scores, *terms.decisions(alpha), labels
    size, sizes, entry_ns = len(rows.slots), rows.sizes, rows.points.entry_ns
    progress, wanted = np.zeros((len(sizes), 3), np.intp), np.zeros(size, bool)
    rooms = _room(rows, terms, int(labels.max()) + 1)
    given = terms.table, alpha, state, progress, wanted, *rooms, lam, aims
    while not must_stop():
        new = wanted.nonzero()[0]
        spared = size - rows.count - max(len(new), FEWEST_ASKED * len(sizes))
        if spared * size * entry_ns < VISIT_NS and rows.capacity == size:
            new = (rows.slots < 0).nonzero()[0]
        wanted[:] = False
        if not (rows.add(new) and _advance(rows.arrays, *given)):
            break
    return progress[:, STEPS]


def _room(rows: KernelRows, terms: ScalarTerms, groups: int) -> tuple[Any, Any]:
    """The arrays for finding violators, and those for a round."""
    size = int(rows.sizes.max())
    most = min(size, rows.capacity, MOST_MEMBERS)
    side, marks = -(-most // LANES) * LANES, np.empty(size, bool)
    counts = np.empty(min(size, BINS) + 2, np.int32)
    buffer = rows.scratch.buffer("block", side * (side + OFFSETS + 2 * groups))
    return (
        (
            np.empty((3, size), np.intp),
            np.empty((2, size)),
            np.empty((3, groups)),
            marks,
            counts,
        ),
        (buffer, np.empty((most, *terms.table.shape[1:])), np.empty((5, most))),
    )


@loop
def _advance(
    rows: Any,
    table: Any,
    alpha: Any,
    state: Any,
    progress: Any,
    wanted: Any,
    search_room: Any,
    round_room: Any,
    lam: float,
    aims: Any,
) -> int:
    """Take each problem as far as its rows allow; returns how many wait for more."""
    (_, slots, places, cuts), (scores, low, high, _) = rows, state
    (lists, rates, ends, has_row, counts), (buffer, own, vectors) = (
        search_room,
        round_room,
    )
    active, members, waiting = lists[0], lists[1], 0
    for p in range(len(progress)):
        done, first, size = progress[p], cuts[2 * p], cuts[2 * p + 2] - cuts[2 * p]
        while done[STAGE] != ENDED:
            held, count, outside, aim = 0, 0, -np.inf, aims[0][p]
            for k in range(size):
                active[k] = first + k
                held += slots[places[first + k]] >= 0
            kept = _find_violators(active[:size], state, ends, rates, True)[0]
            for k in range(kept):
                has_row[k], members[count] = slots[places[active[k]]] >= 0, active[k]
                count += has_row[k]
                if not has_row[k]:
                    outside = max(outside, max(rates[0, k], rates[1, k]))
            violation, step_ns = -np.inf, STEP_NS + count
            for group in range(ends.shape[1]):
                violation = max(ends[TOP, group] - ends[BOTTOM, group], violation)
            if 0 < violation <= aim:
                gap = _relative_gap(table, alpha, state, first, size, ends)
                aim = violation * aims[1] / gap / 2 if gap > aims[1] else aim
            budget = int((WORK_NS + WORK_NS_PER_TERM * size - done[WORK]) / step_ns)
            if not (aim < violation < np.inf and budget > 0 and count <= len(own)):
                done[STAGE] = ENDED
                break
            if outside >= violation and done[STAGE] != WAITING:
                asked = max(FEWEST_ASKED, int(GROWTH * held))
                _choose(rates, violation, asked, has_row[:kept], counts)
                for k in range(kept):
                    place = places[active[k]]
                    wanted[place] |= has_row[k] and slots[place] < 0
                done[STAGE], waiting = WAITING, waiting + 1
                break
            side = (max(count - 1, 0) // LANES + 1) * LANES
            K = buffer[: count * side].reshape(count, side)
            height = OFFSETS + 2 * ends.shape[1]
            passes = buffer[K.size : K.size + height * side].reshape(height, side)
            least = _gather_block(rows, members[:count], lists[2], K)
            _gather_terms(table, alpha, state, members[:count], own, vectors, lists[2])
            a, below, above = vectors[0, :count], vectors[1], vectors[2]
            gain = max(aim / violation, GAIN if outside > aim else DEEPEST_GAIN)
            steps = _descend(
                K,
                passes,
                (own, a, below, above, vectors[4]),
                vectors[3],
                lists[2],
                ends[BIAS],
                lam,
                violation,
                (gain, gain),
                EPS * least,
                1,
                (budget, budget if count else 0),
            )
            for k in range(count):
                j = members[k]
                if a[k] != alpha[j]:
                    add_row(rows, p, j, (a[k] - alpha[j]) / lam, scores)
                    alpha[j], low[j], high[j] = a[k], below[k], above[k]
            done[STEPS] += steps
            done[WORK] += steps * step_ns + count * count // 4
            done[STAGE] = RUNNING if steps or done[STAGE] == WAITING else ENDED
    return waiting


@helper
def _relative_gap(
    table: Any, alpha: Any, state: Any, first: int, size: int, ends: Any
) -> float:
    """An estimate: each term's miss, times how far its multiplier would move for it."""
    scores, low, high, labels = state
    gap = dual = 0.0
    for j in range(first, first + size):
        bias = (ends[TOP, labels[j]] + ends[BOTTOM, labels[j]]) / 2
        a, t, p = alpha[j], scores[j] + bias, piece_above(table[j], alpha[j])
        curvature = table[j, p, QUADRATIC]
        dual -= table[j, p, CONSTANT] + a * table[j, p, LINEAR]
        dual -= a * (curvature * a + scores[j]) / 2
        miss = max(low[j] - t, t - high[j])
        if miss > 0:
            end = table[j, -1, UPPER] if t < low[j] else table[j, 0, LOWER]
            gap += miss * min(abs(end - a), miss / curvature)
    return gap / abs(dual)


@helper
def _gather_block(rows: Any, members: Any, columns: Any, K: Any) -> float:
    """Returns the least curvature that is believed."""
    (values, slots, places, _), least, largest = rows, np.inf, 0.0
    for k in range(len(members)):
        columns[k] = places[members[k]]
    for i in range(len(members)):
        row = values[slots[columns[i]]]
        for k in range(len(members)):
            K[i, k] = row[np.uintp(columns[k])]
        for k in range(len(members), K.shape[1]):
            K[i, k] = 0.0
        least, largest = min(least, K[i, i]), max(largest, K[i, i])
    return max(least, 1e-9 * (largest or 1.0))


@helper
def _gather_terms(
    table: Any,
    alpha: Any,
    state: Any,
    members: Any,
    own: Any,
    vectors: Any,
    groups: Any,
) -> None:
    scores, low, high, labels = state
    for k in range(len(members)):
        j = members[k]
        vectors[0, k], vectors[1, k], groups[k] = alpha[j], low[j], labels[j]
        vectors[2, k], vectors[3, k] = high[j], scores[j]
        for piece in range(table.shape[1]):
            for field in range(table.shape[2]):
                own[k, piece, field] = table[j, piece, field]
