"""Scalar dual terms as data, and the compiled routines that read them.

table[j, p] describes piece p of the function f_j. On [LOWER, UPPER] it is

    CONSTANT + LINEAR·a + QUADRATIC·a²/2 + WEIGHT·φ*(RATE·a)

Pieces rise with a, and may be empty. A piecewise linear-quadratic table ends after
QUADRATIC. Otherwise PRIMAL is the address of the compiled φ (0 on a piece without
one), DUAL that of φ* (0 if it has no closed form), X_LOWER and X_UPPER are the slopes
of φ* at the two ends, and the parameters of both follow from PARAMETERS on.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fenchelsvm.convex.native import SIGNATURE
from fenchelsvm.kernels.jit import Deferred, helper, inline, loop

LOWER, UPPER, CONSTANT, LINEAR, QUADRATIC = range(5)
PRIMAL, DUAL, WEIGHT, RATE, X_LOWER, X_UPPER, PARAMETERS = range(5, 12)

EPS = float(np.finfo(float).eps)
TINY = 1e-150  # a multiplier below this counts as zero; its square is still normal
VALUE, SLOPES = 0, 1
ENDLESS = 1e100  # a step along which the dual falls without bound stops here

curves = Deferred()  # loaded with the first table that has a curved piece


@intrinsic
def _call(typing: Any, piece: Any, field: Any, x: Any, order: Any) -> Any:
    """Call the compiled function whose address is piece[field]."""
    pair = types.UniTuple(types.float64, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(piece)(context, builder, args[0]).data
        number = builder.fptoui(
            builder.load(builder.gep(data, [args[1]])), args[3].type
        )
        function = builder.inttoptr(number, SIGNATURE.as_pointer())
        out = cgutils.alloca_once(builder, args[2].type, size=2)
        parameters = builder.gep(data, [args[3].type(PARAMETERS)])
        builder.call(function, [args[2], parameters, args[3], out])
        results = [builder.load(builder.gep(out, [args[3].type(k)])) for k in (0, 1)]
        return context.make_tuple(builder, pair, results)

    return pair(piece, types.intp, types.float64, types.int64), generate


@inline
def is_curved(piece: Any) -> bool:
    return len(piece) > PRIMAL and piece[PRIMAL] != 0


@inline
def _between(low: float, high: float) -> float:
    """A point inside a bracket, which may be unbounded or span many magnitudes."""
    if low == -np.inf:
        return 0.0 if high == np.inf else high - 1 - high * high
    if high == np.inf:
        return low + 1 + low * low
    if high - low > 1e3 * (1 + min(abs(low), abs(high))):
        return math.sinh(0.5 * (math.asinh(low) + math.asinh(high)))
    return 0.5 * (low + high)


@curves("UniTuple(f8, 3)(f8[::1], f8, f8, f8)")
def _root(piece: Any, p: float, q: float, r: float) -> tuple[float, float, float]:
    """x, φ'(x) and φ''(x) where p·φ'(x) + q·x = r, by Newton steps in a bracket."""
    low = min(piece[X_LOWER], piece[X_UPPER])
    high = max(piece[X_LOWER], piece[X_UPPER])
    x = r / q if q > 0 and low < r / q < high else _between(low, high)
    slope, curvature, before, last = 0.0, 0.0, np.inf, np.inf
    for _ in range(200):
        slope, curvature = _call(piece, PRIMAL, x, SLOPES)
        excess = p * slope + q * x - r
        if abs(excess) <= 2 * EPS * (abs(r) + abs(q * x)):
            break
        if excess > 0 or (excess != excess and x > 0):  # NaN comes of overflow
            high = x
        else:
            low = x
        new = x - excess / (p * curvature + q)
        if not (low < new < high and abs(new - x) <= 0.5 * before):
            if abs(new - x) <= 4 * EPS * abs(x) and curvature < np.inf:
                break
            new = _between(low, high)
        if not low < new < high:
            break
        before, last, x = last, abs(new - x), new
    if p * curvature > q and p > 0:  # at a cusp no float x may have the right slope
        slope = (r - q * x) / p
    return x, slope, curvature


@curves("UniTuple(f8, 2)(f8[::1], f8)")
def _curve_slopes(piece: Any, a: float) -> tuple[float, float]:
    """φ*' and φ*'' at RATE·a."""
    if a <= piece[LOWER] or a >= piece[UPPER]:
        return (piece[X_LOWER] if a <= piece[LOWER] else piece[X_UPPER]), np.inf
    if piece[DUAL] != 0:
        x, curvature = _call(piece, DUAL, piece[RATE] * a, SLOPES)
        if abs(x) < np.inf:
            return x, (curvature if curvature >= 0 else np.inf)
    x, _, curvature = _root(piece, 1.0, 0.0, piece[RATE] * a)
    return x, 1 / curvature


@inline
def slopes(piece: Any, a: float) -> tuple[float, float]:
    """The first two derivatives of one piece."""
    slope, second = piece[LINEAR] + piece[QUADRATIC] * a, piece[QUADRATIC]
    if is_curved(piece):
        x, curvature = _curve_slopes(piece, a)
        factor = piece[WEIGHT] * piece[RATE]
        return slope + factor * x, second + factor * piece[RATE] * curvature
    return slope, second


@inline
def piece_above(term: Any, a: float) -> int:
    """The piece that a moves in when it rises; −1 at the upper end of the domain."""
    for p in range(len(term)):
        if a < term[p, UPPER]:
            return p
    return -1


@inline
def piece_below(term: Any, a: float) -> int:
    for p in range(len(term) - 1, -1, -1):
        if a > term[p, LOWER]:
            return p
    return -1


@inline
def decisions_for(term: Any, a: float) -> tuple[float, float, float]:
    """The ends of the interval −∂f(a) of decisions that match a, and f''(a)."""
    if term.shape[1] > PRIMAL:
        return _curved_decisions(term, a)
    low, high, curvature = -np.inf, np.inf, np.inf
    for p in range(len(term)):
        lower, upper, second = term[p, LOWER], term[p, UPPER], term[p, QUADRATIC]
        t = -(term[p, LINEAR] + second * a)
        low = t if a < upper and low == -np.inf else low
        high = t if a > lower else high
        curvature = min(curvature, second if lower <= a <= upper > lower else np.inf)
    return low, high, curvature


@curves("UniTuple(f8, 3)(f8[:, ::1], f8)")
def _curved_decisions(term: Any, a: float) -> tuple[float, float, float]:
    """On a curved piece the slope can change without bound within one rounding of a,
    so the interval covers all that a might be a rounding of."""
    low, high, curvature = -np.inf, np.inf, np.inf
    blur = 4 * EPS * abs(a) + TINY
    above = piece_above(term, a + blur)
    if above >= 0:
        slope, curvature = slopes(term[above], a + blur)
        low = -slope
    p = piece_below(term, a - blur)
    if p == above >= 0:  # the tangent serves, unless it is steep
        high = low + 2 * blur * curvature
    if p >= 0 and not high - low < 1e-9 * abs(low):
        slope, other = slopes(term[p], a - blur)
        high, curvature = -slope, min(curvature, other)
    return low, high, curvature


@curves("f8(f8[:, ::1], f8)")
def mean_curvature(term: Any, a: float) -> float:
    """The mean curvature of a bounded curved piece that holds a; else infinity.

    At the ends of such a piece, as of a cubic smoothing, the curvature is infinite.
    """
    for p in range(len(term)):
        piece = term[p]
        width = piece[UPPER] - piece[LOWER]
        if (
            is_curved(piece)
            and piece[LOWER] <= a <= piece[UPPER]
            and 0 < width < np.inf
        ):
            rise = piece[WEIGHT] * piece[RATE] * (piece[X_UPPER] - piece[X_LOWER])
            return abs(rise) / width
    return np.inf


@curves("f8(f8[::1], f8, f8[::1], f8, f8, f8, f8)")
def curved_step(
    rising: Any, a: float, falling: Any, b: float, v: float, Q: float, slack: float
) -> float:
    """The exact step of a pair: the root of g'(τ) = Qτ − v + Δf_i' − Δf_j'.

    It is found to a fraction `slack` of v. Slope and curvature may be infinite at the
    end of a piece, where a Newton step is 0 or NaN. So the root is bracketed, and the
    lower end, a descent, is returned.
    """
    room = min(rising[UPPER] - a, b - falling[LOWER], ENDLESS)
    blur_a, blur_b = 1e-15 * abs(a) + 1e-150, 1e-15 * abs(b) + 1e-150
    start_i, curvature_i = slopes(rising, a + blur_a)
    start_j, curvature_j = slopes(falling, b - blur_b)
    low, high, tau, slope = 0.0, min(room, v / Q), 0.0, -v
    for attempt in range(100):
        tau -= slope / (Q + curvature_i + curvature_j)
        if attempt == 0 and tau >= room:
            tau = room
        elif not low < tau < high or attempt % 4 == 3:
            wide = high > 100 * low and attempt > 1
            tau = np.sqrt(max(low, 1e-12 * high) * high) if wide else (low + high) / 2
        end_i, curvature_i = slopes(
            rising, rising[UPPER] if tau >= rising[UPPER] - a else a + tau
        )
        end_j, curvature_j = slopes(
            falling, falling[LOWER] if tau >= b - falling[LOWER] else b - tau
        )
        slope = Q * tau - v + (end_i - start_i) - (end_j - start_j)
        if abs(slope) <= slack * v or (slope < 0 and tau == room):
            return tau
        low, high = (tau, high) if slope < 0 else (low, tau)
        if high - low <= 1e-15 * high:
            break
    return high if high == room and high - low <= 1e-15 * high else low


@inline
def _end_slope(piece: Any, end: int, t: float, centre: float, q: float) -> float:
    """The slope of the proximal objective at the LOWER or UPPER end of a piece."""
    a = piece[end]
    if abs(a) == np.inf and q + piece[QUADRATIC] > 0:
        return a
    slope = t + piece[LINEAR]
    if abs(a) < np.inf:
        slope += piece[QUADRATIC] * a + q * (a - centre)
    if is_curved(piece):
        slope += piece[WEIGHT] * piece[RATE] * piece[X_LOWER + end]
    return slope


@helper
def response(term: Any, t: float, centre: float, q: float) -> tuple[float, float]:
    """The a that minimises a·t + f(a) + q·(a − centre)²/2, and −da/dt.

    At q = 0 these are −ℓ'(t) and ℓ''(t).
    """
    for p in range(len(term)):
        piece = term[p]
        if not piece[LOWER] < piece[UPPER]:
            continue
        if _end_slope(piece, LOWER, t, centre, q) >= 0:
            return piece[LOWER], 0.0
        if _end_slope(piece, UPPER, t, centre, q) <= 0:
            continue
        second = q + piece[QUADRATIC]
        if is_curved(piece):
            rate, stiffness = piece[RATE], piece[WEIGHT] * piece[RATE] ** 2
            pull = rate * (q * centre - t - piece[LINEAR])
            _, slope, curvature = _root(piece, second, stiffness, pull)
            a, second = slope / rate, second + stiffness / max(curvature, 0.0)
        else:
            a = centre - (t + piece[LINEAR] + piece[QUADRATIC] * centre) / second
        return min(max(a, piece[LOWER]), piece[UPPER]), (
            1 / second if second > 0 else 0.0
        )
    return term[len(term) - 1, UPPER], 0.0


@loop
def fill_decisions(table: Any, alpha: Any, low: Any, high: Any) -> None:
    for j in range(len(table)):
        low[j], high[j], _ = decisions_for(table[j], alpha[j])


@loop
def fill_responses(table: Any, t: Any, centre: Any, q: Any, a: Any, h: Any) -> None:
    for j in range(len(table)):
        a[j], h[j] = response(table[j], t[j], centre[j], q[j])


@curves("f8(f8[::1], f8)")
def _curve_value(piece: Any, a: float) -> float:
    """φ*(RATE·a)."""
    v, value = piece[RATE] * a, np.nan
    if piece[DUAL] != 0:
        value = _call(piece, DUAL, v, VALUE)[0]
    if value != value:  # no closed form, or rounded past its end
        x = _root(piece, 1.0, 0.0, v)[0]
        value = v * x - _call(piece, PRIMAL, x, VALUE)[0]
    return value


@loop
def fill_values(table: Any, alpha: Any, values: Any) -> None:
    for j in range(len(table)):
        term, a, chosen = table[j], alpha[j], 0
        for p in range(len(term) - 1, -1, -1):
            chosen = p if term[p, LOWER] < term[p, UPPER] >= a else chosen
        piece = term[chosen]
        values[j] = piece[CONSTANT] + (piece[LINEAR] + 0.5 * piece[QUADRATIC] * a) * a
        if a < term[0, LOWER] or a > term[len(term) - 1, UPPER]:
            values[j] = np.inf
        elif is_curved(piece):
            values[j] += piece[WEIGHT] * _curve_value(piece, a)


@loop
def fill_magnitudes(table: Any, reach: float, sizes: Any) -> None:
    for j in range(len(table)):
        size = 0.0
        for p in range(table.shape[1]):
            second = table[j, p, QUADRATIC]
            endless = reach / second if second > 0 else 0.0
            for end in range(LOWER, UPPER + 1):
                own = abs(table[j, p, end])
                size = max(size, own if own < np.inf else endless)
            size = max(size, table[j, p, WEIGHT] if table.shape[2] > PRIMAL else 0.0)
        sizes[j] = size
