"""The method of multipliers, with semismooth Newton steps on each inner problem.

The inner problem is the primal with each loss replaced by the smooth function whose
conjugate is f(a) + (a − anchor)²/(2σ). Its multipliers become the next anchor, and
σ grows. The anchors converge to the optimum for any σ, and faster as σ grows, so a
differentiable loss starts with so large a σ that this is the plain Newton method.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from fenchelsvm.ir.existence import check_ray
from fenchelsvm.ir.form import DualForm, Solution, Status
from fenchelsvm.ir.optimality import assess, violation_at
from fenchelsvm.ir.stop import Stop
from fenchelsvm.ir.terms import Curvature
from fenchelsvm.kernels.features import WithCoordinates
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.newton.line_search import search
from fenchelsvm.solvers.newton.proposals import Proposal
from fenchelsvm.solvers.newton.proposals import rebalanced as _rebalanced
from fenchelsvm.solvers.newton.space import Direction, OutOfTimeError, Space, Steered

SMOOTH_GROWTH, MAX_GROWTH = 1e10, 1e13  # of σ over its natural size
DAMPING = 1e-8
SETTLED = 0.1  # an inner problem ends when the terms respond this nearly as predicted
INNER_STEPS, MAX_STEPS = 60, 3000
PATIENCE = 5  # outer steps without progress, once σ can no longer help


def minimise(
    form: DualForm, space: Space, stop: Stop, start: Solution | None
) -> Solution:
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        return _Run(form, space, stop, start).run()


def natural_sigma(form: DualForm) -> Array:
    """The σ at which each kink is smoothed over about one unit of its decision."""
    sigma = form.terms.magnitudes(form.scale) / form.scale
    if not sigma.all():  # constraints: as firm as 100 times the pull of the ridge
        firm = 100 * form.lam / (form.diagonal.mean() + 1e-300)
        sigma[sigma == 0] = firm or sigma.max() or 1 / form.scale
    points = form.points
    if isinstance(points, WithCoordinates):  # as firm as the data make a coordinate
        sigma, n = sigma.reshape(len(points), -1), len(points.base)
        firm = points.base.column_squares(sigma[:n, 0]) * 0.01 + form.lam
        sigma[n:] = np.where(firm > 0, firm, 1.0)[points.coordinates, None]
    return sigma.ravel()


class _Run:
    def __init__(
        self, form: DualForm, space: Space, stop: Stop, start: Solution | None
    ) -> None:
        self.form, self.space, self.stop = form, space, stop
        self.sigma = natural_sigma(form)
        self.max_growth = min(MAX_GROWTH, space.max_sigma / self.sigma.max())
        self.anchor = form.terms.project(start.alpha if start else np.zeros(len(form)))
        self.violation, self.offsets = violation_at(
            form, self.anchor, space.scores, start and start.offsets
        )
        self.growth = 1.0
        if start is not None:
            self.growth = float(np.clip(1 / (self.violation + 1e-300), 1, 1e4))
        elif form.terms.is_smooth:
            self.offsets = np.zeros(len(form.h))
        self.growth = SMOOTH_GROWTH if form.terms.is_smooth else self.growth
        if not form.terms.is_smooth:
            self.growth = min(self.growth, self.max_growth)
        self.steps = 0
        self.best = Solution(self.anchor, self.offsets, start and start.weights)
        self.latest = Proposal(form, self.best, Curvature(np.zeros(len(form))))
        self.least, self.descent, self.total_descent = np.inf, 0.0, 0.0
        self.verified: Proposal | None = None
        self.steered = space if isinstance(space, Steered) else None

    def run(self) -> Solution:
        idle, status = 0, None
        while status is None:
            steps, least, self.descent = self.steps, self.least, 0.0
            status = self._inner()
            if status is None:
                self._verify()
                check_ray(self.form, self.anchor, self.offsets)
            idle = idle + self._is_exhausted() if self.least > 0.7 * least else 0
            if self.least <= self.stop.tol:
                status = "optimal"
            elif idle >= PATIENCE or self.steps >= MAX_STEPS:
                status = status or "stalled"
            if self.growth < 1e3 or self.least > 0.1 * least:
                self._grow(self.steps - steps)
        found = self.best if status in ("optimal", "stalled") else self.latest.solution
        return replace(found, status=status, steps=self.steps)

    def _is_exhausted(self) -> bool:
        """Whether neither a larger σ nor more Newton steps can be expected to help."""
        descending = (
            self.descent > 1e-9 * self.total_descent and self.form.terms.is_smooth
        )
        return not descending and (self.growth >= self.max_growth or self.least < 1e-6)

    def _grow(self, steps: int) -> None:
        """A larger σ needs fewer inner problems but makes each harder."""
        factor = 10 if steps <= 3 else 5 if steps < 12 else 2
        self.growth = max(self.growth, min(self.growth * factor, self.max_growth))

    def _inner(self) -> Status | None:
        """Newton steps at a fixed anchor, after which the anchor moves."""
        form, space = self.form, self.space
        q = 1 / (self.growth * self.sigma)
        respond = partial(form.terms.respond, anchor=self.anchor, q=q)
        t = space.scores + form.lift(self.offsets)
        alpha, H = respond(t)
        for _ in range(INNER_STEPS):
            status = self.stop.check(
                self.steps, self.violation, len(H.index), lambda: self.latest.solution
            )
            if status:
                return status
            before = self.violation
            try:
                direction = space.direction(alpha, H, DAMPING * self.sigma)
            except OutOfTimeError:
                return "time_limit"
            self.steps += 1
            self._propose(direction, H)
            if self.violation <= max(self.stop.tol, self._drift()) and self._verify():
                return None
            move = direction.scores + form.lift(direction.offsets)
            found = search(respond, t, move, alpha, direction)
            if found is None:
                break
            step, (alpha, H) = found
            self._advance(direction, step)
            t = t + step * move
            # A smooth loss gains nothing from a new anchor while Newton's method works.
            if form.terms.is_smooth and self.violation < 0.7 * before:
                continue
            surprise = np.square(alpha - direction.alpha) @ q
            if surprise <= SETTLED**2 * (np.square(alpha - self.anchor) @ q):
                break
        self.anchor = alpha
        return None

    def _advance(self, direction: Direction, step: float) -> None:
        self.space.advance(direction, step)
        self.offsets = self.offsets + step * direction.offsets
        self.descent -= step * direction.slope
        self.total_descent -= step * direction.slope

    def _drift(self) -> float:
        """The violation below which the space's own scores cannot be believed."""
        return self.steered.drift / self.form.scale if self.steered else 0.0

    def _propose(self, direction: Direction, H: Curvature) -> None:
        """The point after a full step, with a guess of its violation."""
        form = self.form
        alpha = form.terms.project(direction.alpha)
        offsets = self.offsets + direction.offsets
        scores = self.space.scores + direction.scores
        self.violation, _ = violation_at(form, alpha, scores, offsets)
        point = Solution(alpha, offsets, self.space.weights_after(direction))
        self.latest = Proposal(form, point, H)

    def _verify(self) -> bool:
        """Keep the latest point if it is the best so far by the true measure.

        Returns whether the inner problem ends: the point is good enough, or the space
        has drifted and goes on from this point.
        """
        if self.violation > 10 * self.least or self.verified is self.latest:
            return False
        self.verified, found = self.latest, self.latest.solution
        checked = assess(self.form, found)
        if checked.violation < self.least:
            self.best, self.least = found, checked.violation
        if self.least <= self.stop.tol:
            return True
        if not (self.steered and self.violation < 10 * self._drift()):
            return False
        self.steered.correct(found.alpha, checked.scores)
        self.anchor, self.offsets = found.alpha, self.latest.point.offsets
        return True
