"""One against one on small classes: many pairs are lowered and certified as one form.

For so few rows a fit of each pair would spend its time in the interpreter. A batch that
does not pass the certificate is left to the fits of single pairs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality.bounds import ROUNDING
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.lower import lower
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.fit.certificate import Certificate, certify
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.feature_space import FeatureSpace, plain_sample
from fenchelsvm.fit.training import Trainer
from fenchelsvm.kernels.block_diagonal import BlockDiagonalPoints
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.solvers.smo.batch import solve_batch

LARGEST_CLASS = 300
GROUP_ROWS, GROUP_CLASSES = 1024, 64  # a batch pairs two groups of classes
AIM = 0.7  # of tol


@dataclass(frozen=True, eq=False)
class Batch:
    """`alpha` and `decisions` belong in `cells`, and the other arrays to the pairs."""

    cells: tuple[Index, Index]
    alpha: Array
    decisions: Array
    bias: Array
    squared_norm: Array
    steps: Index
    lam: float
    certificate: Certificate


def batches(trainer: Trainer, sizes: Index, geometry: FeatureSpace) -> Iterator[Index]:
    """The numbers of the pairs in each batch; none if the fit must see single pairs."""
    monitor, dual = trainer.monitor, trainer.dual
    is_plain = type(trainer) is Trainer and trainer.solver.name == "auto"
    is_watched = monitor.detailed or monitor.max_steps < np.inf
    is_one_loss = len(dual.multipliers) == 1 and not (dual.costs or dual.coupled)
    is_apt = is_one_loss and geometry.is_convex and not geometry.is_explicit
    if is_plain and is_apt and not is_watched and sizes.max() <= LARGEST_CLASS:
        group = np.cumsum(np.maximum(sizes, GROUP_ROWS / GROUP_CLASSES)) // GROUP_ROWS
        first, second = np.triu_indices(len(sizes), 1)
        keys = group[first] * len(sizes) + group[second]
        order = np.argsort(keys, kind="stable")
        yield from np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def fit_batch(
    trainer: Trainer, data: Data, geometry: FeatureSpace, first: Index, second: Index
) -> Batch | None:
    """Class second[p] is trained against first[p]."""
    sizes, by_class = np.bincount(data.y), np.argsort(data.y, kind="stable")
    classes = np.column_stack([first, second]).ravel()
    ends = np.cumsum(sizes[classes])
    shifts = np.cumsum(sizes)[classes] - ends
    rows = by_class[np.arange(ends[-1]) + shifts.repeat(sizes[classes])]
    side = np.arange(len(classes)).repeat(sizes[classes])
    starts, owner = np.append(0, ends[1::2]), side // 2
    is_used = np.isin(data.y, classes)
    used = geometry.points.take(np.flatnonzero(is_used))
    points = BlockDiagonalPoints(used.block(used), np.cumsum(is_used)[rows] - 1, owner)
    sample = replace(plain_sample(data).take(rows, points), y=2.0 * (side % 2) - 1)
    form = lower(trainer.dual, sample).form
    terms, tol = form.terms, trainer.monitor.tol
    if (
        not isinstance(terms, ScalarTerms)
        or len(form.h) != 1
        or form.points is not points
    ):
        return None
    if (
        terms.is_curved
        or terms.has_constraints
        or terms.project(np.zeros(len(rows))).any()
    ):
        return None
    alpha, steps = solve_batch(
        points.K, points.rows, starts, terms, form.lam, AIM * tol
    )
    scores, (low, high) = form.scores(alpha), terms.decisions(alpha)
    top = np.maximum.reduceat(low - scores, starts[:-1])
    bias = (top + np.minimum.reduceat(high - scores, starts[:-1])) / 2
    if not np.isfinite(bias).all():
        return None
    if (certificate := _certified(form, alpha, bias[owner], starts[:-1], tol)) is None:
        return None
    squares = np.add.reduceat(alpha * scores, starts[:-1]).clip(0) / form.lam
    cells = rows, classes[side ^ 1]
    return Batch(
        cells, alpha, scores + bias[owner], bias, squares, steps, form.lam, certificate
    )


def _certified(
    form: DualForm, alpha: Array, bias: Array, starts: Index, tol: float
) -> Certificate | None:
    """Where α meets the equalities, the form at fixed biases has the same bounds."""
    terms, losses = form.terms, form.losses
    assert isinstance(terms, ScalarTerms) and losses is not None
    fixed = replace(
        form,
        terms=terms.tilted(bias),
        E=form.E[:, :0],
        h=form.h[:0],
        losses=lambda t, slack: losses(t + bias, slack),
    )
    fixed.remember(form.remembered())
    checked = assess(fixed, Solution(alpha))
    certificate, half = certify(checked, tol), alpha * checked.scores / 2
    parts = losses(checked.scores + bias, np.inf) + half, -terms.values(alpha) - half
    primal, dual, total, size = np.add.reduceat(
        [*parts, alpha, abs(alpha)], starts, axis=1
    )
    is_met = (abs(total) <= 16 * ROUNDING * size) & (primal - dual <= tol**0.5 * dual)
    if not (certificate.meets(tol) and is_met.all()):
        return None
    left = float(np.abs(bias[starts] * total).sum())
    return replace(
        certificate, dual=certificate.dual - left, gap=certificate.gap + left
    )
