"""The proximal maps of the multi-class losses, one row of classes at a time.

Each fills `alpha` with the minimiser of α·t + f(α) + q·‖α − anchor‖²/2, for rows with
labels y and weights c. They are in one file because numba's cache goes by file.
"""

import math
from typing import Any

import numpy as np

from fenchelsvm.ir.table import EPS, TINY
from fenchelsvm.kernels.jit import helper, jit

MAX_ITERATIONS = 200
SMALL_STEP = 1e-8  # a Newton step whose square is below rounding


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
def _proximal_softmax(v: Any, r: float, p: Any) -> None:
    """The distribution with log p + r·p = v − μ. Its sum is convex and falls with μ."""
    top, total = -np.inf, 0.0
    for k in range(len(v)):
        top = max(top, v[k])
    for k in range(len(v)):
        total += math.exp(v[k] - top)
    mu = math.log(total) - r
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


@jit
def fill_entropy(
    y: Any, c: Any, t: Any, anchor: Any, q: Any, alpha: Any, bend: Any
) -> None:
    for i in range(len(t)):
        v, p, r = bend[i], alpha[i], q[i] * c[i]
        for k in range(len(v)):
            v[k] = t[i, k] - q[i] * anchor[i, k] + r * (k == y[i])
        _proximal_softmax(v, r, p)
        others = 0.0
        for k in range(len(v)):
            size = c[i] * p[k] if c[i] * p[k] > TINY else 0.0
            bend[i, k], alpha[i, k] = size / (1 + q[i] * size), -size
            others += size * (k != y[i])
        alpha[i, y[i]] = min(others, c[i])


@helper
def _balance(pull: Any, q: float, lower: Any, upper: Any, a: Any, free: Any) -> None:
    """a = clip((pull − μ)/q) with Σa = 0, by fixing the side that overshoots more.

    Pulls are taken relative to a free one: q can be tiny, but theirs are then close.
    """
    for k in range(len(a)):
        free[k] = 1.0
    for _ in range(len(a)):
        count, total, reference = 0, 0.0, 0.0
        for k in range(len(a)):
            if free[k]:
                reference = reference if count else pull[k]
                a[k], count = (pull[k] - reference) / q, count + 1
            total += a[k]
        above, below = 0.0, 0.0
        for k in range(len(a)):
            if free[k]:
                a[k] -= total / count
                above += max(a[k] - upper[k], 0.0)
                below += max(lower[k] - a[k], 0.0)
        for k in range(len(a)):
            if (a[k] >= upper[k] and above >= below) or (
                a[k] <= lower[k] and below >= above
            ):
                a[k], free[k] = min(max(a[k], lower[k]), upper[k]), 0.0
        if above == below:
            return


@jit
def fill_margins(
    y: Any, lower: Any, upper: Any, t: Any, anchor: Any, q: Any, alpha: Any, bend: Any
) -> None:
    """For f(α) = −α_y on a box, with Σα = 0."""
    pull = np.empty(t.shape[1])
    for i in range(len(t)):
        for k in range(len(pull)):
            pull[k] = q[i] * anchor[i, k] - t[i, k] + (k == y[i])
        _balance(pull, q[i], lower[i], upper[i], alpha[i], bend[i])
        free = 0.0
        for k in range(len(pull)):
            free += bend[i, k]
        for k in range(len(pull)):
            bend[i, k] *= (free > 1) / q[i]


@helper
def _own_share(s: float, r: float) -> float:
    """The positive root of u − r/u = s."""
    root = math.sqrt(s * s + 4 * r)
    return 0.5 * (s + root) if s > 0 else 2 * r / (root - s)


@jit
def fill_simplex(
    y: Any, c: Any, t: Any, anchor: Any, q: Any, alpha: Any, give: Any
) -> None:
    """Through the loss's own proximal point u, a distribution with u_k = (v_k + θ)₊.

    `give` is the derivative of each u_k by θ. Their sum is convex and rises with θ.
    """
    for i in range(len(t)):
        v, g, r, theta, own = alpha[i], give[i], q[i] * c[i], np.inf, 1.0
        for k in range(len(v)):
            v[k] = t[i, k] - q[i] * anchor[i, k]
            theta = min(theta, 1 - v[k])
        for _ in range(MAX_ITERATIONS):
            own, total, slope = _own_share(v[y[i]] + theta, r), 0.0, 0.0
            for k in range(len(v)):
                g[k] = own * own / (own * own + r) if k == y[i] else v[k] + theta > 0
                total += own if k == y[i] else max(v[k] + theta, 0.0)
                slope += g[k]
            step = (total - 1) / slope
            if not (total - 1 > 2 * EPS and step > EPS * abs(theta)):
                break
            theta -= step
        for k in range(len(v)):
            v[k] = max(theta, -v[k]) / q[i]
        v[y[i]] = theta / q[i] + c[i] / own
