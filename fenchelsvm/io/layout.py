"""Finding the separator and the header in the first lines of a text table."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from fenchelsvm.tables.cells import NO_NUMBER, is_quantity, name_key

Record = list[str]

# In order of preference. "y" is last, and is also a coordinate and short for "yes".
TARGET_NAMES = (
    "target",
    "label",
    "labels",
    "class",
    "outcome",
    "response",
    "species",
    "diagnosis",
    "y",
)
# On a tie the earlier one wins, since commas also occur inside numbers.
_SEPARATORS = "\t;|,"


def reader(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def is_blank(record: Record) -> bool:
    return not any(map(str.strip, record))


def _widths(lines: list[str], separator: str) -> Iterator[int]:
    with suppress(csv.Error):  # the real pass reports it, with its line
        for record in reader(lines, separator, strict=False):
            if not is_blank(record):
                yield len(record)


def _commonest(widths: Iterable[int]) -> tuple[int, int]:
    """How many records have the most common width, and that width."""
    return max(((n, width) for width, n in Counter(widths).items()), default=(0, 0))


def find_separator(
    lines: list[str], may_be_spaces: bool, expected: Collection[str]
) -> str:
    """The separator that splits the most lines into equally many cells."""
    if len(expected) == 1 and _stands_alone(_keys(expected), lines):
        return "\t"  # there is one column, and its commas are within cells

    def agreement(separator: str) -> int:
        widths = list(_widths(lines, separator))
        count, _ = _commonest(width for width in widths if width > 1)
        return count if count >= min(widths.count(1), 10) or widths[-1] > 1 else 0

    best = max(_SEPARATORS, key=agreement)
    if agreement(best):
        return best
    return " " if may_be_spaces and agreement(" ") else ","


def _stands_alone(keys: set[str], lines: list[str]) -> bool:
    """Whether the name has a line to itself, and is not also in a wider header."""
    pieces = (re.split(f"[{_SEPARATORS}]", line.replace('"', "")) for line in lines)
    return {len(record) for record in pieces if _is_expected(record, keys)} == {1}


class _Body:
    """What the lower half of the first records says about the table's columns."""

    def __init__(self, records: list[Record]) -> None:
        lower = records[len(records) // 2 :]
        _, length = _commonest(map(len, lower))
        self.rows = [record for record in lower if len(record) == length]
        columns = list(zip(*self.rows, strict=True))
        self.used = [place for place, column in enumerate(columns) if any(column)]
        self.width = self.used[-1] + 1
        self.numeric = [place for place in self.used if _is_numeric(columns[place])]

    def spans(self, record: Record) -> bool:
        return len(record) >= self.width

    def share_filled(self, record: Record) -> float:
        # pandas and R leave the first column, their row names, without a heading.
        places = self.used[1:] if not record[0] and self.width > 1 else self.used
        filled = sum(place < len(record) and record[place] != "" for place in places)
        return filled / max(1, len(places))

    def fits(self, record: Record, below: list[Record]) -> bool:
        """Whether a record that spans the table looks like a row of data."""
        if any(name_key(cell) in TARGET_NAMES[:-1] for cell in record):
            return _recurs(record, below) == 1
        if len(record) > 2 and _counts_up(record) and _recurs(record, below) < 1:
            return False
        values = [record[i] for i in self.numeric if record[i] not in NO_NUMBER]
        if values:
            return all(map(is_quantity, values))
        return _recurs(record, below) > 0.5


def _is_numeric(column: tuple[str, ...]) -> bool:
    present = [cell for cell in column if cell not in NO_NUMBER]
    return sum(map(is_quantity, present)) > len(present) / 2


def _counts_up(record: Record) -> bool:
    """Whether these are the names 0, 1, 2, ... that pandas gives to columns."""
    names = record if record[0] else record[1:]
    return names == [str(place) for place in range(len(names))]


def _recurs(record: Record, below: list[Record]) -> float:
    """The share of a record's cells that occur again lower in their columns."""
    again = [
        any(place < len(row) and row[place] == cell for row in below if row != record)
        for place, cell in enumerate(record)
        if cell
    ]
    return sum(again) / len(again)


def _keys(expected: Collection[str]) -> set[str]:
    return {name_key(name) for name in expected if not is_quantity(name)}


def _is_expected(record: Record, keys: set[str]) -> bool:
    return len(keys.intersection(map(name_key, record))) > len(keys) / 2


def find_start(records: list[Record], expected: Collection[str]) -> tuple[int, bool]:
    """Which record starts the table, and whether it is a header.

    `records` are trimmed and not blank. `expected` holds names that a header has.
    """
    body, keys = _Body(records), _keys(expected)
    header = None
    for place, record in enumerate(records):
        if _is_expected(record, keys) and body.spans(record):
            return place, True
        filled = body.share_filled(record)
        if filled <= 0.5:
            continue
        if body.spans(record) and body.fits(record, records[place + 1 :]):
            if header is None:
                return _first_row(records, place, body), False
            break
        header = place
        if filled == 1:
            break
    return header or 0, True


def has_row_names(records: list[Record], expected: Collection[str]) -> bool:
    """Whether the header is one cell short, as R's write.table leaves it."""
    header, *rows = records
    if {len(row) for row in rows} != {len(header) + 1} or any(map(is_quantity, header)):
        return False
    names = {row[0] for row in rows if row[0].isdigit() or not is_quantity(row[0])}
    if len(names) < len(rows) or not any(row[-1] for row in rows):
        return False
    return len(rows) == 1 or find_start(rows, expected) == (0, False)


def could_be_data(records: list[Record], start: int, expected: Collection[str]) -> bool:
    """Whether the header that was found might as well be a row, or a flawed one."""
    body, record = _Body(records), records[start]
    names_target = any(name_key(cell) in TARGET_NAMES[:-1] for cell in record)
    if names_target or _is_expected(record, _keys(expected)) or not body.spans(record):
        return False
    if _counts_up(record):
        return all(body.rows[-1][place].isdigit() for place in body.numeric)
    above = [record[i] for i in body.numeric if record[i] not in NO_NUMBER]
    return not above or any(map(is_quantity, above))


def _first_row(records: list[Record], place: int, body: _Body) -> int:
    """In a table without a header, rows with many empty cells are not titles."""
    while place and body.spans(above := records[place - 1]):
        if not body.fits(above, records[place:]):
            break
        place -= 1
    return place
