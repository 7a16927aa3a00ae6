"""Two-level SMO: rounds on a working set, steered in float32 and checked in float64.

    minimise  αᵀQα/(2λ) + Σ fⱼ(αⱼ)   subject to one equality in each group of terms

Each αⱼ is optimal for an interval [bⱼ⁻, bⱼ⁺] of biases. A round takes the terms that
violate max b⁻ ≤ min b⁺ most, moves pairs of them on their block of Q (`inner`), and
then updates the scores Qα/λ of the active terms. Terms that look fixed are shrunk away
until the next check. The run ends when max b⁻ − min b⁺ ≤ tol over all terms, and is
stalled if a halving of that violation costs too much work (`work`).

T. Joachims, Making large-scale SVM learning practical (1999), for working sets and
shrinking; R.-E. Fan, P.-H. Chen and C.-J. Lin, JMLR 6 (2005), for the choice of a pair.
"""

from __future__ import annotations

from time import monotonic

import numpy as np

from fenchelsvm.duality.existence import check_curvature
from fenchelsvm.duality.form import DualForm, Solution, Status
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.smo.guess import guessed, is_worth_guessing
from fenchelsvm.solvers.smo.iterate import Iterate
from fenchelsvm.solvers.smo.plan import (
    MOST_KEPT,
    Plan,
    parallel_plan,
    parallel_set_size,
    set_size,
)
from fenchelsvm.solvers.smo.start import Paired
from fenchelsvm.solvers.smo.work import (
    CHECKED_NS,
    ITERATION_NS,
    ROUND_NS,
    WorkEstimate,
    finish_ns,
    step_ns,
)

MAX_GROUPS = 64
MARGIN, AIM = 0.85, 0.6  # of tol: rounds leave room for their own rounding
CHECK_AFTER = 6  # sleeping terms are checked once rounds have cost this many checks
FIRST_ROUNDS = 2  # after which a guess from a sample is considered
GUESS_TOL = 0.1  # the violation to which that sample is solved
RUN_OFF = 10  # times the least violation so far
IDLE = 1e3  # Σ|α| over αᵀQα/λ, in units of the decisions; 1 at a hard margin's optimum
DIVERGED = 1e6  # times the least violation so far
SETTLED = 0.25  # restless terms for each free one, below which a finish can work
SINGLE_ENDS = 1e-4  # a finish to a violation below this needs float64
SINGLE_REACHES = 5e-3  # but down to this one it is quicker in float32


class TwoLevel:
    """One run. If it `can_hand_over`, it stops once Newton's method looks cheaper."""

    def __init__(
        self,
        form: DualForm,
        stop: Stop,
        start: Solution | None,
        shrinking: bool = True,
        can_hand_over: bool = False,
    ) -> None:
        self.form, self.stop, self.shrinking = form, stop, shrinking
        self.steps = self.rounds = 0
        self.may_guess, self.was_idle = start is None, False
        self.state = Iterate(Paired.of(form).in_order(), start)
        self.unit = form.scale / self.state.paired.strictness
        self.tol = stop.tol * self.unit
        self.work = WorkEstimate(len(form), form.points.entry_ns, can_hand_over)

    def run(self) -> Solution:
        state, checked = self.state, np.inf
        status: Status | None = None
        sound: tuple[Array, Array] | None = None
        while status is None:
            drift = state.check()
            state.find_violators(self.shrinking)
            previous, checked = checked, state.violation
            was_misled = drift > checked / 8 or self.work.was_stuck
            self.work.checked()
            if checked <= self.tol:
                status = "optimal"
            elif sound and self._has_diverged(sound, previous):
                state.return_to(sound[0])
                state.find_violators(self.shrinking)
                checked, status = state.violation, self._raise_precision()
            elif was_misled and checked > previous / 2:
                status = self._raise_precision()
            sound = state.alpha.copy(), state.scores.copy()
            status = status or self._descend()
        return self._solution(status)

    def _has_diverged(self, sound: tuple[Array, Array], violation: float) -> bool:
        """Rounding can make a block indefinite, and unbounded terms then run away."""
        state = self.state
        if 0 <= state.violation <= RUN_OFF * violation:
            return False
        return not state.objective(state.alpha, state.scores) <= state.objective(*sound)

    def _solution(self, status: Status = "stopped") -> Solution:
        alpha = self.state.paired.own(self.state.alpha)
        return Solution(alpha, status=status, steps=self.steps)

    def _raise_precision(self) -> Status | None:
        if not self.state.is_single:
            return "stalled" if self.work.misled_again() else None
        self.state.set_precision(single=False)
        return None

    def _descend(self) -> Status | None:
        """Rounds on the active terms, until it is time to check them all."""
        state, work = self.state, self.work
        while True:
            seen = state.violation / self.unit, len(state.active), self._solution
            status = self.stop.check(self.steps, *seen)
            if status or not state.violation < np.inf:
                is_undoable = state.is_single and work.since_check > 0
                return status or (None if is_undoable else "stalled")
            price = self._finish_price()
            before, spent = state.violation, work.spent
            work.observe(before)
            if not self.form.is_convex and before > DIVERGED * work.halved_to:
                check_curvature(self.form, self._solution().alpha)
            if work.is_crawling(state.free, self._is_running_off()):
                return "stalled"
            finishes = work.should_finish(before, self.tol, price)
            if not finishes:
                if not self._round(price):
                    return None
            elif state.is_single and self._needs_double():
                return self._raise_precision()
            else:
                work.finished(state.violation, price)
                state.finish()
                self.steps += 1
            state.find_violators(self.shrinking)
            if not finishes and price < np.inf:
                work.timed(work.spent - spent, before, state.violation)
            if self.may_guess and self.rounds >= FIRST_ROUNDS:
                self._consider_a_guess()
            is_done = state.violation <= max(MARGIN * self.tol, state.drift)
            if is_done or self._is_check_due():
                return None

    def _is_running_off(self) -> bool:
        """Multipliers of constraints that cannot be met grow without end.

        Their pulls on w then all but cancel, or else the violation grows with them.
        """
        state, form = self.state, self.form
        if not form.terms.has_constraints:
            return False
        quadratic = abs(float(state.alpha @ state.scores))
        is_idle = form.scale * np.abs(state.alpha).sum() > IDLE * quadratic
        # Beside a loss, one constraint on many rows can raise the violation harmlessly.
        has_grown = state.violation > RUN_OFF * self.work.halved_to
        return bool(is_idle or (has_grown and not form.typical_multiplier))

    def _needs_double(self) -> bool:
        is_close = self.state.violation < SINGLE_REACHES * self.unit
        return (is_close and self.stop.tol < SINGLE_ENDS) or self.work.backoff > 1

    def _finish_price(self) -> float:
        state = self.state
        is_settled = state.restless <= SETTLED * state.free + 8
        if not (is_settled and state.free and self.form.is_convex):
            return np.inf
        terms = state.free + state.restless
        entries = terms * (terms + len(state.active)) * state.plain.entry_ns
        return (
            finish_ns(state.free, state.restless, 4 if state.is_single else 8) + entries
        )

    def _is_check_due(self) -> bool:
        """Whether a check has become cheap beside the rounds since the last one."""
        state, work = self.state, self.work
        if work.since_check < work.next_look:
            return False
        changed = np.count_nonzero(state.alpha != state.checked_alpha)
        each = CHECKED_NS + changed * self.form.points.entry_ns
        price = ROUND_NS + len(state.alpha) * each
        work.next_look = CHECK_AFTER * price
        return bool(work.since_check >= work.next_look)

    def _round(self, finish_price: float) -> bool:
        """Solve the problem on a working set; returns False if a check is due."""
        state, aim = self.state, AIM * self.tol
        limit = self.stop.max_steps - self.steps
        if self.stop.detailed:  # a history of a small fit needs more than two rows
            limit = min(limit, 10 + self.steps // 4)
        size = 0 if self.was_idle else parallel_set_size(state)
        is_parallel = 0 < size <= limit
        wanted = (size, MOST_KEPT) if is_parallel else set_size(state)
        members, others = state.working_set(*wanted)
        plan = Plan.of(state, len(members), aim, finish_price)
        limit = int(min(plan.most_steps, limit))
        if is_parallel:
            gain, most = parallel_plan(state, aim)
            change, steps, iterations = state.improve_in_parallel(
                members, gain, (limit, most)
            )
            steps_ns = float(iterations * ITERATION_NS)
        else:
            change, steps = state.improve(
                members, plan.gains, (plan.cheap_steps, limit)
            )
            steps_ns = steps * step_ns(len(members))
        moved = int(np.count_nonzero(change))
        updates_ns = moved * len(others) * state.points.entry_ns
        self.work.spend(plan.fixed_ns + updates_ns + steps_ns)
        # A few violators may find no partner within their blocks.
        self.was_idle = is_parallel and moved < len(members) / 1000
        self.steps, self.work.was_stuck = self.steps + steps, not (moved or is_parallel)
        self.rounds += 1
        state.update_scores(others, members, change)
        return not self.work.was_stuck

    def _consider_a_guess(self) -> None:
        verdict = is_worth_guessing(self.state)
        self.may_guess = verdict is None
        if not verdict or (guess := guessed(self.form, self._solve_roughly)) is None:
            return
        # All its scores come in one pass, which a time limit could not cut short.
        pass_ns = len(guess) * np.count_nonzero(guess) * self.form.points.entry_ns
        if monotonic() + 1e-9 * pass_ns < self.stop.deadline:
            self.state.jump_to(guess)
            self.state.find_violators(self.shrinking)

    def _solve_roughly(self, sample: DualForm) -> Iterate | None:
        stop = Stop(GUESS_TOL, self.stop.deadline, self.stop.max_steps - self.steps)
        run = TwoLevel(sample, stop, None, can_hand_over=True)
        run.state.check()
        run.state.find_violators(run.shrinking)
        status = run._descend()
        self.steps += run.steps
        return None if status else run.state
