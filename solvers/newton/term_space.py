"""Newton directions for w = Σβ_jφ_j/λ, from a system on the curved terms alone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf

from fenchelsvm.ir.form import DualForm, Solution
from fenchelsvm.ir.terms import Curvature
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.threads import blas_for
from fenchelsvm.solvers.newton.space import Direction

MAX_CONDITION = 1e13


class TermSpace:
    """Write β − α = Bζ + rest, with H = BBᵀ and G = BᵀE. The step is Δβ = −rest − By:

        (I + BᵀQB/λ)·y − G·Δb = ζ − BᵀQ·rest/λ
        Gᵀy + damping·Δb      = Eᵀ(β − rest) − h

    After a full step `rest` is zero until a term changes its piece, so that a step
    costs one factorisation of the size of the free set and few kernel columns.
    """

    def __init__(self, form: DualForm, start: Solution | None) -> None:
        self.form = form
        self.beta = np.zeros(len(form)) if start is None else start.alpha.copy()
        self.scores = form.scores(self.beta).copy()
        trace = float(form.diagonal.sum()) + 1e-300
        self.max_sigma = MAX_CONDITION * form.lam / trace

    def direction(self, alpha: Array, H: Curvature, damping: Array) -> Direction:
        form, z = self.form, self.beta - alpha
        zeta = z[H.index] / H.root
        rest = z - H.spread(zeta)
        if H.mixing is None:
            rest[H.index] = 0.0
        pushed = form.times(rest)
        G = H.gather(form.offset_rows(H.index))
        solve = self._factor(H)
        y = solve(zeta - H.gather(pushed[H.index]))
        response = solve(G)
        on_offsets = (form.E.T**2 @ damping.reshape(len(form.E), -1)).ravel()
        offsets = np.linalg.lstsq(
            G.T @ response + np.diag(on_offsets * self._softening(H)),
            form.totals(self.beta - rest) - form.h - G.T @ y,
            rcond=1e-15,
        )[0]
        curved = H.spread(y + response @ offsets)
        change, scores = -rest - curved, -pushed - form.times(curved)
        slope = z @ scores + (form.h - form.totals(alpha)) @ offsets
        after = np.where(H.diagonal > 0, self.beta + change, alpha)
        return Direction(change, scores, offsets, after, slope, change @ scores)

    def _softening(self, H: Curvature) -> float:
        """The offsets see the curvature of a term only as far as w cannot absorb it."""
        largest = H.diagonal.max() * self.form.diagonal.max() / self.form.lam
        return 1 / (1 + largest * len(H.index))

    def _factor(self, H: Curvature) -> Callable[[Array], Array]:
        """Solves with I + BᵀQB/λ."""
        form = self.form
        if not len(H.index):
            return lambda right: right
        rows, outputs = np.divmod(H.index, form.outputs)
        points = form.points.take(rows)
        Q = points.block(points)
        if form.outputs > 1:
            Q *= outputs == outputs[:, None]
        if H.mixing is not None:
            Q = H.mixing.T @ (H.mixing.T @ Q).T
        matrix = Q * (H.root / form.lam)
        matrix *= H.root[:, None]
        factor = _cholesky(matrix)
        return lambda right: cho_solve((factor, True), right, check_finite=False)

    def advance(self, direction: Direction, step: float) -> None:
        moved = self.beta + step * direction.coordinates
        self.beta = direction.alpha if step == 1 else moved
        self.scores += step * direction.scores

    def weights_after(self, direction: Direction) -> None:
        return None


def _cholesky(matrix: Array) -> Array:
    """Of I + matrix. A given kernel may be indefinite by its rounding, so try harder."""
    diagonal = np.einsum("ii->i", matrix)
    original = diagonal.copy()
    for boost in 1e-15, 1e-12, 1e-9, 1e-6, 1e-3:
        diagonal[:] = 1 + original * (1 + boost)
        with blas_for(len(matrix) ** 3 / 3):
            factor, failed = dpotrf(matrix.T, lower=1, clean=0)
        if not failed:
            return factor
    raise ValueError(
        "the kernel matrix is not positive semidefinite, so the problem is not convex; "
        "check the kernel, or use solver='smo', which finds a stationary point"
    )
