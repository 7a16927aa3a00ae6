"""Whether a formula depends on t and y only through y·t, or only through y − t.

Trying numbers in the whole formula would miss a branch for unusual targets. So only
its rational parts are tried, exactly, in a large prime field, where a chance
agreement of different functions is out of the question.
"""

import random
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from math import isfinite

from fenchelsvm.convex.expr import Expr

_PRIME = 2**127 - 1
_Move = Callable[[int, int], tuple[int, int]]


@lru_cache(maxsize=256)
def is_of_margin(*exprs: Expr) -> bool:
    return all(_is_kept(expr, lambda t, y: (t * y, 1)) for expr in exprs)


@lru_cache(maxsize=256)
def is_of_residual(*exprs: Expr) -> bool:
    return all(_is_kept(expr, lambda t, y: (t - y, 0)) for expr in exprs)


def _is_rational(expr: Expr) -> bool:
    if expr.op == "pow":
        return expr.args[1].op == "num" and expr.args[1].value.is_integer()
    return expr.op in ("add", "sub", "mul", "div")


def _is_kept(expr: Expr, move: _Move) -> bool:
    """Whether the expression is the same function after (t, y) is moved."""
    if expr.symbols.isdisjoint("ty"):
        return True
    if expr.op in ("lt", "le", "eq"):
        return _is_kept(expr.args[0] - expr.args[1], move)
    if expr.args and not _is_rational(expr):
        return all(_is_kept(arg, move) for arg in expr.args)
    draw, atoms = random.Random(0).randrange, dict[Expr, int]()

    def residue(node: Expr, t: int, y: int) -> int:
        if node.name in ("t", "y"):
            return (t if node.name == "t" else y) % _PRIME
        if node.op == "num" and isfinite(node.value):
            exact = Fraction(repr(node.value))
            return exact.numerator * pow(exact.denominator, -1, _PRIME) % _PRIME
        if not _is_rational(node):
            return atoms.setdefault(node, draw(1, _PRIME))
        left = residue(node.args[0], t, y)
        if node.op == "pow":
            return pow(left, int(node.args[1].value) % (_PRIME - 1), _PRIME)
        right = residue(node.args[1], t, y)
        if node.op == "div":
            right = pow(right, _PRIME - 2, _PRIME)
        sums = {"add": left + right, "sub": left - right}
        return sums.get(node.op, left * right) % _PRIME

    point = draw(_PRIME), draw(_PRIME)
    same = residue(expr, *point) == residue(expr, *move(*point))
    return same and all(_is_kept(atom, move) for atom in atoms)
