"""Products from float32 kernel values, for fits that are too loose to notice."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fenchelsvm.kernels.backed import BackedPoints
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram

FEWEST_POINTS = 1000
SUMMING = 5e-7  # what adding a strip's values in float32 can lose, for each of them
SAMPLE = 128  # points, on whose kernel matrix the rounding is measured


@dataclass(frozen=True, eq=False)
class RoughPoints(BackedPoints):
    """Blocks are those of `plain`, and products those of its float32 `twin`."""

    plain: Gram
    twin: Gram
    rounding: float

    @classmethod
    def of(cls, points: Gram) -> RoughPoints | None:
        """None if the points are few, or have no twin in float32."""
        count = len(points)
        if count < FEWEST_POINTS or (twin := points.single()).dtype == points.dtype:
            return None
        index = np.linspace(0, count - 1, SAMPLE).astype(np.intp)
        exact, rough = points.take(index), twin.take(index)
        measured = np.abs(exact.block(exact) - rough.block(rough)).max()
        least = SUMMING * np.abs(points.diagonal()).max()
        return cls(points, twin, float(max(measured, least)))

    def __len__(self) -> int:
        return len(self.plain)

    @property
    def entry_ns(self) -> float:  # type: ignore[override]
        return self.twin.entry_ns

    def take(self, index: Index) -> RoughPoints:
        return RoughPoints(self.plain.take(index), self.twin.take(index), self.rounding)

    def single(self) -> Gram:
        return self.twin

    def error(self, coefficients: Array) -> float:
        """An ample estimate of a product's error: a random walk of the worst steps."""
        return self.rounding * float(np.linalg.norm(coefficients))

    def product(self, sources: RoughPoints, coefficients: Any) -> Array:
        return self.twin.product(sources.twin, coefficients)
