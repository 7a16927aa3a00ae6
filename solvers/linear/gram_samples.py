"""Estimates of the Hessian in (w, b) from fewer rows than the data have."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.stop import raise_if_late
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, dense
from fenchelsvm.kernels.sums import pieces, weighted_gram
from fenchelsvm.kernels.threads import blas_for

MIXED_AMONG = 256  # sums, among which the rows of a stretch are dealt out


def sampled_rows(curvature: Array, count: int) -> Array:
    """How many rows each stands for, if about `count` are drawn by their curvature."""
    if count >= np.count_nonzero(curvature != 0):
        return 1.0 * (curvature > 0)
    chance = np.minimum(curvature * (count / curvature.sum()), 1.0)
    for _ in range(20):  # what the heavy rows cannot use goes to the others
        chance = np.minimum(chance * (count / chance.sum()), 1.0)
        if chance.sum() > count / 2:
            break
    chance[-1] = 1.0  # a penalty on the bias is here
    drawn = np.random.default_rng(0).random(len(curvature)) < chance
    return drawn / np.where(drawn, chance, 1.0)


def sampled_gram(features: Features, E: Array, weights: Array, single: bool) -> Array:
    """A few rows are taken out first, so that nothing needs a pass over all."""
    rows = np.flatnonzero(weights != 0)
    if 0 < 8 * len(rows) < len(weights) and features.can_take(len(rows)):
        features, E, weights = features.take(rows), E[rows], weights[rows]
    return features.bordered(E, weights, single and bool(len(rows)))


def mixed_gram(
    features: Features, E: Array, weights: Array, count: int, random: Any
) -> Array:
    """The Gram matrix of `count` sums of rows, with random signs: a CountSketch
    (Clarkson and Woodruff, 2013). Unlike a sample, it misses no rare kind of row.

    Rows are shuffled only within a stretch, so that they can stream by once.
    """
    used = np.flatnonzero(weights > 0)
    if len(used) <= count:
        return features.bordered(E, weights)
    stretches = np.arange(len(used)) * count // len(used) // MIXED_AMONG
    used = used[np.argsort(stretches + random.random(len(used)))]
    factors = np.sqrt(weights[used]) * random.choice([-1.0, 1.0], len(used))
    starts = np.arange(count + 1) * len(used) // count
    A = sparse.csr_array((factors, used, starts), (count, len(weights)))
    each_ns = features.mixed_outer_ns + features.row_ns * len(used) / count
    rows = lambda index: dense(features.mixed_rows(A[index]))  # noqa: E731
    return weighted_gram(rows, features.width, np.ones(count), each_ns, A @ E)


def joint_gram(
    form: DualForm,
    factors: Array,
    curvature: Array,
    shared: Array | None,
    single: bool,
    deadline: float,
) -> Array:
    """One Gram matrix for each output, less that of the rows d_i ⊗ shared_i."""
    rows = np.flatnonzero(factors)
    curvature = curvature[rows] * factors[rows, None]
    features, outputs = form.points, form.outputs
    assert isinstance(features, Features)
    width, kind = features.width + form.E.shape[1], np.float32 if single else float
    if shared is not None:  # less would make slow subnormal numbers
        shared = shared[rows] * np.sqrt(factors[rows, None])
        shared = shared * (shared > 1e-12 * shared.max(initial=0.0))
    out = np.zeros((outputs, width, outputs, width))
    for part in pieces(np.arange(len(rows)), 4 * width * outputs):
        raise_if_late(deadline)
        D = np.hstack(
            [dense(features.rows(rows[part])), form.E[rows[part]]], dtype=kind
        )
        if shared is not None:
            Z = (shared[part].astype(kind)[:, :, None] * D[:, None]).reshape(len(D), -1)
            with blas_for(math.prod(Z.shape) * Z.shape[1]):
                out -= (Z.T @ Z).reshape(out.shape)
        for k in range(outputs):
            scaled = D * np.sqrt(curvature[part, k, None]).astype(kind)
            out[k, :, k] += scaled.T @ scaled
    return out.transpose(1, 0, 3, 2).reshape(width * outputs, -1)
