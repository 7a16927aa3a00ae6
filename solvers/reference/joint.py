"""The multi-class losses and the group lasso in cvxpy, from their definitions."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.multiclass import CrammerSinger, Simplex, Softmax, WestonWatkins
from fenchelsvm.model.regularizers import GroupLasso


def multiclass_losses(loss: Any, t: Any, y: Array) -> tuple[Any, list[Any]]:
    """Each row's loss at the decisions t, of rows × classes, and the constraints."""
    own = np.eye(t.shape[1])[y.astype(np.intp)]
    right = cp.sum(cp.multiply(own, t), axis=1)
    excess = t - cp.reshape(right, (-1, 1), "C") @ np.ones((1, t.shape[1]))
    match loss:
        case Softmax():
            return cp.log_sum_exp(excess, axis=1), []
        case Simplex():
            return -cp.log(right), [t >= 0, cp.sum(t, axis=1) == 1]
        case CrammerSinger():
            return cp.max(1 - own + excess, axis=1), []
        case WestonWatkins():
            return cp.sum(cp.pos(1 - own + excess), axis=1), []
    raise TypeError(f"the cvxpy reference does not know the loss {loss!r}")


def group_norms(part: GroupLasso, w: Any) -> Any:
    """Σ lam_g·‖w_g‖, where each output has the groups for itself."""
    lam, total = np.broadcast_to(part.lam, len(part.groups)), 0
    sizes = np.array([len(group) for group in part.groups])
    for size in np.unique(sizes):
        chosen = np.flatnonzero(sizes == size)
        rows = np.concatenate([part.groups[g] for g in chosen])
        scaled = sparse.diags_array(np.repeat(lam[chosen], size)) @ w[rows]
        total += cp.sum(cp.norm(cp.reshape(scaled, (size, -1), "F"), axis=0))
    return total
