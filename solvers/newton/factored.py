"""Solving with a Hessian in (w, b), also after some rows' curvatures have changed."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.linalg import lu_solve, solve_triangular
from scipy.linalg.lapack import dgecon, dgetrf

from fenchelsvm.kernels.features import BLAS_NS, GRAM_NS, Features
from fenchelsvm.kernels.matrices import Array, dense
from fenchelsvm.kernels.span import Span
from fenchelsvm.kernels.threads import blas_for
from fenchelsvm.solvers.linalg import cholesky, cholesky_solve
from fenchelsvm.solvers.newton.weight_updates import RunningNormal

CORRECTION_NS = 300_000  # of the interpreter's part
MOST_GAIN = 1e5  # by which a correction may change an eigenvalue; it loses those digits
SLICE_NS = 4e8  # of one call, which Ctrl-C has to wait for


class Factored:
    """A Cholesky factor, with corrections of low rank by Woodbury's identity.

    With a `span`, the matrix is that of the kernel values. To bring it into the basis
    would cost several times as much as its factor, so the vectors leave the basis.
    """

    def __init__(self, factor: Array, span: Span | None) -> None:
        self.factor, self.span = factor, span
        self.corrections: list[tuple[Array, tuple[Array, Array]]] = []

    @classmethod
    def of(
        cls,
        matrix: Array,
        ridge: Array,
        span: Span | None,
        deadline: float,
        boost: float = 1e-14,
    ) -> Factored | None:
        """Of matrix + diag(ridge); None if that is far from definite."""

        def ridged() -> Array:
            found, first = matrix.copy(), len(span.basis) if span else 0
            np.einsum("ii->i", found)[first:] += ridge[first:]
            if span:
                span.add_ridge(found, ridge[0])
            return found

        factor = cholesky(ridged, boost, deadline=deadline)
        return None if factor is None else cls(factor, span)

    def _divided(self, right: Array, transposed: bool = False) -> Array:
        return self.span.divided(right, transposed) if self.span else right

    def _solved(self, right: Array) -> Array:
        x = cholesky_solve(self.factor, right)
        for V, middle in self.corrections:
            x -= V @ lu_solve(middle, V.T @ right, check_finite=False)
        return x

    def solve(self, right: Array) -> Array:
        """For a flattened matrix, with a column for each output that shares it."""
        right = self._divided(right.reshape(len(self.factor), -1), True)
        return self._divided(self._solved(right)).ravel()

    def whiten(self, right: Array) -> Array:
        """R⁻¹·right, for the RᵀR that was factored."""
        return self._divided(solve_triangular(self.factor, right, check_finite=False))

    def correction_ns(self, count: int | np.integer) -> float:
        """Corrections may take half as much memory as the factor."""
        order = len(self.factor)
        rank = count + sum(V.shape[1] for V, _ in self.corrections)
        each = order * (10 + GRAM_NS * (order + 2 * rank)) + BLAS_NS * count**2
        return float(CORRECTION_NS + count * each) if 2 * rank < order else np.inf

    def correct(self, rows: Array, changes: Array) -> bool:
        """Add rowsᵀ·diag(changes)·rows, unless that would lose too many digits."""
        rows = rows * np.sqrt(np.abs(changes))[:, None]
        work = len(rows) * self.factor.size
        parts = np.array_split(rows, min(1 + int(work * GRAM_NS / SLICE_NS), len(rows)))
        with blas_for(2 * work):
            V = np.hstack([self._solved(part.T) for part in parts])
            middle = rows @ V + np.diag(np.sign(changes))
            if not np.abs(middle).max() < MOST_GAIN:
                return False
            factors = dgetrf(middle)[:2]
        if is_sound := dgecon(factors[0], 1.0)[0] > 1 / MOST_GAIN:
            self.corrections.append((V, factors))
        return bool(is_sound)


class KeptFactor:
    """Follows diag(ridge) + DᵀHD from step to step, for a diagonal H and D = [F E]."""

    def __init__(self, features: Features, E: Array, shrinkage: float) -> None:
        raw = features.before_basis()
        self.features: Features = raw[0] if raw else features
        self.span: Span | None = raw[1] if raw else None
        self.E, self.running = E, RunningNormal(shrinkage)
        self.factored: Factored | None = None
        self.curvature = np.zeros(0)

    def correction_ns(self, curvature: Array) -> float:
        if self.factored is None:
            return np.inf
        return self.factored.correction_ns(
            np.count_nonzero(curvature != self.curvature)
        )

    def corrected(self, curvature: Array) -> Factored | None:
        """The last factor, if it can follow the rows whose curvature has changed."""
        if self.factored and len(rows := np.flatnonzero(curvature != self.curvature)):
            D = np.hstack([dense(self.features.rows(rows)), self.E[rows]])
            if not self.factored.correct(D, curvature[rows] - self.curvature[rows]):
                return None
        self.curvature = curvature
        return self.factored

    def renewed(
        self, curvature: Array, ridge: Array, deadline: float
    ) -> Factored | None:
        self.factored, self.curvature = None, curvature  # frees the memory
        normal = partial(self.features.bordered, self.E)
        matrix = self.running.updated(curvature, normal, ridge)
        self.factored = Factored.of(matrix, ridge, self.span, deadline)
        return self.factored
