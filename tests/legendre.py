"""Conjugates by brute force, which share no code with the library."""

import numpy as np


def maximise(concave, lower, upper, count):
    """The greatest values of `count` concave functions, by ever finer grids.

    `concave` takes a matrix with one row of points for each function.
    """
    lower, upper = np.full(count, float(lower)), np.full(count, float(upper))
    rows = np.arange(count)
    for points in [801] + [17] * 16:
        grid = np.linspace(lower, upper, points, axis=1)
        with np.errstate(all="ignore"):
            values = np.nan_to_num(concave(grid), nan=-np.inf, neginf=-np.inf)
        best = values.argmax(axis=1)
        lower = grid[rows, np.maximum(best - 1, 0)]
        upper = grid[rows, np.minimum(best + 1, points - 1)]
    return values[rows, best]


def conjugate(function, v, reach=40.0):
    return maximise(lambda t: v[:, None] * t - function(t), -reach, reach, len(v))


def assert_conjugate_pair(function, claimed, reach=3.0):
    """`claimed` is the conjugate at chord slopes, and Fenchel–Young holds beyond."""
    t = np.linspace(-reach, reach, 48)
    with np.errstate(all="ignore"):
        values = function(t) + np.zeros(len(t))
    t, values = t[np.isfinite(values)], values[np.isfinite(values)]
    slopes = np.diff(values) / np.diff(t)
    assert len(slopes) > 2
    # Rounding may put a chord of an affine end just outside the conjugate's domain.
    slopes += 1e-9 * (slopes.mean() - slopes)
    expected = conjugate(function, slopes)
    np.testing.assert_allclose(claimed(slopes), expected, rtol=1e-7, atol=1e-7)
    wide = np.linspace(slopes[0] - 3, slopes[-1] + 3, 41)
    floor = conjugate(function, wide)
    assert np.all(claimed(wide) >= floor - 1e-7 * (1 + abs(floor)))
