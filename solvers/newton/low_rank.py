"""A kernel of low rank, Q/λ ≈ FᵀF + a diagonal, by randomly pivoted Cholesky.

Landmarks are drawn in rounds, by their weight times the share of their diagonal that is
still missed, so that rows far from all others get one of their own.

Y. Chen, E. Epperly, J. Tropp and R. Webber (2022), Randomly pivoted Cholesky.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dtrtri

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import raise_if_late
from fenchelsvm.duality.table import QUADRATIC
from fenchelsvm.duality.terms import DualFunction
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.resources import resources
from fenchelsvm.kernels.span import pivoted_cholesky
from fenchelsvm.kernels.threads import in_slices, side_by_side
from fenchelsvm.solvers.linalg import Operator, cholesky, cholesky_solve
from fenchelsvm.solvers.newton.memory import WORKSPACE
from fenchelsvm.solvers.newton.system import flushed, scaled_product

FLOP_NS = 0.01  # in float32
CHUNK_FLOPS = 4e9  # of one call, which Ctrl-C has to wait for
CHUNK_ENTRIES = 2**20  # of a temporary
OVERSAMPLING = 1.3  # candidates for each landmark
MAX_ORDER = 3000  # of landmarks × outputs


def is_quadratic(terms: DualFunction) -> bool:
    """Whether one exact Newton step solves the problem."""
    if not isinstance(terms, ScalarTerms) or terms.is_curved or not terms.is_smooth:
        return False
    whole_line = np.isinf(terms.lower).all() and np.isinf(terms.upper).all()
    return bool(terms.table.shape[1] == 1 and whole_line)


def max_rank(points: Gram, outputs: int) -> int:
    column = len(points) * np.dtype(points.dtype).itemsize
    return int(max(min(2 * WORKSPACE // column, len(points), MAX_ORDER // outputs), 1))


def low_rank_ns(points: Gram, outputs: int, order: float) -> float:
    """The cost of F and of one `inverse`, with `order` = landmarks × outputs."""
    flops = (len(points) * (1 + 2 / outputs**2) + 3 * order) * order**2
    return flops * FLOP_NS * np.dtype(points.dtype).itemsize / 4


def distinct_outputs(form: DualForm) -> int:
    """1 where all outputs have one fixed curvature, so that one factor serves them."""
    if not (isinstance(terms := form.terms, ScalarTerms) and is_quadratic(terms)):
        return form.outputs
    curvature = terms.table[:, 0, QUADRATIC].reshape(-1, form.outputs)
    return 1 if (curvature == curvature[:, :1]).all() else form.outputs


class LowRank:
    """A linear model of the `points`, which are some `rows` of the form.

    Its `features` are the columns of E and then the rows of F, with a column for each
    point. Its weights are a matrix of features × outputs.
    """

    def __init__(
        self, form: DualForm, points: Gram, rows: Index, most: int, deadline: float
    ) -> None:
        self.form, self.points, self.rows, self.deadline = form, points, rows, deadline
        self.free, self.rank, self.missed = form.E.shape[1], 0, np.ones(len(rows))
        self.diagonal = (form.diagonal[rows] / form.lam).clip(1e-300)
        self._room: Array = np.empty((self.free + most, len(rows)), points.dtype)
        self._room[: self.free] = form.E[rows].T
        self.outputs = distinct_outputs(form)
        self._random = np.random.default_rng(0)

    @property
    def features(self) -> Array:
        return self._room[: self.free + self.rank]

    def extend(self, weights: Array, most: int) -> int:
        """Add up to `most` landmarks; none if only rounding is left to explain."""
        points, lam, F = self.points, self.form.lam, self.features[self.free :]
        keys = self._random.exponential(size=len(points))
        chances = weights / (weights.sum() + 1e-300) * self.missed + 1e-300
        drawn = np.argsort(keys / chances)[: int(OVERSAMPLING * most) + 1]
        candidates = self.form.points.take(self.rows[drawn])
        known, lengths = F[:, drawn].astype(float), np.sqrt(self.diagonal[drawn])
        rest = candidates.block(candidates) / lam - known.T @ known
        rest /= np.outer(lengths, lengths)
        L, order = pivoted_cholesky(rest, 100 * np.finfo(F.dtype).eps)
        if not (new := min(most, L.shape[1])):
            return 0
        order, added = order[:new], self._room[len(self.features) :][:new]
        inverse = flushed(dtrtri(L[:new, :new], lower=1)[0], F.dtype)
        mix = (inverse / lengths[order]).astype(F.dtype)
        landmarks, shared = points.take(drawn[order]), F[:, drawn[order]].T

        def fill(start: int, stop: int) -> None:
            for left in range(start, stop, step := CHUNK_ENTRIES // new):
                raise_if_late(self.deadline)
                run = slice(left, min(left + step, stop))
                K = landmarks.block(points.take(np.arange(run.start, run.stop)))
                K /= F.dtype.type(lam)
                K += 1e-15 * lengths.min() ** 2  # no subnormal products
                K -= shared @ F[:, run]
                part = np.matmul(mix, K, out=added[:, run])
                self.missed[run] -= (
                    np.einsum("ij,ij->j", part, part) / self.diagonal[run]
                )

        entry_ns = (len(F) + new) * FLOP_NS + points.entry_ns
        in_slices(fill, len(points), added.size * entry_ns)
        self.rank, self.missed = self.rank + new, self.missed.clip(0)
        return new

    def forward(self, weights: Array) -> Array:
        """The decisions, as a matrix of points × outputs."""
        return scaled_product(self.features.T, weights)

    def adjoint(self, pull: Array) -> Array:
        return scaled_product(self.features, pull.reshape(len(self.rows), -1))

    def inverse(self, normal: Array) -> Operator:
        """That of the Hessian in the weights, given the losses' part of it."""
        outputs, matrix = self.outputs, normal.copy()
        diagonal = np.einsum("ii->i", matrix)
        diagonal[self.free * outputs :] += 1
        diagonal[diagonal <= 0] = 1.0
        boost = float(np.finfo(self._room.dtype).eps)
        found = cholesky(matrix.copy, boost, deadline=self.deadline)
        factor = np.eye(len(matrix)) if found is None else found
        return lambda x: cholesky_solve(factor, x.reshape(len(factor), -1)).reshape(
            x.shape
        )

    def normal(self, times: Operator) -> Array:
        """The losses' part of that Hessian, from the product with their curvature."""
        outputs, F = self.outputs, self.features
        matrix = np.empty((len(F), outputs) * 2)
        # Many outputs leave few landmarks, and one product then serves all their pairs.
        is_narrow = outputs > 2 and F.size * len(F) <= resources().block_entries
        outer = F[:, None] * F.astype(float) if is_narrow else None

        def fill(k: int) -> None:
            probe = np.zeros((len(self.rows), self.form.outputs))
            probe[:, k] = 1.0
            curvatures = times(probe.ravel()).reshape(probe.shape)
            if outer is not None:
                matrix[:, k] = outer @ curvatures
                return
            for m in range(k + 1):
                gram = _gram(F, curvatures[:, m], self.deadline)
                matrix[:, k, :, m] = matrix[:, m, :, k] = gram

        side_by_side(fill, range(outputs - 1, -1, -1))
        return matrix.reshape(len(F) * outputs, -1)


def _gram(F: Array, weights: Array, deadline: float) -> Array:
    """F·diag(weights)·Fᵀ in float64."""
    size, total = np.abs(weights).max() + 1e-300, np.zeros((len(F),) * 2)
    width = max(int(CHUNK_FLOPS) // max(total.size, 1), 2 * len(F))

    def square(some: Index) -> Array:
        raise_if_late(deadline)
        half = F.take(some, axis=1)
        half *= np.sqrt(np.abs(weights[some]) / size).astype(F.dtype)
        return half @ half.T

    for sign in 1.0, -1.0:
        used = np.flatnonzero(sign * weights > 1e-12 * size)
        runs = [used[left : left + width] for left in range(0, len(used), width)]
        for start in range(0, len(runs), 4):
            for part in side_by_side(square, runs[start : start + 4]):
                total += sign * size * part
    return total
