"""From a symbolic conjugate to the table of numbers that solvers read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fenchelsvm.convex.expr import Expr, Values, X
from fenchelsvm.convex.function import Composite, Piece, cover, select
from fenchelsvm.convex.native import address_of
from fenchelsvm.duality import table as field
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.terms import SeparableSum
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.regularizers import Separable

MANY = 2000


@dataclass(frozen=True, eq=False)
class Lowered:
    """Dual terms, with the declared primal function that they are conjugate to."""

    terms: Any
    losses: Callable[[Array, Any], Array]


def lower_scalar(
    part: ScalarLoss | Separable, variable: str, values: Values, weights: Array
) -> Lowered:
    """The terms of Σ_j weights_j·part(t_j), where `values` may differ with j."""
    cases = cover(part._composite, values, len(weights))
    if len(cases) == 1:
        terms = _tabulate_kinds(cases[0][1], values, weights)
    else:
        tables = [tabulate(c, select(values, i), weights[i]) for i, c in cases]
        order = np.argsort(np.concatenate([index for index, _ in cases]))
        terms = ScalarTerms.joined(tables).take(order)
    declared = [(i, *part._declared(select(values, int(i[0])))) for i, _ in cases]

    def formula_at(t: Array) -> Array:
        out = np.empty(len(t))
        for index, formula, _ in declared:
            at: Any = slice(None) if len(declared) == 1 else index
            own = values if len(declared) == 1 else select(values, index)
            out[at] = formula.evaluate({**own, variable: t[at]})
        return weights * np.where(out > -np.inf, out, np.inf)

    def losses(t: Array, slack: float) -> Array:
        if not terms.has_constraints:
            return formula_at(t)
        inside = np.clip(t, *terms.decision_range)
        return np.where(np.abs(inside - t) <= slack, formula_at(inside), np.inf)

    _fix_constant_terms(terms.table, formula_at)
    return Lowered(terms, losses)


def _tabulate_kinds(composite: Composite, values: Values, c: Array) -> ScalarTerms:
    """Many terms that differ at most in a sign are copies of two."""
    varying: list[Any] = [each for each in values.values() if np.ndim(each)]
    if len(c) < MANY or len(varying) > 1 or c.min() < c.max():
        return tabulate(composite, values, c)
    signs = varying[0] if varying else np.ones(len(c))
    if (np.abs(signs) != 1).any():
        return tabulate(composite, values, c)
    kinds = (signs != signs[0]).astype(np.intp)
    two = tabulate(composite, select(values, np.array([0, kinds.argmax()])), c[:2])
    return ScalarTerms(two.table.take(kinds, axis=0))


def tabulate(composite: Composite, values: Values, c: Array) -> ScalarTerms:
    """For ℓ(t) = c·g(s·t + z), the dual term is f(a) = c·g*(−a/(c·s)) + z·a/s."""
    pieces = list(composite.unit.conjugate().with_partners())
    names = tuple(sorted(values)) if any(partner for _, partner in pieces) else None
    width = field.PRIMAL if names is None else field.PARAMETERS + len(names)
    table = np.zeros((len(c), len(pieces), width))
    s, z = composite.scale.evaluate(values), composite.shift.evaluate(values)
    stretch = -c * s
    backwards = stretch < 0

    def ends(piece: Piece) -> tuple[Array, Array]:
        lower, upper = piece.lower.evaluate(values), piece.upper.evaluate(values)
        return np.where(backwards, upper, lower), np.where(backwards, lower, upper)

    with np.errstate(all="ignore"):
        for p, (piece, partner) in enumerate(pieces):
            row = table[:, p].T
            row[field.LOWER], row[field.UPPER] = (
                v * stretch + 0.0 for v in ends(piece)
            )
            c0, c1, c2 = (
                k.evaluate(values) for k in piece.coefficients or (0 * X,) * 3
            )
            row[field.CONSTANT], row[field.LINEAR] = c * c0, np.divide(z - c1, s)
            row[field.QUADRATIC] = c2 / (c * s * s) if np.count_nonzero(c2) else 0.0
            if partner is not None and names is not None:
                row[field.PRIMAL] = _address(partner.formula, names)
                row[field.DUAL] = _address(piece.formula, names)
                row[field.WEIGHT], row[field.RATE] = c, 1 / stretch
                row[field.X_LOWER], row[field.X_UPPER] = ends(partner)
                for k, name in enumerate(names):
                    row[field.PARAMETERS + k] = values[name]
    if len(pieces) > 1:
        table[backwards] = table[backwards, ::-1]
    table[stretch == 0] = np.nan
    return ScalarTerms(table)


def _address(formula: Expr | None, names: tuple[str, ...]) -> int:
    return 0 if formula is None else address_of(formula, names)


def _fix_constant_terms(table: Array, formula_at: Callable[[Array], Array]) -> None:
    """A loss that ignores its decision, as y·t does at y = 0, has the domain {0}."""
    constant = np.isnan(table[:, 0, field.LOWER])
    if np.count_nonzero(constant):
        table[constant] = 0.0
        table[constant, :, field.CONSTANT] = -formula_at(np.zeros(len(table)))[
            constant, None
        ]


def split_by_sign(whole: Lowered) -> tuple[Lowered, Index | None, Array]:
    """Terms whose α has one sign each, the term that each came from, and the signs.

    A two-sided loss is cut at its minimiser into a falling and a rising half.
    """
    terms: ScalarTerms = whole.terms
    if (terms.lower > 0).any() or (terms.upper < 0).any():
        raise ValueError(
            "NuBudget needs a loss that is bounded below, and this one is not"
        )
    signs = np.where(terms.upper > 0, 1.0, -1.0)
    both = np.flatnonzero((terms.lower < 0) & (terms.upper > 0))
    if not len(both):
        return whole, None, signs
    count = len(terms)
    origin = np.concatenate([np.arange(count), both])
    signs = np.concatenate([signs, -np.ones(len(both))])
    halves = terms.take(origin).one_sided(signs)
    minimiser = np.mean(terms.take(both).decisions(np.zeros(len(both))), axis=0)
    lowest = -terms.values(np.zeros(count))[both]
    halves.table[count:, :, field.CONSTANT] += lowest[:, None]

    def losses(t: Array, slack: float) -> Array:
        falling, rising = t[:count].copy(), t[:count].copy()
        falling[both] = np.minimum(t[both], minimiser)
        rising[both] = np.maximum(t[count:], minimiser)
        rise = whole.losses(rising, slack)[both] - lowest
        return np.concatenate([whole.losses(falling, slack), rise])

    return replace(whole, terms=halves, losses=losses), origin, signs


def stacked(parts: Sequence[Lowered]) -> Lowered:
    if len(parts) == 1:
        return parts[0]
    terms = [part.terms for part in parts]
    cuts = np.cumsum([len(each) for each in terms])[:-1]

    def losses(t: Array, slack: float) -> Array:
        pairs = zip(parts, np.split(t, cuts), strict=True)
        return np.concatenate([part.losses(own, slack) for part, own in pairs])

    scalar = all(isinstance(each, ScalarTerms) for each in terms)
    return Lowered(ScalarTerms.joined(terms) if scalar else SeparableSum(terms), losses)
