"""Norms, and the nondecreasing functions that the language applies to other terms."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from fenchelsvm.convex.expr import Values
from fenchelsvm.convex.function import Composite, ConvexFunction, written
from fenchelsvm.model.constraints import Indicator
from fenchelsvm.model.loss import ScalarLoss, Task
from fenchelsvm.model.regularizers import BaseRegularizer

if TYPE_CHECKING:
    from fenchelsvm.model.terms import Term

_Order = Annotated[  # JSON has no infinite numbers
    Annotated[float, Field(ge=1, allow_inf_nan=False)] | Literal["inf", "nuc"],
    BeforeValidator(lambda p: "inf" if isinstance(p, float) and p == math.inf else p),
]


class Norm(BaseRegularizer, abstract=True):
    """The p-norm of all entries, or of each row; or the sum of the singular values.

    Of functions, it is the p-norm of their Hilbert norms.
    """

    p: _Order = 2.0
    axis: Literal[1] | None = None

    _role: ClassVar[str] = "norm"

    @property
    def order(self) -> float:
        """p as a number; that of the singular values for the nuclear norm."""
        return 1.0 if self.p == "nuc" else float(self.p)

    @property
    def dual_order(self) -> float:
        p = self.order
        return math.inf if p == 1 else 1.0 if p == math.inf else p / (p - 1)

    def _entries(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:1] if self.axis else ()

    def source(self, term: Term) -> str:
        p = repr(self.p) if isinstance(self.p, str) else f"{self.p:g}"
        given = [repr(term.argument), *[p] * (p != "2"), *["axis=1"] * bool(self.axis)]
        return f"norm({', '.join(given)})"


class Rising(ScalarLoss, abstract=True):
    """A function of t alone that never falls."""

    _task: ClassVar[Task] = "regression"
    _role: ClassVar[str] = "outer"
    _scale: ClassVar[str] = "1"
    _shift: ClassVar[str] = "0"


class PositivePart(Rising, abstract=True):
    _formula: ClassVar[str] = "max(0, t)"
    _unit: ClassVar[ConvexFunction] = written("-inf | 0 | 0 | x | inf", "0 | 0 | 1")

    def source(self, term: Term) -> str:
        return f"sum(max(0, {term.argument!r}))"


class Power(Rising, abstract=True):
    """max(0, t)^p."""

    p: Annotated[float, Field(gt=1, allow_inf_nan=False)] = 2.0

    def source(self, term: Term) -> str:
        return f"({term.argument!r}) ** {self.p:g}"

    def _parameters(self) -> dict[str, Any]:
        return {}

    @property
    def _formula(self) -> str:  # type: ignore[override]
        return f"max(0, t)**{self.p!r}"

    def _composite(self, values: Values) -> Composite:
        p, q = self.p, self.p / (self.p - 1)
        conjugate = f"0 | {(p - 1) / p**q!r}*x**{q!r} | inf"
        return Composite(written(f"-inf | 0 | 0 | x**{p!r} | inf", conjugate))


class AtMost(Indicator, abstract=True):
    """The outer function of a bound on a term."""

    _subject_to: ClassVar[str | None] = "t <= 0"
    _source: ClassVar[str] = "{} <= 0"
    _unit: ClassVar[ConvexFunction] = written("-inf | 0 | 0", "0 | 0 | inf")
