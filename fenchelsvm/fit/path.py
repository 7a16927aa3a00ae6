"""`fenchelsvm.path`: one model for each value of lam, each started from the last."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from fenchelsvm.errors import ConvergenceWarning
from fenchelsvm.fit.assemble import fit_model
from fenchelsvm.fit.batched_path import BatchedPath
from fenchelsvm.fit.checks import check_positive
from fenchelsvm.fit.continuation import PathState, PathTrainer
from fenchelsvm.fit.defaults import with_defaults
from fenchelsvm.fit.empty_columns import space_in_use
from fenchelsvm.fit.feature_space import feature_space_of
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.monitor import Monitor, Step
from fenchelsvm.fit.parameters import Slot, called, slots_of, with_changes
from fenchelsvm.fit.path_values import default_values
from fenchelsvm.fit.solve import checked_data, shortfall
from fenchelsvm.fit.training import FormKey, Trainer
from fenchelsvm.kernels.device import takes_device
from fenchelsvm.kernels.threads import using_threads
from fenchelsvm.model.formulas import Radial
from fenchelsvm.model.minimize import Minimization
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import L2
from fenchelsvm.solvers.registry import find


@takes_device
def path(
    problem: Problem,
    X: Any,
    y: Any = None,
    lams: Iterable[float] | None = None,
    sample_weight: Any = None,
    group: Any = None,
    *,
    data: Any = None,
    param: str = "lam",
    n_lams: int = 100,
    solver: Any = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    max_steps: int | None = None,
    warm_start: Model | None = None,
    n_jobs: int | None = None,
    device: str | None = None,
    progress: bool | None = None,
    history: bool = False,
    callback: Callable[[Step], Any] | None = None,
    client: Any = None,
) -> list[Model]:
    """Train `problem` at each value in `lams`, for less than separate fits cost.

    Returns the models in the order of `lams`, each with its own `.problem` and
    certificate. They are fitted from the largest value down.

    Args:
        lams: the values that replace the regularizer's `lam`. Where that is a
            vector, as in a weighted `L1`, they multiply it. By default there are
            `n_lams`, falling from the value at which w leaves zero.
        param: which `lam` varies if there are several, such as "l1__lam".

    The other arguments are those of `solve`. Limits and the callback apply to each
    fit on its own, and `warm_start` to the first.
    """
    values, chosen = [] if lams is None else _checked_values(lams), find(solver)
    if not isinstance(n_lams, Integral) or n_lams < 1:
        raise ValueError(f"n_lams must be a positive whole number, not {n_lams!r}")
    monitor = Monitor.checked(tol, time_limit, max_steps, history, callback, progress)
    data = checked_data(problem, X, y, sample_weight, group, client, warm_start, data)
    problem = with_defaults(problem, data)
    slot = _varying(problem, param)
    models: dict[float, Model] = {}
    states: dict[FormKey, PathState] = {}
    with closing(monitor), using_threads(n_jobs):
        # With several functions, Q itself changes with each ridge.
        space = (
            None if isinstance(problem, Minimization) else space_in_use(problem, data)
        )
        # A bisection over lam is no part of what the user watches.
        quiet = Monitor.checked(tol, time_limit, max_steps, False, None, False)

        def trial(lam: float) -> Model:
            quiet.begin(0, 1)
            trainer = Trainer(_at(problem, slot, lam), chosen, quiet)
            return fit_model(trainer, data, space, None)

        if not values:
            is_ridge = isinstance(slot.owner, L2 | Radial)
            points = (space or feature_space_of(problem, data)).points
            values = default_values(None if is_ridge else trial, points, data, n_lams)
        descending = sorted(set(values), reverse=True)

        def trainer_at(lam: float) -> Trainer:
            parts = _at(problem, slot, lam), chosen, monitor
            return PathTrainer(*parts, states) if space else Trainer(*parts)

        last, problem_at = trainer_at(descending[-1]), partial(_at, problem, slot)
        batched = space and BatchedPath.of(last, problem_at, descending, data, space)
        while left := descending[len(models) :]:
            monitor.begin(len(models), len(descending))
            if found := batched and batched.advance(left, warm_start):
                states.clear()
            else:
                found = [fit_model(trainer_at(left[0]), data, space, warm_start)]
            models.update(zip(left, found, strict=False))
            warm_start = found[-1]
    _warn_if_short(models, tol)
    return [models[lam] for lam in values]


def _checked_values(lams: Any) -> list[float]:
    if isinstance(lams, str) or not np.iterable(lams) or not (values := list(lams)):
        raise ValueError(
            "lams must hold at least one value, such as numpy.geomspace(10, 0.01, 20)"
        )
    for value in values:
        check_positive(value, "each of lams")
    if np.inf in values:
        raise ValueError("each of lams must be finite")
    return [float(value) for value in values]


def _varying(problem: Problem, param: str) -> Slot:
    slots = [
        slot
        for slot in slots_of(problem)
        if slot.role == "regularizer" and slot.symbol == "lam"
    ]
    if len(found := called(slots, param)) == 1:
        return found[0]
    if not slots:
        raise ValueError(
            f"{getattr(problem, 'regularizer', problem)!r} has no lam; add L2(lam)"
        )
    names = ", ".join(repr(slot.full_name) for slot in slots)
    fault = "is ambiguous" if found else "is no lam of the regularizer"
    raise ValueError(f"param={param!r} {fault}; choose from: {names}")


def _at(problem: Problem, slot: Slot, lam: float) -> Problem:
    value = lam * np.array(slot.value) if np.ndim(slot.value) else lam
    return with_changes(problem, {slot.path: value})


def _warn_if_short(models: dict[float, Model], tol: float) -> None:
    short = [
        f"at lam = {lam:g}, {message}"
        for lam, model in models.items()
        if (message := shortfall(model.status, model.certificate.violation, tol))
    ]
    if short:
        count = f"{len(short)} of {len(models)} fits fell short; "
        warnings.warn(count + short[0], ConvergenceWarning, stacklevel=4)
