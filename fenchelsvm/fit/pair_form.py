"""Several pairs of classes as one dual form, which is solved and certified."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fenchelsvm.duality.bounds import ROUNDING, PrimalDualPoint
from fenchelsvm.duality.lower import lower
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.vertex import move_all_to_ends
from fenchelsvm.fit.certificate import Certificate, certify
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.feature_space import FeatureSpace, plain_sample
from fenchelsvm.fit.training import Trainer
from fenchelsvm.fit.voting import pairs_of
from fenchelsvm.kernels.block_diagonal import BlockDiagonalPoints, KernelRows, Scratch
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.solvers.smo.batch import solve_batch

SMALL_PAIR = 600  # rows; Newton's method or a linear one may suit a larger pair
WORTH_COPYING_NS = 6.0  # saved on a value within a class, which must repay its copying
AIM = 0.7  # of tol
TIGHTENINGS = 2  # of the aim, where a strong ridge or a margin makes its unit smaller
SMALLEST_MARGIN = 1e-6  # below it, 1 − ρ would lose too many digits


class Task:
    """What all the pairs of a fit share. `classes` has the two ranks of each pair."""

    def __init__(
        self, trainer: Trainer, data: Data, space: FeatureSpace, start: Array | None
    ) -> None:
        self.trainer, self.data, self.space = trainer, data, space
        self.start, self.scratch, self.sizes = start, Scratch(), np.bincount(data.y)
        self.classes = np.array(pairs_of(len(self.sizes))).T
        self.diagonal = space.points.diagonal()
        self.by_class = data.y.argsort(kind="stable")
        self.starts = self.sizes.cumsum() - self.sizes


@dataclass(frozen=True, eq=False)
class Solved:
    """`alpha` and `decisions` belong in `cells`, and the other arrays to `numbers`.

    Without a `certificate`, the multipliers are only a start.
    """

    numbers: Index
    cells: tuple[Index, Index]
    alpha: Array
    steps: Index
    certificate: Certificate | None = None
    decisions: Array | None = None
    values: tuple[Any, ...] = ()
    """The bias, ρ, λ and ‖w‖²."""


class Pairs:
    """Some pairs as one form, whose terms are the rows of one class after another.

    A `state` has the rows α and Qα/λ. A pair has one group of terms with a fixed sum,
    or under a ν budget one for each class. Group k begins at `edges[k]`.
    """

    def __init__(self, task: Task, numbers: Index) -> None:
        self.task, self.numbers = task, numbers
        self.classes = task.classes[numbers].ravel()
        self.sizes = sizes = task.sizes[self.classes]
        self.cuts = np.concatenate([[0], sizes.cumsum()])
        rows = task.by_class[_ranges(task.starts[self.classes], sizes)]
        side = np.arange(len(sizes)).repeat(sizes)
        self.owner, self.starts = side >> 1, self.cuts[:-1:2]
        self.cells = rows, self.classes[side ^ 1]
        whole = task.space.points, task.diagonal
        self.points = BlockDiagonalPoints(*whole, rows, self.owner)
        sample = plain_sample(task.data).take(rows, self.points)
        is_convex = task.space.is_convex
        sample = replace(sample, y=2.0 * (side & 1) - 1, is_convex=is_convex)
        self.form = lower(task.trainer.dual, sample).form
        self.terms: Any = self.form.terms
        self.each = 1 + len(task.trainer.dual.primal.margins)
        self.group = side if self.each == 2 else self.owner
        self.labels, self.edges = self.group % self.each, self.cuts[:: 3 - self.each]
        self.shares = np.add.reduceat(sample.weights, self.starts) / sample.total_weight
        self.unit = 1.0

    @property
    def suit_smo(self) -> bool:
        """Whether they have a free bias, and a feasible α is easily found."""
        form, terms = self.form, self.terms
        if not isinstance(terms, ScalarTerms) or form.points is not self.points:
            return False
        if len(form.h) != self.each or terms.is_curved or terms.has_constraints:
            return False
        if len(form) > SMALL_PAIR * len(self.numbers) and terms.is_dense:
            return False
        if not (form.is_convex or np.isfinite(terms.upper - terms.lower).all()):
            return False
        if form.groups is None or not np.array_equal(form.groups.labels, self.labels):
            return False
        return bool(terms.lower.max() <= 0 <= terms.upper.min())

    @cached_property
    def totals(self) -> Array:
        """Those of the groups. A budget is in proportion to the weight of its rows."""
        assert self.form.groups is not None
        return np.outer(self.shares, self.form.groups.totals).ravel()

    def _sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.edges[:-1])

    def first_state(self) -> Array:
        """Terms that lean the wrong way shrink, and then some go to their bounds."""
        state, start = np.zeros((2, len(self.owner))), self.task.start
        if start is None and not self.totals.any():
            return state
        alpha, terms, group = state[0], self.terms, self.group
        alpha[:] = 0.0 if start is None else terms.project(start[self.cells])
        missing = self.totals - self._sums(alpha)
        missing *= abs(missing) > 8 * ROUNDING * self._sums(abs(alpha))
        way = np.sign(missing)[group]
        leaning = (-way * alpha).clip(0)
        most = self._sums(leaning)
        given = np.minimum(abs(missing), most)
        alpha += way * leaning * (given / (most + (most == 0)))[group]
        rest = (abs(missing) - given)[group]
        ends = np.where(way > 0, terms.upper, terms.lower)
        room = np.minimum(abs(ends - alpha), rest)
        before = room.cumsum() - room
        due = rest - (before - before[self.edges[group]])
        moved = np.where(due >= abs(ends - alpha), ends, alpha + way * due)
        np.copyto(alpha, moved, where=(due > 0) & (rest > 0))
        return state

    def solve(self, state: Array, first: int, last: int) -> Index:
        """Bring the `state` of some pairs to the optimum; returns their steps."""
        task, lam = self.task, self.form.lam
        runs, cuts = slice(2 * first, 2 * last), self.cuts[2 * first : 2 * last + 1]
        own, classes = slice(cuts[0], cuts[-1]), self.classes[runs]
        sizes = task.sizes * (np.bincount(classes, None, len(task.sizes)) > 0)
        points = task.by_class[_ranges(task.starts, sizes)]
        places = _ranges((sizes.cumsum() - sizes)[classes], self.sizes[runs])
        columns = task.space.points.take(points)
        if columns.entry_ns * (1 - 2 / len(sizes)) >= WORTH_COPYING_NS:
            columns, order = columns.as_columns()
            places = order[places]
        given = columns, places, cuts - cuts[0]
        rows, monitor = KernelRows(*given, task.scratch), task.trainer.monitor
        terms, alpha = ScalarTerms(self.terms.table[own]), state[0, own]
        labels, groups = self.labels[own], slice(self.each * first, self.each * last)
        edges = np.append(self.edges[groups], cuts[-1]) - cuts[0]
        gap = AIM * monitor.tol**0.5 if self.form.is_convex else np.inf
        aims = np.full(last - first, tol := monitor.tol * self.unit)
        steps = np.zeros(last - first, np.intp)
        for _ in range(TIGHTENINGS + 1):
            goal = lam, (AIM * aims, gap), lambda: monitor.interruption
            steps += solve_batch(rows, terms, labels, alpha, *goal)
            state[1, own] = rows.times(alpha) / lam
            if self.each == 1:
                break
            violation, _, offsets = self._settled(terms, alpha, state[1, own], edges)
            is_reached = violation <= aims
            aims = tol * np.minimum(self._margins(offsets), 1).clip(SMALLEST_MARGIN)
            if not (is_reached & (violation > aims)).any():
                break
        # An optimal vertex is preferred, since it puts the bias amid its interval.
        totals, vertex = self.totals[groups], alpha.copy()
        if move_all_to_ends(terms.table, labels, edges, totals, vertex):
            scores = rows.times(vertex) / lam
            is_optimal = self._settled(terms, vertex, scores, edges)[0] <= AIM * aims
            is_optimal = is_optimal.repeat(rows.sizes)
            np.copyto(state[:, own], (vertex, scores), where=is_optimal)
        return steps

    @np.errstate(invalid="ignore")
    def _settled(
        self, terms: ScalarTerms, alpha: Array, scores: Array, edges: Index
    ) -> tuple[Array, Array, Array]:
        """Each pair's max b⁻ − min b⁺, each group's bias, and the rows b and ρ."""
        assert self.form.groups is not None
        low, high = terms.decisions(alpha)
        top = np.maximum.reduceat(low - scores, edges[:-1])
        bottom = np.minimum.reduceat(high - scores, edges[:-1])
        biases, offsets = (top + bottom) / 2, np.zeros((2, len(top) // self.each))
        offsets[: self.each] = self.form.groups.offsets(biases.reshape(-1, self.each).T)
        return (top - bottom).reshape(-1, self.each).max(axis=1), biases, offsets

    def _margins(self, offsets: Array) -> Array:
        margins = self.task.trainer.margins(offsets[1])
        return margins if self.form.is_convex else abs(margins)

    @np.errstate(invalid="ignore", divide="ignore")
    def certified(self, state: Array, steps: Index) -> tuple[Solved, Array]:
        """The pairs, with a certificate if they all pass; and which of them may."""
        form, space, trainer = self.form, self.task.space, self.task.trainer
        tol, (alpha, scores) = trainer.monitor.tol, state
        violation, biases, offsets = self._settled(
            self.terms, alpha, scores, self.edges
        )
        shifts, margins = biases[self.group], self._margins(offsets)
        assert form.losses is not None
        losses = form.losses(scores + shifts, np.inf) + alpha * shifts
        values = losses, self.terms.values(alpha), alpha * scores, abs(alpha)
        loss, conjugate, square, size = (
            np.add.reduceat(v, self.starts) for v in values
        )
        dual, errors = -conjugate - square / 2, abs(self._sums(alpha) - self.totals)
        passes = np.isfinite(loss + dual) & (margins > SMALLEST_MARGIN)
        passes &= errors.reshape(-1, self.each).max(axis=1) <= 16 * ROUNDING * size
        if form.is_convex:
            passes &= loss + square / 2 - dual <= tol**0.5 * abs(dual)
        if any(map(trainer.dual.is_bound_on_margin, trainer.dual.multipliers)):
            passes &= offsets[1] >= 0
        # An explicit w is rounded otherwise than these scores are.
        longest = float(abs(form.diagonal).max())
        blur = 4 * ROUNDING * longest / form.lam if space.is_explicit else 0.0
        passes &= violation + blur * size <= tol * np.minimum(margins, 1)
        found = Solved(self.numbers, self.cells, alpha, steps)
        if not passes.all():
            return found, passes
        # Where α meets the equalities, the form at fixed biases has the same bounds.
        fixed = replace(form, E=shifts[:, None], h=np.array([biases @ self.totals]))
        worst = max(float((violation / margins).max()), 0.0)
        point = PrimalDualPoint(fixed, alpha, scores, np.ones(1), None, worst, 0.0)
        whole = certify(point, tol)
        if not (whole.meets(tol) if form.is_convex else whole.violation <= tol):
            if 0 < worst < whole.violation < np.inf:
                self.unit = min(self.unit, worst / whole.violation)
            return found, ~passes
        left, reach = float(abs(biases) @ errors), longest**0.5
        if space.centre is not None:
            reach += float(np.linalg.norm(space.centre))
        spread = float(abs(violation).max()) / 2 + whole.distance * reach
        whole = replace(
            whole,
            dual=whole.dual - left,
            gap=whole.gap + left,
            bias_distance=spread if self.each == 1 else np.inf,
        )
        own = *offsets, form.lam, np.maximum(square / form.lam, 0)
        decisions = scores + offsets[0, self.owner]
        found = replace(found, certificate=whole, decisions=decisions, values=own)
        return found, passes


def _ranges(starts: Index, sizes: Index) -> Index:
    """range(start, start + size) for each, one after another."""
    ends = sizes.cumsum()
    return np.arange(ends[-1]) + (starts + sizes - ends).repeat(sizes)
