"""The scores ⟨w, φ(x)⟩ of new points. Predictors are plain data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fenchelsvm.kernels.matrices import Array, Matrix, as_matrix
from fenchelsvm.model.kernels import Kernel, Precomputed

if TYPE_CHECKING:
    from fenchelsvm.kernels.points import Points

CHUNK_VALUES = 2**22  # new data are embedded this many values at a time


@dataclass(frozen=True, eq=False)
class Hyperplane:
    """An explicit w, with a column for each output if there are several."""

    w: Array

    def scores(self, X: Matrix) -> Array:
        return X @ self.w


@dataclass(frozen=True, eq=False)
class Expansion:
    """w = Σ_j coefficients_j·φ(vectors_j).

    The coefficients are a vector, or a dense or CSR matrix with a column for each
    output. Under a precomputed kernel, `vectors` holds training row numbers.
    """

    kernel: Kernel
    vectors: Matrix
    coefficients: Any

    @cached_property
    def _points(self) -> Points:
        if isinstance(self.kernel, Precomputed):
            from fenchelsvm.kernels.given import StoredPoints

            return StoredPoints(np.zeros((0, 0)), self.vectors)
        return self.kernel._points(self.vectors)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_points"}

    def scores(self, X: Matrix) -> Array:
        rows = X.shape[0]
        if not self.vectors.shape[0]:
            return np.zeros((rows, *self.coefficients.shape[1:]))
        points, step = self._points, max(4096, CHUNK_VALUES * rows // max(X.size, 1))
        if rows <= step:
            return points.applied_to(as_matrix(X), self.coefficients)
        return np.concatenate(
            [self.scores(X[i : i + step]) for i in range(0, rows, step)]
        )


Predictor = Hyperplane | Expansion
