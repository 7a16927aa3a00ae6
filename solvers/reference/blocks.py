"""The dual terms that couple entries, in cvxpy."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from fenchelsvm.duality.multiclass import (
    EntropyTerms,
    MarginTerms,
    RowTerms,
    SimplexTerms,
)
from fenchelsvm.duality.norms import NormTerms
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.reference.conic import Programme

KNOWN = EntropyTerms, MarginTerms, SimplexTerms, NormTerms


def add_block(programme: Programme, terms: Any, unit: Array, size: float) -> Any:
    """Add the terms, over `size`, and return their flat α, whose size is `unit`."""
    if isinstance(terms, NormTerms):
        return _add_balls(programme, terms)
    assert isinstance(terms, RowTerms)
    own, c = np.eye(terms.outputs)[terms.labels], terms.weights
    unit = unit.reshape(own.shape)
    free = cp.Variable(own.shape)
    alpha = cp.multiply(unit, free)
    at_label = cp.sum(cp.multiply(own, alpha), axis=1)
    balanced = cp.sum(free, axis=1) == 0
    if isinstance(terms, EntropyTerms):
        entropy = cp.sum(cp.entr(own - alpha / c[:, None]), axis=1)
        programme.add(-(c / size) @ entropy, balanced)
    elif isinstance(terms, MarginTerms):
        lower, upper = (end / unit for end in terms.box)
        floor, ceiling = np.isfinite(lower), np.isfinite(upper)
        bounds = [free[ceiling] <= upper[ceiling]]
        bounds += [free[floor] >= lower[floor]] if floor.any() else []
        programme.add(-cp.sum(at_label) / size, balanced, *bounds)
    else:  # η stands for min α, or for α_y − c if that is less
        level = cp.Variable((len(c), 1))
        eta = cp.multiply(unit[:, 0], level[:, 0])
        cost = -cp.sum(eta) - c @ (1 + cp.log((at_label - eta) / c))
        programme.add(cost / size, level @ np.ones((1, terms.outputs)) <= free)
    return cp.vec(alpha, "C")


def _add_balls(programme: Programme, terms: NormTerms) -> Any:
    sizes = np.diff(terms._ends, prepend=0)
    free = cp.Variable((sizes.sum(), terms.outputs))
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes.repeat(sizes) == size)
        groups = cp.reshape(free[rows], (size, -1), "F")
        programme.add(0.0, cp.norm(groups, axis=0) <= 1)
    return cp.vec(sparse.diags_array(terms._lams.repeat(sizes)) @ free, "C")
