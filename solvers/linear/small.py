"""Scalar terms on few explicit features, where the interpreter would take the time.

Each output is a problem of its own. It takes some sweeps of dual coordinate descent, if
those may be enough, and else Newton's method in one compiled call. All outputs share
the preparation and the check.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.extended import WithCoordinates
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Matrix, dense
from fenchelsvm.kernels.rows import rows_of
from fenchelsvm.solvers.linear import descent
from fenchelsvm.solvers.linear.dense_newton import newton
from fenchelsvm.solvers.linear.sweeps import sweeps
from fenchelsvm.solvers.newton.proposals import Proposal
from fenchelsvm.solvers.stages import Method

LONGEST_SPARSE_STEP_NS = 100_000  # beyond it, a working set of columns does better
SMOOTH_STEPS, STEPS, MOST_STEPS = 6, 25, 200
LONGEST_SWEEPS_NS = 2e6  # without Newton's method to turn to
DAMPING = 1e-11  # of what has no ridge, as a share of its first curvature
CALLS_NS = 50_000  # of the sweeps of one output; to prepare them takes twice that
GOALS = 0.3, 0.01  # of tol, in turn
SPARSE_GOAL = 1e-3  # of that, so that w can be put on its kinks


def solve_small(
    form: DualForm,
    stop: Stop,
    start: Solution | None,
    large: Method,
    may_sweep: bool = True,
) -> Solution | None:
    """None if the form is of another kind. `large` takes the outputs that are hard."""
    if stop.detailed or stop.max_steps < math.inf:
        return None
    if not isinstance(form.terms, ScalarTerms):
        return None
    small = _Small(form, stop, start)
    if form.outputs == 1 and small.newton_ns == math.inf:
        return None
    with np.errstate(all="ignore"):
        return small.run(large, may_sweep)


class _Small:
    """`tables`, `alpha` and `x`, which holds w and the offsets, are by output."""

    def __init__(self, form: DualForm, stop: Stop, start: Solution | None) -> None:
        assert isinstance(form.points, Features) and isinstance(form.terms, ScalarTerms)
        self.form, self.stop, self.start = form, stop, start
        self.features, self.terms = form.points, form.terms
        self.width = form.points.width
        self.on_w, self.steps = isinstance(form.points, WithCoordinates), 0
        step_ns = descent.compiled_step_ns(form, len(form.E))
        self.newton_ns = step_ns * (SMOOTH_STEPS if self.terms.is_smooth else STEPS)
        is_wide = self.on_w and step_ns > LONGEST_SPARSE_STEP_NS
        if is_wide or (step_ns < math.inf and self._matrix is None):
            self.newton_ns = math.inf

    def _by_output(self, flat: Array) -> Array:
        shape = -1, self.form.outputs, *flat.shape[1:]
        return np.array(flat.reshape(shape).swapaxes(0, 1), order="C")

    def run(self, large: Method, may_sweep: bool) -> Solution:
        form, start = self.form, self.start
        self.tables, self.h = map(self._by_output, (self.terms.table, form.h))
        self.alpha = np.zeros((form.outputs, len(form.E)))
        self.x = np.zeros((form.outputs, self.width + form.E.shape[1]))
        if start is not None:
            if (known := assess(form, start)).violation <= self.stop.tol:
                return Solution(start.alpha, known.offsets, known.weights)
            w = known.weights if start.weights is None else start.weights
            self.alpha = self._by_output(self.terms.project(start.alpha))
            self.x = self._by_output(np.append(w, known.offsets))  # type: ignore[arg-type]
        sweeps_ns = self._visit_ns * len(form.E) * descent.EASY_SWEEPS
        may_sweep &= sweeps_ns + CALLS_NS * (1 + 2 / form.outputs) < self.newton_ns
        left = [*range(form.outputs)]
        for share in GOALS:
            goal, swept = share * self.stop.tol * form.scale, False
            for k in left.copy():
                if status := self.stop.check(self.steps, 1.0, len(form), self._point):
                    return replace(self._point(), status=status)
                if may_sweep and self._sweep(k, goal):
                    swept = True
                    continue
                may_sweep = False  # the others are alike
                if self._newton(k, goal):
                    continue
                if form.outputs == 1 or not self._take_large(k, large):
                    return self._given_up(large)
                left.remove(k)
            found = self._balanced() if swept else self._point()
            if self.on_w:
                idle = GeneralizedHessian(np.zeros(len(form)))
                found = Proposal(form, found, idle).solution
            found = self._amid(found) if form.outputs > 1 else found
            if assess(form, found).violation <= self.stop.tol:
                return found
        return self._given_up(large)

    def _given_up(self, large: Method) -> Solution:
        """The point may have run off. Several outputs are left to fits of their own."""
        if self.form.outputs == 1:
            return large(self.form, self.stop, self.start)
        if status := self.stop.check(self.steps, 1.0, len(self.form), self._point):
            return replace(self._point(), status=status)
        self.alpha[:] = self.x[:] = 0.0
        return replace(self._point(), status="stalled")

    def _point(self) -> Solution:
        alpha, x = self.terms.project(self.alpha.T.ravel()), self.x.T
        w, offsets = x[: self.width].flatten(), x[self.width :].flatten()
        return Solution(alpha, offsets, w, steps=self.steps)

    def _amid(self, found: Solution) -> Solution:
        """Each bias in the middle of its interval, as the check puts a single one."""
        form, is_on = self.form, self.form.E.any(axis=1)
        if form.E.shape[1] != 1 or self.terms.is_smooth:
            return found
        t, ends = assess(form, found).decisions, self.terms.decisions(found.alpha)
        low, high = (form.columns(end - t)[is_on] / form.E[is_on] for end in ends)
        shifts = (low.max(axis=0) + high.min(axis=0)) / 2
        shifts[~np.isfinite(shifts)] = 0.0
        return replace(found, offsets=found.offsets + shifts)

    def _take_large(self, k: int, large: Method) -> bool:
        own = ScalarTerms(self.tables[k])
        form = replace(self.form, terms=own, h=self.h[k], outputs=1, losses=None)
        w, offsets = np.split(self.x[k], [self.width])
        start = Solution(own.project(self.alpha[k]), offsets, w)
        found = large(form, self.stop, start if self.alpha[k].any() else None)
        checked, self.steps = assess(form, found), self.steps + found.steps
        self.alpha[k] = found.alpha
        self.x[k] = np.append(checked.weights, checked.offsets)  # type: ignore[arg-type]
        return checked.violation <= self.stop.tol

    @property
    def _data(self) -> Features:
        """The rows that pick no coordinate."""
        return self.features.base if self.on_w else self.features  # type: ignore[attr-defined]

    @cached_property
    def _matrix(self) -> Matrix:
        return self._data.stored()

    @cached_property
    def _visit_ns(self) -> float:
        suits = not (self.on_w or self.terms.is_curved or self._matrix is None)
        each = descent.VISIT_NS + 1.5 * self.features.row_ns
        return each if suits and self.form.lam else math.inf

    @cached_property
    def _sweeping(self) -> tuple[Any, ...]:
        form, matrix = self.form, self._matrix
        curvatures, _, firmness = descent.step_sizes(form)
        layout = rows_of(matrix), matrix.shape[0], np.array(form.E, order="C")
        return *layout, self._by_output(curvatures), firmness

    def _sweep(self, k: int, goal: float) -> bool:
        """Whether a sweep of all terms met the goal before the budget was spent."""
        rows, stored, E, curvatures, firmness = self._sweeping
        form, alpha, random = self.form, self.alpha[k], np.ones(1, np.uint64)
        problem = rows, stored, self.tables[k], E, curvatures[k], 1 / form.lam, firmness
        w, offsets = self.x[k, : self.width], self.x[k, self.width :]
        alpha[:] = self._lowest[k] if not alpha.any() else alpha
        w[:] = self.features.adjoint(alpha) / form.lam if alpha.any() else 0.0
        point = alpha, w, offsets, alpha @ E - self.h[k]
        least = 3 * descent.EASY_SWEEPS * len(E) * self._visit_ns
        left = min(self.newton_ns, max(LONGEST_SWEEPS_NS, least)) / self._visit_ns
        patience = descent.SMOOTH_PATIENCE if self.terms.is_smooth else descent.PATIENCE
        margin = error = math.inf
        while left > 0:
            order = np.arange(len(E))
            limits = max(margin, descent.WIDEN * error), patience, goal, 1.0
            count, error, margin, made, _ = sweeps(
                problem, point, order, random, limits
            )
            if not goal < error < math.inf:
                return error <= goal
            limits = margin, patience, max(goal, descent.RECHECK * error), left
            *_, margin, more, rounds = sweeps(
                problem, point, order[:count], random, limits
            )
            left, self.steps = left - made - more, self.steps + 1 + rounds
        return False

    @cached_property
    def _lowest(self) -> Array:
        return self._by_output(self.terms.project(np.zeros(len(self.form))))

    def _balanced(self) -> Solution:
        """The point, with the equalities restored by the free terms."""
        if (E := self.form.E).size:
            low, high = self.terms.decisions(self._point().alpha)
            is_free = self._by_output(high - low < 1e-6 * self.form.scale)
            give = is_free / self._sweeping[3]
            gram = np.einsum("kj,jp,jq->kpq", give, E, E)
            gram += np.eye(E.shape[1]) * (1e-15 * gram + 1e-300)
            shifts = np.linalg.solve(gram, (self.h - self.alpha @ E)[..., None])
            self.alpha += give * np.nan_to_num(shifts[..., 0] @ E.T)
        return self._point()

    @cached_property
    def _dense(self) -> tuple[Any, ...]:
        """D, the ridges, the first q, and room to work in."""
        form, terms, rows = self.form, self.terms, len(self.form.E)
        D = np.zeros((rows, self.x.shape[1]))
        F, data = self._matrix, self._data
        D[: F.shape[0], : self.width], D[:, self.width :] = dense(F), form.E
        sizes = self._by_output(terms.magnitudes(form.scale))
        q = form.scale / np.where(sizes > 0, sizes, 1.0)
        squares = (1 / q[0]) @ np.square(D) + 1e-100
        if self.on_w:
            coordinates = self.features.coordinates  # type: ignore[attr-defined]
            D[np.arange(len(data), rows), coordinates] = 1.0
            q[:, len(data) :] = (
                1 / np.maximum(squares, 1e-12 * squares.max())[coordinates]
            )
        q *= self._by_output(terms.has_kinks) * (1.0 if self.start is None else 0.01)
        ridges = np.where(np.arange(len(squares)) < self.width, form.lam, 0.0)
        vectors = np.array([squares, np.where(ridges > 0, 0.0, DAMPING * squares)])
        matrices = np.zeros((2, len(squares), len(squares)))
        return (
            D,
            ridges,
            q,
            (np.zeros((6, rows)), vectors, matrices, np.arange(rows + 1)),
        )

    def _newton(self, k: int, goal: float) -> bool:
        if self.newton_ns == math.inf:
            return False
        D, ridges, q, work = self._dense
        problem = D, self.tables[k], ridges, np.append(np.zeros(self.width), self.h[k])
        point = self.alpha[k].copy(), self.x[k].copy(), q[k].copy()
        steps = newton(problem, point, work, goal * SPARSE_GOAL**self.on_w, MOST_STEPS)
        self.steps += abs(steps)
        if steps > 0:
            self.alpha[k], self.x[k] = point[:2]
        return steps > 0
