"""The proximal Newton method on a working set, for smooth losses under a penalty on w.

    minimise  Σ_i loss_i(F_i·w + E_i·b) + hᵀb + λ‖w‖²/2 + penalty(w)

Each step minimises a quadratic model of the losses plus the penalty, and is followed by
a line search (Yuan, Ho and Lin, 2012). Only a working set of entries moves. One pass
over all columns then finds those that the penalty can no longer hold on a kink, and the
set grows (Massias, Gramfort and Salmon, 2018). A weak penalty on wide data is reached
from stronger ones (Friedman, Hastie and Tibshirani, 2010). The method ends when the
certificate's own violation is within tol.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution, Status
from fenchelsvm.duality.optimality import DUST, assess, violation_at
from fenchelsvm.duality.stop import OutOfTimeError, Stop
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.solvers.linear.column_hessian import USUAL_SWEEPS, ColumnHessian
from fenchelsvm.solvers.linear.gram_samples import sampled_rows
from fenchelsvm.solvers.linear.penalty import Penalty, Regularized
from fenchelsvm.solvers.linear.plans import ROWS_PER_COLUMN
from fenchelsvm.solvers.linear.primal_sweeps import dual_share, excesses, rise
from fenchelsvm.solvers.linear.quadratic import Quadratic
from fenchelsvm.solvers.linear.smooth import SmoothLosses
from fenchelsvm.solvers.linear.working_set import WorkingSet
from fenchelsvm.solvers.newton.line_search import Response, search
from fenchelsvm.solvers.newton.proposals import rebalanced
from fenchelsvm.solvers.newton.space import Direction

ROUND_GAIN = 0.1  # of the excess outside the working set, to which a round solves
FORCING = 0.2  # the share of the excess that a step's model may leave, at most
STRONGEST, WEAKENING = 0.1, 0.25  # the first penalty over the largest pull; the next
ROOMY = 8  # with this many rows for each entry in use, a penalty is still strong
ROUGH = 0.02  # above this excess, a sample of rows gives a good enough Hessian
FAST = 0.25  # a step that shrinks the excess by this factor had a good enough model
SIMILAR = 0.1  # a Gram matrix is kept while the curvatures change by less than this
NEAR_ROUNDING = 1e-9  # below this excess, a step that gains little has met rounding
SLIGHT = 0.01  # a growth of w that is not worth a line search
FAR = 100  # units of the decisions, as the typical length of a step
MAX_ROUNDS, MAX_STEPS, PATIENCE = 200, 50, 4


class ProximalNewton:
    """One run. w is held in the order of the penalty."""

    def __init__(
        self,
        form: DualForm,
        problem: Regularized,
        features: MatrixFeatures,
        losses: SmoothLosses,
        stop: Stop,
        start: Solution | None,
    ) -> None:
        self.form, self.problem, self.stop = form, problem, stop
        self.data, self.features, self.losses = problem.data, features, losses
        self.w, self.offsets = np.zeros(len(problem.order)), np.zeros(len(form.h))
        if start is not None and start.weights is not None:
            self.w = start.weights.ravel()[problem.order]
            self.offsets = self._offsets_of(start)
        self.w = problem.penalty.project(self.w)
        self.damping, self.sweeps, self.may_round = 1e-3, USUAL_SWEEPS, True
        self.may_sample = not losses.is_quadratic
        self.rounds, self.steps, self.overruns, self.violation = 0, 0, 0, np.inf

    @cached_property
    def lengths(self) -> Array:
        norms = self.form.points.base.column_norms  # type: ignore[attr-defined]
        return norms[self.problem.order // self.form.outputs]

    def run(self) -> Solution:
        with np.errstate(all="ignore"):
            try:
                status = self._rounds()
            except OutOfTimeError:
                status = "time_limit"
            found = self.checked if status == "optimal" else self._solution()
            return replace(found, status=status, steps=self.steps)

    def _offsets_of(self, start: Solution) -> Array:
        data = self.data
        if start.offsets is not None or not len(data.h):
            return self.offsets if start.offsets is None else start.offsets
        assert isinstance(data.points, Features) and start.weights is not None
        scores = data.points.forward(data.columns(start.weights.ravel())).ravel()
        offsets = violation_at(data, start.alpha[: len(data)], scores, None)[1]
        # Multipliers of other data can call for any offsets at all.
        fits = (
            np.abs(scores + data.lift(offsets)).max()
            < 10 * np.abs(scores).max() + 10 * data.scale
        )
        return offsets if fits else self.offsets

    def _size(self, alpha: Array) -> tuple[float, float]:
        """‖α‖, and the relative excess below which rounding may be all that is left.

        Where the data can be fitted exactly, α itself ends as rounding.
        """
        dust = DUST * self.form.typical_multiplier + 1e-300
        size = float(np.linalg.norm(alpha)) + dust
        return size, NEAR_ROUNDING * (1 + 100 * dust / size)

    def _evaluate(self) -> tuple[Array, Array, Array]:
        """The decisions, a balanced α, and its pull on all entries of w."""
        data, features = self.data, self.form.points.base  # type: ignore[attr-defined]
        t = features.forward(data.columns(self.problem.unordered(self.w))).ravel()
        t = t + data.lift(self.offsets)
        alpha = rebalanced(data, *self.losses.respond(t))
        adjoint = features.adjoint if self.rounds else features.steering_adjoint
        return t, alpha, adjoint(data.columns(alpha)).ravel()

    def _solution(self, point: tuple[Array, ...] | None = None) -> Solution:
        w = self.problem.unordered(self.w)
        _, alpha, pull = point or self._evaluate()
        alpha = np.nan_to_num(self.problem.multipliers(alpha, pull, w))
        return Solution(alpha, self.offsets, w)

    def _rounds(self) -> Status:
        whole, tol = self.problem.penalty, self.stop.tol
        finest = 1e-14 if whole.is_flat else tol / 2
        strength, least, idle, chosen = None, np.inf, 0, None
        for self.rounds in range(MAX_ROUNDS):
            point = t, alpha, pull = self._evaluate()
            pull, (size, blur) = pull[self.problem.order], self._size(alpha)
            if not np.isfinite(pull).all():
                break
            strength = self._first_strength(pull) if strength is None else strength
            penalty = whole.times(strength) if strength > 1 else whole
            excess, rests = excesses(tuple(penalty), self.w, pull, self.lengths)
            self.violation = error = max(excess.max() / size, 0.0)
            goal = min(finest, error * self._room_in_gap(penalty, pull) or finest)
            if strength == 1 and error <= max(2 * goal, blur):
                self.checked: Solution = self._solution(point)
                if not self.losses.proximal:  # else the caller judges the true problem
                    self.violation = assess(self.form, self.checked).violation
                if self.violation <= tol:
                    return "optimal"
                goal = finest = min(
                    goal, (error or goal) * max(tol / self.violation / 4, 1e-6)
                )
            idle = 0 if self.violation < least / 2 or error > blur else idle + 1
            least = min(least, self.violation)
            if idle >= PATIENCE:
                break
            chosen, waiting = WorkingSet.next(
                self.problem,
                self.features,
                self.losses.is_quadratic,
                excess,
                rests,
                chosen,
            )
            aim = max(goal, ROUND_GAIN * error * (waiting or strength > 1))
            is_last = aim == goal and not self.data.lam  # a check is likely to follow
            chosen.features.keeps_summands = is_last and self.losses.is_quadratic
            known = pull[chosen.entries] if alpha is self.losses.respond(t)[0] else None
            limits = aim, aim > goal and self.losses.is_quadratic
            own = penalty.take(chosen.groups)
            if status := self._solve(chosen, own, t, known, *limits):
                return status
            chosen.features.keeps_summands = is_last
            crowding = (1 + np.count_nonzero(self.w)) / len(t)
            weakening = 1 if waiting > 1 else min(WEAKENING, ROOMY * crowding)
            strength = max(1.0, strength * weakening)
        return "stalled"

    def _room_in_gap(self, penalty: Penalty, pull: Array) -> float:
        """The factor on the excess at which the gap would be narrow enough.

        The lower bound comes from shrinking α until the penalty bears its pull. A flat
        penalty rules that out, and needs an α that is exact.
        """
        share = dual_share(tuple(penalty), pull)
        return min(self.stop.tol**0.5, 0.5) / 4 * share / (1 - share + 1e-100)

    def _first_strength(self, pull: Array) -> float:
        """How many times the penalty to begin with. Only wide data need such help."""
        penalty = self.problem.penalty
        if self.w.any():
            return 1.0
        ratios = penalty.overloads(pull)
        first = STRONGEST * ratios.max(initial=0.0)
        may_interpolate = np.count_nonzero(ratios > 1) > len(self.data.E)
        return float(first) if may_interpolate and first * WEAKENING > 1 else 1.0

    def _solve(
        self,
        chosen: WorkingSet,
        penalty: Penalty,
        t: Array,
        pull: Array | None,
        aim: float,
        is_hasty: bool,
    ) -> Status | None:
        """Steps on the working set, until its excess is below `aim`; or just one."""
        data, entries, tables = self.data, chosen.entries, tuple(penalty)
        (alpha, H), before, held = self.losses.respond(t), np.inf, np.zeros(1)
        if np.count_nonzero(self.w != 0) > np.count_nonzero(self.w[entries] != 0):
            held = t - chosen.decisions(self.w[entries], self.offsets)
        may_grow = not (self.losses.is_quadratic or held.any() or penalty.knots.any())
        care = 1.0
        for step in range(MAX_STEPS):
            if step or pull is None:
                pull = chosen.adjoint(data.columns(alpha))
            w = self.w[entries]
            spare, (size, blur) = data.totals(alpha) - data.h, self._size(alpha)
            excess = excesses(tables, w, pull, self.lengths[entries])[0].max()
            excess = np.abs(spare / chosen.offset_lengths).max(initial=excess)
            is_at_rounding = before / 2 < excess < blur * size
            if step and (is_at_rounding or not excess > aim * size):
                return None
            self.violation = excess / size if step else self.violation
            seen = self.steps, self.violation, int(np.count_nonzero(self.w))
            if status := self.stop.check(*seen, self._solution):
                return status
            curved = self._hessian(chosen, H, excess / before, excess / size)
            before = excess
            share = (
                0 if self.losses.is_quadratic else min(FORCING, (excess / size) ** 0.5)
            )
            goal = care * max(share * excess, aim * size / 2)
            goal /= np.sqrt(curved.curvature.mean())
            whitened = spare @ curved.inverse
            model = Quadratic(curved, penalty, self.stop.deadline)
            reduced = pull - curved.tied @ whitened
            new = model.minimise(reduced, penalty, w, w, goal)
            care /= 4 if step and curved.sweeps < 3 else 1  # the goal was too easy
            self.steps, self.sweeps = self.steps + 1, max(curved.sweeps, USUAL_SWEEPS)
            if curved.boost is not None and self.losses.is_quadratic:  # take it back
                reduced += curved.boost * (new - w)
                new = model.minimise(reduced, penalty, w, new, goal)
            shift = curved.inverse @ (whitened - (new - w) @ curved.tied)
            reached = held + chosen.decisions(new, self.offsets + shift)
            slope = rise(tables, w, new) - pull @ (new - w) - spare @ shift
            line = reached, reached - t, alpha, slope
            if (found := backtrack(self.losses.respond, *line, data.scale)) is None:
                self.may_sample = False  # a sample can miss all rows of a column
                if step:
                    return None
                break
            share, t, (alpha, H) = found
            self.damping = next_damping(self.damping, share)
            self.w[entries] = new if share == 1 else w + share * (new - w)
            self.offsets = self.offsets + share * shift
            if is_hasty and share == 1:
                return None
            if may_grow and (grown := self._grown(tables, entries, t)):
                t, (alpha, H) = grown
        self.overruns += 1
        return "stalled" if self.overruns >= PATIENCE else None

    def _grown(
        self, tables: Any, entries: Index, t: Array
    ) -> tuple[Array, Response] | None:
        """A line search along the point itself, which needs no product.

        Where the losses flatten as the margins grow, Newton's steps fall short in just
        that direction. With kinks only at zero, the penalty is quadratic along it.
        """
        w, (alpha, H) = self.w[entries], self.losses.respond(t)
        up, down = rise(tables, w, 2 * w), rise(tables, w, 0 * w)
        slope = (up - down) / 2 + self.data.h @ self.offsets - alpha @ t
        share = -slope / (up + down + t @ H.times(t))
        if not SLIGHT < share < np.inf:
            return None
        along = Direction(w, t, w, alpha, share * slope, share**2 * (up + down))
        if not (found := search(self.losses.respond, t, share * t, alpha, along)):
            return None
        factor = 1 + found[0] * share
        self.w[entries], self.offsets = factor * w, factor * self.offsets
        return t + found[0] * (share * t), found[1]

    def _hessian(
        self, chosen: WorkingSet, H: GeneralizedHessian, progress: float, error: float
    ) -> ColumnHessian:
        """The last one, or one in float32, while steps with them gain enough."""
        weights, last = self.losses.curvatures(H, self.damping), chosen.hessian
        is_fast = progress < FAST
        if last is not None and last.curvature.shape == weights.shape:
            change = np.abs(weights - last.curvature).sum() / weights.sum()
            if change == 0 and (is_fast or not last.is_single):
                return last
            if is_fast and last.sweeps_gram and change < SIMILAR:
                return last
            self.may_round &= is_fast or change > SIMILAR
        count, block = ROWS_PER_COLUMN * len(chosen.entries), chosen.block
        self.may_sample &= error > ROUGH and progress < 1 - FAST
        if self.may_sample and 2 * count < len(block) and not block.is_sparse:
            weights = weights * sampled_rows(weights.sum(axis=1), count)[:, None]
        layout = chosen.block, chosen.columns, chosen.outputs, self.data.E
        curvature = weights, self.losses.shared(weights)
        chosen.hessian = ColumnHessian(*layout, *curvature, self.sweeps, self.may_round)
        return chosen.hessian


def backtrack(
    respond: Callable[[Array], tuple[Array, Any]],
    end: Array,
    move: Array,
    alpha: Array,
    first: float,
    scale: float = 1.0,
) -> tuple[float, Array, tuple[Array, Any]] | None:
    """The share of a step to take, from slopes alone; t and the response there.

    The penalty lies below its chord, and the losses are convex, so the slopes at the
    middle and at the end of a step bound the objective's change. A slope near zero at
    the end is enough, unless the step is so long that it may have climbed all the way.
    """
    share, last = 1.0, None
    is_far = np.vdot(move, move) > len(move) * (FAR * scale) ** 2
    most = (1e-3 if is_far else -1e-3) * first
    while first < 0 and share > 1e-12:
        reached = respond(end - (1 - share) * move)
        slope = first - (reached[0] - alpha) @ move
        if last is not None and slope + last[0] < 1e-3 * first:
            share, reached = 2 * share, last[1]
        elif not slope <= most:
            share, last = share / 2, (slope, reached)
            continue
        return share, end - (1 - share) * move, reached
    return None


def next_damping(damping: float, share: float) -> float:
    """After a step that was too long, rows without curvature get more."""
    factor = 0.1 if share == 1 else 1 if share > 0.2 else 1 / share
    return min(max(factor * damping, 1e-14), 1.0)
