"""Dual coordinate descent on rows that have a multiplier for each class.

The multipliers of a row lie in a box and sum to zero. They move in pairs, and classes
that have come to rest on a bound are dropped (Keerthi, Sundararajan, Chang, Hsieh and
Lin, 2008). Further rows have no features, and a scalar term for each class.
"""

from typing import Any

import numpy as np

from fenchelsvm.duality.table import response
from fenchelsvm.kernels.jit import helper, inline, jit
from fenchelsvm.kernels.rows import add_row, dot_row, expect_row
from fenchelsvm.solvers.linear.sweeps import shuffle

PAIR_GAIN = 0.1  # a row's steps end at this share of its first error


@inline
def _extremes(
    a: Any, slopes: Any, lower: Any, upper: Any, classes: Any
) -> tuple[Any, ...]:
    """The steepest classes that can rise and fall, as places; and their slopes."""
    rising, falling, least, most = 0, 0, np.inf, -np.inf
    for p, k in enumerate(classes):
        if a[k] < upper[k] and slopes[p] < least:
            rising, least = p, slopes[p]
        if a[k] > lower[k] and slopes[p] > most:
            falling, most = p, slopes[p]
    return rising, falling, least, most


@helper
def _solve_row(
    a: Any, slopes: Any, box: Any, classes: Any, q: float, margin: float
) -> tuple[float, int]:
    """Returns the row's first error, and how many classes, now in front, are kept."""
    lower, upper = box
    up, down, least, most = _extremes(a, slopes, lower, upper, classes)
    error = max(most - least, 0.0)
    for _ in range(2 * len(classes)):
        if not most - least > PAIR_GAIN * error:
            break
        k, m = classes[up], classes[down]
        step = min((most - least) / (2 * q), upper[k] - a[k], a[m] - lower[m])
        a[k] = upper[k] if step == upper[k] - a[k] else a[k] + step
        a[m] = lower[m] if step == a[m] - lower[m] else a[m] - step
        slopes[up], slopes[down] = slopes[up] + q * step, slopes[down] - q * step
        up, down, least, most = _extremes(a, slopes, lower, upper, classes)
    kept = 0
    for p in range(len(classes)):
        k = classes[p]
        if not (slopes[p] < least - margin and a[k] == upper[k]) and not (
            slopes[p] > most + margin and a[k] == lower[k]
        ):
            classes[p], classes[kept], kept = classes[kept], k, kept + 1
    return error / 2, kept


@helper
def _sweep(
    problem: Any, point: Any, order: Any, margin: float, scratch: Any
) -> tuple[Any, ...]:
    """As for scalar terms. classes[i, :counts[i]] are those of row i that can move."""
    rows, stored, terms, E, curvatures, over_lam, firmness = problem
    labels, lower, upper, table, classes, counts = terms
    alpha, w, offsets, excess = point
    slopes, old, outputs = scratch[0], scratch[1], alpha.shape[1]
    kept, moved, worst, total, last = 0, 0, 0.0, 0.0, len(order) - 1
    for place in range(len(order)):
        i, error = order[place], 0.0
        expect_row(
            rows, min(order[min(place + 2, last)], stored), order[min(place + 4, last)]
        )
        own, a = classes[i, : counts[i]], alpha[i]
        for p, k in enumerate(own):
            slopes[p], old[k] = dot_row(rows, i, w[k]) if i < stored else 0.0, a[k]
            for e in range(E.shape[1]):
                slopes[p] += E[i, e] * offsets[e, k]
            slopes[p] -= i < len(labels) and k == labels[i]
        if i < len(labels):
            box = lower[i], upper[i]
            error, counts[i] = _solve_row(a, slopes, box, own, curvatures[i], margin)
        else:
            for k in range(outputs):
                term = table[(i - len(labels)) * outputs + k]
                a[k], give = response(term, slopes[k], a[k], curvatures[i])
                error = max(error, abs(a[k] - old[k]) / give if give > 0 else 0.0)
        for k in own:
            change = a[k] - old[k]
            if change != 0:
                if i < stored:
                    add_row(rows, i, change * over_lam, w[k])
                for e in range(E.shape[1]):
                    excess[e, k] += E[i, e] * change
                    offsets[e, k] += firmness[e] * E[i, e] * change
        order[kept], kept = i, kept + (counts[i] > 1)
        moved, worst, total = moved + (error > 0), max(worst, error), total + error
    return kept, worst, total / max(moved, 1)


@jit
def class_sweeps(
    problem: Any, point: Any, order: Any, state: Any, limits: Any
) -> tuple[int, float, float, int, int]:
    """`sweeps`, where α and the offsets have a column for each class, and w a row."""
    offsets, excess, firmness = point[2], point[3], problem[6]
    margin, patience, goal, visits = limits
    count, worst, made, rounds = len(order), np.inf, 0, 0
    scratch = np.empty((2, point[0].shape[1]))
    while made < visits and worst > goal:
        made, rounds = made + count + 1, rounds + 1
        shuffle(order[:count], state)
        count, worst, mean = _sweep(problem, point, order[:count], margin, scratch)
        for e in range(len(offsets)):
            for k in range(offsets.shape[1]):
                offsets[e, k] += firmness[e] * excess[e, k]
                worst = max(worst, abs(firmness[e] * excess[e, k]))
        margin = patience * np.sqrt(mean * worst)
        if mean == 0:
            break
    return count, worst, margin, made, rounds
