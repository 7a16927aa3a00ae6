"""The inverse of a Newton system whose rows have the curvature a·I + c·nnᵀ.

So it is for a function of each row's Euclidean norm. The part a·I is alike for all
outputs, and Woodbury's identity adds the rest. That takes two matrices with one row
for each point, however many outputs there are.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from fenchelsvm.duality.blocks import BlockCurvature
from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.multiclass import RowTerms
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.threads import blas_for
from fenchelsvm.solvers.linalg import Operator
from fenchelsvm.solvers.newton.system import CurvedSystem

MOST_ROWS = 2000  # the time grows with their cube
PER_OUTPUT = 100  # more rows, since the other methods suffer from outputs
FEW_PER_OUTPUT = 60


def suits_isotropic(form: DualForm) -> bool:
    """Whether the terms may be of this kind, on so few rows that this is quickest."""
    is_few = len(form.points) < min(FEW_PER_OUTPUT * form.outputs, 2 * MOST_ROWS)
    return is_few and not isinstance(form.terms.summands[0], ScalarTerms | RowTerms)


def isotropic_inverse(system: CurvedSystem) -> Operator | None:
    """None if the curvature has another shape, or if there are too many rows."""
    H, count, outputs = system.H, len(system.rows), system.outputs
    most = min(MOST_ROWS + PER_OUTPUT * outputs, 2 * MOST_ROWS)
    if outputs == 1 or count > most or not isinstance(H, BlockCurvature):
        return None
    arrays = H.diagonal, H.coupling.own, H.coupling.left, H.coupling.right
    curvature, own, left, right = (each.reshape(count, outputs) for each in arrays)
    n = right / np.linalg.norm(right, axis=1, keepdims=True).clip(1e-300)
    is_along = np.allclose(left, n * (left * n).sum(axis=1, keepdims=True))
    if not (is_along and (own == 1).all() and (curvature == curvature[:, :1]).all()):
        return None
    a, points = curvature[:, 0], system.form.points.take(system.rows)
    c = a * ((1 + (left * right).sum(axis=1)) ** 2 - 1)
    with blas_for(4 * count**3):
        Q = points.block(points) / system.form.lam
        T = np.linalg.solve(np.eye(count) + Q * a, Q)
        factor = lu_factor(
            np.eye(count) + c[:, None] * T * (n @ n.T), check_finite=False
        )

    def inverse(residual: Array) -> Array:
        scores = T @ system.spread(residual)
        radial = lu_solve(factor, c * (n * scores).sum(axis=1), check_finite=False)
        return residual - system.gather(scores - T @ (n * radial[:, None]))

    return inverse
