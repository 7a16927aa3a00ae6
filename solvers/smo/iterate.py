"""The multipliers and scores of a run, and the moves that change them."""

from __future__ import annotations

import math

import numpy as np

from fenchelsvm.duality.form import Solution
from fenchelsvm.duality.table import QUADRATIC, fill_decisions
from fenchelsvm.kernels.cached import cached
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.simd import aligned
from fenchelsvm.solvers.smo import inner
from fenchelsvm.solvers.smo.momentum import ALPHA, LEVEL, Momentum, add_rows
from fenchelsvm.solvers.smo.start import Paired
from fenchelsvm.solvers.smo.work import step_ns
from fenchelsvm.solvers.smo.working_set import (
    BIAS,
    BOTTOM,
    NARROW,
    TOP,
    choose,
    find_violators,
)

MAX_SET = 4096
BINS = 2048  # into which violations are sorted
SHORTEST_PHASE = 400
TIED_SHARE = 0.6  # the worst violators lie together, so a spread of them is taken
FEW_TERMS = 256  # are solved in float64 from the start, which saves checks


class Iterate:
    """`scores` is Qα/λ, kept up to date on `active` only; the other terms sleep.

    [low, high] are the decisions that match each α. `find_violators` sets `violation`,
    and counts the `free` terms and the `restless` ones, which are at a bound and want
    to leave it. `drift` is about how far rounding has moved the scores since
    the last check. `held` are the members whose block `K` is at hand, as long as their
    scores are all up to date. `coupling` is how far the members that were kept moved
    in the last round, in units of how far the new ones did.
    """

    def __init__(self, paired: Paired, start: Solution | None) -> None:
        self.paired, self.lam = paired, float(paired.form.lam)
        self.everyone = np.arange(len(paired))
        self.active, self.drift = self.everyone[:0], 0.0
        self._set(paired.feasible(start))
        self.scores: Array = np.zeros(len(paired))
        self.ends = np.empty((3, len(paired.groups)))
        self.is_kept, self.coupling = np.zeros(len(paired), bool), 1.0
        self.rates = np.empty((2, len(paired)))
        self.largest_entry = float(np.abs(paired.diagonal).max()) or 1.0
        terms = paired.terms
        is_bent = terms.is_curved or terms.table[:, :, QUADRATIC].any()
        self.curvature_stride = int(is_bent or np.ptp(paired.diagonal) > 0)
        self.violation, self.free, self.restless, self.last_steps = np.inf, 0, 0, 0
        self.set_precision(single=len(paired) > FEW_TERMS)

    def set_precision(self, single: bool) -> None:
        self.plain = self.paired.points.single() if single else self.paired.points
        self.points = cached(self.plain)
        self.rounding = float(np.finfo(self.plain.dtype).eps)
        self.is_single = self.plain.dtype == np.float32
        self.block, self.held = aligned(0, self.plain.dtype), self.everyone[:0]

    def _room_for(self, points: Gram) -> Array:
        """The block's buffer grows with the need, since fresh memory is slow."""
        if len(self.block) < points.padded**2:
            side = min(2 * points.padded, MAX_SET + 64, len(self.paired) + 64)
            self.block = aligned(side**2, self.plain.dtype)
        return self.block

    def check(self) -> float:
        """Wake all terms with the certificate's scores; returns the error of ours."""
        kept = None if self.points is self.plain else self.points
        exact = self.paired.scores(self.alpha, kept)
        used = self.active[self.alpha[self.active] != 0]
        drift = float(np.abs(exact[used] - self.scores[used]).max(initial=0.0))
        self.scores, self.checked_alpha = exact, self.alpha.copy()
        self.active, self.drift = self.everyone.copy(), 0.0
        return drift

    def jump_to(self, guess: Array) -> None:
        """Wake all terms at other multipliers, with scores that are fit to steer by."""
        self._set(self.paired.feasible(Solution(guess)))
        scores = self.paired.form.steering_scores(self.paired.own(self.alpha))
        self.scores = self.paired.arranged(scores)
        self.active = self.everyone.copy()
        self._blur(self.alpha)

    def _set(self, alpha: Array) -> None:
        self.alpha, self.veterans = alpha, self.everyone[:0]
        self.held = self.everyone[:0]
        self.low, self.high = self.paired.terms.decisions(alpha)

    def objective(self, alpha: Array, scores: Array) -> float:
        with np.errstate(all="ignore"):
            return float(alpha @ scores / 2 + self.paired.terms.values(alpha).sum())

    def return_to(self, alpha: Array) -> None:
        self._set(alpha)
        self.check()

    def _product(self, targets: Index, sources: Index, change: Array) -> Array:
        if not (len(targets) and len(sources)):
            return np.zeros(len(targets))
        take = self.points.take
        return take(targets).product(take(sources), change) / self.lam

    def _blur(self, change: Array, steps: int = 0) -> None:
        """Add the rounding of a change's kernel values, and of its steps' sums."""
        size = float(np.sqrt(change @ change)) * self.largest_entry / self.lam
        walk = math.sqrt(steps) * self.violation / 4
        self.drift = math.hypot(self.drift, self.rounding * math.hypot(size, walk))

    def find_violators(self, shrinking: bool) -> None:
        state = self.scores, self.low, self.high, self.paired.groups.labels
        kept, self.free, self.restless = find_violators(
            self.active, state, self.ends, self.rates, shrinking
        )
        self.violation = float((self.ends[TOP] - self.ends[BOTTOM]).max())
        self.active = self.active[:kept]

    def working_set(self, size: int, kept: float) -> tuple[Index, Index]:
        """The members of a round, and the other active terms.

        Keeping the free members of the last round stops the rounds from undoing each
        other, and is worth up to a hundredfold. They fill at most the share `kept`.
        """
        if size >= len(self.active):
            if self._may_keep_block():
                self.active = self.held.copy()
                return self.held, self.active[:0]
            return self.active.copy(), self.active[:0]
        self.is_kept[:] = False
        self.is_kept[self.veterans[: int(kept * size)]] = True
        is_member = self.is_kept.take(self.active)
        room = size - int(np.count_nonzero(is_member))
        # Where the free terms take turns, the very worst must not wait for theirs.
        top = self.violation * (TIED_SHARE if self.free < size else 1.0)
        choose(self.rates, top, room, is_member, np.empty(BINS, np.int32))
        return self.active[is_member], self.active[~is_member]

    def _may_keep_block(self) -> bool:
        """Whether the last block has all active terms, and beats a new, smaller one."""
        count, spare = len(self.active), len(self.held) - len(self.active)
        idle_ns = self.last_steps * (step_ns(spare) - step_ns(0))
        if spare < 0 or idle_ns > count**2 * self.points.entry_ns:
            return False
        places = self.held.searchsorted(self.active)
        return np.array_equal(self.held.take(places, mode="clip"), self.active)

    def improve(
        self, members: Index, gains: tuple[float, float], budget: tuple[int, int]
    ) -> tuple[Array, int]:
        """SMO on the members until their violation has fallen, as in `inner.descend`.

        Returns the change in their α, which the others' scores lack, and the steps.
        """
        paired, points = self.paired, self.points.take(members)
        if members is not self.held:
            self.K = points.padded_block(points, self._room_for(points))
        K, self.held = self.K, members
        rows = inner.OFFSETS + 2 * len(paired.groups)
        work = aligned(rows * K.shape[1], K.dtype).reshape(rows, -1)
        alpha, low, high = self.alpha[members], self.low[members], self.high[members]
        table, scores = paired.terms.table.take(members, 0), self.scores[members]
        state = table, alpha, low, high, np.empty(len(low))
        labels = paired.groups.labels[members]
        rule = self.lam, self.violation, gains, self._least_curvature(members)
        given = K, work, state, scores, labels, self.ends[BIAS], *rule
        steps, biases = 0, self.ends[BIAS][labels]
        momentum = Momentum(table, labels, np.array([alpha, scores + biases]))
        while True:
            length = min(self._phase_length(low, high), budget[1] - steps)
            budgets = budget[0] - steps, length
            taken = inner.descend(*given, self.curvature_stride, budgets)
            steps += taken
            is_last = taken < length or steps >= budget[1]
            if is_last and not momentum.streak:
                break
            now = np.array([alpha, scores + biases])
            if momentum.accepts(now) and is_last:
                break
            ahead, alpha[:] = momentum.start()
            if ahead is not now:
                scores[:] = ahead[LEVEL] - biases
                add_rows(K, ahead[ALPHA], alpha, self.lam, scores)
                fill_decisions(table, alpha, low, high)
        return self._accept(members, alpha, low, high, scores, steps), steps

    def _phase_length(self, low: Array, high: Array) -> float:
        """Steps between two uses of momentum: about one for each pair of free terms."""
        if self.paired.terms.is_curved or len(low) < FEW_TERMS:
            return np.inf
        return max(int(np.count_nonzero(low >= high)) // 2, SHORTEST_PHASE)

    def improve_in_parallel(
        self, members: Index, gain: float, limits: tuple[int, int]
    ) -> tuple[Array, int, int]:
        """`improve` on the GPU; also returns the iterations of `parallel.descend`."""
        from fenchelsvm.solvers.smo import parallel

        points, terms = self.plain.take(members), self.paired.terms.take(members)
        self.held = self.everyone[:0]
        scores, labels = self.scores[members], self.paired.groups.labels[members]
        least = 2 * self._least_curvature(members)
        with parallel.ONE_AT_A_TIME:
            alpha, change, steps, iterations = parallel.descend(
                points.device_block(points),
                (terms.table, self.alpha[members]),
                scores + self.ends[BIAS][labels],
                labels,
                (self.lam, self.violation, self.largest_entry, least),
                gain,
                limits,
            )
        new = alpha, *terms.decisions(alpha), scores + change
        return self._accept(members, *new, steps), steps, iterations

    def _least_curvature(self, members: Index) -> float:
        least = float(self.paired.diagonal[members].min())
        return self.rounding * max(least, 1e-9 * self.largest_entry)

    def _accept(
        self,
        members: Index,
        alpha: Array,
        low: Array,
        high: Array,
        scores: Array,
        steps: int,
    ) -> Array:
        change, is_free = (
            alpha - self.alpha[members],
            high - low < NARROW * self.violation,
        )
        self.alpha[members], self.low[members], self.high[members] = alpha, low, high
        old, new = change[(is_kept := self.is_kept[members])], change[~is_kept]
        if len(old) and new.any():
            self.coupling = math.sqrt(old @ old / len(old) / (new @ new / len(new)))
        self.veterans = members[is_free][np.argsort(-np.abs(change[is_free]))]
        self.scores[members], self.last_steps = scores, steps
        self._blur(change, steps)
        return change

    def update_scores(self, others: Index, members: Index, change: Array) -> None:
        moved = np.flatnonzero(change)
        update = self._product(others, members[moved], change[moved])
        np.add.at(self.scores, others, update)

    def finish(self) -> None:
        """One exact finish on the free and the restless terms."""
        from fenchelsvm.solvers.smo.finish import Unsettled

        active, paired, self.held = self.active, self.paired, self.everyone[:0]
        scores = self.scores[active] + self.ends[BIAS][paired.groups.labels[active]]
        low, high = self.low[active], self.high[active]
        is_free = high - low < NARROW * self.violation
        way = np.where(is_free, 0, 1 * (scores < low) - 1 * (scores > high))
        places = np.flatnonzero(is_free | (way != 0))
        members = active[places]
        terms, old = paired.terms.take(members), self.alpha[members]
        labels = paired.groups.labels[members]
        unsettled = Unsettled(terms, old, scores[places], labels, way[places])
        new = unsettled.finished(self.plain.take(members), self.lam)
        moved = np.flatnonzero(new != old)
        update = self._product(active, members[moved], (new - old)[moved])
        if (share := unsettled.share_to_keep(new, update[places])) < 1:
            new = terms.project(old + share * (new - old))
        np.add.at(self.scores, active, share * update)
        self.alpha[members] = new
        self._blur(new - old)
        self.low[members], self.high[members] = terms.decisions(new)
