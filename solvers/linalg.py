"""The linear algebra that the solvers share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs, solve_triangular
from scipy.linalg.blas import daxpy

from fenchelsvm.duality.stop import raise_if_late
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.threads import blas_for, raise_if_abandoned

Operator = Callable[[Array], Array]

ONE_CALL = 5000  # LAPACK factors this order within a second
PANEL = 512


def cholesky(
    make: Callable[[], Array],
    boost: float,
    most: float = 1e3,
    deadline: float = math.inf,
) -> Array | None:
    """The upper factor, for `cholesky_solve`, of a matrix with a raised diagonal.

    The relative rise starts at `boost`, and grows until the factor exists; None if
    that takes more than `most`. `make` gives a new C-ordered matrix to overwrite.
    """
    while boost <= most:
        matrix = make()
        np.einsum("ii->i", matrix)[:] *= 1 + boost
        with blas_for(len(matrix) ** 3 / 3):
            if _factor_in_place(matrix, deadline):
                return matrix.T
        boost = 30 * max(boost, float(np.finfo(matrix.dtype).eps))
        del matrix
    return None


def cholesky_solve(factor: Array, right: Array) -> Array:
    """For one vector, BLAS is three times as fast as LAPACK."""
    if right.size != len(factor):
        return get_lapack_funcs("potrs", (factor,))(factor, right)[0]
    trsv = get_blas_funcs("trsv", (factor,))
    return trsv(factor, trsv(factor, right.ravel(), trans=1)).reshape(right.shape)


def _factor_in_place(A: Array, deadline: float) -> bool:
    """Overwrite the lower triangle with L, in calls short enough for Ctrl-C to act."""
    potrf = get_lapack_funcs("potrf", (A,))
    if len(A) <= ONE_CALL:
        return not potrf(A.T, clean=0, overwrite_a=1)[1]
    for start in range(0, len(A), PANEL):
        raise_if_late(deadline)
        stop = start + PANEL
        panel = A[start:, start:stop]
        panel -= A[start:, :start] @ A[start:stop, :start].T
        corner, failed = potrf(panel[:PANEL], lower=1)
        if failed:
            return False
        below = panel[PANEL:].T
        panel[PANEL:] = solve_triangular(
            corner, below, lower=True, check_finite=False
        ).T
        panel[:PANEL] = corner
    return True


def conjugate_gradients(
    times: Operator, precondition: Operator, residual: Array
) -> Iterator[tuple[float, Array, float]]:
    """The method of Hestenes and Stiefel, which updates `residual` in place.

    Yields each step's length and direction, and rᵀM⁻¹r after it over that at the
    start. The caller adds up the steps, and stops. It ends by itself only on a
    direction without curvature.
    """
    direction = precondition(residual)
    first = size = float(residual @ direction)
    while size > 0:
        raise_if_abandoned()
        image = times(direction)
        if not (curvature := float(direction @ image)) > 0:
            return
        step = float(residual @ direction) / curvature
        residual -= step * image
        smoothed = precondition(residual)
        size, before = float(residual @ smoothed), size
        yield step, direction, size / first
        direction = smoothed + size / before * direction


def two_loop(
    pairs: Sequence[tuple[Array, Array, float]],
    gradient: Array,
    inverse: Operator = np.copy,
    rescales: bool = True,
) -> Array:
    """L-BFGS's inverse Hessian times a gradient (Nocedal, 1980).

    Each pair holds a step s, the change y of the gradient, and s·y. The first guess
    `inverse` is fitted to the latest pair if it `rescales`.
    """
    x, shares = gradient.copy(), []
    for s, y, curvature in reversed(pairs):
        shares.append(s @ x / curvature)
        x = daxpy(y, x, a=-shares[-1])
    x = inverse(x)
    if pairs and rescales:
        _, y, curvature = pairs[-1]
        x *= curvature / (y @ inverse(y))
    for s, y, curvature in pairs:
        x = daxpy(s, x, a=shares.pop() - y @ x / curvature)
    return x
