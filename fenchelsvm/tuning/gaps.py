"""Weighted sums over the differences between the rows of two matrices."""

from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.jit import jit
from fenchelsvm.kernels.matrices import Array, Matrix, dense


def squared_gaps(M: Array, A: Matrix, B: Matrix) -> Array:
    """Σ_ij M_ij·(A_ik − B_jk)² for each k."""
    down, across = M @ np.ones(M.shape[1]), np.ones(len(M)) @ M
    return down @ (A * A) + across @ (B * B) - 2 * (A * (M @ B)).sum(axis=0)


def outer_gaps(M: Array, A: Matrix, B: Matrix) -> Array:
    """Σ_ij M_ij·(A_i − B_j)(A_i − B_j)ᵀ."""
    A, B = dense(A), dense(B)
    mixed = A.T @ (M @ B)
    return (A.T * M.sum(axis=1)) @ A + (B.T * M.sum(axis=0)) @ B - mixed - mixed.T


def absolute_gaps(M: Array, A: Matrix, B: Matrix) -> Array:
    """Σ_ij M_ij·|A_ik − B_jk| for each k."""
    gaps = np.zeros(A.shape[1])
    used = np.arange(A.shape[1])
    if sparse.issparse(A):
        used = np.union1d(A.indices, B.indices)
    for some in np.array_split(used, 1 + len(used) // 1024):
        left, right = (np.ascontiguousarray(dense(Z[:, some])) for Z in (A, B))
        part = np.zeros(len(some))
        _add_absolute_gaps(np.ascontiguousarray(M), left, right, part)
        gaps[some] = part
    return gaps


@jit
def _add_absolute_gaps(M: Any, A: Any, B: Any, out: Any) -> None:
    for i in range(len(A)):
        for j in range(len(B)):
            for k in range(len(out)):
                out[k] += M[i, j] * abs(A[i, k] - B[j, k])
