"""A smooth loss on a cluster's explicit features, with no table of terms here."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.lower import lower
from fenchelsvm.duality.rule import derive
from fenchelsvm.duality.stop import Stop
from fenchelsvm.fit.bias_bound import longest_square
from fenchelsvm.fit.certificate import Certificate
from fenchelsvm.fit.feature_space import FeatureSpace
from fenchelsvm.fit.outcome import Outcome
from fenchelsvm.fit.training import Start, Trainer
from fenchelsvm.kernels.cluster_rows import ClusterBlocks
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.resources import resources
from fenchelsvm.kernels.streamed import InBasis
from fenchelsvm.model.binding import Sample
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.linear.gram_samples import sampled_rows
from fenchelsvm.solvers.linear.plans import ROWS_PER_COLUMN
from fenchelsvm.solvers.linear.quasi_newton import QuasiNewton
from fenchelsvm.solvers.linear.sharded import Checked, Shard, ShardedQuasiNewton
from fenchelsvm.solvers.linear.smooth import SmoothLosses

NUMBERS_PER_ROW = 50  # that the caller holds otherwise
PILOT_SHARE, MOST_SHARE = 0.02, 0.25  # of the rows
PILOT_TOL, PILOT_STEPS = 0.1, 15
FIRST_LIFE = 8  # steps; later pilots are kept longer, so there are few
ON_WORKERS = "the loss is smooth, so the workers keep the state of their rows"


def fit_sharded(
    trainer: Trainer, sample: Sample, space: FeatureSpace, start: Start | None
) -> Outcome | None:
    """None if the problem is of another kind, is small, or stalls."""
    features, monitor, count = sample.points, trainer.monitor, len(sample.y)
    blocks = features.base if isinstance(features, InBasis) else features
    if not (isinstance(blocks, ClusterBlocks) and type(trainer) is Trainer):
        return None
    is_by_row = type(trainer.problem.operator) is Affine and len(sample.inputs) == 1
    if not (is_by_row and trainer.is_plain):  # or no row could be lowered on its own
        return None
    assert isinstance(features, InBasis | ClusterBlocks)
    size = max(PILOT_SHARE * count, 4 * ROWS_PER_COLUMN * features.width)
    is_large = NUMBERS_PER_ROW * count * sample.outputs > resources().stored_entries
    if not is_large or size > MOST_SHARE * count:
        return None
    pilot = _pilot(trainer, sample, int(size))
    form = lower(trainer.dual, pilot).form
    if form.points is not pilot.points or len(form) != len(pilot.y) * form.outputs:
        return None
    if not (form.lam > 0 and (losses := SmoothLosses.of(form))):
        return None
    rough = Stop(PILOT_TOL, monitor.deadline, PILOT_STEPS)
    first = QuasiNewton(losses, rough, None).run()
    if start is not None and start.weights is not None:
        first = Solution(first.alpha, first.offsets, start.weights)

    judge = partial(_certificate, form.lam)

    def watch(seen: Any) -> bool:
        return monitor._watch(replace(seen, active=count), judge)

    limits = monitor.deadline, monitor.max_steps, monitor.detailed
    stop, cuts = Stop(monitor.tol, *limits, watch), pairwise(blocks.starts)
    shards = [_shard(trainer.problem, sample, *ends) for ends in cuts]
    steps = 0
    while True:
        given = stop.after(steps), first, max(FIRST_LIFE, steps)
        method = ShardedQuasiNewton(losses, features, shards, *given)
        status, steps = method.solve(), steps + method.steps
        if not method.is_outgrown:
            break
        pilot = _pilot(trainer, sample, int(size), method.curvatures())
        losses = SmoothLosses(lower(trainer.dual, pilot).form)
        first = Solution(first.alpha, method.x[method.cut :], method.x[: method.cut])
    found = method.checked()
    monitor.count(steps)
    if (certificate := judge(found)).meets(monitor.tol):
        status = "optimal"
    elif status in ("optimal", "stalled"):
        return None
    bound = math.inf if len(found.b) else 0.0
    alpha, decisions = map(form.columns, method.gathered(found))
    if len(found.b) == 1 and status == "optimal":
        reach = longest_square(trainer.problem.primal, features) ** 0.5
        reach += 0.0 if space.centre is None else float(np.linalg.norm(space.centre))
        bound = method.bias_spread(found) + certificate.distance * reach
    return Outcome(
        replace(certificate, bias_distance=float(bound)),
        *(status, "linear", ON_WORKERS),
        lam=form.lam,
        squared_norm=float(found.w @ found.w),
        steps=steps,
        alpha=alpha,
        used=alpha.reshape(count, -1).any(axis=1),
        expansion=form.columns(found.w),
        offsets=found.b,
        decisions=decisions,
    )


def _pilot(
    trainer: Trainer, sample: Sample, size: int, curvatures: Array | None = None
) -> Sample:
    """Rows drawn by weight, and as many from each class, that stand for all.

    Half of them are drawn by their `curvatures`, if those are known.
    """
    chances = sample.weights
    if trainer.problem.primal.task in ("classification", "multiclass"):
        labels = (sample.y - sample.y.min()).astype(np.intp)
        chances = chances / np.bincount(labels, chances)[labels]
    if curvatures is not None and 0 < (total := curvatures.sum()) < math.inf:
        chances = chances / chances.sum() + curvatures / total
    factors = sampled_rows(chances, size)
    rows = np.flatnonzero(factors)
    pilot = sample.take(rows, sample.points.take(rows))
    return replace(pilot, weights=pilot.weights * factors[rows])


def _shard(problem: Problem, sample: Sample, start: int, stop: int) -> Shard:
    given = sample.y[start:stop], sample.weights[start:stop], sample.outputs
    return Shard(partial(_lowered, problem, *given), int(stop - start) * sample.outputs)


def _lowered(problem: Problem, y: Array, weights: Array, outputs: int) -> DualForm:
    """Its features are a stand-in, since each task makes the true ones."""
    X, rows = np.zeros((len(y), 1)), np.arange(len(y))
    given = y, weights, rows, len(y), None, {"X": X}, outputs
    return lower(derive(problem.primal), Sample(MatrixFeatures(X), *given)).form


def _certificate(lam: float, found: Checked) -> Certificate:
    primal, dual = float(found.primal), float(found.dual)
    dual = min(dual, 2 * primal - dual)  # if they cross, the gap shows by how much
    distance = math.sqrt(2 * (primal - dual) / lam)
    return Certificate(primal, dual, primal - dual, float(found.violation), distance)
