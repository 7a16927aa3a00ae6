"""Preconditioned L-BFGS, for smooth losses under a ridge.

    minimise  Σ_i loss_i(F_i·w + E_i·b) + hᵀb + λ‖w‖²/2

A step costs one product with F and one with Fᵀ; the line search needs none, and is
nearly exact. The method is therefore that of conjugate gradients on a quadratic, and
Newton's if the preconditioner is the Hessian (Nocedal and Wright, Numerical
Optimization). The preconditioner is the Gram matrix of a sample of rows, as in Falkon
(Rudi, Carratino and Rosasco, 2017), and is renewed whenever the steps have cost as much
as a better one would. It ends when the certificate's own violation is within tol.
"""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution, Status
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.linalg import two_loop
from fenchelsvm.solvers.linear.preconditioners import inverse, plans
from fenchelsvm.solvers.linear.smooth import SmoothLosses
from fenchelsvm.solvers.newton.equalities import feasible
from fenchelsvm.solvers.newton.line_search import search
from fenchelsvm.solvers.newton.proposals import rebalanced
from fenchelsvm.solvers.newton.space import Direction, OutOfTimeError

MEMORY = 10  # pairs, unless they would cost more than the products
STEP_NS, TERM_NS = 150_000, 30  # of a step, beside its products
FIRST_STEPS = 3  # the first preconditioner may cost this many; for a quadratic, all:
QUADRATIC_STEPS = 12
CHANGED = 0.15  # a relative change of the curvatures that outdates a preconditioner
FAST = 0.1  # a step that shrinks the gradient by this factor needs no better one
DAMPING, PATIENCE = 1e-10, 40


def step_ns(form: DualForm) -> float:
    assert isinstance(form.points, Features)
    products = 2 * form.points.row_ns * form.outputs**0.6
    return STEP_NS + len(form.points) * products + TERM_NS * len(form)


class QuasiNewton:
    """One run, on x = (w, b)."""

    def __init__(
        self, losses: SmoothLosses, stop: Stop, start: Solution | None
    ) -> None:
        self.losses, self.stop = losses, stop
        self.form = form = losses.form
        assert isinstance(form.points, Features)
        self.features, self.cut = form.points, form.points.width * form.outputs
        self.x = np.zeros(self.cut + len(form.h))
        if start is not None:
            checked = start.weights is None or start.offsets is None
            found = assess(form, start) if checked else start
            w = found.weights if start.weights is None else start.weights
            self.x = np.concatenate([np.ravel(w), found.offsets])  # type: ignore[arg-type]
        self.step_ns, self.plans = step_ns(form), plans(form)
        memory = np.clip(self.step_ns / len(self.x) / 6, 2, MEMORY)
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=int(memory))
        first = (QUADRATIC_STEPS if losses.is_quadratic else FIRST_STEPS) * self.step_ns
        self.rung = max(
            k for k, p in enumerate(self.plans) if p.cost_ns <= first or not k
        )
        if losses.is_quadratic and self.plans[self.rung - 1].rows == len(form.E):
            self.rung -= self.rung > 0  # rounding costs one more step, which is less
        self.bend, self.spent, self.steps = np.zeros(0), 0.0, 0

    def run(self) -> Solution:
        with np.errstate(all="ignore"):
            self.t = self._decisions(self.x)
            self.alpha, self.H = self.losses.respond(self.t)
            try:
                status = self._steps()
            except OutOfTimeError:
                status = "time_limit"
            found = replace(self._solution(), status=status, steps=self.steps)
            if status == "optimal":
                return found
            return replace(found, alpha=feasible(self.form, np.nan_to_num(found.alpha)))

    def _solution(self) -> Solution:
        alpha = rebalanced(self.form, self.alpha, self.H)
        return Solution(alpha, self.x[self.cut :], self.x[: self.cut])

    def _decisions(self, x: Array) -> Array:
        scores = self.features.forward(self.form.columns(x[: self.cut])).ravel()
        return scores + self.form.lift(x[self.cut :]) if len(self.form.h) else scores

    def _gradient(self) -> Array:
        form = self.form
        pull = self.features.adjoint(form.columns(self.alpha)).ravel()
        on_w = form.lam * self.x[: self.cut] - pull
        return np.concatenate([on_w, form.h - form.totals(self.alpha)])

    def _steps(self) -> Status:
        form, tol, gradient = self.form, self.stop.tol, self._gradient()
        # The violation is about max|F·gradient|/λ; a failed check corrects the factor.
        lengths = np.append(self.features.column_norms, np.linalg.norm(form.E, axis=0))
        effects = lengths.repeat(form.outputs) / len(form.E) ** 0.5
        factor, least, idle, before = 10 / (form.lam * form.scale), np.inf, 0, np.inf
        while idle < PATIENCE:
            size = float(np.linalg.norm(effects * gradient))
            violation = factor * size
            if not violation > tol:
                violation = assess(form, self._solution()).violation
                if not tol < violation < np.inf or not size:
                    return "optimal" if violation <= tol else "stalled"
                factor, idle = 1.5 * violation / size, idle + PATIENCE // 4
            idle += 1 if self.pairs.maxlen == len(self.pairs) else 2
            least, idle = (size, 0) if size < least / 2 else (least, idle)
            active = len(self.H.index)
            if status := self.stop.check(self.steps, violation, active, self._solution):
                return status
            self._renew(is_slow=size > FAST * before)
            change = self._advance(self._direction(gradient), gradient)
            if change is None:
                break
            last, gradient, before = gradient, self._gradient(), size
            if (bend := change @ (gradient - last)) > 0:
                self.pairs.append((change, gradient - last, bend))
            self.steps, self.spent = self.steps + 1, self.spent + self.step_ns
        return "stalled"

    def _renew(self, is_slow: bool) -> None:
        """The same preconditioner anew if it is outdated, and else the next better."""
        own, *better = self.plans[self.rung : self.rung + 2]
        if self.steps and self.spent < own.cost_ns:
            return
        bend = self.losses.bends(self.H, DAMPING)
        if self.steps:
            is_old = np.abs(bend - self.bend).sum() > CHANGED * bend.sum()
            if is_slow and better and self.spent >= better[0].cost_ns:
                self.rung += 1
            elif not (own.rows and (is_old or own.cost_ns < self.step_ns / 2)):
                return
        curvature = bend, self.losses.shared(bend)
        plan, deadline = self.plans[self.rung], self.stop.deadline
        self.inverse = inverse(self.form, plan, *curvature, deadline)
        self.bend, self.spent = bend, 0.0
        self.pairs.clear()

    def _direction(self, gradient: Array) -> Array:
        rescales = not self.plans[self.rung].rows
        return -two_loop(self.pairs, gradient, self.inverse, rescales)

    def _advance(self, direction: Array, gradient: Array) -> Array | None:
        """Search from the minimum of the quadratic model; returns the change of x."""
        move, w = self._decisions(direction), direction[: self.cut]
        slope, ridge = float(gradient @ direction), self.form.lam * float(w @ w)
        scale = min(-slope / (ridge + move @ self.H.times(move)), 1e3)
        direction, move = scale * direction, scale * move
        along = Direction(w, move, w, self.alpha, scale * slope, scale**2 * ridge)
        found = search(self.losses.respond, self.t, move, self.alpha, along)
        if found is None or not scale > 0:
            return None
        step, (self.alpha, self.H) = found
        self.x, self.t = self.x + step * direction, self.t + step * move
        return step * direction
