"""The target: which task it poses, and how its labels are spelt."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from fenchelsvm.io import cells
from fenchelsvm.io.columns import report_spellings
from fenchelsvm.io.stored import Stored
from fenchelsvm.io.table import Table
from fenchelsvm.io.text import Report, quoted

Task = Literal["classification", "regression", "ranking", "unsupervised"]
MAX_LABEL_LENGTH = 1000


class Target(Stored):
    """`labels` are the classes as spelt, and `values` their numbers if they have any.

    Labels that are numbers are trained on as numbers, so that "+1" sorts above "-1"
    and a test file may write it "1".
    """

    name: str
    task: Task
    labels: tuple[str, ...] = ()
    values: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if bool(self.labels) != (self.task == "classification"):
            raise ValueError("labels go with classification, and only with it")
        if len(self._spellings) != len(self.labels):
            raise ValueError("the labels must differ, and each value must have one")
        if any(len(label) > MAX_LABEL_LENGTH for label in self.labels):
            raise ValueError(f"a label is limited to {MAX_LABEL_LENGTH:,} characters")
        return self

    @cached_property
    def _spellings(self) -> dict[Any, str]:
        keys = self.values or [cells.category_key(label) for label in self.labels]
        return dict(zip(keys, self.labels, strict=True))

    @cached_property
    def _known(self) -> cells.Vocabulary:
        return cells.Vocabulary(self.labels)

    def read(self, table: Table, column: int) -> NDArray[Any]:
        """Numbers with NaN, or labels with "", where a row has no usable target."""
        if self.values or not self.labels:
            values, _ = table.parsed(column)
            return np.where(np.isfinite(values), values, np.nan)
        words, rows = cells.distinct_words(table.text(column))
        return np.array([self._label(word) for word in words], str)[rows]

    def _label(self, word: str) -> str:
        place = self._known.place(word)
        unknown = cells.category_key(word)[:MAX_LABEL_LENGTH]
        return unknown if place < 0 else self.labels[place]

    def spell(self, predictions: NDArray[Any]) -> list[str]:
        known = self._spellings if self.values else {}
        return [known.get(each) or str(each) for each in predictions.tolist()]


def has_target(table: Table, column: int) -> NDArray[np.bool_]:
    values, unreadable = table.parsed(column)
    text = table.text(column)
    if not unreadable.any() or cells.meant_as_numbers(text, unreadable):
        return unreadable | ~np.isnan(values)
    return ~cells.among(text, cells.MISSING)


def learn_target(
    table: Table, column: int, task: Task | None, report: Report
) -> Target:
    """The encoding of a column in which every row has a target."""
    name = table.names[column]
    if task in ("regression", "ranking"):
        table.numbers(column, ", or name another --target")
        return Target(name=name, task=task)
    if task == "classification" and table.parsed(column)[1].any():
        values = None
    else:
        values = table.numbers_if_meant(column, ", or give --task classification")
    if values is None:
        return _of_words(table, column, task is not None, report)
    classes, first, counts = np.unique(values, return_index=True, return_counts=True)
    if task is None and not _look_like_classes(classes, counts):
        return Target(name=name, task="regression")
    if np.abs(classes).max() >= 2**53:  # codes too long for a float to tell apart
        return _of_words(table, column, True, report)
    labels = table.text(column).take(first).to_pylist()
    return Target(
        name=name, task="classification", labels=labels, values=classes.tolist()
    )


def _look_like_classes(values: NDArray[Any], counts: NDArray[Any]) -> bool:
    """Whether sorted distinct numbers, each seen `counts` times, are class codes."""
    repeated = counts.sum() >= 3 * len(values)
    if np.any(values % 1):
        return len(values) == 2 and repeated
    if len(values) <= 10:
        return len(values) <= 2 or repeated or np.abs(values).max() <= 10
    # Many classes are numbered in a row. Counts and ages are too, but with thin tails.
    in_a_row = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return bool(in_a_row and counts.min() >= max(3, counts.mean() / 20))


def _of_words(table: Table, column: int, asked: bool, report: Report) -> Target:
    found = cells.spellings(table.text(column))
    labels = sorted(counts.most_common(1)[0][0] for counts in found.values())
    if not asked and cells.has_one_per_row(len(labels), len(table)):
        raise table.error(
            f"{len(labels):,} different texts in {len(table):,} rows are not classes; "
            "name another --target",
            column,
        )
    if len(longest := max(labels, key=len)) > MAX_LABEL_LENGTH:
        cause = f"is over the limit of {MAX_LABEL_LENGTH:,} characters for a label"
        raise table.error(f"{quoted(longest)} {cause}; name another --target", column)
    report_spellings(table.names[column], found, report)
    return Target(name=table.names[column], task="classification", labels=tuple(labels))
