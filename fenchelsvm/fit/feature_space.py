"""The feature vectors of the training rows, and the way from them to a predictor."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.predictor import Expansion, Hyperplane, Predictor
from fenchelsvm.kernels.embeddings import centred_linear
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.points import Gram
from fenchelsvm.model.kernels import Linear, Precomputed
from fenchelsvm.model.losses import Ball
from fenchelsvm.model.operators import Affine, Pairwise
from fenchelsvm.model.problem import Problem

CHECKED_ROWS = 1500  # a given kernel is checked on this many rows
KERNEL_ROUNDING = 1e-6  # it may have been computed in float32


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """`predictor` takes w if the points are explicit features, and else Aᵀα/λ.

    Features may have had `centre` taken off, which the bias must then make up for.
    """

    points: Gram
    predictor: Callable[[Any], Predictor]
    is_convex: bool = True
    centre: Array | None = None

    @property
    def is_explicit(self) -> bool:
        return isinstance(self.points, Features)


def feature_space_of(problem: Problem, data: Data) -> FeatureSpace:
    kernel = problem.operator.kernel
    if problem._penalties.subspace:
        from fenchelsvm.fit.subspace import subspace_geometry

        return subspace_geometry(problem, data)
    if isinstance(kernel, Linear) and data.client is not None:
        from fenchelsvm.fit.cluster_linear import linear_on_cluster

        spread, centre = linear_on_cluster(data, _ignores_translation(problem))
        return FeatureSpace(spread, Hyperplane, centre=centre)
    if isinstance(kernel, Linear) and _ignores_translation(problem):
        features, centre = centred_linear(data.features)
        return FeatureSpace(features, Hyperplane, centre=centre)
    points = training_points(problem, data)
    if isinstance(points, Features):
        return FeatureSpace(points, Hyperplane)

    def expansion(coefficients: Any) -> Expansion:
        if sparse.issparse(coefficients):
            used = np.flatnonzero(np.diff(coefficients.indptr))
        else:
            used = np.flatnonzero(coefficients.reshape(len(data.rows), -1).any(axis=1))
        rows = data.rows[used]
        vectors = rows if isinstance(kernel, Precomputed) else data.X[rows]
        return Expansion(kernel, vectors, coefficients[used])

    return FeatureSpace(points, expansion, is_convex(problem, points))


def training_points(problem: Problem, data: Data) -> Gram:
    kernel = problem.operator.kernel
    if isinstance(kernel, Precomputed):
        return kernel._points(data.X).take(data.rows)
    if data.client is not None:
        from fenchelsvm.kernels.cluster_points import ClusterPoints

        return ClusterPoints.of(data.client, kernel._points, data.features)
    return kernel._points(data.features)


def _ignores_translation(problem: Problem) -> bool:
    operator, penalties = problem.operator, problem._penalties
    if penalties.bias_cost or penalties.bias_penalty or isinstance(problem.loss, Ball):
        return False
    return type(operator) is Pairwise or (type(operator) is Affine and operator.bias)


def is_convex(problem: Problem, points: Gram) -> bool:
    """Whether the kernel is positive semidefinite. One that the user gave is tested."""
    known = problem.operator.kernel._is_semidefinite()
    if known is not None:
        return known
    some = points.take(
        np.sort(np.random.default_rng(0).permutation(len(points))[:CHECKED_ROWS])
    )
    K = some.block(some)
    rounding = KERNEL_ROUNDING * np.abs(K).max()
    if np.abs(K - K.T).max() > 10 * rounding:
        raise ValueError(
            "the kernel matrix is not symmetric, so it is no kernel; if it is a "
            "similarity that was normalised by rows, use (K + K.T) / 2"
        )
    try:
        np.linalg.cholesky(K + (rounding * len(K) ** 0.5 + 1e-300) * np.eye(len(K)))
    except np.linalg.LinAlgError:
        warnings.warn(
            "the kernel matrix is not positive semidefinite: it has a negative "
            "eigenvalue. The problem is not convex, and the fit finds a stationary "
            "point at best. If it holds distances, pass exp(-gamma * D**2) instead",
            stacklevel=2,
        )
        return False
    return True
