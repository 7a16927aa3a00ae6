"""Exact minimisation over one point's multipliers at a time, on a dense kernel block."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fenchelsvm.ir.multiclass import EntropyTerms, MarginTerms
from fenchelsvm.ir.multiclass_maps import entropy_row, margin_row
from fenchelsvm.ir.scalar import ScalarTerms
from fenchelsvm.ir.table import response
from fenchelsvm.ir.terms import Terms
from fenchelsvm.kernels.jit import helper, jit


@helper
def _scalar_row(data: Any, i: int, t: Any, anchor: Any, q: float, a: Any, _: Any) -> None:
    a[0] = response(data[0][i], t[0], anchor[0], q)[0]


_ROWS = {"scalar": _scalar_row, "entropy": entropy_row, "margin": margin_row}
_row: Any = None


def sweeper(terms: Terms) -> tuple[Callable[..., None], tuple[Any, ...]] | None:
    """The compiled `_sweep` for these terms and its `data`, if they have one."""
    if isinstance(terms, ScalarTerms):
        return _compiled("scalar"), (terms.table,)
    if isinstance(terms, EntropyTerms):
        return _compiled("entropy"), (terms.labels, terms.weights)
    if isinstance(terms, MarginTerms):
        return _compiled("margin"), (terms.labels, *terms.box)
    return None


@cache
def _compiled(kind: str) -> Callable[..., None]:
    # As a global of the loop, not the cell of a closure: numba keys its cache on cells.
    bound = type(_sweep)(_sweep.__code__, {**globals(), "_row": _ROWS[kind]})
    return jit(bound, kind)


def _sweep(
    data: Any,
    rows: Any,
    order: Any,
    K: Any,
    lam: float,
    scores: Any,
    border: Any,
    q: Any,
    alpha: Any,
) -> None:
    """Visit the `rows`, whose kernel block is K, in the given order; α is updated.

    `border` is (E, penalty, offsets): the offsets follow Eᵀα as a penalty's slope does.
    The change of the `scores` is kept apart, in the precision of K.
    """
    E, penalty, offsets = border
    outputs = alpha.shape[1]
    moved = np.zeros((outputs, K.shape[1]), K.dtype)
    t, new, work = np.empty(outputs), np.empty(outputs), np.empty(outputs)
    for p in order:
        i = rows[p]
        for k in range(outputs):
            t[k] = scores[p, k] + moved[k, p]
            for e in range(E.shape[1]):
                t[k] += E[i, e] * offsets[e, k]
        _row(data, i, t, alpha[i], q[i], new, work)
        for k in range(outputs):
            change, alpha[i, k] = new[k] - alpha[i, k], new[k]
            for e in range(E.shape[1]):
                offsets[e, k] += penalty * E[i, e] * change
            if abs(change) * q[i] > 1e-20:  # less would make slow subnormal numbers
                factor, target, source = K.dtype.type(change / lam), moved[k], K[p]
                for j in range(len(source)):
                    target[j] += factor * source[j]
