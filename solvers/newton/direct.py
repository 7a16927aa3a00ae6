"""The system of a Newton step, solved by one Cholesky factorisation."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dpotrs

from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.threads import blas_for
from fenchelsvm.solvers.newton.space import raise_if_late
from fenchelsvm.solvers.newton.system import CurvedSystem

ONE_CALL = 3000  # LAPACK factors this order within half a second
PANEL = 512


def solve_directly(
    system: CurvedSystem, right: Array, balance: Array, damping: Array, deadline: float
) -> tuple[Array, Array]:
    """y and Δb."""
    factor = _cholesky(system, deadline)
    rows, outputs = np.divmod(system.H.index, system.outputs)
    entries = system.rows[rows] * system.outputs + outputs
    G = system.H.gather(system.form.offset_rows(entries))
    solved = dpotrs(factor, np.column_stack([right, G]))[0]
    y, response = solved[:, 0], solved[:, 1:]
    matrix = G.T @ response + np.diag(damping)
    scale = 1 / np.sqrt(np.abs(np.diagonal(matrix)) + 1e-300)
    scaled = matrix * scale * scale[:, None], scale * (balance - G.T @ y)
    offsets = scale * np.linalg.lstsq(*scaled, rcond=1e-15)[0]
    return y + response @ offsets, offsets


def _matrix(system: CurvedSystem, deadline: float) -> Array:
    """BᵀQB/λ, formed a panel at a time so that only the result is held."""
    H, form = system.H, system.form
    rows, outputs = np.divmod(H.index, system.outputs)
    points = form.points.take(system.rows[rows])
    matrix = np.empty((len(rows), len(rows)))
    panels = [slice(start, start + PANEL) for start in range(0, len(rows), PANEL)]
    for panel in panels:
        raise_if_late(deadline)
        Q = points.take(np.arange(len(rows))[panel]).block(points)
        if system.outputs > 1:
            Q *= outputs == outputs[panel, None]
        matrix[panel] = H.gather(Q.T).T
    for panel in panels:
        np.divide(H.gather(matrix[:, panel]), form.lam, out=matrix[:, panel])
    return matrix


def _cholesky(system: CurvedSystem, deadline: float) -> Array:
    """The upper factor. A given kernel may be indefinite by rounding, so try harder."""
    for boost in 1e-15, 1e-12, 1e-9, 1e-6, 1e-3:
        matrix = _matrix(system, deadline)
        diagonal = np.einsum("ii->i", matrix)
        diagonal += 1 + diagonal * boost
        with blas_for(len(matrix) ** 3 / 3):
            if _factor_in_place(matrix, deadline):
                return matrix.T
        del matrix, diagonal
    raise ValueError(
        "the kernel matrix is not positive semidefinite, so the problem is not convex; "
        "check the kernel, or use solver='smo', which finds a stationary point"
    )


def _factor_in_place(A: Array, deadline: float) -> bool:
    """Overwrite the lower triangle with L, in calls short enough for Ctrl-C to act."""
    if len(A) <= ONE_CALL:
        return not dpotrf(A.T, clean=0, overwrite_a=1)[1]
    for start in range(0, len(A), PANEL):
        raise_if_late(deadline)
        stop = start + PANEL
        panel = A[start:, start:stop]
        panel -= A[start:, :start] @ A[start:stop, :start].T
        corner, failed = dpotrf(panel[:PANEL], lower=1)
        if failed:
            return False
        below = panel[PANEL:].T
        panel[PANEL:] = solve_triangular(
            corner, below, lower=True, check_finite=False
        ).T
        panel[:PANEL] = corner
    return True
