"""Fields of a frozen dataclass whose values may be made when they are first read."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, wraps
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
    """Lets these fields be given as `Later`. It goes above `dataclass`.

    A field that is given as a value costs nothing more to read.
    """

    def decorate(cls: Any) -> Any:
        fill = cls.__init__

        @wraps(fill)
        def init(self: Any, *values: Any, **named: Any) -> None:
            fill(self, *values, **named)
            for name in names:
                if type(getattr(self, name)) is Later:
                    vars(self)[f"_later_{name}"] = vars(self).pop(name)

        for name in names:
            setattr(cls, name, field := _made(f"_later_{name}"))
            field.__set_name__(cls, name)
        cls.__init__ = init
        return cls

    return decorate


def _made(key: str) -> cached_property[Any]:
    def read(self: Any) -> Any:
        if type(given := vars(self)[key]) is Later:
            given = vars(self)[key] = given.make()  # or a pickle would hold it twice
        return given

    return cached_property(read)
