"""The gradient solver as users configure it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import Stop
from fenchelsvm.solvers.options import check_options


@dataclass(frozen=True)
class Gradient:
    """Gradient descent on the primal, for differentiable losses.

    It is here to be studied: SMO and Newton's method are far faster.

    Args:
        preconditioned: whether to descend in w itself, rather than in the
            coefficients α of w = Σα_iφ_i/λ.
        shrinking: whether terms that have settled on a straight part of their loss
            are left out until the next check.
        backtrack: the factor η by which the line search shortens a step.
        sufficient_decrease: the share σ of the first-order decrease that it demands.
        shrink_margin: how far inside a straight part a decision must lie to be left
            out, in units of the largest move of a decision since the last check.
    """

    preconditioned: bool = True
    shrinking: bool = True
    _: KW_ONLY
    backtrack: float = 0.1
    sufficient_decrease: float = 0.1
    shrink_margin: float = 2.0

    name = "gradient"

    def __post_init__(self) -> None:
        check_options(self)

    def declines(self, dual: DualForm) -> str | None:
        if dual.outputs > 1 or not isinstance(dual.terms, ScalarTerms):
            return "the terms are coupled in blocks, and it takes scalar losses only"
        if dual.lam == 0:
            return "without an L2 regularizer, w is no combination of the points"
        if dual.terms.has_constraints:
            return "the objective has constraints, so it is not finite everywhere"
        if not dual.terms.is_smooth:
            return (
                "the objective has a kink, where it has no gradient (a loss can be "
                "smoothed with loss.smoothed(delta))"
            )
        if not dual.is_convex:
            return "the kernel is indefinite, so the problem is not convex"
        return None

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        from fenchelsvm.solvers.gradient.run import Descent

        kind = "preconditioned" if self.preconditioned else "plain"
        found = Descent(dual, stop, start, self).run()
        return replace(found, note=f"{kind} gradient descent")
