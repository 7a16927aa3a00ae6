"""A sum of regularizers, with its conjugate and its subdifferential, in formulas.

The same text serves `regularizer.conjugate()`, where the argument is a plain v, and
the dual, where it is T*α. A `Wording` says which.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from fenchelsvm.convex.expr import ONE, Expr
from fenchelsvm.display.listing import listed
from fenchelsvm.display.notation import (
    NOTHING,
    Math,
    brackets,
    join,
    math,
    over,
    summed,
    times,
    total,
)
from fenchelsvm.display.printing import Glyphs, Names, setting, show
from fenchelsvm.display.scalar_text import ScalarText
from fenchelsvm.model.penalties import Penalties
from fenchelsvm.model.regularizers import L1, GroupLasso, Separable

LETTERS = "αβθλμνρξφbcfhknpstuvwxyCKSX"
"""The letters that the printed problems use, and users' parameters must avoid."""


@dataclass(frozen=True)
class Wording:
    """How the arguments of R* are written.

    `vector` is the multiplier of w in coordinates and `expansion` in feature space;
    `square` and `projected` are its squared norm before and after the projection
    onto a subspace. `bias` multiplies the unpenalised b, and `spent` multiplies ρ.
    With several outputs `output` is the subscript that counts them.
    """

    vector: Math = field(default_factory=lambda: math("v"))
    expansion: Math = field(default_factory=lambda: math("v"))
    square: Math = field(default_factory=lambda: math("‖v‖²"))
    projected: Math = field(default_factory=lambda: math("‖Πv‖²"))
    bias: Math | None = field(default_factory=lambda: math("v₀"))
    spent: Math = field(default_factory=lambda: math("v_ρ"))
    output: str = ""


@dataclass
class Written:
    """What regularizers add to the primal, to the dual, and to the link between."""

    primal: list[Math] = field(default_factory=list)
    primal_constraints: list[Math] = field(default_factory=list)
    primal_definitions: list[Math] = field(default_factory=list)
    dual: list[Math] = field(default_factory=list)
    variables: list[Math] = field(default_factory=list)
    constraints: list[Math] = field(default_factory=list)
    definitions: list[Math] = field(default_factory=list)
    optimality: list[Math] = field(default_factory=list)
    rules: list[Math] = field(default_factory=list)


def for_all(index: str, formula: Math) -> Math:
    letter = {"ᵢ": "i", "ⱼ": "j", "ₖ": "k", "ₚ": "p"}.get(index, index)
    return formula + math(f"  `for all `{letter}") if index else formula


class PenaltyText:
    """The regularizers times `scale`. With `unit_ridge` that makes the ridge ½‖w‖²."""

    def __init__(
        self,
        penalties: Penalties,
        glyphs: Glyphs,
        scale: Expr = ONE,
        names: Names | None = None,
        unit_ridge: bool = False,
    ) -> None:
        self.penalties, self._scale, self._names = penalties, scale, names or {}
        self._factor = show(scale, names)
        self._ridge = math("1" if unit_ridge else "λ")
        self.settings = [setting(math("λ"), penalties.ridge)] if penalties.ridge else []
        self._coordinates = [self._named(p, glyphs) for p in penalties.coordinates]
        for part, name, letter in (
            (penalties.radial, "lam", "λ_h"),
            (penalties.bias_penalty, "mu", "μ"),
            (penalties.bias_cost, "nu", "ν"),
            (penalties.budget, "nu", self._budget_letter),
        ):
            if part:
                self.settings.append(setting(math(letter), getattr(part, name)))

    @property
    def _budget_letter(self) -> str:
        return "ν′" if self.penalties.bias_cost else "ν"

    @property
    def curvature(self) -> Math:
        """The multiple of ½‖w‖² that is at work in the optimum."""
        ridge = [self._ridge] if self.penalties.ridge else []
        return total(ridge + ([math("θ·λ_h")] if self.penalties.radial else []))

    def _named(self, part: Separable | GroupLasso, glyphs: Glyphs) -> Names:
        if isinstance(part, GroupLasso):
            values, letter = {"lam": part.lam}, glyphs.new("lam2")
            names = {
                "lam": letter if isinstance(part.lam, float) else math("({})_g", letter)
            }
        else:
            values = part._parameters()
            renamed = {"lam1": values["lam"]} if isinstance(part, L1) else values
            names = dict(zip(values, glyphs.of(renamed, "ⱼ").values(), strict=True))
        self.settings += [setting(names[name], values[name]) for name in values]
        return {**self._names, **names}

    def written(self, wording: Wording) -> Written:
        out, penalties = Written(), self.penalties
        if penalties.coordinates:
            self._with_coordinates(out, wording)
        elif penalties.subspace:
            self._with_subspace(out, wording)
        elif penalties.ridge or penalties.radial:
            head = math(f"w{wording.output}")
            self._quadratic(out, wording.square, head, wording.expansion)
        if wording.bias is not None:
            self._bias(out, wording.bias, wording.output)
        if penalties.budget:
            self._budget(out, wording.spent, penalties.budget.equality)
        return out

    def _quadratic(self, out: Written, square: Math, w: Math, vector: Math) -> None:
        curvature = self.curvature
        twice = math("2λ") if curvature.text == "λ" else times(math("2"), curvature)
        out.dual.insert(0, over(square, twice))
        out.optimality.insert(0, math("{} = {}", w, over(vector, curvature)))
        if self.penalties.ridge:
            half = (
                math("½‖w‖²")
                if self._ridge.text == "1"
                else over(math("λ‖w‖²"), math("2"))
            )
            out.primal.insert(0, half)
            out.rules.insert(0, math("`ridge:`  (λ‖w‖²/2)* = ‖v‖²/(2λ)"))
        if radial := self.penalties.radial:
            text = ScalarText(listed(radial._composite, {}), self._names)
            h = text.declared(math("h(s)"), math("s"), "s", (radial._declared(), None))
            out.primal.append(times(self._factor, math("h(s)")))
            out.primal_definitions += h.definitions or [math("h(s) = ") + h.formula]
            out.primal_definitions.append(
                math("s = ") + over(math("λ_h·‖w‖²"), math("2"))
            )
            term = text.conjugate(math("h*(θ)"), math("θ"), self._scale, 1)
            out.dual.append(term.formula)
            out.variables.append(math("θ"))
            out.constraints += [math("θ ≥ 0"), *term.constraints]
            out.definitions += term.definitions
            out.optimality += text.slopes(math("θ"), math("s"), self._scale)
            out.rules.append(
                math("`radial:`  (h(λ‖w‖²/2))* = inf_(θ ≥ 0) h*(θ) + ‖v‖²/(2θλ)")
            )

    def _with_subspace(self, out: Written, wording: Wording) -> None:
        out.primal_constraints.append(math(f"w{wording.output} = Πw{wording.output}"))
        out.primal_definitions.append(
            math("Π` projects onto the span of the landmarks' features `φ(zⱼ)")
        )
        projected = math("Π") + wording.expansion
        if self.penalties.ridge or self.penalties.radial:
            self._quadratic(
                out, wording.projected, math(f"w{wording.output}"), projected
            )
        else:
            out.constraints.append(projected + math(" = 0"))
            out.optimality.append(projected + math(" = 0"))
        out.rules.append(math("`subspace:  keeping `w` to it puts `Πv` in place of `v"))

    def _with_coordinates(self, out: Written, wording: Wording) -> None:
        parts = self.penalties.coordinates
        quadratic = self.penalties.ridge or self.penalties.radial
        shares = [math("u" + "′" * index) for index in range(len(parts))]
        alone = len(parts) == 1 and not quadratic
        if alone:
            shares = [
                wording.vector
                if wording.vector.text == "v"
                else brackets(wording.vector)
            ]
        for share, part, names in zip(shares, parts, self._coordinates, strict=True):
            if isinstance(part, GroupLasso):
                self._groups(out, share, names["lam"])
            else:
                self._separable(out, share, part, names)
        if alone:
            return
        if quadratic:
            rest = join(" − ", [wording.vector, *shares])
            self._quadratic(out, math("‖{}‖²", rest), math("w"), rest)
        else:
            out.constraints.append(math("{} = {}", total(shares), wording.vector))
        out.variables += shares
        out.rules.append(math("`sum:`  (R₁ + R₂)*(v) = min_u R₁*(v − u) + R₂*(u)"))

    def _separable(
        self, out: Written, share: Math, part: Separable, names: Names
    ) -> None:
        regimes = listed(part._composite, part._parameters())
        text, w = ScalarText(regimes, names), math("wⱼ")
        letter, u = math("r" + "′" * share.text.count("′")), share + math("ⱼ")
        declared = part._declared(regimes[0].values)
        primal = text.declared(math("{}(wⱼ)", letter), w, "w", declared)
        if primal.formula.text != "0":
            out.primal.append(times(self._factor, summed("ⱼ", primal.formula)))
        out.primal_constraints += [for_all("ⱼ", c) for c in primal.constraints]
        out.primal_definitions += primal.definitions
        term = text.conjugate(math("{}*({})", letter, u), u, self._scale, 1)
        out.dual.append(summed("ⱼ", term.formula))
        out.constraints += [for_all("ⱼ", c) for c in term.constraints]
        out.definitions += term.definitions
        out.optimality += text.slopes(u, w, self._scale)
        out.rules.append(math("`coordinates:`  (Σⱼ r(wⱼ))* = Σⱼ r*(vⱼ)"))

    def _groups(self, out: Written, share: Math, lam: Math) -> None:
        radius, u = times(self._factor, lam), share + math("_g")
        out.primal.append(math("Σ_g {}·‖w_g‖", radius))
        out.constraints += [
            for_all("g", math("‖{}‖ ≤ {}", u, radius)),
            math("{}ⱼ = 0  `if `j` is in no group`", share),
        ]
        direction = over(math("{}·w_g", radius), math("‖w_g‖"))
        out.optimality.append(math("{} = {}  `if `w_g ≠ 0", u, direction))
        out.rules.append(math("`norm:`  (λ‖w_g‖)* = 0` if `‖v_g‖ ≤ λ`, else `+∞"))

    def _bias(self, out: Written, multiplier: Math, output: str) -> None:
        b, price = math(f"b{output}"), math("0")
        if self.penalties.bias_cost:
            price = times(self._factor, math("νS"))
            out.primal.append(price + math("·b"))
            out.rules.append(math("`linear term:`  (R(b) + p·b)* = R*(v₀ − p)"))
        if not self.penalties.bias_penalty:
            out.constraints.insert(
                0, for_all(output, math("{} = {}", multiplier, price))
            )
            out.rules.append(math("`free variable:`  0* = 0` if `v₀ = 0`, else `+∞"))
            return
        excess = multiplier if price.text == "0" else math("{} − {}", multiplier, price)
        mu, each = (
            times(self._factor, math("μ")),
            math(f"Σ{output} ") if output else NOTHING,
        )
        square = (excess if excess.text == "v₀" else brackets(excess)) + math("²")
        out.primal.append(each + over(math("{}·{}²", mu, b), math("2")))
        out.dual.append(each + over(square, math("2·") + mu))
        out.optimality.append(math("{} = {}", b, over(excess, mu)))
        out.rules.append(math("`penalised bias:`  (μb²/2)* = v₀²/(2μ)"))

    def _budget(self, out: Written, spent: Math, equality: bool) -> None:
        budget = times(self._factor, math(f"{self._budget_letter}S"))
        out.primal.append(budget + math("·ρ"))
        relation = "=" if equality else "≤"
        out.constraints.append(math(f"{{}} {relation} {{}}", spent, budget))
        if not equality:
            out.primal_constraints.append(math("ρ ≥ 0"))
            out.optimality.append(math("ρ·({} − {}) = 0", budget, spent))
        out.rules.append(
            math(f"`budget:`  (p·ρ)* = 0` if `v_ρ {relation} p`, else `+∞")
        )
