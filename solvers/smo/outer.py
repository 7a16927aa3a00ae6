"""The tuned SMO: rounds on a working set, steered in float32, checked in float64."""

from __future__ import annotations

import numpy as np

from fenchelsvm.ir.form import DualForm, Solution, Status
from fenchelsvm.ir.stop import Stop
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.simd import aligned
from fenchelsvm.solvers.smo import inner
from fenchelsvm.solvers.smo.pace import Pace
from fenchelsvm.solvers.smo.start import Paired
from fenchelsvm.solvers.smo.working_set import choose, survey

MAX_GROUPS = 64
MIN_SET, MAX_SET = 512, 2048  # the working set is twice the free terms, within these
ROUND_GAIN = 0.1  # a round ends at this fraction of the violation it began with
STEPS_PER_MEMBER = 50  # or after this many steps, so that no round takes long
MARGIN = 0.85  # rounds aim below tol, to leave room for their own rounding
RECHECK_AFTER = 4  # all terms are rechecked once rounds have cost this many rechecks
STEP_NS, STEP_NS_PER_MEMBER, ROUND_NS = 100, 0.15, 100_000


class TwoLevel:
    """The state of one run. `scores` is Qα/λ, kept up to date on `active` only.

    A `hasty` run gives up as soon as Newton's method looks cheaper.
    """

    def __init__(
        self,
        form: DualForm,
        stop: Stop,
        start: Solution | None,
        shrinking: bool = True,
        hasty: bool = False,
    ) -> None:
        self.form, self.stop, self.shrinking = form, stop, shrinking
        self.paired = paired = Paired.of(form)
        self.points = paired.points.single()
        self.alpha = paired.feasible(start)
        self.tol = stop.tol * form.scale / paired.strictness
        self.pace = Pace(len(form), form.points.entry_ns, hasty)
        self.steps, self.free = 0, 0
        self.veterans = np.zeros(0, np.intp)
        self.ends = np.empty((2, len(paired.groups)))
        self.urges = np.empty((2, len(paired)))
        self.largest_entry = float(np.abs(paired.diagonal).max()) or 1.0
        self.low, self.high = paired.terms.decisions(self.alpha)
        self._allocate()

    def _allocate(self) -> None:
        side = min(MAX_SET, len(self.paired)) + 64
        self.block = aligned(side * side, self.points.dtype)
        self.work = aligned(side * (inner.OFFSETS + self.ends.size), self.points.dtype)
        self.rounding = float(np.finfo(self.points.dtype).eps)

    def run(self) -> Solution:
        checked, status = np.inf, None
        while status is None:
            previous, checked = checked, self._recheck()
            if checked <= self.tol:
                status = "optimal"
            elif checked > previous / 2 and self.pace.was_misled:
                status = self._raise_precision()
            status = status or self._descend(checked)
        return self._solution(status)

    def _solution(self, status: Status = "stopped") -> Solution:
        alpha = self.paired.own(self.alpha).copy()
        return Solution(alpha, status=status, steps=self.steps)

    def _recheck(self) -> float:
        """Wake every term, with scores from float64; returns the true violation."""
        exact = self.paired.scores(self.alpha)
        if self.steps:
            drift = np.abs(exact - self.scores)[self.active].max(initial=0.0)
        self.scores: Array = exact
        self.active: Index = np.arange(len(exact))
        self.checked_alpha = self.alpha.copy()
        violation = self._survey()
        self.pace.rechecked(violation, drift if self.steps else 0.0)
        return violation

    def _raise_precision(self) -> Status | None:
        if self.points.dtype == np.float64:
            return "stalled" if self.pace.misled_again() else None
        self.points = self.paired.points
        self._allocate()
        return None

    def _survey(self) -> float:
        state = self.scores, self.low, self.high, self.paired.groups.labels
        kept, self.free = survey(
            self.active, state, self.ends, self.urges, self.shrinking
        )
        violation = float((self.ends[0] - self.ends[1]).max())
        if violation > 0:
            self.active = self.active[:kept]
        return violation

    def _descend(self, violation: float) -> Status | None:
        """Rounds on the active terms, until it is time to recheck them all."""
        scale = self.paired.strictness / self.form.scale
        while True:
            status = self.stop.check(
                self.steps, violation * scale, len(self.active), self._solution
            )
            if status or not violation < np.inf:
                return status or "stalled"
            if self.pace.is_crawling(violation, self.free):
                return "stalled"
            if self._finishes(violation):
                return None
            if not self._round(violation):
                self.pace.stuck()
                return None
            violation = self._survey()
            change = self.alpha[self.active] - self.checked_alpha[self.active]
            drift = self.rounding * self.largest_entry / self.form.lam
            drift *= float(np.sqrt(np.square(change).sum()))
            if violation <= max(MARGIN * self.tol, drift) or self._is_due():
                return None

    def _is_due(self) -> bool:
        """Whether a recheck has become cheap beside the rounds since the last one."""
        if self.pace.since_recheck < self.pace.next_look:
            return False
        changed = np.count_nonzero(self.alpha != self.checked_alpha)
        price = len(self.alpha) * changed * self.form.points.entry_ns
        self.pace.next_look = RECHECK_AFTER * price
        return self.pace.since_recheck >= self.pace.next_look

    def _finishes(self, violation: float) -> bool:
        """Try the exact finish, if that looks cheaper than the rounds still to come."""
        form = self.form
        if not form.is_convex or not self.pace.should_finish(
            violation / form.scale, self.tol / form.scale, self.free
        ):
            return False
        from fenchelsvm.solvers.smo.finish import finish

        stop = self.stop.after(self.steps)
        found = finish(form, self._solution(), stop)
        self.steps += found.steps
        self.alpha = self.paired.feasible(found)
        self.low, self.high = self.paired.terms.decisions(self.alpha)
        self.active = self.active[:0]
        return True

    def _round(self, violation: float) -> bool:
        """Solve the problem on a working set; returns whether anything moved."""
        size = min(max(2 * self.free, MIN_SET), MAX_SET)
        urges = self.urges[:, : len(self.active)]
        members = choose(self.active, urges, self.veterans, size)
        change, steps = self._improve(members, violation)
        moved = np.flatnonzero(change)
        if len(moved):
            targets, sources = (
                self.points.take(i) for i in (self.active, members[moved])
            )
            update = targets.product(sources, change[moved])
            np.add.at(self.scores, self.active, update / self.form.lam)
        is_free = self.high[members] - self.low[members] < 1e-9 * violation
        self.veterans = members[is_free][np.argsort(-np.abs(change[is_free]))]
        self.steps += steps
        entries = len(members) ** 2 + len(moved) * len(self.active)
        step_ns = STEP_NS + STEP_NS_PER_MEMBER * len(members)
        self.pace.spend(ROUND_NS + entries * self.points.entry_ns + steps * step_ns)
        return len(moved) > 0

    def _improve(self, members: Index, violation: float) -> tuple[Array, int]:
        points = self.points.take(members)
        K = points.padded_block(points, self.block)
        work = self.work[: (inner.OFFSETS + self.ends.size) * K.shape[1]]
        old = self.alpha[members]
        alpha, low, high = old.copy(), self.low[members], self.high[members]
        state = self.paired.terms.table[members], alpha, low, high, np.empty(len(old))
        gaps = np.nan_to_num(self.ends, posinf=0.0, neginf=0.0)
        budget = min(STEPS_PER_MEMBER * len(old), self.stop.max_steps - self.steps)
        steps = inner.descend(
            K,
            work.reshape(-1, K.shape[1]),
            state,
            self.scores[members],
            self.paired.groups.labels[members],
            (gaps[0] + gaps[1]) / 2,
            float(self.form.lam),
            violation,
            max(ROUND_GAIN, 0.6 * self.tol / violation),
            self.rounding
            * max(
                float(self.paired.diagonal[members].min()), 1e-9 * self.largest_entry
            ),
            int(budget),
        )
        self.alpha[members], self.low[members], self.high[members] = alpha, low, high
        return alpha - old, steps
