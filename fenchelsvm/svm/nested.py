"""The values inside a problem, by scikit-learn's names: `operator__kernel__gamma`.

A formula's parameters count as its fields. The members of a sum or a product go by
their class in lower case, numbered where it repeats (`l1__lam`, `rbf_2__gamma`),
and a field that only one member has may be named without it (`mu`).
The numbers of a sum of terms go by the names that tuning gives them.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from fenchelsvm.fit.parameters import called, slots_of, with_changes
from fenchelsvm.model.formulas import Loss, Regularizer
from fenchelsvm.model.kernels import KernelProduct, KernelSum
from fenchelsvm.model.minimize import Minimization
from fenchelsvm.model.part import Part, nearest
from fenchelsvm.model.regularizers import RegularizerSum

_COMBINATIONS = RegularizerSum, KernelSum, KernelProduct


def nested_values(part: Part, prefix: str = "") -> dict[str, Any]:
    """Every value inside the part, at any depth."""
    if isinstance(part, Minimization):
        return {
            prefix + s.name: s.value if s.is_given else None for s in slots_of(part)
        }
    found = {}
    for name, value in _children(part).items():
        found[prefix + name] = value
        if isinstance(value, Part):
            found |= nested_values(value, f"{prefix}{name}__")
    for name, owner in _shorthands(part).items():
        found[prefix + name] = found[f"{prefix}{owner}__{name}"]
    return found


def with_values(part: Part, changes: dict[str, Any]) -> Any:
    """A checked copy of the part. Outer values are set before those inside them."""
    if isinstance(part, Minimization):
        return _with_numbers(part, changes)
    children, shorthands = _children(part), _shorthands(part)
    new: dict[str, Any] = {}
    inner: dict[str, dict[str, Any]] = defaultdict(dict)
    for path, value in changes.items():
        name, _, rest = path.partition("__")
        if name in shorthands:
            name, rest = shorthands[name], path
        if name not in children:
            raise ValueError(
                f"Invalid parameter '{name}' for {part!r}; "
                f"{nearest(name, [*children, *shorthands])}"
            )
        if not rest:
            new[name] = value
        elif rest not in inner[name] or value is not _value_at(children[name], rest):
            inner[name][rest] = value  # of a value's two names, the changed one counts
    for name, own in inner.items():
        child = new.get(name, children[name])
        if not isinstance(child, Part):
            raise ValueError(f"Invalid parameter: {name} = {child!r} has none inside")
        new[name] = with_values(child, own)
    if isinstance(part, _COMBINATIONS):
        return part.replace(parts=tuple({**children, **new}.values()))
    return part.replace(**new)


def _with_numbers(problem: Minimization, changes: dict[str, Any]) -> Any:
    slots = slots_of(problem)
    paths: dict[Any, Any] = {}
    for name, value in changes.items():
        if not (found := called(slots, name)):
            hint = nearest(name, [slot.name for slot in slots])
            raise ValueError(f"Invalid parameter '{name}' for the problem; {hint}")
        paths |= {slot.path: value for slot in found}
    return with_changes(problem, paths)


def _value_at(part: Any, path: str) -> Any:
    return nested_values(part).get(path) if isinstance(part, Part) else None


def _children(part: Part) -> dict[str, Any]:
    if isinstance(part, _COMBINATIONS):
        return _members(part.parts)
    fields = dict(part)
    if isinstance(part, Loss | Regularizer):
        parameters = fields.pop("params")
        if "conjugate_formula" in fields:
            fields["conjugate"] = fields.pop("conjugate_formula")
        return fields | parameters
    return fields


def _members(parts: tuple[Part, ...]) -> dict[str, Part]:
    kinds = [type(part).__name__.lower() for part in parts]
    return {
        f"{kind}_{kinds[: i + 1].count(kind)}" if kinds.count(kind) > 1 else kind: part
        for i, (kind, part) in enumerate(zip(kinds, parts, strict=True))
    }


def _shorthands(part: Part) -> dict[str, str]:
    """Each field that only one member of a sum or product has, and that member."""
    if not isinstance(part, _COMBINATIONS):
        return {}
    members = _members(part.parts)
    fields = [(name, key) for key, each in members.items() for name in _children(each)]
    counts = Counter(name for name, _ in fields)
    return {n: key for n, key in fields if counts[n] == 1 and n not in members}
