"""Landmarks for the Nyström method: a seeded sample of rows, moved by k-means.

Each of ROUNDS rounds gives every row to its nearest landmark, and moves that to the
weighted mean of its rows (K. Zhang, I. Tsang and J. Kwok, ICML, 2008).
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.fit.data import Data
from fenchelsvm.kernels.matrices import Array, Index, Matrix, as_matrix
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.sums import pieces
from fenchelsvm.kernels.threads import side_by_side
from fenchelsvm.model.kernels import RBF, Kernel, Laplacian, Precomputed

ROWS_PER_LANDMARK, LEAST_ROWS, MOST_VALUES = 20, 2000, 2**23  # of the sample
ROUNDS = 5  # of k-means; later ones gain little
MOST_FILL = 3  # centres of sparse rows may have this many times the rows' non-zeros


def chosen_landmarks(kernel: Kernel, data: Data, count: int) -> Matrix:
    """Distinct rows, drawn by weight; their numbers if the kernel is precomputed.

    Under a kernel of distances they then move to the centres of their clusters,
    which lowers the error of the subspace. If there are no more distinct rows than
    `count`, all are landmarks and the subspace changes nothing.
    """
    random = np.random.default_rng(0)
    if isinstance(kernel, Precomputed):
        return data.rows[_drawn(data.weights, count, random)]
    affordable = MOST_VALUES * data.X.shape[0] // max(data.X.size, 1)
    size = max(min(ROWS_PER_LANDMARK * count, affordable), 2 * count, LEAST_ROWS)
    index, weights = _sample(data.weights, size, random)
    drawn = as_matrix(data.X[data.rows[index]])
    X, weights = _distinct(sparse.csr_array(drawn), weights)
    landmarks = X[_drawn(weights, count, random)]
    if isinstance(kernel, RBF | Laplacian) and count < X.shape[0]:
        landmarks = _centres(kernel, X, weights, landmarks)
    return landmarks if sparse.issparse(drawn) else landmarks.toarray()


def _drawn(weights: Array, count: int, random: Any) -> Index:
    """Without replacement, by the method of Efraimidis and Spirakis."""
    if count >= len(weights):
        return np.arange(len(weights))
    keys = random.exponential(size=len(weights)) / weights
    return np.sort(np.argpartition(keys, count)[:count])


def _sample(weights: Array, size: int, random: Any) -> tuple[Index, Array]:
    """Some rows, and the weight that each stands for.

    A light row is drawn in proportion to its weight, and a heavy one only once.
    """
    if size >= len(weights):
        return np.arange(len(weights)), weights
    keys = random.exponential(size=len(weights)) / weights
    order = np.argpartition(keys, size)
    index = np.sort(order[:size])
    return index, weights[index] / -np.expm1(-weights[index] * keys[order[size]])


def _distinct(X: Matrix, weights: Array) -> tuple[Matrix, Array]:
    """Equal rows merged, in an order that does not depend on the one they came in."""
    sizes = np.zeros(X.shape[1])
    np.maximum.at(sizes, X.indices, np.abs(X.data))
    probe = np.random.default_rng(1).uniform(1, 2, len(sizes))
    keys = X @ (probe / np.where(sizes > 0, sizes, 1.0))
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return X[first], np.bincount(which, weights)


def _most_alike(points: Gram, others: Gram) -> Iterable[tuple[Index, Array]]:
    if points.is_on_device:
        from fenchelsvm.kernels.cuda.blocks import most_alike

        return most_alike(points, others)

    def best(part: Index) -> tuple[Index, Array]:
        K = points.take(part).block(others)
        return (places := K.argmax(axis=1)), K[np.arange(len(K)), places]

    return side_by_side(best, pieces(np.arange(len(points)), len(others)))


def _centres(kernel: Kernel, X: Matrix, weights: Array, centres: Matrix) -> Matrix:
    """Lloyd's rounds, with each row going to the centre that is most like it."""
    points, count, most = kernel._points(X), centres.shape[0], MOST_FILL * centres.nnz
    for _ in range(ROUNDS):
        found = _most_alike(points, points.like(centres))
        nearest, likeness = map(np.concatenate, zip(*found, strict=True))
        pull = weights * (likeness > 1e-100)  # a row that is like none moves none
        totals = np.bincount(nearest, pull, count)
        shares = pull / np.where(totals > 0, totals, 1.0)[nearest]
        layout = shares, (nearest, np.arange(len(points)))
        means = sparse.csr_array(layout, (count, len(points))) @ X
        moved = as_matrix(means + sparse.diags_array(1.0 * (totals == 0)) @ centres)
        if moved.nnz > most:
            break
        centres = moved
    return centres
