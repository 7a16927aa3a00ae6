"""Evaluation that knows its own rounding error, with the searches built on it."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fenchelsvm.convex.expr import ONE, Expr, Values, X, apply, call, number

Floats = NDArray[np.float64]

ROUNDING = 1e-12
"""A value below this share of its magnitude cannot be told from zero."""

_UNDERFLOW = 1e-280


@lru_cache(maxsize=4096)
def magnitude(expr: Expr) -> Expr:
    """What the expression would come to if none of its terms cancelled."""
    match expr.op, expr.args:
        case "num", _:
            return number(abs(expr.value))
        case (("add" | "sub"), (left, right)):
            return magnitude(left) + magnitude(right)
        case "mul", (left, right):
            return magnitude(left) * magnitude(right)
        case "div", (left, right):
            return magnitude(left) / call("abs", right) * _spread(right)
        case "pow", (base, power) if power.op == "num" and power.value > 0:
            return magnitude(base) ** power
        case "if", (condition, then, otherwise):
            return call("if", condition, magnitude(then), magnitude(otherwise))
        case "log", (inner,):
            return call("abs", expr) + _spread(inner)
        case "xlogx", (inner,):
            return call("abs", expr) + magnitude(inner)
    return call("abs", expr)


def _spread(expr: Expr) -> Expr:
    """The factor by which cancellation has magnified the expression's rounding."""
    if expr.op == "pow" and expr.args[1].op == "num":
        return _spread(expr.args[0])
    return magnitude(expr) / call("abs", expr) if expr.args else ONE


def measure(expr: Expr, values: Values, points: Any) -> tuple[Floats, Floats]:
    """The values at X = points and their noise; NaN where any step overflows."""
    known: dict[Expr, Any] = {X: np.asarray(points, float)}

    def visit(node: Expr) -> Any:
        if node not in known:
            if not node.args:
                return node.evaluate(values)
            result = apply(node.op, *map(visit, node.args))
            known[node] = np.where(np.isfinite(result), result, np.nan)
        return known[node]

    zeros = np.zeros(np.shape(points))
    with np.errstate(all="ignore"):
        noise = ROUNDING * visit(magnitude(expr)) + _UNDERFLOW
        return visit(expr) + zeros, noise + zeros


def inside(lower: Any, upper: Any) -> Any:
    """A point well inside each interval, whose ends may be infinite."""
    with np.errstate(invalid="ignore"):
        right, left = lower + 1 + 1e-3 * abs(lower), upper - 1 - 1e-3 * abs(upper)
        return np.where(
            np.isfinite(lower),
            np.where(np.isfinite(upper), lower / 2 + upper / 2, right),
            np.where(np.isfinite(upper), left, 0.0),
        )


def odd_points(lower: float, upper: float) -> Floats:
    """A few points of an interval at which no formula has a value by coincidence."""
    centre = inside(lower, upper)
    return centre + min(upper - centre, 1.0) * np.array([-2, 1, 2.5]) / np.pi


def bisect(
    reached: Callable[[Floats], Any], lower: Any, upper: Any
) -> tuple[Floats, Floats]:
    """The neighbouring floats between which `reached` turns from false to true.

    Halving the count of floats in a bracket, rather than its length, ends in 64
    steps at full precision whatever the scale.
    """
    low, high = (_mirror(np.array(end, float).view(np.int64)) for end in (lower, upper))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        passed = reached(_mirror(middle).view(np.float64))
        low, high = np.where(passed, low, middle), np.where(passed, middle, high)
    return _mirror(low).view(np.float64), _mirror(high).view(np.float64)


def _mirror(bits: Any) -> Any:
    """Swap the bits of floats with integers that are ordered as the floats are."""
    return np.where(bits < 0, np.iinfo(np.int64).min - np.minimum(bits, 0), bits)


def numeric_limit(expr: Expr, values: Values, end: float, side: int) -> float:
    """The limit as X nears `end` from above (side 1) or below (side −1)."""
    steps = 2.0 ** np.arange(-4, 200)
    if math.isinf(end):
        points = -side * steps
    else:
        points = end + side * max(abs(end), 1.0) / steps
        points = points[np.abs(points - end) > 1e-9 * abs(end)]
    found, noise = measure(expr, values, points)
    # The noise is a generous bound: rounding itself is some thousand times smaller.
    noise = noise / 1000
    sound = noise <= 1e-9 * np.maximum(np.abs(found), 1.0)
    found, noise = found[sound], noise[sound]
    if len(found) < 3:
        return math.nan
    before, last = np.diff(found[-3:])
    if abs(last) <= 10 * noise[-1] + 1e-14 * abs(found[-1]):
        return float(found[-1])
    if abs(last) < 0.98 * abs(before):  # a geometric tail, which can be summed
        return float(found[-1] + last * last / (before - last))
    return math.copysign(math.inf, last)
