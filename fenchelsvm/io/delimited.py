"""CSV, TSV and their kin, read in chunks with the line number of every row."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from fenchelsvm.io import cells, layout
from fenchelsvm.io.layout import Record
from fenchelsvm.io.table import CHUNK_CELLS, MAX_COLUMNS, Table
from fenchelsvm.io.text import FileError, FilePath, Report, listed, quoted

HEAD_LINES = 100
_TOTALS = r"(?i)^(grand total|totals?|sum):?$"


@dataclass(frozen=True)
class Dialect:
    """What is known of a text table. None leaves it to the reader.

    If columns are matched `by_position`, no names will show up a header that is none.
    """

    header: bool | None = None
    decimal: str | None = None
    by_position: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark is '.' or ',', not {self.decimal!r}")


def delimited_chunks(
    lines: Iterator[str],
    path: FilePath,
    dialect: Dialect,
    expected: Collection[str],
    report: Report,
) -> Iterator[Table]:
    """The table's rows. `expected` holds names that help to find the header."""
    head = list(islice(lines, HEAD_LINES))
    may_be_spaces = not {".csv", ".tsv"} & set(Path(str(path).lower()).suffixes)
    separator = layout.find_separator(head, may_be_spaces, expected)
    records = _records(chain(head, lines), separator, path)
    top = list(islice(records, HEAD_LINES))
    if not top:
        return
    start, names, named = _heading(top, path, dialect, expected, report)
    line, first = top[start]
    rows: Iterator[tuple[int, Record]] = chain(top[start + named :], records)
    if (
        named
        and len(first) > 1
        and not all(map(cells.is_quantity, filter(None, first)))
    ):
        rows = _without_header(rows, first, report)
    rows = _even(rows, len(names), line, path)
    decimal, totals = dialect.decimal, _TotalsWatch()
    for numbers, flat in _batches(rows):
        decimal = decimal or cells.decimal_mark(flat, expect_points=separator != ";")
        places = np.arange(0, len(flat), len(names))
        columns = [flat.take(places + column) for column in range(len(names))]
        table = Table(str(path), names, columns, numbers, "line", named, decimal)
        totals.see(table)
        yield table
    totals.check()


def _records(
    lines: Iterable[str], separator: str, path: FilePath
) -> Iterator[tuple[int, Record]]:
    """Each record that is not blank, with the line on which it starts."""
    reader, line = layout.reader(lines, separator), 1
    try:
        for record in reader:
            if not layout.is_blank(record):
                yield line, record
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError.at(
            f"a quotation mark is misplaced or never closed ({error}); put quotes "
            "around the whole cell, and double those inside it",
            path,
            f"line {line}",
        ) from None


def _heading(
    top: list[tuple[int, Record]],
    path: FilePath,
    dialect: Dialect,
    expected: Collection[str],
    report: Report,
) -> tuple[int, list[str], bool]:
    """The place of the table's first record, the names, and whether it gave them."""
    if max(len(record) for _, record in top) > MAX_COLUMNS:
        raise FileError.at(f"a table is limited to {MAX_COLUMNS:,} columns", path)
    records = [[cell.strip() for cell in record] for _, record in top]
    start, named, header = 0, False, dialect.header
    if header is not False:
        start, named = layout.find_start(records, expected)
    line, first = top[start][0], records[start]
    if start:
        title = quoted(" ".join(records[0]).strip())
        report(f"The table starts on line {line}; skipped {title} above it.")
    if not named and header is None:
        report(f"Line {line} looks like data, so the table is taken to have no header.")
    if named and header is None and layout.could_be_data(records, start, expected):
        if dialect.by_position:
            cause = f"{listed(first, 4)} may be the columns' names or a row of data"
            remedy = "give --header or --no-header"
            raise FileError.at(f"{cause}; {remedy}", path, f"line {line}")
        report(f"Line {line} is taken as the header: {listed(first, 4)}.")
    named = named or bool(header)
    names = [
        cell if named and cell else f"column {place}"
        for place, cell in enumerate(first, 1)
    ]
    return start, names, named


def _without_header(
    records: Iterable[tuple[int, Record]], header: Record, report: Report
) -> Iterator[tuple[int, Record]]:
    """Files that were joined end to end repeat their header."""
    rest, told = header[1:], False  # the first cell may follow a byte-order mark
    for line, record in records:
        if record[1:] != rest or record[0].lstrip("\ufeff") != header[0]:
            yield line, record
        elif not told:
            report(f"Line {line} repeats the header; such lines are skipped.")
            told = True


def _even(
    records: Iterable[tuple[int, Record]], width: int, first: int, path: FilePath
) -> Iterator[tuple[int, Record]]:
    for line, record in records:
        if len(record) > width and layout.is_blank(record[width:]):
            del record[width:]
        if len(record) != width:
            remedy = "put quotes around cells that hold the separator"
            if len(record) < width:
                remedy = "complete the row or remove it"
            raise FileError.at(
                f"the row that starts with {quoted(record[0])} has {len(record)} "
                f"cell(s), but line {first} has {width}; {remedy}",
                path,
                f"line {line}",
                f"column {min(len(record), width) + 1}",
            )
        yield line, record


def _batches(
    rows: Iterator[tuple[int, Record]],
) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Line numbers, and the cells of those lines in one array, row after row."""
    while True:
        numbers, flat = [], []
        for line, record in rows:
            numbers.append(line)
            flat += record
            if len(flat) >= CHUNK_CELLS:
                break
        if not numbers:
            return
        yield np.array(numbers), cells.trimmed(pa.array(flat, pa.large_string()))


class _TotalsWatch:
    """Notices a last row that starts with "Total" when no other row does."""

    def __init__(self) -> None:
        self.count = self.rows = 0
        self.error: FileError | None = None

    def see(self, table: Table) -> None:
        marked = cells.matches(table.text(0), _TOTALS)
        self.count += int(marked.sum())
        self.rows += len(table)
        cause = "the last row looks like totals, not like data; remove it"
        self.error = table.error(cause, 0, len(table) - 1) if marked[-1] else None

    def check(self) -> None:
        if self.error and self.count == 1 and self.rows > 2:
            raise self.error
