"""Fitting all of a model's convex problems, and turning their solutions into it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.convex.function import select
from fenchelsvm.duality.lower import Sample
from fenchelsvm.duality.optimality import rounding_level
from fenchelsvm.fit.certificate import Certificate, combined
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.feature_space import FeatureSpace
from fenchelsvm.fit.model import Model, Record
from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.fit.training import Fit, Start, Trainer
from fenchelsvm.kernels.classes import sharing_classes
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.threads import side_by_side
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.losses import Ball
from fenchelsvm.model.multiclass import Simplex
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem

TINY_CLASS = 150


@dataclass(frozen=True, eq=False)
class Outcome:
    """What is kept of one fit. `expansion` is w if that is explicit, else Aᵀα/λ."""

    alpha: Array
    used: Array
    expansion: Array
    offsets: Array
    rho: float
    decisions: Array
    certificate: Certificate
    status: str
    solver: str
    note: str
    lam: float
    squared_norm: float
    steps: int


def is_one_against_one(problem: Problem, data: Data) -> bool:
    binary = isinstance(problem.loss, ScalarLoss) and isinstance(
        problem.operator, Affine
    )
    return binary and data.classes is not None and len(data.classes) > 2


def sample_of(
    problem: Problem, data: Data, geometry: FeatureSpace, pair: tuple[int, int] = (0, 1)
) -> tuple[Sample, Index]:
    """The sample of the whole problem or of one pair of classes, and its rows."""
    rows, y, outputs, scale = np.arange(len(data.y)), data.y, 1, 1.0
    points, task = geometry.points, problem.loss._purpose()
    if is_one_against_one(problem, data):
        rows = np.flatnonzero((y == pair[0]) | (y == pair[1]))
        points, y = points.take(rows), y[rows]
    if task == "multiclass":
        assert data.classes is not None
        outputs = len(data.classes)
    elif task == "classification" and isinstance(problem.operator, Affine):
        y = 2.0 * (y == pair[1]) - 1
    elif task == "regression":
        scale = _target_scale(problem, data)
    given = data.weights[rows], data.group, select(data.parameters, rows)
    return Sample(points, y, *given, outputs, scale, geometry.is_convex, pair), rows


def _target_scale(problem: Problem, data: Data) -> float:
    """The targets' spread, so that tol means the same in any unit."""
    assert isinstance(problem.loss, ScalarLoss)
    size = float(np.abs(data.y).max()) or 1.0
    y = (data.y - data.y[0]) / size
    spread = np.average(
        (y - np.average(y, weights=data.weights)) ** 2, weights=data.weights
    )
    scale = size * float(np.sqrt(spread)) or 1.0
    composite = problem.loss._composite({**select(data.parameters, 0), "y": data.y[0]})
    # Where t is not compared with y, as with a log link, it is not in y's units.
    return scale if "y" in composite.shift.symbols else min(scale, 1.0)


def fit_model(
    trainer: Trainer, data: Data, geometry: FeatureSpace, warm: Model | None
) -> Model:
    problem = trainer.problem
    if is_one_against_one(problem, data):
        return _one_against_one(trainer, data, geometry, warm)
    sample, rows = sample_of(problem, data, geometry)
    by_row = isinstance(problem.operator, Affine)
    start = None
    if warm is not None:
        alpha = warm.alpha[data.rows] if by_row else warm.alpha
        start = Start(alpha, _weights_of(warm, geometry))
    found = _outcome(trainer, trainer.fit(sample, start), geometry, len(rows))
    place = data.spread if by_row else lambda values, fill=0.0: values
    if isinstance(problem.loss, Ball):
        data = replace(data, y=sample.points.diagonal() / 2)
    return _model(
        trainer,
        data,
        [found],
        alpha=place(found.alpha),
        bias=_bias(problem, found.offsets, sample.outputs),
        rho=found.rho,
        support=data.rows[found.used],
        _predictor=geometry.predictor(found.expansion),
        _record=_record(data, place(found.decisions, np.nan), [found]),
    )


def _weights_of(warm: Model, geometry: FeatureSpace) -> Array | None:
    usable = (
        isinstance(warm._predictor, Hyperplane) and geometry.predictor is Hyperplane
    )
    return warm._predictor.w if usable else None  # type: ignore[union-attr]


def _bias(problem: Problem, offsets: Array, outputs: int) -> Any:
    if outputs > 1:
        return offsets if len(offsets) else np.zeros(outputs)
    if isinstance(problem.operator, Affine) or not len(offsets):
        return float(offsets.sum())
    return offsets


def _outcome(trainer: Trainer, fit: Fit, geometry: FeatureSpace, rows: int) -> Outcome:
    form, checked, problem = fit.lowering.form, fit.checked, trainer.problem
    coefficients = fit.lowering.row_coefficients(checked.alpha, rows)
    expansion = checked.weights if geometry.is_explicit else coefficients / form.lam
    offsets, decisions = fit.offsets, fit.decisions
    if geometry.centre is not None and len(offsets):
        offsets = offsets - geometry.centre @ expansion
    free_bias = len(offsets) and not problem._penalties.bias_penalty
    if form.outputs > 1 and free_bias and not isinstance(problem.loss, Simplex):
        offsets, decisions = offsets - offsets.mean(), decisions - offsets.mean()
    status = str(fit.solution.status)
    if fit.certificate.violation <= trainer.monitor.tol:
        status = "optimal" if form.is_convex else "stationary"
    elif status in ("optimal", "stalled"):
        at_rounding = fit.certificate.violation <= 10 * rounding_level(
            form, checked.alpha
        )
        status = "rounding" if at_rounding else "stalled"
    return Outcome(
        fit.alpha,
        np.asarray(coefficients.reshape(rows, -1).any(axis=1)),
        np.asarray(expansion),
        offsets,
        fit.rho,
        decisions,
        fit.certificate,
        status,
        fit.solution.solver,
        fit.solution.note,
        form.lam,
        2 * checked.ridge / form.lam if form.lam else np.nan,
        fit.solution.steps,
    )


def _one_against_one(
    trainer: Trainer, data: Data, geometry: FeatureSpace, warm: Model | None
) -> Model:
    """Column k of α holds each row's multiplier in its contest with class k."""
    assert data.classes is not None
    pairs = list(combinations(range(len(data.classes)), 2))
    geometry = replace(geometry, points=sharing_classes(geometry.points, data.y))
    alpha = np.zeros((len(data.y), len(data.classes)))
    decisions, monitor = np.full(alpha.shape, np.nan), trainer.monitor
    hint = None if warm is None else warm.alpha[data.rows]
    weights = None if warm is None else _weights_of(warm, geometry)

    def contest(number: int) -> tuple[Outcome, Index]:
        sample, rows = sample_of(trainer.problem, data, geometry, pairs[number])
        cells = rows, sum(pairs[number]) - data.y[rows]
        own = None if weights is None else weights[:, number]
        start = None if hint is None else Start(hint[cells], own)
        found = _outcome(trainer, trainer.fit(sample, start), geometry, len(rows))
        alpha[cells], decisions[cells] = found.alpha, found.decisions
        if monitor.bar:
            monitor.bar.parts, monitor.bar.done = len(pairs), monitor.bar.done + 1
        if not geometry.is_explicit:
            found = replace(found, expansion=found.expansion[found.used])
        empty = np.zeros(0)
        light = replace(found, alpha=empty, decisions=empty, used=empty)
        return light, rows[found.used]

    sizes = np.bincount(data.y)
    order = sorted(range(len(pairs)), key=lambda k: -sizes[list(pairs[k])].sum())
    # A few large pairs are better served by all the threads in turn, and threads on
    # tiny ones would only wait for the interpreter.
    is_few = len(pairs) < 10 and len(data.y) > 10_000
    if monitor.detailed or is_few or sizes.max() < TINY_CLASS:
        results = [contest(number) for number in order]
    else:
        results = side_by_side(contest, order)
    found, used = zip(*(results[k] for k in np.argsort(order)), strict=True)
    expansions = [each.expansion for each in found]
    if geometry.is_explicit:
        expansion = np.column_stack(expansions)
    else:
        starts = np.cumsum([0, *map(len, used)])
        entries = np.concatenate(expansions), np.concatenate(used), starts
        expansion = sparse.csc_array(entries, (len(data.y), len(pairs))).tocsr()
    return _model(
        trainer,
        data,
        list(found),
        alpha=data.spread(alpha),
        bias=np.array([each.offsets.sum() for each in found]),
        rho=np.array([each.rho for each in found]),
        support=data.rows[alpha.any(axis=1)],
        _predictor=geometry.predictor(expansion),
        _record=_record(data, data.spread(decisions, np.nan), list(found)),
    )


def _record(data: Data, decisions: Array, found: list[Outcome]) -> Record:
    return Record(
        y=data.spread(data.y),
        weights=data.spread(data.weights),
        group=None if data.group is None else data.spread(data.group),
        decisions=decisions,
        lam=np.array([each.lam for each in found]),
        squared_norm=np.array([each.squared_norm for each in found]),
        steps=tuple(int(each.steps) for each in found),
    )


def _model(trainer: Trainer, data: Data, found: list[Outcome], **fields: Any) -> Model:
    certificate = combined([each.certificate for each in found])
    worst = max(found, key=lambda each: each.certificate.violation)
    telling = max(found, key=lambda each: len(each.solver))
    return Model(
        problem=trainer.problem,
        classes=data.classes,
        n_features=data.X.shape[1],
        feature_names=data.feature_names,
        solver=telling.solver,
        reason=telling.note,
        status=worst.status,
        certificate=certificate,
        history=trainer.monitor.history(certificate, len(data.rows)),
        **fields,
    )
