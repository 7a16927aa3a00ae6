"""Reading data files, for training and for prediction.

The readers load numpy, scipy, pyarrow and pydantic, so they are imported on first use.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, get_args

from fenchelsvm.io.text import FileError, FilePath, Report

if TYPE_CHECKING:
    from fenchelsvm.fit.model import Model
    from fenchelsvm.io.preprocessing import Preprocessing
    from fenchelsvm.io.scaling import Scale
    from fenchelsvm.io.svmlight import Rows
    from fenchelsvm.io.table import Table
    from fenchelsvm.io.target import Task
    from fenchelsvm.io.training import TrainingData

_DENSE_CHUNK_CELLS = 4_000_000


def read_training(
    path: FilePath,
    *,
    target: str | int | None = None,
    weight: str | int | None = None,
    group: str | int | None = None,
    categorical: Sequence[str | int] = (),
    ignore: Sequence[str | int] = (),
    task: Task | None = None,
    scale: Scale | None = None,
    header: bool | None = None,
    decimal: str | None = None,
) -> TrainingData:
    """Read an svmlight, CSV, TSV or Parquet file, and learn its preprocessing.

    Columns are given by name, or by number counted from 1. What is left at None is
    decided from the file, and the decision is recorded in the result's `notes`.
    """
    from fenchelsvm.io import training
    from fenchelsvm.io.delimited import Dialect
    from fenchelsvm.io.scaling import Scale
    from fenchelsvm.io.sources import raw_chunks
    from fenchelsvm.io.table import Table
    from fenchelsvm.io.target import Task

    _check_choice("task", task, get_args(Task))
    _check_choice("scale", scale, get_args(Scale))
    choices = training.Choices(target, weight, group, categorical, ignore, task, scale)
    expected = [name for name in choices.columns() if isinstance(name, str)]
    notes: list[str] = []
    chunks: list[Any] = list(
        raw_chunks(path, Dialect(header, decimal), expected, notes.append)
    )
    if not isinstance(chunks[0], Table):
        return training.from_svmlight(chunks, choices, notes)
    table = Table.joined(chunks)
    del chunks
    return training.from_table(table, choices, notes)


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    from fenchelsvm.model.part import nearest

    if value is not None and value not in choices:
        raise ValueError(f"unknown {name} {value!r}; {nearest(value, choices)}")


def read_chunks(
    path: FilePath,
    preprocessing: Preprocessing,
    *,
    target: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    report: Report | None = None,
) -> Iterator[tuple[Any, Any]]:
    """The file's rows as (X, y) in chunks of bounded size, ready for the model.

    `y` is None for a chunk without targets, and NaN or "" for a row without one.
    `target` names their column, if that is not as in training.
    `report` gets each note for the user once; by default they become warnings.
    """
    from fenchelsvm.io.delimited import Dialect
    from fenchelsvm.io.preprocessing import warn
    from fenchelsvm.io.sources import raw_chunks
    from fenchelsvm.io.table import Table

    once = cache(report or warn)
    names = [column.name for column in preprocessing.columns]
    dialect = Dialect(header, decimal, by_position=not preprocessing.named)
    for chunk in raw_chunks(path, dialect, names, once):
        for X, y in _prepared(chunk, preprocessing, path, once):
            if target and preprocessing.target and isinstance(chunk, Table):
                place = chunk.chosen(target, "for the target")
                yield X, preprocessing.target.read(chunk, place)
            else:
                yield X, y


def read_chunks_for(
    model: Model,
    path: FilePath,
    *,
    target: str | None,
    header: bool | None,
    decimal: str | None,
    report: Report,
) -> Iterator[tuple[Any, Any]]:
    """As `read_chunks`, for a model that has no preprocessing."""
    from fenchelsvm.io.assumed import assumed_preprocessing
    from fenchelsvm.io.delimited import Dialect
    from fenchelsvm.io.sources import raw_chunks

    once, assumed = cache(report), None
    names = [*(model.feature_names or ()), *filter(None, [target])]
    dialect = Dialect(header, decimal, by_position=not model.feature_names)
    for chunk in raw_chunks(path, dialect, names, once):
        assumed = assumed or assumed_preprocessing(model, chunk, target, once)
        yield from _prepared(chunk, assumed, path, once)


def _prepared(
    chunk: Table | Rows, preprocessing: Preprocessing, path: FilePath, report: Report
) -> Iterator[tuple[Any, Any]]:
    from fenchelsvm.io.table import Table

    if isinstance(chunk, Table) != bool(preprocessing.columns):
        kinds = ["a table", "svmlight data"]
        trained, given = kinds if preprocessing.columns else reversed(kinds)
        cause = f"this is {given}, but the model was trained on {trained}"
        raise FileError.at(f"{cause}; give it the same kind of file", path)
    if isinstance(chunk, Table):
        yield preprocessing.from_table(chunk, report)
    else:
        yield from _scaled(*preprocessing.from_svmlight(chunk, report), preprocessing)


def _scaled(X: Any, y: Any, preprocessing: Preprocessing) -> Iterator[tuple[Any, Any]]:
    """Scaled rows, in smaller chunks if scaling makes them dense."""
    scaling, (rows, width) = preprocessing.scaling, X.shape
    step = max(1, _DENSE_CHUNK_CELLS // width) if scaling.shifts else rows
    for start in range(0, rows, step):
        some = slice(start, start + step)
        yield scaling.apply(X[some]), None if y is None else y[some]
