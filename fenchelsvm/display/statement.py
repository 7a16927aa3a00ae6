"""A problem and its dual, composed from what each part says of itself."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from fenchelsvm.convex.expr import ONE, symbol
from fenchelsvm.display.loss_text import loss_text
from fenchelsvm.display.notation import (
    NOTHING,
    Math,
    Row,
    join,
    labelled,
    math,
    over,
    summed,
    times,
    total,
    verbatim,
)
from fenchelsvm.display.operator_text import operator_text
from fenchelsvm.display.penalty_text import (
    LETTERS,
    PenaltyText,
    Wording,
    Written,
    for_all,
)
from fenchelsvm.display.printing import Glyphs, show
from fenchelsvm.model.losses import Ball
from fenchelsvm.model.part import nearest
from fenchelsvm.model.problem import Problem

_SCALES = {"lambda": ONE, "C": symbol("#C"), "C/n": symbol("#C") / symbol("#n")}


class Statement:
    """The formulas of a problem in a convention, which scales the objective."""

    def __init__(self, problem: Problem, convention: str = "lambda") -> None:
        if convention not in _SCALES:
            raise ValueError(
                f"unknown convention {convention!r}; {nearest(convention, _SCALES)}"
            )
        self.problem, self.convention = problem, convention
        self.operator = operator_text(problem)
        self.index, self._penalties = self.operator.index, problem._penalties
        self._is_ball = isinstance(problem.loss, Ball)
        scale, plain = _SCALES[convention], convention == "lambda"
        weight = symbol("#c") if plain else scale
        names = {"#c": math(f"c{self.index}"), "#C": math("C"), "#n": math("n")}
        glyphs = Glyphs(LETTERS)
        self.weight, self._factor = show(weight, names), show(scale, names)
        self.loss = loss_text(problem.loss, self.index, weight, names, glyphs)
        self._regularizer = PenaltyText(
            self._penalties, glyphs, scale, names, not plain
        )

    @property
    def _is_explicit(self) -> bool:
        return bool(self._penalties.coordinates)

    @property
    def _is_split(self) -> bool:
        """Whether each α has two parts, as a budget that is spent in full needs."""
        budget = self._penalties.budget
        return bool(budget and budget.equality and self.loss.is_two_sided)

    @cached_property
    def wording(self) -> Wording:
        i = self.index
        spent = f"Σ{i} (α{i}⁺ − α{i}⁻)" if self._is_split else f"Σ{i} |α{i}|"
        return self.operator.wording(self._is_explicit, math(spent))

    def regularizer(self, wording: Wording | None = None) -> Written:
        """R and R*, at T*α unless `wording` says otherwise."""
        wording = wording or self.wording
        written = self._regularizer.written(wording)
        if self._is_ball and not self._penalties.bias_cost and wording.bias:
            written.primal.append(times(self._factor, math("b")))
            written.constraints[0] = math("{} = {}", wording.bias, self._factor)
        return written

    @cached_property
    def _written(self) -> Written:
        return self.regularizer()

    def each(self, formulas: list[Math]) -> list[Math]:
        return [for_all(self.index, formula) for formula in formulas]

    def weighted_sum(self, term: Math) -> Math:
        """The sum of a term times its weight."""
        if term.text == "0":
            return term
        if self.convention == "lambda":
            return summed(self.index, times(self.weight, term))
        return times(self.weight, summed(self.index, term))

    @property
    def decisions(self) -> list[Math]:
        """How the loss's argument follows from the model."""
        i, budget = self.index, self._penalties.budget
        decision = self.operator.features(self.operator.decision, self._is_explicit)
        if not budget:
            return [decision]
        if not budget.equality:
            return [decision + math(f" + o{i},  |o{i}| ≤ ρ")]
        meaning = f"s{i} = 1` if the loss falls with `t{i}`, and `−1` if it rises`"
        if self.problem.loss._purpose() == "classification":
            meaning += f"`; for a margin, `s{i} = y{i}"
        if self._is_split:
            meaning = (
                f"s{i} = 1` in the loss's falling half and `−1` in its rising half`"
            )
        return [decision + math(f" + s{i}·ρ"), math(meaning)]

    @property
    def primal_variables(self) -> Math:
        budget = self._penalties.budget
        present = {
            "w": True,
            "b": self.operator.bias,
            "ρ": budget,
            "o": budget and not budget.equality,
        }
        return join(", ", (math(name) for name, there in present.items() if there))

    def primal_rows(self) -> list[Row]:
        written, loss = self._written, self.loss.primal
        objective = total([*written.primal, self.weighted_sum(loss.formula)])
        where = [*self.decisions, *loss.definitions, *written.primal_definitions]
        if not self._is_explicit:
            where.insert(1, self.operator.features_of(self.problem.operator.kernel))
        return [
            ("minimise", objective),
            ("over", self.primal_variables),
            *labelled(
                "subject to", self.each(loss.constraints) + written.primal_constraints
            ),
            *labelled("where", where + self._notes),
        ]

    @property
    def loss_sum(self) -> Math:
        """L*(−α)."""
        i = self.index
        halves = math(f"f{i}(α{i}⁺) + f{i}(α{i}⁻) − f{i}(0)")
        return summed(i, halves if self._is_split else self.loss.dual.formula)

    @property
    def objective(self) -> Math:
        return total([*self._written.dual, self.loss_sum])

    @property
    def constraints(self) -> list[Math]:
        i, bounds = self.index, self.loss.dual.constraints
        if self._is_split:
            bounds = [
                math(f"α{i} = α{i}⁺ + α{i}⁻,  α{i}⁻ ≤ 0 ≤ α{i}⁺"),
                *(bound + math("`, for both parts`") for bound in bounds),
            ]
        return self._written.constraints + self.each(bounds)

    def dual_rows(self) -> list[Row]:
        written, i = self._written, self.index
        term = self.loss.dual
        if self._is_split and not term.definitions:
            term = replace(term, definitions=[math(f"f{i}(α{i}) = ") + term.formula])
        where = [*term.definitions, *written.definitions, *self._matrices, *self._notes]
        return [
            ("minimise", self.objective),
            ("over", join(", ", [math("α"), *written.variables])),
            *labelled("subject to", self.constraints),
            *labelled("where", where),
        ]

    @property
    def _matrices(self) -> list[Math]:
        if self._is_explicit:
            return [math("X` holds the samples as rows`")]
        kernel = verbatim(repr(self.problem.operator.kernel))
        matrices = [math("Kᵢⱼ = k(xᵢ, xⱼ) = ⟨φ(xᵢ), φ(xⱼ)⟩`, with `k = ") + kernel]
        if self._penalties.subspace:
            matrices.append(math("Kₛ = Kₙₘ·Kₘₘ⁺·Kₘₙ`, with the `m` landmarks `zⱼ"))
        return matrices

    @property
    def _notes(self) -> list[Math]:
        notes = [math(note) for note in self.operator.notes]
        plain, penalties = self.convention == "lambda", self._penalties
        if plain:
            notes.append(math(f"c{self.index}` are the weights`"))
        if penalties.budget or penalties.bias_cost:
            notes.append(math("S` is the total weight of the samples`"))
        settings = self._regularizer.settings
        if self._is_ball:
            notes.append(math("yᵢ = k(xᵢ, xᵢ)/2"))
            settings = [
                math("λ = νS" if penalties.bias_cost else "λ = 1"),
                *settings[1:],
            ]
        if not plain:
            ridge = "λ" if penalties.ridge else "1"
            inverse = over(math("n" if self.convention == "C/n" else "1"), math(ridge))
            settings = [math("C = ") + inverse, *settings]
        settings = settings + self.loss.settings
        notes += [join(",  ", settings)] if settings else []
        if self.problem._filled() is not self.problem:
            notes.append(math("`a fit scales the values that are unset to the data`"))
        return notes

    @property
    def optimality(self) -> list[Math]:
        written, i, budget = self._written, self.index, self._penalties.budget
        shifts = math(f"o{i} = ρ·sign α{i}  `if `α{i} ≠ 0")
        return [
            *written.optimality,
            *self.decisions,
            *([shifts] if budget and not budget.equality else []),
            *written.primal_definitions,
            *self.loss.optimality,
        ]

    @property
    def prediction(self) -> list[Math]:
        operator, curvature = self.operator, self._regularizer.curvature
        k, where = operator.output, []
        if self._is_explicit:
            score = math(f"⟨w{k}, x⟩")
        elif self._penalties.subspace:
            score = math(f"Σⱼ βⱼ{k}·k(zⱼ, x)")
            beta = over(math(f"Kₘₘ⁺·Kₘₙ·{operator.coefficients}"), curvature)
            where = [math(f"β{k} = ") + beta]
        else:
            score = over(math(f"Σᵢ {operator.coefficient}·k(xᵢ, x)"), curvature)
        decision = math(f"t{k}(x) = ") + score + math(operator.offset)
        return [decision + self._outcome, *where]

    @property
    def _outcome(self) -> Math:
        if not self.operator.is_affine:
            uses_b = self.operator.bias is not None
            return math(
                "`, which the operator combines with `b"
                if uses_b
                else "`, the rank score`"
            )
        if self._is_ball:
            return math("`; inside the ball around `w` if `2·t(x) ≥ k(x, x)")
        outcomes = {
            "classification": math("`; the class is `sign t(x)"),
            "multiclass": math("`; the class is `argmaxₖ tₖ(x)"),
            "unsupervised": math("`; an inlier has `t(x) ≥ 0"),
        }
        return outcomes.get(self.problem.loss._purpose(), NOTHING)

    @property
    def rules(self) -> list[Math]:
        duality = math("`Fenchel:`  min R(ω) + L(Tω) = −min R*(T*α) + L*(−α)")
        return list(dict.fromkeys([duality, *self._written.rules, *self.loss.rules]))
