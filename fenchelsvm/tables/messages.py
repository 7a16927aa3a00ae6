"""How errors and notes about a user's data are worded."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable

Report = Callable[[str], None]
"""Takes a sentence about a choice that was made for the user."""


class FileError(ValueError):
    """A file or a table cannot be used. The message says where, why, and what to do."""

    @classmethod
    def at(cls, cause: str, source: object, *place: str) -> FileError:
        return cls(f"{', '.join([str(source), *place])}: {cause}")


def warn(note: str) -> None:
    warnings.warn(note, stacklevel=2)


def quoted(value: object) -> str:
    """A user's value for a message: short, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:50]}...{text[-1]}"


def listed(words: Iterable[object], most: int = 8) -> str:
    shown = [quoted(word) for word in words]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
