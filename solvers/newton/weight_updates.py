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

    def __init__(self) -> None:
        self.bend = self.matrix = self.peak = np.zeros(0)

    def _change(self, bend: Array) -> tuple[float, Array]:
        """A factor and a change, with bend = factor·(the last bend) + change."""
        if not len(self.bend):
            return 0.0, bend
        both = np.flatnonzero((self.bend > 0) & (bend > 0))
        if not len(both):
            return 0.0, bend
        typical = both[len(both) // 2]
        factor = bend[typical] / self.bend[typical]
        change = bend - factor * self.bend
        change[np.abs(change) <= SAME * bend] = 0.0
        is_less = np.count_nonzero(change != 0) < np.count_nonzero(bend != 0)
        return (factor, change) if is_less else (0.0, bend)

    def work(self, bend: Array) -> int:
        """How many points `updated` would have to add up."""
        return int(np.count_nonzero(self._change(bend)[1] != 0))

    def updated(
        self, bend: Array, normal: Callable[[Array], Array], ridge: Array
    ) -> Array:
        """normal(bend), which must not be written to."""
        factor, change = self._change(bend)
        matrix = normal(change)
        if factor:
            matrix += factor * self.matrix
            self.peak = np.maximum(factor * self.peak, np.diagonal(matrix))
            if not (self.peak <= MOST_SHRINKAGE * (np.diagonal(matrix) + ridge)).all():
                factor, matrix = 0.0, normal(bend)
        if not factor:
            self.peak = np.diagonal(matrix).copy()
        self.bend, self.matrix = bend, matrix
        return matrix
