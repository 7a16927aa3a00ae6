"""The terms of a problem on one sample of training data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index, dense
from fenchelsvm.kernels.points import Gram
from fenchelsvm.model.affine import AffineArray
from fenchelsvm.model.constraints import NonNegativity, Within
from fenchelsvm.model.evaluation import ELEMENTWISE, Evaluator, row_numbers
from fenchelsvm.model.expressions import Expression, is_data, signature, walk
from fenchelsvm.model.loss import BaseLoss
from fenchelsvm.model.primal import Primal
from fenchelsvm.model.terms import Term

COORDINATES = -1
"""The site of a linear function's weights, which are its values on unit vectors."""


@dataclass(frozen=True, eq=False)
class Columns:
    """The `used` ones among `width` columns. The others are empty, and their w is 0."""

    used: Index
    width: int

    def spread(self, values: Array) -> Array:
        whole = np.zeros((self.width, *values.shape[1:]), values.dtype)
        whole[self.used] = values
        return whole


@dataclass(frozen=True, eq=False)
class Sample:
    """Checked training data with positive weights, and labels already encoded.

    `points` are those of the primal's first space, with all of its sites in order, and
    `other_points` those of the rest. `y` is ±1 for two classes, and ranks for any other
    classification. `inputs` are whole, as the caller gave them, and `rows` are this
    sample's among their `count`.
    """

    points: Gram
    y: Array
    weights: Array
    rows: Index
    count: int
    group: Array | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    outputs: int = 1
    scale: float = 1.0
    is_convex: bool = True
    pair: tuple[int, int] = (0, 1)
    """The ranks of the two classes, in a fit of one against one."""
    other_points: tuple[Gram, ...] = ()
    columns: Columns | None = None
    """Those that explicit `points` have, if not all."""

    @property
    def all_points(self) -> tuple[Gram, ...]:
        return () if self.points is None else (self.points, *self.other_points)

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.outputs,) if self.outputs > 1 else ()

    def take(self, index: Index, points: Any = None) -> Sample:
        """Some of the rows, with their `points`."""
        return replace(
            self,
            points=points,
            y=self.y[index],
            weights=self.weights[index],
            rows=self.rows[index],
            group=None if self.group is None else self.group[index],
        )


@dataclass(frozen=True, eq=False)
class BoundTerm:
    """Σ_j weights_j·function(argument_j), with the target and parameters in `values`.

    The arrays are flat. A loss on whole rows has one weight and target for each row.
    Entries of zero weight are left out: `kept` marks the others within `shape`.
    """

    term: Term
    argument: AffineArray
    weights: Array
    values: dict[str, Any]
    margin: AffineArray | None
    shape: tuple[int, ...]
    columns: Columns | None = None
    """Set for a term on the weights, if they are those of some columns only."""
    kept: Array | None = None

    @property
    def entries(self) -> tuple[int, ...]:
        """The shape of the weights, before any were left out."""
        part = self.term.function
        return part._entries(self.shape) if part else self.shape

    def only(self, kept: Array) -> BoundTerm:
        """Without the entries that `kept` does not mark."""
        own = kept if self.kept is None else kept[self.kept]
        both = kept if self.kept is None else kept & self.kept
        return replace(_without_idle(self, own), kept=both)


class Binding(Evaluator):
    """Expressions on a sample, as linear maps of the unknowns.

    A map's key is a variable's key, or a function's with the number of a site. The
    `fixed` variables, by their keys, count as constants.
    """

    def __init__(
        self, primal: Primal, sample: Sample, fixed: Mapping[int, float] | None = None
    ) -> None:
        super().__init__()
        self.primal, self.sample, self.fixed = primal, sample, fixed or {}
        self._designs: dict[int, Any] = {}
        if len(sample.rows) < sample.count:
            self.hint = (
                f". This fit takes {len(sample.rows)} of the {sample.count} rows, and "
                "only per-row fs.Data follow it"
            )

    def _value(self, node: Expression) -> Any:
        if node.op in ELEMENTWISE and len(node.args) == 2:
            self._check_pairing(node)
        return super()._value(node)

    def _check_pairing(self, node: Expression) -> None:
        """A column of data against a vector would give all pairs of rows."""
        n = len(self.sample.y)
        shapes = [getattr(self.known[arg], "shape", ()) for arg in node.args]
        if n > 1 and set(shapes) == {(n,), (n, 1)}:
            column = node.args[shapes.index((n, 1))]
            if not any(each.op in ("index", "reshape") for each in walk(column)):
                raise ValueError(
                    f"in {node!r}, {column!r} is a column of the shape ({n}, 1), and "
                    "would be paired with every row; take its entries by [:, 0]"
                )

    def leaf(self, node: Expression) -> Any:
        sample = self.sample
        match node.op:
            case "data":
                return self._input(node)
            case "sample":
                return getattr(sample, node.value)
            case "design":
                operator, name = node.value
                return self.design(operator)._field(name, len(sample.y))
            case "diagonal":
                return sample.points.diagonal()
            case "variable":
                return self._variable(node)
        f, number = node.value, self.primal.space_of(node.value)
        if node.op == "weights":
            site, count = COORDINATES, sample.all_points[number].width  # type: ignore[attr-defined]
        else:
            site = self._site(number, node.args[0])
            count = self.site_rows(node.args[0])
        return AffineArray.unknown((f.key, site), (count, *self.shape_of(f.outputs)))

    def _input(self, node: Any) -> Any:
        sample = self.sample
        if node.name == "y":
            return sample.y
        whole = sample.inputs[node.name]
        is_whole = not node.per_row or len(sample.rows) == sample.count
        return whole if is_whole else whole[sample.rows]

    def _variable(self, node: Any) -> AffineArray:
        shape = self.shape_of(node.size)
        if node.key in self.fixed:
            return AffineArray.of(np.full(shape, self.fixed[node.key]))
        return AffineArray.unknown(node.key, shape)

    def design(self, operator: Any) -> Any:
        if id(operator) not in self._designs:
            is_binary = self.primal.task == "classification"
            self._designs[id(operator)] = operator._design_on(self.sample, is_binary)
        return self._designs[id(operator)]

    def _site(self, space: int, site: Expression) -> int:
        sites = self.primal.spaces[space].sites
        return 0 if len(sites) == 1 else [*map(signature, sites)].index(signature(site))

    def site_rows(self, site: Expression) -> int:
        if is_data(site, "X"):
            return len(self.sample.y)
        if np.ndim(table := self(site)) != 2:
            raise ValueError(
                f"a function takes a table of rows × features, but {site!r} has the "
                f"shape {np.shape(table)}; for one feature, write {site!r}[:, None]"
            )
        return table.shape[0]

    def factor(self, term: Term) -> float:
        factor = self(term.factor)
        if np.ndim(factor) or not 0 <= factor < math.inf:
            raise ValueError(
                f"a term's factor must be one number, zero or positive; in {term!r} "
                "it is not"
            )
        return float(factor)

    def affine(self, e: Expression) -> AffineArray:
        return AffineArray.of(self(e))

    def bound(self, term: Term) -> BoundTerm:
        """A term whose argument is an expression."""
        try:
            return self._bound(term)
        except _MisfitError as misfit:
            raise ValueError(f"in {term!r}, {misfit}{self.hint}") from None

    def _bound(self, term: Term) -> BoundTerm:
        part, argument = term.function, self.affine(term.argument)
        arrays = {
            name: _numbers(e, self(e))
            for name, e in (("y", term.target), ("weights", term.weights))
            if e is not None
        }
        is_loss = isinstance(part, BaseLoss)
        if is_joint := is_loss and part._purpose() == "multiclass":
            if len(argument.shape) != 2 or "y" not in arrays:
                raise _MisfitError("the loss needs a column for each class, and y")
        elif term.like is not None:
            like = self.affine(term.like).shape
            argument = argument.broadcast(_widest(argument.shape, like, "its terms"))
        elif "y" in arrays and arrays["y"].size > max(argument.size, 1):
            argument = argument.broadcast(_widest(argument.shape, arrays["y"].shape))
        elif getattr(part, "axis", None) and len(argument.shape) != 2:
            raise _MisfitError(
                f"an axis needs a matrix, not the shape {argument.shape}"
            )
        shape = part._entries(argument.shape) if part else argument.shape
        weights = np.full(shape, self.factor(term))
        if "weights" in arrays:
            weights = weights * _fitted(arrays.pop("weights"), shape, "weights")
            if not (np.isfinite(weights) & (weights >= 0)).all():
                raise _MisfitError("the weights must be finite, and zero or positive")
        if isinstance(part, NonNegativity) and term.like is None:
            weights = weights * (argument.offsets < math.inf).reshape(shape)
        if isinstance(part, Within):  # an infinite bound is none
            weights = weights * (_fitted(arrays["y"], shape, "the bound") < math.inf)
        if term.is_weighted and self.sample.weights.ndim > 1:  # by row and class
            weights = weights * self.sample.weights
        elif term.is_weighted and (self.sample.weights != 1).any():
            rows = self._rows_of(term, shape, is_joint)
            weights = weights * np.where(rows < 0, 1.0, self.sample.weights[rows])
        values = {name: _fitted(v, shape, name).ravel() for name, v in arrays.items()}
        if is_loss and "y" not in values:
            values["y"] = np.full(weights.size, part._default_target())
        for name, value in part._parameters().items() if part else ():
            values[name] = self._parameter(term, name, value, shape)
        margin = None if term.margin is None else self.affine(term.margin)
        flat, columns = weights.ravel(), self._columns(term)
        whole = BoundTerm(term, argument, flat, values, margin, argument.shape, columns)
        return whole if weights.all() else _without_idle(whole, weights > 0)

    def _columns(self, term: Term) -> Columns | None:
        is_on_weights = getattr(term.argument, "op", "") == "weights"
        return self.sample.columns if is_on_weights else None

    def _rows_of(self, term: Term, shape: tuple[int, ...], is_joint: bool) -> Index:
        own = term.argument if term.like is None else term.like
        rows = row_numbers(own, self, len(self.sample.y))
        if is_joint:
            rows = np.broadcast_to(rows, self(term.argument).shape)[:, 0]
        if term.target is not None and (rows == -1).all():
            rows = row_numbers(term.target, self, len(self.sample.y))
        return np.broadcast_to(rows, shape)

    def _parameter(self, term: Term, name: str, value: Any, shape: Any) -> Any:
        """A loss's vector follows the rows; a regularizer's is on the first axis."""
        if not np.ndim(value):
            return value
        value, title = np.asarray(value, np.float64), type(term.function).__name__
        if not term.is_weighted and not isinstance(term.function, BaseLoss):
            columns = self._columns(term)
            if columns and value.shape == (columns.width,):
                value = value[columns.used]
            elif columns or shape[:1] != value.shape:
                width = columns.width if columns else (*shape, 1)[0]
                raise ValueError(
                    f"{name} of {title} has {len(value)} values but its argument has "
                    f"{width} features; give one number, or one for each"
                )
            return np.repeat(value, math.prod(shape[1:]))
        if len(value) == self.sample.count:
            if ((rows := self._rows_of(term, shape, False)) >= 0).all():
                return value[self.sample.rows][rows].ravel()
            if term.weights is not None and term.weights.op == "design":
                raise ValueError(
                    f"{name} has one value per sample, but the operator's terms "
                    "combine samples; give one number"
                )
        return _fitted(value, shape, name).ravel()


class _MisfitError(ValueError):
    """The message lacks the term, which the caller adds."""


def _numbers(e: Expression, values: Any) -> Array:
    try:
        return np.asarray(dense(values), np.float64)
    except ValueError:
        raise _MisfitError(f"{e!r} must hold numbers, not text") from None


def _widest(
    own: tuple[int, ...], target: tuple[int, ...], name: str = "the target"
) -> tuple[int, ...]:
    """A column against a vector would broadcast to all pairs, which nobody means."""
    fits = len(own) <= len(target) and all(
        a in (1, b) for a, b in zip(own[::-1], target[::-1], strict=False)
    )
    if not fits:
        raise _MisfitError(f"the argument has the shape {own}, but {name} {target}")
    return target


def _fitted(values: Array, shape: tuple[int, ...], name: str) -> Array:
    if values.shape == shape:
        return values
    try:
        return np.broadcast_to(values, shape).copy()
    except ValueError:
        raise _MisfitError(
            f"the argument has the shape {shape}, but {name} has {values.shape}"
        ) from None


def _without_idle(whole: BoundTerm, kept: Array) -> BoundTerm:
    flat = kept.ravel()
    return replace(
        whole,
        argument=whole.argument.rearranged(lambda places: places[kept]),
        weights=whole.weights[flat],
        values={k: v[flat] if np.ndim(v) else v for k, v in whole.values.items()},
        kept=kept,
    )
