"""Checks on the further data that a problem names, which users pass as `data=`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import as_matrix
from fenchelsvm.model.expressions import Data


def checked_inputs(
    needed: Mapping[str, Data], given: Any, rows: int | None, *apart: str
) -> dict[str, Any]:
    """The arrays that `needed` names, `apart` from some. Others are ignored."""
    given = {} if given is None else given
    if not (isinstance(given, Mapping) or hasattr(given, "columns")):
        raise TypeError(
            f"data must map names to arrays, as in data={{'Z': Z}}; got "
            f"{type(given).__name__}"
        )
    known = list(given) if isinstance(given, Mapping) else list(given.columns)
    names = [name for name in needed if name not in apart]
    if missing := [name for name in names if name not in known]:
        example = ", ".join(f"{name!r}: ..." for name in missing)
        passed = f"; it has only {', '.join(map(repr, known))}" if known else ""
        raise ValueError(
            f"the problem needs the data {' and '.join(map(repr, missing))}: pass "
            f"data={{{example}}}{passed}"
        )
    return {name: _checked(needed[name], given[name], rows) for name in names}


def _checked(data: Data, given: Any, rows: int | None) -> Any:
    title = f"data[{data.name!r}]"
    values = as_matrix(given) if sparse.issparse(given) else _array(given, title)
    entries = values.data if sparse.issparse(values) else values
    if entries.dtype.kind == "f" and np.isnan(entries).any():
        raise ValueError(f"{title} holds NaN (a missing value); remove or impute it")
    if data.per_row and rows is not None and values.shape[:1] != (rows,):
        raise ValueError(
            f"{title} has the shape {values.shape}, but X has {rows} rows; give one "
            f"entry for each row, or write fs.Data({data.name!r}, per_row=False)"
        )
    return values


def _array(given: Any, title: str) -> Any:
    """Numbers, truth values, or text that the problem compares with other text."""
    try:
        values = np.asarray(given)
        if values.dtype.kind in "OT":
            is_text = all(isinstance(each, str) for each in values.flat)
            values = np.array(values.tolist(), str if is_text else float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{title} must be an array of numbers ({error})") from None
    if values.dtype.kind not in "biufU":
        raise ValueError(f"{title} must hold real numbers, not {values.dtype}")
    return values
