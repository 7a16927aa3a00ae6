"""Losses on the vector t of one sample's decisions, one for each class."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fenchelsvm.model.loss import BaseLoss, Task

if TYPE_CHECKING:
    from fenchelsvm.model.multiclass_views import JointConjugate, JointSubdifferential


class MulticlassLoss(BaseLoss, abstract=True):
    """`_terms` names the class in `duality.multiclass` with its conjugate."""

    _task: ClassVar[Task] = "multiclass"
    _terms: ClassVar[str]

    def conjugate(self) -> "JointConjugate":
        """ℓ*(v), which prints, typesets with `.latex()` and evaluates as `(v, y=)`."""
        from fenchelsvm.model.multiclass_views import JOINT_LOSSES, JointConjugate

        return JointConjugate(JOINT_LOSSES[self._terms])

    def subdifferential(self) -> "JointSubdifferential":
        """∂ℓ(t), which prints, typesets and evaluates to each coordinate's range."""
        from fenchelsvm.model.multiclass_views import JOINT_LOSSES, JointSubdifferential

        return JointSubdifferential(JOINT_LOSSES[self._terms])


class Softmax(MulticlassLoss):
    """log Σ_k exp(t_k) − t_y: multinomial logistic regression."""

    _terms: ClassVar[str] = "EntropyTerms"

    def _probabilities(self, decisions: NDArray[np.float64]) -> NDArray[Any]:
        odds = np.exp(decisions - decisions.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


class Simplex(MulticlassLoss):
    """−log t_y, with t held to be a probability vector on the training rows."""

    _terms: ClassVar[str] = "SimplexTerms"

    def _probabilities(self, decisions: NDArray[np.float64]) -> NDArray[Any]:
        """The nearest probability vector, since t may leave the simplex on new rows."""
        largest = np.cumsum(-np.sort(-decisions, axis=1), axis=1)
        cuts = (largest - 1) / np.arange(1, decisions.shape[1] + 1)
        return np.maximum(decisions - cuts.max(axis=1, keepdims=True), 0.0)


class CrammerSinger(MulticlassLoss):
    """max_k ([k ≠ y] + t_k − t_y)."""

    _terms: ClassVar[str] = "LargestMarginTerms"


class WestonWatkins(MulticlassLoss):
    """Σ_{k ≠ y} max(0, 1 + t_k − t_y)."""

    _terms: ClassVar[str] = "SummedMarginTerms"
