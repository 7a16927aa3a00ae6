"""Linear terms and factors, in formulas."""

from __future__ import annotations

from math import prod

from fenchelsvm.display.adjoint import Seed
from fenchelsvm.display.entries import Entries
from fenchelsvm.display.notation import Math, math, negated, product
from fenchelsvm.display.printing import numeral, setting
from fenchelsvm.display.written import Written
from fenchelsvm.model.expressions import Expression, walk
from fenchelsvm.model.terms import Term


def is_price(term: Term) -> bool:
    return term.function is None and term.argument.op == "variable"


def price(factor: Expression, entries: Entries) -> tuple[Math, list[Math]]:
    """A factor as a formula, and its settings: a share of the total weight is νS."""
    if factor.op == "mul" and [arg.op for arg in factor.args] == ["constant", "sample"]:
        nu = entries.symbols.own(factor.args[0], "ν")
        return nu + entries.total_weight, [setting(nu, factor.args[0].value)]
    if all(node.op in ("constant", "mul") for node in walk(factor)):
        return numeral(_number(factor)), []
    return entries(factor, ()), []


def _number(product: Expression) -> float:
    return prod(map(_number, product.args)) if product.args else float(product.value)


def cost_text(term: Term, entries: Entries, scale: Math) -> tuple[Seed, Written]:
    """A linear term ⟨h, ω⟩ + c takes h from T*α, and c from the dual's objective."""
    factor, settings = price(term.factor, entries)
    factor, e = product(scale, factor), term.argument
    axes = entries.shapes(e)
    value = entries.summed(axes, lambda at: entries(e, at))
    constant = entries.summed(axes, lambda at: entries(e, at, offset=True))
    rule = math("`linear term:`  (R(ω) + ⟨h, ω⟩)* = R*(v − h)")
    return Seed(e, axes, lambda _: negated(factor), vanishes=False), Written(
        primal=[product(factor, value)],
        dual=[negated(product(factor, constant))],
        rules=[rule] * bool(e.unknowns),
        settings=settings,
    )
