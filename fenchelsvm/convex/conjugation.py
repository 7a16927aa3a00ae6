"""The conjugate of a convex function that is given piece by piece.

A kink becomes an affine piece, an affine piece becomes a kink, and every other
piece becomes one whose slope is the inverse of its own.
"""

from collections.abc import Callable, Sequence

from fenchelsvm.convex.expr import INFINITY, Expr, X
from fenchelsvm.convex.function import ConvexFunction, Piece
from fenchelsvm.convex.limits import limit, slope_at
from fenchelsvm.convex.regime import Regime

ClosedForm = Callable[[Piece, Expr, Expr], Expr | None]
"""The conjugate of one piece between its two extreme slopes, if it is known."""


def formula_of(piece: Piece) -> Expr:
    if piece.formula is None:
        raise ValueError("an implicit piece is known only through its partner")
    return piece.formula


def is_affine(piece: Piece, regime: Regime) -> bool:
    coefficients = piece.coefficients
    return coefficients is not None and regime.sign(coefficients[2]) == 0


def slopes(piece: Piece, regime: Regime) -> tuple[Expr, Expr]:
    """The slopes at the two ends, which may be infinite."""
    if piece.coefficients is not None and is_affine(piece, regime):
        slope = regime.tidy(piece.coefficients[1])
        return slope, slope
    formula = formula_of(piece)
    return (
        slope_at(formula, piece.lower, 1, regime),
        slope_at(formula, piece.upper, -1, regime),
    )


def with_conjugate(
    pieces: Sequence[Piece], regime: Regime, closed_form: ClosedForm
) -> ConvexFunction:
    """Pair a convex function with its conjugate. Only a lone piece may be a point."""
    first, last = pieces[0], pieces[-1]
    if first.lower == last.upper:
        line = _support_line(first, 1, regime)
        return ConvexFunction((first,), (Piece(-INFINITY, INFINITY, line),))
    dual: list[Piece] = []
    reached = -INFINITY
    ends = _joined([slopes(piece, regime) for piece in pieces], pieces, regime)
    for index, (piece, (low, high)) in enumerate(zip(pieces, ends, strict=True)):
        if low != reached and piece.lower != -INFINITY:
            sides = [(piece, 1), (pieces[index - 1], -1)][: 2 if index else 1]
            simplest = min(sides, key=lambda side: formula_of(side[0]).size)
            dual.append(Piece(reached, low, _support_line(*simplest, regime)))
        if not is_affine(piece, regime):
            known = closed_form(piece, low, high) or _parabola(piece, regime)
            dual.append(Piece(low, high, known))
        reached = high
    if INFINITY not in (reached, last.upper):
        dual.append(Piece(reached, INFINITY, _support_line(last, -1, regime)))
    if not dual:  # one line on the whole axis
        offset = regime.tidy(-formula_of(first).substitute({X.name: 0}))
        dual.append(Piece(reached, reached, offset))
    return ConvexFunction(tuple(pieces), tuple(dual))


def _joined(
    ends: list[tuple[Expr, Expr]], pieces: Sequence[Piece], regime: Regime
) -> list[tuple[Expr, Expr]]:
    """Slopes that are equal in value, written alike: as the simplest of them."""
    flat = [slope for pair in ends for slope in pair]
    runs = [[flat[0]]]
    for index in range(1, len(flat)):
        if index % 2:
            same = is_affine(pieces[index // 2], regime)
        else:
            same = regime.compare(flat[index - 1], flat[index]) >= 0
        if same:
            runs[-1].append(flat[index])
        else:
            runs.append([flat[index]])
    flat = [min(run, key=lambda slope: slope.size) for run in runs for _ in run]
    return list(zip(flat[::2], flat[1::2], strict=True))


def _support_line(piece: Piece, side: int, regime: Regime) -> Expr:
    """v ↦ knot·v − g(knot), at the lower end of the piece for side 1."""
    knot = piece.lower if side > 0 else piece.upper
    return knot * X + regime.tidy(-limit(formula_of(piece), knot, side, regime))


def _parabola(piece: Piece, regime: Regime) -> Expr | None:
    if piece.coefficients is None:
        return None
    c0, c1, c2 = piece.coefficients
    offset, slope = regime.tidy(c1**2 / (2 * c2) - c0), regime.tidy(-c1 / c2)
    return X**2 / regime.tidy(2 * c2) + slope * X + offset
