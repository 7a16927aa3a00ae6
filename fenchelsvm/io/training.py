"""From the rows of a training file to arrays, learning the preprocessing on the way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fenchelsvm.io import cells
from fenchelsvm.io.columns import (
    learn_columns,
    read_columns,
    report_spellings,
    spread_out,
)
from fenchelsvm.io.layout import TARGET_NAMES
from fenchelsvm.io.preprocessing import Preprocessing
from fenchelsvm.io.scaling import DESCRIPTIONS, Scale, Scaling
from fenchelsvm.io.svmlight import Rows, check_labels, mixed_qids, renumbered
from fenchelsvm.io.table import Table
from fenchelsvm.io.target import Target, Task, has_target, learn_target
from fenchelsvm.io.text import FileError, Report, listed, quoted

MAX_DENSE_CELLS = 250_000_000
MAX_DENSE_WIDTH = 1_000_000
# Sparse data within this magnitude has been scaled already, or needs no scaling.
_SCALED_MAGNITUDE = 2.0


@dataclass(frozen=True)
class TrainingData:
    """What `solve` needs, with `notes` that tell the user what was chosen for them."""

    X: Any
    y: NDArray[Any] | None
    weights: NDArray[np.float64] | None
    groups: NDArray[np.int64] | None
    task: Task
    preprocessing: Preprocessing
    notes: list[str]


@dataclass(frozen=True)
class Choices:
    """What the user asked for. A column is a name, or a number counted from 1."""

    target: str | int | None
    weight: str | int | None
    group: str | int | None
    categorical: Sequence[str | int]
    ignore: Sequence[str | int]
    task: Task | None
    scale: Scale | None

    def columns(self) -> list[str | int]:
        given = self.target, self.weight, self.group, *self.categorical, *self.ignore
        return [column for column in given if column is not None]


def from_table(table: Table, choices: Choices, notes: list[str]) -> TrainingData:
    report = notes.append
    weight, group, ignored = _side_columns(table, choices)
    free = [i for i in range(len(table.names)) if i not in {weight, group, *ignored}]
    place = _target_column(table, free, choices, report)
    target = y = None
    if place is not None and choices.task == "unsupervised":
        target = Target(name=table.names[place], task="unsupervised")
    elif place is not None:
        table = _rows_with_target(table, place, report)
        target, y = _targets(table, place, choices.task, report)
    categorical = {
        table.chosen(c, "to read as categories") for c in choices.categorical
    }
    learnt = learn_columns(table, [i for i in free if i != place], categorical, report)
    if not learnt:
        cause = f"no column is left to learn from, among {listed(table.names)}"
        raise FileError.at(f"{cause}; check the separator and the target", table.source)
    columns = tuple(learnt.values())
    features, values = read_columns(columns, table, list(learnt), lambda note: None)
    numeric = [i for i, column in enumerate(columns) if column.categories is None]
    scaling = Scaling.learnt(values, choices.scale or "standard", numeric)
    if numeric:
        report(f"Numbers are {DESCRIPTIONS[scaling.method]}.")
    preprocessing = Preprocessing(
        width=sum(column.width for column in columns),
        scaling=scaling,
        target=target,
        columns=columns,
        header=tuple(table.names),
        named=table.named,
    )
    return TrainingData(
        X=spread_out(features, scaling.apply(values), preprocessing.width),
        y=y,
        weights=None if weight is None else _weights(table, weight),
        groups=None if group is None else _groups(table, group, report),
        task=target.task if target else "unsupervised",
        preprocessing=preprocessing,
        notes=notes,
    )


def _side_columns(table: Table, choices: Choices) -> tuple[Any, Any, set[int]]:
    """The places of the weights, the groups and the ignored columns."""
    weight, group = (
        None if name is None else table.chosen(name, f"for the {role}")
        for name, role in ((choices.weight, "weights"), (choices.group, "groups"))
    )
    return weight, group, {table.chosen(name, "to ignore") for name in choices.ignore}


def _target_column(
    table: Table, free: list[int], choices: Choices, report: Report
) -> int | None:
    if choices.target is not None:
        place = table.chosen(choices.target, "for the target")
        if place not in free:
            raise table.error("the target cannot have another role too", place)
        return place
    keys = {cells.name_key(table.names[place]): place for place in free}
    if "x" in keys and "z" in keys:
        keys.pop("y", None)  # a coordinate
    if choices.task == "unsupervised":
        usual = [keys[name] for name in TARGET_NAMES[:-1] if name in keys]
        if usual:
            report(f"Column {quoted(table.names[usual[0]])} holds labels; not used.")
        return usual[0] if usual else None
    usual = [keys[name] for name in TARGET_NAMES if name in keys]
    last = next((i for i in reversed(free) if not _is_spare(table, i)), None)
    if last is None:
        raise FileError.at("no column is left for the target", table.source)
    # A "y" or a "class" in the middle is often a coordinate or a travel class.
    place = last if last in usual or not usual else usual[0]
    reason = "by its name" if usual else "as the last column"
    report(f"The target is {quoted(table.names[place])}, chosen {reason}.")
    return place


def _is_spare(table: Table, place: int) -> bool:
    """Whether a column is pandas' index, or comes from a separator ending each row."""
    name = table.names[place]
    if name.startswith("__index_level_"):
        return True
    unnamed = name == f"column {place + 1}"
    return unnamed and bool(cells.among(table.text(place), ("",)).all())


def _rows_with_target(table: Table, place: int, report: Report) -> Table:
    keep = has_target(table, place)
    if keep.all():
        return table
    if not keep.any():
        raise table.error("the target column is empty; name another", place)
    report(
        f"Left out {np.sum(~keep):,} row(s) without a target: "
        f"{table.unit} {listed(table.lines[~keep].tolist())}."
    )
    return table.rows(keep)


def _targets(
    table: Table, place: int, task: Task | None, report: Report
) -> tuple[Target, NDArray[Any]]:
    target = learn_target(table, place, task, report)
    y = target.read(table, place)
    if target.labels:
        count = len(target.labels)
        report(f"Classification, with {count:,} class(es): {listed(target.labels)}.")
    else:
        report(f"{target.task.title()}, with targets from {y.min():g} to {y.max():g}.")
    return target, y


def _weights(table: Table, place: int) -> NDArray[np.float64]:
    weights = table.numbers(place)
    for row in np.flatnonzero(~(weights >= 0))[:1]:
        cell = quoted(table.text(place)[row].as_py())
        raise table.error(f"{cell} is no weight; give 0 or more", place, row)
    return np.array(weights)


def _groups(table: Table, place: int, report: Report) -> NDArray[np.int64]:
    text = table.text(place)
    for row in np.flatnonzero(cells.among(text, ("",)))[:1]:
        raise table.error("the group is missing; give every row one", place, row)
    found = cells.spellings(text)
    report_spellings(table.names[place], found, report)
    number = {word: i for i, group in enumerate(found.values()) for word in group}
    words, rows = cells.distinct_words(text)
    return np.array([number[word] for word in words], np.int64)[rows]


def from_svmlight(
    chunks: list[Rows], choices: Choices, notes: list[str]
) -> TrainingData:
    labels = Table.joined([chunk.labels for chunk in chunks])
    if named := choices.columns():
        cause = f"svmlight data has no column {quoted(named[0])} to choose"
        remedy = "its target comes first in each row, and qid gives the groups"
        raise FileError.at(f"{cause}; {remedy}", labels.source)
    target = y = None
    if choices.task != "unsupervised":
        check_labels(labels)
        target, y = _targets(labels, 0, choices.task, notes.append)
    groups = _qids(chunks)
    X, base = _stacked(chunks)
    notes.append(f"Features are numbered from {base}.")
    X, scaling = _scaled(X, choices.scale, labels.source)
    notes.append(f"Features are {DESCRIPTIONS[scaling.method]}.")
    learnt = Preprocessing(
        width=X.shape[1], scaling=scaling, target=target, index_base=base
    )
    task = target.task if target else "unsupervised"
    return TrainingData(X, y, None, groups, task, learnt, notes)


def _qids(chunks: list[Rows]) -> NDArray[np.int64] | None:
    for chunk in chunks:
        if (chunk.groups is None) != (chunks[0].groups is None):
            raise mixed_qids(chunk.labels.source, chunk.labels.lines[0])
    found = [chunk.groups for chunk in chunks if chunk.groups is not None]
    return np.concatenate(found) if found else None


def _stacked(chunks: list[Rows]) -> tuple[Any, Any]:
    """All rows in one matrix, and the index of the file's first feature."""
    if not any(chunk.X.nnz for chunk in chunks):
        cause = "no row has a feature; write rows like '+1 3:0.5 7:1'"
        raise FileError.at(cause, chunks[0].labels.source)
    base = 0 if any(np.any(chunk.X.indices == 0) for chunk in chunks) else 1
    width = max(chunk.X.shape[1] for chunk in chunks) - base
    pieces = [renumbered(chunk.X, base, width) for chunk in chunks]
    return sparse.vstack(pieces, format="csr"), base


def _scaled(X: Any, scale: Scale | None, source: str) -> tuple[Any, Scaling]:
    if scale is None:
        is_small = np.abs(X.data).max(initial=0) <= _SCALED_MAGNITUDE
        scale = "none" if is_small else "maxabs"
    if scale in ("standard", "minmax"):
        rows, width = X.shape
        if width > MAX_DENSE_WIDTH or rows * width > max(MAX_DENSE_CELLS, 4 * X.nnz):
            raise FileError.at(
                f"{scale} scaling shifts zeros, and {rows:,} × {width:,} is too large "
                "to hold dense; scale with maxabs or none",
                source,
            )
        X = X.toarray()
    scaling = Scaling.learnt(X, scale)
    return scaling.apply(X), scaling
