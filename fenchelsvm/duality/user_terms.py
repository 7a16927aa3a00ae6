"""The dual terms of a user's convex function, from its proximal map."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fenchelsvm.duality.proximal import ON_BOUNDARY, BlockTerms
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.user_function import ConvexFunction

MAX_WIDTH = 500  # the Hessian takes two proximal maps for each entry of a vector
FLAT = 1e-7  # a derivative of the proximal map this near to 1 counts as 1


class UserTerms(BlockTerms):
    """f = Σ c_b·g*(−α_b/c_b). Its proximal map follows by Moreau's identity."""

    def __init__(self, g: ConvexFunction, weights: Array, width: int) -> None:
        if width > MAX_WIDTH:
            raise ValueError(
                f"{g!r} takes vectors of at most {MAX_WIDTH} entries, not {width:,}"
            )
        super().__init__(np.arange(len(weights)).repeat(width))
        self.g, self.weights, self.outputs = g, weights[:, None], width
        self._check()

    def _check(self) -> None:
        """The certificate rests on g*, so it must fit g and its proximal map."""
        t = np.random.default_rng(0).normal(size=(12, self.outputs))
        t *= np.geomspace(0.03, 30, len(t))[:, None]
        z = self.g.prox(t.copy(), np.ones((len(t), 1)))
        v = t - z
        parts = np.array([self.g.value(z), self.g.conjugate(v), -(v * z).sum(axis=1)])
        errors = np.abs(parts.sum(axis=0)) + np.abs(self.g.project(v) - v).sum(axis=1)
        if not (errors <= 1e-7 * (1 + np.abs(parts).sum(axis=0))).all():
            raise ValueError(
                f"the methods of {self.g!r} do not fit together: z = prox(t, 1) and "
                "v = t − z must give value(z) + conjugate(v) = v·z, and project(v) = v"
            )

    def _rows(self, flat: Array) -> Array:
        return flat.reshape(-1, self.outputs)

    def is_pointwise(self, outputs: int) -> bool:
        return outputs == self.outputs

    def magnitudes(self, reach: float) -> Array:
        return self.weights[self.blocks, 0]

    def losses(self, t: Array, slack: float) -> Array:
        return self.shared(self.weights[:, 0] * self.g.value(self._rows(t)))

    def project(self, alpha: Array) -> Array:
        v = -self._rows(alpha) / self.weights
        inside = self.g.project(v.copy())
        outside = np.abs(inside - v).max(axis=1) > ON_BOUNDARY * np.abs(v).max(axis=1)
        return np.where(outside[self.blocks], (-inside * self.weights).ravel(), alpha)

    def values(self, alpha: Array) -> Array:
        v = self.g.project(-self._rows(alpha) / self.weights)
        own = self.shared(self.weights[:, 0] * self.g.conjugate(v))
        return own + super().values(alpha)

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        even = self.evened(q)[:, None]
        point, step = self._rows(t) - even * self._rows(centre), even * self.weights
        move = self.g.prox(point.copy(), step) - point
        size = np.maximum(np.abs(move), 1e-4 * np.abs(point)).max(axis=1, keepdims=True)
        h = 1e-5 * np.maximum(size, 1e-4 * step)
        slopes = [
            (self.g.prox(point + h * way, step) - self.g.prox(point - h * way, step))
            / (2 * h)
            for way in np.eye(self.outputs)
        ]
        J = np.stack(slopes, axis=1)
        values, vectors = np.linalg.eigh(
            np.eye(self.outputs) - (J + J.swapaxes(1, 2)) / 2
        )
        values = np.where(values > FLAT, np.minimum(values, 1.0), 0.0)
        roots = (vectors * np.sqrt(values)[:, None]) @ vectors.swapaxes(1, 2)
        curved = values.any(axis=1)
        count, order = int(curved.sum()), int(curved.sum()) * self.outputs
        layout = roots[curved], np.arange(count), np.arange(count + 1)
        mixing = sparse.bsr_array(layout, (order, order)).tocsr() if count else None
        H = GeneralizedHessian((curved / even[:, 0])[self.blocks], mixing)
        return self.project((move / even).ravel()), H
