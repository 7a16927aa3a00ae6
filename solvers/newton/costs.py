"""What each way of solving a Newton system in w would cost, in rough nanoseconds."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fenchelsvm.kernels.features import BLAS_NS, Features
from fenchelsvm.kernels.resources import resources
from fenchelsvm.solvers.newton.memory import available

MAX_ORDER = 4000  # a Cholesky factor of this order takes 128 MB and half a second
CALL_NS = 20_000  # of the interpreter's part in one operation on the features


@dataclass(frozen=True)
class Costs:
    """For `size` variables, and `curved` entries that lie on `points` of the data."""

    data: Features
    size: int
    curved: int
    points: int
    outputs: int = 1
    is_scalar: bool = True
    fresh: float = 1.0
    """The share of the curved points that `normal` must add; it keeps the others."""
    is_pointwise: bool = True
    correction: float | None = None
    """Bringing the last factor up to date, if factors are kept."""

    @property
    def narrows(self) -> bool:
        """Whether products should run on a copy of the curved points."""
        few = self.points < 0.6 * len(self.data)
        plain = self.is_scalar and self.outputs == 1
        return few and plain and self.data.can_take(self.points)

    @property
    def product(self) -> float:
        """One step of conjugate gradients."""
        count = self.points if self.narrows else len(self.data)
        per_point = 2 * self.data.row_ns * self.outputs**0.7
        per_point += self.outputs * (2 if self.is_scalar else 15)
        return 2 * CALL_NS + count * per_point + 6 * self.size

    @property
    def factor(self) -> float:
        """Factoring the whole matrix, beside `normal`."""
        fits = self.size <= MAX_ORDER or self.correction is not None
        return cholesky_ns(self.size) if fits else math.inf

    @property
    def by_pairs(self) -> float:
        """Adding up the whole matrix, in one pass for each pair of outputs."""
        passes = (2 * CALL_NS + 5 * len(self.data)) * self.outputs**2 / 2
        pairs = (self.curved / max(self.points, 1) + 1) / 2
        return passes + self.fresh * self.curved * pairs * self.data.outer_ns

    @property
    def by_entries(self) -> float:
        """The same by sparse products, for few curved entries of many outputs."""
        stored = resources().stored_entries
        if self.outputs == 1 or self.curved * self.data.row_entries > stored:
            return math.inf
        entries = (self.data.row_entries + 1) * self.curved / max(self.points, 1)
        return 40 * CALL_NS + 3 * self.points * entries**2 + 10 * self.size**2

    @property
    def normal(self) -> float:
        return min(self.by_pairs, self.by_entries)

    @property
    def woodbury(self) -> float:
        """The system with one unknown for each curved entry."""
        count, entries = self.curved, self.data.row_entries
        if not self.is_pointwise:
            return math.inf
        stored = resources().stored_entries
        if count > min(MAX_ORDER, self.size) or count * entries > 4 * stored:
            return math.inf
        # Two rows of text share about a tenth of their words.
        is_dense = entries == self.data.width
        inner = entries * BLAS_NS / 2 if is_dense else 10 + entries / 5
        gram = count**2 * (inner / self.outputs + (0 if self.is_scalar else 20))
        return 10 * CALL_NS + 5 * count * entries + gram + cholesky_ns(count)

    @property
    def factored(self) -> float:
        return min(self.factor + self.normal, self.correction or math.inf)

    @property
    def direct(self) -> float:
        return min(self.factored, self.woodbury)


def may_factor(data: Features, order: int) -> bool:
    """Beyond MAX_ORDER, five such matrices must fit, and the data be larger."""
    if order <= MAX_ORDER:
        return True
    return order**2 < len(data) * data.row_entries and 40 * order**2 < available()


def cholesky_ns(order: int) -> float:
    return CALL_NS + order**2 * (6 + order * BLAS_NS / 6)
