"""L-BFGS-B on the cross-validation loss, for as long as its gains mean something."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import minimize

from fenchelsvm.fit.tuning.axes import Space
from fenchelsvm.fit.tuning.losses import Mean
from fenchelsvm.fit.tuning.objective import CrossValidation, Setting
from fenchelsvm.kernels.matrices import Array

PATIENCE = 2  # evaluations in a row that neither gained nor promised to
FIRST_STEP = 1.0  # in the logarithms of the parameters


class _Finished(Exception):
    """Leaves the optimiser."""


@dataclass(frozen=True, eq=False)
class Point:
    x: Array
    loss: Mean
    gradient: Array


@dataclass(eq=False)
class Descent:
    """Keeps the best point of all its runs, whichever way they end."""

    validation: CrossValidation
    space: Space
    min_gain: float
    max_evaluations: int
    record: Callable[[Setting, Mean], None]
    best: Point | None = None
    evaluations: int = 0
    _seen: dict[bytes, Point] = field(default_factory=dict)

    @property
    def is_spent(self) -> bool:
        return self.evaluations >= self.max_evaluations

    def run(self, start: Array) -> bool:
        """Descend from `start`, and return whether that gained anything."""
        first = best = self._point(start)
        # In a box, L-BFGS-B takes the gradient itself as its first step.
        unit = float(np.abs(self._feasible(first)).max()) / FIRST_STEP
        idle = 0

        def objective(x: Array) -> tuple[float, Array]:
            nonlocal best, idle
            known = x.tobytes() in self._seen
            if (idle >= PATIENCE or self.is_spent) and not known:
                raise _Finished
            point = self._point(x, fallback=best)
            gain, promise = best.loss.value - point.loss.value, self._promise(best, x)
            if not known:
                slight = max(gain, promise) <= self.min_gain * best.loss.error
                idle = idle + 1 if slight else 0
            best = point if gain > 0 else best
            return (point.loss.value - first.loss.value) / unit, point.gradient / unit

        if unit > 0:
            bounds = np.column_stack([self.space.low, self.space.high])
            options: Any = {"ftol": 1e-10, "gtol": 1e-6, "maxcor": 20}
            with suppress(_Finished):
                minimize(
                    objective,
                    start,
                    method="L-BFGS-B",
                    jac=True,
                    bounds=bounds,
                    options=options,
                )
        return first.loss.value - best.loss.value > self.min_gain * first.loss.error

    def _promise(self, best: Point, x: Array) -> float:
        """The gain that a quadratic model with its minimum at x would bring."""
        return float(best.gradient @ (best.x - x)) / 2

    def _feasible(self, point: Point) -> Array:
        """The gradient without the parts that push against a bound."""
        ends = np.where(point.gradient > 0, self.space.low, self.space.high)
        return np.where(point.x == ends, 0.0, point.gradient)

    def _point(self, x: Array, fallback: Point | None = None) -> Point:
        """Where the problem is not valid or has no solution, it counts as uphill."""
        if x.tobytes() not in self._seen:
            self.evaluations += 1
            try:
                point = self._evaluate(x.copy())
            except ValueError:
                if fallback is None:
                    raise
                rise = abs(self._promise(fallback, x))
                loss = Mean(fallback.loss.value + rise, fallback.loss.error)
                point = Point(x.copy(), loss, -fallback.gradient)
            self._seen[x.tobytes()] = point
        return self._seen[x.tobytes()]

    def _evaluate(self, x: Array) -> Point:
        setting = self.space.setting(x)
        found = self.validation(setting)
        point = Point(x, found.loss, self.space.gradient(setting, found.slopes))
        if not (math.isfinite(found.loss.value) and np.isfinite(point.gradient).all()):
            raise ValueError(
                "the validation loss or its gradient is not finite at the start; scale "
                "the targets, or choose another validation loss or start"
            )
        self.record(setting, found.loss)
        if self.best is None or found.loss.value < self.best.loss.value:
            self.best = point
        return point
