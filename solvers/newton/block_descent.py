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
from fenchelsvm.duality.multiclass_maps import room_for
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.terms import DualFunction
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.simd import aligned
from fenchelsvm.kernels.threads import raise_if_abandoned
from fenchelsvm.solvers.newton.equalities import balancing_offsets, feasible
from fenchelsvm.solvers.newton.kept_rows import MOVE_NS, KeptRows
from fenchelsvm.solvers.newton.memory import WORKSPACE
from fenchelsvm.solvers.newton.proposals import rebalanced
from fenchelsvm.solvers.newton.sweeps import (
    descent_for,
    run_ahead,
)
from fenchelsvm.solvers.newton.system import product
from fenchelsvm.solvers.newton.units import LARGEST, Units

FEW_ENTRIES = 500  # Newton's method is quick on these, and has less to compile
LOW_RANK = 2.0  # over outputs^1.5; a median eigenvalue below this share of the mean
PENALTY = 0.05  # on the equalities, relative to the curvature of a point
PER_MEAN = 2.0  # or to the mean kernel value, by which w can stand in for an offset
BLOCK_GAIN = 0.1  # a block's sweeps end at this part of the top residual of all rows
GREED = 0.4  # a block is left out if its violation is below this part of the largest
ROUND_GAIN = 0.1  # a round ends at this part of the violation that it began with
PLAIN_PASSES, MAX_PASSES = 5, 100  # of a round, before momentum begins and in all
SINGLE_GAIN = 1e-5  # of the violation, after which float32 has drifted as far
MARGIN = 0.7  # rounds aim below tol, to leave room for their own rounding
VISIT_NS, BLOCK_NS = 15, 1e5  # of an output in a visit, and of the calls for a block
PASS_NS = 3e5  # of the calls for a pass
PATIENCE = 15  # the Newton steps that the work since the last halving may be worth


def suits_rounds(form: DualForm) -> bool:
    """Not a smooth loss under a kernel of low rank, which a model of it serves."""
    if isinstance(form.points, Features) or len(form) <= FEW_ENTRIES:
        return False
    if (units := Units.of(form)) is None:
        return False
    if not form.terms.is_smooth or units.span > 1:  # no preconditioner knows spans
        return True
    spectrum = np.linalg.eigvalsh(units.sample())
    return bool(np.median(spectrum) * form.outputs**1.5 > LOW_RANK * spectrum.mean())


class Rounds:
    """One run, steered in float32. It stalls when Newton's method looks cheaper."""

    def __init__(self, form: DualForm, stop: Stop, start: Solution | None) -> None:
        units = Units.of(form)
        assert units is not None
        self.form, self.stop, self.points = form, stop, form.points.single()
        self.units, loss = units, units.loss
        row_map, data = loss.row_map
        self.data = data, units.table, units.sources, units.spans, loss.outputs
        self.descend, self.rng = descent_for(row_map), np.random.default_rng(0)
        alpha = form.terms.project(start.alpha if start else np.zeros(len(form)))
        self.alpha = self._by_point(alpha).copy()
        self.scores = self._by_point(form.scores(alpha)).copy()
        lengths = np.square(form.E).sum(axis=1)
        curvature = form.diagonal / form.lam
        mean = 2 * np.triu(units.sample(), 1).mean() / form.lam
        if loss.is_smooth:
            mean += loss.outputs / loss.weights.sum()  # what a strong ridge leaves
        firmness = max(PENALTY * curvature.mean(), PER_MEAN * mean)
        self.penalty = firmness / (lengths.mean() or 1.0)
        q = np.maximum(
            curvature + self.penalty * lengths, 1e-12 * curvature.max() + 1e-100
        )
        self.everyone = np.arange(len(q))
        self.q = units.evened(self.everyone, q)
        self.offsets = self._penalty_slope()
        if len(form.h) and (start is not None or form.terms.has_constraints):
            self.offsets = self._fitted_offsets()
        width, itemsize = self.points.padded, np.dtype(self.points.dtype).itemsize
        size = min(int(WORKSPACE) // itemsize, (len(self.alpha) + LARGEST) * width)
        self.buffer = aligned(max(size, 16 * width), self.points.dtype)
        self.square = aligned(units.largest**2, self.points.dtype)
        self.kept: KeptRows | None = None
        self.steps, self.work, self.aim = 0, 0.0, MARGIN * stop.tol

    def run(self) -> Solution:
        halved = checked = np.inf
        status: Status | None = None
        while status is None:
            distances, violation = self._violations(
                self.everyone, self.form.terms, self.scores
            )
            if violation <= max(self.aim, SINGLE_GAIN * min(checked, 1.0)):
                before, checked = checked, self._recheck()
                if checked <= self.stop.tol:
                    return self._solution()
                status, halved = "stalled" if checked > before / 2 else None, np.inf
                if violation <= self.aim:  # balancing the equalities has undone it
                    self.aim /= 5
                continue
            if violation < halved / 2:
                halved, self.work = violation, 0.0
            patience = self._patience(distances)
            if not (violation < np.inf and self.work < patience):
                status = "stalled"
            status = status or self._round(distances, violation, patience)
        self.alpha = self._by_point(self._solution().alpha)
        return replace(
            self._solution(status), alpha=feasible(self.form, self._balanced())
        )

    def _by_point(self, flat: Array) -> Array:
        return flat.reshape(-1, self.form.outputs)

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
        found = (
            2 / form.scale * self.units.evened(rows, self._by_point(found).max(axis=1))
        )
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
        self.alpha = self._by_point(self._balanced())
        checked = assess(self.form, self._solution())
        self.scores = self._by_point(checked.scores).copy()
        return checked.violation

    def _patience(self, distances: Array) -> float:
        """A Newton step takes a factorisation, or some hundreds of products."""
        size, rows = float(np.count_nonzero(self.alpha[distances > 0])), len(distances)
        if self.form.terms.is_smooth and self.units.span == 1:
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
        form, old, units = self.form, self.alpha.copy(), self.units
        # One unit at least, for the offsets' sake.
        rows = np.flatnonzero((distances > 0) | (self.everyone < units.spans[0]))
        if self.kept is None or not self.kept.serves(rows, len(old)):
            self.kept = KeptRows(self.points.take(rows), rows, self.buffer, units)
        kept, own, run = self.kept, self.kept.rows, 0
        past = np.zeros((2, old.size)), np.zeros(kept.moved.size, kept.moved.dtype)
        goal = max(ROUND_GAIN * violation, self.aim)
        terms, distances, residual = units.terms(own), distances[own], form.scale
        for passes in range(MAX_PASSES):
            active = int(np.count_nonzero(distances))
            if status := self.stop.check(self.steps, violation, active, self._solution):
                return status
            urgency = distances / (GREED * distances.max() or 1.0)
            if passes >= PLAIN_PASSES:
                before, slope = self.alpha[own], self._penalty_slope()
                run = run_ahead(self.alpha.ravel(), kept.moved.ravel(), past, run)
                self.offsets += self._penalty_slope() - slope
                is_moved = (self.alpha[own] != before).any(axis=1)
                urgency[units.evened(own, is_moved)] = (
                    1.0  # it may have left its domain
                )
            enough = BLOCK_GAIN * min(residual, violation * form.scale / 2)
            residual = self._pass(kept, urgency, enough)
            self.offsets += self._penalty_slope()
            self.steps, self.work = self.steps + 1, self.work + PASS_NS
            scores = self.scores[own] + kept.moved.T[: len(own)]
            distances, violation = self._violations(own, terms, scores)
            if not violation > goal or self.work > 2 * patience:
                break
            if not kept.serves(own[distances > 0], len(old)):
                break
        self.scores[kept.rows] += kept.moved.T[: len(kept.rows)]
        kept.moved[:] = 0.0
        if len(rest := np.delete(np.arange(len(old)), kept.rows)):
            change, targets = (self.alpha - old)[kept.rows], self.points.take(rest)
            self.scores[rest] += (
                product(targets, kept.points, form.columns(change.ravel())).reshape(
                    len(rest), -1
                )
                / form.lam
            )
            self.work += len(rest) * len(rows) * (self.points.entry_ns + 1)
        return None

    def _pass(self, kept: KeptRows, urgency: Array, goal: float) -> float:
        """Visit the blocks in which an urgency reaches 1; returns the top residual."""
        form, units, largest = self.form, self.units, 0.0
        if not len(places := np.flatnonzero(urgency)):
            return largest
        room = room_for(units.loss.outputs)
        problem = form.E, float(self.penalty), float(form.lam), self.q, room
        point = self.alpha, self.scores, kept.moved, self.offsets
        for cell in units.blocks(kept.points.take(places), kept.rows[places], self.rng):
            raise_if_abandoned()
            own = places[cell]
            if not (urgency[own] >= 1).any() or monotonic() >= self.stop.deadline:
                continue
            rows, K = kept.rows[own], kept.square(own, self.square)
            heads = np.flatnonzero(units.spans[rows])
            block = rows, own, K, heads, self.rng.permutation(len(heads))
            change = np.empty((len(own), form.outputs), K.dtype)
            top, visits = self.descend(self.data, problem, point, block, goal, change)
            self.work += kept.pass_on(own, change) + K.size * self.points.entry_ns
            self.work += visits * (units.loss.outputs + 8) * VISIT_NS + BLOCK_NS
            largest = max(largest, top)
        return largest
