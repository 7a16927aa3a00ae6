"""Norms and outer terms as rows of the dual form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fenchelsvm.duality.balls import NuclearTerms, PNormTerms
from fenchelsvm.duality.composition import ComposedTerms
from fenchelsvm.duality.lower_terms import Lowered, lower_scalar, stacked
from fenchelsvm.duality.norms import NormTerms
from fenchelsvm.duality.radial import RadialTerms
from fenchelsvm.duality.rows import Rows, conjugate, normalised, rows_of
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.transforms import composed
from fenchelsvm.errors import NoSolutionError
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.model.binding import Binding, BoundTerm
from fenchelsvm.model.coupled import is_norm, refuse_falling
from fenchelsvm.model.norms import Norm, PositivePart
from fenchelsvm.model.regularizers import L1, L2
from fenchelsvm.model.terms import Term

SMALL_GROUP = 64  # up to this size the solvers treat a Euclidean norm as a group lasso


@conjugate.register
def _norm(function: Norm, bound: BoundTerm) -> tuple[Lowered, None]:
    radii, shape = bound.weights, bound.shape
    width = bound.argument.size // len(radii)
    terms: NuclearTerms | NormTerms | PNormTerms
    if function.p == "nuc":
        if len(shape) != 2:
            raise ValueError(
                f"in {bound.term!r}, the nuclear norm needs a matrix, not the shape "
                f"{shape}; use reshape"
            )
        terms = NuclearTerms(float(radii[0]), shape)
    elif function.p == 1 or width == 1:
        return lower_scalar(L1(1.0), "w", {"lam": 1.0}, radii.repeat(width)), None
    elif function.p == 2 and len(radii) == 1 and width <= SMALL_GROUP:
        terms = NormTerms(np.array([width]), radii, 1)
    else:
        terms = PNormTerms(radii, width, function.order)
    return Lowered(terms, terms.losses), None


def tree_rows(binding: Binding, root: Term) -> list[Rows]:
    """The rows of an outer term and of all within it, which share one function."""
    bound = binding.bound(root)
    if not (bound.argument.size and binding.primal.within(root)):
        return [rows_of(bound)] if bound.argument.size else []
    blocks, whole, _ = _nested(binding, bound)
    if len(blocks) == 1:
        return blocks
    return [replace(rows, shared=whole) for rows in blocks]


def _nested(binding: Binding, outer: BoundTerm) -> tuple[list[Rows], Lowered, Index]:
    """The rows, their function, and the entry of the outer term that each serves."""
    term, count = outer.term, len(outer.weights)
    source = binding.primal.objective.source
    if term.like is None and count > 1:
        raise ValueError(
            f"in {source(term)}, the terms add up to one number, so "
            f"what is added to them or bounds them must be one too, not {outer.shape}"
        )
    inner = [_under(outer, binding.bound(t)) for t in binding.primal.within(term)]
    inner = [each for each in inner if each.argument.size]
    if not inner:
        own = rows_of(outer)
        return [own], own.lowered, np.arange(count)
    offset, ones = outer.argument.offsets, np.ones(count)
    h = _rescaled(conjugate(term.function, outer)[0], ones, offset)
    _check(binding, outer, h.terms, [each.term for each in inner])
    first = inner[0]
    is_euclidean = isinstance(first.term.function, Norm) and first.term.function.p == 2
    is_alone = len(inner) == 1 and len(first.weights) == count
    if is_euclidean and is_alone and not outer.argument.maps:
        width = first.argument.size // count
        terms = RadialTerms(_rescaled(h, first.weights, 0 * ones), width)
        rows = Rows(first, Lowered(terms, terms.losses), first.argument.maps)
        rows = normalised(rows, first.argument.offset)
        return [rows], rows.lowered, terms.blocks
    parts = list(_inner_rows(binding, inner, outer))
    within = stacked([lowered for _, lowered, _ in parts])
    if within.terms.has_constraints:
        raise ValueError(
            f"{source(term)} holds a term that is infinite somewhere; "
            "list its constraint in subject_to, and use a finite loss here"
        )
    whole = ComposedTerms(within, np.concatenate([b for _, _, b in parts]), h)
    own = Rows(outer, h, outer.argument.maps, offset=offset)
    blocks = [rows for each, _, _ in parts for rows in each]
    return [*blocks, own], Lowered(whole, whole.losses), whole.blocks


def _inner_rows(
    binding: Binding, inner: Sequence[BoundTerm], outer: BoundTerm
) -> Iterator[tuple[list[Rows], Lowered, Index]]:
    for bound in inner:
        if binding.primal.within(bound.term):
            blocks, lowered, entries = _nested(binding, bound)
        else:
            blocks = [rows_of(bound)]
            lowered = blocks[0].lowered
            width = bound.argument.size // len(bound.weights)
            entries = np.arange(len(blocks[0])) // width
        if outer.term.like is None:
            yield blocks, lowered, 0 * entries
        else:
            own = _places(bound)[entries]
            yield blocks, lowered, np.searchsorted(_places(outer), own)


def _places(bound: BoundTerm) -> Index:
    """Where the term's weights lie among all of its entries."""
    kept = bound.kept
    return np.arange(len(bound.weights)) if kept is None else np.flatnonzero(kept)


def _under(outer: BoundTerm, inner: BoundTerm) -> BoundTerm:
    """An inner term, without the entries whose outer weight is zero."""
    if outer.term.like is None:
        return inner
    if inner.entries != outer.entries:
        raise ValueError(
            f"{inner.term!r} has the shape {inner.entries}, but is added entry by "
            f"entry to terms of the shape {outer.entries}"
        )
    return inner if outer.kept is None else inner.only(outer.kept)


def _rescaled(h: Lowered, scale: Array, offset: Array) -> Lowered:
    """x ↦ h(scale·x + offset)."""
    if (scale == 1).all() and not offset.any():
        return h
    return Lowered(
        composed(h.terms, scale, offset),
        lambda t, slack: h.losses(scale * t + offset, slack * scale),
    )


def _check(
    binding: Binding, outer: BoundTerm, h: ScalarTerms, inner: list[Term]
) -> None:
    """h, with the offset in it, must not fall; and k and a bound must be attainable."""
    term, zero, source = outer.term, np.zeros(len(h)), binding.primal.objective.source
    if not np.isfinite(outer.argument.offsets).all():
        raise ValueError(f"in {source(term)}, some data are not finite")
    others = [each for each in inner if not isinstance(each.function, L2)]
    is_positive = is_norm(others) and not outer.argument.maps
    lowest = zero + (1e-12 if is_positive else -np.inf)
    if ((h.upper > 0) & ((h.lower > 0) | (h.decisions(zero)[0] > lowest))).any():
        refuse_falling(term.function, " + ".join(map(source, inner)))
    if is_positive and (h.decision_range[1] < 0).any():
        raise NoSolutionError(
            f"the problem is infeasible: {source(term)} bounds a norm "
            "by a negative number"
        )
    if isinstance(term.function, PositivePart):
        taus = {u.key for u in term.unknowns}
        for cost in binding.primal.terms:
            if cost.function is None and getattr(cost.argument, "key", None) in taus:
                k, count = (binding.factor(t) for t in (cost, term))
                if k > outer.weights.sum() * (1 + 1e-12):
                    raise ValueError(
                        f"sum_largest asks for the {k / count:g} largest of only "
                        f"{outer.weights.sum() / count:g} losses; lower k"
                    )
