"""Telling the formats of data files apart."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

from fenchelsvm.io.delimited import HEAD_LINES, Dialect, delimited_chunks
from fenchelsvm.io.svmlight import Rows, is_svmlight, svmlight_chunks
from fenchelsvm.io.table import Table, parquet_chunks
from fenchelsvm.io.text import FileError, FilePath, Report, open_bytes, text_lines

_SVMLIGHT_SUFFIXES = {".svm", ".libsvm", ".svmlight"}


def raw_chunks(
    path: FilePath, dialect: Dialect, expected: Collection[str], report: Report
) -> Iterator[Table | Rows]:
    """One or more chunks of rows. `expected` holds names that a header would have."""
    empty = True
    for chunk in _chunks(path, dialect, expected, report):
        empty = False
        yield chunk
    if empty:
        raise FileError.at("the file has no rows of data", path)


def _chunks(
    path: FilePath, dialect: Dialect, expected: Collection[str], report: Report
) -> Iterator[Table | Rows]:
    suffixes = set(Path(str(path).lower()).suffixes)
    with open_bytes(path) as stream:
        if stream.peek(5).startswith(b"PAR1\x15") or ".parquet" in suffixes:
            yield from parquet_chunks(stream, path)
            return
        lines = text_lines(stream, path)
        head = list(islice(lines, HEAD_LINES))
        if head and head[0].count("\0") > len(head[0]) / 4:
            cause = "this is not UTF-8 text; save the file with the encoding UTF-8"
            raise FileError.at(cause, path, "line 1")
        lines = chain(head, lines)
        # One word a line is a table of one column, or labels without features.
        one_word_rows = not (expected or suffixes & {".csv", ".tsv"})
        if suffixes & _SVMLIGHT_SUFFIXES or is_svmlight(head, one_word_rows):
            yield from svmlight_chunks(lines, path)
        else:
            yield from delimited_chunks(lines, path, dialect, expected, report)
