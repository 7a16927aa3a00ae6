"""A subspace of landmarks, as explicit features K_nm·B with BᵀK_mm·B = I.

They are stored only if they are few. Otherwise the rows stream by in blocks, and
no more than `kept_bytes` of them stay in memory between one pass and the next. On a
cluster, the workers make them anew from their blocks of the data in each pass.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.landmarks import chosen_landmarks
from fenchelsvm.fit.predictor import Expansion
from fenchelsvm.fit.semidefinite import is_convex
from fenchelsvm.kernels.cluster_rows import ClusterBlocks, ClusterMatrix
from fenchelsvm.kernels.device import on_gpu
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index, Matrix, as_matrix
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.resources import resources
from fenchelsvm.kernels.span import orthonormal_basis
from fenchelsvm.kernels.streamed import InBasis, KernelColumns, RowBlocks
from fenchelsvm.model.kernels import Precomputed
from fenchelsvm.model.primal import Space
from fenchelsvm.solvers.newton.memory import available

MOST_EXPLICIT = 4000  # rows whose whole span gets a basis
WORTH_KEEPING_NS = 1.0  # a kernel value that costs less is computed as fast as read
LEAST_SHARE = 0.2  # of the kernel values, below which none are kept
MOST_CONDITION = 1e8  # of K_mm, up to which the basis is applied to sums of squares


def landmarks_of(space: Space, data: Data) -> Matrix:
    """The landmarks as `Expansion.vectors`: points, or row numbers if precomputed."""
    given, (count, width) = space.subspace.landmarks, data.X.shape
    precomputed = isinstance(space.kernel, Precomputed)
    if given is None:
        if len(data.rows) > MOST_EXPLICIT:
            raise ValueError(
                "a kernel function whose norm shares a bound with other unknowns can "
                f"be taken on at most {MOST_EXPLICIT:,} rows, not {len(data.rows):,}; "
                "add fs.Subspace(landmarks)(f) to the objective"
            )
        return data.rows if precomputed else as_matrix(data.X[data.rows])
    if isinstance(given, int):
        return chosen_landmarks(space.kernel, data, given)
    if (rows := np.array(given)).ndim == 2:
        if precomputed or rows.shape[1] != width:
            raise ValueError(
                f"landmarks given as points need the {width} features of X, and a "
                "kernel that is not precomputed; or give row numbers"
            )
        return rows
    if rows.max() >= count:
        raise ValueError(
            f"the landmarks name row {rows.max()}, but X has {count} rows, numbered "
            "from 0"
        )
    return rows if precomputed else as_matrix(data.X[rows])


def subspace_features(
    space: Space, data: Data
) -> tuple[Features, Callable[[Array], Expansion]]:
    """The rows in a basis of the landmarks' span, and the way back from weights."""
    kernel, vectors = space.kernel, landmarks_of(space, data)
    everything = kernel._points(data.X) if isinstance(kernel, Precomputed) else None
    landmarks = (
        kernel._points(vectors) if everything is None else everything.take(vectors)
    )
    if not is_convex(kernel, landmarks):
        raise ValueError("Subspace needs a positive semidefinite kernel, such as RBF")
    if landmarks.is_on_device:
        features, coefficients = _on_device(landmarks, data)
    else:
        features, coefficients = _on_processors(landmarks, everything, data)
    is_local = data.client is None or everything is not None
    if is_local and len(features) * features.width <= resources().stored_entries:
        features = MatrixFeatures(features.rows(np.arange(len(features))))
    return features, lambda w: Expansion(kernel, vectors, coefficients(w))


def _on_processors(
    landmarks: Gram, everything: Gram | None, data: Data
) -> tuple[Features, Callable[[Array], Array]]:
    chosen, basis, condition = orthonormal_basis(landmarks)
    count, landmarks = len(landmarks), landmarks.take(chosen)
    inside = basis if condition > MOST_CONDITION else None
    columns = _Columns(landmarks, inside, everything)
    if data.client is None or everything is not None:
        features = columns.of(data.X, data.rows, resources().kept_bytes)
    else:
        X = ClusterMatrix.of(data.client, data.X)
        features = ClusterBlocks.of(X, data.rows, columns.of)
    if inside is None:
        features = InBasis(features, basis)
        features.landmarks = landmarks

    def coefficients(weights: Array) -> Array:
        found = np.zeros((count, *weights.shape[1:]))
        found[chosen] = basis @ weights
        return found

    return features, coefficients


def _on_device(
    landmarks: Gram, data: Data
) -> tuple[Features, Callable[[Array], Array]]:
    """Rows for which either memory has no room are sent anew in each pass."""
    from fenchelsvm.kernels.cuda import runtime, subspace

    basis, condition = subspace.orthonormal_basis(landmarks)
    room = int(min(runtime.available(), available()) / 4)
    columns = _Columns(landmarks, None, None).of(data.X, data.rows, room)
    features = subspace.InDeviceBasis(columns, basis, condition > MOST_CONDITION)
    return features, features.coefficients


@dataclass(frozen=True, eq=False)
class _Columns:
    """Kernel values against the landmarks, times the `basis` if there is one.

    Under a precomputed kernel, `everything` holds the points of all rows.
    """

    landmarks: Gram
    basis: Array | None
    everything: Gram | None

    def of(self, X: Matrix, rows: Index | None = None, kept_bytes: int = 0) -> Features:
        rows = np.arange(X.shape[0]) if rows is None else rows
        values = X.size / X.shape[0]
        # Keeping a few blocks of kernel values saves less than keeping all the points.
        share = kept_bytes / (8 * len(rows) * (count := len(self.landmarks)))
        is_dear = self.landmarks.entry_ns > WORTH_KEEPING_NS * (1 if share >= 1 else 4)
        is_dear &= share > LEAST_SHARE and not on_gpu()
        held = count if is_dear else 1.5 * values + 4
        # Each block has a Gram matrix of its own, which its rows must outweigh.
        entries = max(resources().streamed_entries, 0 if on_gpu() else count**2 / 4)
        height = max(int(entries / max(held, values)), 64)
        kept = int(kept_bytes / (8 * held * height))
        parts = [rows[top : top + height] for top in range(0, len(rows), height)]

        def make(k: int) -> Features:
            block: Features = KernelColumns(self._points(X, parts[k]), self.landmarks)
            if self.basis is not None:
                block = InBasis(block, self.basis, by_rows=True)
            if not (is_dear and k < kept):
                return block
            stored = block.rows(np.arange(len(block)))
            return MatrixFeatures(np.ascontiguousarray(stored))

        return RowBlocks(map(len, parts), make, kept)

    def _points(self, X: Matrix, index: Index) -> Gram:
        if self.everything is not None:
            return self.everything.take(index)
        is_run = index[-1] - index[0] + 1 == len(index)
        rows = slice(index[0], index[-1] + 1) if is_run else index
        return self.landmarks.like(as_matrix(X[rows]))
