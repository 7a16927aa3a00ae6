"""A dual form on a sample of its points, whose solution is a start for the whole."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fenchelsvm.duality.existence import check_equalities
from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.multiclass import RowTerms
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.errors import NoSolutionError
from fenchelsvm.kernels.matrices import Index


def sampled(
    form: DualForm, share: float, ridge: float
) -> tuple[DualForm, Index] | None:
    """The form on a `share` of its points, with λ times `ridge`; and their rows.

    None if the terms cannot be divided, or the sample cannot meet the equalities.
    """
    terms, count = form.terms, len(form.points)
    if not isinstance(terms, ScalarTerms | RowTerms):
        return None
    rows = np.sort(np.random.default_rng(0).permutation(count)[: int(share * count)])
    sample = replace(
        form,
        lam=form.lam * ridge,
        points=form.points.take(rows),
        terms=terms.take(rows),
        E=form.E[rows],
        h=form.h * share,
        losses=None,
    )
    try:
        check_equalities(sample)
    except NoSolutionError:
        return None
    return sample, rows
