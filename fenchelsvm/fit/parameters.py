"""The numbers inside a problem, by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fenchelsvm.model.loss import Smoothed
from fenchelsvm.model.part import Part
from fenchelsvm.model.problem import Problem

Path = tuple[str | int, ...]
KERNEL: Path = "operator", "kernel"
CLASS_WEIGHT = "class_weight"
_LAYOUT = "groups", "landmarks"  # numbers, but not quantities


@dataclass(frozen=True)
class Slot:
    """One number, vector or matrix of a problem.

    `symbol` is what its owner calls it. `name` is the same if that is unambiguous,
    and otherwise `full_name`, such as l1__lam or rbf_2__gamma.
    """

    name: str
    full_name: str
    symbol: str
    path: Path
    owner: Any
    value: Any
    is_given: bool = True
    """If not, it is unset, and `value` is what it would be without data."""
    aliases: tuple[str, ...] = ()
    """By the named functions that it belongs to, such as f__gamma."""

    @property
    def role(self) -> str:
        """One of "loss", "regularizer", "operator", "numbers" and "class_weight"."""
        if self.path[0] == "parts":
            return "loss" if self.owner._role == "loss" else "regularizer"
        return "operator" if self.path[0] == "kernels" else str(self.path[0])


def slots_of(problem: Problem) -> list[Slot]:
    found = list(_walk(problem, ()))
    uses = Counter(slot.symbol for slot in found)
    aliases = [_aliases(problem, slot) for slot in found]
    alias_uses = Counter(each for own in aliases for each in own)
    named = []
    for i, slot in enumerate(found):
        namesakes = [k for k, s in enumerate(found) if s.full_name == slot.full_name]
        full = slot.full_name
        if len(namesakes) > 1:
            full = full.replace("__", f"_{namesakes.index(i) + 1}__", 1)
        own = [each for each in aliases[i] if alias_uses[each] == 1]
        name = slot.symbol if uses[slot.symbol] == 1 else (*own, full)[0]
        named.append(replace(slot, name=name, full_name=full, aliases=aliases[i]))
    return named


def _aliases(problem: Any, slot: Slot) -> tuple[str, ...]:
    place, functions = slot.path[0], []
    if place == "kernels":
        functions = problem.primal.spaces[slot.path[1]].functions
    elif place == "parts":
        part = problem.parts[slot.path[1]]
        terms = [term for term in problem.primal.terms if term.function is part]
        functions = [term.argument for term in terms if term.is_on_function]
    return tuple(f"{f.name}__{slot.symbol}" for f in functions if f.name)


def _walk(part: Part, path: Path) -> Iterator[Slot]:
    fields: list[tuple[Path, Any]] = []
    for field, value in part:
        if isinstance(value, dict):
            fields += [((field, key), each) for key, each in value.items()]
        elif isinstance(value, tuple) and value and isinstance(value[0], Part):
            fields += [((field, k), each) for k, each in enumerate(value)]
        elif field not in _LAYOUT:
            fields.append(((field,), part._value(field)))
    for steps, value in fields:
        if isinstance(value, Part):
            yield from _walk(value, path + steps)
        elif _is_quantity(value):
            symbol = part._width_name if isinstance(part, Smoothed) else str(steps[-1])
            full = f"{type(part).__name__.lower()}__{symbol}"
            is_given = getattr(part, str(steps[0])) is not None
            yield Slot(symbol, full, symbol, path + steps, part, value, is_given)


def _is_quantity(value: Any) -> bool:
    while isinstance(value, tuple) and value:
        value = value[0]
    return isinstance(value, int | float) and not isinstance(value, bool)


def class_weight_slot(factors: Any) -> Slot:
    """Class weights belong to no part, but are tuned like one's vector."""
    return Slot(
        CLASS_WEIGHT, CLASS_WEIGHT, CLASS_WEIGHT, (CLASS_WEIGHT,), None, factors
    )


def called(slots: list[Slot], name: str) -> list[Slot]:
    """The slots that a name stands for."""
    return [s for s in slots if name in (s.symbol, s.full_name, *s.aliases)]


def with_changes(node: Any, changes: Mapping[Path, Any]) -> Any:
    """A checked copy with new values at some paths, the outer ones set first."""
    node = changes.get((), node)
    inner: dict[Any, dict[Path, Any]] = {}
    for path, value in changes.items():
        if path:
            inner.setdefault(path[0], {})[path[1:]] = value
    if not inner:
        return node
    children = dict(enumerate(node) if isinstance(node, tuple) else node)
    new = {key: with_changes(children[key], own) for key, own in inner.items()}
    if isinstance(node, Part):
        return node.replace(**new)
    return tuple((children | new).values()) if isinstance(node, tuple) else node | new
