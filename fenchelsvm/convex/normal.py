"""The normal distribution function Φ in formulas, for probit and Tobit losses."""

import math
from collections.abc import Callable

from fenchelsvm.convex.expr import Expr, call

ROOT_OF_TWO = call("sqrt", 2)
_PEAK = 1 / math.sqrt(2 * math.pi)
_FAR_LEFT, _FRACTION_DEPTH = -20.0, 9  # beyond which Φ nears underflow

SYNONYMS: dict[str, Callable[[Expr], Expr]] = {
    "erf": lambda u: 2 * call("ndtr", ROOT_OF_TWO * u) - 1,
    "erfc": lambda u: 2 * call("ndtr", -ROOT_OF_TWO * u),
}
"""Functions that a formula may call, and that are read as others."""


def density(u: Expr) -> Expr:
    return _PEAK * call("exp", -(u**2) / 2)


def log_between(lower: Expr, upper: Expr) -> Expr:
    """log(Φ(upper) − Φ(lower)), taken in the tail where Φ is not close to 1."""

    def on_the_left(a: Expr, b: Expr) -> Expr:
        larger = call("log_ndtr", b)
        return larger + call("log1mexp", call("log_ndtr", a) - larger)

    sides = on_the_left(lower, upper), on_the_left(-upper, -lower)
    found = call("if", call("lt", lower + upper, 0), *sides)
    return call("if", call("lt", lower, upper), found, math.inf)


def by_erfc(op: str, u: Expr) -> Expr:
    """Φ, log Φ or φ/Φ from C's erfc, and far left by Laplace's continued fraction."""
    if op == "ndtr":
        return call("erfc", -u / ROOT_OF_TWO) / 2
    is_far, ratio = call("lt", u, _FAR_LEFT), -u
    for k in range(_FRACTION_DEPTH, 0, -1):
        ratio = k / ratio - u
    if op == "inverse_mills":
        return call("if", is_far, ratio, density(u) / call("ndtr", u))
    left = call("log", call("ndtr", u))
    left = call("if", is_far, call("log", _PEAK / ratio) - u**2 / 2, left)
    return call("if", call("lt", u, 0), left, call("log1p", -call("ndtr", -u)))
