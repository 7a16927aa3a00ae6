"""Block coordinate descent on the dual, for large forms that couple a row's outputs.

Where such a loss has kinks, Newton's method needs dozens of steps to find the free
multipliers, each with several unknowns for every row. Minimising over one row at a
time finds them for far less (Shalev-Shwartz and Zhang, 2013):

    αᵢ ← argmin tᵢ·a + fᵢ(a) + qᵢ‖a − αᵢ‖²/2,   then b ← b + σ(Eᵀα − h) after each pass

What converges slowly are trades between neighbours, which hardly reach other rows. So
each pass draws new blocks of neighbours, and sweeps over one many times before all rows
learn of its moves. The equalities are held by an augmented Lagrangian. Slow sweeps and
passes get Nesterov's momentum, with restarts (O'Donoghue and Candès, 2015).

The run ends when the violation is within tol, and is stalled once a halving of it costs
more than PATIENCE Newton steps would, or as many products if the loss is smooth.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from time import monotonic

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution, Status
from fenchelsvm.duality.multiclass import RowTerms
from fenchelsvm.duality.multiclass_maps import room_for
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.terms import DualFunction, SeparableSum
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.simd import PANEL_BYTES, aligned
from fenchelsvm.kernels.threads import in_slices, raise_if_abandoned
from fenchelsvm.solvers.newton.equalities import balancing_offsets, feasible
from fenchelsvm.solvers.newton.memory import WORKSPACE
from fenchelsvm.solvers.newton.neighbours import voronoi_cells
from fenchelsvm.solvers.newton.proposals import rebalanced
from fenchelsvm.solvers.newton.sweeps import (
    descent_for,
    gather_square,
    pass_on,
    run_ahead,
)
from fenchelsvm.solvers.newton.system import product

FEW_ENTRIES = 1500  # Newton's method is quick on these
LOW_RANK = 1e-3  # and where eigenvalues fall below this, for its preconditioner
PENALTY = 0.05  # on the equalities, relative to the curvature of a point
PER_MEAN = 2.0  # or to the mean kernel value, by which w can stand in for an offset
BLOCK, LARGEST = 128, 384  # rows of a usual block, and at most
BLOCK_GAIN = 0.1  # a block's sweeps end at this part of the top residual of all rows
GREED = 0.4  # a block is left out if its violation is below this part of the largest
ROUND_GAIN = 0.1  # a round ends at this part of the violation that it began with
PLAIN_PASSES, MAX_PASSES = 5, 100  # of a round, before momentum begins and in all
FEW_OTHERS = 4  # rows of other terms, such as a penalty on the bias
SINGLE_GAIN = 1e-5  # of the violation, after which float32 has drifted as far
MARGIN = 0.7  # rounds aim below tol, to leave room for their own rounding
READ_NS, MOVE_NS = 0.1, 0.015  # of a stored kernel value, and of each output it serves
VISIT_NS, BLOCK_NS = 15, 1e5  # of each output of a row, and of the calls for a block
PATIENCE = 15  # the Newton steps that the work since the last halving may be worth


def suits_rounds(form: DualForm) -> bool:
    loss = form.terms.summands[0]
    if not isinstance(loss, RowTerms) or isinstance(form.points, Features):
        return False
    is_alone = len(form) - len(loss) <= FEW_OTHERS * form.outputs
    if not (is_alone and loss.outputs == form.outputs and len(form) > FEW_ENTRIES):
        return False
    if not loss.is_smooth:
        return True
    spectrum = np.linalg.eigvalsh(_sample(form.points, len(loss.labels)))
    return bool(np.median(spectrum) > LOW_RANK * spectrum.mean())


def _sample(points: Gram, rows: int) -> Array:
    """The kernel matrix of a few of the first `rows`."""
    some = points.take(np.random.default_rng(0).permutation(rows)[:64])
    return some.block(some)


class Rounds:
    """One run, steered in float32. It stalls when Newton's method looks cheaper."""

    def __init__(self, form: DualForm, stop: Stop, start: Solution | None) -> None:
        loss, *others = form.terms.summands
        assert isinstance(loss, RowTerms)
        self.loss, self.own_rows, self.others = loss, len(loss.labels), others
        self.form, self.stop, self.points = form, stop, form.points.single()
        row_map, self.data = loss.row_map
        self.descend, self.rng = descent_for(row_map), np.random.default_rng(0)
        alpha = form.terms.project(start.alpha if start else np.zeros(len(form)))
        self.alpha = form.columns(alpha).copy()
        self.scores = form.columns(form.scores(alpha)).copy()
        lengths = np.square(form.E).sum(axis=1)
        curvature = form.diagonal / form.lam
        mean = 2 * np.triu(_sample(form.points, self.own_rows), 1).mean() / form.lam
        if loss.is_smooth:
            mean += form.outputs / loss.weights.sum()  # what a strong ridge leaves
        firmness = max(PENALTY * curvature.mean(), PER_MEAN * mean)
        self.penalty = firmness / (lengths.mean() or 1.0)
        self.q = np.maximum(
            curvature + self.penalty * lengths, 1e-12 * curvature.max() + 1e-100
        )
        self.offsets = self._penalty_slope()
        if len(form.h) and (start is not None or form.terms.has_constraints):
            self.offsets = self._fitted_offsets()
        width, itemsize = self.points.padded, np.dtype(self.points.dtype).itemsize
        size = min(int(WORKSPACE) // itemsize, (len(self.alpha) + LARGEST) * width)
        self.buffer = aligned(max(size, 16 * width), self.points.dtype)
        self.square = aligned(LARGEST**2, self.points.dtype)
        self.kept: _Rows | None = None
        self.steps, self.work = 0, 0.0

    def run(self) -> Solution:
        halved = checked = np.inf
        status: Status | None = None
        everyone = np.arange(len(self.alpha))
        while status is None:
            distances, violation = self._violations(
                everyone, self.form.terms, self.scores
            )
            if violation <= max(
                MARGIN * self.stop.tol, SINGLE_GAIN * min(checked, 1.0)
            ):
                before, checked = checked, self._recheck()
                if checked <= self.stop.tol:
                    return self._solution()
                status, halved = "stalled" if checked > before / 2 else None, np.inf
                continue
            if violation < halved / 2:
                halved, self.work = violation, 0.0
            patience = self._patience(distances)
            if not (violation < np.inf and self.work < patience):
                status = "stalled"
            status = status or self._round(distances, violation, patience)
        self.alpha = self.form.columns(self._solution().alpha)
        return replace(
            self._solution(status), alpha=feasible(self.form, self._balanced())
        )

    def _solution(self, status: Status = "optimal") -> Solution:
        alpha = self.form.terms.project(self.alpha.flatten())
        return Solution(alpha, self.offsets.flatten(), status=status, steps=self.steps)

    def _penalty_slope(self) -> Array:
        """The slope of the penalty on the equalities."""
        form = self.form
        return self.penalty * (form.E.T @ self.alpha - form.h.reshape(-1, form.outputs))

    def _fitted_offsets(self) -> Array:
        """The offsets at which the best moves of all rows keep the equalities.

        Left to the multipliers, a constraint on the sum of each row's decisions would
        first be met by interpolation, which is slow to undo.
        """
        form, q = self.form, self.q.repeat(self.form.outputs)
        respond = partial(form.terms.respond, centre=self.alpha.ravel(), q=q)
        found = balancing_offsets(form, respond, self.scores.ravel(), 1 / q)[0]
        return found.reshape(-1, form.outputs)

    def _violations(
        self, rows: Index, terms: DualFunction, scores: Array
    ) -> tuple[Array, float]:
        """Those of some rows, and the largest of them and of the equalities."""
        form, t = self.form, scores + self.form.E[rows] @ self.offsets
        found = terms.distances(self.alpha[rows].ravel(), t.ravel())
        found = 2 / form.scale * form.columns(found).max(axis=1)
        slope = 2 / form.scale * np.abs(self._penalty_slope()).max(initial=0.0)
        return found, float(np.maximum(found.max(), slope))

    def _balanced(self) -> Array:
        """α with the equalities restored on its free entries."""
        form, alpha = self.form, self.alpha.ravel()
        t = (self.scores + form.E @ self.offsets).ravel()
        H = form.terms.respond(t, alpha, self.q.repeat(form.outputs))[1]
        return rebalanced(form, alpha, H)

    def _recheck(self) -> float:
        """Go on from balanced multipliers and float64 scores; returns the violation."""
        self.alpha = self.form.columns(self._balanced())
        checked = assess(self.form, self._solution())
        self.scores = self.form.columns(checked.scores).copy()
        return checked.violation

    def _patience(self, distances: Array) -> float:
        """A Newton step takes a factorisation, or some hundreds of products."""
        size, rows = float(np.count_nonzero(self.alpha[distances > 0])), len(distances)
        if self.form.terms.is_smooth:
            entry_ns = self.points.entry_ns + MOVE_NS * self.form.outputs
            return PATIENCE * (rows**2 * entry_ns + VISIT_NS * len(self.form) + 1e6)
        products = 300 * rows**2 * (self.form.points.entry_ns + 1)
        return PATIENCE * (min(size**2 * (20 + size / 50), products) + 1e7)

    def _round(
        self, distances: Array, violation: float, patience: float
    ) -> Status | None:
        """Passes over a working set, after which all scores are brought up to date.

        The rows that violate at all are the free ones, and those that should be.
        """
        form, old, is_needed = self.form, self.alpha.copy(), distances > 0
        is_needed[0] = is_needed[self.own_rows :] = True
        rows = np.flatnonzero(is_needed)
        if self.kept is None or not self.kept.serves(rows, len(old)):
            self.kept = _Rows(self.points.take(rows), rows, self.buffer, form.outputs)
        kept, own, run = self.kept, self.kept.rows[self.kept.rows < self.own_rows], 0
        past = np.zeros((2, old.size)), np.zeros(kept.moved.size, kept.moved.dtype)
        goal = max(ROUND_GAIN * violation, MARGIN * self.stop.tol)
        loss, distances, residual = self.loss.take(own), distances[own], form.scale
        for passes in range(MAX_PASSES):
            active = int(np.count_nonzero(distances))
            if status := self.stop.check(self.steps, violation, active, self._solution):
                return status
            urgency = distances / (GREED * distances.max() or 1.0)
            if (
                passes >= PLAIN_PASSES
            ):  # it can leave the domain, so such rows must move
                before, slope = self.alpha[own], self._penalty_slope()
                run = run_ahead(self.alpha.ravel(), kept.moved.ravel(), past, run)
                self.offsets += self._penalty_slope() - slope
                urgency[(self.alpha[own] != before).any(axis=1)] = 1.0
            enough = BLOCK_GAIN * min(residual, violation * form.scale / 2)
            residual = self._pass(kept, urgency, enough)
            beside = self._move_others(kept) if self.others else 0.0
            self.offsets += self._penalty_slope()
            self.steps += 1
            scores = self.scores[own] + kept.moved.T[: len(own)]
            distances, violation = self._violations(own, loss, scores)
            violation = max(violation, 2 * beside / form.scale)
            if not violation > goal or self.work > 2 * patience:
                break
            if not kept.serves(own[distances > 0], len(old)):
                break
        self.scores[kept.rows] += kept.moved.T[: len(kept.rows)]
        kept.moved[:] = 0.0
        if len(rest := np.delete(np.arange(len(old)), kept.rows)):
            change, targets = (self.alpha - old)[kept.rows], self.points.take(rest)
            self.scores[rest] += product(targets, kept.points, change) / form.lam
            self.work += len(rest) * len(rows) * (self.points.entry_ns + 1)
        return None

    def _pass(self, kept: _Rows, urgency: Array, goal: float) -> float:
        """Visit the blocks in which an urgency reaches 1; returns the top residual."""
        form, room, largest = self.form, room_for(self.form.outputs), 0.0
        places = np.flatnonzero(urgency)
        problem = form.E, float(self.penalty), float(form.lam), self.q, room
        point = self.alpha, self.scores, kept.moved, self.offsets
        for cell in voronoi_cells(kept.points.take(places), BLOCK, LARGEST, self.rng):
            raise_if_abandoned()
            own = np.sort(places[cell])
            if not (urgency[own] >= 1).any() or monotonic() >= self.stop.deadline:
                continue
            K, shuffle = kept.square(own, self.square), self.rng.permutation(len(own))
            change = np.empty((len(own), form.outputs), K.dtype)
            block = kept.rows[own], own, K, shuffle
            top, visits = self.descend(self.data, problem, point, block, goal, change)
            self.work += kept.pass_on(own, change) + K.size * self.points.entry_ns
            self.work += visits * form.outputs * VISIT_NS + BLOCK_NS
            largest = max(largest, top)
        return largest

    def _move_others(self, kept: _Rows) -> float:
        """One proximal gradient step on the other terms; returns their top residual."""
        form, rest = self.form, np.arange(self.own_rows, len(self.alpha))
        places = np.searchsorted(kept.rows, rest)
        t = self.scores[rest] + kept.moved.T[places] + form.E[rest] @ self.offsets
        q, old = len(rest) * self.q[rest].repeat(form.outputs), self.alpha[rest].ravel()
        new = SeparableSum(self.others).respond(t.ravel(), old, q)[0]
        self.alpha[rest], change = (each.reshape(t.shape) for each in (new, new - old))
        self.offsets += self.penalty * form.E[rest].T @ change
        kept.pass_on(places, (change / form.lam).astype(kept.moved.dtype))
        return float(np.abs(q * (new - old)).max())


class _Rows:
    """Rows of a working set's kernel matrix, computed as they are needed.

    `moved` is the transposed change of the set's scores. Once the buffer is full, its
    last `chunk` rows serve one caller after another.
    """

    def __init__(self, points: Gram, rows: Index, buffer: Array, outputs: int) -> None:
        self.points, self.rows, width = points, rows, points.padded
        self.values = buffer[: len(buffer) // width * width].reshape(-1, width)
        self.moved = aligned(outputs * width, buffer.dtype).reshape(outputs, width)
        self.moved[:] = 0.0
        self.chunk = min(LARGEST, len(self.values) // 2)
        self.slots, self.count, self.work = np.full(len(rows), -1), 0, 0.0

    def serves(self, rows: Index, total: int) -> bool:
        """Whether to keep the set: it is, until its idle rows have cost a new one."""
        wasted = self.work * (1 - len(rows) / len(self.rows))
        is_cheaper = wasted < len(rows) * total * self.points.entry_ns
        return is_cheaper and bool(np.isin(rows, self.rows).all())

    def square(self, places: Index, buffer: Array) -> Array:
        """The kernel matrix of some of the points, in rows of whole panels."""
        if (slots := self.slots[places]).min() < 0:
            some = self.points.take(places)
            return some.padded_block(some, buffer)
        out = buffer[: len(places) * -(-len(places) // 64) * 64].reshape(
            len(places), -1
        )
        gather_square(self.values, slots, places, out)
        return out

    def pass_on(self, places: Index, change: Array) -> float:
        """Add the effect of some rows' changes of α/λ to `moved`; returns the work."""
        movers, width, work = np.flatnonzero(change.any(axis=1)), len(self.rows), 0.0
        for first in range(0, len(movers), self.chunk):
            some = movers[first : first + self.chunk]
            (slots, fresh), factors = self._held(places[some]), change[some]
            cost = width * (len(some) * READ_NS + np.count_nonzero(factors) * MOVE_NS)
            fill = partial(pass_on, self.values, slots, factors, self.moved)
            in_slices(fill, self.moved[0].nbytes // PANEL_BYTES, cost)
            work += cost + width * fresh * self.points.entry_ns
        self.work += work
        return work

    def _held(self, places: Index) -> tuple[Index, int]:
        """The slots of some rows until the next call, and how many were computed."""
        slots, first = self.slots[places], self.count
        if len(new := places[slots < 0]):
            self.points.take(new).padded_block(self.points, self.values[first:].ravel())
            slots[slots < 0] = first + np.arange(len(new))
            self.count = min(first + len(new), len(self.values) - self.chunk)
            self.slots[new[: self.count - first]] = np.arange(first, self.count)
        return slots, len(new)
