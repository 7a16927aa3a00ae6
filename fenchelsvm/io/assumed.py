"""Reading files for a model that was trained in Python, which saw no file."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from fenchelsvm.fit.model import Model
from fenchelsvm.io.cells import category_key
from fenchelsvm.io.columns import Column
from fenchelsvm.io.preprocessing import Preprocessing
from fenchelsvm.io.problem_data import task_of
from fenchelsvm.io.scaling import Scaling
from fenchelsvm.io.svmlight import MAX_INDEX, Rows
from fenchelsvm.io.table import Table
from fenchelsvm.io.target import MAX_LABEL_LENGTH, Target
from fenchelsvm.io.text import FileError, Report


def assumed_preprocessing(
    model: Model, first: Table | Rows, target: str | None, report: Report
) -> Preprocessing:
    """Numbers as they are, given the file's first rows and its target column if any."""
    common: dict[str, Any] = {
        "width": model.n_features,
        "scaling": Scaling.learnt(None, "none"),
    }
    if isinstance(first, Rows):
        if model.n_features > MAX_INDEX:
            cause = f"the model has over {MAX_INDEX:,} features, the limit for svmlight"
            raise FileError.at(f"{cause}; predict in Python", first.labels.source)
        base: Literal[0, 1] = 0 if np.any(first.X.indices == 0) else 1
        report(f"Features are taken to be numbered from {base}, and are not scaled.")
        return Preprocessing(**common, target=_target(model, "label"), index_base=base)
    place = None if target is None else first.chosen(target, "for the target")
    names = [name for i, name in enumerate(first.names) if i != place]
    if model.feature_names and first.named:
        names = list(model.feature_names)
    elif len(names) != model.n_features:
        raise FileError.at(
            f"there are {len(names)} feature columns and no names to match them by, "
            f"but the model has {model.n_features:,}; if one is the target, give "
            "it as --target",
            first.source,
        )
    else:
        report("Columns are matched by position, and are not scaled.")
    return Preprocessing(
        **common,
        target=None if place is None else _target(model, first.names[place]),
        columns=tuple(Column(name=name, fill=None) for name in names),
        header=tuple(dict.fromkeys([*first.names, *names])),
        named=first.named,
    )


def _target(model: Model, name: str) -> Target | None:
    """None if a file could not tell the model's labels apart."""
    if model.classes is None:
        problem = model.problem
        return Target(name=name, task=task_of(problem.loss, problem.operator))
    classes = model.classes.tolist()
    labels = tuple(map(str, classes))
    are_numbers = all(type(each) in (int, float) for each in classes)
    values = tuple(classes) if are_numbers and max(map(abs, classes)) < 2**53 else ()
    keys = set(values or map(category_key, labels))
    if len(keys) < len(labels) or max(map(len, labels)) > MAX_LABEL_LENGTH:
        return None
    return Target(name=name, task="classification", labels=labels, values=values)
