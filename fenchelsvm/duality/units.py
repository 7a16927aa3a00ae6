"""The units in which `tol` is measured, chosen so that no outlier can move them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fenchelsvm.kernels.matrices import Array
    from fenchelsvm.kernels.points import Gram

SIGMAS_PER_MAD = 1.4826  # of normal data
SAMPLED_POINTS = 64
MANY = 1000
WILD = 1e3  # times the typical size


def typical(sizes: Array) -> float:
    """The lower median of the sizes that are not zero; 0 if there are none."""
    sizes = sizes[sizes > 0]
    if len(sizes) > MANY and 2 * np.count_nonzero(sizes == sizes[0]) > len(sizes):
        return float(sizes[0])  # `partition` is slow on ties
    middle = (len(sizes) - 1) // 2
    return float(np.partition(sizes, middle)[middle]) if len(sizes) else 0.0


def tempering(sizes: Array) -> Array:
    """Factors that bring the wild sizes down, and are 1 for all others."""
    most = WILD * typical(sizes) or 1.0
    return most / np.maximum(sizes, most)


def decision_unit(targets: Array, are_decisions: bool = True) -> float:
    """The unit of the decisions in regression: the targets' robust spread.

    This is the median absolute deviation of the untied targets, or their standard
    deviation if that is less. It ignores weights. Targets that are not compared with
    decisions, as under a log link, can only lower the unit from 1.
    """
    middle = len(targets) // 2
    deviations = targets - np.partition(targets, middle)[middle]
    unit = SIGMAS_PER_MAD * typical(np.abs(deviations)) or 1.0
    unit *= min(float(np.std(deviations.clip(-10 * unit, 10 * unit) / unit)), 1) or 1
    rests_on_one_row = np.count_nonzero(deviations) == 1 and len(targets) > 2
    return unit if are_decisions and not rests_on_one_row else min(unit, 1.0)


def ball_unit(points: Gram) -> float:
    """The unit of the decisions of a ball: half a typical squared distance."""
    some = points.take(np.arange(0, len(points), len(points) // SAMPLED_POINTS + 1))
    K = some.block(some)
    halves = K.diagonal() / 2
    squares = halves + halves[:, None] - K
    return typical(squares[squares > 1e-13 * halves]) or typical(halves) or 1.0
