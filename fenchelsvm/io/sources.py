"""Telling the formats of data files apart."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from fenchelsvm.io.delimited import CHUNK_CELLS, HEAD_LINES, Dialect, delimited_chunks
from fenchelsvm.io.svmlight import Rows, is_svmlight, svmlight_chunks
from fenchelsvm.io.text import FilePath, not_text, open_bytes, text_lines
from fenchelsvm.tables.messages import FileError, Report
from fenchelsvm.tables.table import Table, arrow_table

_SVMLIGHT_SUFFIXES = {".svm", ".libsvm", ".svmlight"}


def raw_chunks(
    path: FilePath,
    dialect: Dialect,
    expected: Collection[str],
    report: Report,
    by_name: bool = True,
) -> Iterator[Table | Rows]:
    """One or more chunks of rows. `expected` holds names that a header would have.

    Unless columns are matched `by_name`, no names will show up a header that is none.
    """
    empty = True
    for chunk in _chunks(path, dialect, expected, report, by_name):
        empty = False
        yield (
            replace(chunk, day_first=dialect.day_first)
            if isinstance(chunk, Table)
            else chunk
        )
    if empty:
        raise FileError.at("the file has no rows of data", path)


def _chunks(
    path: FilePath,
    dialect: Dialect,
    expected: Collection[str],
    report: Report,
    by_name: bool,
) -> Iterator[Table | Rows]:
    suffixes = set(Path(str(path).lower()).suffixes)
    with open_bytes(path) as stream:
        if stream.peek(5).startswith(b"PAR1\x15") or ".parquet" in suffixes:
            yield from _parquet_chunks(stream, path)
            return
        lines = text_lines(stream, path, encoding=dialect.encoding)
        head = list(islice(lines, HEAD_LINES))
        if head and head[0].count("\0") > len(head[0]) / 4:
            raise not_text(path, 1, dialect.encoding)
        if ".arff" in suffixes or any(line[:9].lower() == "@relation" for line in head):
            cause = "this is Weka's ARFF format, which is not read; save it as CSV"
            raise FileError.at(cause, path)
        lines = chain(head, lines)
        # One word a line is a table of one column, or labels without features.
        one_word_rows = not (expected or suffixes & {".csv", ".tsv"})
        if suffixes & _SVMLIGHT_SUFFIXES or is_svmlight(head, one_word_rows):
            yield from svmlight_chunks(lines, path)
        else:
            yield from delimited_chunks(lines, path, dialect, expected, report, by_name)


def _parquet_chunks(stream: Any, path: FilePath) -> Iterator[Table]:
    import pyarrow.parquet as pq

    try:
        stream = stream if stream.seekable() else io.BytesIO(stream.read())
        file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)
        schema, first = file.schema_arrow, 1
        for batch in file.iter_batches(max(1, CHUNK_CELLS // max(1, len(schema)))):
            yield arrow_table(str(path), schema.names, batch.columns, first, schema)
            first += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        cause = f"the Parquet file is damaged or cut short ({error}); get a fresh copy"
        raise FileError.at(cause, path) from None
