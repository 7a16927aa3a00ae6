"""Watching a fit: its history, a user's callback, and the progress bar."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import cached_property
from threading import Lock
from time import monotonic
from typing import Any

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.stop import Progress, Stop
from fenchelsvm.fit.certificate import Certificate, certify, rescaled
from fenchelsvm.fit.checks import check_positive
from fenchelsvm.kernels.matrices import Array

HISTORY = np.dtype(
    [
        ("step", np.int64),
        ("seconds", float),
        ("violation", float),
        ("primal", float),
        ("dual", float),
        ("active", np.int64),
    ]
)
MAX_ROWS = 1000
BAR_AFTER_SECONDS = 1.0
PAIR_BATCH = 256  # so many pairs of classes are begun between two looks at the clock

Judge = Callable[[Solution], Certificate]


class Step:
    """What a callback sees. `primal` and `dual` are computed only if it reads them.

    `violation` is the solver's own estimate, on its `active` terms.
    """

    def __init__(self, seen: Progress, step: int, seconds: float, judge: Judge) -> None:
        self.step, self.seconds = step, seconds
        self.violation, self.active = seen.violation, seen.active
        solution = seen.solution()  # now, for a callback may keep the step for later
        self._certify = lambda: judge(solution)

    @cached_property
    def _certificate(self) -> Certificate:
        return self._certify()

    @property
    def primal(self) -> float:
        """∞ while the model is far from meeting its constraints."""
        found = self._certificate
        is_infeasible = found.infeasibility and found.gap == math.inf
        return math.inf if is_infeasible else found.primal

    @property
    def dual(self) -> float:
        return self._certificate.dual


class Monitor:
    """Makes the `Stop` of each solve within one fit, and keeps what they report."""

    def __init__(
        self,
        tol: float,
        time_limit: float | None = None,
        max_steps: int | None = None,
        history: bool = False,
        callback: Callable[[Step], Any] | None = None,
        progress: bool | None = None,
    ) -> None:
        if not (callback is None or callable(callback)):
            raise TypeError(
                f"callback must be a function of one step, not {callback!r}"
            )
        self.tol, self.time_limit = tol, time_limit or math.inf
        self.max_steps = math.inf if max_steps is None else max_steps
        self.keeps_history, self.callback = history, callback
        self.detailed = history or callback is not None
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.bar = _Bar(tol) if progress or (progress is None and on_terminal) else None
        self.bar_from = monotonic() + (0 if progress else BAR_AFTER_SECONDS)
        self.lock = Lock()
        self.begin(0, 1)

    @classmethod
    def checked(
        cls, tol: float, time_limit: float | None, max_steps: int | None, *watching: Any
    ) -> Monitor:
        """The constructor, for limits that come from a user."""
        check_positive(tol, "tol")
        for name, limit in ("time_limit", time_limit), ("max_steps", max_steps):
            if limit is not None:
                check_positive(limit, name)
        return cls(tol, time_limit, max_steps, *watching)

    def begin(self, number: int, count: int) -> None:
        """Start one of `count` fits, which share the bar and nothing else."""
        self.began, self.overhead = monotonic(), 0.0
        self.deadline = self.began + self.time_limit
        self.rows: list[tuple[Any, ...]] = []
        self.steps = self.calls = 0
        self.stride, self.is_stopped = 1, False
        if self.bar:
            self.bar.begin(number, count)

    def stop(self, form: DualForm, tol: float, factor: float) -> Stop:
        """The declared objective is `factor` times that of the form."""

        def judge(solution: Solution) -> Certificate:
            return rescaled(certify(assess(form, solution), self.tol), factor)

        watched = self.detailed or self.bar is not None
        watch = (lambda seen: self._watch(seen, judge)) if watched else None
        return Stop(tol, self.deadline, self.max_steps, self.detailed, watch)

    @property
    def counts_steps(self) -> bool:
        """Whether the steps of each convex problem must be seen, or limited."""
        return self.detailed or self.max_steps < math.inf

    @property
    def interruption(self) -> str:
        """The status of a fit that may begin no more work, or else an empty string."""
        if self.is_stopped:
            return "stopped"
        return "time_limit" if monotonic() >= self.deadline else ""

    def count(self, steps: int) -> None:
        """Note that a solve has ended after this many steps."""
        with self.lock:
            self.steps += steps

    def advance(self, done: int, parts: int) -> None:
        """Note that some more of a fit's convex problems are solved."""
        if self.bar:
            self.bar.parts, self.bar.done = parts, self.bar.done + done
            if monotonic() >= self.bar_from:
                self.bar.show(None)

    def _watch(self, seen: Progress, judge: Judge) -> bool:
        now = monotonic()
        if self.bar and now >= self.bar_from:
            self.bar.show(seen.violation)
        if not self.detailed or self.is_stopped:
            return self.is_stopped
        seconds = now - self.began - self.overhead
        step = Step(seen, self.steps + seen.step, seconds, judge)
        if self.keeps_history:
            self._record(step)
        self.is_stopped = self.callback is not None and bool(self.callback(step))
        self.overhead += monotonic() - now
        return self.is_stopped

    def _record(self, step: Step) -> None:
        """Keep every `stride`-th report, and double the stride at a full table."""
        self.calls += 1
        if (self.calls - 1) % self.stride or (
            self.rows and self.rows[-1][0] >= step.step
        ):
            return
        checked = step._certificate
        values = checked.violation, step.primal, checked.dual
        self.rows.append((step.step, step.seconds, *values, step.active))
        if len(self.rows) >= MAX_ROWS:
            self.rows, self.stride = self.rows[::2], 2 * self.stride

    def history(self, final: Certificate, active: int) -> Array:
        seconds = monotonic() - self.began - self.overhead
        last = self.steps, seconds, final.violation, final.primal, final.dual, active
        return np.array([*(r for r in self.rows if r[0] < self.steps), last], HISTORY)

    def close(self) -> None:
        if self.bar:
            self.bar.close()


class _Bar:
    """Shows how many of the digits from the first violation to tol have been won."""

    def __init__(self, tol: float) -> None:
        self.tol, self.lock = tol, Lock()
        self.meter: Any = None

    def begin(self, fit: int, fits: int) -> None:
        self.fit, self.fits, self.first = fit, fits, 1.0
        self.parts, self.done = 1, 0  # the convex problems of this fit

    def show(self, violation: float | None) -> None:
        from tqdm import tqdm

        with self.lock:
            if self.meter is None:
                layout = "fitting {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
                self.meter = tqdm(total=1.0, bar_format=layout, leave=False, miniters=0)
            share = float(self.done)
            if violation is not None:
                left = math.log(max(min(violation, 1e300), self.tol) / self.tol)
                self.first = max(self.first, left)
                share += 1 - left / self.first
                self.meter.set_postfix_str(f"violation {violation:.1e}", refresh=False)
            share = (self.fit + share / self.parts) / self.fits
            self.meter.update(max(min(share, 0.99) - self.meter.n, 0.0))

    def close(self) -> None:
        if self.meter is not None:
            self.meter.close()
