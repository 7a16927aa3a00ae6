"""The scores Qα/λ that certificates rest on, computed as cheaply as is sound.

Two things save work. If few multipliers have changed since the last time, only those
are added in. And a term with α = 0 has no part in the objectives or the violation as
long as its decision lies where its loss is flat. If a proven bound on the error of
its float32 score shows that, the float64 one would change nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.symmetric import own_product

MOST_TRAFFIC = 100  # changes that sum to this many times Σ|α| may cost two digits
WORTH_SCREENING_NS = 5e6
PROBES = 256
MOST_DOUBTFUL = 0.6  # of the probes; these rows cost float32 and then float64 too


@dataclass(frozen=True, eq=False)
class ScoreCache:
    """Qα at one α. `errors` bounds the entries from float32, and is 0 elsewhere.

    They are proven harmless at `lam` only, which may be NaN. `traffic` sums the sizes
    of all the changes that have been added in.
    """

    alpha: Array
    products: Array
    errors: Array
    traffic: float
    lam: float


class Form(Protocol):
    """What is read here of the `DualForm` that holds the cache."""

    @property
    def points(self) -> Gram: ...
    @property
    def terms(self) -> Any: ...
    @property
    def lam(self) -> float: ...
    @property
    def groups(self) -> Any: ...
    def columns(self, flat: Array) -> Array: ...
    def lift(self, offsets: Array) -> Array: ...


def updated(
    form: Form,
    known: ScoreCache | None,
    alpha: Array,
    screen: bool,
    cached: Gram | None,
) -> ScoreCache:
    """What is known at `alpha`; all of it in float64, unless it may be screened."""
    if (
        known is not None
        and np.array_equal(known.alpha, alpha)
        and (not known.errors.any() or (screen and known.lam == form.lam))
    ):
        return known
    start, change = _starting_point(known, alpha)
    traffic = start.traffic + float(np.abs(change).sum())
    found = ScoreCache(
        alpha.copy(), start.products.copy(), start.errors.copy(), traffic, form.lam
    )
    update = _Update(form, found, cached)
    if start is known and known.errors.any():
        update.add_screened(change, screen)
    elif start is not known and screen and _is_worth_screening(form, alpha):
        update.begin_screened()
    else:
        found.products[:] += own_product(form.points, form.columns(change)).ravel()
    if found.errors.any():
        ends = form.terms.decisions(alpha)
        while len(doubtful := update.doubtful(*ends)):
            update.recompute(doubtful)
    return found


def primed(form: Form, alpha: Array) -> ScoreCache | None:
    """Scores to steer by, which `updated` can build on; None without an error bound."""
    used, idle = np.flatnonzero(alpha), np.flatnonzero(alpha == 0)
    products, errors = np.zeros((2, len(alpha)))
    found = ScoreCache(
        alpha.copy(), products, errors, float(np.abs(alpha).sum()), np.nan
    )
    if not _Update(form, found, None).add_single(alpha, idle):
        return None
    products[used] = own_product(form.points.take(used), alpha[used])
    return found


def _starting_point(known: ScoreCache | None, alpha: Array) -> tuple[ScoreCache, Array]:
    if known is not None:
        change = alpha - known.alpha
        traffic = known.traffic + np.abs(change).sum()
        is_short = np.count_nonzero(change) < np.count_nonzero(alpha)
        if is_short and traffic < MOST_TRAFFIC * np.abs(alpha).sum():
            return known, change
    zero = np.zeros(len(alpha))
    return ScoreCache(zero, zero, zero, 0.0, 0.0), alpha


def _is_worth_screening(form: Form, alpha: Array) -> bool:
    used = np.count_nonzero(alpha)
    saving = (len(alpha) - used) * used * form.points.entry_ns
    return bool(saving > WORTH_SCREENING_NS) and form.groups is not None


@dataclass(frozen=True)
class _Update:
    """Fills `found` in place. `cached` are the form's points, with rows in float32."""

    form: Form
    found: ScoreCache
    cached: Gram | None

    def begin_screened(self) -> None:
        """A few probes show whether the bound is tight enough to be worth having."""
        points, alpha, products = (
            self.form.points,
            self.found.alpha,
            self.found.products,
        )
        used, idle = np.flatnonzero(alpha), np.flatnonzero(alpha == 0)
        every = slice(None, None, len(idle) // PROBES + 1)
        probes, rest = idle[every], np.delete(idle, every)
        if not self.add_single(alpha, probes):
            products[:] = own_product(points, alpha)
            return
        products[used] = own_product(points.take(used), alpha[used])
        low, high = self.form.terms.decisions(alpha)
        low[rest], high[rest] = -np.inf, np.inf  # without scores, no say in the bias
        is_tight = len(self.doubtful(low, high)) <= MOST_DOUBTFUL * len(probes)
        if not (is_tight and self.add_single(alpha, rest)):
            self.recompute(idle)

    def add_screened(self, change: Array, screen: bool) -> None:
        points, found = self.form.points, self.found
        was_single = found.errors > 0
        exact = np.flatnonzero(~was_single)
        found.products[exact] += points.combination(change, points.take(exact))
        is_single = was_single & (found.alpha == 0) & screen
        if not self.add_single(change, np.flatnonzero(is_single)):
            is_single[:] = False
        self.recompute(np.flatnonzero(was_single & ~is_single))

    def add_single(self, change: Array, rows: Index) -> bool:
        moved = np.flatnonzero(change)
        if not (len(moved) and len(rows)):
            return True
        for points in filter(None, (self.cached, self.form.points)):
            if found := points.take(rows).estimate(points.take(moved), change[moved]):
                self.found.products[rows] += found[0]
                self.found.errors[rows] += found[1]
                return True
        return False

    def recompute(self, rows: Index) -> None:
        if len(rows):
            points, found = self.form.points, self.found
            found.products[rows] = points.combination(found.alpha, points.take(rows))
            found.errors[rows] = 0.0

    def doubtful(self, low: Array, high: Array) -> Index:
        """The float32 terms whose true decision may lie outside [low, high]."""
        form, errors = self.form, self.found.errors
        scores = self.found.products / form.lam
        offsets = form.groups.settle(low - scores, high - scores)[1]
        decisions = scores + form.lift(offsets)
        room = np.minimum(decisions - low, high - decisions)
        return np.flatnonzero((errors > 0) & ~(room > errors / form.lam))
