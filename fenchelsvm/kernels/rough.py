"""Products from float32 kernel values, for many loose fits on the same points."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

import numpy as np

from fenchelsvm.kernels.backed import BackedPoints
from fenchelsvm.kernels.cached import CACHE_BYTES, READ_NS, RowStore
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Points

FEWEST_POINTS = 1000
SAMPLE = 128  # points, on whose kernel matrix the rounding is measured


@dataclass(frozen=True, eq=False)
class _Shared:
    """There is a `store` only if it has room for every row, so none is replaced."""

    single: Points
    store: RowStore | None
    rounding: float
    lock: Lock = field(default_factory=Lock)


@dataclass(frozen=True, eq=False)
class RoughPoints(BackedPoints):
    """Blocks are those of `plain`. All threads share each float32 row."""

    plain: Points
    shared: _Shared
    index: Index
    may_cache = False

    @classmethod
    def of(cls, points: Points) -> RoughPoints | None:
        """None if the points are few, or have no twin in float32."""
        count = len(points)
        if count < FEWEST_POINTS or (single := points.single()).dtype == points.dtype:
            return None
        index = np.linspace(0, count - 1, min(SAMPLE, count)).astype(np.intp)
        exact, rough = points.take(index), single.take(index)
        rounding = max(
            float(np.abs(exact.block(exact) - rough.block(rough)).max()),
            float(np.finfo(np.float32).eps * np.abs(points.diagonal()).max()),
        )
        store = RowStore(single, count) if 4 * count**2 <= CACHE_BYTES else None
        return cls(points, _Shared(single, store, rounding), np.arange(count))

    def __len__(self) -> int:
        return len(self.index)

    @property
    def entry_ns(self) -> float:  # type: ignore[override]
        return self.plain.entry_ns

    @property
    def dtype(self) -> type:  # type: ignore[override]
        return self.plain.dtype

    def take(self, index: Index) -> RoughPoints:
        return RoughPoints(self.plain.take(index), self.shared, self.index[index])

    def single(self) -> RoughPoints:
        return replace(self, plain=self.shared.single.take(self.index))

    def error(self, coefficients: Array) -> float:
        """An ample estimate of a product's error: a random walk of the worst steps."""
        return self.shared.rounding * float(np.linalg.norm(coefficients))

    def product(self, sources: RoughPoints, coefficients: Any) -> Array:
        single, store = self.shared.single, self.shared.store
        is_few = len(self) * single.entry_ns < len(single) * READ_NS
        if store is None or is_few or coefficients.ndim > 1:
            targets = single.take(self.index)
            return targets.product(single.take(sources.index), coefficients)
        with self.shared.lock:
            slots = store.use(sources.index, admit=True)
        return store.combined(slots, coefficients)[self.index]
