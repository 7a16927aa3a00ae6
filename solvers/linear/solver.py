"""The solver for explicit features."""

from __future__ import annotations

from dataclasses import dataclass

from fenchelsvm.ir.form import DualForm, Solution
from fenchelsvm.ir.stop import Stop
from fenchelsvm.kernels.features import Features
from fenchelsvm.solvers.newton.multipliers import minimise
from fenchelsvm.solvers.newton.weight_space import WeightSpace


@dataclass(frozen=True)
class LinearSolver:
    """Works on w itself, in time and memory linear in the non-zeros of the data."""

    name = "linear"

    def declines(self, dual: DualForm) -> str | None:
        if not isinstance(dual.points, Features):
            return "the kernel has no explicit features"
        return None

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        assert isinstance(dual.points, Features)
        return minimise(dual, WeightSpace(dual, dual.points, start), stop, start)
