"""The tuned SMO: rounds on a working set, steered in float32, checked in float64."""

from __future__ import annotations

import numpy as np

from fenchelsvm.ir.form import DualForm, Solution, Status
from fenchelsvm.ir.stop import Stop
from fenchelsvm.solvers.smo.iterate import MAX_SET, Iterate
from fenchelsvm.solvers.smo.pace import ROUND_NS, Pace, finish_ns, step_ns
from fenchelsvm.solvers.smo.start import Paired

MAX_GROUPS = 64
MIN_SET, BASE_SET = 128, 512  # the least working set lies between these, by its cost
USUAL_SET, NEW = 2048, 0.06
WHOLE_NS = 1e6  # a kernel matrix this cheap is one working set
DEEP_GAIN, PHI, ACTIVE_NS, DEEPEST_ROUNDINGS = 0.02, 0.5, 40, 200
ROUND_GAIN = 0.25  # a round ends at this fraction of the violation it began with
STEPS_PER_MEMBER = 50  # or after this many steps, so that no round takes long
MARGIN, AIM = 0.85, 0.6  # of tol: rounds leave room for their own rounding
CHECK_AFTER = 6  # sleeping terms are checked once rounds have cost this many checks
SETTLED = 0.25  # restless terms for each free one, below which a finish can work
SINGLE_ENDS = 1e-4  # a finish to a violation below this needs float64
SINGLE_REACHES = 5e-3  # but down to this one it is quicker in float32


class TwoLevel:
    """One run. A `hasty` one gives up as soon as Newton's method looks cheaper."""

    def __init__(
        self,
        form: DualForm,
        stop: Stop,
        start: Solution | None,
        shrinking: bool = True,
        hasty: bool = False,
    ) -> None:
        self.form, self.stop, self.shrinking = form, stop, shrinking
        self.steps = 0
        self.state = Iterate(Paired.of(form), start)
        self.unit = form.scale / self.state.paired.strictness
        self.tol = stop.tol * self.unit
        self.pace = Pace(len(form), form.points.entry_ns, hasty)

    def run(self) -> Solution:
        state, checked, status = self.state, np.inf, None
        while status is None:
            drift = state.check()
            state.survey(self.shrinking)
            previous, checked = checked, state.violation
            was_misled = drift > checked / 8 or self.pace.was_stuck
            self.pace.checked()
            if checked <= self.tol:
                status = "optimal"
            elif was_misled and checked > previous / 2:
                status = self._raise_precision()
            status = status or self._descend()
        return self._solution(status)

    def _solution(self, status: Status = "stopped") -> Solution:
        alpha = self.state.paired.own(self.state.alpha).copy()
        return Solution(alpha, status=status, steps=self.steps)

    def _raise_precision(self) -> Status | None:
        if not self.state.is_single:
            return "stalled" if self.pace.misled_again() else None
        self.state.set_precision(single=False)
        return None

    def _descend(self) -> Status | None:
        """Rounds on the active terms, until it is time to check them all."""
        state, pace = self.state, self.pace
        while True:
            seen = state.violation / self.unit, len(state.active), self._solution
            status = self.stop.check(self.steps, *seen)
            if status or not state.violation < np.inf:
                return status or "stalled"
            price = self._finish_price()
            before, spent = state.violation, pace.spent
            pace.observe(before)
            if pace.is_crawling(state.free):
                return "stalled"
            finishes = pace.should_finish(before, self.tol, price)
            if not finishes:
                if not self._round(price):
                    return None
            elif state.is_single and self._needs_double():
                return self._raise_precision()
            else:
                pace.finished(state.violation, price)
                state.finish()
                self.steps += 1
            state.survey(self.shrinking)
            if not finishes and price < np.inf:
                pace.timed(pace.spent - spent, before, state.violation)
            is_done = state.violation <= max(MARGIN * self.tol, state.drift)
            if is_done or self._is_check_due():
                return None

    def _needs_double(self) -> bool:
        is_close = self.state.violation < SINGLE_REACHES * self.unit
        return (is_close and self.stop.tol < SINGLE_ENDS) or self.pace.reluctance > 1

    def _finish_price(self) -> float:
        state = self.state
        is_settled = state.restless <= SETTLED * state.free + 8
        if not (is_settled and state.free and self.form.is_convex):
            return np.inf
        terms = state.free + state.restless
        entries = terms * (terms + len(state.active)) * state.plain.entry_ns
        return finish_ns(state.free, state.restless, 4 if state.is_single else 8) + entries

    def _is_check_due(self) -> bool:
        """Whether a check has become cheap beside the rounds since the last one."""
        state, pace = self.state, self.pace
        if pace.since_check < pace.next_look:
            return False
        changed = np.count_nonzero(state.alpha != state.checked_alpha)
        price = ROUND_NS + len(state.alpha) * changed * self.form.points.entry_ns
        pace.next_look = CHECK_AFTER * price
        return pace.since_check >= pace.next_look

    def _set_size(self) -> int:
        """Room for the free terms, and for newcomers in proportion to a round's cost."""
        state = self.state
        count, entry_ns = len(state.active), state.plain.entry_ns
        if count <= USUAL_SET and count**2 * entry_ns <= WHOLE_NS:
            return count
        least = min(max((ROUND_NS / entry_ns) ** 0.5, MIN_SET), BASE_SET)
        usual = min(max(2 * state.free, least), USUAL_SET)
        newcomers = min(state.restless, (NEW * count * max(state.free, least)) ** 0.5)
        return int(max(usual, min(state.free + newcomers, count / 4, MAX_SET)))

    def _round(self, finish_price: float) -> bool:
        """Solve the problem on a working set; returns False if a check is due."""
        state = self.state
        members = state.working_set(self._set_size())
        size, count = len(members), len(state.active)
        aim = AIM * self.tol / state.violation
        deepest = max(aim, DEEPEST_ROUNDINGS * state.rounding)
        if size == count:  # nobody is left out, so nothing will undo the work
            gains = deepest, deepest if len(state.alpha) <= USUAL_SET else max(aim, .1)
        else:
            gains = max(aim, DEEP_GAIN), max(aim, ROUND_GAIN)
        fixed_ns = ROUND_NS + size**2 * state.points.entry_ns + count * ACTIVE_NS
        patience = max(finish_price / step_ns(size), 2 * size)
        limit = min(STEPS_PER_MEMBER * size, patience, self.stop.max_steps - self.steps)
        budget = int(PHI * fixed_ns / step_ns(size)), int(limit)
        change, steps = state.improve(members, gains, budget)
        self.steps += steps
        moved = np.count_nonzero(change)
        updates_ns = moved * count * state.points.entry_ns
        self.pace.spend(fixed_ns + updates_ns + steps * step_ns(size))
        self.pace.was_stuck = not moved
        reached = gains[steps >= budget[0]] if steps < budget[1] else np.inf
        if not moved or (size == count and reached <= aim):
            state.active = state.active[:0]  # their scores are out of date
            return False
        state.update_scores(members, change)
        return True
