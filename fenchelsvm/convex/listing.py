"""The regimes of a function that are worth listing, and what sets each apart."""

from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fenchelsvm.convex.algebra import tidy
from fenchelsvm.convex.evaluation import CompositeAt
from fenchelsvm.convex.expr import ZERO, Expr, Values, X, call
from fenchelsvm.convex.function import Composite, cover, select
from fenchelsvm.convex.numeric import inside
from fenchelsvm.errors import FormulaError

_TRIAL_TARGETS = (0.7, 1.0, 1.7, 0.0, -1.0)
LABELS = (1.0, -1.0)


@dataclass(frozen=True)
class Listed:
    """A composite, one sample's values for it, and what sets its samples apart."""

    composite: Composite
    values: Values
    mark: Expr | None


def listed(
    composite_at: CompositeAt,
    parameters: Values,
    targets: tuple[float, ...] = _TRIAL_TARGETS,
) -> list[Listed]:
    """The regimes that the parameters reach, for those targets that are allowed."""
    groups: list[dict[Composite, Values]] = []
    for composite, values in _reached(composite_at, parameters, targets).items():
        alike = (g for g in groups if _serves(next(iter(g)), composite, values))
        if (group := next(alike, None)) is None:
            groups.append(group := {})
        group[composite] = values
    result = []
    for group in groups:
        others = [v for other in groups if other is not group for v in other.values()]
        marks = dict.fromkeys(filter(None, (_mark(c, others) for c in group)))
        result.append(Listed(*next(iter(group.items())), _folded("or", list(marks))))
    return result


def _reached(
    composite_at: CompositeAt, parameters: Values, targets: tuple[float, ...]
) -> dict[Composite, Values]:
    arrays = {name: np.asarray(value, float) for name, value in parameters.items()}
    count = max((len(array) for array in arrays.values() if array.ndim), default=1)
    found: dict[Composite, Values] = {}
    for y in targets:
        values = {**arrays, "y": y}
        with suppress(FormulaError):
            for rows, composite in cover(composite_at, values, count):
                sample: Values = select(values, int(rows[0]))
                found.setdefault(composite, {n: float(v) for n, v in sample.items()})
    if not found:
        composite_at(select({**arrays, "y": targets[0]}, 0))  # raises with the reason
    return found


def _serves(general: Composite, special: Composite, values: Values) -> bool:
    """Whether one composite has the knots and formulas of another at its values."""

    def numbers(composite: Composite) -> list[float]:
        found = []
        for piece in composite.unit.pieces + composite.unit.conjugate_pieces:
            lower, upper = piece.lower.evaluate(values), piece.upper.evaluate(values)
            x = inside(lower, inside(lower, upper))
            formula = ZERO if piece.formula is None else piece.formula
            found += [lower, upper, formula.evaluate({**values, X.name: x})]
        return found

    left, right = numbers(general), numbers(special)
    return len(left) == len(right) and np.allclose(left, right, 1e-11, 1e-13)


def _mark(composite: Composite, others: list[Values]) -> Expr | None:
    """A few plain conditions of the composite that shut out the other samples."""
    chosen = []
    while others:
        left = {
            condition: [sample for sample in others if condition.evaluate(sample)]
            for condition in composite.conditions
        }
        best = min(left, key=lambda c: (len(left[c]), _plain(c).size), default=None)
        if best is None or len(left[best]) == len(others):
            break
        others = left[best]
        chosen.append(_plain(best))
    return _folded("and", chosen)


def _folded(op: str, conditions: list[Expr]) -> Expr | None:
    return reduce(lambda a, b: call(op, a, b), conditions) if conditions else None


def _plain(condition: Expr) -> Expr:
    """A condition as a person states it: without the allowance for rounding."""
    if condition.op not in ("lt", "le"):
        return condition
    left, right = condition.args
    if condition.op == "le" and left.op == "abs" and right.op in ("mul", "num"):
        rounding = right.args[0] if right.args else right
        if 0 < rounding.value <= 1e-12:
            return _balanced("eq", tidy(left.args[0]))
    if left.is_number(0):
        return _balanced(condition.op, tidy(-right))
    return _balanced(condition.op, tidy(left)) if right.is_number(0) else condition


def _balanced(relation: str, difference: Expr) -> Expr:
    if difference.op == "sub":
        return call(relation, *difference.args)
    opposite = tidy(-difference)
    if opposite.size < difference.size:
        return call(relation, 0, opposite)
    return call(relation, difference, 0)
