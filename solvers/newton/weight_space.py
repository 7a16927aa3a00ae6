"""Newton directions for an explicit w, accurate however the features are scaled."""

from __future__ import annotations

import math

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.newton.factored import KeptFactor
from fenchelsvm.solvers.newton.hessian import Hessian, kept_factor
from fenchelsvm.solvers.newton.space import Direction
from fenchelsvm.solvers.newton.weight_system import WeightSystems
from fenchelsvm.solvers.newton.weight_updates import RunningNormal


class WeightSpace:
    """With D = [F E] and x = (w, b), it solves (diag(λ, 0) + DᵀHD)·Δx = −gradient."""

    max_sigma = np.inf

    def __init__(
        self,
        form: DualForm,
        features: Features,
        start: Solution | None,
        deadline: float = math.inf,
    ) -> None:
        self.form, self.features = form, features
        self.systems, self.running = WeightSystems(deadline), RunningNormal()
        self.kept: KeptFactor | None = None
        self._damped: tuple[Array, Array] | None = None
        self.size = features.width * form.outputs
        self.w = np.zeros(self.size)
        if start is not None and start.weights is not None and features is form.points:
            self.w = start.weights.ravel().copy()
        elif start is not None and form.lam > 0:
            self.w = self._adjoint(start.alpha) / form.lam
        self.scores = self._forward(self.w)

    def _forward(self, w: Array) -> Array:
        return self.features.forward(self.form.columns(w)).ravel()

    def _adjoint(self, alpha: Array) -> Array:
        return self.features.adjoint(self.form.columns(alpha)).ravel()

    def direction(
        self, alpha: Array, H: GeneralizedHessian, damping: Array
    ) -> Direction:
        form = self.form
        on_w = form.lam * self.w - self._adjoint(alpha)
        gradient = np.concatenate([on_w, form.h - form.totals(alpha)])
        if self._damped is None or not np.array_equal(self._damped[0], damping):
            self._damped = damping, self._ridge(damping)
            self.kept = kept_factor(form, self.features)
        ridge = self._damped[1]
        hessian = Hessian(form, self.features, H, ridge, self.running, self.kept)
        change = self.systems.solve(hessian, -gradient)
        w, offsets = change[: self.size], change[self.size :]
        scores = self._forward(w)
        after = alpha - H.times(scores + form.lift(offsets))
        slope, curvature = float(gradient @ change), form.lam * float(w @ w)
        return Direction(w, scores, offsets, after, slope, curvature)

    def _ridge(self, damping: Array) -> Array:
        """λ where it is positive, and the damping for all other variables."""
        form = self.form
        per_point = damping.reshape(len(form.E), -1)
        on_offsets = (form.E.T**2 @ per_point).ravel()
        if form.lam > 0:
            return np.concatenate([np.full(self.size, form.lam), on_offsets + 1e-300])
        on_w = self.features.column_squares(per_point[:, 0]).repeat(form.outputs)
        return np.concatenate([on_w, on_offsets]) + 1e-300

    def advance(self, direction: Direction, step: float) -> None:
        self.w = self.w + step * direction.coordinates
        self.scores = self.scores + step * direction.scores

    @property
    def weights(self) -> Array | None:
        return self.w if self.features is self.form.points else None
