"""Variants with a structure of their own, each as a sum of terms.

A value that is left as None is taken from the data when the problem is fitted.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fenchelsvm.model.expressions import Data, Function, Variable
from fenchelsvm.model.kernels import RBF, Linear
from fenchelsvm.model.losses import EpsilonInsensitive, Hinge, OneClass, Pinball
from fenchelsvm.model.minimize import minimize
from fenchelsvm.model.operations import edges, mean, pick, stack
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import L1, L2

_RBF = RBF()
X, y = Data("X"), Data("y")
Lam = float | None


def svm_plus(
    kernel: Any = _RBF, slack_kernel: Any = _RBF, lam: Lam = None, slack_lam: Lam = None
) -> Problem:
    """SVM+: the slacks are a function of data["Z"], which only training has.

    V. Vapnik and A. Vashist, Neural Networks 22, 2009.
    """
    f, g = Function(kernel, name="f"), Function(slack_kernel, name="g")
    t, slack = f(X) + Variable(name="b"), g(Data("Z")) + Variable(name="d")
    objective = L2(lam)(f) + L2(slack_lam)(g) + slack.sum()
    return minimize(objective, [y * t >= 1 - slack, slack >= 0], t, "classification")


def laplacian_svm(
    kernel: Any = _RBF, lam: Lam = None, graph_lam: float = 0.1, neighbours: int = 5
) -> Problem:
    """The Laplacian SVM: f varies little among neighbours in X and data["unlabelled"].

    M. Belkin, P. Niyogi and V. Sindhwani, Journal of Machine Learning Research 7, 2006.
    """
    f, rows = Function(kernel, name="f"), stack(X, Data("unlabelled", per_row=False))
    t = f(X) + Variable(name="b")
    roughness = L2(graph_lam)(edges(rows, neighbours) @ f(rows))
    return minimize(L2(lam)(f) + Hinge()(t, y) + roughness, decision=t)


def multi_task(
    tasks: int, kernel: Any = _RBF, lam: Lam = None, task_lam: Lam = None
) -> Problem:
    """One function for all tasks, plus one for each data["task"] = 0, 1, ...

    T. Evgeniou and M. Pontil, Proceedings of KDD, 2004.
    """
    common, own = Function(kernel, name="f"), Function(kernel, tasks, name="g")
    task = Data("task")
    t = common(X) + pick(own(X), task) + Variable(tasks, name="b")[task]
    return minimize(L2(lam)(common) + L2(task_lam)(own) + Hinge()(t, y), decision=t)


def fair_svm(kernel: Any = _RBF, lam: Lam = None, bound: float = 0.01) -> Problem:
    """The covariance of the decisions with data["sensitive"] is at most `bound`.

    M. B. Zafar, I. Valera, M. Gomez Rodriguez and K. P. Gummadi, AISTATS, 2017.
    """
    f, s = Function(kernel, name="f"), Data("sensitive")
    t, covariance = f(X) + Variable(name="b"), mean((s - mean(s)) * f(X))
    return minimize(L2(lam)(f) + Hinge()(t, y), [abs(covariance) <= bound], decision=t)


def monotone_svm(step: Any, kernel: Any = _RBF, lam: Lam = None) -> Problem:
    """The decision does not fall when the vector `step` is added to a training row.

    C.-C. Chen and S.-T. Li, Expert Systems with Applications 41, 2014.
    """
    f = Function(kernel, name="f")
    t = f(X) + Variable(name="b")
    return minimize(L2(lam)(f) + Hinge()(t, y), [f(X + step) >= f(X)], decision=t)


def ordinal(levels: int, kernel: Any = _RBF, lam: Lam = None) -> Problem:
    """Ordinal regression: one function, and a threshold between each two sorted labels.

    W. Chu and S. S. Keerthi, Neural Computation 19, 2007 (implicit constraints).
    """
    f, b = Function(kernel, name="f"), Variable(levels - 1, name="b")
    t, is_above = f(X)[:, None] - b, y[:, None] > np.arange(levels - 1)
    # The sum of the first k margins is largest where they turn negative.
    scores = t @ np.triu(np.ones((levels - 1, levels)), 1)
    objective = L2(lam)(f) + Hinge()(t, 2 * is_above - 1)
    return minimize(objective, decision=scores, task="multiclass")


def survival(kernel: Any = _RBF, lam: Lam = None, eps: Any = None) -> Problem:
    """Regression on times y, each only a lower bound unless data["observed"] is 1.

    P. K. Shivaswamy, W. Chu and M. Jansche, Proceedings of ICDM, 2007.
    """
    f, observed = Function(kernel, name="f"), Data("observed")
    t = f(X) + Variable(name="b")
    errors = EpsilonInsensitive(eps)(t, y, weights=observed)
    too_early = OneClass()(t - y, weights=observed == 0)
    return minimize(L2(lam)(f) + errors + too_early, decision=t)


def noncrossing_quantiles(
    kernel: Any = _RBF, taus: Sequence[float] = (0.1, 0.5, 0.9), lam: Lam = None
) -> Problem:
    """Several quantiles at once, in rising order, that do not cross on the rows of X.

    I. Takeuchi, Q. V. Le, T. D. Sears and A. J. Smola, JMLR 7, 2006.
    """
    f = Function(kernel, len(taus), name="f")
    t = f(X) + Variable(len(taus), name="b")
    losses = sum(Pinball(tau)(t[:, k], y) for k, tau in enumerate(sorted(taus)))
    return minimize(L2(lam)(f) + losses, [t[:, :-1] <= t[:, 1:]], decision=t)


def fused_lasso(lam: Lam = None, fusion_lam: Lam = None, loss: Any = None) -> Problem:
    """Sparse weights that seldom change between neighbours; the loss is a hinge.

    Another `loss`, such as `Squared()`, makes it a regression.

    R. Tibshirani, M. Saunders, S. Rosset, J. Zhu and K. Knight, JRSS B 67, 2005.
    """
    f = Function(Linear(), name="f")
    t = f(X) + Variable(name="b")
    penalties = L1(lam)(f.w) + L1(fusion_lam)(f.w[1:] - f.w[:-1])
    return minimize(penalties + (loss or Hinge())(t, y), decision=t)


def universum(
    kernel: Any = _RBF, lam: Lam = None, weight: float = 1.0, eps: float = 0.1
) -> Problem:
    """The rows of data["universum"], which are of neither class, lie near the boundary.

    J. Weston, R. Collobert, F. Sinz, L. Bottou and V. Vapnik, ICML, 2006.
    """
    f, b = Function(kernel, name="f"), Variable(name="b")
    t, neither = f(X) + b, f(Data("universum", per_row=False)) + b
    objective = L2(lam)(f) + Hinge()(t, y) + weight * EpsilonInsensitive(eps)(neither)
    return minimize(objective, decision=t)


def semiparametric(
    columns: Sequence[int], kernel: Any = _RBF, lam: Lam = None, eps: Any = None
) -> Problem:
    """Support vector regression, plus an unpenalised linear trend in `columns`.

    A. J. Smola, T. Frieß and B. Schölkopf, Advances in NIPS 11, 1999.
    """
    f, slopes = Function(kernel, name="f"), Variable(len(columns), name="beta")
    t = f(X) + X[:, list(columns)] @ slopes + Variable(name="b")
    return minimize(L2(lam)(f) + EpsilonInsensitive(eps)(t, y), decision=t)
