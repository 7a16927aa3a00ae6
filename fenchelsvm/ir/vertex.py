"""Solutions in which no multiplier is free, so that a whole interval of biases is best.

An iterative solver may only approach such a point. A multiplier that is just short of
its bound then counts as free, and pins the bias to one end of the interval.
"""

from __future__ import annotations

import numpy as np

from fenchelsvm.ir.form import DualForm
from fenchelsvm.ir.scalar import ScalarTerms
from fenchelsvm.ir.table import EPS, LOWER, UPPER
from fenchelsvm.kernels.matrices import Array

NEAR = 0.01  # of the largest multiplier in the group


def nearby_vertex(form: DualForm, alpha: Array) -> Array | None:
    """α, with each group on its breakpoints if it is near them and they balance.

    None if that changes nothing. Whether the point is optimal is left to the caller.
    """
    terms, groups = form.terms, form.groups
    if groups is None or not isinstance(terms, ScalarTerms):
        return None
    if terms.is_smooth or groups.loose.any():
        return None
    vertex = alpha.copy()
    between = np.flatnonzero(
        (alpha != 0) & (alpha != terms.lower) & (alpha != terms.upper)
    )
    if not len(between):
        return None
    ends = terms.table[between, :, LOWER : UPPER + 1].reshape(len(between), -1)
    nearest = np.abs(ends - alpha[between, None]).argmin(axis=1)
    vertex[between] = ends[np.arange(len(between)), nearest]
    for members, total in zip(groups.members, groups.totals, strict=True):
        own, sizes = vertex[members], np.abs(alpha[members])
        is_near = np.abs(own - alpha[members]).max() <= NEAR * sizes.max()
        if not (is_near and abs(own.sum() - total) <= 16 * EPS * sizes.sum()):
            vertex[members] = alpha[members]
    return None if np.array_equal(vertex, alpha) else vertex
