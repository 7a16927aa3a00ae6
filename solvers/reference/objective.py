"""The declared objective on a sample: the same statement for numbers and for cvxpy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from fenchelsvm.convex.function import select
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index, dense
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.losses import Ball
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import GroupLasso
from fenchelsvm.solvers.reference import conic, joint
from fenchelsvm.solvers.reference.declared import Declared, Half, by_statement

SLACK = 1e-8  # relative: constraints are met as nearly as an interior point meets them


@dataclass(frozen=True, eq=False)
class Point:
    """Numbers or cvxpy expressions, with a column for each output.

    `scores` has a row for each term. `w` is read only by regularizers on coordinates.
    """

    scores: Any
    w: Any
    squared_norm: Any
    offsets: Any
    rho: Any


@dataclass(frozen=True, eq=False)
class Summand:
    """A scalar function, summed over the entries of its argument."""

    function: Declared | Half
    argument: Callable[[Point], Any]
    unit: Array


class Primal:
    """A problem on one sample, which has the fields of the dualizer's `Sample`."""

    def __init__(self, problem: Problem, sample: Any) -> None:
        self.problem, self.penalties = problem, problem._penalties
        self.outputs, self.scale = sample.outputs, sample.scale
        design = problem.operator.design(sample.y, sample.weights, sample.group)
        self.y, self.weights = (
            np.asarray(v, float) for v in (design.y, design.weights)
        )
        self.E = np.zeros((len(self.y), 0))
        if design.E is not None:
            self.E = np.asarray(dense(design.E), float)
        self.F = _mapped(design.A, self._features(sample.points))
        self.columns = conic.column_sizes(self.F)
        self.total = float(sample.weights.sum())
        cost, self.ridge, self.factor = (
            self.penalties.bias_cost,
            self.penalties.ridge,
            1.0,
        )
        self.bias_cost = cost.nu * self.total if cost else 0.0
        if isinstance(problem.loss, Ball):
            # With w the centre and 2b = R² − ‖w‖², R² is twice this objective.
            self.ridge = self.bias_cost = self.bias_cost or 1.0
            self.y, self.factor = sample.points.diagonal() / 2, 2 / self.ridge
        self.offset, self.losses = 0.0, []
        if isinstance(problem.loss, ScalarLoss):
            given = {
                k: np.asarray(v) if np.ndim(v) else v
                for k, v in problem.loss._parameters().items()
            }
            values = {
                **select(select(given, sample.rows), _rows(design.A)),
                "y": self.y,
            }
            self.losses = _declared(problem.loss, "t", values, self.weights, self.scale)
        self.summands = [*self._loss_summands(), *self._penalty_summands()]

    def _features(self, points: Any) -> Any:
        if self.penalties.coordinates:
            assert isinstance(points, Features)
            return points.rows(np.arange(len(points)))
        return conic.features_of(points)

    def decisions(self, point: Point) -> Any:
        return point.scores + self.E @ point.offsets if self.E.size else point.scores

    def _loss_summands(self) -> Iterator[Summand]:
        """Under a budget, ρ moves each half of a loss towards the minimiser."""

        def summand(function: Declared | Half, rows: Index, sign: int) -> Summand:
            def argument(point: Point) -> Any:
                return self.decisions(point)[rows, 0] + sign * point.rho

            return Summand(function, argument, np.full(len(rows), self.scale))

        for rows, whole in self.losses:
            if not self.penalties.budget:
                yield summand(whole, rows, 0)
                continue
            for sign in 1, -1:
                if len(some := np.flatnonzero(sign * whole.minimiser > -np.inf)):
                    yield summand(Half(whole.take(some), sign), rows[some], sign)
            both = np.isfinite(whole.minimiser)
            self.offset -= whole(np.where(both, whole.minimiser, 0.0))[both].sum()

    def _penalty_summands(self) -> Iterator[Summand]:
        outputs, penalties = self.outputs, self.penalties
        units = np.repeat(self.scale / self.columns, outputs)
        for part in penalties.coordinates:
            if isinstance(part, GroupLasso):
                continue
            values = {
                name: np.repeat(value, outputs) if np.ndim(value) else value
                for name, value in part._parameters().items()
            }
            reach = float(np.median(units))
            for rows, f in _declared(part, "w", values, np.ones(len(units)), reach):
                yield Summand(f, _entries_of_w(rows, outputs), units[rows])
        if bias := penalties.bias_penalty:
            values, ones = bias._parameters(), np.ones(outputs)
            for _, f in _declared(bias, "b", values, ones, self.scale):
                yield Summand(f, lambda point: point.offsets[0], self.scale * ones)

    def parts(self, point: Point, slack: float = SLACK) -> Array:
        """Numbers that sum to the declared objective at a point."""
        parts = [self.offset, self.ridge / 2 * point.squared_norm, self.linear(point)]
        rounding = SLACK / 100 * np.abs(point.scores).max()
        for each in self.summands:
            leeway = slack * np.maximum(each.unit, self.scale) + rounding
            parts.append(each.function(each.argument(point), leeway).sum())
        if radial := self.penalties.radial:
            s = radial.lam / 2 * max(point.squared_norm, 0.0)
            parts.append(radial._declared().evaluate({"s": s}))
        costs, constraints = self.joint(point, cp.Constant)
        with np.errstate(all="ignore"):
            parts += [cost.value for cost in costs]
        budget = self.penalties.budget
        if any(np.max(each.violation()) > slack for each in constraints) or (
            budget and not budget.equality and point.rho < -slack * self.scale
        ):
            parts.append(np.inf)
        return self.factor * np.nan_to_num(parts, nan=np.inf, posinf=np.inf)

    def value(self, point: Point, slack: float = SLACK) -> float:
        return float(self.parts(point, slack).sum())

    def linear(self, point: Point) -> Any:
        budget = self.penalties.budget
        cost = self.bias_cost * point.offsets[0, 0] if self.bias_cost else 0.0
        return cost + budget.nu * self.total * point.rho if budget else cost

    def joint(
        self, point: Point, wrap: Callable[[Any], Any]
    ) -> tuple[list[Any], list[Any]]:
        """The costs and constraints that are not sums of scalar functions."""
        costs = [
            joint.group_norms(part, wrap(point.w))
            for part in self.penalties.coordinates
            if isinstance(part, GroupLasso)
        ]
        if isinstance(self.problem.loss, ScalarLoss):
            return costs, []
        t = wrap(self.decisions(point))
        losses, constraints = joint.multiclass_losses(self.problem.loss, t, self.y)
        return [*costs, self.weights @ losses], constraints

    def point(self, w: Array, offsets: Array, rho: float) -> Point:
        return Point(self.F @ w, w, float(np.square(w).sum()), offsets, rho)


def _declared(
    part: Any, variable: str, values: dict[str, Any], weights: Array, reach: float
) -> list[tuple[Index, Declared]]:
    return [
        (
            rows,
            Declared(statement, variable, select(values, rows), weights[rows], reach),
        )
        for rows, statement in by_statement(part, values, len(weights))
    ]


def _entries_of_w(flat: Index, outputs: int) -> Callable[[Point], Any]:
    return lambda point: point.w[flat // outputs, flat % outputs]


def _rows(A: Any) -> Any:
    """Each term's row, where it has just one."""
    return np.asarray(A) if A is not None and np.ndim(A) == 1 else slice(None)


def _mapped(A: Any, F: Any) -> Any:
    if A is None or np.ndim(A) == 1:
        return F[_rows(A)]
    return sparse.csr_array(A, dtype=float) @ F
