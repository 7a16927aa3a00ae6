"""The proximal maps of the multi-class losses, one row of classes at a time.

A *row map* fills `a` with the minimiser of α·t + f(α) + q·‖α − centre‖²/2 for row i of
`data`, which begins with the labels y and holds the weights c or a box. It fills `d`
with what the curvature is made from, and may overwrite the `room`.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fenchelsvm.duality.table import EPS, TINY
from fenchelsvm.kernels.jit import helper, jit, loop
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.microkernel import with_globals
from fenchelsvm.kernels.simd import (
    VECTOR_BYTES,
    exp2,
    full,
    lane_sum,
    load,
    maximum,
    store,
)

LANES = VECTOR_BYTES // 8
LOG2_E, LEAST_EXPONENT = 1 / math.log(2), -500.0
MAX_ITERATIONS, FEW_ITERATIONS, FEW_FACES = 200, 20, 6
FIRM = 1e4  # a proximal term beyond this leaves the answer far from softmax(t)
SMALL_STEP = 1e-8  # a Newton step whose square is below rounding


_row_map: Any = None


def room_for(outputs: int) -> Array:
    """Three rows of whole vectors."""
    return np.empty((3, -(-outputs // LANES) * LANES))


@cache
def on_rows(row_map: Any) -> Callable[..., None]:
    """The loop that applies a row map to the rows `start` to `stop`."""
    return jit(with_globals(_fill, _row_map=row_map), row_map.__name__, False)


def _fill(data: Any, point: Any, out: Any, room: Any, start: int, stop: int) -> None:
    (t, centre, q), (a, d) = point, out
    for i in range(start, stop):
        _row_map(data, i, t[i], centre[i], q[i, 0], a[i], d[i], room)


@helper
def _probability(s: float, r: float) -> float:
    """The p in [0, 1] with log p + r·p = s, by Newton steps down from a bound."""
    x = min(s, 0.0)
    for _ in range(MAX_ITERATIONS):
        p = math.exp(x)
        step = (x - s + r * p) / (1 + r * p)
        if step < SMALL_STEP:
            break
        x -= step
    return p * (1 - step)


@helper
def _softmax(t: Any, p: Any) -> float:
    """Fill the whole vectors of p with exp(t)/total, and return the log of that."""
    top = -np.inf
    for k in range(len(t)):
        top = max(top, t[k])
    for k in range(len(p)):
        p[k] = max(t[k] - top, LEAST_EXPONENT) if k < len(t) else LEAST_EXPONENT
    sums = full(load(p, 0), 0.0)
    for at in range(0, len(p), LANES):
        root = exp2(load(p, at) * (LOG2_E / 2))  # a whole one would end at its floor
        store(p, at, root * root)
        sums = sums + root * root
    total = lane_sum(sums)
    for at in range(0, len(p), LANES):
        store(p, at, load(p, at) * (1 / total))
    return top + math.log(total)


@helper
def _proximal_softmax(v: Any, r: float, p: Any) -> None:
    """The distribution with log p + r·p = v − μ. Its sum is convex and falls with μ."""
    top = _softmax(v, p)
    mu = -r
    for _ in range(MAX_ITERATIONS):
        total, slope = 0.0, 0.0
        for k in range(len(v)):
            p[k] = _probability(v[k] - top - mu, r)
            total += p[k]
            slope += p[k] / (1 + r * p[k])
        step = (total - 1) / slope
        if not step >= SMALL_STEP:
            break
        mu += step
    for k in range(len(v)):
        p[k] *= 1 - step / (1 + r * p[k])


@helper
def _settles(r: float, p: Any, excess: Any, give: Any) -> bool:
    """Newton steps on log p and μ at once, which near the answer are far cheaper.

    `excess` is log p + r·p + μ − v, and says whether they have found it.
    """
    zero = full(load(p, 0), 0.0)
    for _ in range(FEW_ITERATIONS):
        surplus, slope, squares = zero, zero, zero
        for at in range(0, len(p), LANES):
            old = load(p, at)
            store(give, at, 1.0 / (1.0 + old * r))
            share = old * load(give, at)
            surplus, slope = surplus + (old - share * load(excess, at)), slope + share
        shift = (lane_sum(surplus) - 1) / lane_sum(slope)
        for at in range(0, len(p), LANES):
            old, left = load(p, at), load(excess, at) + shift
            step = maximum(0.0 - maximum(left * load(give, at), -1.0), -1.0)
            new = old * exp2(step * LOG2_E)
            store(p, at, new)
            store(excess, at, left + step + (new - old) * r)
            squares = squares + step * step
        if lane_sum(squares) < SMALL_STEP**2:
            return True
    return False


@helper
def entropy_row(
    data: Any, i: int, t: Any, centre: Any, q: float, a: Any, d: Any, room: Any
) -> None:
    """For f(α) = c·Σ p·log p, with d the curvature of each entry on its own."""
    y, c, p, excess = data[0][i], data[1][i], room[0], room[1]
    _softmax(t, p)
    if q:
        for k in range(len(p)):
            excess[k] = q * (c * (p[k] - (k == y)) + centre[k]) if k < len(t) else 0.0
        if not (q * c < FIRM and _settles(q * c, p, excess, room[2])):
            for k in range(len(t)):
                d[k] = t[k] - q * (centre[k] - c * (k == y))
            _proximal_softmax(d, q * c, p)
    others = 0.0
    for k in range(len(t)):
        size = c * p[k] if c * p[k] > TINY else 0.0
        d[k], a[k] = size / (1 + q * size), -size
        others += size * (k != y)
    a[y] = min(others, c)


@loop
def fill_balanced(d: Any, t: Any, out: Any) -> None:
    """(diag(d) − d·dᵀ/Σd)·t in each row."""
    for i in range(len(d)):
        total, mean = 1e-300, 0.0
        for k in range(d.shape[1]):
            total, mean = total + d[i, k], mean + d[i, k] * t[i, k]
        mean /= total
        for k in range(d.shape[1]):
            out[i, k] = d[i, k] * (t[i, k] - mean)


@helper
def _keeps_face(
    y: int, lower: Any, upper: Any, t: Any, centre: Any, q: float, a: Any, d: Any
) -> bool:
    """Newton steps on μ from a free entry of the centre, which mostly suffice."""
    anchor = y
    if centre[y] >= upper[y]:
        for k in range(len(a)):
            anchor = k if centre[k] < centre[anchor] else anchor
    give, level, shift = 1 / q, t[anchor] - (anchor == y), 0.0
    for k in range(len(a)):
        d[k] = centre[k] + (level - (t[k] - (k == y))) * give
    for _ in range(FEW_FACES):
        total, count = 0.0, 0
        for k in range(len(a)):
            free = d[k] - shift
            a[k] = min(max(free, lower[k]), upper[k])
            total, count = total + a[k], count + (a[k] == free)
        if abs(total) <= 2 * EPS * len(a) * a[y]:
            count = 0
            for k in range(len(a)):
                count += (lower[k] < a[k]) & (a[k] < upper[k])
            for k in range(len(a)):
                d[k] = give * ((lower[k] < a[k]) & (a[k] < upper[k]) & (count > 1))
            return True
        if not count:
            break
        shift += total / count
    return False


@helper
def margin_row(
    data: Any, i: int, t: Any, centre: Any, q: float, a: Any, d: Any, room: Any
) -> None:
    """For f(α) = −α_y on a box: a = clip((pull − μ)/q), with the μ that makes Σa = 0.

    Each pass fixes the side of the box that is overshot more, and d marks the entries
    still free. Pulls are taken relative to one of those, since q can be tiny.
    """
    y, lower, upper = data[0][i], data[1][i], data[2][i]
    if _keeps_face(y, lower, upper, t, centre, q, a, d):
        return
    for k in range(len(a)):
        d[k] = 1 / q
    for _ in range(len(a)):
        count, total, reference = 0, 0.0, 0.0
        for k in range(len(a)):
            if d[k]:
                pull = q * centre[k] - t[k] + (k == y)
                reference = reference if count else pull
                a[k], count = (pull - reference) * d[k], count + 1
            total += a[k]
        above, below, excess = 0.0, 0.0, total / count
        for k in range(len(a)):
            if d[k]:
                a[k] -= excess
                above += max(a[k] - upper[k], 0.0)
                below += max(lower[k] - a[k], 0.0)
        for k in range(len(a)):
            high, low = a[k] >= upper[k], a[k] <= lower[k]
            if d[k] and ((high and above >= below) or (low and below >= above)):
                a[k], d[k], count = upper[k] if high else lower[k], 0.0, count - 1
        if above == below:
            break
    if count <= 1:  # the sum fixes a last free entry too
        for k in range(len(a)):
            d[k] = 0.0


@helper
def _own_share(s: float, r: float) -> float:
    """The positive root of u − r/u = s."""
    root = math.sqrt(s * s + 4 * r)
    return 0.5 * (s + root) if s > 0 else 2 * r / (root - s)


@helper
def simplex_row(
    data: Any, i: int, t: Any, centre: Any, q: float, v: Any, g: Any, room: Any
) -> None:
    """Through the loss's own proximal point u, a distribution with u_k = (v_k + θ)₊.

    g is the derivative of each u_k by θ. Their sum is convex and rises with θ.
    """
    y, c = data[0][i], data[1][i]
    r, theta, own = q * c, np.inf, 1.0
    for k in range(len(v)):
        v[k] = t[k] - q * centre[k]
        theta = min(theta, 1 - v[k] - r * (k == y))  # where u_k alone would be 1
    for _ in range(MAX_ITERATIONS):
        own, total, slope = _own_share(v[y] + theta, r), 0.0, 0.0
        for k in range(len(v)):
            g[k] = own * own / (own * own + r) if k == y else v[k] + theta > 0
            total += own if k == y else max(v[k] + theta, 0.0)
            slope += g[k]
        step = (total - 1) / slope
        if not (total - 1 > 2 * EPS and step > EPS * abs(theta)):
            break
        theta -= step
    for k in range(len(v)):
        v[k] = max(theta, -v[k]) / q
    v[y] = theta / q + c / own
