"""`fenchelsvm.tune`: choose parameters by the gradient of the cross-validation loss."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from numbers import Integral, Real
from time import monotonic
from typing import Any, Literal

from fenchelsvm.fit.checks import check_positive
from fenchelsvm.fit.monitor import Monitor
from fenchelsvm.fit.parameters import CLASS_WEIGHT, called
from fenchelsvm.fit.solve import warn_if_short
from fenchelsvm.kernels.cluster import checked_client
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.threads import using_threads
from fenchelsvm.model.loss import BaseLoss
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.newton.space import OutOfTimeError
from fenchelsvm.tuning.axes import Space
from fenchelsvm.tuning.objective import applied
from fenchelsvm.tuning.preparation import Preparation, may_scale
from fenchelsvm.tuning.result import Journal, Tuning
from fenchelsvm.tuning.scoring import CALIBRATED, Scoring, scoring_of
from fenchelsvm.tuning.search import MIN_GAIN, Request, Search
from fenchelsvm.tuning.spreading import cluster_of
from fenchelsvm.tuning.study import Study, gathered
from fenchelsvm.tuning.trials import Trials

CLOSE_CALL = 0.25  # standard errors, within which scaled features are the safer choice
_WIDTH = "loss", "delta"


def tune(
    problem: Problem,
    X: Any,
    y: Any,
    params: Sequence[str] | None = None,
    cv: Any = None,
    *,
    sample_weight: Any = None,
    group: Any = None,
    groups: Any = None,
    data: Any = None,
    class_weight: Any = None,
    scoring: Any = None,
    preprocess: bool | str | None = None,
    validation: BaseLoss | None = None,
    refit: Literal["declared", "smoothed"] | None = None,
    start: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    min_gain: float = MIN_GAIN,
    max_evaluations: int = 100,
    time_limit: float | None = None,
    tol: float = 1e-6,
    random_state: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> Tuning:
    """Tune continuous parameters of `problem`, and train it on all rows with the best.

    The model takes raw rows, and has `predict_proba` or `predict_interval`.

    Args:
        X: numbers, or a table with categories, gaps, dates and text.
        params: names such as "lam", "C", "gamma", "gamma_per_feature",
            "gamma_matrix", "eps", "nu", "class_weight", or those in a formula. By
            default each lam and gamma.
        cv: a number of shuffled folds, which are stratified in classification; a
            scikit-learn splitter; or a list of (training rows, held-out rows). By
            default 5 folds.
        sample_weight, group, data: as in `solve`. They follow their rows through the
            folds, and weights count in the validation too.
        groups: rows with one label here stay on one side of each fold.
        class_weight: "balanced", or a factor by label. By default the classes are
            balanced if one of two is rare; {} leaves them as they are.
        scoring: a scikit-learn scorer or its name, by which the setting is chosen,
            and with it the threshold between two classes.
        preprocess: False takes X as it is; "standard", "minmax", "maxabs" or "none"
            names the scaling. By default validation decides whether to scale.
        validation: the loss on held-out rows, whose gradient is followed. By default
            a smoothed hinge in classification, and in regression the training loss,
            or for a tube the squared error.
        refit: a loss with kinks is tuned as a smoothed one. This says which of the
            two the model gets: by default the declared one, unless "delta" is tuned.
        start: {name: value}, in place of values that are taken from the data.
        bounds: {name: (low, high)}.
        min_gain: the search ends when its steps gain less than this many standard
            errors of the validation loss. With 0 it runs to a stationary point.
        max_evaluations: of the cross-validation loss.
        time_limit: seconds, after which the best setting so far is refitted.
        tol, n_jobs, progress: as in `solve`; `tol` is for the final model.
        random_state: shuffles the folds. By default they are the same in each call.
        client: a `dask.distributed.Client`, whose workers then run the folds.
    """
    _check_options(refit, min_gain, max_evaluations)
    deadline = deadline_after(time_limit, tol)
    client = client if client is None else checked_client(client)
    rows = gathered(
        client, X=X, y=y, sample_weight=sample_weight, group=group, groups=groups
    )
    if isinstance(scoring, BaseLoss):
        if validation is not None:
            raise ValueError("a loss as scoring is the validation loss; give only one")
        scoring, validation = None, scoring
    preparation = Preparation.of(rows["X"], rows["sample_weight"], preprocess)
    study = Study.checked(
        problem, preparation, {**rows, "data": data}, cv, random_state
    )
    request = Request(params, validation, start, bounds, min_gain, deadline)
    is_open = validation is None and not request.names(CLASS_WEIGHT)
    study = study.weighted(problem, class_weight, is_open)
    status, notes, trials = "finished", [], None
    with using_threads(n_jobs), closing(Journal(progress)) as journal:
        search, measure = Search(problem, study, request), None
        if scoring is not None:
            measure = scoring_of(scoring, problem, study.data, study.sample_weights)
        elif search.is_sparse and validation is None:
            measure = Scoring(CALIBRATED, CALIBRATED, study.sample_weights)
        try:
            search = _best_scaled(problem, search) if preprocess is None else search
            trials = Trials(
                search.validation,
                search.space,
                measure,
                max_evaluations,
                lambda setting, score: journal.add(search.named(setting), score),
            )
            notes = _run(search, trials, client)
            status = "max_evaluations" if trials.is_spent else status
        except OutOfTimeError:
            status = "time_limit"
        journal.close()
        best = trials and trials.best
        if not best and status != "time_limit":
            raise ValueError("the score is NaN for every setting; choose another score")
        x = best.x if best else search.space.start
        setting = search.space.setting(x)
        final, weighted = applied(setting, search.problem, search.data)
        if search.has_gradient and search.problem.loss != search.declared.loss:
            refit = refit or ("smoothed" if _WIDTH in setting else "declared")
            if refit == "declared":
                final = final.replace(loss=final.loss.loss)  # type: ignore[attr-defined]
            notes.insert(0, _smoothing_note(search, refit))
        notes += _end_notes(search.space, x, status, bool(best))
        result = search.study.result(
            final,
            weighted,
            best.held_out() if best else None,
            best.threshold if best else None,
            Monitor(tol, progress=progress),
            params=search.named(setting),
            score=best.score.value if best else math.nan,
            metric=measure.name if measure else search.judge.name,
            higher_is_better=bool(measure and measure.higher_is_better),
            history=tuple(journal.trials),
            status=status,
            notes=notes,
        )
    warn_if_short(result.model, tol)
    for note in result.notes:
        logging.getLogger("fenchelsvm").info(note)
    return result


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


def _best_scaled(problem: Problem, search: Search) -> Search:
    """The search on X as it is or on scaled X, whichever the scan finds better."""
    pinned = [slot for name in search.pinned for slot in called(search.slots, name)]
    free = [slot.path for slot in search.slots if slot not in pinned]
    given = search.problem if pinned else problem
    study = search.study
    if not may_scale([given], free):
        return search
    others = study.preparation.other_scales(study.data.X)
    rivals = [Search(problem, study.prepared(each), search.request) for each in others]
    for rival in rivals:
        own, scaled = (each.scan(must_judge=True)[1] for each in (search, rival))
        if scaled.value < own.value + CLOSE_CALL * own.error:
            search = rival
    return search


def _run(search: Search, trials: Trials, client: Any) -> list[str]:
    validation = search.validation
    with cluster_of(client, search.data, validation.splits) as validation.cluster:
        return list(search.run(trials))


def _smoothing_note(search: Search, used: str) -> str:
    other = "smoothed" if used == "declared" else "declared"
    return (
        f"{search.declared.loss!r} has a kink, so {search.problem.loss!r} was tuned. "
        f"The model has the {used} loss; refit={other!r} gives the other."
    )


def _end_notes(space: Space, x: Array, status: str, is_judged: bool) -> Iterator[str]:
    if not is_judged:
        yield "The time limit came before any setting was judged; this is the start."
    elif status != "finished":
        yield f"The search ended at its {status}; this is the best setting so far."
    for axis, ends in space.parts((x <= space.low) | (x >= space.high)):
        if ends.all():
            yield f"{axis.slot.name} ended at a bound; bounds= can move that."
