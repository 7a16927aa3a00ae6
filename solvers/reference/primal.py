"""The declared problem in cvxpy. No conjugate is used, nor anything of the dualizer.

The first programme uses cvxpy's atoms for each formula that is DCP. The following
ones give every piece a variable, and are centred and scaled at the best point so
far, which is always judged by the declared objective itself.
"""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from fenchelsvm.convex.parse import parse_condition
from fenchelsvm.errors import NoSolutionError
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.reference import conic
from fenchelsvm.solvers.reference.atoms import in_atoms
from fenchelsvm.solvers.reference.declared import Declared, Half
from fenchelsvm.solvers.reference.objective import Point, Primal, Summand
from fenchelsvm.solvers.reference.pieces import add_model, next_radius

MAX_ROUNDS = 30
SETTLED = 1e-9  # a relative gain below this ends the rounds
WIDER = 1e3  # a solution that is far away looks like none, so units grow by this
PROOFS = 3  # verdicts of "no solution" in a row that are believed

_NO_SOLUTION = {
    "infeasible": "the problem is infeasible",
    "unbounded": "the objective is unbounded below",
}


def solve_primal(primal: Primal) -> Point:
    """The best point found. Raises NoSolutionError if cvxpy proves there is none."""
    rounds, quiet, outcomes = _Rounds(primal), 0, []
    curved = any(each.function.is_curved for each in rounds.summands)
    for number in range(MAX_ROUNDS):
        before, size = primal.value(rounds.best), rounds.size
        outcomes.append(outcome := rounds.advance(atoms=number == 0))
        if outcomes[-PROOFS:] == [outcome] * PROOFS and outcome != "solved":
            refuted = before < math.inf and (
                outcome == "infeasible" or "solved" in outcomes
            )
            if refuted or outcome == "failed":
                break
            raise NoSolutionError(_NO_SOLUTION[outcome])
        gain = before - primal.value(rounds.best)
        steady = gain <= SETTLED * rounds.size and rounds.size > size / 100
        quiet = quiet + 1 if steady and number and outcome not in _NO_SOLUTION else 0
        if quiet > (curved or outcome != "solved"):
            break
    return rounds.best


class _Rounds:
    """`size` is that of the objective, and `stretch`·scale that of the scores."""

    def __init__(self, primal: Primal) -> None:
        self.primal, self.radial = primal, primal.penalties.radial
        shapes = [(each.shape[1], primal.outputs) for each in (primal.F, primal.E)]
        self.best = primal.point(np.zeros(shapes[0]), np.zeros(shapes[1]), 0.0)
        spreads = [loss.start.std() / primal.scale for _, loss in primal.losses]
        self.stretch = float(max([1.0, *spreads]))
        # Of a w that moves the decisions by about one unit:
        reach = self.stretch * primal.scale
        squared_norm = reach**2 / float(np.square(primal.columns).sum())
        self.size, self.summands = primal.ridge * squared_norm, list(primal.summands)
        if radial := self.radial:
            self.s_unit = min(radial.lam / 2 * squared_norm, 1.0)
            statement = radial._declared(), parse_condition("s >= 0", "s")
            h = Declared(statement, "s", {}, np.ones(1), self.s_unit)
            self.summands.append(Summand(h, self._s, np.array([self.s_unit])))
        self.centres = [each.function.start for each in self.summands]
        self.radii = [each.unit / 8 for each in self.summands]
        if not self.size or math.isfinite(primal.value(self.best)):
            self.size = float(primal.weights.sum()) * primal.scale
        self.least_size = 0.0
        self._rescale()
        self.least_size = 1e-10 * self.size

    def _s(self, point: Point) -> Array:
        assert self.radial is not None
        return np.array([self.radial.lam / 2 * point.squared_norm])

    def advance(self, atoms: bool) -> conic.Outcome:
        programme = conic.Programme()
        point = self._add_variables(programme)
        self._add_summands(programme, point, atoms)
        costs, constraints = self.primal.joint(point, lambda expression: expression)
        programme.add(
            (sum(costs) + self.primal.linear(point)) / self.size, *constraints
        )
        outcome = programme.solve()
        if outcome == "solved":
            found = point.w, point.offsets, point.rho
            self._move_towards([getattr(each, "value", each) for each in found])
        elif outcome == "failed":
            self.radii = [radius / 32 for radius in self.radii]
        else:
            self.stretch, self.size = WIDER * self.stretch, WIDER**1.5 * self.size
        return outcome

    def _add_variables(self, programme: conic.Programme) -> Point:
        """Each is in a unit that moves neither the decisions nor the ridge far."""
        primal, size = self.primal, self.size
        scale, stiffness = self.stretch * primal.scale, primal.ridge / size
        if self.radial:
            stiffness += self.radial.lam / (2 * self.s_unit)
        units = 1 / np.sqrt(np.square(primal.columns / scale) + stiffness)
        free = cp.Variable(self.best.w.shape)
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
        return Point(
            scale * scores, sparse.diags_array(units) @ free, None, offsets, rho
        )

    def _add_summands(
        self, programme: conic.Programme, point: Point, atoms: bool
    ) -> None:
        def model(k: int, unit: Array) -> Any:
            given = self.centres[k], self.radii[k], unit, self.size
            return add_model(programme, self.summands[k].function, *given)

        for k, each in enumerate(self.primal.summands):
            x, unit = each.argument(point), self.stretch * each.unit
            if not (atoms and _add_atoms(programme, each, x, unit, self.size)):
                programme.add(0.0, (x - model(k, unit)) / unit == 0)
        if self.radial:
            root = math.sqrt(self.radial.lam / 2 / self.s_unit)
            s = model(-1, np.array([self.s_unit])) / self.s_unit
            programme.add(0.0, cp.sum_squares(root * point.w) <= s)

    def _move_towards(self, found: list[Any]) -> None:
        primal, old = self.primal, (self.best.w, self.best.offsets, self.best.rho)

        def between(step: float) -> Point:
            ends = zip(old, found, strict=True)
            return primal.point(*(a + step * (b - a) for a, b in ends))

        step, value = conic.best_step(lambda step: primal.value(between(step)))
        self.best = between(step if math.isfinite(value) else 1.0)
        for k, each in enumerate(self.summands):
            knots = each.function.knots
            centre = np.clip(each.argument(self.best), knots[:, 0], knots[:, -1])
            self.radii[k] = next_radius(self.radii[k], centre - self.centres[k])
            self.centres[k] = centre
        if self.radial:
            self.s_unit = max(float(self.centres[-1][0]), 1e-4 * self.s_unit)
        self.stretch = max(1.0, float(np.abs(self.best.scores).mean()) / primal.scale)
        self._rescale()

    def _rescale(self) -> None:
        size = float(np.abs(self.primal.parts(self.best)).sum()) / self.primal.factor
        if 0 < size < math.inf:
            self.size = max(size, 1e-6 * self.size, self.least_size)


def _add_atoms(
    programme: conic.Programme, each: Summand, x: Any, unit: Array, size: float
) -> bool:
    """Add a summand in cvxpy's atoms, if it is DCP."""
    function, links = each.function, []
    if isinstance(function, Half):
        moved = cp.multiply(unit, cp.Variable(len(function)))
        links.append(function.sign * (x - moved) / unit >= 0)
        function, x = function.whole, moved
    if (cost := in_atoms(function, x)) is None:
        return False
    for end, sign in (function.knots[:, 0], 1), (function.knots[:, -1], -1):
        if function.constraint and len(rows := np.flatnonzero(np.isfinite(end))):
            links.append(sign * (x[rows] - end[rows]) / unit[rows] >= 0)
    programme.add(cost / size, *links)
    return True
