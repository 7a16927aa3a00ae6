"""From a declared formula to its pieces and its conjugate, checked.

The formula is reduced to a unit function of the margin or the residual, cut at its
break points, checked for convexity, and conjugated piece by piece.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from fenchelsvm.convex import checks
from fenchelsvm.convex.algebra import tidy
from fenchelsvm.convex.calculus import derivative
from fenchelsvm.convex.checks import Place
from fenchelsvm.convex.closed_forms import closed_form
from fenchelsvm.convex.conjugation import formula_of, slopes, with_conjugate
from fenchelsvm.convex.expr import INFINITY, ONE, ZERO, Expr, Values, X, call, symbol
from fenchelsvm.convex.function import Composite, Piece
from fenchelsvm.convex.infinities import without_infinities
from fenchelsvm.convex.invariance import is_of_margin, is_of_residual
from fenchelsvm.convex.limits import limit
from fenchelsvm.convex.regime import Regime, Regimes, is_infinite, too_intricate
from fenchelsvm.convex.splitting import AXIS, Span, split
from fenchelsvm.convex.stated import check_stated, with_stated
from fenchelsvm.convex.terms import denominators, stabilised
from fenchelsvm.errors import FormulaError, NotConvexError

_Y = symbol("y")


@dataclass(frozen=True)
class Declaration:
    """A formula in `variable`. With `labels`, y is a class label, 1 or −1.

    `conjugate` is what the user states the conjugate to be, in v.
    """

    formula: Expr
    constraint: Expr | None
    variable: str
    labels: bool = False
    conjugate: Expr | None = None

    @property
    def whole(self) -> Expr:
        if self.constraint is None:
            return self.formula
        return call("if", self.constraint, self.formula, INFINITY)

    def under(self, regime: Regime) -> "Declaration":
        """What is left where some of the regime's parameters are infinite."""
        reduced = partial(without_infinities, variable=self.variable, regime=regime)
        constraint = self.constraint and reduced(self.constraint)
        return replace(self, formula=reduced(self.formula), constraint=constraint)


@lru_cache(maxsize=256)
def derivation(declaration: Declaration) -> Regimes:
    """The composites of a formula, each derived when it is first needed."""
    return Regimes(partial(_derive, declaration))


def check(declaration: Declaration, values: Values) -> None:
    """Check on these very numbers what may have been derived for others."""
    _check(declaration, tuple((name, float(v)) for name, v in values.items()))


@lru_cache(maxsize=1024)
def _check(declaration: Declaration, items: tuple[tuple[str, float], ...]) -> None:
    values = dict(items)
    composite = derivation(declaration).at(values)
    with _bounded():
        _check_on_numbers(declaration.under(Regime(values)), composite, values)


@contextmanager
def _bounded() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except RecursionError:
        raise too_intricate() from None


def _derive(declaration: Declaration, values: Values) -> Composite:
    regime = Regime(values, tidy)
    with _bounded():
        declaration = declaration.under(regime)
        scale, shift, target = _reduction(declaration, regime)
        point = (X - shift.substitute(target)) / scale.substitute(target)
        unit = declaration.whole.substitute({**target, declaration.variable: point})
        place = _place(declaration, scale, shift, regime.values)
        pieces = _convex_pieces(unit, regime, place)
        pair = with_conjugate(pieces, regime, partial(closed_form, regime))
        composite = Composite(pair, scale, shift)
        _check_on_numbers(declaration, composite, regime.values)
        if declaration.conjugate is not None:
            composite = with_stated(composite, declaration.conjugate, target, regime)
    return replace(composite, conditions=regime.conditions)


def _reduction(
    declaration: Declaration, regime: Regime
) -> tuple[Expr, Expr, dict[str, Expr | float]]:
    """The scale and shift of the unit's argument, and the y that stands for all."""
    whole = declaration.whole
    if declaration.variable != "t" or "y" not in whole.symbols:
        return ONE, ZERO, {}
    if is_of_residual(whole):
        return -ONE, _Y, {"y": 0.0}
    if not declaration.labels:
        return ONE, ZERO, {}
    shift = ONE if _mentions_margin_deficit(whole) else ZERO
    if is_of_margin(whole):
        return -_Y, shift, {"y": 1.0}
    if regime.values["y"] not in (1, -1):
        raise FormulaError("a classification loss needs y = 1 or y = -1")
    regime.pin(_Y)
    return -_Y, shift, {"y": regime.values["y"]}


def _mentions_margin_deficit(expr: Expr) -> bool:
    deficit = tidy(1 - symbol("t") * _Y)
    return any(
        node.size < 10 and node.symbols == {"t", "y"} and tidy(node) == deficit
        for node in expr.nodes()
    )


def _place(declaration: Declaration, scale: Expr, shift: Expr, values: Values) -> Place:
    names = sorted(declaration.whole.symbols & values.keys())
    given = ", ".join(f"{name} = {values[name]:.6g}" for name in names)
    frame = float(scale.evaluate(values)), float(shift.evaluate(values))
    return Place(declaration.variable, *frame, given and f" for {given}")


def _check_on_numbers(
    declaration: Declaration, composite: Composite, values: Values
) -> None:
    place = _place(declaration, composite.scale, composite.shift, values)
    point = (X - composite.shift) / composite.scale
    declared = declaration.formula.substitute({declaration.variable: point})
    pieces = composite.unit.pieces
    curved = [piece for piece in pieces if piece.coefficients is None]
    checks.check_curvature(curved, values, place)
    checks.check_agreement(pieces, declared, values, place)
    checks.check_pair(composite.unit, values, place)
    if declaration.conjugate is not None:
        check_stated(composite, declaration.conjugate, values, place)


def _convex_pieces(unit: Expr, regime: Regime, place: Place) -> list[Piece]:
    def is_positive(constant: Expr) -> bool:
        return regime.sign(constant) > 0

    unit = stabilised(unit, X.name, is_positive)
    branches = split(unit, AXIS, regime)
    outside = [span for span, formula in branches if formula is None]
    checks.check_outside(outside, unit, regime.values, place)
    pieces = [
        _plain(Piece(*span, stabilised(formula, X.name, is_positive)), regime)
        for span, formula in branches
        if formula is not None
    ]
    if not pieces:
        return [
            _lone_point(unit, [span.lower for span, _ in branches[1:]], regime, place)
        ]
    checks.check_knots(pieces, unit, regime.values, place)
    runs = _between_poles(pieces, regime, place)
    meant = [run for run in runs if len(runs) == 1 or _is_meant(run, unit, regime)]
    if len(meant) != 1:
        pole = regime.value(runs[0][-1].upper)
        raise place.refusal(f"it is infinite at {place(pole)} and finite on both sides")
    return _checked(meant[0], regime, place)


def _is_meant(run: list[Piece], unit: Expr, regime: Regime) -> bool:
    """Whether every denominator is positive on the run: 1/x is meant for x > 0."""
    middle = {X.name: Span(run[0].lower, run[0].upper).inside}
    return all(
        regime.sign(denominator.substitute(middle)) > 0
        for denominator in denominators(unit, X.name, regime.values)
    )


def _plain(piece: Piece, regime: Regime) -> Piece:
    """The piece with a tidy formula, which is affine in form if it is so in fact."""
    formula = formula_of(piece)
    regime.spend(100 + 3 * formula.size)
    piece = replace(piece, formula=(formula := tidy(formula, expand=False)))
    if piece.coefficients is not None:
        return piece
    regime.spend(derivative(formula).size)
    curvature = derivative(derivative(formula))
    regime.spend(
        300 + curvature.size * len(checks.centres(formula, regime.values)) // 3
    )
    middle = {X.name: Span(piece.lower, piece.upper).inside}
    if checks.curvature(piece, regime.values)[1].any():
        # Not a proof for other values, but it parts them where a factor changes sign.
        regime.truth(call("lt", curvature.substitute(middle), 0))
        return piece
    regime.pin(formula, piece.lower, piece.upper)
    slope = regime.value(derivative(formula).substitute(middle))
    offset = regime.value((formula - slope * X).substitute(middle))
    if not math.isfinite(slope + offset):
        raise FormulaError("the formula overflows; scale its numbers down")
    return replace(piece, formula=float(f"{slope:.14g}") * X + round(offset, 14))


def _lone_point(unit: Expr, knots: list[Expr], regime: Regime, place: Place) -> Piece:
    points = [
        Piece(knot, knot, regime.tidy(formula.substitute({X.name: knot})))
        for knot in knots
        for _, formula in split(unit, Span(knot, knot), regime)
        if formula is not None
    ]
    if not points:
        raise FormulaError(
            f"the formula is finite for no {place.variable}{place.given}; look at "
            "subject_to and at the arguments of log, sqrt and powers"
        )
    if len(points) > 1:
        raise _gap(points[0], points[1], regime, place)
    return points[0]


def _gap(left: Piece, right: Piece, regime: Regime, place: Place) -> NotConvexError:
    middle = regime.value((left.upper + right.lower) / 2)
    return place.refusal(
        f"it is not finite at {place(middle)}, but on both sides it is"
    )


def _meeting(left: Piece, right: Piece, regime: Regime) -> tuple[Expr, Expr]:
    """The limits of the values from the two sides of a knot."""
    return (
        limit(formula_of(left), left.upper, -1, regime),
        limit(formula_of(right), right.lower, 1, regime),
    )


def _between_poles(
    pieces: list[Piece], regime: Regime, place: Place
) -> list[list[Piece]]:
    """The runs of pieces that poles part."""
    runs = [[pieces[0]]]
    for left, right in pairwise(pieces):
        if left.upper != right.lower:
            raise _gap(left, right, regime, place)
        before, after = _meeting(left, right, regime)
        if is_infinite(before) and is_infinite(after):
            runs.append([])
        runs[-1].append(right)
    return runs


def _checked(pieces: list[Piece], regime: Regime, place: Place) -> list[Piece]:
    """A run of pieces that is convex, without the knots at which nothing changes."""
    checks.check_curvature(pieces, regime.values, place)
    merged = [pieces[0]]
    for left, right in pairwise(pieces):
        knot = regime.value(right.lower)
        before, after = _meeting(left, right, regime)
        if regime.compare(before, after):
            raise place.refusal(
                f"it is not continuous at {place(knot)}, where it jumps between "
                f"{regime.value(before):.12g} and {regime.value(after):.12g}"
            )
        curvature = regime.compare(slopes(right, regime)[0], slopes(left, regime)[1])
        if curvature < 0:
            raise place.refusal(
                checks.chord_witness(pieces, knot, regime.values, place)
                or f"its slope falls at {place(knot)}"
            )
        at_knot = derivative(formula_of(right)).substitute({X.name: right.lower})
        if (
            left.formula == right.formula
            and not curvature
            and regime.is_finite(at_knot)
        ):
            merged[-1] = replace(merged[-1], upper=right.upper)
        else:
            merged.append(right)
    for piece in merged:
        if piece.coefficients and regime.sign(piece.coefficients[2]) < 0:
            raise place.refusal("one of its pieces is a parabola that opens downwards")
    return merged
