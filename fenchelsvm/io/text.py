"""Opening a file as lines of text, and the error that says where a file is wrong."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from fenchelsvm.tables.messages import FileError, quoted

FilePath = str | PathLike[str]

STANDARD_INPUT = Path("/dev/stdin")
MAX_LINE_LENGTH = 64_000_000
_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


@contextmanager
def open_bytes(path: FilePath) -> Iterator[io.BufferedReader]:
    """The file, opened only once so that it may be a pipe."""
    try:
        # By its name, standard input cannot be opened if it is a socket.
        given: Any = (
            sys.stdin.buffer if Path(path) == STANDARD_INPUT else io.FileIO(path)
        )
    except OSError as error:
        raise FileError.at(f"cannot be read ({error.strerror})", path) from None
    with io.BufferedReader(given) as stream:
        yield stream


def not_text(path: FilePath, line: int, encoding: str | None) -> FileError:
    cause = f"this is not {(encoding or 'utf-8').upper()} text"
    remedy = "save the file with the encoding UTF-8"
    remedy += ", or name its own, as in --encoding cp1252" * bool(encoding)
    return FileError.at(f"{cause}; {remedy}", path, f"line {line}")


def text_lines(
    stream: io.BufferedReader,
    path: FilePath,
    longest: int = MAX_LINE_LENGTH,
    encoding: str | None = None,
) -> Iterator[str]:
    """The lines of a file, compressed or not, whatever ends them.

    `encoding` is None for a kind of file that is always UTF-8.
    """
    start, done = stream.peek(8), 0
    if start.startswith(b"PK\x03\x04"):
        cause = "this is a zip archive or a workbook; unpack it, or save it as CSV"
        raise FileError.at(cause, path)
    unpack = next((f for key, f in _UNPACKERS.items() if start.startswith(key)), None)
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        codec += "-sig" * (codec == "utf-8")
        text = io.TextIOWrapper(unpack(stream) if unpack else stream, codec)
    except LookupError:
        cause = f"--encoding {quoted(encoding)} is unknown"
        raise ValueError(f"{cause}; give one such as cp1252 or utf-16") from None
    try:
        while line := text.readline(longest + 1):
            done += 1
            if len(line) > longest:
                cause = f"the line is over the limit of {longest:,} characters"
                raise FileError.at(cause, path, f"line {done}")
            yield line
    except UnicodeError as error:
        before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
        raise not_text(path, done + 1 + before.count(b"\n"), encoding) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = f"the file is damaged or cut short ({error}); get a fresh copy"
        raise FileError.at(cause, path) from None
    finally:
        text.close()
