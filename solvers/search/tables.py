"""The scalar dual terms of μ·ℓ and of max(0, ℓ − τ), from those of a loss ℓ."""

from __future__ import annotations

import numpy as np

from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import (
    CONSTANT,
    LINEAR,
    LOWER,
    QUADRATIC,
    RATE,
    UPPER,
    WEIGHT,
)
from fenchelsvm.kernels.matrices import Array


def multiplied(terms: ScalarTerms, mu: Array) -> ScalarTerms:
    """The perspectives μ_j·f_j(a/μ_j), for μ ≥ 0."""
    table, mu = terms.table.copy(), mu[:, None]
    table[mu[:, 0] == 0], mu = 0.0, np.where(mu > 0, mu, 1.0)
    for field in (LOWER, UPPER, CONSTANT, *[WEIGHT] * terms.is_curved):
        table[:, :, field] *= mu
    for field in (QUADRATIC, *[RATE] * terms.is_curved):
        table[:, :, field] /= mu
    return ScalarTerms(table)


def above(terms: ScalarTerms, tau: float) -> tuple[ScalarTerms, Array, Array]:
    """The convex hull of f + τ and the origin, and where its two chords touch f + τ.

    Each f is piecewise linear-quadratic, and τ exceeds the least value of its loss.
    """
    table = terms.table.copy()
    table[:, :, CONSTANT] += tau
    sides = [_side(table, sign) for sign in (-1.0, 1.0)]
    (left, low), (right, high) = sides
    whole = np.concatenate([left[:, 1:], left[:, :1], right], axis=1)
    filled = whole[:, :, LOWER] < whole[:, :, UPPER]
    order = np.argsort(~filled, axis=1, kind="stable")[:, : max(filled.sum(1).max(), 1)]
    rows = np.arange(len(whole))[:, None]
    whole, empty = whole[rows, order], ~filled[rows, order]
    whole[empty] = 0.0
    for end in LOWER, UPPER:
        whole[:, :, end] = np.where(empty, terms.upper[:, None], whole[:, :, end])
    return ScalarTerms(whole), low, high


def _side(table: Array, sign: float) -> tuple[Array, Array]:
    """The chord and the pieces beyond it; its end makes f(a)/|a| least."""
    ends = np.sort(np.maximum(sign * table[:, :, LOWER : UPPER + 1], 0.0))
    constant, linear, curvature = (
        table[:, :, k] for k in (CONSTANT, LINEAR, QUADRATIC)
    )
    with np.errstate(all="ignore"):
        free = np.where(constant > 0, np.sqrt(2 * constant / curvature), 0.0)
        size = np.clip(free, ends[:, :, 0], ends[:, :, 1])
        slopes = constant / size + sign * linear + curvature * size / 2
    slopes[~(ends[:, :, 0] < ends[:, :, 1]) | np.isnan(slopes)] = np.inf
    best = np.arange(len(table)), slopes.argmin(axis=1)
    exists = slopes[best] < np.inf
    touch, chord = sign * size[best] * exists, np.zeros((len(table), table.shape[2]))
    chord[:, UPPER if sign > 0 else LOWER] = touch
    chord[:, LINEAR] = sign * np.where(exists, slopes[best], 0.0)
    beyond = table.copy()
    cut = np.maximum if sign > 0 else np.minimum
    beyond[:, :, : UPPER + 1] = cut(table[:, :, : UPPER + 1], touch[:, None, None])
    return np.concatenate([chord[:, None], beyond], axis=1), touch
