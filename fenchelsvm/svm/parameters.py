"""The values that each parameter of the drop-in estimators may take."""

from __future__ import annotations

from inspect import signature
from numbers import Integral, Real
from typing import Any

from sklearn.utils._param_validation import (
    Hidden,
    Interval,
    StrOptions,
    validate_parameter_constraints,
)

POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")

_ANY = {
    "tol": [POSITIVE],
    "verbose": ["verbose"],
    "n_jobs": [Integral, None],
    "epsilon": [NOT_NEGATIVE],
    "class_weight": [StrOptions({"balanced"}), dict, None],
    "random_state": ["random_state"],
}
KERNEL = _ANY | {
    "C": [Interval(Real, 0, None, closed="right")],
    "nu": [Interval(Real, 0, 1, closed="right")],
    "kernel": [
        StrOptions({"linear", "poly", "rbf", "sigmoid", "precomputed"}),
        callable,
    ],
    "degree": [Interval(Integral, 0, None, closed="left")],
    "gamma": [StrOptions({"scale", "auto"}), NOT_NEGATIVE],
    "coef0": [Interval(Real, None, None, closed="neither")],
    "shrinking": ["boolean"],
    "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
    "cache_size": [POSITIVE],
    "max_iter": [Interval(Integral, -1, None, closed="left")],
    "decision_function_shape": [StrOptions({"ovr", "ovo"})],
    "break_ties": ["boolean"],
}
LINEAR = _ANY | {
    "C": [POSITIVE],
    "penalty": [StrOptions({"l1", "l2"})],
    "dual": ["boolean", StrOptions({"auto"})],
    "multi_class": [StrOptions({"ovr", "crammer_singer"})],
    "fit_intercept": ["boolean"],
    "intercept_scaling": [POSITIVE],
    "max_iter": [Interval(Integral, 0, None, closed="left")],
}


def declare(rules: dict[str, Any], **own: Any) -> Any:
    """A class decorator that gives an estimator the rules for its own parameters."""

    def decorate(estimator: Any) -> Any:
        every, own_parameters = rules | own, signature(estimator).parameters
        estimator._parameter_constraints = {
            name: every[name] for name in own_parameters
        }
        estimator._defaults = {name: p.default for name, p in own_parameters.items()}
        return estimator

    return decorate


def check_parameters(estimator: Any) -> None:
    """scikit-learn's check and error, spared for the values that are defaults."""
    rules, defaults = estimator._parameter_constraints, estimator._defaults
    given = {
        name: value
        for name, value in vars(estimator).items()
        if name in rules and not (name in defaults and value is defaults[name])
    }
    validate_parameter_constraints(rules, given, type(estimator).__name__)
