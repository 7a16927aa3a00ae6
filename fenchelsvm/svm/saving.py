"""`save` for the estimators that keep scikit-learn's attributes in place of a model."""

from __future__ import annotations

from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from fenchelsvm.svm.inputs import require_fitted

if TYPE_CHECKING:
    from fenchelsvm.fit.model import Model


class SavesModel:
    """`_outline` is the fitted model without its arrays, which `_fields` supplies."""

    _outline: Model

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, of which `fenchelsvm.load` makes a model."""
        require_fitted(self, "_outline")
        names = getattr(self, "feature_names_in_", None)
        fields = {
            "problem": self.problem_,  # type: ignore[attr-defined]
            "certificate": self.certificate_,  # type: ignore[attr-defined]
            "classes": getattr(self, "classes_", None),
            "feature_names": None if names is None else tuple(names),
        }
        replace(self._outline, **(fields | self._fields())).save(path)

    def _fields(self) -> dict[str, Any]:
        raise NotImplementedError

    def _keep_outline(self, model: Model) -> None:
        own = model._record
        none: dict[str, Any] = dict.fromkeys(("alpha", "support", "_predictor"))
        record = own.without_rows(len(own), own.lam, own.squared_norm)
        self._outline = replace(model, _record=record, **none)
