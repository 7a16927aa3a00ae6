"""Opening a file as lines of text, and the error that says where a file is wrong."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

FilePath = str | PathLike[str]
Report = Callable[[str], None]
"""Takes a sentence about a choice that a reader made for the user."""

MAX_LINE_LENGTH = 64_000_000
_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


class FileError(ValueError):
    """A file cannot be used. The message says where, why, and what to do."""

    @classmethod
    def at(cls, cause: str, source: object, *place: str) -> FileError:
        return cls(f"{', '.join([str(source), *place])}: {cause}")


def quoted(value: object) -> str:
    """A user's value for a message: short, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:50]}...{text[-1]}"


def listed(words: Iterable[object], most: int = 8) -> str:
    shown = [quoted(word) for word in words]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


@contextmanager
def open_bytes(path: FilePath) -> Iterator[io.BufferedReader]:
    """The file, opened only once so that it may be a pipe."""
    try:
        stream = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise FileError.at(f"cannot be read ({error.strerror})", path) from None
    with stream:
        yield stream


def text_lines(
    stream: io.BufferedReader, path: FilePath, longest: int = MAX_LINE_LENGTH
) -> Iterator[str]:
    """The lines of a UTF-8 file, compressed or not, whatever ends them."""
    start, done = stream.peek(8), 0
    if start.startswith(b"PK\x03\x04"):
        cause = "this is a zip archive or a workbook; unpack it, or save it as CSV"
        raise FileError.at(cause, path)
    unpack = next((f for key, f in _UNPACKERS.items() if start.startswith(key)), None)
    text = io.TextIOWrapper(unpack(stream) if unpack else stream, encoding="utf-8-sig")
    try:
        while line := text.readline(longest + 1):
            done += 1
            if len(line) > longest:
                cause = f"the line is over the limit of {longest:,} characters"
                raise FileError.at(cause, path, f"line {done}")
            yield line
    except UnicodeDecodeError as error:
        number = done + 1 + error.object[: error.start].count(b"\n")
        cause = "this is not UTF-8 text; save the file with the encoding UTF-8"
        raise FileError.at(cause, path, f"line {number}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = f"the file is damaged or cut short ({error}); get a fresh copy"
        raise FileError.at(cause, path) from None
    finally:
        text.close()
