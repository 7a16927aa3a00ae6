"""Cross-validation by plain fits: it shares no work, and so suits any problem."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from fenchelsvm.convex.evaluation import evaluate
from fenchelsvm.duality.stop import OutOfTimeError
from fenchelsvm.fit.assemble import fit_model
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.monitor import Monitor
from fenchelsvm.fit.training import Trainer
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.threads import side_by_side
from fenchelsvm.model.operators import Design
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.terms import Term
from fenchelsvm.solvers.linear.pair_sums import Pairs
from fenchelsvm.solvers.registry import find
from fenchelsvm.tuning.held_out import HeldOut, Reading
from fenchelsvm.tuning.kinds import decides_by_row
from fenchelsvm.tuning.objective import Evaluation, Setting, Validation, applied
from fenchelsvm.tuning.splits import Split

JUDGED_PAIRS = 100_000  # in each fold


class Refits(Validation):
    """Without a gradient, from a model for each fold."""

    def __call__(self, setting: Setting, with_slopes: bool = False) -> Evaluation:
        runner = self.runner
        problem, data = applied(setting, runner.problem, runner.data)
        folds = self.held_out(problem, data.weights)
        loss = self.judge.of(Reading(problem, runner.data), folds)
        return Evaluation(loss, {}, lambda: folds)

    def held_out(self, problem: Problem, weights: Array) -> list[HeldOut]:
        """For each fold, fit on its training rows and decide on the others."""
        runner, shared = self.runner, (problem, weights, self.judge.terms, self.tol)
        tasks = [partial(_fold, *shared, k, self.starts.get(k)) for k in runner.splits]
        if runner.cluster:
            done = dict(runner.cluster.finished(tasks, runner.deadline))
            found = [done[k] for k in runner.splits]
        else:
            given = runner.data, runner.splits, runner.deadline
            found = side_by_side(lambda task: task(*given), tasks)
        self.starts = {k: model for k, (model, _) in enumerate(found)}
        return [held for _, held in found]


def _fold(
    problem: Problem,
    weights: Array,
    terms: tuple[Term, ...],
    tol: float,
    number: int,
    start: Model | None,
    data: Data,
    splits: dict[int, Split],
    deadline: float,
) -> tuple[Model, HeldOut]:
    split, monitor = splits[number], Monitor(tol, progress=False)
    data, monitor.deadline = split.view(data), deadline
    if monotonic() >= deadline:
        raise OutOfTimeError
    trainer = Trainer(problem, find("auto"), monitor)
    model = fit_model(
        trainer, replace(data, weights=weights).take(split.train), None, start
    )
    if model.status == "time_limit":
        raise OutOfTimeError
    held, declared = data.take(split.held), problem.primal.inputs
    X = held.X[held.rows]
    inputs = {
        name: values[held.rows]
        if name in declared and declared[name].per_row
        else values
        for name, values in held.inputs.items()
    }
    if not decides_by_row(problem):
        return model, _ranked(split.held, model._decisions(X), held)
    losses = [_losses(term, model, X, inputs | {"y": held.y}, held) for term in terms]
    own = tuple(map(np.concatenate, zip(*losses, strict=True)))
    return model, HeldOut(split.held, model._decisions(X, inputs), own_losses=own)


def _ranked(rows: Index, scores: Array, held: Data) -> HeldOut:
    """The held-out pairs; or of very many, the same random ones in each call."""
    pairs = Pairs(held.y, held.group, held.weights)
    first, counts = pairs.partners
    ends, numbers = counts.cumsum(), np.arange(min(pairs.count, JUDGED_PAIRS))
    if pairs.count > JUDGED_PAIRS:
        numbers = np.sort(
            np.random.default_rng(0).integers(pairs.count, size=len(numbers))
        )
    own = ends.searchsorted(numbers, "right")
    above, below = pairs.order[[own, first[own] + ends[own] - 1 - numbers]]
    weights = (
        held.weights[above] * held.weights[below] * max(pairs.count / JUDGED_PAIRS, 1)
    )
    design = Design(np.ones(len(numbers)), weights)
    return HeldOut(rows, scores[above] - scores[below], design)


def _losses(
    term: Term, model: Any, X: Any, inputs: dict[str, Any], held: Data
) -> tuple[Array, Array]:
    """The term's loss on each entry that the held-out rows give it, and the weights."""
    t, y, weights = (
        1.0 if each is None else model._evaluated(each, X, inputs)
        for each in (term.argument, term.target, term.weights)
    )
    own = {
        name: np.asarray(values)[held.rows] if isinstance(values, tuple) else values
        for name, values in term.function._parameters().items()
    }
    values = evaluate(term.function._composite, t, {**own, "y": y})
    weights = np.broadcast_to(weights, values.shape)
    if values.shape[:1] == held.rows.shape:
        weights = (weights.T * held.weights).T
    return values[weights > 0], weights[weights > 0]
