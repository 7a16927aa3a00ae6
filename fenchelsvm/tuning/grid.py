"""`fenchelsvm.grid`: cross-validate every combination of some values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from fenchelsvm.fit.checks import check_positive
from fenchelsvm.fit.dask_arrays import computed
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.solve import warn_if_short
from fenchelsvm.kernels.cluster import checked_client
from fenchelsvm.kernels.threads import using_threads
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.newton.space import OutOfTimeError
from fenchelsvm.tuning.folds import data_for
from fenchelsvm.tuning.lattice import Cell, cells_of
from fenchelsvm.tuning.losses import compares_with_target
from fenchelsvm.tuning.result import Journal, Trial, Tuning, refitted
from fenchelsvm.tuning.scoring import scoring_of
from fenchelsvm.tuning.splits import splits_of
from fenchelsvm.tuning.spreading import cluster_of
from fenchelsvm.tuning.sweep import Sweep
from fenchelsvm.tuning.tunable import check_supervised
from fenchelsvm.tuning.tune import deadline_after


def grid(
    problem: Problem,
    X: Any,
    y: Any,
    params: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    cv: Any = 5,
    *,
    sample_weight: Any = None,
    group: Any = None,
    groups: Any = None,
    scoring: Any = None,
    time_limit: float | None = None,
    tol: float = 1e-6,
    fold_tol: float = 3e-2,
    n_jobs: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> Tuning:
    """Cross-validate each combination of values, and train on all rows with the best.

    Args:
        params: a list of values for each name, or a list of such dicts. The names are
            those of the problem's numbers, such as "lam" or "degree", and "kernel",
            "loss" and "regularizer", whose values are parts.
        scoring: a loss, which is minimised; or a scikit-learn scorer or its name,
            which is maximised. By default accuracy, or in regression `Squared()`.
        fold_tol: the `tol` of the folds' fits. The default moves a score by a small
            part of its standard error.

    The other arguments are those of `tune`.
    """
    deadline = deadline_after(time_limit, tol)
    check_positive(fold_tol, "fold_tol")
    client = client if client is None else checked_client(client)
    X, y, sample_weight, group, groups = (
        computed(each, client) for each in (X, y, sample_weight, group, groups)
    )
    data = Data.checked(problem, X, y, sample_weight, group)
    check_supervised(problem)
    cells, splits = cells_of(problem, params), splits_of(data, y, cv, groups)
    measure = scoring_of(scoring, problem, data)
    if problem.loss._purpose() == "regression" and not measure.higher_is_better:
        _check_units(problem, cells, data)
    with using_threads(n_jobs), closing(Journal(progress, len(cells))) as journal:
        by_vote = isinstance(problem.operator, Affine) and measure.higher_is_better
        sweep = Sweep(data, splits, cells, measure, by_vote, fold_tol, journal)
        with suppress(OutOfTimeError), cluster_of(client, data, splits) as cluster:
            sweep.run(deadline, cluster)
        journal.close()
        trials = {cell: sweep.trials[cell] for cell in cells if cell in sweep.trials}
        best, notes = _best(cells, trials, sweep)
        model = refitted(best.problem, data_for(best.problem, data), tol, progress)
    warn_if_short(model, tol)
    return Tuning(
        model=model,
        params=best.params,
        score=trials[best].score if best in trials else math.nan,
        metric=measure.name,
        history=tuple(trials.values()),
        status="finished" if len(trials) == len(cells) else "time_limit",
        notes=notes,
    )


def _check_units(problem: Problem, cells: list[Cell], data: Data) -> None:
    """A loss judges decisions, so those of all settings must mean the same."""
    own: Any = problem.loss
    others: list[Any] = [cell.problem.loss for cell in cells if "loss" in cell.params]
    for loss in dict.fromkeys(others):
        if compares_with_target(loss, data) != compares_with_target(own, data):
            raise ValueError(
                f"the decisions of {loss!r} and {own!r} are in different units, so one "
                "loss cannot judge both; pass a score of the predictions, such as "
                "scoring='neg_mean_squared_error'"
            )


def _best(
    cells: list[Cell], trials: dict[Cell, Trial], sweep: Sweep
) -> tuple[Cell, tuple[str, ...]]:
    """Of equal scores the first wins."""
    sign, notes = -1 if sweep.scoring.higher_is_better else 1, []
    judged = [cell for cell, trial in trials.items() if not math.isnan(trial.score)]
    if len(trials) < len(cells):
        notes.append(
            f"The time limit came after {len(trials)} of {len(cells)} settings."
        )
    elif not judged:
        raise next(iter(sweep.failures.values()), None) or ValueError(
            f"{sweep.scoring.name} is NaN for every setting; choose another score"
        )
    for cell in filter(sweep.failures.__contains__, cells):
        notes.append(f"{cell.params} has no score: {sweep.failures[cell]}")
    best = min(judged, key=lambda cell: sign * trials[cell].score, default=cells[0])
    return best, tuple(notes)
