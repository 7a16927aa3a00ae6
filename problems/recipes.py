"""The variants of the literature, each as regularizer + operator + loss.

A value that is left as None is taken from the data when the problem is fitted.
"""

from typing import Any

from fenchelsvm.model.kernels import RBF, Linear
from fenchelsvm.model.losses import (
    Ball,
    EpsilonInsensitive,
    HardMargin,
    Hinge,
    Logistic,
    OneClass,
    Pinball,
    Squared,
)
from fenchelsvm.model.operators import Affine, Pairwise
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import L1, L2, BiasCost, NuBudget

_RBF, _LINEAR = RBF(), Linear()


def svc(kernel: Any = _RBF, lam: float | None = None) -> Problem:
    """The support vector classifier; lam = 1/C."""
    return Problem(L2(lam), Affine(kernel), Hinge())


def svr(kernel: Any = _RBF, lam: float | None = None, eps: Any = None) -> Problem:
    """Support vector regression with a tube of half-width eps; lam = 1/C."""
    return Problem(L2(lam), Affine(kernel), EpsilonInsensitive(eps))


def ls_svm(kernel: Any = _RBF, lam: float | None = None) -> Problem:
    """The least-squares SVM: kernel ridge regression with a free bias."""
    return Problem(L2(lam), Affine(kernel), Squared())


def nu_svc(kernel: Any = _RBF, nu: float = 0.5, lam: float | None = None) -> Problem:
    """The ν classifier. Its decisions over 1 − model.rho are those of NuSVC."""
    return Problem(L2(lam) + NuBudget(nu, equality=True), Affine(kernel), Hinge())


def nu_svr(kernel: Any = _RBF, nu: float = 0.5, lam: float | None = None) -> Problem:
    """ν regression, which learns the half-width of its tube as model.rho."""
    return Problem(L2(lam) + NuBudget(nu), Affine(kernel), EpsilonInsensitive(0.0))


def one_class(kernel: Any = _RBF, nu: float = 0.5) -> Problem:
    """The one-class SVM. At most the share nu of the training rows are outliers."""
    return Problem(L2(1.0) + BiasCost(nu), Affine(kernel), OneClass())


def svdd(kernel: Any = _RBF, nu: float = 0.5) -> Problem:
    """Support vector data description: a ball that leaves out at most the share nu."""
    return Problem(L2(1.0) + BiasCost(nu), Affine(kernel), Ball())


def enclosing_ball(kernel: Any = _RBF) -> Problem:
    """The smallest ball around all the rows in feature space."""
    return Problem(L2(1.0), Affine(kernel), Ball(hard=True))


def kernel_logistic(kernel: Any = _RBF, lam: float | None = None) -> Problem:
    """Kernel logistic regression, whose model has `predict_proba`."""
    return Problem(L2(lam), Affine(kernel), Logistic())


def quantile_regression(
    kernel: Any = _RBF, tau: float = 0.5, lam: float | None = None
) -> Problem:
    """The conditional tau-quantile."""
    return Problem(L2(lam), Affine(kernel), Pinball(tau))


def hard_margin(kernel: Any = _RBF) -> Problem:
    """The classifier with the widest margin among those that make no error."""
    return Problem(L2(1.0), Affine(kernel), HardMargin())


def lasso(lam: float | None = None) -> Problem:
    """Least squares with the penalty lam·‖w‖₁."""
    return Problem(L1(lam), Affine(_LINEAR), Squared())


def elastic_net(l1: float | None = None, l2: float | None = None) -> Problem:
    """Least squares with the penalty l1·‖w‖₁ + l2/2·‖w‖²."""
    return Problem(L1(l1) + L2(l2), Affine(_LINEAR), Squared())


def ranking(kernel: Any = _RBF, lam: float | None = None) -> Problem:
    """The ranking SVM. Pass `group=` to `solve` to rank within queries."""
    return Problem(L2(lam), Pairwise(kernel), Hinge())
