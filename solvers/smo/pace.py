"""An account of SMO's work and progress, from which it decides when to change tack.

Work is counted in estimated nanoseconds, never read from a clock, so that a fit
takes the same course every time.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

NEWTON_STEPS = 40  # a Newton solve from afar takes about this many
FINISH_STEPS = 8  # and an exact finish about this many
NEWTON_STEP_NS = 400_000
FLOPS_PER_NS = 40  # of a Cholesky factorisation
FINISH_BELOW = 1e-3  # a violation at which the free set is nearly right
MAX_FINISH = 6000  # free terms; their matrix takes 290 MB
PATIENCE, LEAST_PATIENCE_NS = 20, 3e9  # of a run that has nobody to hand over to


@dataclass
class Pace:
    size: int
    entry_ns: float
    hasty: bool
    spent: float = 0.0
    since_recheck: float = 0.0
    next_look: float = 0.0
    was_misled: bool = False
    times_misled: int = 0
    finishes: int = 0
    halvings: list[tuple[float, float]] = field(default_factory=list)
    """The violation and the work spent, each time that the former had halved."""

    def spend(self, work: float) -> None:
        self.spent += work
        self.since_recheck += work

    def stuck(self) -> None:
        """A round moved nothing, which only rounding can cause."""
        self.since_recheck = math.inf

    def rechecked(self, violation: float, drift: float) -> None:
        """Record whether rounding, and not shrinking, hid the true violation."""
        self.was_misled = drift > violation / 8 or self.since_recheck == math.inf
        self.since_recheck = self.next_look = 0.0

    def misled_again(self) -> bool:
        """Count a recheck that rounding spoilt in float64; True if that is the rule."""
        self.times_misled += 1
        return self.times_misled > 3

    def _newton_step(self, free: int, rows: float) -> float:
        return NEWTON_STEP_NS + free**3 / 3 / FLOPS_PER_NS + rows * free * self.entry_ns

    def is_crawling(self, violation: float, free: int) -> bool:
        """Whether the work since the last halving exceeds that of a Newton solve."""
        if not self.halvings or violation <= self.halvings[-1][0] / 2:
            self.halvings.append((violation, self.spent))
        system = min(self.size, max(2 * free, self.size // 20, 200))
        limit = NEWTON_STEPS * self._newton_step(system, self.size)
        if not self.hasty:
            limit = max(PATIENCE * limit, LEAST_PATIENCE_NS)
        return self.spent - self.halvings[-1][1] > limit

    def should_finish(self, violation: float, tol: float, free: int) -> bool:
        """Whether the halvings still to come cost more than a solve on the free set."""
        ripe = violation <= FINISH_BELOW * 0.03**self.finishes
        if not ripe or len(self.halvings) < 4 or not 0 < free <= MAX_FINISH:
            return False
        per_halving = (self.spent - self.halvings[-4][1]) / math.log2(
            max(self.halvings[-4][0] / violation, 2)
        )
        remaining = per_halving * math.log2(violation / tol)
        if remaining < FINISH_STEPS * self._newton_step(free, 4 * free):
            return False
        self.finishes += 1
        return True
