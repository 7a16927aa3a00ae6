"""Data frames of any library, through narwhals."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse


def as_frame(X: Any) -> Any:
    """X as a narwhals frame, or None if it is no data frame."""
    if isinstance(X, np.ndarray | list | tuple) or sparse.issparse(X):
        return None
    import narwhals as nw

    if type(X).__name__ == "RecordBatch":
        return nw.from_arrow(X, backend="pyarrow")
    found = nw.from_native(X, pass_through=True)
    if isinstance(found, nw.LazyFrame):
        return found.collect()
    return found if isinstance(found, nw.DataFrame) else None


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of a data frame's columns, if they are distinct texts."""
    try:
        frame = as_frame(X)
    except ValueError:  # narwhals refuses a name that occurs twice
        return None
    names = () if frame is None else tuple(frame.columns)
    return names if names and all(isinstance(name, str) for name in names) else None


def by_name(X: Any, expected: tuple[str, ...]) -> Any:
    """The expected columns of a data frame, in their order. Other X stays as it is."""
    frame = as_frame(X)
    names = () if frame is None else tuple(frame.columns)
    if names == expected or not any(isinstance(name, str) for name in names):
        return X
    present = set(names)
    if missing := [name for name in expected if name not in present]:
        raise ValueError(
            f"X lacks the columns {missing}, which the model was trained on"
        )
    return frame[:, list(expected)].to_native()
