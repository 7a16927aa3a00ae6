"""The derivation of a dual by Fenchel's theorem, step by step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from fenchelsvm.convex.algebra import tidy
from fenchelsvm.convex.function import Composite
from fenchelsvm.display.lagrangian import lagrangian_steps
from fenchelsvm.display.listing import Listed
from fenchelsvm.display.notation import (
    Math,
    Prose,
    Row,
    join,
    labelled,
    math,
    over,
    times,
    total,
)
from fenchelsvm.display.penalty_text import Wording
from fenchelsvm.display.printing import show
from fenchelsvm.display.scalar_text import ScalarText
from fenchelsvm.display.scalar_views import by_regime
from fenchelsvm.display.statement import Statement
from fenchelsvm.display.steps import Step
from fenchelsvm.display.tables import (
    ARGUMENT,
    arranged,
    conjugate_table,
    function_table,
)
from fenchelsvm.model.losses import Ball


@dataclass(frozen=True, repr=False)
class Explanation:
    """A derivation. It prints as text, and `latex()` gives it for a document's body."""

    _routes: dict[str, list[Step]]

    def _render(
        self, heading: Callable[[str], str], step: Callable[[Step, int], str]
    ) -> str:
        blocks = []
        for title, steps in self._routes.items():
            blocks += [heading(title), *(step(s, n) for n, s in enumerate(steps, 1))]
        return "\n\n".join(blocks)

    def latex(self) -> str:
        """Paragraphs and displayed formulas, which need amsmath and amssymb."""
        return self._render(lambda title: f"\\subsection*{{{title}}}", Step.latex)

    def __str__(self) -> str:
        return self._render(lambda title: f"{title}\n{'=' * len(title)}", Step.text)

    def __repr__(self) -> str:
        return str(self)

    def _repr_markdown_(self) -> str:
        return self._render(lambda title: f"#### {title}", Step.markdown)


def explain(statement: Statement) -> Explanation:
    steps = (_primal, _duality, _adjoint, _regularizer, _loss, _dual, _way_back)
    routes = {"The Fenchel route": [step(statement) for step in steps]}
    if lagrangian := lagrangian_steps(statement):
        routes["The Lagrangian route"] = lagrangian
    return Explanation(routes)


def _primal(statement: Statement) -> Step:
    reason = (
        "The objective is a regularizer $R$ of the model $ω = ({})$ plus a loss $L$ "
        "of the decisions $t = Tω$, where $T$ is linear."
    )
    if isinstance(statement.problem.loss, Ball):
        reason += (
            " The ball has the centre $w$ and the squared radius $2b + ‖w‖²$, so it "
            "holds a sample exactly if $tᵢ ≥ yᵢ$."
        )
    if statement.convention != "lambda":
        has_ridge = statement.problem._penalties.ridge
        reason += (
            " The declared objective is multiplied by ${}$"
            + (", which makes the ridge $½‖w‖²$" if has_ridge else "")
            + ". That leaves the model as it is, and scales the multipliers alike. "
            "All samples weigh 1 here; a weight would multiply $C$."
        )
    parts = statement.primal_variables, statement.weight
    return Step("The primal problem", Prose(reason, parts), statement.primal_rows())


def _duality(statement: Statement) -> Step:
    reason = (
        "The conjugate $g*(v)$ is the supremum of $⟨v, z⟩ − g(z)$ over $z$. So "
        "$g(z) + g*(v) ≥ ⟨v, z⟩$, with equality exactly if $v ∈ ∂g(z)$. Write this "
        "once for $R$ and once for $L$, with a multiplier in $α$ for each decision. "
        "In the sum, the inner products cancel. "
    )
    if not statement.loss.is_finite:
        reason += (
            "The gap closes if some model's decisions lie strictly inside the domain "
            "of the loss, or anywhere in it if the loss is piecewise linear."
        )
    else:
        reason += "The loss is finite and continuous, so the gap closes at the optimum."
    rows = [
        ("regularizer", math("R(ω) + R*(T*α) ≥ ⟨T*α, ω⟩")),
        ("loss", math("L(Tω) + L*(−α) ≥ −⟨α, Tω⟩")),
        ("primal", math("P(ω) = R(ω) + L(Tω)")),
        ("dual", math("D(α) = R*(T*α) + L*(−α)")),
        ("gap", math("P(ω) + D(α) ≥ 0  `for all `ω` and `α")),
    ]
    return Step("Fenchel duality", Prose(reason), rows)


def _adjoint(statement: Statement) -> Step:
    wording, k = statement.wording, statement.operator.output
    rows = [("weights", math(f"v{k} = ") + wording.expansion)]
    if not statement.problem._penalties.coordinates:
        kernel = math("`, with `Kᵢⱼ = ⟨φ(xᵢ), φ(xⱼ)⟩")
        rows.append(("", math("‖v‖² = ") + wording.square + kernel))
    if wording.bias:
        rows.append(("bias", math("v_(0k) = " if k else "v₀ = ") + wording.bias))
    reason = (
        "$T*$ is defined by $⟨α, Tω⟩ = ⟨T*α, ω⟩$: multiply each decision by its "
        "multiplier, add up, and collect the coefficient of each variable."
    )
    if statement.problem._penalties.budget:
        rows.append(("budget", math("v_ρ = ") + wording.spent))
        reason += " A decision that moves by $ρ$ moves the way in which its loss falls."
    return Step("The adjoint of the operator", Prose(reason), rows)


def _regularizer(statement: Statement) -> Step:
    k = statement.operator.output
    bias = math("v_(0k)" if k else "v₀") if statement.wording.bias else None
    written = statement.regularizer(Wording(bias=bias, output=k))
    value = math("R* = ") + total(written.dual)
    if written.variables:
        value += math("`, at the best `") + join(", ", written.variables)
    reason = (
        "Parts on different variables are conjugated one by one. Where a conjugate "
        "is $+∞$, the dual gets a constraint."
    )
    if bias and not statement.problem._penalties.bias_penalty:
        reason += (
            " Nothing holds $b$ back, so the supremum over $b$ is finite for only one "
            "value of its coefficient."
        )
    rows = [
        *labelled("by", dict.fromkeys(written.rules)),
        ("so", value),
        *labelled("finite if", written.constraints),
        *labelled("where", written.definitions),
    ]
    return Step("The conjugate of the regularizer", Prose(reason), rows)


def _loss(statement: Statement) -> Step:
    loss, i = statement.loss, statement.index
    rows = labelled("by", loss.rules)
    reason = "The loss is a sum, so its conjugate is the sum of its terms' conjugates. "
    if isinstance(loss.source, ScalarText):
        reason += (
            "Each term is a weight times a unit function $g$ of an affine argument, "
            "and $g*$ follows from $g$ piece by piece."
        )
        rows += _unit_rows(loss.source, i, statement.weight)
    else:
        reason += "Each term couples the decisions of one sample, one for each class."
    rows += [
        ("so", math("L*(−α) = ") + statement.loss_sum),
        *labelled("finite if", statement.each(loss.dual.constraints)),
        *labelled("where", loss.dual.definitions),
    ]
    return Step("The conjugate of the loss", Prose(reason), rows)


def _unit_rows(text: ScalarText, index: str, weight: Math) -> list[Row]:
    def names(argument: str) -> dict[str, Math]:
        return {**text.names, ARGUMENT.name: math(argument)}

    def unit(regime: Listed) -> Math:
        table = function_table(
            Composite(regime.composite.unit), regime.values, names("z")
        )
        return math("g(z) = ") + table.written()

    def conjugate(regime: Listed) -> Math:
        table = conjugate_table(
            Composite(regime.composite.unit), regime.values, names("u")
        )
        return math("g*(u) = ") + table.written()

    composite = text.regimes[0].composite
    argument = arranged(composite.scale * ARGUMENT + composite.shift)
    term = math(f"ℓ{index}(t{index}) = g({{}})", show(argument, names(f"t{index}")))
    # The scale is ±1 or a label, and so is its own inverse.
    alpha = names(f"α{index}")
    slope = over(show(tidy(-composite.scale * ARGUMENT), alpha), weight)
    rest = show(tidy(composite.shift * composite.scale * ARGUMENT), alpha)
    value = total([times(weight, math(f"g*(u{index})")), rest])
    return [
        *labelled("with", [term, *by_regime(text.regimes, text.names, unit)]),
        *labelled("and", by_regime(text.regimes, text.names, conjugate)),
        ("each term", value + math(f"`, at `u{index} = ") + slope),
    ]


def _dual(statement: Statement) -> Step:
    reason = (
        "Put $T*α$ into $R*$ and add $L*(−α)$. The least value of this problem is "
        "minus that of the primal."
    )
    return Step("The dual problem", Prose(reason), statement.dual_rows())


def _way_back(statement: Statement) -> Step:
    reason = (
        "The gap is zero exactly if both inequalities of step 2 are equalities: "
        "$T*α ∈ ∂R(ω)$ and $−α ∈ ∂L(Tω)$. The first gives the model. The second says "
        "that each multiplier is minus the slope of its loss, so it is zero wherever "
        "the loss is flat."
    )
    rows = [
        *labelled("optimality", statement.optimality),
        *labelled("prediction", statement.prediction),
    ]
    return Step("Back to the model", Prose(reason), rows)
