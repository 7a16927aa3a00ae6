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
from fenchelsvm.solvers.newton.space import Direction, Space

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
        self.latest = self.best = Solution(self.anchor, self.offsets)
        if start is not None:
            self.latest = self.best = replace(self.best, weights=start.weights)
        self.least, self.descent, self.total_descent = np.inf, 0.0, 0.0
        self.verified: Solution | None = None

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
        found = self.best if status in ("optimal", "stalled") else self.latest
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
                self.steps, self.violation, len(H.index), lambda: self.latest
            )
            if status:
                return status
            direction = space.direction(alpha, H, DAMPING * self.sigma)
            self.steps += 1
            move = direction.scores + form.lift(direction.offsets)
            self._propose(direction, H)
            if self.violation <= self.stop.tol:
                self._verify()
            if self.least <= self.stop.tol or not direction.slope < 0:
                break
            found = search(respond, t, move, alpha, direction)
            if found is None:
                break
            step, (alpha, H) = found
            space.advance(direction, step)
            self.descent -= step * direction.slope
            self.total_descent -= step * direction.slope
            self.offsets, t = self.offsets + step * direction.offsets, t + step * move
            surprise = np.square(alpha - direction.alpha) @ q
            if surprise <= SETTLED**2 * (np.square(alpha - self.anchor) @ q):
                break
        self.anchor = alpha
        return None

    def _propose(self, direction: Direction, H: Curvature) -> None:
        """The point after a full step, made feasible, with a guess of its violation."""
        form = self.form
        alpha = _rebalanced(form, form.terms.project(direction.alpha), H)
        offsets = self.offsets + direction.offsets
        scores = self.space.scores + direction.scores
        self.violation, _ = violation_at(form, alpha, scores, offsets)
        self.latest = Solution(alpha, offsets, self.space.weights_after(direction))

    def _verify(self) -> None:
        """Keep the latest point if it is the best so far by the true measure."""
        if self.violation > 10 * self.least or self.verified is self.latest:
            return
        self.verified = self.latest
        found = _with_exact_coordinates(self.form, self.latest)
        violation = assess(self.form, found).violation
        if violation < self.least:
            self.best, self.least = found, violation


def _rebalanced(form: DualForm, alpha: Array, H: Curvature) -> Array:
    """Restore Eᵀα = h on the curved terms only: dust on the others would free them."""
    missing = form.h - form.totals(alpha)
    if not (len(H.index) and missing.any()):
        return alpha
    G = H.gather(form.offset_rows(H.index))
    gram = G.T @ G
    if not np.isfinite(gram).all():
        return alpha
    return form.terms.project(alpha + H.spread(G @ np.linalg.lstsq(gram, missing)[0]))


def _with_exact_coordinates(form: DualForm, found: Solution) -> Solution:
    """Give w the exact zeros and bounds that its own terms call for.

    Their multipliers then take up what is left of the balance Fᵀα = λw.
    """
    points = form.points
    if not isinstance(points, WithCoordinates) or found.weights is None:
        return found
    n, w = len(points.base), form.columns(found.weights).copy()
    t = points.forward(w).ravel()
    snapped = form.columns(form.terms.snap(found.alpha, t))[n:]
    pinned = np.nonzero(snapped != form.columns(t)[n:])
    w[points.coordinates[pinned[0]], *pinned[1:]] = snapped[pinned]
    alpha = form.columns(found.alpha).copy()
    missing = form.lam * w - points.adjoint(alpha)
    alpha[n + pinned[0], *pinned[1:]] += missing[points.coordinates][pinned]
    return replace(found, alpha=form.terms.project(alpha.ravel()), weights=w.ravel())
