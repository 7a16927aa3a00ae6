"""Solving the Newton systems in w, each by the method that its shape makes cheapest."""

from __future__ import annotations

import math
from itertools import islice
from time import monotonic

import numpy as np

from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.linalg import Operator, conjugate_gradients
from fenchelsvm.solvers.newton.hessian import Hessian

USUAL_ITERATIONS = 12  # a factorisation that costs no more than these is always taken
REFINEMENTS = 20  # after a factorisation that is not quite the inverse
MAX_ITERATIONS = 2000
POINTS_PER_VARIABLE = 20  # a sample this large gives the Hessian within a factor of 2
FORCING = 1e-3


class WeightSystems:
    """Conjugate gradients, for as long as they cost less than a factorisation.

    Each time that they fail, they are left out for twice as many steps. Costs are
    estimated, never timed, so that a fit takes the same course every time.
    """

    def __init__(self, deadline: float = math.inf) -> None:
        self.deadline, self.rest, self.next_rest = deadline, 0, 2

    def solve(self, hessian: Hessian, right: Array) -> Array:
        costs = hessian.costs
        budget = costs.direct / costs.product
        self.rest -= 1
        if budget == math.inf or (budget > USUAL_ITERATIONS and self.rest < 0):
            limit = int(min(budget, MAX_ITERATIONS))
            due = math.inf if budget > MAX_ITERATIONS else max(limit / 4, 4)
            x, converged = self._iterate(hessian, _cheap(hessian), right, limit, due)
            if converged or budget > MAX_ITERATIONS or monotonic() >= self.deadline:
                return x
            self.rest, self.next_rest = self.next_rest, 2 * self.next_rest
        if costs.factored <= costs.woodbury + 3 * costs.product:
            return hessian.inverse(self.deadline)(right)
        return self._iterate(hessian, hessian.woodbury(), right, REFINEMENTS)[0]

    def _iterate(
        self,
        hessian: Hessian,
        inverse: Operator,
        right: Array,
        limit: int,
        due: float = math.inf,
    ) -> tuple[Array, bool]:
        """Preconditioned conjugate gradients. Every iterate is a descent direction.

        From step `due` on, they end if at their pace they would need twice the limit.
        """
        x, least = np.zeros(len(right)), [1.0]
        steps = conjugate_gradients(hessian.times, inverse, right.copy())
        for k, (step, direction, left) in enumerate(islice(steps, limit), 1):
            x += step * direction
            if left <= FORCING**2:
                return x, True
            least.append(min(left, least[-1]))
            pace = least[k] / least[k // 2]
            is_slow = k >= due and left * pace ** (4 * limit / k - 2) > FORCING**2
            if is_slow or monotonic() >= self.deadline:
                break
        return x, not right.any()


def _cheap(hessian: Hessian) -> Operator:
    """With far more curved points than variables, a sample of them is nearly exact."""
    share = POINTS_PER_VARIABLE * hessian.size / max(len(hessian.curved), 1)
    if share < 1 / 3 and hessian.costs.factor < hessian.costs.normal:
        return hessian.factored(share)
    return hessian.scaling()
