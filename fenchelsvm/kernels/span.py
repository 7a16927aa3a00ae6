"""An orthonormal basis of the span of some points, by pivoted Cholesky."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtrtri, get_lapack_funcs

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.sums import BAND, pieces
from fenchelsvm.kernels.threads import blas_for


def negligible(count: int) -> float:
    """What is left of a point's unit squared length if the others span it."""
    return 100 * float(np.finfo(float).eps) * count


def unit_lengths(diagonal: Array) -> Array:
    """The divisors that give the points length 1, or leave them at 0."""
    return np.sqrt(np.where(diagonal > 0, diagonal, 1.0))


def pivoted_cholesky(unit: Array, tol: float) -> tuple[Array, Index]:
    """L and an order with LLᵀ ≈ unit[order][:, order], which is overwritten.

    L is lower triangular, and has a column for each pivot above `tol`.
    """
    has_pivot = unit.diagonal().max() > tol  # LAPACK takes the first one in any case
    L, order, rank, _ = get_lapack_funcs("pstrf", (unit,))(
        unit.T, tol=tol, lower=1, overwrite_a=1
    )
    for left in range(0, rank, BAND):  # in place, since L may fill much of the memory
        band = slice(left, left + BAND)
        L[:left, band], L[band, band] = 0, np.tril(L[band, band])
    return L[:, : rank * has_pivot], order - 1


def pivoted_inverse(K: Array, least: float) -> tuple[Index, Array]:
    """The pivots above `least`, and R⁻¹ for the RᵀR = K on them. K is overwritten."""
    with blas_for(len(K) ** 3):
        L, order = pivoted_cholesky(K, least)
        corner = L[: L.shape[1]]
        inverse = dtrtri(corner, 1, overwrite_c=1)[0].T if L.size else np.zeros((1, 1))
    return order[: len(inverse)].astype(np.intp), inverse


def _bands(points: Gram) -> Iterator[tuple[slice, Array]]:
    """The kernel matrix, some rows at a time."""
    for part in pieces(np.arange(len(points)), len(points)):
        yield slice(part[0], part[-1] + 1), points.take(part).block(points)


def orthonormal_basis(points: Gram) -> tuple[Index, Array, float]:
    """Some points, an upper triangular B with BᵀKB = I on them, and about the
    condition number of that K. The other points are in their span, but for rounding."""
    lengths, K = unit_lengths(points.diagonal()), np.empty((len(points),) * 2)
    for rows, block in _bands(points):
        np.divide(block / lengths, lengths[rows, None], out=K[rows])
    chosen, basis = pivoted_inverse(K, negligible(len(K)))
    condition = float(np.linalg.norm(basis)) ** 2
    basis /= lengths[chosen, None]
    return chosen, basis, condition or np.inf


@dataclass(frozen=True, eq=False)
class Span:
    """Landmarks and their `orthonormal_basis` B, so that Bᵀ(G + λK)B = BᵀGB + λI."""

    landmarks: Gram
    basis: Array

    def add_ridge(self, matrix: Array, lam: float) -> None:
        """Add λK to the top left corner."""
        for rows, block in _bands(self.landmarks):
            block *= lam
            matrix[rows, : len(self.basis)] += block

    def divided(self, right: Array, transposed: bool = False) -> Array:
        """B⁻¹ or B⁻ᵀ times the first rows of `right`, and then its other rows."""
        own, others = np.split(right, [len(self.basis)])
        found = solve_triangular(self.basis, own, int(transposed), check_finite=False)
        return np.concatenate([found, others])
