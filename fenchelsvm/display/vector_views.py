"""The conjugates and subdifferentials of regularizers that are not separable.

The first argument of a view belongs to w. If no part acts on w, it belongs to the
part's own variable instead: the bias b, or else the ρ of a budget.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fenchelsvm.convex.numeric import Floats
from fenchelsvm.display.notation import Math, Row, Sheet, join, labelled, math, total
from fenchelsvm.display.penalty_text import LETTERS, PenaltyText, Wording, Written
from fenchelsvm.display.printing import Glyphs
from fenchelsvm.model.penalties import Penalties
from fenchelsvm.model.regularizers import BaseRegularizer
from fenchelsvm.model.vector_values import OnWeights

_SLACK = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class _View(Sheet):
    _regularizer: BaseRegularizer

    @cached_property
    def _parts(self) -> Penalties:
        return Penalties.of(self._regularizer)

    @property
    def _variables(self) -> list[str]:
        p = self._parts
        present = {
            "w": p.ridge or p.radial or p.coordinates or p.subspace,
            "b": p.bias_penalty or p.bias_cost,
            "ρ": p.budget,
        }
        return [name for name, part in present.items() if part]

    @property
    def _multipliers(self) -> Math:
        names = {"w": "v", "b": "v₀", "ρ": "v_ρ"}
        return join(", ", (math(names[each]) for each in self._variables))

    def _written(self) -> tuple[Written, list[Row]]:
        text = PenaltyText(self._parts, Glyphs(LETTERS))
        written = text.written(
            Wording() if "b" in self._variables else Wording(bias=None)
        )
        notes = [*written.definitions, *written.primal_definitions]
        if self._parts.bias_cost or self._parts.budget:
            notes.append(math("S` is the total weight of the samples`"))
        settings = [join(",  ", text.settings)] if text.settings else []
        return written, labelled("where", notes + settings)

    def _arguments(self, first: Any, bias: Any, rho: Any) -> dict[str, Any]:
        given = {"b": bias, "ρ": rho, self._variables[0]: first}
        return {n: np.asarray(v, float) for n, v in given.items() if v is not None}

    def _projector(self, width: int, landmarks: Any) -> Floats:
        """The projector onto the landmarks' span, for explicit features."""
        if self._parts.subspace is None:
            return np.eye(width)
        if self._parts.coordinates:
            raise ValueError("Subspace cannot be combined with parts on coordinates")
        own = self._parts.subspace.landmarks
        points = np.asarray(own if landmarks is None else landmarks, float)
        if points.ndim != 2 or points.shape[1] != width:
            raise ValueError(
                "to evaluate a Subspace, pass landmarks= with one row of "
                f"{width} features for each landmark"
            )
        return np.linalg.pinv(points) @ points

    def _prices(self, total_weight: float) -> tuple[float, float, float]:
        """The cost of b, its curvature, and the cost of ρ."""
        p = self._parts
        return (
            p.bias_cost.nu * total_weight if p.bias_cost else 0.0,
            p.bias_penalty.mu if p.bias_penalty else 0.0,
            p.budget.nu * total_weight if p.budget else 0.0,
        )

    @property
    def _rho_is_free(self) -> bool:
        return self._parts.budget is None or self._parts.budget.equality


def _zero_if(met: Any) -> Any:
    return np.where(met, 0.0, np.inf)


class VectorConjugate(_View):
    """R*, which prints, typesets with `latex()`, and evaluates."""

    def __call__(
        self,
        v: Any,
        *,
        bias: Any = None,
        rho: Any = None,
        total_weight: float = 1.0,
        landmarks: Any = None,
    ) -> Any:
        """R*(v) for vectors along the last axis; +∞ outside the domain.

        `bias` and `rho` are the multipliers of b and ρ, whose terms are left out
        unless they are given.
        """
        given, found = self._arguments(v, bias, rho), np.zeros(())
        cost, curvature, budget = self._prices(total_weight)
        if "w" in given:
            found = np.apply_along_axis(
                self._on_w, -1, np.atleast_1d(given["w"]), landmarks
            )
        if "b" in given and curvature:
            found = found + (given["b"] - cost) ** 2 / (2 * curvature)
        elif "b" in given:
            found = found + _zero_if(np.abs(given["b"] - cost) <= _SLACK * (1 + cost))
        if "ρ" in given:
            excess = given["ρ"] - budget
            excess = np.abs(excess) if self._rho_is_free else excess
            found = found + _zero_if(excess <= _SLACK * (1 + budget))
        return found[()]

    def _on_w(self, v: Floats, landmarks: Any) -> float:
        if self._parts.subspace:
            projected = self._projector(len(v), landmarks) @ v
            v = projected * (np.linalg.norm(projected) > _SLACK * np.linalg.norm(v))
        return OnWeights(self._parts, len(v)).conjugate(v)

    def _rows(self) -> list[Row]:
        written, notes = self._written()
        value = total(written.dual)
        if written.variables:
            value = math(
                "`the least, over `{}`, of  `{}", join(", ", written.variables), value
            )
        condition = "subject to" if written.variables else "finite if"
        return [
            ("", math("R*({}) = {}", self._multipliers, value)),
            *labelled(condition, written.constraints),
            *notes,
        ]


class VectorSubdifferential(_View):
    """∂R, which prints, typesets with `latex()`, and evaluates."""

    def __call__(
        self, point: Any, *, total_weight: float = 1.0, landmarks: Any = None
    ) -> tuple[Any, Any]:
        """The range of each coordinate over the subgradients; NaN if there are none."""
        x = np.asarray(point, float)
        cost, curvature, budget = self._prices(total_weight)
        if self._variables[0] == "w":
            ends = np.apply_along_axis(self._on_w, -1, np.atleast_1d(x), landmarks)
            return ends[..., 0, :], ends[..., 1, :]
        if self._variables[0] == "b":
            return (cost + curvature * x)[()], (cost + curvature * x)[()]
        upper = np.where((x >= 0) | self._rho_is_free, budget, np.nan)
        lower = np.where((x == 0) & (not self._rho_is_free), -np.inf, upper)
        return lower[()], upper[()]

    def _on_w(self, w: Floats, landmarks: Any) -> Floats:
        ends = OnWeights(self._parts, len(w)).slopes(w)
        if self._parts.subspace is None:
            return ends
        projector = self._projector(len(w), landmarks)
        if np.linalg.norm(w - projector @ w) > _SLACK * np.linalg.norm(w):
            return ends * np.nan
        return np.where(np.diag(projector) < 1 - _SLACK, [[-np.inf], [np.inf]], ends)

    def _rows(self) -> list[Row]:
        written, notes = self._written()
        point = join(", ", map(math, self._variables))
        head = math(
            "({}) ∈ ∂R({})" if len(self._variables) > 1 else "{} ∈ ∂R({})",
            self._multipliers,
            point,
        )
        if written.variables:
            head += math("`, for some `") + join(", ", written.variables) + math(",")
        conditions = (
            written.optimality + written.constraints + written.primal_constraints
        )
        return [("", head), *labelled("exactly if", dict.fromkeys(conditions)), *notes]
