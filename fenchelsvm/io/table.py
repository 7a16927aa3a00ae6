"""Some rows of a table, from any source, with the places that messages need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fenchelsvm.io import cells
from fenchelsvm.io.text import FileError, FilePath, listed, quoted
from fenchelsvm.model.part import nearest

CHUNK_CELLS = 500_000
MAX_COLUMNS = 1_000_000


@dataclass(frozen=True)
class Table:
    """Columns of trimmed text or of typed values. `lines` holds each row's number.

    `named` is false when there was no header. `decimal` is None while no cell has
    shown which mark the file uses.
    """

    source: str
    names: Sequence[str]
    columns: Sequence[pa.Array]
    lines: NDArray[Any]
    unit: str = "line"
    named: bool = True
    decimal: str | None = "."

    def __len__(self) -> int:
        return len(self.lines)

    @staticmethod
    def joined(chunks: list[Table]) -> Table:
        pieces = zip(*(chunk.columns for chunk in chunks), strict=True)
        columns = [pa.concat_arrays(list(each)) for each in pieces]
        lines = np.concatenate([chunk.lines for chunk in chunks])
        return replace(chunks[-1], columns=columns, lines=lines)

    def rows(self, keep: NDArray[np.bool_]) -> Table:
        columns = [column.filter(keep) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[keep])

    def error(self, cause: str, column: int, row: int | None = None) -> FileError:
        line = [] if row is None else [f"{self.unit} {self.lines[row]}"]
        name = quoted(self.names[column]) if self.named else column + 1
        return FileError.at(cause, self.source, *line, f"column {name}")

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(cells.name_key(name), []).append(place)
        return places

    def find(self, name: str) -> int | None:
        """The column of that name, in another letter case if need be."""
        alike = self._by_key.get(cells.name_key(name), [])
        found = [place for place in alike if self.names[place] == name] or alike
        if len(found) > 1:
            cause = f"columns {found[0] + 1} and {found[1] + 1} are both named"
            raise FileError.at(f"{cause} {quoted(name)}; rename one", self.source)
        return found[0] if found else None

    def chosen(self, name: str | int, role: str) -> int:
        """The column that a user gave by its name or by its number, counted from 1."""
        found = self.find(str(name).strip())
        if found is not None:
            return found
        if str(name).isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        hint = nearest(name, self.names)
        if not self.named:
            hint = f"the file has no header, so give a number, 1 to {len(self.names)}"
        elif None not in map(self.find, str(name).split(",")):
            hint = "name one column at a time"
        elif not hint.startswith("did"):
            hint = f"the columns are {listed(self.names, 20)}"
        cause = f"there is no column {quoted(name)} {role}; {hint}"
        raise FileError.at(cause, self.source)

    def is_typed_number(self, column: int) -> bool:
        kind = self.columns[column].type
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        return any(test(kind) for test in tests)

    def text(self, column: int) -> pa.Array:
        values = self.columns[column]
        if values.type == pa.large_string():
            return values
        try:
            return cells.trimmed(values.cast(pa.large_string()))
        except pa.ArrowException:
            cause = f"{values.type} is neither numbers nor text; ignore this column"
            raise self.error(cause, column) from None

    def parsed(self, column: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The values, NaN where there is none, and which cells could not be read."""
        if not self.is_typed_number(column):
            return cells.parse_numbers(self.text(column), self.decimal)
        values = self.columns[column].cast(pa.float64(), safe=False)
        return values.to_numpy(zero_copy_only=False), np.zeros(len(self), bool)

    def numbers(self, column: int, remedy: str = "") -> NDArray[np.float64]:
        """The column as finite numbers, with NaN for missing cells."""
        return self._checked(column, *self.parsed(column), remedy)

    def numbers_if_meant(self, column: int, remedy: str) -> NDArray[np.float64] | None:
        """As `numbers`, but None for a column of categories."""
        values, unreadable = self.parsed(column)
        if unreadable.any():
            text = self.text(column)
            in_doubt = self.decimal is None and cells.matches(text, cells.AMBIGUOUS)
            only_in_doubt = not np.any(unreadable & np.logical_not(in_doubt))
            if not (only_in_doubt or cells.meant_as_numbers(text, unreadable)):
                return None
        return self._checked(column, values, unreadable, remedy)

    def _checked(
        self, column: int, values: NDArray[Any], unreadable: NDArray[Any], remedy: str
    ) -> NDArray[np.float64]:
        for row in np.flatnonzero(unreadable | np.isinf(values))[:1]:
            cell = self.text(column)[row : row + 1]
            word = cell[0].as_py()
            if self.decimal is None and cells.matches(cell, cells.AMBIGUOUS)[0]:
                cause = (
                    "may have a decimal mark or a thousands separator, and no other "
                    "cell tells; state the decimal mark with --decimal"
                )
            elif unreadable[row] and cells.is_quantity(word):
                cause = (
                    "is not a plain number; write it without a unit or brackets, "
                    f"like -12{self.decimal or '.'}5{remedy}"
                )
            else:
                what = "a number" if unreadable[row] else "a finite number"
                cause = f"is not {what}; correct it or leave the cell empty{remedy}"
            raise self.error(f"{quoted(word)} {cause}", column, row)
        return values


def _typed(source: str, names: list[str], columns: list[Any], done: int) -> Table:
    def plain(column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        return cells.trimmed(column) if column.type == pa.large_string() else column

    rows = np.arange(len(columns[0]) if columns else 0) + done + 1
    names = [name.strip() for name in names]
    return Table(source, names, [plain(each) for each in columns], rows, unit="row")


def parquet_chunks(stream: Any, path: FilePath) -> Iterator[Table]:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)
        names, done = file.schema_arrow.names, 0
        for batch in file.iter_batches(max(1, CHUNK_CELLS // max(1, len(names)))):
            yield _typed(str(path), names, batch.columns, done)
            done += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        cause = f"the Parquet file is damaged or cut short ({error}); get a fresh copy"
        raise FileError.at(cause, path) from None


def frame_table(frame: Any) -> Table:
    """A pandas data frame as a table, without its index."""
    columns = []
    for _, series in frame.items():
        try:
            column = pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Python objects of several types
            column = pa.array(series.astype("string"), from_pandas=True)
        is_chunked = isinstance(column, pa.ChunkedArray)
        columns.append(column.combine_chunks() if is_chunked else column)
    table = _typed("the data frame", [str(name) for name in frame.columns], columns, 0)
    return replace(table, named=list(frame.columns) != list(range(len(columns))))
