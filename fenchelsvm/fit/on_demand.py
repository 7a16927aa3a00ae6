"""Fields of a frozen dataclass whose values may be made when they are first read."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeVar

C = TypeVar("C", bound=type)


class Later:
    """A value to be made. `make` must read nothing that the user could still change."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds the value itself."""
        return itemgetter(0), ([self.make()],)


def on_demand(*names: str) -> Callable[[C], C]:
    """Lets these fields be given as `Later`. It goes above `dataclass`."""

    def field(name: str) -> property:
        def read(self: Any) -> Any:
            if isinstance(value := vars(self)[name], Later):
                value = vars(self)[name] = value.make()
            return value

        return property(read, lambda self, value: vars(self).update({name: value}))

    def decorate(cls: C) -> C:
        for name in names:
            setattr(cls, name, field(name))
        return cls

    return decorate
