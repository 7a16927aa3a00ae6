"""Expressions on numbers, with a trained value for each unknown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fenchelsvm.fit.checks import checked_features, finite_decisions
from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.kernels.matrices import Matrix
from fenchelsvm.model.evaluation import Evaluator
from fenchelsvm.model.expressions import Expression
from fenchelsvm.model.kernels import Precomputed


class Values(Evaluator):
    """`unknowns` has a predictor for each function's key, and an array for others.

    The table X, if there is one among the `inputs`, has been checked.
    """

    def __init__(self, unknowns: Mapping[int, Any], inputs: Mapping[str, Any]) -> None:
        super().__init__()
        self.unknowns, self.inputs = unknowns, inputs

    def leaf(self, node: Expression) -> Any:
        if node.op == "data":
            return self.inputs[node.value]
        found = self.unknowns[node.unknowns[0].key]
        if node.op == "variable":
            return found
        if node.op == "weights":
            return found.w
        site = node.args[0]
        is_checked = site.op == "data" and site.value == "X"
        table = self(site) if is_checked else checked_site(site, self(site))
        known = found.w.T if isinstance(found, Hyperplane) else found.vectors
        is_given = isinstance(node.value.kernel, Precomputed)
        if not is_given and table.shape[1] != known.shape[-1]:
            raise ValueError(
                f"{site!r} has {table.shape[1]} features, but {node.value!r} was "
                f"trained on {known.shape[-1]}"
            )
        return finite_decisions(found.scores(table))


def checked_site(site: Expression, table: Any) -> Matrix:
    """A table on which a function is taken."""
    if np.ndim(table) != 2:
        raise ValueError(
            f"a function takes a table of rows × features, but {site!r} has the shape "
            f"{np.shape(table)}; for one feature, write {site!r}[:, None]"
        )
    if not table.shape[0]:
        return np.zeros(table.shape)
    try:
        return checked_features(table)
    except ValueError as error:
        raise ValueError(str(error).replace("X", repr(site), 1)) from None
