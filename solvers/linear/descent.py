"""Dual coordinate descent, for as long as it promises to beat Newton's method.

Work is counted in estimated nanoseconds, never read from a clock, so that a fit
takes the same course every time.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fenchelsvm.ir.form import DualForm, Solution, Status
from fenchelsvm.ir.optimality import Assessment, assess
from fenchelsvm.ir.scalar import ScalarTerms
from fenchelsvm.ir.stop import Stop
from fenchelsvm.ir.terms import Curvature
from fenchelsvm.kernels.features import Features, WithCoordinates
from fenchelsvm.kernels.matrices import Array, Index, Matrix
from fenchelsvm.kernels.rows import rows_of
from fenchelsvm.solvers.linear.shrinking import room_to_move
from fenchelsvm.solvers.linear.sweeps import sweeps
from fenchelsvm.solvers.newton.hessian import Hessian
from fenchelsvm.solvers.newton.multipliers import _rebalanced as rebalanced

FIRMNESS = 0.05  # of the equalities' penalty, over the curvature that Q gives a term
PATIENCE = 1.5  # mean errors by which a term must be from moving to be dropped
RECHECK = 0.01
VISIT_NS, CURVED_VISIT_NS = 25, 250  # beside the row itself
SHORTEST_NS, LONGEST_NS = 3e5, 4e7  # of a call of the compiled loop
STEP_NS, STEP_TERM_NS = 300_000, 60  # of a Newton step, beside its linear system


def descend(form: DualForm, stop: Stop, start: Solution | None) -> Solution | None:
    """None if the form does not suit; the status "stalled" hands over to Newton."""
    terms, features = form.terms, form.points
    assert isinstance(features, Features)
    suits = isinstance(terms, ScalarTerms) and form.outputs == 1 and form.lam > 0
    if not suits or isinstance(features, WithCoordinates):
        return None
    if terms.is_smooth and _newton_is_quick(form):
        return None
    matrix = features.stored()
    if matrix is None:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        return _Descent(form, matrix, stop, start).run()


def _visit_ns(form: DualForm) -> float:
    assert isinstance(form.terms, ScalarTerms) and isinstance(form.points, Features)
    own = CURVED_VISIT_NS if form.terms.is_curved else VISIT_NS
    return own + 2 * form.points.row_ns


def _newton_ns(form: DualForm, active: Index) -> float:
    """The cost of a solve by Newton's method, if these terms are the curved ones."""
    assert isinstance(form.points, Features)
    bend = np.zeros(len(form))
    bend[active] = 1.0
    ridge = np.empty(form.points.width + len(form.h))
    hessian = Hessian(form, form.points, Curvature(bend), ridge)
    steps, iterations = (8, 20) if form.terms.is_smooth else (20, 150)
    direct = min(hessian.factor_ns + hessian.normal_ns, hessian.woodbury_ns)
    system = min(direct, iterations * hessian.product_ns)
    count = len(form) if form.terms.is_smooth else len(active)
    return steps * (STEP_NS + count * (STEP_TERM_NS + form.points.row_ns) + system)


def _newton_is_quick(form: DualForm) -> bool:
    """Whether it costs less than the sweeps that even an easy problem needs."""
    assert isinstance(form.terms, ScalarTerms)
    if form.terms.is_curved and form.terms.is_dense:
        return True  # tiny multipliers settle slowly, and none is ever dropped
    return _newton_ns(form, np.arange(len(form))) < 40 * len(form) * _visit_ns(form)


class _Descent:
    def __init__(
        self, form: DualForm, matrix: Matrix, stop: Stop, start: Solution | None
    ) -> None:
        assert isinstance(form.terms, ScalarTerms) and isinstance(form.points, Features)
        self.form, self.features, self.stop = form, form.points, stop
        bends, E = form.diagonal / form.lam, np.array(form.E, order="C")
        typical = float(bends.mean()) or 1 / form.lam
        firmness = FIRMNESS * typical / (np.einsum("jp,jp->p", E, E) / len(E) + 1e-300)
        self.bends = bends + np.square(E) @ firmness + 1e-12 * typical
        layout = rows_of(matrix), matrix.shape[0], form.terms.table, E
        self.problem = *layout, self.bends, float(form.lam), firmness
        self.alpha = form.terms.project(start.alpha if start else np.zeros(len(form)))
        self.w = self.features.adjoint(self.alpha) / form.lam
        self.offsets, self.margin = np.zeros(len(form.h)), math.inf
        self.active, self.random = np.arange(len(form)), np.ones(1, np.uint64)
        self.steps, self.error, self.checked_at = 0, math.inf, math.inf
        self.visit_ns, self.spent = _visit_ns(form), 0.0
        self.trail: list[tuple[float, float]] = []
        if start is not None:
            self._resume(assess(form, replace(start, alpha=self.alpha, weights=None)))

    def run(self) -> Solution:
        goal, status = 0.4 * self.stop.tol * self.form.scale, None
        while status is None:
            status = self._watch()
            if status:
                break
            self._sweep(goal)
            if self.error <= goal or self.error < RECHECK * self.checked_at < math.inf:
                checked = assess(self.form, found := self._solution())
                if checked.violation <= self.stop.tol:
                    return found
                self._resume(checked)
                goal *= 0.7
            if not math.isfinite(self.error) or self._is_crawling(goal):
                status = "stalled"
        return replace(self._solution(), status=status)

    def _watch(self) -> Status | None:
        violation = 2 * min(self.error / self.form.scale, 1e100)
        return self.stop.check(self.steps, violation, len(self.active), self._solution)

    def _sweep(self, goal: float) -> None:
        work = min(max(self.spent / 4, SHORTEST_NS), LONGEST_NS)
        one_sweep = self.stop.detailed or self.stop.max_steps < math.inf
        visits = 1 if one_sweep and self.steps < 1000 else work / self.visit_ns
        excess = self.form.totals(self.alpha) - self.form.h
        count, self.error, self.margin, made, rounds = sweeps(
            self.problem,
            (self.alpha, self.w, self.offsets, excess),
            self.active,
            self.random,
            (self.margin, PATIENCE, goal, float(visits)),
        )
        self.active, self.steps = self.active[:count], self.steps + rounds
        self.spent += made * self.visit_ns + 20_000
        self.checked_at = min(self.checked_at, math.inf if self.trail else self.error)
        self.trail.append((self.spent, self.error))

    def _solution(self) -> Solution:
        """The present point, with the equalities restored by the free terms."""
        form, alpha, w = self.form, self.alpha.copy(), self.w.copy()
        if len(form.h):
            assert isinstance(form.terms, ScalarTerms)
            low, high = form.terms.take(self.active).decisions(alpha[self.active])
            give = np.zeros(len(form))
            free = self.active[high - low < 1e-6 * form.scale]
            give[free] = 1 / self.bends[free]
            alpha = rebalanced(form, alpha, Curvature(give))
        return Solution(alpha, self.offsets.copy(), steps=self.steps)

    def _resume(self, checked: Assessment) -> None:
        """Go on from a checked point, with every term that is near to moving."""
        assert checked.weights is not None
        if not self.steps:
            self.offsets = checked.offsets.copy()
        self.alpha, self.w = checked.alpha.copy(), checked.weights.copy()
        t = checked.scores + self.form.lift(self.offsets)
        self.error = self.checked_at = checked.violation * self.form.scale / 2
        self.margin = self.error
        self.active = np.flatnonzero(
            room_to_move(self.form, self.alpha, t) <= self.margin
        )
        self.spent += 100_000 + len(self.form) * self.visit_ns / 2

    def _is_crawling(self, goal: float) -> bool:
        """Whether the rest, at the recent pace, costs more than Newton's method."""
        if self.spent < 4 * STEP_NS:
            return False
        newton = _newton_ns(self.form, self.active)
        if self.spent < newton / 4:
            return False
        spent, error = next(p for p in self.trail if p[0] >= self.trail[-1][0] / 2)
        now = self.trail[-1][1]
        if now <= goal or spent == self.trail[-1][0]:
            return self.spent > 20 * newton
        rate = math.log(max(error, goal) / now) / (self.spent - spent)
        return math.log(now / goal) > rate * newton or self.spent > 20 * newton
