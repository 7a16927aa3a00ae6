"""A subspace of landmarks, as explicit features K_nm·(K_mm⁺)^½."""

from __future__ import annotations

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.geometry import Geometry, is_convex
from fenchelsvm.fit.predictor import Expansion
from fenchelsvm.ir.table import EPS
from fenchelsvm.kernels.features import MatrixFeatures
from fenchelsvm.kernels.matrices import Matrix
from fenchelsvm.model.kernels import Precomputed
from fenchelsvm.model.problem import Problem


def landmarks_of(problem: Problem, data: Data) -> Matrix:
    """The landmarks as `Expansion.vectors`: points, or row numbers if precomputed."""
    assert problem._penalties.subspace is not None
    given, (count, width) = problem._penalties.subspace.landmarks, data.X.shape
    precomputed = isinstance(problem.operator.kernel, Precomputed)
    if isinstance(given, int):
        rows = np.sort(np.random.default_rng(0).permutation(data.rows)[:given])
    elif (rows := np.array(given)).ndim == 2:
        if precomputed or rows.shape[1] != width:
            raise ValueError(
                f"landmarks given as points need the {width} features of X, and a "
                "kernel that is not precomputed; or give row numbers"
            )
        return rows
    elif rows.max() >= count:
        raise ValueError(
            f"the landmarks name row {rows.max()}, but X has {count} rows, numbered "
            "from 0"
        )
    return rows if precomputed else data.X[rows]


def subspace_geometry(problem: Problem, data: Data) -> Geometry:
    kernel, vectors = problem.operator.kernel, landmarks_of(problem, data)
    if isinstance(kernel, Precomputed):
        everything = kernel._points(data.X)
        landmarks, rows = everything.take(vectors), everything.take(data.rows)
    else:
        landmarks = kernel._points(vectors)
        rows = landmarks.like(data.features)
    if not is_convex(problem, landmarks):
        raise ValueError("Subspace needs a positive semidefinite kernel, such as RBF")
    values, directions = np.linalg.eigh(landmarks.block(landmarks))
    kept = values > 100 * EPS * values[-1]
    kept[-1] = True
    basis = directions[:, kept] / np.sqrt(values[kept].clip(1e-300))
    features = MatrixFeatures(rows.product(landmarks, basis))
    return Geometry(features, lambda w: Expansion(kernel, vectors, basis @ w))
