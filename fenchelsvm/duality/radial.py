"""The conjugate of a function of a Euclidean norm: h(‖t‖)* = h*(‖α‖)."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fenchelsvm.duality.blocks import BlockCurvature, Coupling
from fenchelsvm.duality.lower_terms import Lowered
from fenchelsvm.duality.proximal import ON_BOUNDARY, BlockTerms
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array


class RadialTerms(BlockTerms):
    """Σ_b h_b(‖t_b‖), where each scalar h_b of `outer` does not fall on [0, ∞).

    α is a flattened matrix with a row of `width` entries for each block. Unlike
    `ComposedTerms` it has no further entries, and is smooth where h(|x|) is.
    """

    def __init__(self, outer: Lowered, width: int) -> None:
        super().__init__(np.arange(len(outer.terms)).repeat(width))
        self.outer, self.outputs = outer, width
        self.table: ScalarTerms = outer.terms

    def is_pointwise(self, outputs: int) -> bool:
        return outputs == self.outputs

    def _norms(self, x: Array) -> Array:
        return np.sqrt(self.sums(x * x))

    @cached_property
    def _first_slopes(self) -> Array:
        """A slope of h at zero, up to which the conjugate is flat."""
        zero = np.zeros(len(self.table))
        return np.maximum(-self.table.respond(zero, zero, zero + 1e-100)[0], 0.0)

    @cached_property
    def is_smooth(self) -> bool:
        return self.table.is_smooth and not self._first_slopes.any()

    @property
    def has_constraints(self) -> bool:
        return bool(np.isfinite(self.table.decision_range[1]).any())

    def magnitudes(self, reach: float) -> Array:
        return self.table.magnitudes(reach)[self.blocks] / self.outputs**0.5

    def losses(self, t: Array, slack: float) -> Array:
        return self.shared(self.outer.losses(self._norms(t), slack))

    def misses(self, t: Array) -> Array:
        return self.table.misses(self._norms(t))[self.blocks]

    def project(self, alpha: Array) -> Array:
        norms, radii = self._norms(alpha), -self.table.lower
        outside = norms > radii * (1 + ON_BOUNDARY)
        return alpha * np.where(outside, radii / norms.clip(1e-300), 1.0)[self.blocks]

    def values(self, alpha: Array) -> Array:
        norms, radii = self._norms(alpha), -self.table.lower
        values = self.table.values(-np.clip(norms, self._first_slopes, radii))
        return self.shared(np.where(norms > radii * (1 + ON_BOUNDARY), np.inf, values))

    def recession(self, direction: Array) -> tuple[Array, float]:
        ray, slope = self.table.recession(-self._norms(direction))
        return direction * (ray < 0)[self.blocks], slope

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        """The curvature is that of h along the pull, and ‖α‖/‖pull‖ across it."""
        even, blocks = self.evened(q), self.blocks
        pull = even[blocks] * centre - t
        length = self._norms(pull)
        unit = np.where(length > 0, length, 1.0)
        slope, H = self.table.respond(length, np.zeros(len(even)), even)
        at_origin = -slope * even > length
        across = np.where(length > 0, np.maximum(-slope, 0.0) / unit, H.diagonal)
        across = np.where(at_origin, 1 / even, across)
        along = np.where(
            at_origin | (across == 0), 1.0, H.diagonal / across.clip(1e-300)
        )
        way = pull / unit[blocks]
        left = way * (np.sqrt(along) - 1)[blocks]
        coupling = Coupling(blocks, np.ones(len(t)), left, way)
        return pull * across[blocks], BlockCurvature(across[blocks], coupling)
