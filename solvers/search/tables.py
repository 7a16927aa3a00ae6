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
    X_LOWER,
)
from fenchelsvm.kernels.matrices import Array

MAX_STEPS, SLIGHT = 100, 1e-13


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

    τ exceeds the least value of each loss.
    """
    table = terms.table.copy()
    table[:, :, CONSTANT] += tau
    (left, low), (right, high) = (_side(table, sign) for sign in (-1.0, 1.0))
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
    touch, slope = _tangent(terms := ScalarTerms(table), sign)
    near, far = (LOWER, UPPER) if sign > 0 else (UPPER, LOWER)
    chord, beyond = np.zeros((len(table), table.shape[2])), table.copy()
    chord[:, far], chord[:, LINEAR] = touch, slope
    cut = np.maximum if sign > 0 else np.minimum
    beyond[:, :, : UPPER + 1] = cut(table[:, :, : UPPER + 1], touch[:, None, None])
    if terms.is_curved:  # a piece that is cut has the chord's slope at its new end
        own = (slope - table[:, :, LINEAR].T - table[:, :, QUADRATIC].T * touch).T
        factor = table[:, :, WEIGHT] * table[:, :, RATE]
        is_cut = (beyond[:, :, near] != table[:, :, near]) & (factor != 0)
        np.divide(own, factor, out=beyond[:, :, X_LOWER + near], where=is_cut)
    return np.concatenate([chord[:, None], beyond], axis=1), touch


def _tangent(terms: ScalarTerms, sign: float) -> tuple[Array, Array]:
    """Where a line from the origin touches each f on one side, and its slope; or zeros.

    Dinkelbach's iteration, which is Newton's method for the t at which the loss is τ.
    """
    touch, slope = np.zeros((2, len(terms)))
    start = terms.project(sign * terms.magnitudes(1.0).clip(SLIGHT))
    rows = np.flatnonzero(sign * start > 0)
    some, a, ratio = terms.take(rows), start[rows], np.full(len(rows), np.inf)
    for _ in range(MAX_STEPS * (len(rows) > 0)):
        before, ratio = ratio, some.values(a) / np.abs(a)
        touch[rows], slope[rows] = a, sign * ratio
        if not (before - ratio > SLIGHT * np.abs(ratio)).any():
            break
        found = some.respond(-sign * ratio, a, SLIGHT * np.abs(ratio / a))[0]
        a = np.where(sign * found > 0, found, a)
    return touch, slope
