"""A dual and its data, put into the one numeric form."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fenchelsvm.duality.bounds import PrimalDualPoint
from fenchelsvm.duality.existence import UnboundedError
from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.lower_terms import stacked
from fenchelsvm.duality.rows import Rows, constant_row, rows_of, with_costs
from fenchelsvm.duality.rule import Dual
from fenchelsvm.duality.stacking import (
    Maps,
    Weights,
    expansion,
    is_on_coordinates,
    stacked_points,
)
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.affine import AffineArray, LinearMap
from fenchelsvm.model.binding import Binding, Sample
from fenchelsvm.model.expressions import Function
from fenchelsvm.model.terms import Term

MAX_FREE_ENTRIES = 2**27  # of E, which is dense


@dataclass(frozen=True, eq=False)
class Lowering:
    """A dual form, and the way back from it to the declared problem.

    The declared objective is `factor` times the form's.
    `layout` has each of `blocks` as the form holds it, which is once for all outputs
    if it has several. `free` has the place among the offsets of each unknown that is
    not in `functions`.
    """

    form: DualForm
    dual: Dual
    binding: Binding
    blocks: tuple[Rows, ...]
    layout: tuple[tuple[int, Maps], ...]
    functions: dict[int, Weights]
    free: dict[int, slice]
    factor: float

    @cached_property
    def places(self) -> list[slice]:
        """Where each block lies in α."""
        ends = accumulate(map(len, self.blocks), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    def rows_of(self, term: Term) -> tuple[Rows, slice] | None:
        pairs = zip(self.blocks, self.places, strict=True)
        return next(
            ((r, p) for r, p in pairs if r.bound and r.bound.term is term), None
        )

    def multipliers(self, term: Term, alpha: Array) -> Array:
        """A term's own, in the shape of its argument."""
        if (found := self.rows_of(term)) is not None:
            return found[0].multipliers(alpha[found[1]])
        bound, inner = self.binding.bound(term), self.dual.primal.within(term)
        if not (inner and (found := self.rows_of(inner[0]))):
            return np.zeros(bound.shape)
        rows, norm = found[0], found[0].bound  # h(c·‖e‖) has no row: μ = ‖α‖/c
        assert norm is not None
        sizes = np.linalg.norm(alpha[found[1]].reshape(len(norm.weights), -1), axis=1)
        return Rows(bound, rows.lowered, {}).collected(-sizes / norm.weights)

    def form_alpha(self, given: Sequence[Array]) -> Array:
        """The inverse of `multipliers`, for the first few terms; zero for the rest."""
        known = dict(zip(map(id, self.dual.multipliers), given, strict=False))
        parts = [r.start(known.get(id(r.bound and r.bound.term))) for r in self.blocks]
        return self.form.terms.project(np.concatenate(parts))

    def variable(self, variable: Any, offsets: Array) -> Array:
        shape = self.binding.shape_of(variable.size)
        if variable.key not in self.free:
            return np.full(shape, self.binding.fixed[variable.key])
        return offsets[self.free[variable.key]].reshape(shape)

    def coefficients(self, f: Function, alpha: Array) -> Array:
        """Aᵀα: the multiple of each of its points' feature vectors in λw."""
        sums = expansion(self.functions[f.key], self.layout, self.form.columns(alpha))
        return self._by_output(f, sums)

    def weights(self, f: Function, checked: PrimalDualPoint) -> Array:
        """w if it is explicit, and else the coefficients of its expansion."""
        if f.key in self.free:
            return self._by_output(f, checked.offsets[self.free[f.key]])
        own, lam = self.functions[f.key], self.form.lam
        if not isinstance(own.points, Features):
            return self.coefficients(f, checked.alpha) / own.ridge
        if not all(isinstance(g.points, Features) for g in self.functions.values()):
            parts = zip(self.layout, self.places, strict=True)
            pull: Any = sum(
                own.explicit(m, n).T @ checked.alpha[at] for (n, m), at in parts
            )
            return self._by_output(f, pull / own.ridge)
        sizes = {key: each.size for key, each in self.functions.items()}
        first = sum([*sizes.values()][: [*sizes].index(f.key)])
        assert checked.weights is not None
        w = checked.weights[first : first + own.size]
        return self._by_output(
            f, w * math.sqrt(lam / own.ridge) if lam != own.ridge else w
        )

    def _by_output(self, f: Function, values: Array) -> Array:
        return values.reshape(-1, *self.binding.shape_of(f.outputs))


def ridges_of(dual: Dual, binding: Binding) -> dict[int, float]:
    """The λ of each function, by its key."""
    return {
        f.key: sum(
            binding.factor(term) * term.function._parameters()["lam"]
            for term in dual.conditions[f.key].ridges
        )
        for f in dual.primal.functions
    }


def lower(
    dual: Dual,
    sample: Sample,
    ridges: Mapping[int, float] | None = None,
    fixed: Mapping[int, float] | None = None,
) -> Lowering:
    """The form, with other `ridges` for some functions, and some variables `fixed`."""
    binding = Binding(dual.primal, sample, fixed)
    roots = [
        t for t in dual.multipliers if not (t.within or dual.is_bound_on_margin(t))
    ]
    blocks = [rows for root in roots for rows in _rows(binding, root)]
    cost = _cost(dual, binding)
    blocks, prices = with_costs(blocks, cost)
    blocks.sort(key=_rank)
    if (constant := float(cost.offsets[0])) or not blocks:
        blocks.insert(sum(_rank(rows) < 2 for rows in blocks), constant_row(constant))
    functions, free = _weights(
        dual, binding, ridges_of(dual, binding) | dict(ridges or {})
    )
    layout = [(len(rows), _with_free(rows, free)) for rows in blocks]
    sizes = {
        v.key: math.prod(binding.shape_of(v.size))
        for v in dual.primal.variables
        if v.key not in binding.fixed
    } | {f.key: f.size for f in free}
    # Signs with a column for each class are problems apart, which share their rows.
    # So are targets under a kernel, unless they are sparse and left to SMO.
    is_apart = dual.primal.task == "classification" or (
        sample.outputs > 1
        and not any(isinstance(f.points, Features) for f in functions)
        and all(getattr(rows.lowered.terms, "is_dense", False) for rows in blocks)
    )
    apart = sample.outputs if is_apart else 1
    outputs = getattr(blocks[0].lowered.terms, "outputs", apart)
    outputs, layout, functions = _by_output(outputs, layout, functions, sizes)
    E, h, places = _equalities(dual, layout, sizes, prices, outputs)
    lam = next((f.ridge for f in functions if f.ridge < math.inf), 0.0)
    points = stacked_points(functions, layout, lam)
    parts = (rows.shared or rows.lowered for rows in blocks)
    whole = stacked([*{id(each): each for each in parts}.values()])
    scale = sample.scale
    is_bias = len(h) and h[0] > 0 and not any(rows.shared for rows in blocks)
    if lam and is_bias and next(iter(places)) not in dual.primal.margins:
        # Σα = h bounds the decisions if no α can cancel another. A tiny cost must not
        # then put them all within tol.
        column = E[:, 0].repeat(outputs)
        if (column * whole.terms.project(-column) >= 0).all():
            scale = min(scale, h[0] * float(points.diagonal().max()) / lam) or scale
    form = DualForm(
        points, whole.terms, lam, E, h, outputs, scale, sample.is_convex, whole.losses
    )
    return Lowering(
        form,
        dual,
        binding,
        tuple(blocks),
        tuple(layout),
        {f.key: f for f in functions},
        places,
        float(binding(dual.primal.factor)),
    )


def _rows(binding: Binding, root: Term) -> list[Rows]:
    if root.function._role == "norm" or binding.primal.within(root):
        from fenchelsvm.duality.coupled_rows import tree_rows

        return tree_rows(binding, root)
    bound = binding.bound(root)
    return [rows_of(bound)] if bound.argument.size else []


def _cost(dual: Dual, binding: Binding) -> AffineArray:
    costs = []
    for term in dual.costs:
        if (value := binding.affine(term.argument)).size != 1:
            raise ValueError(
                f"the objective must be one number, but {term.argument!r} has the "
                f"shape {value.shape}; write fs.sum(...) around it"
            )
        if not np.isfinite(value.offsets).all():
            raise ValueError(f"the objective must be finite, but {term!r} is not")
        costs.append(replace(value, shape=()).times(binding.factor(term)))
    return reduce(AffineArray.plus, costs) if costs else AffineArray((), {})


def _rank(rows: Rows) -> int:
    """Rows on data come first, then those on variables alone, then coordinates."""
    if rows.shared:
        return 0
    if is_on_coordinates(rows.maps):
        return 2
    return 0 if any(isinstance(key, tuple) for key in rows.maps) else 1


def _weights(
    dual: Dual, binding: Binding, ridges: Mapping[int, float]
) -> tuple[list[Weights], list[Weights]]:
    """The functions that Q is made of, and those that count as free variables.

    Explicit weights without a ridge are free, if other functions have one.
    """
    found = []
    for space, points in zip(
        dual.primal.spaces, binding.sample.all_points, strict=True
    ):
        starts = (0, *accumulate(map(binding.site_rows, space.sites[:-1])))
        for f in space.functions:
            if not (ridges[f.key] > 0 or isinstance(points, Features)):
                raise ValueError(f"nothing regularizes {f!r}; its L2 needs lam > 0")
            channels = math.prod(binding.shape_of(f.outputs))
            found.append(Weights(f.key, points, starts, channels, ridges[f.key]))
    if not any(f.ridge for f in found):
        return found, []
    return [f for f in found if f.ridge], [f for f in found if not f.ridge]


def _with_free(rows: Rows, free: list[Weights]) -> Maps:
    maps = dict(rows.maps)
    for f in free:
        maps = {
            k: m for k, m in maps.items() if not isinstance(k, tuple) or k[0] != f.key
        }
        maps[f.key] = LinearMap.of(f.explicit(rows.maps, len(rows)))
    return maps


def _by_output(
    outputs: int,
    layout: list[tuple[int, Maps]],
    functions: list[Weights],
    sizes: dict[int, int],
) -> tuple[int, list[tuple[int, Maps]], list[Weights]]:
    """Where all maps treat the outputs alike, α is a matrix."""
    if outputs == 1 or [f.channels for f in functions] != [outputs]:
        return 1, layout, functions
    counts = [*sizes.values(), *(count for count, _ in layout)]
    shorter: Any = [
        (count // outputs, {key: each.by_output(outputs) for key, each in maps.items()})
        for count, maps in layout
    ]
    if any(n % outputs for n in counts) or any(None in m.values() for _, m in shorter):
        return 1, layout, functions
    return outputs, shorter, [replace(functions[0], channels=1)]


def _equalities(
    dual: Dual,
    layout: list[tuple[int, Maps]],
    sizes: dict[int, int],
    prices: dict[Any, Array],
    outputs: int,
) -> tuple[Array, Array, dict[int, slice]]:
    """E and h, and the place of each free unknown among the offsets."""
    ends = pairwise(accumulate(sizes.values(), initial=0))
    places = {key: slice(*pair) for key, pair in zip(sizes, ends, strict=True)}
    rows, width = sum(count for count, _ in layout), sum(sizes.values())
    if rows * width // outputs > MAX_FREE_ENTRIES:
        raise ValueError(
            f"{width:,} free numbers in {rows:,} rows are too many; write a slack "
            "variable as a loss, such as fs.Hinge(), and weights as a fs.Function"
        )
    E, h, top = np.zeros((rows, width // outputs)), np.zeros(width), 0
    for count, maps in layout:
        for key, at in places.items():
            if key in maps:
                columns = slice(at.start // outputs, at.stop // outputs)
                E[top : top + count, columns] = maps[key].dense()
        top += count
    for key, price in prices.items():
        h[places[key]] = price
        if (h.reshape(-1, outputs).any(axis=1) & ~E.any(axis=0)).any():
            raise UnboundedError(
                f"the objective is unbounded below: {dual.conditions[key].unknown!r} "
                "has a linear cost, and no loss or constraint holds it back"
            )
    return E, h, places
