"""The compiled loops of coordinate descent in the primal.

A model is (left, right, tied, pull), and stands for −pullᵀd + dᵀHd/2 with the matrix
H = left·rightᵀ − tied·tiedᵀ. Its state is (w, rightᵀd, tiedᵀd), where d is the change
of w so far. A penalty is a `Penalty`, as a plain tuple.
"""

import math
from typing import Any

import numpy as np

from fenchelsvm.kernels.jit import helper, inline, jit
from fenchelsvm.kernels.rows import add_row, dot_row

POWER_STEPS = 4  # a block's step is a descent unless its norm is underrated by half


@inline
def _force(model: Any, state: Any, j: int) -> float:
    """Minus the slope of the model in entry j."""
    return model[3][j] - dot_row(model[0], j, state[1]) + dot_row(model[2], j, state[2])


@inline
def _push(model: Any, state: Any, j: int, change: float) -> None:
    add_row(model[1], j, change, state[1])
    add_row(model[2], j, change, state[2])


@inline
def _prox(penalty: Any, j: int, pull: float, q: float) -> tuple[float, float]:
    """The w that minimises q·w²/2 − pull·w + r_j(w), and the curvature there."""
    knots, slopes, curvatures = penalty[:3]
    for p in range(knots.shape[1] + 1):
        curvature = q + curvatures[j, p]
        w = (pull - slopes[j, p]) / curvature
        if p == knots.shape[1] or w < knots[j, p]:
            return (max(w, knots[j, p - 1]) if p else w), curvature
    return 0.0, q


@helper
def _shrink(w: Any, curvatures: Any, radius: float) -> None:
    """Apply the proximal map of radius·‖w‖ in the metric `curvatures`.

    The new norm s solves Σ (b·w)²/(b·s + radius)² = 1. Newton steps on the inverse
    square root of that sum rise to it from 0.
    """
    norm = 0.0
    for _ in range(50):
        square, slope = 0.0, 0.0
        for j in range(len(w)):
            inverse = 1 / (curvatures[j] * norm + radius)
            share = (curvatures[j] * w[j] * inverse) ** 2
            square, slope = square + share, slope + share * curvatures[j] * inverse
        if not square > 1 + 1e-14:
            break
        norm += (math.sqrt(square) - 1) * square / slope
    for j in range(len(w)):
        w[j] *= curvatures[j] * norm / (curvatures[j] * norm + radius)


@jit
def sweeps(
    model: Any, penalty: Any, q: Any, state: Any, iterates: Any, goal: float
) -> tuple[int, bool]:
    """One cyclic sweep for each row of `iterates`, which keep the results.

    Groups that did not move are skipped until the error, √Σ q·change², meets the goal.
    Returns how many sweeps were made, and whether one of all groups met it.
    """
    w, (starts, radii), is_whole = state[0], penalty[3:], True
    curvatures, moved = np.empty(len(w)), np.empty(len(radii), np.bool_)
    for made in range(len(iterates)):
        new, square = iterates[made], 0.0
        for g in range(len(radii)):
            a, b = starts[g], starts[g + 1]
            if not (is_whole or moved[g]):
                for j in range(a, b):
                    new[j] = w[j]
                continue
            moved[g] = False
            for j in range(a, b):
                pull = q[j] * w[j] + _force(model, state, j)
                new[j], curvatures[j] = _prox(penalty, j, pull, q[j])
            if radii[g] > 0:
                _shrink(new[a:b], curvatures[a:b], radii[g])
            for j in range(a, b):
                change, w[j] = new[j] - w[j], new[j]
                if change != 0:
                    square, moved[g] = square + curvatures[j] * change * change, True
                    _push(model, state, j, change)
        if is_whole and not square > goal * goal:
            return made + 1, True
        is_whole = not square > goal * goal
    return len(iterates), False


@jit
def majorise(model: Any, starts: Any, q: Any, state: Any) -> None:
    """Raise the diagonal q of H on each group until it bounds the group's block of H.

    The factor is found by the power method. `state` is zero, and is used as scratch.
    """
    v, image = state[0], np.empty(len(q))
    for g in range(len(starts) - 1):
        a, b, norm = starts[g], starts[g + 1], 1.0
        for j in range(a, b):
            v[j] = (1.5 + math.sin(j * j)) / math.sqrt(q[j])
        for _ in range(POWER_STEPS if b > a + 1 else 0):
            before, after = 1e-300, 0.0
            for j in range(a, b):
                _push(model, state, j, v[j])
            for j in range(a, b):
                image[j] = (model[3][j] - _force(model, state, j)) / q[j]
                before, after = before + q[j] * v[j] ** 2, after + q[j] * image[j] ** 2
            norm = max(math.sqrt(after / before), 1.0)
            for j in range(a, b):
                _push(model, state, j, -v[j])
                v[j] = image[j] / norm
        for j in range(a, b):
            q[j] *= norm


@jit
def rise(penalty: Any, w: Any, new: Any) -> float:
    """penalty(new) − penalty(w), without the rounding of either value."""
    knots, slopes, curvatures, starts, radii = penalty
    total, last = 0.0, knots.shape[1]
    for g in range(len(radii)):
        before, after, difference = 0.0, 0.0, 0.0
        for j in range(starts[g], starts[g + 1]):
            before, after = before + w[j] ** 2, after + new[j] ** 2
            difference += (new[j] - w[j]) * (new[j] + w[j])
            for p in range(last + 1):
                low = knots[j, p - 1] if p else -np.inf
                high = knots[j, p] if p < last else np.inf
                a, b = min(max(w[j], low), high), min(max(new[j], low), high)
                if a != b:
                    total += (b - a) * (slopes[j, p] + curvatures[j, p] * (a + b) / 2)
        if radii[g] > 0 and difference != 0:
            total += radii[g] * difference / (math.sqrt(before) + math.sqrt(after))
    return total


@inline
def _pieces(knots: Any, j: int, w: float) -> tuple[int, int]:
    """The pieces just below and just above w."""
    below, above = 0, 0
    for p in range(knots.shape[1]):
        below, above = below + (knots[j, p] < w), above + (knots[j, p] <= w)
    return below, above


@jit
def faces(penalty: Any, w: Any) -> Any:
    """Rows for the ends of the smooth piece that each w_j is on, r_j′, and r_j″.

    On a kink both ends are w_j. The slope includes that of the group's norm.
    """
    knots, slopes, curvatures, starts, radii = penalty
    out, last = np.zeros((4, len(w))), knots.shape[1]
    for g in range(len(radii)):
        square = 0.0
        for j in range(starts[g], starts[g + 1]):
            square += w[j] ** 2
        for j in range(starts[g], starts[g + 1]):
            out[0, j] = out[1, j] = w[j]
            low, high = _pieces(knots, j, w[j])
            if (radii[g] > 0 and square == 0) or slopes[j, low] != slopes[j, high]:
                continue
            out[2, j], out[3, j] = (
                slopes[j, low] + curvatures[j, low] * w[j],
                curvatures[j, low],
            )
            out[2, j] += radii[g] * w[j] / math.sqrt(square) if radii[g] > 0 else 0.0
            while low > 0 and slopes[j, low - 1] == slopes[j, low]:
                low -= 1
            while high < last and slopes[j, high + 1] == slopes[j, high]:
                high += 1
            out[0, j] = knots[j, low - 1] if low else -np.inf
            out[1, j] = knots[j, high] if high < last else np.inf
    return out


@jit
def excesses(penalty: Any, w: Any, pull: Any, lengths: Any) -> tuple[Any, Any]:
    """For each group, the pull that its penalty cannot bear, and whether it rests.

    A resting group that could bear more has a negative excess. The excess is taken
    over the mean of the `lengths` of the group's columns.
    """
    knots, slopes, curvatures, starts, radii = penalty
    excess, rests = np.empty(len(radii)), np.empty(len(radii), np.bool_)
    for g in range(len(radii)):
        square, length, unborne, own, on_kink = 0.0, 0.0, 0.0, 0.0, False
        for j in range(starts[g], starts[g + 1]):
            square, length = square + w[j] ** 2, length + lengths[j]
        for j in range(starts[g], starts[g + 1]):
            low, high = _pieces(knots, j, w[j])
            left = pull[j] - curvatures[j, low] * w[j]
            if radii[g] > 0 and square > 0:
                left -= radii[g] * w[j] / math.sqrt(square)
            jump = (curvatures[j, high] - curvatures[j, low]) * w[j] + slopes[j, high]
            own = max(slopes[j, low] - left, left - jump)
            unborne, on_kink = unborne + max(own, 0.0) ** 2, slopes[j, low] != jump
        if radii[g] > 0:
            own, on_kink = math.sqrt(unborne) - radii[g] * (square == 0), square == 0
        size = starts[g + 1] - starts[g]
        excess[g], rests[g] = own * size / (length + 1e-300), on_kink
    return excess, rests
