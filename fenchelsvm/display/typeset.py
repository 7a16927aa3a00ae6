"""Problems and their parts as formulas, which is how notebooks show them."""

from __future__ import annotations

from fenchelsvm.convex.expr import ONE
from fenchelsvm.display.loss_text import loss_text
from fenchelsvm.display.notation import (
    Math,
    Row,
    join,
    labelled,
    math,
    rows_as_latex,
    total,
    verbatim,
)
from fenchelsvm.display.operator_text import operator_text
from fenchelsvm.display.penalty_text import LETTERS, PenaltyText, Wording
from fenchelsvm.display.printing import Glyphs
from fenchelsvm.display.statement import Statement
from fenchelsvm.model import kernels
from fenchelsvm.model.loss import BaseLoss
from fenchelsvm.model.losses import Ball
from fenchelsvm.model.operators import Operator
from fenchelsvm.model.part import Part
from fenchelsvm.model.penalties import Penalties
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import BaseRegularizer

_KERNELS: dict[type, str] = {
    kernels.Linear: "⟨x, x′⟩",
    kernels.RBF: "exp(−γ·‖x − x′‖²)",
    kernels.Laplacian: "exp(−γ·‖x − x′‖₁)",
    kernels.Sigmoid: "tanh(γ·⟨x, x′⟩ + c₀)",
}


def typeset(part: Part) -> str | None:
    """Displayed LaTeX, or None for a part that is better shown as it prints."""
    try:
        rows = _rows(part)
    except ValueError:  # such as a sum of regularizers that no problem accepts
        return None
    return f"$${rows_as_latex(rows)}$$" if rows else None


def _rows(part: Part) -> list[Row]:
    if isinstance(part, Problem):
        return Statement(part).primal_rows()
    if isinstance(part, BaseLoss):
        return _loss(part)
    if isinstance(part, BaseRegularizer):
        return _regularizer(part)
    if isinstance(part, Operator):
        text = operator_text(Problem(operator=part))
        where = [text.features_of(part.kernel), *map(math, text.notes)]
        return [("decision", math(text.decision)), *labelled("where", where)]
    if type(part) in _KERNELS and not isinstance(getattr(part, "gamma", 0), tuple):
        formula = math(f"k(x, x′) = {_KERNELS[type(part)]}")
        return [("kernel", formula), ("", verbatim(repr(part)))]
    return []


def _listed(settings: list[Math]) -> list[Math]:
    return [join(",  ", settings)] if settings else []


def _loss(loss: BaseLoss) -> list[Row]:
    text = loss_text(loss, "", ONE, {}, Glyphs(LETTERS))
    term = text.primal
    head = math("ℓ(tᵢ)" if loss._purpose() == "multiclass" else "ℓ(t)")
    stated = [] if term.formula == head else [head + math(" = ") + term.formula]
    target = [math("y = k(x, x)/2")] * isinstance(loss, Ball)
    return [
        *labelled("loss", stated + term.definitions),
        *labelled("subject to", term.constraints),
        *labelled("where", target + _listed(text.settings)),
    ]


def _regularizer(regularizer: BaseRegularizer) -> list[Row]:
    penalties = Penalties.of(regularizer)
    text = PenaltyText(penalties, Glyphs(LETTERS))
    written, where = text.written(Wording()), _listed(text.settings)
    if penalties.budget or penalties.bias_cost:
        where.insert(0, math("S` is the total weight of the samples`"))
    return [
        ("regularizer", math("R = ") + total(written.primal)),
        *labelled("subject to", written.primal_constraints),
        *labelled("where", written.primal_definitions + where),
    ]
