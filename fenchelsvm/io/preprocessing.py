"""Everything that is learnt from a training file besides the model itself."""

from __future__ import annotations

import warnings
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError, model_validator
from scipy import sparse

from fenchelsvm.io.columns import Column, read_columns, spread_out
from fenchelsvm.io.scaling import Scaling
from fenchelsvm.io.stored import Stored
from fenchelsvm.io.svmlight import MAX_INDEX, Rows, renumbered
from fenchelsvm.io.table import Table, frame_table
from fenchelsvm.io.target import Target
from fenchelsvm.io.text import FileError, Report, listed, quoted
from fenchelsvm.model.part import nearest


def warn(note: str) -> None:
    warnings.warn(note, stacklevel=2)


class Preprocessing(Stored):
    """Turns the rows of a file or a data frame into what the model was trained on.

    A table has `columns`, and `header` lists all the training file's columns, which
    are `named` or only numbered. svmlight data has an `index_base` instead.
    """

    width: int = Field(ge=1, le=MAX_INDEX + 1)
    scaling: Scaling
    target: Target | None = None
    index_base: Literal[0, 1] | None = None
    columns: tuple[Column, ...] = ()
    header: tuple[str, ...] = ()
    named: bool = False

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if bool(self.columns) == (self.index_base is not None):
            raise ValueError("there must be either columns or an index base")
        if self.columns and self.width != sum(each.width for each in self.columns):
            raise ValueError("the width must be that of the columns")
        if not {each.name for each in self.columns} <= set(self.header):
            raise ValueError("every column must be in the header")
        if np.any(self.scaling.columns >= (len(self.columns) or self.width)):
            raise ValueError("the scaling names a column that does not exist")
        shifts_all = self.scaling.shifts and not self.columns
        if shifts_all and len(self.scaling.columns) != self.width:
            raise ValueError("a scaling that shifts must cover every feature")
        return self

    def to_data(self) -> dict[str, Any]:
        """JSON-able values, but for three numpy vectors under "scaling"."""
        data = self.model_dump(mode="json", exclude={"scaling"})
        return {**data, "scaling": dict(self.scaling)}

    @classmethod
    def from_data(cls, data: Any, source: object = "the model") -> Preprocessing:
        """The inverse of `to_data`. Anything inconsistent is a FileError."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, ("preprocessing", *first["loc"])))
            cause = first["msg"].removeprefix("Value error, ")
            raise FileError.at(f"damaged ({cause})", source, place[:200]) from None

    def feature_names(self) -> list[str] | None:
        """Such as "mass" and "island=Dream"; None for svmlight data."""
        return [name for each in self.columns for name in each.feature_names()] or None

    def spell(self, predictions: Any) -> list[str]:
        """Predictions as text, with labels as the training file wrote them."""
        if self.target is None:
            return [str(each) for each in np.asarray(predictions).tolist()]
        return self.target.spell(np.asarray(predictions))

    def transform(self, data: Any, report: Report = warn) -> Any:
        """The feature matrix for raw rows: a data frame, an array or a sparse matrix.

        A data frame's columns are matched by name, and an array's by position.
        """
        if self.columns:
            import pandas as pd

            frame = pd.DataFrame(data.toarray() if sparse.issparse(data) else data)
            return self.from_table(frame_table(frame), report)[0]
        X: Any = data if sparse.issparse(data) else np.asarray(data, float)
        if X.ndim != 2 or X.shape[1] != self.width:
            raise ValueError(f"expected rows of {self.width} features, not {X.shape}")
        if sparse.issparse(X):
            return self.scaling.apply(sparse.csr_array(X, dtype=float, copy=True))
        return self.scaling.apply(X.copy())

    def from_table(self, table: Table, report: Report) -> tuple[Any, Any]:
        """The features of a table's rows, and their targets or None."""
        places, target = self._located(table, report)
        features, values = read_columns(self.columns, table, places, report)
        X = spread_out(features, self.scaling.apply(values), self.width)
        return X, self._targets(table, target, report)

    def from_svmlight(self, rows: Rows, report: Report) -> tuple[Any, Any]:
        """The features of svmlight rows, not yet scaled, and their targets or None."""
        base, X = self.index_base or 0, rows.X
        for entry in np.flatnonzero(X.indices < base)[:1]:
            row = np.searchsorted(X.indptr, entry, side="right") - 1
            raise rows.labels.error(
                "feature 0 occurs here, but the training file counted from 1; "
                "number the features alike in both",
                1 if rows.groups is None else 2,
                int(row),
            )
        if np.any(X.data[X.indices >= base + self.width]):
            last = base + self.width - 1
            report(f"Features above {last} did not occur in training, and are ignored.")
        return renumbered(X, base, self.width), self._targets(rows.labels, 0, report)

    def _targets(
        self, table: Table, column: int | None, report: Report
    ) -> NDArray[Any] | None:
        if column is None or self.target is None or self.target.task == "unsupervised":
            return None
        y = self.target.read(table, column)
        absent = np.isnan(y) if y.dtype.kind == "f" else y == ""
        if absent.any() and not absent.all():
            report("Some rows have no usable target.")
        return None if absent.all() else y

    def _located(self, table: Table, report: Report) -> tuple[list[int], int | None]:
        """Where the table has each column that the model needs, and the target."""
        names = [column.name for column in self.columns]
        target = self.target.name if self.target else None
        if not (self.named and table.named):
            order = self._by_position(table, names, target)
            if self.named or table.named:
                report("Columns are matched by position, for want of a header.")
            return [order[name] for name in names], order.get(target)
        places = [table.find(name) for name in names]
        if missing := [n for n, at in zip(names, places, strict=True) if at is None]:
            unknown = [name for name in table.names if name not in self.header]
            hint = nearest(missing[0], unknown)
            hint = f"for {quoted(missing[0])}, {hint}" if hint.startswith("did") else ""
            cause = f"the model needs the missing column(s) {listed(missing)}"
            raise FileError.at(f"{cause}; {hint or 'add them'}", table.source)
        found = [place for place in places if place is not None]
        if len(set(found)) < len(found):
            cause = "the model's columns differ only in letter case; spell them exactly"
            raise FileError.at(cause, table.source)
        labels = None if target is None else table.find(target)
        return found, None if labels in found else labels

    def _by_position(
        self, table: Table, names: list[str], target: str | None
    ) -> dict[Any, int]:
        without_target = [name for name in self.header if name != target]
        for order in (self.header, without_target, names):
            if len(order) == len(table.names):
                return {name: place for place, name in enumerate(order)}
        raise FileError.at(
            f"there are {len(table.names)} columns and no names to match them by; give "
            f"the training file's {len(self.header)}, with or without the target",
            table.source,
        )
