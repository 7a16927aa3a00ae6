"""Run this to write api.md from the signatures and docstrings of the public names."""

import inspect
import re
from pathlib import Path

from pydantic import BaseModel

import fenchelsvm as fs
from fenchelsvm.display.dual import Dual
from fenchelsvm.tuning.result import Tuning
from fenchelsvm.verification.report import Report

INTRODUCTION = """\
# The API

Every public name, after `import fenchelsvm as fs`. Anything else is private.
`help(name)` gives the whole docstring, and `python docs/api.py` writes this page."""

PARTS = """\
Parts are frozen, take their fields by position or by keyword, and have
`.replace(**changes)`. Regularizers combine with `+`, and kernels with `+` and `*`.
Losses and regularizers have `.conjugate()` and `.subdifferential()`, and a loss of one
decision has `.smoothed(delta, kind)`. The [catalogue](catalogue.md) has their duals."""

KINDS = {
    "Regularizers": "BaseRegularizer",
    "Operators": "Operator",
    "Kernels": "Kernel",
    "Losses": "BaseLoss",
    "Estimators for any problem": "BaseEstimator",
    "Errors and warnings": "Exception",
}


def arguments(item):
    """The signature without types, and without defaults that are long to spell."""
    if inspect.isclass(item) and issubclass(item, BaseModel):
        fields = {f.alias or name: f for name, f in item.model_fields.items()}
        given = [
            name
            if field.is_required()
            else f"{name}={default(field.get_default(call_default_factory=True))}"
            for name, field in fields.items()
        ]
        return [each.replace("params={}", "**params") for each in given]
    listed = []
    for each in inspect.signature(item).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in listed:
            listed.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        value = "" if each.default is each.empty else f"={default(each.default)}"
        listed.append(stars + each.name + value)
    listed = [each for each in listed if each != "self" and not each.startswith("_")]
    return listed[:-1] if listed[-1:] == ["*"] else listed


def default(value):
    if isinstance(value, BaseModel):
        return "..." if isinstance(value, fs.Problem) else f"{type(value).__name__}()"
    return repr(value)


def call(name, item):
    is_plain = inspect.isclass(item) and (
        issubclass(item, Exception) or getattr(item, "_is_protocol", False)
    )
    if is_plain or isinstance(item, property):
        return f"`{name}`"
    return f"`{name}({', '.join(arguments(item))})`"


def escaped(text):
    """Outside code, the stars and bars of formulas are no markup."""
    pieces = re.split(r"(`[^`]*`)", text)
    pieces[::2] = [re.sub(r"([*|_<])", r"\\\1", piece) for piece in pieces[::2]]
    return "".join(pieces)


def table(items):
    rows = ["| name | what it is |", "|---|---|"]
    for name, item in items.items():
        summary = " ".join(inspect.getdoc(item).partition("\n\n")[0].split())
        summary = summary if summary[-1] == "." else summary.rpartition(". ")[0] + "."
        rows.append(f"| {call(name, item)} | {escaped(summary)} |")
    return "\n".join(rows)


def in_full(item):
    """The docstring, with its Args as a list."""
    text = inspect.getdoc(item).replace("Args:\n", "")
    text = re.sub(r"^    (\w[\w, ]*):", r"- `\1`:", text, flags=re.MULTILINE)
    return escaped(re.sub(r"^ {4,}", "  ", text, flags=re.MULTILINE))


def with_members(kind):
    members = {
        name: member
        for name, member in vars(kind).items()
        if not name.startswith("_")
        and (inspect.isroutine(member) or isinstance(member, property))
        and member.__doc__
    }
    fields = [n for n in getattr(kind, "__dataclass_fields__", ()) if n[0] != "_"]
    listed = ["Attributes: " + ", ".join(f"`{name}`" for name in fields) + "."]
    blocks = [f"### `{kind.__name__}`", in_full(kind), *(listed if fields else [])]
    return blocks + ([table(members)] if members else [])


def public(module):
    return {name: getattr(module, name) for name in module.__all__}


def page():
    names = public(fs)
    blocks = [INTRODUCTION, "## Functions"]
    for name in [name for name, item in names.items() if inspect.isfunction(item)]:
        item = names.pop(name)
        blocks += [f"### `{name}`", call(name, item), in_full(item)]
    blocks.append("## Results")
    for kind in names.pop("Model"), names.pop("Certificate"), Dual, Report, Tuning:
        blocks += with_members(kind)
    problem = names.pop("Problem")
    heading, *rest = with_members(problem)
    blocks += ["## Problems and their parts", heading, call("Problem", problem), *rest]
    sections = {title: {} for title in KINDS}
    for name, item in names.items():
        bases = [base.__name__ for base in item.__mro__]
        title = next((t for t, base in KINDS.items() if base in bases), "Operators")
        sections[title][name] = item
    blocks.append(PARTS)
    for title, items in sections.items():
        blocks += [f"## {title}", table(items)]
    for module in fs.problems, fs.svm, fs.solvers, fs.plot:
        blocks += [f"## `{module.__name__}`", in_full(module), table(public(module))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), "utf-8")
