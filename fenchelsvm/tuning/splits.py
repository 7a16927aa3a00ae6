"""The rows that each fold trains on and holds out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from fenchelsvm.fit.checks import checked_labels
from fenchelsvm.fit.data import Data
from fenchelsvm.kernels.matrices import Array, Index, Matrix
from fenchelsvm.solvers.linear.pair_sums import Pairs

FOLDS = 5
Sides = tuple[Index, Index]


@dataclass(frozen=True, eq=False)
class Split:
    """`X` stands in for the data's own if the fold has learnt its own encoder."""

    train: Index
    held: Index
    X: Matrix | None = None

    def view(self, data: Data) -> Data:
        return data if self.X is None else replace(data, X=self.X)


def splits_of(
    data: Data, y: Any, cv: Any, groups: Any, random_state: Any = None
) -> list[Split]:
    """Positions in `data.rows`. Ranking queries stay whole unless `groups` is given.

    A splitter sees all of the caller's rows and `y`, as it would in scikit-learn.
    """
    if groups is not None:
        groups = checked_labels(groups, "groups", data.X.shape[0])
    elif data.group is not None:
        groups = data.spread(data.group, -1)
    if cv is None or (isinstance(cv, Integral) and not isinstance(cv, bool)):
        own = None if groups is None else groups[data.rows]
        splits = _counted(data, cv, own, random_state)
    elif hasattr(cv, "split") and not isinstance(cv, str):
        _check_class_sizes(data, _folds_if_stratified(cv))
        splits = _listed(
            data, list(cv.split(data.X, np.squeeze(np.asarray(y)), groups))
        )
    else:
        splits = _listed(data, cv)
    if not splits:
        raise ValueError("cv gives no folds; if it is a generator, it is used up")
    for number, (train, held) in enumerate(splits):
        _check_fold(data, number, train, held)
    return [Split(*sides) for sides in splits]


def with_pairs(data: Data, splits: list[Split]) -> list[Split]:
    """The folds that have rows to rank on both sides. The others can judge nothing."""

    def has_pairs(rows: Index) -> bool:
        some = data.take(rows)
        return Pairs(some.y, some.group, some.weights).count > 0

    kept = [each for each in splits if has_pairs(each.held) and has_pairs(each.train)]
    if not kept:
        raise ValueError(
            "no fold has two rows with different y in one group among both its "
            "training rows and its held-out rows; pass other folds as cv"
        )
    return kept


def _counted(data: Data, cv: Any, groups: Array | None, seed: Any) -> list[Sides]:
    """Without a `cv`, few rows or groups get fewer folds, and any class will do."""
    units = len(data.y) if groups is None else len(np.unique(groups))
    count = max(2, min(FOLDS, units)) if cv is None else int(cv)
    if count < 2:
        raise ValueError(f"cv must be at least 2 folds; got {count}")
    if units < count:
        kind = "sample" if groups is None else "group"
        raise ValueError(
            f"cv={count} folds need as many {kind}s, and the data have only {units} "
            f"{kind}{'s' * (units > 1)}; lower cv"
        )
    if cv is not None:
        _check_class_sizes(data, count)
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31)
    random = np.random.default_rng(0 if seed is None else seed)
    if groups is not None:
        from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

        kind_of = GroupKFold if data.classes is None else StratifiedGroupKFold
        shuffled = {"shuffle": True, "random_state": random.integers(2**31)}
        splitter = kind_of(count, **({} if seed is None else shuffled))
        return list(splitter.split(data.y, data.y, groups))
    # Dealing the shuffled rows out class by class stratifies them.
    order = random.permutation(units)
    if data.classes is not None:  # the only row of a class is never held out
        order = order[np.bincount(data.y)[data.y[order]] > 1]
        order = order[np.argsort(data.y[order], kind="stable")]
    fold = np.full(units, -1)
    fold[order] = np.arange(len(order)) % count
    return [
        (np.flatnonzero(fold != k), np.flatnonzero(fold == k))
        for k in range(max(2, min(count, len(order))))
    ]


def _folds_if_stratified(splitter: Any) -> int:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    stratified = isinstance(splitter, StratifiedKFold | StratifiedGroupKFold)
    return splitter.n_splits if stratified else 1


def _check_class_sizes(data: Data, folds: int) -> None:
    if data.classes is None or (sizes := np.bincount(data.y)).min() >= folds:
        return
    size, label = sizes.min(), data.classes.tolist()[sizes.argmin()]
    fewer = f"pass cv={size}, or " if size > 1 else ""
    raise ValueError(
        f"class {label!r} has only {size} {'rows' if size > 1 else 'row (1 sample)'}, "
        f"fewer than the {folds} folds, each of which needs one; {fewer}drop that "
        "class or merge it with another"
    )


def _listed(data: Data, cv: Any) -> list[Sides]:
    """Folds given as row numbers of X, or masks, without the rows of zero weight."""
    place = np.full(data.X.shape[0], -1)
    place[data.rows] = np.arange(len(data.rows))
    try:
        pairs = [(place[train], place[held]) for train, held in cv]
    except (TypeError, ValueError, IndexError):
        raise ValueError(
            "cv must be a number of folds, a scikit-learn splitter, or a list of pairs "
            f"(training rows, held-out rows) with row numbers below {len(place)}"
        ) from None
    return [(train[train >= 0], held[held >= 0]) for train, held in pairs]


def _check_fold(data: Data, number: int, train: Index, held: Index) -> None:
    if not (len(train) and len(held)):
        side = "hold out" if len(train) else "train on"
        raise ValueError(
            f"fold {number} has no row of positive weight to {side}; use fewer folds"
        )
    if data.classes is not None:
        sizes = np.bincount(data.y[train], minlength=len(data.classes))
        if not sizes.all():
            raise ValueError(
                f"fold {number} has no training row of class "
                f"{data.classes.tolist()[sizes.argmin()]!r}; use stratified folds, "
                "such as cv=5, with groups that do not hold a whole class"
            )
