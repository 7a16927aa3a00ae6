"""One against one in batches: many pairs are lowered and certified as one form.

A fit of each small pair would spend its time in the interpreter. Pairs that do not pass
the certificate here are left to such fits, which start from their multipliers.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.feature_space import FeatureSpace
from fenchelsvm.fit.pair_form import SMALL_PAIR, TIGHTENINGS, Pairs, Solved, Task
from fenchelsvm.fit.training import Trainer
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.threads import side_by_side

LARGEST_PAIR = 3000  # rows; beyond, float32 and shrinking repay the interpreter
SHARED_NS, SHARED_ROWS = 1.5e6, 1024  # of the kernel matrix that several pairs share
LOWERED_TERMS = 2**14  # so many stay in the cache while they are certified


def fit_batches(
    trainer: Trainer, data: Data, space: FeatureSpace, start: Array | None
) -> list[Solved]:
    """Nothing if the fit must see single pairs, or if those may need other solvers."""
    if not _suits(trainer, space):
        return []
    task = Task(trainer, data, space, start)
    keys, terms = _sharing_keys(task), task.sizes[task.classes].sum(axis=1)
    order = keys.argsort(kind="stable")
    order = order[terms[order] <= (SMALL_PAIR if space.is_explicit else LARGEST_PAIR)]
    cuts = _changes(terms[order].cumsum() // LOWERED_TERMS)
    parts = [order[a:b] for a, b in pairwise(cuts) if a < b]
    found = _each(lambda numbers: _fit(task, numbers, keys[numbers]), parts)
    return [each for some in found for each in some]


def _suits(trainer: Trainer, space: FeatureSpace) -> bool:
    monitor, dual, points = trainer.monitor, trainer.dual, space.points
    if type(trainer).run_solver is not Trainer.run_solver or monitor.counts_steps:
        return False
    if trainer.solver.name != "auto" or dual.coupled:
        return False
    losses = sum(not dual.is_bound_on_margin(term) for term in dual.multipliers)
    is_held = type(points) is MatrixFeatures if space.is_explicit else points.may_cache
    return is_held and losses == 1 and len(dual.costs) == len(dual.primal.margins)


def _sharing_keys(task: Task) -> Index:
    """Neighbouring classes form groups, and the pairs between two groups share their
    kernel rows. A large class is a group of its own."""
    shared = min((SHARED_NS / task.space.points.entry_ns) ** 0.5, SHARED_ROWS)
    group = _runs(task.sizes, shared if task.sizes.sum() <= shared else shared / 2)
    return group[task.classes[:, 0]] * len(group) + group[task.classes[:, 1]]


def _fit(task: Task, numbers: Index, keys: Index) -> list[Solved]:
    monitor = task.trainer.monitor
    if monitor.interruption or not (pairs := Pairs(task, numbers)).suit_smo:
        return []
    state, runs = pairs.first_state(), [*pairwise(_changes(keys))]
    steps = np.zeros(len(numbers), np.intp)
    for _ in range(TIGHTENINGS + 1):
        unit = pairs.unit
        steps += np.concatenate(_each(lambda run: pairs.solve(state, *run), runs))
        found, passes = pairs.certified(state, steps)
        if pairs.unit == unit or monitor.interruption:
            break
    monitor.count(int(steps.sum()))
    monitor.advance(int(np.count_nonzero(passes)), len(task.classes))
    if found.certificate or not passes.any():
        return [found]
    own = state[:, passes[pairs.owner]]
    return [found, Pairs(task, numbers[passes]).certified(own, steps[passes])[0]]


def _each(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return side_by_side(function, items) if len(items) > 1 else [*map(function, items)]


def _changes(keys: Index) -> list[int]:
    """Where each run of equal keys begins, and the end."""
    return [0, *((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist(), len(keys)]


def _runs(sizes: Index, most: float) -> Index:
    """A number for each size, which its neighbours share while they sum to `most`."""
    numbers, number, total = [], 0, 0
    for size in sizes.tolist():
        if (total := total + size) > most:
            number, total = number + 1, size
        numbers.append(number)
    return np.array(numbers)
