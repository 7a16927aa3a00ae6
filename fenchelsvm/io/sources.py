"""Telling the formats of data files apart."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from fenchelsvm.io.data_file import DataFile
from fenchelsvm.io.delimited import HEAD_LINES, delimited_chunks
from fenchelsvm.io.svmlight import Rows, is_svmlight, svmlight_chunks
from fenchelsvm.io.text import not_text, open_bytes, text_lines
from fenchelsvm.tables.table import Table, arrow_table

MOST_COUNTED_COLUMNS = 2000  # each costs time in each batch, which needs enough rows
_SVMLIGHT_SUFFIXES = ".svm", ".libsvm", ".svmlight"


def raw_chunks(file: DataFile) -> Iterator[Table | Rows]:
    """One or more chunks of rows."""
    with open_bytes(file.path) as stream:
        is_parquet = stream.peek(5)[:5] == b"PAR1\x15" or file.has_suffix(".parquet")
        chunk = None
        for chunk in (_parquet_chunks if is_parquet else _text_chunks)(stream, file):
            yield chunk
    if chunk is None:
        raise file.error("the file has no rows of data")


def _text_chunks(stream: Any, file: DataFile) -> Iterator[Table | Rows]:
    lines = text_lines(stream, file.path, encoding=file.encoding)
    head = list(islice(lines, HEAD_LINES))
    if head and head[0].count("\0") > len(head[0]) / 4:
        raise not_text(file.path, 1, file.encoding)
    if file.has_suffix(".arff") or any(s[:9].lower() == "@relation" for s in head):
        raise file.error("Weka's ARFF format is not read; save it as CSV")
    # One word a line is a table of one column, or labels without features.
    one_word_rows = not (file.expected or file.has_suffix(".csv", ".tsv"))
    if file.has_suffix(*_SVMLIGHT_SUFFIXES) or is_svmlight(head, one_word_rows):
        return svmlight_chunks(chain(head, lines), file)
    return delimited_chunks(chain(head, lines), file)


def _parquet_chunks(stream: Any, file: DataFile) -> Iterator[Table | Rows]:
    import pyarrow.parquet as pq

    try:
        stream = stream if stream.seekable() else io.BytesIO(stream.read())
        parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)
        schema, names, first = parquet.schema_arrow, parquet.schema_arrow.names, 1
        rows = file.chunk_cells // (1 + min(len(schema), MOST_COUNTED_COLUMNS))
        for batch in parquet.iter_batches(1 + rows):
            table = arrow_table(str(file.path), names, batch.columns, first, schema)
            yield replace(table, day_first=file.day_first)
            first += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        cause = f"the Parquet file is damaged or cut short ({error}); get a fresh copy"
        raise file.error(cause) from None
