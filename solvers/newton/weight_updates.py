"""Carrying the data's share of the Hessian in w from one Newton step to the next."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fenchelsvm.kernels.matrices import Array

MOST_SHRINKAGE = 100  # of a diagonal entry; subtraction loses as many digits
SAME = 1e-13  # a relative change of a curvature that is only rounding


class RunningNormal:
    """DᵀHD for a diagonal H, most of whose entries stay as they were or rise alike.

    That holds for piecewise quadratic losses, where only the terms that have crossed
    a break point need to be added or taken off.
    """

    def __init__(self, shrinkage: float = MOST_SHRINKAGE) -> None:
        self.shrinkage = shrinkage
        self.curvature = self.matrix = self.peak = np.zeros(0)

    def _change(self, curvature: Array) -> tuple[float, Array]:
        """A factor and a change, with curvature = factor·(the last one) + change."""
        if not len(self.curvature):
            return 0.0, curvature
        both = np.flatnonzero((self.curvature > 0) & (curvature > 0))
        if not len(both):
            return 0.0, curvature
        typical = both[len(both) // 2]
        factor = curvature[typical] / self.curvature[typical]
        change = curvature - factor * self.curvature
        change[np.abs(change) <= SAME * curvature] = 0.0
        is_less = np.count_nonzero(change != 0) < np.count_nonzero(curvature != 0)
        return (factor, change) if is_less else (0.0, curvature)

    def work(self, curvature: Array) -> int:
        """How many points `updated` would have to add up."""
        return int(np.count_nonzero(self._change(curvature)[1] != 0))

    def updated(
        self, curvature: Array, normal: Callable[[Array], Array], ridge: Array
    ) -> Array:
        """normal(curvature), which must not be written to."""
        factor, change = self._change(curvature)
        matrix = normal(change)
        if factor:
            matrix += self.matrix if factor == 1 else factor * self.matrix
            self.peak = np.maximum(factor * self.peak, np.diagonal(matrix))
            if not (self.peak <= self.shrinkage * (np.diagonal(matrix) + ridge)).all():
                factor, matrix = 0.0, normal(curvature)
        if not factor:
            self.peak = np.diagonal(matrix).copy()
        self.curvature, self.matrix = curvature, matrix
        return matrix
