"""The compiled loops of block coordinate descent on rows that have several outputs."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fenchelsvm.duality.table import response
from fenchelsvm.kernels.jit import helper, jit, loop
from fenchelsvm.kernels.microkernel import with_globals
from fenchelsvm.kernels.simd import (
    CHAIN_BYTES,
    PANEL_BYTES,
    VECTOR_BYTES,
    fma,
    lanes_in,
    load_chain,
    load_panel,
    prefetch,
    store,
)

PLAIN_SWEEPS, MAX_SWEEPS = 3, 30  # on one block, before momentum begins and in all
REST = 0.1  # of the goal; a row with a smaller residual is not visited again
TOGETHER = 48  # rows whose moves are passed on in one pass over the scores
PANELS_AHEAD = 2
SUBNORMAL = 1e-20  # a smaller change of a score would make slow products

_row_map: Any = None


@cache
def descent_for(row_map: Any) -> Callable[..., tuple[float, int]]:
    """`_descend`, compiled for the terms that have this `row_map`."""
    sweep = with_globals(_sweep, _row_map=row_map)
    sweep.__qualname__ += row_map.__name__
    return jit(with_globals(_descend, _sweep=helper(sweep)), row_map.__name__)


def _sweep(data: Any, block: Any, point: Any, order: Any, room: Any) -> float:
    """Move the units in `order` to their best points; returns the top residual."""
    (own, table, sources, spans, _), (rows, heads, K, lam, q) = data, block
    (a, start, shift, residuals), (row, room) = point, room
    t, new, lanes, largest = row[0], row[1], lanes_in(PANEL_BYTES, K), 0.0
    for unit in order:
        p, firmness, top = heads[unit], q[unit], 0.0
        source, first, size = (
            sources[rows[p]],
            p * len(shift),
            spans[rows[p]] * len(shift),
        )
        down, across = int(len(shift) > 1), int(len(shift) == 1)
        old = a[first : first + size]
        for k in range(size):
            t[k] = start[first + k] + shift[k * down, p + k * across]
        if source >= 0:
            _row_map(own, source, t, old, firmness, new, row[2], room)
        else:
            for k in range(size):
                new[k] = response(table[~source + k], t[k], old[k], firmness)[0]
        for k in range(size):
            step, old[k] = new[k] - old[k], new[k]
            residual = firmness * abs(step)
            if residual > SUBNORMAL:
                top, factor = max(top, residual), step * (1 / lam)
                line, values = k * down * shift.shape[1], (p + k * across) * K.shape[1]
                for at in range(0, K.shape[1], lanes):
                    total = fma(
                        load_panel(K, values + at), factor, load_panel(shift, line + at)
                    )
                    store(shift, line + at, total)
        residuals[unit], largest = top, max(largest, top)
    return largest


def _descend(
    data: Any, problem: Any, point: Any, block: Any, goal: float, change: Any
) -> tuple[float, int]:
    """Sweep over the units of a block until no residual exceeds `goal`.

    A unit's residual is how far its best move shifts its own decisions. The results are
    the top residual of the first sweep, and the number of visits. `change` gets Δα/λ.

    Point p of the block is rows[p] of the form, and column places[p] of `moved`, which
    is the transposed change of the scores so far. The units begin at the `heads`. K is
    the block's kernel matrix, and is overwritten. The offsets follow Eᵀα, as the slope
    of their penalty does.
    """
    (E, penalty, lam, q, room), (rows, places, K, heads, shuffle) = problem, block
    (alpha, scores, moved, offsets), spans, units = point, data[3], len(heads)
    count, outputs, width = len(rows), alpha.shape[1], K.shape[1]
    a, start = np.empty((count, outputs)), np.empty((count, outputs))
    row, order = np.empty((3, data[4])), np.empty((2, units), np.intp)
    residuals, is_awake = np.full(units, np.inf), np.empty(units, np.bool_)
    pull = np.zeros(width, K.dtype)
    for p in range(count):
        for k in range(outputs):
            a[p, k] = alpha[rows[p], k]
            start[p, k] = scores[rows[p], k] + moved[k, places[p]]
    for e in range(E.shape[1]):
        for p in range(count):
            pull[p] = penalty * lam * E[rows[p], e]
        for p in range(count):
            entry = K.dtype.type(E[rows[p], e])
            for k in range(outputs):
                start[p, k] += E[rows[p], e] * offsets[e, k]
            for j in range(width):
                K[p, j] += entry * pull[j]
    firmness, flat = np.empty(units), a.reshape(-1)
    for unit, head in enumerate(heads):
        order[0, unit], is_awake[unit], firmness[unit] = unit, True, q[rows[head]]
        for p in range(head, head + spans[rows[head]]):  # Gershgorin's bound
            total = 0.0
            for j in range(head, head + spans[rows[head]]):
                total += abs(K[p, j]) / lam
            firmness[unit] = max(firmness[unit], total)
    lanes = lanes_in(PANEL_BYTES, K)
    shift = np.zeros((outputs, width + lanes // 4), K.dtype)  # spread over cache sets
    past = np.zeros((2, a.size)), np.zeros(shift.size, K.dtype)
    first, sweeps, visits, run, largest = 0.0, 0, 0, 0, np.inf
    while largest > goal and sweeps < MAX_SWEEPS:
        if sweeps >= PLAIN_SWEEPS:
            run = run_ahead(flat, shift.reshape(-1), past, run)
        awake = 0
        for turn in range(units):
            p = shuffle[order[0, turn]]
            if sweeps < PLAIN_SWEEPS and not residuals[p] > REST * goal:
                is_awake[p] = False
            order[0, turn], order[1, awake], awake = p, p, awake + is_awake[p]
        state, visits = (flat, start.reshape(-1), shift, residuals), visits + awake
        given = rows, heads, K, lam, firmness
        largest = _sweep(data, given, state, order[1, :awake], (row, room))
        first, sweeps = first if sweeps else largest, sweeps + 1
    for p in range(count):
        for k in range(outputs):
            step, alpha[rows[p], k] = a[p, k] - alpha[rows[p], k], a[p, k]
            change[p, k] = step / lam if q[rows[p]] * abs(step) > SUBNORMAL else 0.0
            for e in range(E.shape[1]):
                offsets[e, k] += penalty * E[rows[p], e] * step
    return first, visits


@loop
def run_ahead(alpha: Any, scores: Any, past: Any, run: int) -> int:
    """Nesterov's step after a `run` of sweeps that agreed; returns the new run.

    Scores are linear in α, so they follow it without a kernel value. `past` keeps α
    after the last sweep and before this one, and the scores of the first.
    """
    (alphas, old_scores), opposed = past, 0.0
    for j in range(len(alpha)):
        opposed += (alphas[1, j] - alpha[j]) * (alpha[j] - alphas[0, j])
    run = 0 if opposed > 0 else run
    share = run / (run + 3)
    for j in range(len(alpha)):
        ahead = alpha[j] + share * (alpha[j] - alphas[0, j])
        alphas[0, j], alphas[1, j], alpha[j] = alpha[j], ahead, ahead
    for j in range(len(scores)):
        ahead = scores[j] + share * (scores[j] - old_scores[j])
        old_scores[j], scores[j] = scores[j], ahead
    return run + 1


@loop
def gather_square(K: Any, slots: Any, places: Any, out: Any) -> None:
    """out[p, j] = K[slots[p], places[j]], and 0 beyond."""
    for p in range(len(slots)):
        row = K[slots[p]]
        for j in range(len(places)):
            out[p, j] = row[np.uintp(places[j])]
        for j in range(len(places), out.shape[1]):
            out[p, j] = 0.0


@jit
def pass_on(K: Any, slots: Any, change: Any, moved: Any, start: int, stop: int) -> None:
    """moved[k] += Σ_p change[p, k]·K[slots[p]] on some panels.

    Two outputs share each value that is read, and skip the rows where both are 0.
    """
    lanes, pairs = lanes_in(PANEL_BYTES, K), (len(moved) + 1) // 2
    counts, places = np.empty(pairs, np.intp), np.empty((pairs, TOGETHER), np.intp)
    factors = np.empty((pairs, TOGETHER, 2), K.dtype)
    tile = np.empty((TOGETHER + 1) * lanes, K.dtype)
    aligned = lanes - np.intp(tile.ctypes.data % PANEL_BYTES) // K.itemsize
    for first in range(0, len(slots), TOGETHER):
        height = min(TOGETHER, len(slots) - first)
        for k in range(pairs):
            counts[k] = 0
            for m in range(height):
                a, b = change[first + m, k], change[first + m, len(moved) - 1 - k]
                factors[k, counts[k], 0], factors[k, counts[k], 1] = a, b
                places[k, counts[k]] = aligned + m * lanes
                counts[k] += (a != 0) | (b != 0)
        for at in range(start * lanes, stop * lanes, lanes):
            for m in range(height):  # copied, or they would share a few cache sets
                source = slots[first + m] * K.shape[1] + at
                store(tile, aligned + m * lanes, load_panel(K, source))
                for lane in range(0, lanes, lanes_in(VECTOR_BYTES, K)):
                    prefetch(K, source + PANELS_AHEAD * lanes + lane)
            for k in range(pairs):
                one, other = k * K.shape[1] + at, (len(moved) - 1 - k) * K.shape[1] + at
                for lane in range(0, lanes * (counts[k] > 0), lanes_in(CHAIN_BYTES, K)):
                    u, v = (
                        load_chain(moved, one + lane),
                        load_chain(moved, other + lane),
                    )
                    for m in range(counts[k]):
                        values = load_chain(tile, places[k, m] + lane)
                        u = fma(values, factors[k, m, 0], u)
                        v = fma(values, factors[k, m, 1], v)
                    store(moved, one + lane, u)
                    store(moved, other + lane, v)
