"""The scores Qα/λ that certificates rest on, computed as cheaply as is sound.

Two things save work. If few multipliers have changed since the last time, only those
are added in. And a term with α = 0 has no part in the objectives or the violation as
long as its decision lies where its loss is flat. If a proven bound on the error of
its float32 score shows that, the float64 one would change nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fenchelsvm.ir.scalar import ScalarTerms
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.symmetric import own_product

if TYPE_CHECKING:
    from fenchelsvm.ir.form import DualForm

MOST_TRAFFIC = 100  # changes that sum to this many times Σ|α| may cost two digits
WORTH_SCREENING_NS = 5e6


@dataclass(frozen=True, eq=False)
class Known:
    """Qα at one α. `errors` bounds the entries from float32, and is 0 elsewhere.

    `traffic` sums the sizes of all the changes that have been added in.
    """

    alpha: Array
    products: Array
    errors: Array
    traffic: float


def updated(form: DualForm, known: Known | None, alpha: Array, screen: bool) -> Known:
    """What is known at `alpha`; all of it in float64, unless it may be screened."""
    if (
        known is not None
        and np.array_equal(known.alpha, alpha)
        # Along a path, the rough entries were proven harmless at another lam.
        and (not known.errors.any() or (screen and not len(_doubtful(form, known))))
    ):
        return known
    start, change = _starting_point(known, alpha)
    traffic = start.traffic + float(np.abs(change).sum())
    found = Known(alpha.copy(), start.products.copy(), start.errors.copy(), traffic)
    was_rough, is_rough = start.errors > 0, np.zeros(len(alpha), bool)
    if screen and start is known:
        is_rough = was_rough & (alpha == 0)
    elif screen and _is_worth_screening(form, alpha):
        is_rough = alpha == 0
    if is_rough.any() and not _add_roughly(form, found, change, is_rough):
        is_rough[:] = False
    if not (is_rough | was_rough).any():
        found.products[:] += own_product(form.points, form.columns(change)).ravel()
        return found
    exact = np.flatnonzero(~(is_rough | was_rough))
    points = form.points.take(exact)
    if start is known:
        found.products[exact] += form.points.combination(change, points)
    else:  # every α that is not zero is among them
        found.products[exact] = own_product(points, alpha[exact])
    _recompute(form, found, np.flatnonzero(was_rough & ~is_rough))
    while is_rough.any() and len(doubtful := _doubtful(form, found)):
        _recompute(form, found, doubtful)
    return found


def _starting_point(known: Known | None, alpha: Array) -> tuple[Known, Array]:
    if known is not None:
        change = alpha - known.alpha
        traffic = known.traffic + np.abs(change).sum()
        is_short = np.count_nonzero(change) < np.count_nonzero(alpha)
        if is_short and traffic < MOST_TRAFFIC * np.abs(alpha).sum():
            return known, change
    zero = np.zeros(len(alpha))
    return Known(zero, zero, zero, 0.0), alpha


def _is_worth_screening(form: DualForm, alpha: Array) -> bool:
    used = np.count_nonzero(alpha)
    saving = (len(alpha) - used) * used * form.points.entry_ns
    return bool(saving > WORTH_SCREENING_NS) and form.groups is not None


def _add_roughly(form: DualForm, found: Known, change: Array, rough: Array) -> bool:
    rows, moved = np.flatnonzero(rough), np.flatnonzero(change)
    if not len(moved):
        return True
    estimate = form.points.take(rows).estimate(form.points.take(moved), change[moved])
    if estimate is not None:
        found.products[rows] += estimate[0]
        found.errors[rows] += estimate[1]
    return estimate is not None


def _recompute(form: DualForm, found: Known, rows: Index) -> None:
    if len(rows):
        targets = form.points.take(rows)
        found.products[rows] = form.points.combination(found.alpha, targets)
        found.errors[rows] = 0.0


def _doubtful(form: DualForm, found: Known) -> Index:
    """The rough terms whose true decision may not match their α."""
    assert isinstance(form.terms, ScalarTerms) and form.groups is not None
    low, high = form.terms.decisions(found.alpha)
    scores = found.products / form.lam
    decisions = scores + form.lift(form.groups.settle(low - scores, high - scores)[1])
    room = np.minimum(decisions - low, high - decisions)
    return np.flatnonzero((found.errors > 0) & ~(room > found.errors / form.lam))
