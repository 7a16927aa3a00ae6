"""Mathematics held as Unicode text and as LaTeX at once, and pages made of it.

The library's own formulas are written once, in Unicode, and `math` derives their
LaTeX. Anything that a user wrote goes through `verbatim` and stays text.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΠΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi "  # noqa: SIM905
        "pi rho sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Pi "
        "Phi Psi Omega".split(),
        strict=True,
    )
)
_SIGNS = {
    **{letter: f"\\{name} " for letter, name in GREEK.items()},
    **{
        sign: f"\\{name} "
        for sign, name in re.findall(
            r"(\S)(\w+)",
            "Σsum ∂partial ∈in ≤le ≥ge ≠ne ∞infty ⟨langle ⟩rangle ℓell ∅emptyset "
            "⇒Rightarrow ⇔Leftrightarrow ⊥perp ⌊lfloor ⌋rfloor ×times …ldots",
        )
    },
    "−": "-",
    "·": r"\,",
    "‖": r"\|",
    "′": "'",
    "½": r"\tfrac{1}{2}",
    "ℝ": r"\mathbb{R}",
    "ℒ": r"\mathcal{L}",
    "{": r"\{",
    "}": r"\}",
}
_BELOW = dict(zip("ₕᵢⱼₖₗₘₙₚᵣₛₜₓ₀₁₂₃₄₅₆₇₈₉₊₋", "hijklmnprstx0123456789+-", strict=True))
lowered = {letter: small for small, letter in _BELOW.items()}.get
"""The Unicode subscript of a letter or a digit, if there is one."""
_ABOVE = {"ᵀ": r"\top", "²": "2", "*": "*", "⁺": "+", "⁻": "-"}
_TOKEN = re.compile(
    rf"`(?P<words>[^`]*)`|(?P<below>[{''.join(_BELOW)}]+)|(?P<above>[ᵀ²*⁺⁻]+)"
    r"|_\((?P<index>[^)]*)\)|_(?P<letter>\w[ᵢ]?)|(?P<gap>  +)"
    r"|(?P<name>softmax|argmax|max|min|sup|inf|log|exp|tanh|span|sign)|(?P<sign>.)"
)
_ESCAPES = {
    **{sign: f"\\{sign}" for sign in "_%#&${} "},
    "\\": r"\backslash ",
    "^": r"\hat{}",
    "~": r"\sim ",
    "`": r"\grave{}",
    "'": r"\texttt{'}",
    **{sign: f"{{{sign}}}" for sign in "<>=-"},  # tight, and never an HTML tag
}
_WIDTH = 88


@dataclass(frozen=True)
class Math:
    """One formula. Its text may run over several lines; its LaTeX is for math mode."""

    text: str
    latex: str

    def __add__(self, other: "Math") -> "Math":
        column = len(self.text.rpartition("\n")[2])
        hanging = other.text.replace("\n", "\n" + " " * column)
        return Math(self.text + hanging, self.latex + other.latex)


NOTHING = Math("", "")


def _latex(unicode: str) -> str:
    return _TOKEN.sub(_translated, unicode)


def _translated(token: re.Match[str]) -> str:
    found = token[token.lastgroup or 0]
    match token.lastgroup:
        case "words":
            return f"\\text{{{found}}}"
        case "below":
            return f"_{{{''.join(map(_BELOW.__getitem__, found))}}}"
        case "above":
            return f"^{{{''.join(map(_ABOVE.__getitem__, found))}}}"
        case "index" | "letter":
            return f"_{{{_latex(found)}}}"
        case "gap":
            return r"\quad "
        case "name":
            builtin = found not in ("softmax", "argmax", "span", "sign")
            return f"\\{found} " if builtin else f"\\operatorname{{{found}}}"
    return _SIGNS.get(found, found)


def math(template: str, *parts: Math, **named: Math) -> Math:
    """A formula from Unicode, with `words` in backticks and {} or {name} for parts."""
    result, rest = NOTHING, iter(parts)
    for index, chunk in enumerate(re.split(r"\{([a-z]*)\}", template)):
        if index % 2:
            result += named[chunk] if chunk else next(rest)
        else:
            result += Math(chunk.replace("`", ""), _latex(chunk))
    return result


def verbatim(text: str, font: str = "mathtt") -> Math:
    """A user's text, which no character of it can turn into markup."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return Math(text, f"\\{font}{{{''.join(map(_escaped, text))}}}")


def _escaped(character: str) -> str:
    if character.isascii():
        return _ESCAPES.get(character, character)
    return _SIGNS[character] if character in GREEK else f"\\text{{{character}}}"


def _leading(latex: str) -> str:
    """A formula that starts a cell, where a sign is no operator and [ no option."""
    return re.sub(r"^[-+[]", r"{\g<0>}", latex)


def join(separator: str, parts: Iterable[Math]) -> Math:
    result = NOTHING
    for index, part in enumerate(parts):
        result = result + math(separator) + part if index else part
    return result


def brackets(inner: Math, pair: str = "()") -> Math:
    left, right = pair[0], pair[1]
    return Math(
        (Math(left, "") + inner).text + right,
        f"\\left{left}{inner.latex}\\right{right}",
    )


def _has_outside_brackets(text: str, signs: str) -> bool:
    while (
        shorter := re.sub(
            r"\([^()]*\)|\[[^][]*\]|\{[^{}]*\}|‖[^‖]*‖|\|[^|]*\|", "", text
        )
    ) != text:
        text = shorter
    return any(sign in text for sign in signs)


def is_sum(formula: Math) -> bool:
    return _has_outside_brackets(formula.text.removeprefix("−"), "+−")


def grouped(formula: Math) -> Math:
    """The formula, in brackets if it is a sum or starts with a minus."""
    return brackets(formula) if is_sum(formula) or formula.text[0] == "−" else formula


def over(top: Math, bottom: Math) -> Math:
    if bottom.text == "1":
        return top
    above = f"({top.text})" if is_sum(top) else top.text
    product = re.match(r"\d+[^\d.]", bottom.text)
    loose = product or _has_outside_brackets(bottom.text, "+−·/")
    below = f"({bottom.text})" if loose else bottom.text
    latex = f"\\frac{{{top.latex}}}{{{bottom.latex}}}"
    if above.startswith("Σ"):
        latex = f"\\frac{{1}}{{{bottom.latex}}} {top.latex}"
    return Math(f"{above}/{below}", latex)


def times(*factors: Math) -> Math:
    kept = [grouped(factor) for factor in factors if factor.text != "1"]
    return join("·", kept) if kept else math("1")


def product(*factors: Math) -> Math:
    """With the signs taken out, and a Σ last, which makes clear how far it reaches."""
    if any(factor.text == "0" for factor in factors):
        return math("0")
    signed = [f.text[0] == "−" and not is_sum(f) for f in factors]
    sizes = [
        negated(f) if minus else f for f, minus in zip(factors, signed, strict=True)
    ]
    sizes = [size for size in sizes if size.text != "1"]
    if len(sizes) == 1:
        return negated(sizes[0]) if sum(signed) % 2 else sizes[0]
    sizes = [*map(grouped, sizes)]
    sizes.sort(key=lambda size: (_has_outside_brackets(size.text, "Σ/"), _rank(size)))
    found = math("1")
    for k, size in enumerate(sizes):
        is_open = _has_outside_brackets(size.text, "Σ") and k + 1 < len(sizes)
        dot = Math("·", r" \cdot ") if size.text[0].isdigit() else math("·")
        size = brackets(size) if is_open else size
        found = found + dot + size if k else size
    return math("−") + found if sum(signed) % 2 else found


def _rank(factor: Math) -> int:
    return 0 if factor.text[0].isdigit() else 1


def negated(term: Math) -> Math:
    if term.text == "0":
        return term
    if term.text[0] == "−" and not is_sum(term):
        return Math(term.text[1:], term.latex.removeprefix("-"))
    return math("−") + grouped(term)


def total(terms: Iterable[Math]) -> Math:
    """A sum, without its zeros and without "+ −"."""
    first, *rest = [term for term in terms if term.text != "0"] or [math("0")]
    for term in rest:
        if term.text[0] == "−":
            first += Math(f" − {term.text[1:]}", f" {term.latex}")
        else:
            first += math(" + ") + term
    return first


def summed(index: str, term: Math) -> Math:
    """Σ over `index`, a subscript such as "ᵢ", with a lone minus taken out."""
    if term.text == "0":
        return term
    if term.text[0] == "−" and not is_sum(term):
        return math(f"−Σ{index} ") + negated(term)
    return math(f"Σ{index} ") + (brackets(term, "[]") if is_sum(term) else term)


def cases(rows: Sequence[tuple[Math, Math]]) -> Math:
    """Values beside the conditions under which they are taken."""
    width = max(len(value.text) for value, _ in rows)
    text = "\n".join(
        f"{value.text:{width}}   {when.text}".rstrip() for value, when in rows
    )
    latex = r" \\ ".join(f"{_leading(v.latex)} & {when.latex}" for v, when in rows)
    return Math(text, f"\\begin{{cases}} {latex} \\end{{cases}}")


Row = tuple[str, Math]
"""A formula, with a label such as "subject to" that may be empty."""


def labelled(label: str, formulas: Iterable[Math]) -> list[Row]:
    return [("" if index else label, each) for index, each in enumerate(formulas)]


def rows_as_text(rows: Sequence[Row]) -> str:
    width = max(len(label) for label, _ in rows)
    lines = (Math(f"{label:{width + 2}}" if width else "", "") + f for label, f in rows)
    return "\n".join(line.text for line in lines)


def rows_as_latex(rows: Sequence[Row]) -> str:
    body = ""
    for label, formula in rows:
        if body:
            body += " \\\\[0.7ex]\n" if label else " \\\\\n"
        head = f"\\text{{{label}}}" if label else ""
        body += f"&{head} && {_leading(formula.latex)}"
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"


@dataclass(frozen=True)
class Prose:
    """A paragraph of the library's own words, with $Unicode mathematics$ and {}."""

    template: str
    parts: tuple[Math, ...] = ()

    def _chunks(self) -> Iterable[str | Math]:
        parts = iter(self.parts)
        for index, chunk in enumerate(self.template.split("$")):
            own = [next(parts) for _ in range(chunk.count("{}"))]
            yield math(chunk, *own) if index % 2 else chunk

    def text(self, indent: str = "") -> str:
        # No-break spaces keep each formula on one line.
        words = "".join(
            c.text.replace(" ", "\xa0") if isinstance(c, Math) else c
            for c in self._chunks()
        )
        lines = textwrap.wrap(words, _WIDTH - len(indent), break_long_words=False)
        return "\n".join(indent + line for line in lines).replace("\xa0", " ")

    def latex(self) -> str:
        """The paragraph for LaTeX or Markdown."""
        return "".join(
            f"${c.latex.strip()}$" if isinstance(c, Math) else c for c in self._chunks()
        )


class Sheet:
    """Something that is shown as labelled formulas."""

    def _rows(self) -> list[Row]:
        raise NotImplementedError

    def latex(self) -> str:
        """The formulas in LaTeX, for use in math mode with amsmath and amssymb."""
        return rows_as_latex(self._rows())

    def __str__(self) -> str:
        return rows_as_text(self._rows())

    def __repr__(self) -> str:
        return str(self)

    def _repr_latex_(self) -> str:
        # No HTML beside it: editors prefer that, and some leave its formulas raw.
        return f"$${self.latex()}$$"
