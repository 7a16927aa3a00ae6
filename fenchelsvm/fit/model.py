"""A trained model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from fenchelsvm.fit.calibration import UNCALIBRATED, Calibration
from fenchelsvm.fit.certificate import Certificate
from fenchelsvm.fit.checks import (
    checked_features,
    checked_labels,
    checked_targets,
    checked_weights,
    finite_decisions,
)
from fenchelsvm.fit.dask_arrays import is_dask_array
from fenchelsvm.fit.data import is_precomputed, is_streamed
from fenchelsvm.fit.decomposition import strategy
from fenchelsvm.fit.on_demand import on_demand
from fenchelsvm.fit.predictor import Hyperplane, Predictor, in_chunks
from fenchelsvm.fit.summary import summary
from fenchelsvm.fit.voting import coupled_probabilities, standings, votes
from fenchelsvm.kernels.device import takes_device
from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.late import late
from fenchelsvm.model.kernels import Precomputed
from fenchelsvm.model.losses import Ball, Poisson
from fenchelsvm.model.operators import Affine, Operator, Pairwise
from fenchelsvm.model.problem import Problem
from fenchelsvm.tables.frames import by_name

if TYPE_CHECKING:
    from fenchelsvm.fit.kkt_table import KKTTable
    from fenchelsvm.tables.encoder import Encoder


@on_demand("decisions")
@dataclass(frozen=True, eq=False)
class Record:
    """The training rows' encoded targets, weights and groups, and their decisions.

    `decisions` is laid out as α is. `lam` is the ridge that α belongs to and
    `squared_norm` is ‖w‖², with one value for each convex problem that was solved.
    So has `steps`, which only a model that is fresh from training knows. A record
    that was saved without its rows has only their number, `rows_left_out`.
    """

    y: Array
    weights: Array
    group: Array | None
    decisions: Array
    lam: Array
    squared_norm: Array
    steps: tuple[int, ...] = ()
    rows_left_out: int = 0

    @classmethod
    def without_rows(cls, rows: int, lam: Array, squared_norm: Array) -> Record:
        none = np.zeros(0)
        return cls(none, none, None, none, lam, squared_norm, rows_left_out=rows)

    @property
    def is_whole(self) -> bool:
        return not self.rows_left_out

    def __len__(self) -> int:
        return self.rows_left_out or len(self.y)


@on_demand("problem", "alpha", "support")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """What `fenchelsvm.solve` returns.

    `alpha` holds the signed multipliers: one for each training row under `Affine`,
    and one for each term under other operators. With more than two classes it has a
    column for each class. `support` holds the row numbers that w is built from.
    `rho` is the multiplier of a ν budget. `solver` names what ran, and `reason` says
    why. `status` is "optimal" if the certificate meets `tol`.

    A model that was trained with preprocessing takes raw rows. `w`, `n_features` and
    `feature_names` then refer to the features that `transform` gives. After `save`
    without `training=True`, `alpha` and `support` are None unless prediction uses them.
    """

    problem: Problem
    alpha: Any
    bias: Any
    rho: Any
    support: Any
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
    _groups: Array | None = None
    _group_offsets: Array | None = None
    _encoder: Encoder | None = None
    _calibration: Calibration = UNCALIBRATED

    @property
    def threshold(self) -> float:
        """Of two classes, the second is predicted where the decision is above this."""
        return self._calibration.threshold

    @property
    def has_probabilities(self) -> bool:
        """Whether there is a `predict_proba`, after tuning or from the loss."""
        implied = self._loss and self._loss._probabilities(np.zeros((1, 2))) is not None
        return self._calibration.has_probabilities or bool(implied)

    @property
    def has_intervals(self) -> bool:
        """Whether there is a `predict_interval`, as for a tuned regressor."""
        return self._calibration.widths is not None

    @property
    def w(self) -> Array:
        """The weight vector of a linear kernel, with a column for each output."""
        if not isinstance(self._predictor, Hyperplane):
            raise AttributeError("only a model with the Linear() kernel has a vector w")
        return self._predictor.w

    @takes_device
    def decision_function(
        self, X: Any, data: Any = None, *, device: str | None = None
    ) -> Array:
        """⟨w, φ(x)⟩ + b for each row; with more than two classes, a score for each.

        One against one, a class's score is its votes plus a fraction for the
        confidence; a tie for most votes stays one, and goes to the first class. For a
        ball it is R² − ‖φ(x) − centre‖². Other operators than `Affine` give ⟨w, φ(x)⟩.
        After `minimize` it is the problem's decision, which may need further `data`.
        """
        if is_dask_array(X):
            return _by_blocks(self, "decision_function", X, data)
        decisions = self._decisions(self._checked(X), data)
        return standings(decisions, self._class_count) if self._votes else decisions

    @takes_device
    def predict(self, X: Any, data: Any = None, *, device: str | None = None) -> Array:
        """Labels as they were given, targets, or ±1 for inliers and outliers.

        Here and in the other predictions, `device="cuda"` uses a GPU, as in `solve`.
        """
        if is_dask_array(X):
            return _by_blocks(self, "predict", X, data)
        operator = getattr(self.problem, "operator", None)
        is_binary = self._class_count == 2 > np.size(self.bias)
        if isinstance(operator, Affine) and (is_binary or self._votes):
            assert self.classes is not None
            X, outputs = self._checked(X), np.size(self.bias)
            return self.classes[in_chunks(self._winners, X, outputs)]
        decisions, loss = self.decision_function(X, data), self._loss
        if operator is not None and not isinstance(operator, Affine):
            if type(operator).predict is not Operator.predict:
                found = np.asarray(
                    operator.predict(decisions, np.atleast_1d(self.bias))
                )
                is_rank = self.classes is not None and found.dtype.kind in "iub"
                return self.classes[found.astype(np.intp)] if is_rank else found  # type: ignore[index]
            if np.ndim(self.bias):
                decisions = decisions + late("fit.operator_offsets:offsets_of")(
                    self, len(decisions), data
                )
            if self._class_count != 2:
                return decisions
        if self.classes is not None and (*decisions.shape, 2)[1] != self._class_count:
            raise ValueError("the decision needs a column for each of the classes")
        if self.classes is not None and decisions.ndim == 1:
            return self.classes[1 * (decisions > self.threshold)]
        if self.classes is not None:
            if self.threshold:  # between the two outputs of a multi-class loss
                decisions[:, 1] -= self.threshold
            return self.classes[decisions.argmax(axis=1)]
        if self.problem.primal.task == "unsupervised":
            # Points on the boundary are inliers, and are only within tol of it.
            return np.where(decisions >= -self._boundary_slack, 1, -1)
        return np.exp(decisions) if isinstance(loss, Poisson) else decisions

    @takes_device
    def predict_proba(
        self, X: Any, data: Any = None, *, device: str | None = None
    ) -> Array:
        """The probability of each of `classes`: calibrated by tuning, or the loss's."""
        if not self.has_probabilities:
            raise ValueError(
                f"{self._loss or 'the problem'} gives no probabilities here; get a "
                "classifier from fenchelsvm.tune, or train with Logistic() or Softmax()"
            )
        if is_dask_array(X):
            return _by_blocks(self, "predict_proba", X, data)
        decisions = self._decisions(self._checked(X), data)
        if self._calibration.has_probabilities:
            return self._calibration.probabilities(decisions, self._votes)
        found = self._loss._probabilities(decisions)
        assert found is not None
        if found.ndim == 2:
            return found
        if self._votes:
            return coupled_probabilities(found[..., 1])
        each = found[..., 1].clip(1e-300)
        return each / each.sum(axis=1, keepdims=True)

    @takes_device
    def predict_interval(
        self, X: Any, level: float = 0.9, data: Any = None, *, device: str | None = None
    ) -> Array:
        """Conformal lower and upper bounds, as n × 2, from the residuals of tuning.

        They hold about the share `level` of new targets, and are infinite if too few
        rows were held out to vouch for that.
        """
        if not self.has_intervals:
            raise ValueError(
                "intervals come from held-out rows; get a regressor from "
                "fenchelsvm.tune or fenchelsvm.grid"
            )
        width = self._calibration.width(level)
        return self.predict(X, data)[..., None] + np.stack([-width, width], -1)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, data: Any = None
    ) -> float:
        """A classifier's accuracy, or a regressor's R², as in scikit-learn."""
        is_ranking = isinstance(getattr(self.problem, "operator", None), Pairwise)
        if is_ranking or self.problem.primal.task == "unsupervised":
            raise ValueError(
                "only a classifier or a regressor has a score; apply a metric of "
                "scikit-learn to decision_function(X)"
            )
        found = np.asarray(self.predict(X, data))
        weights = checked_weights(sample_weight, len(found))
        if self.classes is None:
            from sklearn.metrics import r2_score

            y = checked_targets(y, len(found), "pass the targets", True)
            return float(r2_score(y, found, sample_weight=weights))
        y = checked_labels(y, "y", len(found))
        if self._encoder and self._encoder.target:  # the labels were read from text
            y = y.astype(float if found.dtype.kind == "f" else str)
        if isinstance(y[0], str) != isinstance(found[0], str):
            raise ValueError(
                f"y has labels like {y.tolist()[0]!r}, and the model's are like "
                f"{found.tolist()[0]!r}; pass them as in training"
            )
        return float(np.average(found == y, weights=weights))

    def value(self, e: Any, X: Any = None, data: Any = None) -> Any:
        """After `minimize`, the value of an expression, or a term's multipliers."""
        raise TypeError(
            "value() is for a problem that minimize made; this model has w, bias, rho "
            "and alpha"
        )

    def transform(self, X: Any) -> Matrix:
        """The features that the kernel sees: raw rows, encoded and scaled."""
        return self._checked(X)

    def with_encoder(self, encoder: Encoder) -> Model:
        """This model of the encoder's features, as one that takes raw rows."""
        if encoder.width != self.n_features:
            raise ValueError("the preprocessing must give the model's features")
        names = tuple(encoder.feature_names() or ()) or self.feature_names
        return replace(self, _encoder=encoder, feature_names=names)

    def _bare(self) -> Model:
        """The model for rows that are transformed already."""
        return replace(self, _encoder=None)

    def decision_bound(self, X: Any, bias: bool = False) -> Array:
        """How far each ⟨w, φ(x)⟩ can be from the optimal one; with `bias`, plus b."""
        if len(functions := self.problem.primal.functions) != 1:
            raise ValueError("decision_bound needs a problem with one function")
        kernel = functions[0].kernel
        if isinstance(kernel, Precomputed):
            raise ValueError(
                "a precomputed kernel does not give k(x, x); multiply its root by "
                "model.certificate.distance"
            )
        lengths = np.sqrt(np.abs(kernel._points(self._checked(X)).diagonal()))
        offset = self.certificate.bias_distance if bias else 0.0
        return self.certificate.distance * lengths + offset

    def kkt(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        group: Any = None,
        data: Any = None,
    ) -> KKTTable:
        """The optimality conditions as a data frame, with a row for each sample.

        It has `y`, `weight`, `decision`, `alpha`, `state` and `gap`. The state is
        "inactive" where α = 0, "bound" at an end of its range, and else "free". `gap`
        is the sample's share ℓ(t) + ℓ*(−α) + α·t of the certificate's gap. With more
        than two classes there is a decision and an α for each. Under operators other
        than `Affine` there is a row for each term instead, and after `minimize` one
        for each entry of each term and constraint.

        The table's `bias_interval` holds the least and the greatest optimal bias,
        with a row for each if `bias` is an array; it is None without a bias, and
        where the biases are coupled. `other_gap` is the regularizer's share.

        A model that was saved without its training rows needs them again, as `solve`
        got them. Its multipliers are then found by a fit that starts from the model.
        """
        kkt, with_rows = late("fit.kkt:kkt"), late("fit.kkt:with_rows")
        if X is None and not self._record.is_whole:
            raise ValueError(
                "this model was saved without its training rows; pass them, as in "
                "kkt(X, y), or save it with training=True"
            )
        return kkt(
            self if X is None else with_rows(self, X, y, sample_weight, group, data)
        )

    def save(self, path: str | PathLike[str], training: bool = False) -> None:
        """Write what prediction needs to one file, which `fenchelsvm.load` reads.

        `training=True` adds each row's target, weight, decision and multiplier.
        """
        late("io.model_file:save")(self, path, training)

    def to_onnx(self, path: str | PathLike[str], dtype: Any = "float64") -> None:
        """Write the model for any ONNX runtime, with its preprocessing and labels.

        The outputs are "prediction", "decision" and, if the model has them,
        "probabilities". `dtype` is that of the numbers which go in and come out.
        """
        late("onnx.model:export")(self, path, dtype)

    def to_libsvm(self, path: str | PathLike[str]) -> None:
        """Write the model in LIBSVM's format, if that can hold it."""
        late("io.libsvm:write_libsvm")(self, path)

    def __repr__(self) -> str:
        used = "" if self.support is None else f"{len(self.support)} support vectors, "
        return f"Model({self.status}, solver={self.solver!r}, {used}{self.certificate})"

    def _repr_html_(self) -> str:
        proof, labels = self.certificate, None
        if self.classes is not None:
            shown = [repr(label) for label in self.classes[:12].tolist()]
            labels = ", ".join(shown + ["..."] * (self._class_count > 12))
        facts = {
            **(
                dict(self.problem)
                if hasattr(self.problem, "loss")
                else {"problem": self.problem}
            ),
            "data": f"{len(self._record):,} rows × {self.n_features:,} features",
            "classes": labels,
            "support vectors": None
            if self.support is None
            else f"{len(self.support):,}",
            "solver": self.solver + f" ({self.reason})" * bool(self.reason),
            "optimal value": f"between {proof.dual:.10g} and {proof.primal:.10g}",
            "gap": f"{proof.gap:.2e}",
            "violation": f"{proof.violation:.2e}",
        }
        return summary(f"Model: {self.status}", facts)

    @property
    def _loss(self) -> Any:
        """The loss that compares the decision itself with y, if there is one."""
        primal = self.problem.primal
        direct = (
            t for t in primal.losses if t.is_on_target and t.argument is primal.decision
        )
        return next((term.function for term in direct), None)

    @property
    def _class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def _votes(self) -> bool:
        """Whether the model was trained one against one."""
        return strategy(self.problem, self.classes) == "ovo"

    @property
    def _boundary_slack(self) -> float:
        size = float(np.abs(self.bias).sum() + np.nansum(self._record.squared_norm))
        return min(self.certificate.violation, 1e-3) * min(size, 1.0) + 1e-12 * size

    def _winners(self, X: Matrix) -> Array:
        """The number of the class with most votes, which needs only signs."""
        bias = self.bias - self.threshold
        decisions = finite_decisions(self._predictor.scores_beside(X, -bias)) + bias
        if not self._votes:
            return 1 * (decisions > 0)
        return votes(decisions, self._class_count).argmax(axis=1)

    def _decisions(self, X: Matrix, data: Any = None) -> Array:
        """One column for each output, or for each pair of classes."""
        scores = finite_decisions(self._predictor.scores(X))
        if not isinstance(self.problem.operator, Affine):
            return scores
        if isinstance(self.problem.loss, Ball):
            lengths = self.problem.operator.kernel._points(X).diagonal()
            return 2 * (scores + self.bias) - lengths
        return scores + self.bias

    def _checked(self, X: Any) -> Matrix:
        if self.feature_names and not (self._encoder and self._encoder.columns):
            X = by_name(X, self.feature_names)
        if self._encoder:
            X = self._encoder.transform(X)
        X = checked_features(X, is_streamed(self.problem))
        if X.shape[1] != self.n_features:
            precomputed = is_precomputed(self.problem)
            each = "training row" if precomputed else "feature used in training"
            raise ValueError(
                f"X has {X.shape[1]} features but the model expects {self.n_features}; "
                f"pass one column for each {each}"
            )
        return X


def _by_blocks(model: Model, method: str, X: Any, data: Any) -> Any:
    return late("fit.dask_prediction:by_blocks")(model, method, X, data)
