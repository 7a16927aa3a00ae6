"""Newton directions for an explicit w, which stay accurate however features are scaled."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, qr
from scipy.linalg.lapack import dpotrf

from fenchelsvm.ir.form import DualForm, Solution
from fenchelsvm.ir.terms import Curvature
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, dense
from fenchelsvm.solvers.newton.space import Direction

LEAST_PIVOT = 1e-11  # below it Cholesky has too few digits left, and QR takes over
QR_ENTRIES = 4e7


class WeightSpace:
    """With D = [F E] and x = (w, b), the system is (diag(λ, 0) + DᵀHD)·Δx = −gradient."""

    max_sigma = np.inf

    def __init__(
        self, form: DualForm, features: Features, start: Solution | None
    ) -> None:
        self.form, self.features = form, features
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

    def direction(self, alpha: Array, H: Curvature, damping: Array) -> Direction:
        form = self.form
        on_w = form.lam * self.w - self._adjoint(alpha)
        gradient = np.concatenate([on_w, form.h - form.totals(alpha)])
        change = -self._solve(H, self._ridge(damping), gradient)
        w, offsets = change[: self.size], change[self.size :]
        scores = self._forward(w)
        after = alpha - H.times(scores + form.lift(offsets))
        return Direction(w, scores, offsets, after, gradient @ change, form.lam * w @ w)

    def _ridge(self, damping: Array) -> Array:
        """λ where it is positive, and the damping for all other variables."""
        form = self.form
        per_point = damping.reshape(len(form.E), -1)
        on_offsets = (form.E.T**2 @ per_point).ravel()
        if form.lam > 0:
            return np.concatenate([np.full(self.size, form.lam), on_offsets + 1e-300])
        on_w = self.features.column_squares(per_point[:, 0]).repeat(form.outputs)
        return np.concatenate([on_w, on_offsets]) + 1e-300

    def _solve(self, H: Curvature, ridge: Array, right: Array) -> Array:
        matrix = self._normal(H) + np.diag(ridge)
        scale = 1 / np.sqrt(np.diagonal(matrix))
        matrix *= scale * scale[:, None]
        R, failed = dpotrf(matrix)
        if failed or np.diagonal(R).min() ** 2 < LEAST_PIVOT:
            if len(H.index) * len(ridge) <= QR_ENTRIES:
                stacked = np.vstack([dense(self._half(H)), np.diag(np.sqrt(ridge))])
                R = qr(stacked * scale, mode="r", check_finite=False)[0][: len(ridge)]
            else:
                R = dpotrf(matrix + LEAST_PIVOT * np.eye(len(ridge)))[0]
        return scale * cho_solve((R, False), scale * right, check_finite=False)

    def _normal(self, H: Curvature) -> Array:
        """DᵀHD."""
        form = self.form
        if form.outputs > 1 or H.mixing is not None:
            half = self._half(H)
            return dense(half.T @ half)
        weighted = form.E * H.diagonal[:, None]
        border = self.features.adjoint(weighted)
        return np.block(
            [
                [self.features.normal(H.diagonal), border],
                [border.T, form.E.T @ weighted],
            ]
        )

    def _half(self, H: Curvature) -> Array:
        """BᵀD, one row for each curved entry."""
        outputs = self.form.outputs
        rows, output = np.divmod(H.index, outputs)
        D = np.hstack([dense(self.features.rows(rows)), self.form.E[rows]])
        if outputs > 1:
            columns = np.arange(D.shape[1]) * outputs + output[:, None]
            starts = np.arange(len(rows) + 1) * D.shape[1]
            shape = len(rows), D.shape[1] * outputs
            D = sparse.csr_array((D.ravel(), columns.ravel(), starts), shape).toarray()
        return H.gather(D)

    def advance(self, direction: Direction, step: float) -> None:
        self.w = self.w + step * direction.coordinates
        self.scores = self.scores + step * direction.scores

    def weights_after(self, direction: Direction) -> Array | None:
        own = self.features is self.form.points
        return self.w + direction.coordinates if own else None
