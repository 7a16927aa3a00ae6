"""The option `class_weight`, as scikit-learn defines it."""

from __future__ import annotations

from typing import Any

import numpy as np

from fenchelsvm.kernels.matrices import Array


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """The factor on each class's rows, given the classes' total sample weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        return share / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, dict):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}"
        )
    labels = classes.tolist()
    unnamed = [label for label in labels if label not in class_weight]
    # A fold may lack a class, so a spare key is a mistake only beside a missing one.
    if unnamed and (spare := [key for key in class_weight if key not in labels]):
        raise ValueError(
            f"class_weight names {spare}, which y does not hold, while the classes "
            f"{unnamed} are not in class_weight; use the labels of y as its keys"
        )
    factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(
            f"class_weight must hold finite weights of at least 0; got {class_weight}"
        )
    return factors
