"""A start for a large smooth problem: the solution on a sample of its points.

The first Newton steps only find out roughly where the losses bend. A quarter of the
points tell that for a sixteenth of the work.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fenchelsvm.errors import NoSolutionError
from fenchelsvm.ir.existence import check_equalities
from fenchelsvm.ir.form import DualForm, Solution
from fenchelsvm.ir.multiclass import RowTerms
from fenchelsvm.ir.scalar import ScalarTerms
from fenchelsvm.ir.stop import Stop

FEW_POINTS = 10_000  # with fewer, a sample says too little about the rest
SHARE = 0.25
RIDGE = 0.4  # of λ; at SHARE, which would keep the balance, the sample overfits
ROUGH, MAX_STEPS = 1.0, 15


def coarse_start(
    form: DualForm, stop: Stop, solve: Callable[[DualForm, Stop, None], Solution]
) -> Solution | None:
    """None if there are few points, or if the sample has no solution."""
    terms, count = form.terms, len(form.points)
    if count <= FEW_POINTS or not isinstance(terms, ScalarTerms | RowTerms):
        return None
    rows = np.sort(np.random.default_rng(0).permutation(count)[: int(SHARE * count)])
    sample = replace(
        form,
        lam=form.lam * RIDGE,
        points=form.points.take(rows),
        terms=terms.take(rows),
        E=form.E[rows],
        h=form.h * SHARE,
        losses=None,
    )
    try:
        check_equalities(sample)
        found = solve(sample, Stop(ROUGH, stop.deadline, MAX_STEPS), None)
    except NoSolutionError:  # the sample has missed a rare class
        return None
    if found.status != "optimal":
        return None
    alpha = np.zeros((count, form.outputs))
    alpha[rows] = found.alpha.reshape(len(rows), -1) / RIDGE
    return Solution(alpha.ravel())
