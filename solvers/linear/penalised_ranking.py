"""The proximal Newton method for linear ranking under a penalty on w.

    minimise  penalty(w) + Σ c_i·c_j·ℓ(F_i·w − F_j·w)

Each step takes one product with the pairs' Hessian for each entry of a working set, and
minimises the quadratic model plus the penalty. Kinks of the loss are rounded as under a
ridge. For the lower bound, α shrinks until the penalty can bear its pull.
"""

from __future__ import annotations

import numpy as np

from fenchelsvm.duality.stop import raise_if_late
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.solvers.linear.column_hessian import MAX_GRAM, GramHessian
from fenchelsvm.solvers.linear.penalty import Regularized
from fenchelsvm.solvers.linear.primal_sweeps import (
    dual_share,
    excesses,
    maximisers,
    rise,
)
from fenchelsvm.solvers.linear.proximal_newton import backtrack, next_damping
from fenchelsvm.solvers.linear.quadratic import Quadratic
from fenchelsvm.solvers.linear.ranking import Losses, PairLoss, RankingNewton
from fenchelsvm.solvers.linear.working_set import WorkingSet

BLOCK_ENTRIES = 2**18  # of the columns that take their products together
FORCING = 1e-4  # the share of the excess that a step's model may leave


class PenalisedRanking(RankingNewton):
    """One run. Of the `problem` it reads the penalty, and none of the rows."""

    features: MatrixFeatures

    def __init__(
        self, features: MatrixFeatures, loss: PairLoss, problem: Regularized, w: Array
    ) -> None:
        self.problem, self.order = problem, problem.order
        self.tables, self.chosen = tuple(problem.penalty), None
        w = problem.unordered(problem.penalty.project(w[self.order]))
        super().__init__(features, loss, problem.data.lam, w)
        self.lengths = features.column_norms[self.order]
        self.damping = 1.0 if loss.has_kinks else 1e-3

    def _settle(self, losses: Losses) -> None:
        self.losses, self.pull = losses, self.features.adjoint(losses.pull)[self.order]
        excess = excesses(self.tables, self.w[self.order], self.pull, self.lengths)[0]
        self.error = max(excess.max(), 0.0) / (np.linalg.norm(losses.pull) + 1e-300)

    def _regularizer(self) -> tuple[float, float, float]:
        w, share = self.w[self.order], dual_share(self.tables, self.pull)
        best = maximisers(self.tables, share * self.pull)
        gap = share * self.pull @ (best - w) - rise(self.tables, w, best)
        return self.problem.value(w), share, max(float(gap), 0.0)

    def _newton(self, pull: Array, stiffness: float) -> Array:
        """The new w, and not the step to it, so that it lies exactly on its kinks."""
        w, pull = self.w[self.order], self.features.adjoint(pull)[self.order]
        excess, rests = excesses(self.tables, w, pull, self.lengths)
        layout = self.problem, self.features, False, excess, rests, self.chosen
        chosen = self.chosen = WorkingSet.next(*layout)[0]  # type: ignore[assignment]
        if len(entries := chosen.entries) > MAX_GRAM:
            return self.w
        gram = stiffness * self._gram(chosen)
        typical = self.loss.pairs.weight / len(self.t) * self.lengths[entries] ** 2
        diagonal = np.einsum("ii->i", gram)
        diagonal[:] = np.abs(diagonal) + self.damping * typical + 1e-150
        H, own = GramHessian(gram), self.problem.penalty.take(chosen.groups)
        start, pull = w[entries], pull[entries]
        goal = FORCING * excesses(tuple(own), start, pull, H.diagonal**0.5)[0].max()
        model = Quadratic(H, own, self.deadline)
        w[entries] = model.minimise(pull, own, start, start, goal / stiffness)
        return self.problem.unordered(w)

    def _gram(self, chosen: WorkingSet) -> Array:
        block, gram = chosen.block, np.eye(len(chosen.entries))
        count = int(np.clip(BLOCK_ENTRIES // len(block), 1, 32))
        for few in (slice(top, top + count) for top in range(0, len(gram), count)):
            raise_if_late(self.deadline)
            images = self.losses.times(block.forward(gram[few].T))
            gram[few] = block.adjoint(images).T
        return (gram + gram.T)[np.ix_(chosen.columns, chosen.columns)] / 2

    def _advance(self, step: Array) -> bool:
        move = self.loss.pairs.centred(self.features.forward(step - self.w))
        change = rise(self.tables, self.w[self.order], step[self.order])
        slope = change - self.pull @ (step - self.w)[self.order]
        found = backtrack(self._respond, self.t + move, move, self.losses.pull, slope)
        if found is None:  # on a narrow kink, rounding can spoil the Hessian
            self.damping *= 1e4
            return self.damping < 1e4
        share, self.t, (_, losses) = found
        self.w = step if share == 1 else self.w + share * (step - self.w)
        self.damping = next_damping(self.damping, share)
        self._settle(losses)
        return True
