"""`fenchelsvm.tune`: choose parameters by the gradient of the cross-validation loss."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from numbers import Integral, Real
from time import monotonic
from typing import Any, Literal

import numpy as np

from fenchelsvm.fit.assemble import _target_scale
from fenchelsvm.fit.checks import check_positive
from fenchelsvm.fit.dask_arrays import computed
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.parameters import CLASS_WEIGHT
from fenchelsvm.fit.solve import warn_if_short
from fenchelsvm.kernels.cluster import checked_client
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.threads import using_threads
from fenchelsvm.model.loss import BaseLoss
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.newton.space import OutOfTimeError
from fenchelsvm.tuning import losses, tunable
from fenchelsvm.tuning.axes import Space, with_bounds, with_start
from fenchelsvm.tuning.defaults import default_axes
from fenchelsvm.tuning.descent import Descent
from fenchelsvm.tuning.folds import data_for
from fenchelsvm.tuning.objective import CrossValidation, Setting, applied
from fenchelsvm.tuning.result import Journal, Tuning, refitted
from fenchelsvm.tuning.scan import scanned_start
from fenchelsvm.tuning.splits import splits_of
from fenchelsvm.tuning.spreading import cluster_of

MIN_GAIN = 0.03
FOLD_TOL, FINEST_FOLD_TOL = 3e-3, 1e-9
_WIDTH = "loss", "delta"


def tune(
    problem: Problem,
    X: Any,
    y: Any,
    params: Sequence[str] | None = None,
    cv: Any = 5,
    *,
    sample_weight: Any = None,
    group: Any = None,
    groups: Any = None,
    validation: BaseLoss | None = None,
    refit: Literal["declared", "smoothed"] | None = None,
    start: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    min_gain: float = MIN_GAIN,
    max_evaluations: int = 100,
    time_limit: float | None = None,
    tol: float = 1e-6,
    n_jobs: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> Tuning:
    """Tune continuous parameters of `problem`, and train it on all rows with the best.

    Args:
        params: names such as "lam", "gamma", "gamma_per_feature", "eps", "nu",
            "class_weight", or those in a formula. By default each lam and gamma.
        cv: a number of shuffled folds, which are stratified in classification; a
            scikit-learn splitter; or a list of (training rows, held-out rows).
        sample_weight, group: as in `solve`. Weights count in the validation too.
        groups: rows with one label here stay on one side of each fold.
        validation: the loss on held-out rows. By default the squared error in
            regression and a smoothed hinge in classification.
        refit: a loss with kinks is tuned as a smoothed twin. This says which of the
            two the model gets: by default the declared one, unless "delta" is tuned.
        start: {name: value}, in place of values that are taken from the data.
        bounds: {name: (low, high)}.
        min_gain: the search ends when its steps gain less than this many standard
            errors of the validation loss. With 0 it runs to a stationary point.
        max_evaluations: of the cross-validation loss.
        time_limit: seconds, after which the best setting so far is refitted.
        tol, n_jobs, progress: as in `solve`; `tol` is for the final model.
        client: a `dask.distributed.Client`, whose workers then run the folds.
    """
    _check_options(refit, min_gain, max_evaluations)
    deadline = deadline_after(time_limit, tol)
    client = client if client is None else checked_client(client)
    X, y, sample_weight, group, groups = (
        computed(each, client) for each in (X, y, sample_weight, group, groups)
    )
    data = Data.checked(problem, X, y, sample_weight, group)
    tunable.check_supervised(problem)
    tunable.check_differentiable(problem, data)
    splits = splits_of(data, y, cv, groups)
    with using_threads(n_jobs), closing(Journal(progress)) as journal:
        regression = problem.loss._purpose() == "regression"
        scale = _target_scale(problem, data) if regression else 1.0
        twin = problem.replace(loss=losses.smooth_twin(problem.loss, data, scale))
        judge = losses.smooth_twin(_validation(validation, problem, data), data, scale)
        slots, data = tunable.chosen_slots(twin, data, params), data_for(twin, data)
        axes = with_bounds(default_axes(slots, twin, data, scale), bounds)
        own, space = Space(axes), Space(with_start(axes, start, bounds))
        fold_tol = max(FOLD_TOL * min(min_gain / MIN_GAIN, 1), FINEST_FOLD_TOL)
        with cluster_of(client, data, splits) as cluster:
            descent = Descent(
                CrossValidation(twin, data, splits, judge, fold_tol, deadline, cluster),
                space,
                min_gain,
                max_evaluations,
                lambda setting, loss: journal.add(_named(setting, space, data), loss),
            )
            x, status = _search(descent, own, bool(start))
        journal.close()
        setting = space.setting(x)
        final, weighted = applied(setting, twin, data)
        is_twin = twin.loss != problem.loss
        if is_twin and (refit == "declared" or (not refit and _WIDTH not in setting)):
            final = final.replace(loss=final.loss.loss)  # type: ignore[attr-defined]
        model = refitted(final, data_for(final, weighted), tol, progress)
    warn_if_short(model, tol)
    notes = (*_twin_note(problem, twin, final), *_end_notes(descent, x, status))
    for note in notes:
        logging.getLogger("fenchelsvm").info(note)
    return Tuning(
        model=model,
        params=_named(setting, space, data),
        score=descent.best.loss.value if descent.best else math.nan,
        metric=repr(judge),
        history=tuple(journal.trials),
        status=status,
        notes=notes,
    )


def deadline_after(time_limit: float | None, tol: float) -> float:
    check_positive(tol, "tol")
    if time_limit is None:
        return math.inf
    check_positive(time_limit, "time_limit")
    return monotonic() + time_limit


def _check_options(refit: Any, min_gain: Any, max_evaluations: Any) -> None:
    if refit not in (None, "declared", "smoothed"):
        raise ValueError(f"refit must be 'declared' or 'smoothed'; got {refit!r}")
    if not (isinstance(min_gain, Real) and float(min_gain) >= 0):
        raise ValueError(f"min_gain must be a number, 0 or more; got {min_gain!r}")
    if not (isinstance(max_evaluations, Integral) and int(max_evaluations) > 0):
        raise ValueError(
            f"max_evaluations must be a positive whole number; got {max_evaluations!r}"
        )


def _validation(given: Any, problem: Problem, data: Data) -> BaseLoss:
    given = losses.default_validation(problem.loss, data) if given is None else given
    return losses.checked_validation(given, problem.loss, data, "validation")


def _search(descent: Descent, own: Space, has_start: bool) -> tuple[Array, str]:
    """A user's start from which nothing is gained may be flat, so ours follows it."""
    x, status = descent.space.start, "finished"
    try:
        if not (has_start and descent.run(x)) and not descent.is_spent:
            x = scanned_start(descent.validation, own)
            descent.run(x)
        status = "max_evaluations" if descent.is_spent else status
    except OutOfTimeError:
        status = "time_limit"
    return (descent.best.x if descent.best else x), status


def _named(setting: Setting, space: Space, data: Data) -> dict[str, Any]:
    params = {axis.slot.name: setting[axis.slot.path] for axis in space.axes}
    if (CLASS_WEIGHT,) in setting and data.classes is not None:
        factors = setting[CLASS_WEIGHT,].tolist()
        params[CLASS_WEIGHT] = dict(zip(data.classes.tolist(), factors, strict=True))
    return params


def _twin_note(problem: Problem, twin: Problem, final: Problem) -> Iterator[str]:
    if twin.loss != problem.loss:
        smoothed = type(final.loss) is type(twin.loss)
        used, other = ("smoothed", "declared") if smoothed else ("declared", "smoothed")
        yield (
            f"{problem.loss!r} has a kink, so its smoothed twin {twin.loss!r} was "
            f"tuned. The model has the {used} loss; refit={other!r} gives the other."
        )


def _end_notes(descent: Descent, x: Array, status: str) -> Iterator[str]:
    space = descent.space
    if descent.best is None:
        yield "The time limit came before any setting was judged; this is the start."
    elif status != "finished":
        yield f"The search ended at its {status}; this is the best setting so far."
    elif not descent.best.gradient.any():
        yield (
            "The validation loss is flat here, so nothing was learnt. The model may be "
            "a constant, as when eps exceeds the spread of the targets."
        )
    at_end = np.split((x <= space.low) | (x >= space.high), np.cumsum(space.sizes)[:-1])
    for axis, ends in zip(space.axes, at_end, strict=True):
        if ends.all():
            yield f"{axis.slot.name} ended at a bound; bounds= can move that."
