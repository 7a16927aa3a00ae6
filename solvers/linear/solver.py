"""The solver for explicit features."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.features import Features, WithCoordinates
from fenchelsvm.solvers.linear.descent import descend
from fenchelsvm.solvers.linear.shrinking import newton_with_shrinking


@dataclass(frozen=True)
class LinearSolver:
    """Works on w itself, in time and memory linear in the non-zeros of the data."""

    name = "linear"

    def declines(self, dual: DualForm) -> str | None:
        if not isinstance(dual.points, Features):
            return "the kernel has no explicit features"
        return None

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        if isinstance(dual.points, WithCoordinates):
            from fenchelsvm.solvers.linear.columns import newton_on_columns

            return newton_on_columns(dual, stop, start)
        first = descend(dual, stop, start)
        if first is None:
            return newton_with_shrinking(dual, stop, start)
        if first.status != "stalled":
            return first
        second = newton_with_shrinking(dual, stop.after(first.steps), first)
        return replace(second, steps=first.steps + second.steps)
