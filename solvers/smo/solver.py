"""The SMO solver as users configure it."""

from __future__ import annotations

from dataclasses import dataclass

from fenchelsvm.ir.form import DualForm, Solution
from fenchelsvm.ir.scalar import ScalarTerms
from fenchelsvm.ir.stop import Stop
from fenchelsvm.solvers.smo.outer import MAX_GROUPS, TwoLevel


@dataclass(frozen=True)
class SMO:
    """Sequential minimal optimisation."""

    rule: str | None = None
    step: str = "exact"
    shrinking: bool = True

    name = "smo"

    def declines(self, dual: DualForm) -> str | None:
        if dual.outputs > 1 or not isinstance(dual.terms, ScalarTerms):
            return "the terms are coupled in blocks, so no pair can move on its own"
        if dual.lam == 0:
            return "without an L2 regularizer the dual has an equality for each feature"
        if dual.groups is None:
            return "the equalities do not split the terms into groups with one each"
        if len(dual.groups) > MAX_GROUPS:
            return f"the equalities make more than {MAX_GROUPS} groups"
        return None

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        return TwoLevel(dual, stop, start, shrinking=self.shrinking).run()
