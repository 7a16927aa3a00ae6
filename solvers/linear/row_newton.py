"""A quadratic plus a strongly convex penalty, by Newton's method on the dual.

    minimise  −pullᵀd + ‖Rᵀd‖²/2 + penalty(w + d)

Where far more weights are in use than there are rows, the dual is the smaller problem.
Its unknown u stands for Rᵀd, and gives w + d as the maximiser for the pull less R·u.
Semismooth Newton steps end when the two agree (Li, Sun and Toh, 2018).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fenchelsvm.duality.stop import raise_if_late
from fenchelsvm.kernels.features import GRAM_NS
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.solvers.linalg import cholesky, cholesky_solve
from fenchelsvm.solvers.linear.penalty import Penalty
from fenchelsvm.solvers.linear.primal_sweeps import faces, maximisers, rise
from fenchelsvm.solvers.newton.costs import MAX_ORDER, cholesky_ns
from fenchelsvm.solvers.newton.line_search import search_by
from fenchelsvm.solvers.newton.weight_updates import RunningNormal

USUAL_STEPS, MAX_STEPS = 6, 40
ACCURACY = 1e-18  # the share of its first gain that is left for the last step


def by_rows_ns(penalty: Penalty, rows: int, entries: int, free: int) -> float:
    """Infinite unless the penalty has a ridge and no groups."""
    if (
        rows > min(free, MAX_ORDER)
        or penalty.radii.any()
        or not penalty.curvatures.all()
    ):
        return np.inf
    step_ns = cholesky_ns(rows) + entries * (100 + rows / 2)
    return USUAL_STEPS * step_ns + GRAM_NS * free * rows**2


def by_rows(
    R: Array, pull: Array, penalty: Penalty, w: Array, start: Array, deadline: float
) -> Array:
    """The minimiser w + d; or `start`, if that is the better point."""
    columns, tables = MatrixFeatures(R.astype(float)), tuple(penalty)
    u, running, first = columns.adjoint(start - w), RunningNormal(), 0.0
    left, identity = pull - columns.forward(u), np.eye(len(u))

    def respond(left: Array) -> tuple[Array, Array]:
        face = faces(tables, new := maximisers(tables, left))
        return new, np.where(face[0] < face[1], 1 / face[3], 0.0)

    def probe(
        move: Array, change: Array, step: float
    ) -> tuple[float, Callable[[], float], tuple[Array, Array]]:
        reached = respond(left - step * move)
        slope = step * (change @ change) + (new - reached[0]) @ move
        return slope, lambda: change @ change + move**2 @ reached[1], reached

    def value(point: Array) -> float:
        image = columns.adjoint(point - w)
        return float(image @ image / 2 - pull @ (point - w) + rise(tables, w, point))

    new, give = respond(left)
    for _ in range(MAX_STEPS):
        raise_if_late(deadline)
        matrix = running.updated(give, columns.normal, np.ones(len(u))) + identity
        if (factor := cholesky(matrix.copy, 1e-15, deadline=deadline)) is None:
            break
        excess = columns.adjoint(new - w) - u
        gain = float(excess @ (change := cholesky_solve(factor, excess)))
        if not gain > ACCURACY * (first := first or gain):
            break
        move = columns.forward(change)
        if not (found := search_by(partial(probe, move, change), -gain, 0.0)):
            break
        was, (step, (new, give)) = give, found
        u, left = u + step * change, left - step * move
        if step == 1 and np.array_equal(was, give):
            break
    return min(start, new, key=value)
