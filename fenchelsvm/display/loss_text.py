"""The loss sum L and its conjugate L*(−α), in formulas."""

from __future__ import annotations

from dataclasses import dataclass

from fenchelsvm.convex.expr import ONE, ZERO, Expr
from fenchelsvm.convex.function import Composite
from fenchelsvm.convex.regime import is_infinite
from fenchelsvm.display.listing import listed
from fenchelsvm.display.multiclass_views import JOINT_LOSSES, JointLoss
from fenchelsvm.display.notation import Math, join, math, over, times
from fenchelsvm.display.printing import Glyphs, Names, setting, show
from fenchelsvm.display.scalar_text import ScalarText, Term
from fenchelsvm.model.loss import BaseLoss, ScalarLoss, Smoothed
from fenchelsvm.model.multiclass import MulticlassLoss

_SUM_RULES = (
    "`sum over samples:`  (Σᵢ ℓᵢ(tᵢ))* = Σᵢ ℓᵢ*(vᵢ)",
    "`weight:`  (c·ℓ)*(v) = c·ℓ*(v/c)",
)


@dataclass(frozen=True)
class LossText:
    """One term of the loss before its weight, and that term of the dual."""

    primal: Term
    dual: Term
    optimality: list[Math]
    rules: list[Math]
    settings: list[Math]
    source: ScalarText | JointLoss

    @property
    def is_finite(self) -> bool:
        """Whether the loss has a value at every decision."""
        if not isinstance(self.source, ScalarText):
            return not self.primal.constraints
        units = [regime.composite.unit for regime in self.source.regimes]
        ends = [end for u in units for end in (u.pieces[0].lower, u.pieces[-1].upper)]
        return all(map(is_infinite, ends))

    @property
    def is_two_sided(self) -> bool:
        """Whether the loss both falls and rises, so that α takes both signs."""
        regimes = self.source.regimes if isinstance(self.source, ScalarText) else []
        return any(
            regime.composite.unit.conjugate_pieces[0].lower.evaluate(regime.values)
            < 0
            < regime.composite.unit.conjugate_pieces[-1].upper.evaluate(regime.values)
            for regime in regimes
        )


def loss_text(
    loss: BaseLoss, index: str, weight: Expr, names: Names, glyphs: Glyphs
) -> LossText:
    if isinstance(loss, ScalarLoss):
        return _scalar(loss, index, weight, names, glyphs)
    assert isinstance(loss, MulticlassLoss)
    return _joint(JOINT_LOSSES[loss._terms], show(weight, names))


def _scalar(
    loss: ScalarLoss, index: str, weight: Expr, names: Names, glyphs: Glyphs
) -> LossText:
    parameters = loss._parameters()
    names = {**names, **glyphs.of(parameters, index), "y": math(f"y{index}")}
    regimes = listed(loss._composite, parameters, loss._purpose() == "classification")
    text = ScalarText(regimes, names)
    t, alpha = math(f"t{index}"), math(f"α{index}")
    head = math(f"ℓ{index}(t{index})")
    if isinstance(loss, Smoothed):
        primal = text.function(head, t)
    else:
        primal = text.declared(head, t, "t", loss._declared(regimes[0].values))
    rules = [*_SUM_RULES, *(r for each in regimes for r in _rules(each.composite))]
    if isinstance(loss, Smoothed):
        rules.append("`smoothing:`  (δ·m(x/δ))* = δ·m*")
    return LossText(
        primal=primal,
        dual=text.conjugate(math(f"f{index}(α{index})"), alpha, weight, -1),
        optimality=text.slopes(alpha, t, -weight),
        rules=[math(rule) for rule in dict.fromkeys(rules)],
        settings=[setting(names[name], value) for name, value in parameters.items()],
        source=text,
    )


def _rules(composite: Composite) -> list[str]:
    """The rules that lead from the pieces of a loss to those of its conjugate."""
    unit = composite.unit
    primal, dual = (
        [piece.coefficients for piece in pieces]
        for pieces in (unit.pieces, unit.conjugate_pieces)
    )
    used = {
        "`affine argument:`  (g(s·t + d))* = g*(v/s) − d·v/s": (
            (composite.scale, composite.shift) != (ONE, ZERO)
        ),
        "`kink:  a kink or bound of `g` at `z` is a piece of `g*` with slope `z": any(
            c and c[2] == ZERO for c in dual
        ),
        "`line:  a piece of `g` with slope `u` is a kink or bound of `g*` at `u": any(
            c and c[2] == ZERO for c in primal
        ),
        "`parabola:`  (a·z²/2)* = u²/(2a)": any(c and c[2] != ZERO for c in primal),
        "`curve:`  g*(u) = u·z − g(z)` where `g′(z) = u": None in primal,
    }
    return [rule for rule, applies in used.items() if applies]


def _joint(loss: JointLoss, weight: Math) -> LossText:
    def together(formulas: tuple[str, ...]) -> list[Math]:
        return [join(",  ", map(math, formulas))] if formulas else []

    slopes = math("vᵢₖ = −") + over(math("αᵢₖ"), weight)
    return LossText(
        primal=Term(math(loss.loss), [], together(loss.constraints)),
        dual=Term(
            times(weight, math(loss.conjugate)),
            [slopes, *map(math, loss.definitions)],
            together(loss.domain),
        ),
        optimality=[math(each) for each in loss.slopes],
        rules=[math(rule) for rule in _SUM_RULES],
        settings=[],
        source=loss,
    )
