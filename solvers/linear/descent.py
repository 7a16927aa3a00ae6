"""Dual coordinate descent, for as long as it promises to beat Newton's method.

    αⱼ ← argmin tⱼ·a + fⱼ(a) + qⱼ(a − αⱼ)²/2,   w ← w + Δαⱼ·Fⱼ/λ

Here tⱼ is the decision of row j, and qⱼ is about ‖Fⱼ‖²/λ. An augmented Lagrangian holds
the equalities, and terms that rest on a bound are dropped until the next sweep of all.
The run ends when the violation is within tol, and hands over when the rest, at the
recent rate, would cost more than Newton's method. Work is counted, never timed.

C.-J. Hsieh, K.-W. Chang, C.-J. Lin, S. S. Keerthi and S. Sundararajan, ICML (2008).
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fenchelsvm.duality.feasible_dual import offset_summands
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.multiclass import MarginTerms
from fenchelsvm.duality.optimality import assess, violation_at
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.table import EPS, QUADRATIC
from fenchelsvm.duality.terms import GeneralizedHessian, SeparableSum
from fenchelsvm.kernels.extended import WithCoordinates
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.kernels.rows import rows_of
from fenchelsvm.solvers.linear.class_sweeps import class_sweeps
from fenchelsvm.solvers.linear.extrapolation import Extrapolation
from fenchelsvm.solvers.linear.plans import plans
from fenchelsvm.solvers.linear.row_space import row_space_ns
from fenchelsvm.solvers.linear.sweeps import sweeps
from fenchelsvm.solvers.newton.costs import Costs
from fenchelsvm.solvers.newton.proposals import rebalanced

FIRMNESS = 0.05  # of the equalities' penalty, over the curvature that Q gives a term
OVERSHOOT = 1.6  # takes the many terms of tall data to their bounds in fewer sweeps
SMOOTH_OVERSHOOT = 1.2  # speeds up the slow directions, as in over-relaxation
PATIENCE = 0.6  # typical errors by which a term must be from moving to be dropped
SMOOTH_PATIENCE = 0.15  # a smooth term that was dropped too early does little harm
WIDEN = 0.03  # a sweep of all terms keeps those within this share of its last error
GOAL = 0.5  # of tol, which bounds twice the error
SETTLED = 0.05  # below this error, one uneventful sweep of all terms is the last
RECHECK = 0.05  # all terms are swept again when the error has fallen by this factor
DIVERGED = 1e4  # a rise of the error by this factor ends the sweeps
UNBALANCED = 0.02  # the relative error in the equalities that Newton may start from
EASY_SWEEPS = 10  # even an easy problem needs these
SLOW_SWEEPS, SMOOTHING_SWEEPS = 12, 3  # before the first extrapolation, and between two
SLOW_OVERSHOOT = 1.4  # from then on
VISIT_NS, CURVED_VISIT_NS = 10, 250  # beside the row itself
SHORTEST_NS, LONGEST_NS = 2e5, 4e7  # of a call of the compiled loop
STEP_NS, STEP_TERM_NS = 250_000, 80  # of a Newton step, beside its linear system
AFRESH_TERM_NS, AFRESH_PRODUCTS = 400, 20  # of all its steps on all terms
AFRESH_WIDTH = 150  # at which it takes twice as many steps
FEW_TERMS = 2000  # a Newton step on these costs little more than its calls
ROW_NS, ADD_NS = 20, 0.12  # of a term in a compiled step, and of a multiply-add


def suits_descent(form: DualForm) -> bool:
    """Kinks do. Smooth losses do on wide data, or on few rows if some come to rest."""
    terms, features = form.terms, form.points
    assert isinstance(features, Features)
    if not (isinstance(terms, ScalarTerms) and form.outputs == 1 and form.lam > 0):
        return form.lam > 0 and _class_terms(form) is not None
    if not terms.is_smooth or terms.has_constraints:
        return True
    gram_ns = min((plan.cost_ns for plan in plans(form) if plan.rows), default=math.inf)
    sweeps_ns = EASY_SWEEPS * len(form) * _visit_ns(form)
    if gram_ns + STEP_NS <= sweeps_ns:
        return False
    if not terms.is_dense:
        return True
    # Under a curved loss, tiny multipliers settle slowly, and none is ever dropped.
    # Rows undo each other's steps unless they are few, or share few of their columns.
    most = 2 if features.row_entries < features.width else 0.6
    is_wide = len(features) <= most * features.width
    return is_wide and not terms.is_curved and gram_ns > sweeps_ns


def descend(form: DualForm, stop: Stop, start: Solution | None) -> Solution | None:
    """None if the sweeps have led nowhere; "stalled" hands over to Newton."""
    assert isinstance(form.points, Features)
    if (matrix := form.points.stored()) is None:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        kind = _Descent if form.outputs == 1 else _ClassDescent
        return kind(form, matrix, stop, start).run()


def _class_terms(form: DualForm) -> tuple[MarginTerms, Array] | None:
    """A joint hinge loss, and the table of the scalar terms after it."""
    first, *others = (
        form.terms.parts if isinstance(form.terms, SeparableSum) else [form.terms]
    )
    scalars = [part for part in others if isinstance(part, ScalarTerms)]
    is_plain = form.outputs > 1 and len(scalars) == len(others)
    if not (isinstance(first, MarginTerms) and is_plain):
        return None
    return first, ScalarTerms.joined(
        scalars or [ScalarTerms.quadratic(np.zeros(0))]
    ).table


def _visit_ns(form: DualForm) -> float:
    assert isinstance(form.points, Features)
    is_curved = isinstance(form.terms, ScalarTerms) and form.terms.is_curved
    own = CURVED_VISIT_NS if is_curved else VISIT_NS
    return (own + 1.5 * form.points.row_ns) * min(form.outputs, 3)


def compiled_step_ns(form: DualForm, rows: int) -> float:
    """Of `dense_newton` on some rows; infinite if an interpreted step does as well."""
    assert isinstance(form.points, Features)
    terms, order = form.terms, form.points.width + form.E.shape[1]
    if not isinstance(terms, ScalarTerms) or terms.has_constraints:
        return math.inf
    each = (
        ROW_NS + CURVED_VISIT_NS * terms.is_curved + ADD_NS * order * (3 + order / 20)
    )
    step_ns = rows * each + ADD_NS * order**3 / 6
    most = STEP_NS + (0 if terms.is_smooth else min(STEP_TERM_NS * rows, 3 * STEP_NS))
    return step_ns if step_ns < most else math.inf


def _newton_ns(form: DualForm, active: int) -> float:
    """The cost of a solve by Newton's method, if this many terms may be curved."""
    assert isinstance(form.points, Features)
    size, entries = (
        form.points.width * form.outputs + len(form.h),
        active * min(form.outputs, 3),
    )
    costs = Costs(form.points, size, entries, active, form.outputs, form.outputs == 1)
    if form.terms.is_smooth:
        steps, iterations, count = 8.0, 20, len(form)
    else:
        steps, iterations, count = 20 + entries**0.5 / 3, 150, active
        count = count if form.outputs == 1 else len(form)
    system = min(costs.direct, iterations * costs.product)
    step_ns = STEP_NS + count * (STEP_TERM_NS + form.points.row_ns) + system
    if form.outputs == 1 and not form.terms.is_smooth:
        step_ns = min(step_ns, compiled_step_ns(form, min(2 * count, len(form))))
    return min(steps * step_ns, row_space_ns(form))


def _afresh_ns(form: DualForm) -> float:
    """The cost of Newton's method without a start, if it can hold most terms still."""
    if not can_shrink(form):
        return math.inf
    assert isinstance(form.points, Features)
    passes = AFRESH_TERM_NS + AFRESH_PRODUCTS * form.points.row_ns
    passes = len(form) * (passes + form.points.outer_ns)
    steps = _newton_ns(form, FEW_TERMS // 2)
    return (passes + steps) * (1 + form.points.width / AFRESH_WIDTH)


def can_shrink(form: DualForm) -> bool:
    """Held terms add a constant to w, which must not be one that has exact zeros."""
    terms = form.terms
    plain = isinstance(terms, ScalarTerms) and form.outputs == 1 and form.lam > 0
    large = len(form) > FEW_TERMS and not isinstance(form.points, WithCoordinates)
    return plain and large and not terms.is_smooth


def step_sizes(form: DualForm) -> tuple[Array, Array, Array]:
    """The curvatures for the steps, the part of them that the equalities' penalty has
    in each row, and its firmness.

    The rest lies below the truth, so that steps go a little beyond the minimum. The
    penalty is never overshot: that would make the offsets swing ever wider.
    """
    assert isinstance(form.points, Features)
    curvatures, squares = form.diagonal / form.lam, np.square(form.E)
    typical = float(curvatures.mean()) or 1 / form.lam
    firmness = (
        FIRMNESS * typical / (np.einsum("jp->p", squares) / len(squares) + 1e-300)
    )
    penalty = np.einsum("jp,p->j", squares, firmness) + 1e-12 * typical
    if not isinstance(form.terms, ScalarTerms):
        return curvatures + penalty, penalty, firmness
    curvatures = curvatures.repeat(form.outputs)
    if form.terms.is_smooth:
        own = form.terms.table[:, :, QUADRATIC].min(axis=1)
        eased = (curvatures + own) / SMOOTH_OVERSHOOT - own
        curvatures = np.maximum(eased, curvatures / 2)
    elif len(squares) > 4 * form.points.width:
        curvatures /= OVERSHOOT
    return curvatures + penalty.repeat(form.outputs), penalty, firmness


class _Mark(NamedTuple):
    spent: float
    error: float
    newton_ns: float


class _Descent:
    loop = staticmethod(sweeps)

    def __init__(
        self, form: DualForm, matrix: Matrix, stop: Stop, start: Solution | None
    ) -> None:
        assert isinstance(form.points, Features)
        self.form, self.stop = form, stop
        self.curvatures, penalty, firmness = step_sizes(form)
        E = np.array(form.E, order="C")
        self.patience = SMOOTH_PATIENCE if form.terms.is_smooth else PATIENCE
        layout = rows_of(matrix), matrix.shape[0], self._terms(), E
        self.problem = *layout, self.curvatures, 1 / form.lam, firmness
        self.alpha = form.terms.project(start.alpha if start else np.zeros(len(form)))
        w = form.points.adjoint(form.columns(self.alpha)) / form.lam
        self.w = np.ascontiguousarray(w.T)
        self.offsets = np.zeros(len(form.h))
        if start is not None:
            scores = form.points.forward(w).ravel()
            self.offsets += violation_at(form, self.alpha, scores, start.offsets)[1]
        self.active, self.random = np.arange(len(E)), np.ones(1, np.uint64)
        self.goal = GOAL * stop.tol * form.scale
        self.margin = self.error = self.whole_error = math.inf
        self.steps, self.visit_ns, self.spent = 0, _visit_ns(form), 0.0
        self.is_settled, self.afresh_ns = False, _afresh_ns(form)
        self.marks: list[_Mark] = []
        self.extrapolation = Extrapolation(form, firmness)
        self.may_extrapolate = Extrapolation.suits(form)
        self.slow_curvatures = np.minimum(
            self.curvatures, form.diagonal / form.lam / SLOW_OVERSHOOT + penalty
        )

    def _terms(self) -> Any:
        """The terms as the compiled loop reads them."""
        assert isinstance(self.form.terms, ScalarTerms)
        return self.form.terms.table

    def _take_all(self) -> None:
        self.active = np.arange(len(self.form.E))

    def _free(self, alpha: Array) -> GeneralizedHessian:
        """How readily each multiplier gives way; only free ones do."""
        form = self.form
        assert isinstance(form.terms, ScalarTerms)
        low, high = form.terms.take(self.active).decisions(alpha[self.active])
        give, free = np.zeros(len(form)), self.active[high - low < 1e-6 * form.scale]
        give[free] = 1 / self.curvatures[free]
        return GeneralizedHessian(give)

    def run(self) -> Solution | None:
        is_whole, least = True, math.inf
        while True:
            violation = 2 * min(self.error / self.form.scale, 1e100)
            status = self.stop.check(
                self.steps, violation, len(self.active), self._solution
            )
            if status:
                return replace(self._solution(), status=status)
            self._sweep(is_whole)
            least = min(least, self.error + self.form.scale)
            if not self.error + self.margin < DIVERGED * least:
                return None
            if (is_whole or self.is_settled) and self.error <= self.goal:
                found = self._solution()
                if assess(self.form, found).violation <= self.stop.tol:
                    return found
                self.goal /= 2 if is_whole else 1
            is_crawling = self._is_crawling()
            if self._is_hopeless():
                return None
            if is_crawling and (is_whole or self.whole_error < 3 * self.error):
                return self._for_newton()
            is_idle = self.margin == 0  # no term moved
            is_whole = is_crawling or is_idle or self.error <= self._next_recheck

    def _for_newton(self) -> Solution | None:
        """Far from meeting the equalities, the point is worse than no start at all."""
        form, found = self.form, self._solution()
        excess = np.abs(form.totals(found.alpha) - form.h)
        is_near = (excess <= UNBALANCED * (offset_summands(form, found.alpha))).all()
        return replace(found, status="stalled") if is_near else None

    @property
    def _next_recheck(self) -> float:
        near_goal = RECHECK * self.whole_error < 10 * self.goal
        return self.goal if near_goal or self.is_settled else RECHECK * self.whole_error

    def _sweep(self, is_whole: bool) -> None:
        """One sweep of all terms, or some of the active ones."""
        work = min(max(self.spent / 4, SHORTEST_NS), LONGEST_NS)
        if self.may_extrapolate and self.steps >= SLOW_SWEEPS and not is_whole:
            self.curvatures[:] = self.slow_curvatures
            self.extrapolation.step(self.alpha, self.w, self.offsets, self.excess)
            least = SHORTEST_NS + 5 * len(self.w)
            work = max(SMOOTHING_SWEEPS * len(self.active) * self.visit_ns, least)
        is_watched = self.stop.detailed and self.steps * self.form.outputs < 1000
        left = (self.stop.max_steps - self.steps) * len(self.active)
        visits = 1.0 if is_whole or is_watched else min(work / self.visit_ns, left)
        goal = self.goal if is_whole else self._next_recheck
        if is_whole:
            self._take_all()
            self.margin = max(self.margin, WIDEN * self.whole_error)
        excess = self.form.totals(self.alpha) - self.form.h if is_whole else self.excess
        self.excess: Array = excess
        before, columns = self.error, self.form.columns
        count, self.error, self.margin, made, rounds = self.loop(
            self.problem,
            (columns(self.alpha), self.w, columns(self.offsets), columns(excess)),
            self.active,
            self.random,
            (self.margin, self.patience, goal, max(float(visits), 1.0)),
        )
        self.active, self.steps = self.active[:count], self.steps + rounds
        self.spent += made * self.visit_ns + 10_000
        if is_whole:
            self.is_settled = self.error <= before <= SETTLED * self.form.scale
            self.whole_error = self.error

    def _solution(self) -> Solution:
        """The present point, with the equalities restored by the free terms."""
        form, alpha = self.form, self.form.terms.project(self.alpha)
        if len(form.h):
            alpha = rebalanced(form, alpha, self._free(alpha))
            alpha[np.abs(alpha) <= 8 * EPS * np.abs(self.alpha)] = 0.0  # it cancelled
        return Solution(alpha, self.offsets.copy(), steps=self.steps)

    def _is_crawling(self) -> bool:
        """Whether the rest, at the recent pace, costs more than Newton's method.

        Sweeps also pay while they drop terms, which makes that method cheaper.
        """
        if self.spent < 2 * STEP_NS:
            return False
        now = _Mark(self.spent, self.error, _newton_ns(self.form, len(self.active)))
        then = self._earlier(now)
        self.marks.append(now)
        if now.spent > 10 * now.newton_ns:
            return True
        if then is None or now.spent < now.newton_ns / 4 or now.error <= self.goal:
            return False
        work = now.spent - then.spent
        rate = math.log(max(then.error, self.goal) / now.error) / work
        is_slow = math.log(now.error / self.goal) > rate * now.newton_ns
        return is_slow and then.newton_ns - now.newton_ns < work

    def _is_hopeless(self) -> bool:
        """Whether terms are dropped so slowly that it is better to start afresh."""
        if not self.marks or self.spent < self.afresh_ns / 6:
            return False
        now, then = self.marks[-1], self._earlier(self.marks[-1]) or self.marks[0]
        if now.newton_ns < self.afresh_ns or now.error <= SETTLED * self.form.scale:
            return False
        left = (self.afresh_ns - now.spent / 2) / (now.spent - then.spent + 1)
        pace = math.log(then.newton_ns / now.newton_ns)
        return left < 0 or pace * left < math.log(4 * now.newton_ns / self.afresh_ns)

    def _earlier(self, now: _Mark) -> _Mark | None:
        return next((m for m in self.marks[::-1] if m.spent <= now.spent * 0.6), None)


class _ClassDescent(_Descent):
    """For a joint hinge loss."""

    loop = staticmethod(class_sweeps)

    def _terms(self) -> Any:
        found, rows = _class_terms(self.form), len(self.form.E)
        assert found is not None
        self.counts = np.full(rows, self.form.outputs)
        classes = np.tile(np.arange(self.form.outputs, dtype=np.int32), (rows, 1))
        return found[0].labels, *found[0].box, found[1], classes, self.counts

    def _take_all(self) -> None:
        super()._take_all()
        self.counts[:] = self.form.outputs

    def _free(self, alpha: Array) -> GeneralizedHessian:
        form = self.form
        assert isinstance(form.points, Features)
        t = form.points.forward(self.w.T).ravel() + form.lift(self.offsets)
        return form.terms.respond(t, alpha, self.curvatures.repeat(form.outputs))[1]
