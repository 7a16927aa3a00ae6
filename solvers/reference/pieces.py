"""Scalar convex functions in a quadratic programme, with one variable for each piece.

A piece that is linear or quadratic is modelled exactly. A curved one is cut into
segments that are short near the current point, and its slope is interpolated on
each. Solving again around each new point converges as the secant method does, and
the long segments keep the first steps sound.
"""

from __future__ import annotations

from typing import Any, Protocol

import cvxpy as cp
import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.reference.conic import Programme

_NEAR = np.array([-64.0, -8.0, -1.0, 1.0, 8.0, 64.0])  # nodes, in radii from the point
_TOWARDS_END = np.array([1e-1, 1e-3, 1e-7])  # a slope may be infinite at a domain's end
_TOO_STEEP = 1e9  # times the objective per unit: no optimum lies on such a segment
_TOO_FAR = 1e6  # units; a bound beyond this would only spoil the scaling


class Piecewise(Protocol):
    """One convex function for each entry of a vector."""

    @property
    def knots(self) -> Array:
        """A rising row for each entry, from one end of its domain to the other."""

    @property
    def is_curved(self) -> bool:
        """Whether some piece is neither linear nor quadratic."""

    def slopes(self, x: Array, side: Array) -> Array:
        """Slopes at a row of points for each entry, from the right where side > 0."""


def add_model(
    programme: Programme,
    function: Piecewise,
    at: Array,
    radius: Array,
    unit: Array,
    size: float,
) -> Any:
    """Add the function's model around `at`, over `size`, and return its argument.

    `unit` is the expected size of each entry's move.
    """
    nodes = _nodes(function, at, radius)
    with np.errstate(all="ignore"):
        lower, upper = nodes[:, :-1], nodes[:, 1:]
        base = np.clip(at[:, None], lower, upper)
        slope = function.slopes(base, np.where(upper - base > base - lower, 1.0, -1.0))
        bend = _secants(function, lower, upper, base, unit[:, None])
        climb = slope * np.sign(base - at[:, None]) * unit[:, None] / size
        used = (lower < upper) & np.isfinite(slope + bend) & (climb < _TOO_STEEP)
        units = np.minimum(
            np.minimum(upper - lower, unit[:, None]), (size / bend) ** 0.5
        )
        low, high = (((end - base) / units)[used] for end in (lower, upper))
    if not used.any():
        return cp.Constant(at)
    slope, bend, units = slope[used], bend[used], units[used]
    move = cp.Variable(len(units))
    cost = (slope * units / size) @ move
    stiffness = bend * units**2 / (2 * size)
    if len(bent := np.flatnonzero(bend)):
        cost += stiffness[bent] @ cp.square(move[bent])
    with np.errstate(over="ignore", invalid="ignore"):
        floor, ceiling = (
            np.isfinite(end) & (stiffness * end**2 < _TOO_STEEP) for end in (low, high)
        )
    programme.add(
        cost,
        move[floor] >= low[floor].clip(-_TOO_FAR),
        move[ceiling] <= high[ceiling].clip(None, _TOO_FAR),
    )
    entries = units, (np.nonzero(used)[0], np.arange(len(units)))
    return at + sparse.csr_array(entries, (len(at), len(units))) @ move


def next_radius(radius: Array, move: Array) -> Array:
    return np.maximum(np.abs(move) / 4, radius / 32)


def _nodes(function: Piecewise, at: Array, radius: Array) -> Array:
    knots, x = function.knots, at[:, None]
    if not function.is_curved:
        return knots
    ends = knots[:, :1], knots[:, -1:]
    nodes = [knots, x + radius[:, None] * _NEAR]
    with np.errstate(invalid="ignore"):
        nodes += [
            np.where(np.isfinite(end), end + (x - end) * _TOWARDS_END, end)
            for end in ends
        ]
    return np.sort(np.clip(np.hstack(nodes), *ends), axis=1)


def _secants(
    function: Piecewise, lower: Array, upper: Array, base: Array, unit: Array
) -> Array:
    """The mean curvature of each segment; of its nearer part, if it is endless."""
    span = unit + np.abs(base)
    lower = np.where(np.isfinite(lower), lower, base - span)
    upper = np.where(np.isfinite(upper), upper, base + span)
    side = np.ones(base.shape)
    rise = function.slopes(upper, -side) - function.slopes(lower, side)
    return np.maximum(rise, 0.0) / (upper - lower)
