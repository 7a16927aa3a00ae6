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

from fenchelsvm.duality.form import Solution, Status
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.stop import OutOfTimeError, Stop
from fenchelsvm.duality.table import EPS
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.linalg import two_loop
from fenchelsvm.solvers.linear.plans import step_ns
from fenchelsvm.solvers.linear.preconditioners import Preconditioner
from fenchelsvm.solvers.linear.smooth import SmoothLosses
from fenchelsvm.solvers.newton.equalities import feasible
from fenchelsvm.solvers.newton.line_search import search
from fenchelsvm.solvers.newton.proposals import rebalanced
from fenchelsvm.solvers.newton.space import Direction

MEMORY = 10  # pairs, unless they would cost more than the products
FAST = 0.1  # a step that shrinks the gradient by this factor needs no better one
PATIENCE = 40  # steps in which the gradient must halve


class QuasiNewton:
    """One run, on x = (w, b). A step costs as if the rows were this `share` of all."""

    rival_ns = np.inf
    """It stalls if the steps that are left promise to cost more."""

    def __init__(
        self, losses: SmoothLosses, stop: Stop, start: Solution | None, share: float = 1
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
        self.inverse = Preconditioner(losses, step_ns(form) / share, stop.deadline)
        memory = np.clip(step_ns(form) / share / len(self.x) / 6, 2, MEMORY)
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=int(memory))
        self.steps = 0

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

    def _violation(self) -> float:
        return assess(self.form, self._solution()).violation

    def _decisions(self, x: Array) -> Array:
        scores = self.features.forward(self.form.columns(x[: self.cut])).ravel()
        return scores + self.form.lift(x[self.cut :]) if len(self.form.h) else scores

    def _gradient(self) -> Array:
        form, self.alpha_norm = self.form, float(np.linalg.norm(self.alpha))
        pull = self.features.steering_adjoint(form.columns(self.alpha)).ravel()
        on_w = form.lam * self.x[: self.cut] - pull
        return np.concatenate([on_w, form.h - form.totals(self.alpha)])

    def _steps(self) -> Status:
        form, tol, gradient = self.form, self.stop.tol, self._gradient()
        # The violation is about max|F·gradient|/λ; a failed check corrects the factor.
        lengths = np.append(self.features.column_norms, np.linalg.norm(form.E, axis=0))
        effects = lengths.repeat(form.outputs) / len(form.E) ** 0.5
        factor, least, idle, before = 10 / (form.lam * form.scale), np.inf, 0.0, np.inf
        noise = 8 * EPS * np.linalg.norm(effects * lengths.repeat(form.outputs))
        sizes: deque[float] = deque(maxlen=4)
        plans = len(self.inverse.plans)
        while idle < PATIENCE or self.inverse.improve():
            size = float(np.linalg.norm(effects * gradient))
            violation = factor * size
            is_noise = before / 2 < size < noise * self.alpha_norm
            if is_noise or not violation > tol:
                violation = self._violation()
                if not tol < violation < np.inf or not size:
                    return "optimal" if violation <= tol else "stalled"
                factor, idle = 1.5 * violation / size, idle + PATIENCE // 4
            if self.inverse.is_diagonal:
                idle += 1 if self.pairs.maxlen == len(self.pairs) else 2
            else:  # whatever took over would also need Newton's steps
                idle += 0.25 if len(self.pairs) > 1 else 1
            least, idle = (size, 0) if size < least / 2 else (least, idle)
            active = int(np.count_nonzero(self.H.diagonal != 0))
            if status := self.stop.check(self.steps, violation, active, self._solution):
                return status
            sizes.append(size)
            rate = np.log(sizes[0] / size) / (len(sizes) - 1)
            left = np.log(violation / tol) / rate if rate > 0 else np.inf
            if min(3 * self.steps, left) * self.inverse.step_ns > self.rival_ns:
                break
            is_new = self.inverse.renew(
                self.H, size > FAST * before, left, violation / tol
            )
            if len(self.inverse.plans) < plans:  # a better one gets a fresh start
                plans, least, idle = len(self.inverse.plans), np.inf, 0
            is_full = form.outputs == 1 or self.inverse.plans[0].joint
            if is_new and is_full and not self.inverse.is_diagonal:
                self.pairs.clear()  # otherwise only they know what it leaves out
            inverse = self.inverse.times, self.inverse.is_diagonal
            change = self._advance(-two_loop(self.pairs, gradient, *inverse), gradient)
            if change is None:
                break
            last, gradient, before = gradient, self._gradient(), size
            if (curvature := change @ (gradient - last)) > 0:
                self.pairs.append((change, gradient - last, curvature))
            self.steps += 1
        return "stalled"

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
