"""A start for problems in which most multipliers end at a bound.

From zero, each round takes only a few hundred of them there, and pays for all scores.
A sample of the terms predicts the decisions of the rest, and with them their bounds.
Where many multipliers end free, the guess's errors cost more to undo than it saves.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.sampling import sampled
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.smo.iterate import Iterate
from fenchelsvm.solvers.smo.working_set import BIAS

SHARE = 1 / 8
FEW_FREE = 0.2  # of the terms that have moved
MANY_RESTLESS, LEAD = 2000, 3  # at least, and for each term that has moved
MOST_SHIFTED, BISECTIONS = 0.25, 10  # of the terms, to balance a group


def is_worth_guessing(state: Iterate) -> bool | None:
    """Whether few of the terms that move stay free, while most are still to come.

    None if later rounds may yet show that.
    """
    form = state.paired.form
    assert isinstance(form.terms, ScalarTerms)
    moved = int(np.count_nonzero(state.alpha != state.checked_alpha))
    if state.restless < max(MANY_RESTLESS, LEAD * moved, len(form) / 8):
        return False
    if state.free >= FEW_FREE * moved:
        return None
    is_bounded = np.isfinite(form.terms.upper - form.terms.lower).all()
    return form.is_convex and bool(is_bounded)


def guessed(
    form: DualForm, solve_roughly: Callable[[DualForm], Iterate | None]
) -> Array | None:
    """Multipliers that nearly meet the equalities, or None if the sample fails."""
    found = sampled(form, SHARE, ridge=SHARE)
    if found is None or found[0].groups is None:
        return None
    sample, rows = found
    state = solve_roughly(sample)
    if state is None:
        return None
    offsets = np.linalg.lstsq(state.paired.groups.patterns, state.ends[BIAS])[0]
    points = form.points.single()
    scores = points.take(rows).combination(state.paired.own(state.alpha), points)
    return _balanced(form, scores / sample.lam + form.lift(offsets))


def _balanced(form: DualForm, decisions: Array) -> Array:
    """The multipliers that match the decisions, after each group's bias is adjusted."""
    terms, groups = form.terms, form.groups
    assert isinstance(terms, ScalarTerms) and groups is not None
    alpha = _matching(terms, decisions)
    low, high = terms.decisions(alpha)
    room = np.minimum(decisions - low, high - decisions)
    reach = np.quantile(room, MOST_SHIFTED, method="lower")
    for group in np.flatnonzero(~groups.loose):
        inside = groups.labels == group
        near = np.flatnonzero(inside & (room <= reach))
        total = groups.totals[group] - alpha[inside & (room > reach)].sum()
        some, shift = terms.take(near), 0.0
        for halvings in range(1, BISECTIONS + 1):
            shift += reach / 2**halvings * np.sign(alpha[near].sum() - total)
            alpha[near] = _matching(some, decisions[near] + shift)
    return alpha


def _matching(terms: ScalarTerms, decisions: Array) -> Array:
    zero = np.zeros(len(terms))
    return terms.respond(decisions, zero, zero)[0]
