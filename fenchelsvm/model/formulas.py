"""Parts that users state as formulas: a loss, a regularizer, a radial regularizer."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from fenchelsvm.convex.expr import Expr, Values
from fenchelsvm.convex.function import Composite
from fenchelsvm.convex.parse import parse, parse_condition
from fenchelsvm.model.loss import ScalarLoss, Task
from fenchelsvm.model.part import FiniteEach, Positive
from fenchelsvm.model.regularizers import BaseRegularizer, Separable


class Loss(ScalarLoss):
    """A loss given as a formula in the decision t and the target y."""

    expr: str
    subject_to: str | None = None
    conjugate_formula: str | None = None
    task: Literal["classification", "regression", "unsupervised"] | None = None
    params: dict[str, FiniteEach] = Field(default_factory=dict)


class Regularizer(Separable):
    """A formula in w, summed over the coordinates of the weight vector."""

    expr: str
    subject_to: str | None = None
    params: dict[str, FiniteEach] = Field(default_factory=dict)


class Radial(BaseRegularizer):
    """h(lam/2·‖w‖²) for a convex, strictly increasing formula h in s."""

    expr: str
    lam: Positive = 1.0

    def _declared(self) -> Expr:
        """h, in the symbol s."""
        return parse(self.expr, "s")
