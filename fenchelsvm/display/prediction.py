"""How a solution decides on a new point x, in formulas."""

from fenchelsvm.display.entries import Entries
from fenchelsvm.display.expansion import Expansion
from fenchelsvm.display.notation import Math, math
from fenchelsvm.display.symbols import subscript
from fenchelsvm.model.losses import Ball

_OUTCOMES = {
    "classification": "`; the class is `sign {t}(x)",
    "multiclass": "`; the class is `{argmax} {t}(x)",
    "unsupervised": "`; an inlier has `{t}(x) ≥ 0",
    "ball": "`; inside the ball around `w` if `2·t(x) ≥ k(x, x)",
    "ranking": "`, the rank score`",
    "design": "`, which the operator combines with `b",
}


def prediction(entries: Entries, expansions: list[Expansion]) -> list[Math]:
    unknowns, primal = entries.unknowns, entries.unknowns.primal
    decision, task, first = primal.decision, primal.task, primal.terms[0]
    if isinstance(first.function, Ball):
        decision, task = first.argument, "ball"
    elif unknowns.operator is not None:
        decision = expansions[0].sites[0].node
        task = "ranking" if unknowns.is_pairwise else "design"
    if decision is None:
        return []
    unknowns.expansions = {each.f.key: each.value for each in expansions}
    axes, is_own = entries.shapes(decision), task != primal.task
    t = math("t") if is_own else entries.symbols.own((decision, axes), "td")
    with entries.new_row(axes) as at:
        value, t, argmax = entries(decision, at), subscript(t, at), math("argmax")
    head = t + math("(x)" * entries.is_by_row(axes))
    is_told = entries.is_by_row(axes) and len(axes) == 1 + (task == "multiclass")
    outcome = math(_OUTCOMES.get(task, "") * is_told, t=t, argmax=subscript(argmax, at))
    notes = [note for each in expansions for note in each.prediction_notes]
    return [math("{} = {}", head, value) + outcome, *notes]
