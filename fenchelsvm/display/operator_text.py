"""An operator T and its adjoint T*, in formulas."""

from dataclasses import dataclass

from fenchelsvm.display.notation import Math, math, verbatim
from fenchelsvm.display.penalty_text import Wording
from fenchelsvm.model.multiclass import MulticlassLoss
from fenchelsvm.model.operators import Affine, Pairwise
from fenchelsvm.model.problem import Problem


@dataclass(frozen=True)
class OperatorText:
    """Templates in which φ(…) marks a feature vector and K the kernel matrix.

    `index` counts the terms of the loss and `output` the classes, if there are
    several outputs. `coefficient` is the multiple of row i in the expansion of w,
    and `coefficients` is the vector of them.
    """

    index: str
    decision: str
    coefficient: str
    coefficients: str
    square: str
    bias: str | None
    offset: str
    output: str = ""
    notes: tuple[str, ...] = ()
    is_affine: bool = False

    def wording(self, explicit: bool, spent: Math) -> Wording:
        return Wording(
            vector=math("Xᵀ" + self.coefficients.removesuffix("ₖ")),
            expansion=self.features(f"Σᵢ {self.coefficient}·φ(xᵢ)", explicit),
            square=math(self.square),
            projected=math(self.square.replace("K", "Kₛ")),
            bias=math(self.bias) if self.bias else None,
            spent=spent,
            output=self.output,
        )

    @staticmethod
    def features_of(kernel: object) -> Math:
        return math("⟨φ(x), φ(x′)⟩ = k(x, x′)`, with `k = ") + verbatim(repr(kernel))

    @staticmethod
    def features(template: str, explicit: bool) -> Math:
        """The template, with the points themselves as features if `explicit`."""
        for point in ("xᵢ", "xⱼ", "x") if explicit else ():
            template = template.replace(f"φ({point})", point)
        return math(template)


def operator_text(problem: Problem) -> OperatorText:
    operator = problem.operator
    if type(operator).design is Pairwise.design:
        return _PAIRWISE
    if not (isinstance(operator, Affine) and type(operator).design is Affine.design):
        return _BY_DESIGN
    k = "ₖ" if isinstance(problem.loss, MulticlassLoss) else ""
    offset = f" + b{k}" if operator.bias else ""
    return OperatorText(
        index="ᵢ",
        decision=f"tᵢ{k} = ⟨w{k}, φ(xᵢ)⟩{offset}",
        coefficient=f"αᵢ{k}",
        coefficients=f"α{k}",
        square="Σₖ αₖᵀKαₖ" if k else "αᵀKα",
        bias=f"Σᵢ αᵢ{k}" if operator.bias else None,
        offset=offset,
        output=k,
        notes=("k` counts the classes; `w` holds all `wₖ`, and `α` all columns `αₖ",)
        if k
        else (),
        is_affine=True,
    )


_PAIRWISE = OperatorText(
    index="ₚ",
    decision="tₚ = ⟨w, φ(xᵢ) − φ(xⱼ)⟩",
    coefficient="(Aᵀα)ᵢ",
    coefficients="Aᵀα",
    square="αᵀAKAᵀα",
    bias=None,
    offset="",
    notes=(
        "p = (i, j)` is a pair in one group with `i` ranked above `j`; `yₚ = 1",
        "`row `p` of `A` is `1` at `i` and `−1` at `j",
    ),
)

_BY_DESIGN = OperatorText(
    index="ₚ",
    decision="tₚ = Σᵢ Aₚᵢ·⟨w, φ(xᵢ)⟩ + (Eb)ₚ",
    coefficient="(Aᵀα)ᵢ",
    coefficients="Aᵀα",
    square="αᵀAKAᵀα",
    bias="Eᵀα",
    offset="",
    notes=(
        "A`, `E` and the targets `yₚ` are the operator's design; `p` counts its terms`",
    ),
)
