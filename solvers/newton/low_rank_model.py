"""A smooth loss under a kernel of low rank, whose rank grows for as long as it pays.

    Q/λ ≈ K = FᵀF + diag(m)

That is a linear model, in which the diagonal m softens each term as a proximal term
does. Its Hessian is factored, and then updated in the rows whose curvature has changed.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.newton.line_search import search
from fenchelsvm.solvers.newton.low_rank import (
    LowRank,
    distinct_outputs,
    low_rank_ns,
    max_rank,
)
from fenchelsvm.solvers.newton.space import Direction
from fenchelsvm.solvers.newton.system import READ_NS, KernelMatrix

FIRST_RANK, GROWTH = 64, 1.35
REFIT = 3.0  # the growth after which the curvature is found anew
SPREAD = 5.0  # the condition number, less 1, over the missed stiffness of a landmark
PRICE = 0.8  # of all the work on the model, over `low_rank_ns`
STALE, SLIGHT = 0.2, 0.1  # a row's stiffness s may change by STALE·(s + SLIGHT)
STEP_NS = 300  # of the terms' work in a step, for each entry
SETTLED, MAX_STEPS = 0.05, 30  # a fit ends at this relative change of α, or this step


class LowRankModel:
    """`q` is a slight proximal term, which keeps each α inside its domain."""

    def __init__(
        self, form: DualForm, matrix: KernelMatrix, q: Array, stop: Stop
    ) -> None:
        self.form, self.matrix, self.q, self.tol = form, matrix, q, stop.tol
        self.most, rows = (
            max_rank(matrix.points, distinct_outputs(form)),
            np.arange(len(form.E)),
        )
        self.kernel = LowRank(form, matrix.points, rows, self.most, stop.deadline)
        self.rank = -1  # that of the factor

    def grow(self, H: GeneralizedHessian) -> None:
        """Add landmarks for a fixed curvature."""
        while self._extends(H):
            pass

    def optimum(self, H: GeneralizedHessian, offsets: Array) -> tuple[Array, Array]:
        """Its α and offsets. The landmarks follow the curvature, which begins as H."""
        weights, is_growing = offsets.reshape(-1, self.form.outputs), True
        while is_growing:
            is_growing = self._extends(H)
            if not is_growing or self.kernel.rank >= REFIT * self.rank:
                weights, H, found = self._fit(weights)
        return found

    def _extends(self, H: GeneralizedHessian) -> bool:
        """Add a round of landmarks; returns whether another is likely to pay.

        What is missed is taken to fall as a power of the rank.
        """
        kernel, stiffness = self.kernel, self._stiffness(H.entries) / self.form.outputs
        old_rank, old_missed = kernel.rank, stiffness @ kernel.missed
        goal = min(max(int(old_rank * GROWTH), FIRST_RANK), self.most)
        if not kernel.extend(stiffness, goal - old_rank) or kernel.rank == self.most:
            return False
        rank, missed = kernel.rank, float(stiffness @ kernel.missed)
        if not old_rank:
            return True
        later = missed * GROWTH ** (
            np.log(missed / old_missed) / np.log(rank / old_rank)
        )
        return self._cost(rank * GROWTH, later) < self._cost(rank, missed)

    def _stiffness(self, curvature: Array) -> Array:
        return (
            curvature.reshape(-1, self.form.outputs).sum(axis=1) * self.kernel.diagonal
        )

    def _cost(self, rank: float, missed: float) -> float:
        """Of a whole run, if its steps converge as conjugate gradients do."""
        points, outputs = self.matrix.points, self.kernel.outputs
        root = np.sqrt(1 + SPREAD * missed / rank)
        steps = np.log(min(self.tol, 1.0) / 20) / np.log((root - 1) / (root + 1))
        step_ns = self.matrix.cost(self.form.outputs) + len(self.form) * STEP_NS
        step_ns += 2 * len(points) * rank * READ_NS
        return float(
            steps * step_ns + PRICE * low_rank_ns(points, outputs, rank * outputs)
        )

    @property
    def _missed(self) -> Array:
        return (self.kernel.missed * self.kernel.diagonal).repeat(self.form.outputs)

    def linearise(self, t: Array, alpha: Array, H: GeneralizedHessian) -> None:
        """Follow the terms to decisions t, where they have the response α and H."""
        kernel, point = self.kernel, np.array([t, alpha, H.entries])
        if self.rank != kernel.rank:
            self.rank, self.point = kernel.rank, point
            self.soft = self.form.terms.respond(t, alpha, self.q + self._missed)[1]
            self.normal = kernel.normal(self.soft.times)
        else:
            change, old = self._stiffness(np.abs(point[2] - self.point[2])), self.soft
            is_stale = change > STALE * (self._stiffness(point[2]) + SLIGHT)
            if not change @ is_stale > 1:
                return
            self.point = np.where(is_stale.repeat(self.form.outputs), point, self.point)
            t, alpha, _ = self.point
            self.soft = self.form.terms.respond(t, alpha, self.q + self._missed)[1]
            self.normal += kernel.normal(lambda x: self.soft.times(x) - old.times(x))
        self.inverse = kernel.inverse(self.normal)

    def solve(self, z: Array, balance: Array) -> tuple[Array, Array]:
        """The Δβ and Δb with (I + HK)·Δβ + HE·Δb = −z and EᵀΔβ = −balance."""
        kernel, z = self.kernel, z - self.soft.times(self._missed * z)
        right = -kernel.adjoint(z)
        right[: kernel.free] += balance.reshape(-1, self.form.outputs)
        weights = self.inverse(right)
        change = -z - self.soft.times(kernel.forward(weights).ravel())
        return change, weights[: kernel.free].ravel()

    def _fit(
        self, start: Array
    ) -> tuple[Array, GeneralizedHessian, tuple[Array, Array]]:
        """Newton steps in the weights; the results are those, H, and α with offsets.

        That α is linear in a last full step. The terms' own would be far off once it
        is multiplied by K.
        """
        form, kernel, missed, free = (
            self.form,
            self.kernel,
            self._missed,
            self.kernel.free,
        )
        w = np.zeros((len(kernel.features), form.outputs))
        w[: len(start)], h = start, form.h.reshape(-1, form.outputs)
        respond = partial(form.terms.respond, centre=0 * missed, q=self.q + missed)
        t = kernel.forward(w).ravel()
        (alpha, H), is_last = respond(t), False
        for steps in range(MAX_STEPS + 1):
            self.linearise(t + missed * alpha, alpha, H)
            gradient = np.r_[h, w[free:]] - kernel.adjoint(alpha)
            change = -self.inverse(gradient)
            move, ridge = kernel.forward(change).ravel(), np.square(change[free:]).sum()
            if is_last or steps == MAX_STEPS:
                break
            way = Direction(change, move, change, t, np.vdot(gradient, change), ridge)
            if (found := search(respond, t, move, alpha, way)) is None:
                break
            old, (step, (alpha, H)) = alpha, found
            w, t = w + step * change, t + step * move
            is_last = np.abs(alpha - old).sum() <= SETTLED * np.abs(old).sum()
        return w, H, (alpha - self.soft.times(move), (w + change)[:free].ravel())
