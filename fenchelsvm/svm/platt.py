"""Probabilities from decisions, by a sigmoid fitted on held-out rows (Platt, 2000)."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.special import expit

from fenchelsvm.errors import NoSolutionError
from fenchelsvm.kernels.matrices import Array, Index, Matrix

FOLDS = 5
NEWTON_STEPS = 100


def row_keys(X: Matrix, random: np.random.RandomState) -> Array:
    """A random number for each row, which is the same for equal rows."""
    direction = random.standard_normal(X.shape[1])
    return X @ direction if sparse.issparse(X) else np.einsum("ij,j->i", X, direction)


def held_out_decisions(
    decide: Callable[[Array, Index], Array],
    fitted: Array,
    keys: Array,
    ranks: Index,
    weights: Array,
) -> Array:
    """Each row's decisions from a model that has seen neither it nor its copies.

    `decide(weights, rows)` trains and decides. Each class keeps its total weight in
    every fold, so a nu stays feasible. A row that cannot be spared keeps `fitted`.
    """
    folds, decisions = _folds(keys, ranks, weights), fitted.copy()
    totals = np.bincount(ranks, weights)
    for fold in range(folds.max() + 1):
        rows, rest = np.flatnonzero(folds == fold), weights * (folds != fold)
        try:
            rest *= (totals / np.bincount(ranks, rest))[ranks]
            decisions[rows] = decide(rest, rows)
        except NoSolutionError:
            continue
    return decisions


def _folds(keys: Array, ranks: Index, weights: Array) -> Index:
    """Each class's distinct rows are dealt out in turn; −1 is never held out."""
    folds, dealt = np.full(len(ranks), -1), 0
    for rank in range(ranks.max() + 1):
        rows = np.flatnonzero((ranks == rank) & (weights > 0))
        distinct, place = np.unique(keys[rows], return_inverse=True)
        if len(distinct) > 1:
            folds[rows], dealt = (dealt + place) % FOLDS, dealt + len(distinct)
    return folds


def sigmoids(decisions: Array, ranks: Index, weights: Array) -> tuple[Array, Array]:
    """For each pair, A and B with P(first class) = 1/(1 + exp(A·decision + B))."""
    found = []
    for column, pair in enumerate(combinations(range(ranks.max() + 1), 2)):
        rows = ((ranks == pair[0]) | (ranks == pair[1])) & (weights > 0)
        is_first = ranks[rows] == pair[0]
        found.append(_sigmoid(decisions[rows, column], is_first, weights[rows]))
    slopes, offsets = np.array(found).T
    return slopes.copy(), offsets.copy()


def _sigmoid(decisions: Array, is_first: Array, weights: Array) -> tuple[float, float]:
    """Maximum likelihood on labels that are pulled in by one imagined row each."""
    first, second = weights[is_first].sum(), weights[~is_first].sum()
    targets = np.where(is_first, (first + 1) / (first + 2), 1 / (second + 2))
    shares = weights / (first + second)
    base = float(shares @ targets)
    flat = float(np.log((1 - base) / base))
    centre = float(shares @ decisions)
    size = float(np.sqrt(shares @ (decisions - centre) ** 2))
    # A rising sigmoid would contradict the classifier; the best of the rest is flat.
    if not shares @ ((decisions - centre) * (targets - base)) > 1e-12 * size:
        return 0.0, flat
    Z = np.column_stack([(decisions - centre) / size, np.ones(len(decisions))])
    slope, offset = _logistic_fit(Z, targets, shares, np.array([0.0, flat]))
    return slope / size, offset - slope * centre / size


def _logistic_fit(Z: Array, targets: Array, shares: Array, point: Array) -> Array:
    def cost(at: Array) -> float:
        z = Z @ at
        return float(shares @ (np.logaddexp(0, z) - (1 - targets) * z))

    for _ in range(NEWTON_STEPS):
        p = expit(-(Z @ point))
        gradient = Z.T @ (shares * (targets - p))
        hessian = (Z.T * (shares * p * (1 - p))) @ Z + 1e-14 * np.eye(2)
        step, before = np.linalg.solve(hessian, gradient), cost(point)
        if gradient @ step < 1e-24:
            break
        while cost(point - step) > before + 1e-15:
            step /= 2
        point = point - step
    return point
