"""A model together with what was learnt from its training file."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from fenchelsvm.fit.model import Model

if TYPE_CHECKING:
    from fenchelsvm.io.preprocessing import Preprocessing
    from fenchelsvm.kernels.matrices import Matrix


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PreparedModel(Model):
    """A model that takes rows as its training file had them.

    `w`, `n_features` and `feature_names` refer to the features that `transform` gives.
    """

    _preprocessing: Preprocessing

    @classmethod
    def of(cls, model: Model, preprocessing: Preprocessing) -> PreparedModel:
        if preprocessing.width != model.n_features:
            raise ValueError("the preprocessing must give the model's features")
        names = preprocessing.feature_names()
        own = _fields(model)
        own["feature_names"] = tuple(names) if names else None
        return cls(**own, _preprocessing=preprocessing)

    def transform(self, X: Any) -> Matrix:
        """Encoded and scaled rows. A data frame's columns are matched by name."""
        return self._preprocessing.transform(X)

    def _checked(self, X: Any) -> Matrix:
        return super()._checked(self.transform(X))

    def _bare(self) -> Model:
        """The model for rows that are transformed already."""
        return Model(**_fields(self))

    def __repr__(self) -> str:
        return f"Prepared{super().__repr__()}"


def _fields(model: Model) -> dict[str, Any]:
    return {each.name: getattr(model, each.name) for each in fields(Model)}
