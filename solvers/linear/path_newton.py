"""The proximal Newton method for several neighbouring values of lam at once.

The values of a block share one working set and one Hessian, and step together, so that
the features are read twice in a step for all of them. Each one's quadratic model is
minimised from the solutions of the two before it, which lie on a line for as long as no
entry meets a kink (Efron, Hastie, Johnstone and Tibshirani, 2004). A value is done when
its violation is within tol and its relative duality gap within √tol. There is no line
search: a block that does not converge is cut, and a single value is left to the caller.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.linear.column_hessian import USUAL_SWEEPS, ColumnHessian
from fenchelsvm.solvers.linear.path_points import PenaltyPath, Point, Station
from fenchelsvm.solvers.linear.primal_sweeps import excesses, faces
from fenchelsvm.solvers.linear.proximal_newton import FAST, FORCING, SIMILAR
from fenchelsvm.solvers.linear.quadratic import Quadratic
from fenchelsvm.solvers.linear.working_set import WorkingSet, has_cheap_gram

SPAN = 1.6  # the largest lam of a block over the least, unless one model serves all
MAX_STEPS, PATIENCE = 30, 6  # in all, and that do not halve the error
DAMPING = 1e-6  # the least curvature of a row, as a share of the typical one


class Reached(NamedTuple):
    """A point with arrays of its own, and its certificate."""

    point: Point
    ridge: float
    primal: float
    dual: float
    violation: float
    steps: int


class PathNewton:
    """Follows a path downwards, from wherever it was last started or has got to."""

    def __init__(self, path: PenaltyPath, stop: Stop) -> None:
        self.path, self.stop, self.aim = path, stop, stop.tol / 2
        self.is_quadratic, self.count = path.losses.is_quadratic, path.most
        self.chosen: WorkingSet | None = None
        self.model: Quadratic[ColumnHessian] | None = None
        self.sweeps = 0

    def start(self, w: Array, offset: float) -> None:
        w = self.path.first.penalty.project(w[self.path.problem.order])
        with np.errstate(all="ignore"):
            [point] = self.path.points(w[None], np.array([offset]), None)
        self.last = self.path.kept(point)

    def advance(self, lams: Sequence[float]) -> list[Reached]:
        """The solutions for the first few values; none if the first is too hard."""
        while True:
            features = self.path.features
            is_whole = has_cheap_gram(features) or (
                self.chosen and self.chosen.block is features
            )
            least = 0.0 if is_whole and self.is_quadratic else lams[0] / SPAN
            block = [lam for lam in lams[: self.count] if lam >= least]
            with np.errstate(all="ignore"):
                found = self._solve(block)
            is_done = len(found) == len(block)
            self.count = (
                min(2 * self.count, self.path.most) if is_done else len(block) // 2 or 1
            )
            if found or len(block) == 1 or not self.path.cuts_blocks:
                self.last = found[-1].point if found else self.last
                return found

    def _solve(self, lams: list[float]) -> list[Reached]:
        path, scale, done = self.path, self.path.problem.data.scale, {}
        stations = [path.at(lam) for lam in lams]
        points = dict.fromkeys(range(len(lams)), self.last)
        self.lengths = path.features.column_norms[path.problem.order]
        tables = tuple(stations[-1].penalty)
        excess, rests = excesses(tables, self.last.w, self.last.pull, self.lengths)
        errors = dict.fromkeys(points, max(excess.max() / self.last.size, 0.0))
        progress, first, idle = 0.0, np.inf, 0
        for step in range(1, MAX_STEPS + 1):
            worst = max(errors.values())
            if not np.isfinite(excess).all() or not worst < 10 * first:
                break
            self.stop.check(step, worst, len(rests), None)  # type: ignore[arg-type]
            chosen = self._choose(excess, rests, [*points.values()], progress)
            if step == 1:
                path.temper(self.lengths, self.last, chosen)
            W, offsets = self._step(lams, stations, points, errors)
            moved = path.points(W, offsets, chosen)
            points, errors = dict(zip(points, moved, strict=True)), {}
            excess, rests = np.full(len(rests), -np.inf), np.ones(len(rests), bool)
            for k, point in list(points.items()):
                tables = tuple(stations[k].penalty)
                own, at_rest = excesses(tables, point.w, point.pull, self.lengths)
                rests &= at_rest
                error = max(own.max() / point.size, 2 * abs(point.shift) / scale)
                if reached := self._check(point, stations[k], own, error, step):
                    done[k] = reached
                    del points[k]
                else:
                    excess, errors[k] = np.maximum(excess, own), error
            if not points:
                break
            progress = max(errors.values()) / (worst + 1e-300) * (step > 1)
            if (idle := idle + (progress > 0.5)) > PATIENCE:
                break
            first = max(worst, *errors.values(), 1e-3) if step == 1 else first
        return [done[k] for k in range(min(points, default=len(lams)))]

    def _choose(
        self, excess: Array, rests: Array, points: list[Point], progress: float
    ) -> WorkingSet:
        """The working set, with a new Hessian if the last one is outdated."""
        path, before = self.path, self.chosen
        chosen = self.chosen = WorkingSet.next(
            path.problem, path.features, True, excess, rests, before
        )[0]
        if chosen is before and self.is_quadratic:
            return chosen
        middle = GeneralizedHessian(path.curvature(points[len(points) // 2]))
        curvature = path.losses.curvatures(middle, DAMPING)
        if chosen is before and self.model:
            change = np.abs(curvature - self.model.H.curvature).sum() / curvature.sum()
            if change < SIMILAR * (1 if progress < FAST else 0.1):
                return chosen
        layout = chosen.block, chosen.columns, chosen.outputs, path.problem.data.E
        sweeps = max(self.sweeps, USUAL_SWEEPS * self.count)
        H = ColumnHessian(*layout, curvature, None, sweeps, not self.is_quadratic)
        self.model = Quadratic(H, path.first.penalty.take(chosen.groups), math.inf)
        return chosen

    def _step(
        self,
        lams: list[float],
        stations: list[Station],
        points: dict[int, Point],
        errors: dict[int, float],
    ) -> tuple[Array, Array]:
        """The minimisers of the points' quadratic models."""
        assert self.chosen and self.model
        groups, entries, H = self.chosen.groups, self.chosen.entries, self.model.H
        W, offsets = np.array([p.w for p in points.values()]), np.empty(len(points))
        unit, self.sweeps = H.curvature.mean() ** -0.5, 0
        for row, (k, point) in enumerate(points.items()):
            penalty, w = stations[k].penalty.take(groups), point.w[entries]
            start = W[row - 1, entries] if row and point is self.last else w
            if row > 1 and point is self.last:
                stride = (lams[k] - lams[k - 1]) / (lams[k - 1] - lams[k - 2])
                ahead = start + min(stride, 2.0) * (start - W[row - 2, entries])
                low, high = faces(tuple(penalty), start)[:2]
                start = np.minimum(np.maximum(ahead, low), high)
            share = 0.0 if self.is_quadratic else min(FORCING, errors[k] ** 0.5)
            goal = max(share * errors[k], self.aim / 2) * point.size * unit
            new = self.model.minimise(point.pull[entries], penalty, w, start, goal)
            W[row, entries], self.sweeps = new, self.sweeps + H.sweeps
            offsets[row] = point.offset + point.shift - (new - w) @ H.lifts
        return W, offsets

    def _check(
        self, point: Point, station: Station, excess: Array, error: float, steps: int
    ) -> Reached | None:
        """The violation has the meaning that it has in a fit of its own."""
        tol, scale = self.stop.tol, self.path.problem.data.scale
        violation = error + point.blur
        if station.ridge:  # how far the w that belongs to α would move a decision
            lengths = np.add.reduceat(self.lengths, station.penalty.starts[:-1])
            left = np.linalg.norm(excess.clip(0) * lengths) / station.ridge
            moved = 2 * left * self.path.features.longest_square**0.5 / scale
            violation = max(violation, moved)
        shortfall = violation / tol
        if violation <= tol:
            primal, dual = self.path.bounds(point, station)
            gap = (primal - dual) / max(min(abs(primal), abs(dual)), 1e-300)
            if 0 <= (shortfall := gap / tol**0.5) <= 1:
                found = station.ridge, primal, dual, float(violation), steps
                return Reached(self.path.kept(point), *found)
        if 1 < shortfall < math.inf and error:
            self.aim = min(self.aim, max(error / shortfall / 2, self.aim / 100))
        return None
