"""The conjugate of a function whose argument is scaled or shifted, or of its tilt."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import (
    CONSTANT,
    LINEAR,
    LOWER,
    PRIMAL,
    QUADRATIC,
    RATE,
    UPPER,
    X_LOWER,
    X_UPPER,
)
from fenchelsvm.duality.terms import DualFunction, GeneralizedHessian
from fenchelsvm.kernels.matrices import Array


def composed(terms: ScalarTerms, scale: Array, offset: Array) -> ScalarTerms:
    """For ℓ(scale·t + offset), the dual term is f(a/scale) + offset·a/scale."""
    table, s = terms.table.copy(), scale[:, None]
    table[:, :, LOWER : UPPER + 1] *= s[:, :, None]
    table[:, :, LOWER : UPPER + 1] += 0.0  # no −0
    table[:, :, LINEAR] = (table[:, :, LINEAR] + offset[:, None]) / s
    table[:, :, QUADRATIC] /= s * s
    fields = np.arange(table.shape[2])
    fields[[LOWER, UPPER]] = UPPER, LOWER
    if terms.is_curved:
        table[:, :, RATE] /= s
        fields[[X_LOWER, X_UPPER]] = X_UPPER, X_LOWER
    table[scale < 0] = table[scale < 0, ::-1][:, :, fields]
    return ScalarTerms(table)


def translated(terms: ScalarTerms, slope: Array) -> ScalarTerms:
    """For a piecewise quadratic ℓ(t) + slope·t, the dual term is f(a + slope)."""
    table, by = terms.table.copy(), slope[:, None]
    table[:, :, LOWER : UPPER + 1] -= by[:, :, None]
    table[:, :, CONSTANT] += (
        table[:, :, LINEAR] + table[:, :, QUADRATIC] * by / 2
    ) * by
    table[:, :, LINEAR] += table[:, :, QUADRATIC] * by
    return ScalarTerms(table)


def linear(slope: Array) -> ScalarTerms:
    """For the loss slope·t, the multiplier is fixed at −slope."""
    table = np.zeros((len(slope), 1, PRIMAL))
    table[:, 0, LOWER] = table[:, 0, UPPER] = 0.0 - slope
    return ScalarTerms(table)


class Shifted(DualFunction):
    """For L(t + offset), the dual term is f(α) + offset·α."""

    def __init__(self, inner: DualFunction, offset: Array) -> None:
        self.inner, self.offset = inner, offset
        self.outputs = getattr(inner, "outputs", 1)

    def __len__(self) -> int:
        return len(self.inner)

    def values(self, alpha: Array) -> Array:
        return self.inner.values(alpha) + self.offset * alpha

    def distances(self, alpha: Array, t: Array) -> Array:
        return self.inner.distances(alpha, t + self.offset)

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        return self.inner.respond(t + self.offset, centre, q)

    def project(self, alpha: Array) -> Array:
        return self.inner.project(alpha)

    def magnitudes(self, reach: float) -> Array:
        return self.inner.magnitudes(reach)

    def is_pointwise(self, outputs: int) -> bool:
        return self.inner.is_pointwise(outputs)

    @property
    def is_smooth(self) -> bool:
        return self.inner.is_smooth

    @property
    def has_constraints(self) -> bool:
        return self.inner.has_constraints

    @cached_property
    def decision_range(self) -> tuple[Array, Array]:
        low, high = self.inner.decision_range
        return low - self.offset, high - self.offset

    def misses(self, t: Array) -> Array:
        return self.inner.misses(t + self.offset)

    def snap(self, alpha: Array, t: Array) -> Array:
        return self.inner.snap(alpha, t + self.offset) - self.offset

    def recession(self, direction: Array) -> tuple[Array, float]:
        ray, slope = self.inner.recession(direction)
        return ray, slope + float(self.offset @ ray)
