"""Wide features under a ridge, in a basis of their rows' span.

With K = FFᵀ = LLᵀ, the rows of L have the same inner products as those of F, so both
give the same dual. L is square, and w = Fᵀα/λ is needed only at the end (Hastie and
Tibshirani, 2004).
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from time import monotonic
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import solve_triangular

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.extended import WithOrigin
from fenchelsvm.kernels.features import GRAM_NS
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.span import negligible, pivoted_cholesky, unit_lengths
from fenchelsvm.kernels.threads import blas_for
from fenchelsvm.solvers.newton.costs import MAX_ORDER, cholesky_ns
from fenchelsvm.solvers.stages import Method

COLUMNS_PER_ROW = 3  # with fewer, a product with L saves too little
FACTORS = 6  # L and the fit on it cost about this many factorisations


class _RowSpan:
    """The rows of L, of which those at the `pivots` form a triangle."""

    def __init__(self, features: MatrixFeatures) -> None:
        count = len(features)
        K = MatrixFeatures(features.matrix.T).normal(np.ones(features.width))
        lengths = unit_lengths(np.diagonal(K))
        K /= np.outer(lengths, lengths)
        with blas_for(count**3):
            L, order = pivoted_cholesky(K, negligible(count))
        self.rows, self.pivots = np.empty(L.shape), order[: L.shape[1]]
        self.rows[order] = L * lengths[order, None]
        self.solve = partial(
            solve_triangular, self.rows[self.pivots], lower=True, check_finite=False
        )


_SPANS: WeakKeyDictionary[MatrixFeatures, _RowSpan] = WeakKeyDictionary()  # for paths


def _dense_rows(form: DualForm) -> MatrixFeatures | None:
    own = form.points.base if isinstance(form.points, WithOrigin) else form.points
    if not (form.lam > 0 and isinstance(own, MatrixFeatures)) or own.is_sparse:
        return None
    return own if len(own) <= min(own.width / COLUMNS_PER_ROW, MAX_ORDER) else None


def row_space_ns(form: DualForm, deadline: float = math.inf) -> float:
    """What `in_row_space` may cost; infinite if it does not suit, or would be late."""
    if (own := _dense_rows(form)) is None:
        return math.inf
    gram_ns = 0 if own in _SPANS else GRAM_NS * own.width * len(own) ** 2 / 2
    cost = gram_ns + FACTORS * cholesky_ns(len(own))
    return cost if monotonic() + cost / 1e9 < deadline else math.inf


def in_row_space(
    method: Method, form: DualForm, stop: Stop, start: Solution | None
) -> Solution:
    """It stalls if K, which squares the condition of F, has lost too many digits."""
    own = _dense_rows(form)
    assert own is not None
    if own not in _SPANS:
        _SPANS[own] = _RowSpan(own)
    if not len((span := _SPANS[own]).pivots):
        zero = form.terms.project(np.zeros(len(form)))
        return Solution(zero, status="stalled")

    def widened(found: Solution) -> Solution:
        if found.weights is None:
            return found
        by_row = form.columns(np.zeros(len(own) * form.outputs))
        by_row[span.pivots] = span.solve(form.columns(found.weights.ravel()), trans=1)
        return replace(found, weights=own.adjoint(by_row).ravel())

    if start is not None and start.weights is not None:
        scores = own.forward(form.columns(start.weights.ravel()))
        start = replace(start, weights=span.solve(scores[span.pivots]).ravel())
    rows = np.pad(span.rows, [(0, len(form.points) - len(own)), (0, 0)])
    narrow = replace(form, points=MatrixFeatures(rows))
    found = widened(method(narrow, stop.after(0, widened), start))
    is_short = found.status == "optimal" and assess(form, found).violation > stop.tol
    return replace(found, status="stalled") if is_short else found
