"""The conjugate of a sum of Euclidean norms: each group of α lies in a ball."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fenchelsvm.duality.blocks import orthogonal_to
from fenchelsvm.duality.table import EPS
from fenchelsvm.duality.terms import DualFunction, GeneralizedHessian
from fenchelsvm.kernels.jit import jit
from fenchelsvm.kernels.matrices import Array, Index

ON_SPHERE = 1e-12  # relative to the radius, and so the relative cost in the gap


class NormTerms(DualFunction):
    """f = ι[‖α_g‖ ≤ lams_g], for the loss Σ lams_g·‖t_g‖.

    α is a flattened matrix of coordinates × outputs. Consecutive runs of `sizes`
    coordinates are the groups, which each output has for itself.
    """

    def __init__(self, sizes: Index, lams: Array, outputs: int) -> None:
        self.outputs = outputs
        self._ends = np.cumsum(sizes, dtype=np.intp)
        self._lams = np.array(lams, np.float64)
        groups = np.arange(len(sizes)).repeat(sizes)
        self.blocks = (groups[:, None] * outputs + np.arange(outputs)).ravel()
        self._radii = self._lams[groups].repeat(outputs)

    def __len__(self) -> int:
        return len(self.blocks)

    @property
    def is_smooth(self) -> bool:
        return False

    def magnitudes(self, reach: float) -> Array:
        return self._radii.copy()

    def whole_groups(self, marked: Array) -> Array:
        """For each coordinate, whether any in its group is marked."""
        groups = self.blocks[:: self.outputs] // self.outputs
        return np.bincount(groups, marked)[groups] > 0

    def on_groups(self, marked: Array) -> NormTerms:
        """The terms of the groups whose coordinates are marked."""
        kept, sizes = marked[self._ends - 1], np.diff(self._ends, prepend=0)
        return NormTerms(sizes[kept], self._lams[kept], self.outputs)

    def _sums(self, x: Array) -> Array:
        """For each entry, the sum over its group."""
        return np.bincount(self.blocks, x)[self.blocks]

    def _norms(self, x: Array) -> Array:
        return np.sqrt(self._sums(x * x))

    def _is_inside(self, alpha: Array) -> Array:
        return self._norms(alpha) < self._radii * (1 - ON_SPHERE)

    def _is_outside(self, alpha: Array) -> Array:
        return self._norms(alpha) > self._radii * (1 + ON_SPHERE)

    def losses(self, t: Array, slack: float) -> Array:
        """Each entry bears the share of its group's norm that its square has."""
        norms = self._norms(t)
        return self._radii * t * t / np.where(norms > 0, norms, 1.0)

    def values(self, alpha: Array) -> Array:
        return np.where(self._is_outside(alpha), np.inf, 0.0)

    def project(self, alpha: Array) -> Array:
        outside, projected = self._is_outside(alpha), alpha.copy()
        projected[outside] *= self._radii[outside] / self._norms(alpha)[outside]
        return projected

    def distances(self, alpha: Array, t: Array) -> Array:
        """On the sphere t may be any multiple of −α; inside it must be zero."""
        squares = self._sums(alpha * alpha)
        along = np.minimum(self._sums(t * alpha), 0.0) / np.where(squares, squares, 1.0)
        away = np.where(self._is_inside(alpha), t, t - along * alpha)
        return np.abs(away) * (self._radii > 0)

    def snap(self, alpha: Array, t: Array) -> Array:
        return np.where(self._is_inside(alpha), 0.0, t)

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        """q may differ within a group, as it does when features differ in scale."""
        alpha, curvature, normal = np.zeros((3, len(self)))
        arrays = q * centre - t, np.array(q), alpha, curvature, normal
        _fill(self._ends, self._lams, *(a.reshape(-1, self.outputs) for a in arrays))
        return alpha, orthogonal_to(normal, curvature, self.blocks)


@jit
def _fill(
    ends: Any, lams: Any, pull: Any, q: Any, alpha: Any, curvature: Any, normal: Any
) -> None:
    """α = pull/(q + μ) with the least μ ≥ 0 that keeps it in the ball.

    1/‖α‖ is concave and rises with μ, so Newton steps from 0 do not overshoot.
    """
    for g in range(len(ends)):
        rows = range(ends[g - 1] if g else 0, ends[g])
        for m in range(pull.shape[1] if lams[g] > 0 else 0):
            mu, norm = 0.0, 1.0
            for _ in range(100):
                square, slope = 0.0, 0.0
                for j in rows:
                    curvature[j, m] = 1 / (q[j, m] + mu)
                    alpha[j, m] = pull[j, m] * curvature[j, m]
                    square += alpha[j, m] ** 2
                    slope += alpha[j, m] ** 2 * curvature[j, m]
                norm = math.sqrt(square)
                if not norm > lams[g] * (1 + 4 * EPS * len(rows)):
                    break
                mu += (norm / lams[g] - 1) * square / slope
            if mu > 0:
                for j in rows:
                    normal[j, m] = alpha[j, m] / norm
                    alpha[j, m] = normal[j, m] * lams[g]
                    curvature[j, m] *= len(rows) > 1
