"""How the columns of a table become features."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from scipy import sparse

from fenchelsvm.io import cells
from fenchelsvm.io.stored import Stored
from fenchelsvm.io.table import Table
from fenchelsvm.io.text import Report, listed, quoted

MAX_CATEGORIES = 10_000
_ROW_NAMES = re.compile(
    r"(?i:id|index|row|rownames|unnamed: 0|column 1|__index_level_\d+__|.*[ _.]id)"
    r"|.*[a-z]I[dD]"
)


class Column(Stored):
    """One feature, with `fill` for missing cells, or one for each of `categories`.

    The category "" stands for a missing cell. Without `fill`, none may be missing.
    """

    name: str
    fill: float | None = 0.0
    categories: tuple[str, ...] | None = Field(
        default=None, min_length=1, max_length=MAX_CATEGORIES
    )

    @cached_property
    def _known(self) -> cells.Vocabulary:
        return cells.Vocabulary(self.categories or ())

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if len(self._known.exact) != len(self.categories or ()):
            raise ValueError("the categories must differ")
        return self

    @property
    def width(self) -> int:
        return len(self.categories) if self.categories else 1

    def feature_names(self) -> list[str]:
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]

    def read(self, table: Table, column: int, report: Report) -> tuple[Any, Any]:
        """For each row, which of this column's features is set, and its value."""
        if self.categories is None:
            values = table.numbers(column)
            if self.fill is not None:
                return 0, np.where(np.isnan(values), self.fill, values)
            for row in np.flatnonzero(np.isnan(values))[:1]:
                cause = "the value is missing, and the model has none to put there"
                raise table.error(f"{cause}; fill it in", column, row)
            return 0, values
        words, rows = cells.distinct_words(table.text(column))
        places = np.array([self._known.place(word) for word in words], int)
        unseen = (word for word, place in zip(words, places, strict=True) if place < 0)
        if any(map(cells.category_key, unseen)):
            report(
                f"Column {quoted(self.name)} has categories that were not learnt in "
                "training; they count as none of the known ones."
            )
        return np.maximum(places, 0)[rows], (places >= 0)[rows]


def learn_columns(
    table: Table, places: Sequence[int], categorical: Collection[int], report: Report
) -> dict[int, Column]:
    """The encoding of each of these columns, but for those that carry nothing."""
    learnt = {}
    for place in places:
        name = table.names[place]
        remedy = ", or name the column in --categorical"
        values = None if place in categorical else table.numbers_if_meant(place, remedy)
        if values is None:
            column = _of_categories(table, place, place in categorical, report)
        else:
            column = _of_numbers(name, values, table.named, report)
        if column:
            table.find(name)  # which refuses a name that occurs twice
            learnt[place] = column
    if names := [each.name for each in learnt.values() if each.categories]:
        report(f"Read as categories, with one feature for each: {listed(names, 20)}.")
    return learnt


def _of_numbers(
    name: str, values: NDArray[Any], named: bool, report: Report
) -> Column | None:
    present = values[~np.isnan(values)]
    if not len(present):
        report(f"Column {quoted(name)} is empty, and is left out.")
        return None
    if named and _ROW_NAMES.fullmatch(name) and _are_serial_numbers(values):
        report(f"Column {quoted(name)} numbers the rows, and is left out.")
        return None
    fill = float(np.median(present))
    if missing := len(values) - len(present):
        report(
            f"Column {quoted(name)} has {missing:,} missing value(s), "
            f"filled with its median, {fill:g}."
        )
    return Column(name=name, fill=fill)


def _are_serial_numbers(values: NDArray[Any]) -> bool:
    return bool(np.all(values % 1 == 0)) and len(np.unique(values)) == len(values)


def _of_categories(
    table: Table, place: int, declared: bool, report: Report
) -> Column | None:
    name, text = table.names[place], table.text(place)
    distinct, present = len(text.unique()), np.sum(~cells.among(text, cells.MISSING))
    if not declared and cells.has_one_per_row(distinct, int(present)):
        report(
            f"Column {quoted(name)} has {distinct:,} different texts in {present:,} "
            "cells, like names, dates or identifiers, and is left out."
        )
        return None
    found = cells.spellings(text)
    report_spellings(name, found, report)
    keys = sorted(found, key=lambda key: (-found[key].total(), key))
    if len(keys) > MAX_CATEGORIES:
        report(
            f"Column {quoted(name)} has {len(keys):,} categories; only the "
            f"{MAX_CATEGORIES:,} most common get a feature."
        )
    kept = sorted(keys[:MAX_CATEGORIES])
    categories = tuple(key and found[key].most_common(1)[0][0] for key in kept)
    return Column(name=name, categories=categories)


def report_spellings(name: str, found: dict[str, Counter[str]], report: Report) -> None:
    """Say where spellings were merged, and where near twins were kept apart."""
    merged = [counts for key, counts in found.items() if key and len(counts) > 1]
    if merged:
        others = f", as are {len(merged) - 1:,} more such sets" * (len(merged) > 1)
        report(f"In column {quoted(name)}, {listed(merged[0])} are one value{others}.")
    alike = Counter(key.casefold().rstrip(".") for key in found)
    if twins := [key for key in found if alike[key.casefold().rstrip(".")] > 1]:
        report(f"In column {quoted(name)}, {listed(twins)} are different values.")


def read_columns(
    columns: Sequence[Column], table: Table, places: Sequence[int], report: Report
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Rows × columns of feature numbers, and of those features' values."""
    features = np.empty((len(table), len(columns)), np.int32)
    values = np.empty(features.shape)
    first = 0
    for i, (column, place) in enumerate(zip(columns, places, strict=True)):
        offsets, values[:, i] = column.read(table, place, report)
        features[:, i] = first + offsets
        first += column.width
    return features, values


def spread_out(features: NDArray[Any], values: NDArray[Any], width: int) -> Any:
    """The feature matrix: dense, unless categories make it wide and mostly zero."""
    rows, columns = values.shape
    if width == columns:
        return values
    if width <= max(100, 5 * columns):
        X = np.zeros((rows, width))
        np.put_along_axis(X, features, values, axis=1)
        return X
    kind = np.int32 if values.size < 2**31 else np.int64
    starts = np.arange(rows + 1, dtype=kind) * columns
    S = sparse.csr_array((values.ravel(), features.ravel(), starts), (rows, width))
    S.eliminate_zeros()
    return S
