"""Decision operators: how the model's variables turn into the losses' arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, SerializeAsAny

from fenchelsvm.model.kernels import AnyKernel, Linear
from fenchelsvm.model.part import Part, Rules, revive

MAX_PAIRS = 20_000_000


@dataclass(frozen=True)
class Design:
    """The terms of a loss sum. Term j is weights[j]·ℓ(t[j], y[j]), where

        t = A·(⟨w, φ(x_i)⟩)_i + E·b

    and b holds the unpenalised variables, such as a bias or thresholds.

    `A` is None for one term per row, an array with each term's row number, or a
    matrix of terms × rows. `E` is a matrix of terms × variables, or None.
    """

    y: Any
    weights: Any
    A: Any = None
    E: Any = None


class Operator(Part, abstract=True):
    """The base of all operators. A subclass defines `design`, and mostly `predict`."""

    kernel: AnyKernel = Field(default_factory=Linear)

    def design(
        self, y: NDArray[Any], weights: NDArray[Any], group: NDArray[Any] | None
    ) -> Design:
        """The terms, given the training rows' targets, weights and groups.

        Under a classification loss `y` holds ranks 0, 1, ... into the sorted
        labels, and the terms' own targets must be ±1.
        """
        raise NotImplementedError(f"{type(self).__name__} must define design()")

    def predict(self, scores: NDArray[Any], bias: NDArray[Any]) -> NDArray[Any]:
        """Predictions from scores ⟨w, φ(x)⟩ and the unpenalised variables.

        Under a classification loss, integers are taken as ranks into the labels.
        """
        return scores


AnyOperator = Annotated[
    SerializeAsAny[Operator],
    BeforeValidator(lambda value: revive(Operator, "operator", value)),
]


class Affine(Operator):
    """t = ⟨w, φ(x)⟩ + b, with one output per class under a multi-class loss.

    A binary loss trains more classes one against one ("ovo") or each against the rest
    ("ovr"). Left unset, `multiclass` is "ovr" only for `Linear()` on data like text.
    """

    bias: bool = True
    multiclass: Literal["ovo", "ovr"] | None = None

    _rules: ClassVar[Rules] = {
        "multiclass": lambda facts: "ovr" if facts.suits_one_against_rest else None
    }

    def design(
        self, y: NDArray[Any], weights: NDArray[Any], group: NDArray[Any] | None
    ) -> Design:
        return Design(y, weights, E=np.ones((len(y), 1)) if self.bias else None)


class Pairwise(Operator):
    """Ranking: t = ⟨w, φ(x_i) − φ(x_j)⟩ for each pair with y_i > y_j in one group.

    A pair's target is 1, and its weight is the product of its rows' weights.
    """

    def design(
        self, y: NDArray[Any], weights: NDArray[Any], group: NDArray[Any] | None
    ) -> Design:
        from scipy import sparse

        upper, lower = _ordered_pairs(y, np.zeros(len(y)) if group is None else group)
        count = len(upper)
        entries = np.tile([1.0, -1.0], count), np.stack([upper, lower], 1).ravel()
        A = sparse.csr_array(
            (*entries, np.arange(0, 2 * count + 1, 2)), shape=(count, len(y))
        )
        return Design(np.ones(count), weights[upper] * weights[lower], A)


def _ordered_pairs(y: NDArray[Any], group: NDArray[Any]) -> tuple[Any, Any]:
    """Row numbers (i, j) of all pairs in one group with y_i > y_j."""
    order = np.lexsort((y, group))
    y, group, place = y[order], group[order], np.arange(len(y))
    new_group = np.r_[True, group[1:] != group[:-1]]
    new_level = new_group | np.r_[True, y[1:] != y[:-1]]
    group_start = np.maximum.accumulate(place * new_group)
    below = np.maximum.accumulate(place * new_level) - group_start
    total = int(below.sum())
    if total == 0:
        raise ValueError(
            "ranking needs two rows with different y in one group, and there are none"
        )
    if total > MAX_PAIRS:
        raise ValueError(
            f"ranking these rows takes {total:,} pairs and the limit is {MAX_PAIRS:,}; "
            "pass group= to compare rows within groups only, or take a sample"
        )
    within = np.arange(total) - np.repeat(np.cumsum(below) - below, below)
    return order[np.repeat(place, below)], order[np.repeat(group_start, below) + within]
