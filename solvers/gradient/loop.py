"""Gradient steps on ψ(α, b) = αᵀQα/(2λ) + Σℓ(t) + hᵀb, where t = Qα/λ + Eb.

With a = −ℓ'(t) and z = α − a, the gradient is (Qz/λ, h − Eᵀa).
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from fenchelsvm.duality.table import LOWER, UPPER, response
from fenchelsvm.kernels.jit import helper, jit
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.smo.textbook.quadrature import mean_slope

SHORTEST = 1e-100  # a line search that has come down to this step has failed


class Iterate(NamedTuple):
    """The terms that are not frozen. `h` is less what the frozen ones contribute.

    α and t are each held as two rows, a base and the change since. Steps can be far
    below one rounding of the base, and would otherwise be lost. `Et` is Eᵀ.
    """

    table: Array
    Et: Array
    h: Array
    alpha: Array
    t: Array
    offsets: Array
    a: Array


class Method(NamedTuple):
    """The loop ends when its estimate of the violation is `aim`.

    An error of 1 in the equalities moves a decision by up to `leverage` when mended.
    """

    preconditioned: bool
    lam: float
    backtrack: float
    sufficient: float
    leverage: float
    aim: float


def _multiply(Q: Any, v: Array, out: Array) -> None:
    """out = Qv/λ. In Python, Q is a function; in compiled code, the matrix Q/λ."""
    out[:] = Q(v)


@overload(_multiply)
def _multiply_stored(Q: Any, v: Any, out: Any) -> Any:
    def multiply(Q: Any, v: Any, out: Any) -> None:
        for k in range(len(out)):
            out[k] = 0.0
        for i in range(len(v)):
            column, factor = Q[i], v[i]
            if factor != 0:
                for k in range(len(out)):
                    out[k] += factor * column[k]

    return multiply


@jit
def _residuals(at: Any, z: Any, imbalance: Any) -> None:
    for i in range(len(z)):
        z[i] = (at.alpha[0, i] - at.a[i]) + at.alpha[1, i]
    for p in range(len(imbalance)):
        total = 0.0
        for i in range(len(z)):
            total += at.Et[p, i] * at.a[i]
        imbalance[p] = at.h[p] - total


@jit
def _estimate(Qz: Any, imbalance: Any, leverage: float) -> float:
    """The violation of a: its scores differ by Qz/λ from those that it matches."""
    largest = unmet = 0.0
    for value in Qz:
        largest = max(largest, abs(value))
    for value in imbalance:
        unmet += abs(value)
    return 2 * largest + leverage * unmet


@helper
def _above_tangent(term: Any, old: float, new: float, t: float) -> float:
    """How far ℓ(t) lies above its tangent of slope −old, where ℓ'(t) = −new.

    This is the integral of f' + t from new to old, which is free of cancellation.
    """
    area = 0.0
    for p in range(len(term)):
        low = max(min(old, new), term[p, LOWER])
        high = min(max(old, new), term[p, UPPER])
        if low < high:
            area += (high - low) * (mean_slope(term[p], low, high) + t)
    return area if old > new else -area


@helper
def _is_short(at: Any, move: Any, tau: float, allowed: float, trial: Any) -> bool:
    """Whether the losses rise at most `allowed` above their tangents; fills `trial`."""
    for i in range(len(move)):
        t = at.t[0, i] + (at.t[1, i] - tau * move[i])
        trial[i] = response(at.table[i], t, 0.0, 0.0)[0]
        if trial[i] != at.a[i]:
            allowed -= _above_tangent(at.table[i], at.a[i], trial[i], t)
        if not (allowed >= 0 and abs(trial[i]) < np.inf):
            return False
    return True


@jit
def _advance(at: Any, method: Any, work: Any, imbalance: Any) -> float:
    """Subtract τ·(u, u₀), for the first τ of 1, η, η², … that lowers ψ by σ·τ·slope.

    Returns τ, or 0 if there is none. Qu becomes the change of t.
    """
    z, Qz, u, Qu, trial = work
    slope = curvature = 0.0
    for i in range(len(z)):
        slope, curvature = slope + Qz[i] * u[i], curvature + Qu[i] * u[i]
    factor = 1 / method.lam if method.preconditioned else method.lam
    for p in range(len(imbalance)):
        slope += factor * imbalance[p] ** 2
        for i in range(len(z)):
            Qu[i] += factor * imbalance[p] * at.Et[p, i]
    tau = 1.0
    while True:
        allowed = tau * ((1 - method.sufficient) * slope - 0.5 * tau * curvature)
        if allowed >= 0 and _is_short(at, Qu, tau, allowed, trial):
            break
        tau *= method.backtrack
        if not (tau > SHORTEST and slope > 0):
            return 0.0
    for i in range(len(z)):
        if tau == 1 and method.preconditioned:  # exactly, so that z can be zero
            at.alpha[0, i], at.alpha[1, i] = at.a[i], 0.0
        else:
            at.alpha[1, i] -= tau * u[i]
        at.t[1, i] -= tau * Qu[i]
        at.a[i] = trial[i]
    for p in range(len(imbalance)):
        at.offsets[p] -= tau * factor * imbalance[p]
    return tau


@jit
def _direction(method: Any, z: Any, Qz: Any, u: Any, Qu: Any) -> None:
    """u = z, for which Qu is known, or u = λ∇ψ."""
    for i in range(len(z)):
        u[i], Qu[i] = (z[i] if method.preconditioned else method.lam * Qz[i]), Qz[i]


@jit
def descend(Q: Any, at: Any, method: Any, budget: int) -> tuple[int, float, bool]:
    """At most `budget` steps: their number, the estimate, and whether that is the end.

    For a Q that is too large to store, `descend.py_func` takes a function instead.
    """
    rows, imbalance = np.empty((5, len(at.a))), np.empty(len(at.h))
    z, Qz, u, Qu = rows[0], rows[1], rows[2], rows[3]
    steps = 0
    while True:
        _residuals(at, z, imbalance)
        _multiply(Q, z, Qz)
        estimate = _estimate(Qz, imbalance, method.leverage)
        if steps >= budget or not estimate > method.aim:
            return steps, estimate, not estimate > method.aim
        _direction(method, z, Qz, u, Qu)
        if not method.preconditioned:
            _multiply(Q, u, Qu)
        if not _advance(at, method, (z, Qz, u, Qu, rows[4]), imbalance):
            return steps, estimate, True
        steps += 1
