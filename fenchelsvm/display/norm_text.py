"""Functions of a whole vector or function, with their conjugates: mostly norms."""

from __future__ import annotations

from dataclasses import replace

from fenchelsvm.display.letters import FunctionText, Letters
from fenchelsvm.display.listing import listed
from fenchelsvm.display.notation import Math, brackets, join, math, over, times, total
from fenchelsvm.display.printing import numeral, power, setting
from fenchelsvm.display.scalar_text import ScalarText, Summand
from fenchelsvm.display.symbols import below, tagged
from fenchelsvm.display.unknowns import described
from fenchelsvm.model.expressions import Functions
from fenchelsvm.model.formulas import Radial
from fenchelsvm.model.norms import Norm, Power
from fenchelsvm.model.primal import Primal
from fenchelsvm.model.regularizers import L2, GroupLasso
from fenchelsvm.model.terms import ONE, Term
from fenchelsvm.model.user_function import ConvexFunction

_RULE = "`norm:`  (c‖t‖)* = 0` if the dual norm of `v` is at most `c`, else `+∞"


class HalfSquaredNorm(Norm, abstract=True):
    """The regularizer of multiple kernel learning, which is written as two terms."""


def with_squares_joined(primal: Primal) -> list[Term]:
    """Its terms. The square of the only norm on some functions is made one of them."""
    terms = list(primal.terms)
    for outer in primal.objective.roots:
        inner, *others = primal.within(outer) or [outer]
        is_square = outer.function == Power(2) and not outer.argument.unknowns
        if others or not (is_square and isinstance(inner.argument, Functions)):
            continue
        is_alone = all(primal.terms_on(f) == [inner] for f in inner.argument.unknowns)
        is_alone &= all(node.op != "weights" for node in primal.nodes)
        if is_alone and inner.factor is ONE and inner.function.order <= 2:
            part = HalfSquaredNorm(inner.function.p)
            terms[terms.index(inner)] = Term(
                part, inner.argument, factor=2 * outer.factor
            )
            terms.remove(outer)
    return terms


def half_squared_norm(part: Norm, letters: Letters) -> FunctionText:
    norms = [math("‖{}‖", f) for f in letters.functions]
    size = _length(brackets(join(", ", norms)), part.order)
    size = brackets(total(norms)) if part.order == 1 else size
    shares = [tagged(letters.own("d"), f) for f in letters.functions]
    two, exponent = math("2"), numeral(2 - part.order)
    weights = (over(each, size) for each in norms)
    weights = (each if part.order == 1 else power(each, exponent) for each in weights)

    def pooled(squares: list[Math]) -> Math:
        listed = brackets(join(", ", squares))
        top = _length(listed, part.dual_order / 2)
        top = math("max") + listed if part.order == 1 else top
        return over(top, times(two, letters.factor))

    return FunctionText(
        primal=Summand(over(size + math("²"), two)),
        dual=Summand(math("0")),
        optimality=[
            math("{} = {}`, the weight of its kernel`", *pair)
            for pair in zip(shares, weights, strict=True)
        ],
        rules=[math("`squared norm:`  (λ‖r‖²/2)* = ‖v‖²/(2λ)`, in the dual norm`")],
        curvatures=[letters.factor] * len(shares),
        kernel_weights=shares,
        pooled=pooled,
        has_multiplier=False,
    )


def _length(inner: Math, order: float, name: str = "") -> Math:
    kind = math(name) if name else numeral(order)
    whole = math("‖{}‖", inner)
    return whole if order == 2 else below(whole, [kind])


def norm(part: Norm, letters: Letters) -> FunctionText:
    t, alpha = letters.of(letters.argument), letters.of(letters.multiplier)
    names = ("`nuc`", "`op`") if part.p == "nuc" else ("", "")
    size = _length(t, part.order, names[0])
    bound = math("{} ≤ {}", _length(alpha, part.dual_order, names[1]), letters.factor)
    sign, reached = math("−" * (letters.sign < 0)), times(letters.factor, size)
    meaning = "‖t‖_(`nuc`)` sums the singular values, and `‖t‖_(`op`)` is the largest`"
    return FunctionText(
        primal=Summand(size),
        dual=Summand(math("0"), [math(meaning)] * (part.p == "nuc"), [bound]),
        optimality=[math("⟨{}, {}⟩ = {}{}", alpha, t, sign, reached)],
        rules=[math(_RULE)],
    )


def hilbert_norm(part: Norm, letters: Letters) -> FunctionText:
    """The p-norm of norms is the largest Σ η·‖f‖ over a ball of the dual norm."""
    norms = [math("‖{}‖", f) for f in letters.functions]
    size, radii = norms[0], [letters.factor] * len(norms)
    if len(norms) > 1:
        size = _length(brackets(join(", ", norms)), part.order)
    if len(norms) == 1 or part.order == 1:
        primal, dual = Summand(total(norms)), Summand(math("0"))
        rules = [math(_RULE)]
        return FunctionText(primal, dual, [], rules, radii=radii, has_multiplier=False)
    radii = [tagged(letters.own("η"), f) for f in letters.functions]
    reach = _length(brackets(join(", ", radii)), part.dual_order)
    bounds = [
        math("{} ≤ {}", reach, letters.factor),
        *(r + math(" ≥ 0") for r in radii),
    ]
    reached = math(
        "{} = {}", total(map(times, radii, norms)), times(letters.factor, size)
    )
    return FunctionText(
        primal=Summand(size),
        dual=Summand(math("0"), [], bounds),
        optimality=[reached],
        rules=[math(_RULE)],
        radii=radii,
        has_multiplier=False,
        variables=radii,
    )


def ridge(part: L2, letters: Letters) -> FunctionText:
    """The ridge of a function, within an outer term."""
    lam = letters.symbols.parameter((id(part), "lam"), "lam")
    return FunctionText(
        primal=Summand(over(math("{}·‖{}‖²", lam, letters.argument), math("2"))),
        dual=Summand(math("0")),
        optimality=[],
        rules=[math("`ridge:`  (λ‖w‖²/2)* = ‖v‖²/(2λ)")],
        settings=[setting(lam, part._value("lam"))],
        curvatures=[times(letters.factor, lam)],
        has_multiplier=False,
    )


def by_name(part: ConvexFunction, letters: Letters) -> FunctionText:
    """A user's function is code, so it has no formula."""
    g, t = letters.symbols.own(id(part), "gGH"), letters.of(letters.argument)
    slope = math("−") + over(letters.of(letters.multiplier), letters.factor)
    return FunctionText(
        primal=Summand(math("{}({})", g, t)),
        dual=Summand(times(letters.factor, math("{}*({})", g, slope))),
        optimality=[math("{} ∈ ∂{}({})", slope, g, t)],
        rules=[math("`weight:`  (c·ℓ)*(v) = c·ℓ*(v/c)")],
        settings=[math("{} = {}", g, described(part))],
    )


def groups(part: GroupLasso, letters: Letters) -> FunctionText:
    letters.own("r")
    lam = letters.symbols.parameter(id(part), "lam2")
    lam = lam if isinstance(part.lam, float) else math("({})_g", lam)
    radius, share = times(letters.factor, lam), letters.multiplier
    w, u = (tagged(name, math("g")) for name in (letters.argument, share))
    direction = over(math("{}·{}", radius, w), math("‖{}‖", w))
    constraints = [
        math("‖{}‖ ≤ {}  `for all `g", u, radius),
        math("{}ⱼ = 0  `if `j` is in no group`", share),
    ]
    sign, pieces = math("−" * (letters.sign < 0)), []
    members = [feature for group in part.groups for feature in group]
    if len(set(members)) < len(members):
        pieces = [letters.own("z")]
        u = tagged(pieces[0], math("g"))
        whole = math("{} = Σ_g {}`, each zero outside its group`", share, u)
        constraints = [math("‖{}‖ ≤ {}  `for all `g", u, radius), whole]
    return FunctionText(
        primal=Summand(math("Σ_g {}·‖{}‖", lam, w)),
        dual=Summand(math("0"), [], constraints),
        optimality=[math("{} = {}{}  `if `{} ≠ 0", u, sign, direction, w)],
        rules=[math("`norm:`  (λ‖w_g‖)* = 0` if `‖v_g‖ ≤ λ`, else `+∞")],
        settings=[setting(lam, part.lam)],
        variables=pieces,
    )


def radial(part: Radial, letters: Letters) -> FunctionText:
    text = ScalarText(listed(part._composite, {}), letters.names)
    h, s, theta = letters.own("h"), letters.own("s"), letters.multiplier
    lam, head = tagged(math("λ"), h), math("{}({})", h, s)
    own = text.declared(head, s, "s", (part._declared(), None))
    length = over(math("{}·‖{}‖²", lam, letters.argument), math("2"))
    definitions = own.definitions or [math("{} = {}", head, own.formula)]
    dual = text.conjugate(math("{}*({})", h, theta), theta, letters.weight, 1)
    return FunctionText(
        primal=Summand(head, [*definitions, math("{} = {}", s, length)]),
        dual=replace(dual, constraints=[theta + math(" ≥ 0"), *dual.constraints]),
        optimality=text.slopes(theta, s, letters.weight),
        rules=[math("`radial:`  (h(λ‖w‖²/2))* = inf_(θ ≥ 0) h*(θ) + ‖v‖²/(2θλ)")],
        settings=[setting(lam, part.lam)],
        curvatures=[math("{}·{}", theta, lam)],
    )
