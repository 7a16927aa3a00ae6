"""The declared problem in cvxpy. No conjugate is used, nor anything of the dualizer.

The first programme uses cvxpy's atoms for each formula that is DCP. The following
ones give every piece a variable, and are centred and scaled at the best point so
far, which is always judged by the declared objective itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from fenchelsvm.convex.function import select
from fenchelsvm.convex.parse import parse_condition
from fenchelsvm.errors import NoSolutionError
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index, dense
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.losses import Ball
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import GroupLasso
from fenchelsvm.solvers.reference import conic, joint
from fenchelsvm.solvers.reference.atoms import in_atoms
from fenchelsvm.solvers.reference.declared import Declared, Half, by_statement
from fenchelsvm.solvers.reference.pieces import add_model, next_radius

MAX_ROUNDS = 30
SETTLED = 1e-9  # a relative gain below this ends the rounds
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
class _Summand:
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
            values = {**select(sample.parameters, _rows(design.A)), "y": self.y}
            self.losses = _declared(problem.loss, "t", values, self.weights, self.scale)
        self.summands = [*self._loss_summands(), *self._penalty_summands()]

    def _features(self, points: Any) -> Any:
        if self.penalties.coordinates:
            assert isinstance(points, Features)
            return points.rows(np.arange(len(points)))
        return conic.features_of(points)

    def decisions(self, point: Point) -> Any:
        return point.scores + self.E @ point.offsets if self.E.size else point.scores

    def _loss_summands(self) -> Iterator[_Summand]:
        """Under a budget, ρ moves each half of a loss towards the minimiser."""

        def summand(function: Declared | Half, rows: Index, sign: int) -> _Summand:
            def argument(point: Point) -> Any:
                return self.decisions(point)[rows, 0] + sign * point.rho

            return _Summand(function, argument, np.full(len(rows), self.scale))

        for rows, whole in self.losses:
            if not self.penalties.budget:
                yield summand(whole, rows, 0)
                continue
            for sign in 1, -1:
                if len(some := np.flatnonzero(sign * whole.minimiser > -np.inf)):
                    yield summand(Half(whole.take(some), sign), rows[some], sign)
            both = np.isfinite(whole.minimiser)
            self.offset -= whole(np.where(both, whole.minimiser, 0.0))[both].sum()

    def _penalty_summands(self) -> Iterator[_Summand]:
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
                yield _Summand(f, _entries_of_w(rows, outputs), units[rows])
        if bias := penalties.bias_penalty:
            values, ones = bias._parameters(), np.ones(outputs)
            for _, f in _declared(bias, "b", values, ones, self.scale):
                yield _Summand(f, lambda point: point.offsets[0], self.scale * ones)

    def parts(self, point: Point, slack: float = SLACK) -> Array:
        """Numbers that sum to the declared objective at a point."""
        parts = [self.offset, self.ridge / 2 * point.squared_norm, self._linear(point)]
        for each in self.summands:
            leeway = slack * np.maximum(each.unit, self.scale)
            parts.append(each.function(each.argument(point), leeway).sum())
        if radial := self.penalties.radial:
            s = radial.lam / 2 * max(point.squared_norm, 0.0)
            parts.append(radial._declared().evaluate({"s": s}))
        costs, constraints = self._joint(point, cp.Constant)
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

    def _linear(self, point: Point) -> Any:
        budget = self.penalties.budget
        cost = self.bias_cost * point.offsets[0, 0] if self.bias_cost else 0.0
        return cost + budget.nu * self.total * point.rho if budget else cost

    def _joint(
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

    def solve(self) -> Point:
        """The best point found. Raises NoSolutionError if cvxpy proves there is none."""
        return _Rounds(self).run()


class _Rounds:
    def __init__(self, primal: Primal) -> None:
        self.primal, self.radial = primal, primal.penalties.radial
        shapes = [(each.shape[1], primal.outputs) for each in (primal.F, primal.E)]
        self.best = primal.point(np.zeros(shapes[0]), np.zeros(shapes[1]), 0.0)
        self.summands = list(primal.summands)
        # The ridge of a w that moves the decisions by about one unit.
        squared_norm = primal.scale**2 / float(np.square(primal.columns).sum())
        self.size = primal.ridge * squared_norm
        if radial := self.radial:
            s = radial.lam / 2 * squared_norm
            h = Declared(
                (radial._declared(), parse_condition("s >= 0", "s")),
                "s",
                {},
                np.ones(1),
                s,
            )
            argument = lambda point: np.array([radial.lam / 2 * point.squared_norm])  # noqa: E731
            self.summands.append(_Summand(h, argument, np.array([s])))
        self.centres = [each.function.start for each in self.summands]
        self.units = [each.unit for each in self.summands]
        self.radii = [unit / 8 for unit in self.units]
        self._rescale()

    def run(self) -> Point:
        primal, quiet, verdicts = self.primal, 0, []
        curved = any(each.function.is_curved for each in self.summands)
        for number in range(MAX_ROUNDS):
            outcome, found = self._attempt(atoms=number == 0)
            before, size = primal.value(self.best), self.size
            if outcome == "solved":
                self._advance(found)
            else:
                verdicts.append(outcome)
                self.radii = [radius / 32 for radius in self.radii]
            gain = before - primal.value(self.best)
            steady = not gain > SETTLED * self.size and self.size > size / 100
            quiet = quiet + 1 if steady and number else 0
            if quiet > (curved or outcome != "solved"):
                break
        feasible = math.isfinite(primal.value(self.best))
        if "infeasible" in verdicts and not feasible:
            raise NoSolutionError("the problem is infeasible")
        if verdicts.count("unbounded") > 1 and outcome == "unbounded":
            raise NoSolutionError("the objective is unbounded below")
        return self.best

    def _advance(self, found: Point) -> None:
        primal, old = self.primal, self.best

        def between(step: float) -> Point:
            ends = (old.w, found.w), (old.offsets, found.offsets), (old.rho, found.rho)
            return primal.point(*(a + step * (b - a) for a, b in ends))

        step, value = conic.best_step(lambda step: primal.value(between(step)))
        self.best = between(step if math.isfinite(value) else 1.0)
        for k, each in enumerate(self.summands):
            knots = each.function.knots
            centre = np.clip(each.argument(self.best), knots[:, 0], knots[:, -1])
            self.radii[k] = next_radius(self.radii[k], centre - self.centres[k])
            self.centres[k] = centre
        if self.radial and self.best.squared_norm > 0:
            self.units[-1] = self.centres[-1]
        self._rescale()

    def _rescale(self) -> None:
        size = float(np.abs(self.primal.parts(self.best)).sum()) / self.primal.factor
        fallback = self.size or float(self.primal.weights.sum()) * self.primal.scale
        self.size = max(size, 1e-6 * fallback) if 0 < size < math.inf else fallback

    def _attempt(self, atoms: bool) -> tuple[conic.Outcome, Point]:
        primal, size, programme = self.primal, self.size, conic.Programme()
        point = self._variables(programme)
        for k, each in enumerate(self.summands):
            is_radial = k == len(primal.summands)
            x = None if is_radial else each.argument(point)
            if atoms and x is not None and _add_atoms(programme, each, x, size):
                continue
            given = self.centres[k], self.radii[k], self.units[k], size
            modelled = add_model(programme, each.function, *given)
            if self.radial and is_radial:
                root = math.sqrt(self.radial.lam / 2 / self.units[k][0])
                link = cp.sum_squares(root * point.w) <= modelled / self.units[k]
            else:
                link = (x - modelled) / self.units[k] == 0
            programme.add(0.0, link)
        costs, constraints = primal._joint(point, lambda expression: expression)
        programme.add((sum(costs) + primal._linear(point)) / size, *constraints)
        if (outcome := programme.solve()) != "solved":
            return outcome, self.best
        offsets = point.offsets.value if primal.E.size else point.offsets
        rho = float(point.rho.value) if primal.penalties.budget else 0.0
        return outcome, primal.point(point.w.value, offsets, rho)

    def _variables(self, programme: conic.Programme) -> Point:
        """Each variable is in a unit that moves neither the decisions nor the ridge far."""
        primal, scale, size = self.primal, self.primal.scale, self.size
        stiffness = primal.ridge / size
        if self.radial and self.best.squared_norm > 0:
            stiffness += 1 / self.best.squared_norm
        units = 1 / np.sqrt(np.square(primal.columns / scale) + stiffness)
        free = cp.Variable(self.best.w.shape)
        w = sparse.diags_array(units) @ free
        scores = cp.Variable(self.best.scores.shape)
        programme.add(
            cp.sum((primal.ridge / (2 * size) * units**2) @ cp.square(free)),
            scores == (primal.F * (units / scale)) @ free,
        )
        offsets, rho = self.best.offsets, 0.0
        if primal.E.size:
            levers = np.diag(scale / conic.column_sizes(primal.E))
            offsets = offsets + levers @ cp.Variable(offsets.shape)
        if budget := primal.penalties.budget:
            rho = scale * cp.Variable(nonneg=not budget.equality)
        return Point(scale * scores, w, None, offsets, rho)


def _add_atoms(programme: conic.Programme, each: _Summand, x: Any, size: float) -> bool:
    """Add a summand in cvxpy's atoms, if it is DCP."""
    function, links = each.function, []
    if isinstance(function, Half):
        moved = cp.multiply(each.unit, cp.Variable(len(function)))
        links.append(function.sign * (x - moved) / each.unit >= 0)
        function, x = function.whole, moved
    if (cost := in_atoms(function, x)) is None:
        return False
    for end, sign in (function.knots[:, 0], 1), (function.knots[:, -1], -1):
        if function.constraint and len(rows := np.flatnonzero(np.isfinite(end))):
            links.append(sign * (x[rows] - end[rows]) / each.unit[rows] >= 0)
    programme.add(cost / size, *links)
    return True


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
