"""A trained model."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from fenchelsvm.fit.certificate import Certificate
from fenchelsvm.fit.checks import checked_features, column_names, finite_decisions
from fenchelsvm.fit.dask_arrays import by_blocks, is_dask_array
from fenchelsvm.fit.data import is_streamed
from fenchelsvm.fit.predictor import Hyperplane, Predictor
from fenchelsvm.fit.summary import summary
from fenchelsvm.fit.voting import coupled_probabilities, standings
from fenchelsvm.kernels.matrices import Array, Index, Matrix
from fenchelsvm.model.kernels import Precomputed
from fenchelsvm.model.losses import Ball, Poisson
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem

if TYPE_CHECKING:
    from fenchelsvm.fit.kkt import KKTTable


@dataclass(frozen=True, eq=False)
class Record:
    """The training rows' encoded targets, weights and groups, and their decisions.

    `decisions` is laid out as α is. `lam` is the ridge that α belongs to and
    `squared_norm` is ‖w‖², with one value for each convex problem that was solved.
    So has `steps`, which only a model that is fresh from training knows.
    """

    y: Array
    weights: Array
    group: Array | None
    decisions: Array
    lam: Array
    squared_norm: Array
    steps: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """What `fenchelsvm.solve` returns.

    `alpha` holds the signed multipliers: one for each training row under `Affine`,
    and one for each term under other operators. With more than two classes it has a
    column for each class. `support` holds the row numbers that w is built from.
    `rho` is the multiplier of a ν budget. `solver` names what ran, and `reason` says
    why. `status` is "optimal" if the certificate meets `tol`.
    """

    problem: Problem
    alpha: Array
    bias: Any
    rho: Any
    support: Index
    classes: Array | None
    n_features: int
    feature_names: tuple[str, ...] | None
    solver: str
    reason: str
    status: str
    certificate: Certificate
    history: Array
    _predictor: Predictor
    _record: Record

    @property
    def w(self) -> Array:
        """The weight vector of a linear kernel, with a column for each output."""
        if not isinstance(self._predictor, Hyperplane):
            raise AttributeError("only a model with the Linear() kernel has a vector w")
        return self._predictor.w

    def decision_function(self, X: Any) -> Array:
        """⟨w, φ(x)⟩ + b for each row; with more than two classes, a score for each.

        One against one, a class's score is its votes plus a fraction for the
        confidence; a tie for most votes stays one, and goes to the first class. For a
        ball it is R² − ‖φ(x) − centre‖². Other operators than `Affine` give ⟨w, φ(x)⟩.
        """
        if is_dask_array(X):
            return by_blocks(self, "decision_function", X)
        decisions = self._decisions(self._checked(X))
        return standings(decisions, self._class_count) if self._votes else decisions

    def predict(self, X: Any) -> Array:
        """Labels as they were given, targets, or ±1 for inliers and outliers."""
        if is_dask_array(X):
            return by_blocks(self, "predict", X)
        operator = self.problem.operator
        if isinstance(operator, Affine) and self._class_count == 2 > np.size(self.bias):
            assert self.classes is not None
            scores = self._predictor.scores_beside(self._checked(X), -self.bias)
            return self.classes[1 * (finite_decisions(scores) + self.bias > 0)]
        decisions = self.decision_function(X)
        if not isinstance(operator, Affine):
            found = np.asarray(operator.predict(decisions, np.atleast_1d(self.bias)))
            is_rank = self.classes is not None and found.dtype.kind in "iub"
            return self.classes[found.astype(np.intp)] if is_rank else found  # type: ignore[index]
        if self.classes is not None:
            ranks = decisions.argmax(axis=1) if decisions.ndim > 1 else decisions > 0
            return self.classes[ranks.astype(np.intp)]
        if self.problem.loss._purpose() == "unsupervised":
            # Points on the boundary are inliers, and are only within tol of it.
            return np.where(decisions >= -self._boundary_slack, 1, -1)
        return (
            np.exp(decisions) if isinstance(self.problem.loss, Poisson) else decisions
        )

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes`, where the loss implies one."""
        if is_dask_array(X):
            return by_blocks(self, "predict_proba", X)
        loss, decisions = self.problem.loss, self._decisions(self._checked(X))
        found = loss._probabilities(decisions)
        if found is None or not isinstance(self.problem.operator, Affine):
            raise ValueError(
                f"the loss {loss!r} gives no probabilities here; train with Logistic() "
                "or Softmax(), or use fenchelsvm.svm.SVC(probability=True)"
            )
        if self._votes:
            votes = standings(decisions, self._class_count)
            return coupled_probabilities(found[..., 1], votes.argmax(axis=1))
        return found

    def decision_bound(self, X: Any) -> Array:
        """How far each ⟨w, φ(x)⟩ can be from that of the exact optimum."""
        kernel = self.problem.operator.kernel
        if isinstance(kernel, Precomputed):
            raise ValueError(
                "a precomputed kernel does not give k(x, x); multiply its root by "
                "model.certificate.distance"
            )
        lengths = np.sqrt(np.abs(kernel._points(self._checked(X)).diagonal()))
        return self.certificate.distance * lengths

    def kkt(self) -> KKTTable:
        """The optimality conditions as a data frame, with a row for each sample.

        It has `y`, `weight`, `decision`, `alpha`, `state` and `gap`. The state is
        "inactive" where α = 0, "bound" at an end of its range, and else "free". `gap`
        is the sample's share ℓ(t) + ℓ*(−α) + α·t of the certificate's gap. With more
        than two classes there is a decision and an α for each. Under operators other
        than `Affine` there is a row for each term instead.

        The table's `bias_interval` holds the least and the greatest optimal bias,
        with a row for each if `bias` is an array; it is None without a bias, and
        where the biases are coupled. `other_gap` is the regularizer's share.
        """
        from fenchelsvm.fit.kkt import kkt

        return kkt(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, which `fenchelsvm.load` reads."""
        from fenchelsvm.io.model_file import save

        save(self, path)

    def to_libsvm(self, path: str | PathLike[str]) -> None:
        """Write the model in LIBSVM's format, if that can hold it."""
        from fenchelsvm.io.libsvm import write_libsvm

        write_libsvm(self, path)

    def __repr__(self) -> str:
        return (
            f"Model({self.status}, solver={self.solver!r}, "
            f"{len(self.support)} support vectors, {self.certificate})"
        )

    def _repr_html_(self) -> str:
        proof, labels = self.certificate, None
        if self.classes is not None:
            shown = [repr(label) for label in self.classes[:12].tolist()]
            labels = ", ".join(shown + ["..."] * (self._class_count > 12))
        facts = {
            "regularizer": self.problem.regularizer,
            "operator": self.problem.operator,
            "loss": self.problem.loss,
            "data": f"{len(self._record.y):,} rows × {self.n_features:,} features",
            "classes": labels,
            "support vectors": f"{len(self.support):,}",
            "solver": self.solver + f" ({self.reason})" * bool(self.reason),
            "optimal value": f"between {proof.dual:.10g} and {proof.primal:.10g}",
            "gap": f"{proof.gap:.2e}",
            "violation": f"{proof.violation:.2e}",
        }
        return summary(f"Model: {self.status}", facts)

    @property
    def _class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def _votes(self) -> bool:
        """Whether the model was trained one against one."""
        return len(self._record.lam) > 1

    @property
    def _boundary_slack(self) -> float:
        size = abs(self.bias) + float(self._record.squared_norm[0])
        return min(self.certificate.violation, 1e-3) * min(size, 1.0) + 1e-12 * size

    def _decisions(self, X: Matrix) -> Array:
        """One column for each output, or for each pair of classes."""
        scores = finite_decisions(self._predictor.scores(X))
        if not isinstance(self.problem.operator, Affine):
            return scores
        if isinstance(self.problem.loss, Ball):
            lengths = self.problem.operator.kernel._points(X).diagonal()
            return 2 * (scores + self.bias) - lengths
        return scores + self.bias

    def _checked(self, X: Any) -> Matrix:
        names, expected = column_names(X), self.feature_names
        if names and expected and names != expected:
            if missing := [name for name in expected if name not in names]:
                raise ValueError(
                    f"X lacks the columns {missing}, which the model was trained on"
                )
            X = X[list(expected)]
        X = checked_features(X, is_streamed(self.problem))
        if X.shape[1] != self.n_features:
            precomputed = isinstance(self.problem.operator.kernel, Precomputed)
            each = "training row" if precomputed else "feature used in training"
            raise ValueError(
                f"X has {X.shape[1]} features but the model expects {self.n_features}; "
                f"pass one column for each {each}"
            )
        return X
