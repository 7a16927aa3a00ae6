"""A sum of regularizers, sorted by the role that each plays in the problem."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from fenchelsvm.model.formulas import Radial
from fenchelsvm.model.regularizers import (
    L2,
    BaseRegularizer,
    BiasCost,
    BiasPenalty,
    GroupLasso,
    NuBudget,
    Separable,
    Subspace,
)

R = TypeVar("R", bound=BaseRegularizer)


@dataclass(frozen=True)
class Penalties:
    """`ridge` is the total lam of the L2 parts, and `coordinates` act on w itself."""

    ridge: float
    radial: Radial | None
    coordinates: tuple[Separable | GroupLasso, ...]
    subspace: Subspace | None
    bias_penalty: BiasPenalty | None
    bias_cost: BiasCost | None
    budget: NuBudget | None

    @classmethod
    def of(cls, regularizer: BaseRegularizer) -> Penalties:
        parts = regularizer._summands()

        def single(kind: type[R]) -> R | None:
            found = [part for part in parts if isinstance(part, kind)]
            if len(found) > 1:
                raise ValueError(f"a problem can have only one {kind.__name__}")
            return found[0] if found else None

        return cls(
            ridge=sum(part._value("lam") for part in parts if isinstance(part, L2)),
            radial=single(Radial),
            coordinates=tuple(
                part
                for part in parts
                if isinstance(part, Separable | GroupLasso)
                and not isinstance(part, L2 | BiasPenalty)
            ),
            subspace=single(Subspace),
            bias_penalty=single(BiasPenalty),
            bias_cost=single(BiasCost),
            budget=single(NuBudget),
        )
