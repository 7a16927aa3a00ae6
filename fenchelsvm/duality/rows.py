"""One term as rows of the dual form: its conjugate on numbers, and its linear maps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, singledispatch
from itertools import chain
from typing import Any

import numpy as np

from fenchelsvm.duality.lower_terms import Lowered, lower_scalar, split_by_sign
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import CONSTANT
from fenchelsvm.duality.transforms import Shifted, composed, linear, translated
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.model import multiclass as joint
from fenchelsvm.model.affine import AffineArray, LinearMap, beyond_rounding
from fenchelsvm.model.binding import BoundTerm
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.regularizers import GroupLasso, Separable
from fenchelsvm.model.user_function import ConvexFunction


@dataclass(frozen=True, eq=False)
class Rows:
    """The form has the decisions t = Σ maps[k]·x_k, with `lowered` as their function.

    The term's own argument is scale·t + offset, and its own multiplier is
    (α + tilt)/scale. Where the form has other rows than the argument has entries,
    `origin` holds the entry of each row.
    """

    bound: BoundTerm | None
    lowered: Lowered
    maps: dict[Any, LinearMap]
    origin: Index | None = None
    scale: Array | None = None
    offset: Array | None = None
    tilt: Array | None = None
    shared: Lowered | None = None
    """The function of an outer term and all within it, if this is one of them."""

    def __len__(self) -> int:
        return len(self.lowered.terms)

    def multipliers(self, alpha: Array) -> Array:
        """The term's own, in the shape of its argument."""
        alpha = alpha if self.tilt is None else alpha + self.tilt
        alpha = alpha if self.scale is None else alpha / self.scale
        return self.collected(alpha)

    def collected(self, by_row: Array) -> Array:
        """For each entry of the term's argument, the sum over its rows."""
        assert self.bound is not None
        if self.origin is not None:
            by_row = np.bincount(self.origin, by_row, self.bound.argument.size)
        return self._placed(by_row, 0.0)

    def arguments(self, t: Array) -> Array:
        """The term's argument, at the form's decisions; NaN where it has no row."""
        assert self.bound is not None
        t = t if self.scale is None else t * self.scale
        t = t if self.offset is None else t + self.offset
        if self.origin is not None:
            t, by_row = np.full(self.bound.argument.size, np.nan), t
            t[self.origin[::-1]] = by_row[::-1]
        return self._placed(t, np.nan)

    def _placed(self, flat: Array, fill: float) -> Array:
        assert self.bound is not None
        if self.bound.kept is None:
            return flat.reshape(self.bound.shape)
        whole = np.full(self.bound.shape, fill)
        whole[self.bound.kept] = flat.reshape(self.bound.argument.shape)
        return whole

    def start(self, multipliers: Array | None) -> Array:
        """The inverse of `multipliers`; zero if they are those of other rows."""
        bound = self.bound
        if multipliers is None or bound is None or multipliers.shape != bound.shape:
            return np.zeros(len(self))
        alpha = np.ravel(multipliers if bound.kept is None else multipliers[bound.kept])
        alpha = alpha if self.origin is None else alpha[self.origin]
        alpha = alpha if self.scale is None else alpha * self.scale
        return alpha if self.tilt is None else alpha - self.tilt


@singledispatch
def conjugate(function: Any, bound: BoundTerm) -> tuple[Lowered, Index | None]:
    """A term's numeric conjugate, and the entry of the argument that each row takes.

    None stands for all entries in order. Each kind of convex function registers here.
    """
    raise TypeError(f"{function!r} cannot be applied to an expression")


@conjugate.register(ScalarLoss)
@conjugate.register(Separable)
def _scalar(function: Any, bound: BoundTerm) -> tuple[Lowered, None]:
    variable = getattr(function, "_variable", "t")
    if isinstance(function, ScalarLoss):
        _check_targets(function, bound)
    return lower_scalar(function, variable, bound.values, bound.weights), None


def _check_targets(loss: ScalarLoss, bound: BoundTerm) -> None:
    y = bound.values["y"]
    if not np.isfinite(y).all():
        raise ValueError(f"in {bound.term!r}, the target must be finite")
    if loss._purpose() == "classification" and (np.abs(y) != 1).any():
        raise ValueError(
            f"in {bound.term!r}, the target must be ±1, but it holds "
            f"{y[np.abs(y) != 1][0]:g}. Labels become ±1 if they are y itself, or if "
            "minimize gets task='classification'"
        )
    if not bound.term.is_on_target:  # y itself is checked once, before any fit
        loss._check_targets(y)


@conjugate.register
def _joint(function: joint.MulticlassLoss, bound: BoundTerm) -> tuple[Lowered, None]:
    labels, classes = bound.values["y"], bound.argument.shape[1]
    if not np.isin(labels, np.arange(classes)).all():
        raise ValueError(
            f"in {bound.term!r}, the argument has {classes} columns, so the target "
            f"must hold the class numbers 0 to {classes - 1}; give the function one "
            "output for each class"
        )
    terms = joint_terms(function, labels, bound.weights, classes)
    return Lowered(terms, terms.losses), None


def joint_terms(function: Any, labels: Array, weights: Array, classes: int) -> Any:
    """The `RowTerms` of a multi-class loss."""
    from fenchelsvm.duality import multiclass, top_k

    if (k := getattr(function, "k", 0)) >= classes:
        raise ValueError(f"{function!r} needs more than {k} classes, not {classes}")
    kinds: dict[type, Any] = {
        joint.Softmax: multiclass.EntropyTerms,
        joint.Simplex: multiclass.SimplexTerms,
        joint.CrammerSinger: multiclass.LargestMarginTerms,
        joint.WestonWatkins: multiclass.SummedMarginTerms,
        joint.TopKHinge: partial(top_k.TopKTerms, k=k),
    }
    kind = next(kinds[each] for each in kinds if isinstance(function, each))
    return kind(labels.astype(np.intp), weights, classes)


@conjugate.register
def _users(function: ConvexFunction, bound: BoundTerm) -> tuple[Lowered, None]:
    from fenchelsvm.duality.user_terms import UserTerms

    terms = UserTerms(function, bound.weights, (1, *bound.shape)[-1])
    return Lowered(terms, terms.losses), None


@conjugate.register
def _groups(function: GroupLasso, bound: BoundTerm) -> tuple[Lowered, Index]:
    from fenchelsvm.duality.norms import NormTerms

    coordinates = np.fromiter(chain(*function.groups), np.intp)
    width = bound.columns.width if bound.columns else (*bound.shape, 1)[0]
    if coordinates.max() >= width:
        raise ValueError(
            f"GroupLasso names feature {coordinates.max()}, but there are {width} "
            "features, numbered from 0"
        )
    sizes = np.array([len(group) for group in function.groups])
    if bound.columns:
        used, width = bound.columns.used, len(bound.columns.used)
        is_used = np.isin(coordinates, used)
        sizes = np.add.reduceat(1 * is_used, np.cumsum(sizes) - sizes)
        coordinates = np.searchsorted(used, coordinates[is_used])
    radii = np.broadcast_to(function.lam, sizes.shape) * bound.weights[0]
    places = np.arange(bound.argument.size).reshape(width, -1)[coordinates]
    terms = NormTerms(sizes, radii, places.shape[1])
    return Lowered(terms, terms.losses), places.ravel()


def rows_of(bound: BoundTerm) -> Rows:
    lowered, origin = conjugate(bound.term.function, bound)
    argument, margin, signs = bound.argument, bound.margin, None
    if margin is not None and margin.maps:
        lowered, origin, signs = split_by_sign(lowered)
    if origin is not None:
        argument = argument.rearranged(lambda places: places.ravel()[origin])
    if margin is not None and signs is not None:
        argument = replace(argument, shape=signs.shape).plus(margin.times(signs))
    return normalised(Rows(bound, lowered, argument.maps, origin), argument.offset)


def normalised(rows: Rows, offset: Array | None) -> Rows:
    """Move the offset and each row's factor into the function.

    So y·t ≥ 1 has the rows of t itself, and is solved as a hard margin is.
    """
    terms, losses = rows.lowered.terms, rows.lowered.losses
    by_kind = sorted(rows.maps, key=lambda key: not isinstance(key, tuple))
    factor = rows.maps[by_kind[0]].factor if by_kind else None
    if offset is not None and not np.isfinite(offset).all():
        assert rows.bound is not None
        raise ValueError(
            f"in {rows.bound.term!r}, some data are not finite; select the other "
            "entries with a mask"
        )
    offset = offset if offset is not None and offset.any() else None
    is_scalar = isinstance(terms, ScalarTerms)
    is_even = rows.bound and rows.bound.term.function._role == "norm" and not is_scalar
    if is_even and factor is not None and (factor == -1).all():  # y − t as t − y
        maps = {key: each.over(factor) for key, each in rows.maps.items()}
        opposite = None if offset is None else -offset
        flipped = normalised(replace(rows, maps=maps), opposite)
        return replace(flipped, scale=factor, offset=offset)
    if offset is None and (factor is None or not is_scalar):
        return rows
    c = np.zeros(len(terms)) if offset is None else offset
    if not is_scalar:
        moved = Lowered(Shifted(terms, c), lambda t, slack: losses(t + c, slack))
        return replace(rows, lowered=moved, offset=c)
    s = np.ones(len(c)) if factor is None else np.where(factor == 0, 1.0, factor)
    moved = Lowered(
        composed(terms, s, c), lambda t, slack: losses(s * t + c, slack * np.abs(s))
    )
    maps = rows.maps if factor is None else {k: m.over(s) for k, m in rows.maps.items()}
    return replace(rows, lowered=moved, maps=maps, scale=s, offset=c)


def with_costs(
    blocks: list[Rows], cost: AffineArray
) -> tuple[list[Rows], dict[Any, Array]]:
    """Rows that bear the linear costs on functions, and the costs left on variables.

    A cost on values that already have rows of their own tilts those. Any other gets
    rows whose multipliers are fixed.
    """
    blocks = list(blocks)
    left = {key: each.adjoint(np.ones(1)) for key, each in cost.maps.items()}
    for key in [key for key in left if isinstance(key, tuple)]:
        prices = left.pop(key)
        host = next((k for k, rows in enumerate(blocks) if _can_bear(rows, key)), None)
        if host is None:
            blocks += [_fixed_rows(key, prices)] if prices.any() else []
            continue
        blocks[host] = _tilted(blocks[host], prices)
        for other, each in blocks[host].maps.items():
            if other != key:
                rest = left.get(other, 0.0) - each.adjoint(prices)
                left[other] = beyond_rounding(rest, abs(each.csr()).T @ abs(prices))
    return blocks, left


def _can_bear(rows: Rows, key: Any) -> bool:
    terms, functions = (
        rows.lowered.terms,
        [k for k in rows.maps if isinstance(k, tuple)],
    )
    if (
        rows.shared
        or functions != [key]
        or not isinstance(terms, ScalarTerms)
        or terms.is_curved
    ):
        return False
    return rows.maps[key].is_selection and rows.maps[key].index is None


def _tilted(rows: Rows, prices: Array) -> Rows:
    terms, losses = rows.lowered.terms, rows.lowered.losses
    lowered = Lowered(
        translated(terms, prices), lambda t, slack: losses(t, slack) + prices * t
    )
    return replace(rows, lowered=lowered, tilt=prices)


def _fixed_rows(key: Any, prices: Array) -> Rows:
    used = np.flatnonzero(prices)
    terms = linear(prices[used])
    lowered = Lowered(terms, lambda t, slack: prices[used] * t)
    return Rows(None, lowered, {key: LinearMap(len(used), len(prices), used)})


def constant_row(value: float) -> Rows:
    """A row whose multiplier is zero, and whose loss is always `value`."""
    terms = linear(np.zeros(1))
    terms.table[:, :, CONSTANT] = -value
    return Rows(None, Lowered(terms, lambda t, slack: np.full(1, value)), {})
