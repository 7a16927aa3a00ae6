"""The specialists for linear models, each as a function from a tolerance to (w, b).

All minimise Σ loss + l1·‖w‖₁ + l2/2·‖w‖² + group·Σ‖w_g‖. A peer is left out where it
would penalise the bias. Each gets the data in the layout that suits it, untimed.
"""

from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy import optimize, sparse
from sklearn import linear_model as sk
from sklearn.svm import LinearSVC

MANY = 10**5


def _fitted(X, y, estimator, *arguments, **options):
    def run(tol):
        model = estimator(*arguments, tol=tol, **options).fit(X, y)
        return np.squeeze(model.coef_.T), np.squeeze(getattr(model, "intercept_", 0.0))

    return run


def _path(function, *arguments, **options):
    return lambda tol: (function(*arguments, tol=tol, **options)[1].T, 0.0)


def _by_columns(X):
    return sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)


def _least_squares(case, X, y):
    n, total, is_dense = len(y), case.l1 + case.l2, not sparse.issparse(X)
    if case.positive and is_dense and not (case.bias or total):
        yield "scipy nnls", lambda _: (optimize.nnls(X, y)[0], 0.0)
    if not (case.l1 or case.positive):
        for how in ["cholesky"] * is_dense + ["sparse_cg", "lsqr"]:
            own = {"solver": how, "fit_intercept": case.bias}
            yield f"scikit-learn {how}", _fitted(X, y, sk.Ridge, case.l2, **own)
        return
    for gram in {False, is_dense and n > X.shape[1]}:
        own = {"precompute": gram, "max_iter": 3000, "positive": case.positive}
        if case.path:
            run = _path(sk.lasso_path, _by_columns(X), y, alphas=case.lams / n, **own)
        else:
            own |= {
                "l1_ratio": case.l1 / total if total else 1,
                "fit_intercept": case.bias,
            }
            run = _fitted(_by_columns(X), y, sk.ElasticNet, (total or 1e-4) / n, **own)
        yield "scikit-learn" + " Gram" * gram, run


def scikit_learn(case, X, y):
    loss, options = case.loss, {"fit_intercept": case.bias, "max_iter": MANY}
    if loss == "squared" and not case.group:
        yield from _least_squares(case, X, y)
    elif loss in ("logistic", "softmax") and not case.path:
        options |= {"C": 1 / (case.l1 or case.l2), "l1_ratio": int(bool(case.l1))}
        solvers = [] if case.l1 else ["lbfgs", "newton-cg"]
        solvers += ["newton-cholesky"] * (not case.l1 and X.shape[1] < 1000)
        solvers += ["liblinear"] * (loss == "logistic" and not case.bias)
        for how in solvers:
            name = "LIBLINEAR" if how == "liblinear" else f"scikit-learn {how}"
            yield name, _fitted(X, y, sk.LogisticRegression, solver=how, **options)
    elif loss == "poisson" and not case.l1:
        for how in "lbfgs", "newton-cholesky":
            own = {"solver": how, "alpha": case.l2 / len(y), **options}
            yield f"scikit-learn {how}", _fitted(X, y, sk.PoissonRegressor, **own)
    elif loss == "crammer-singer" and not case.bias:
        own = {"multi_class": "crammer_singer", "C": 1 / case.l2, **options}
        yield "LIBLINEAR", _fitted(X, y, LinearSVC, **own)
    elif loss == "squared hinge" and not case.bias:
        yield "LIBLINEAR", _fitted(X, y, LinearSVC, "l1", C=0.5 / case.l1, **options)


def skglm(case, X, y):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    n, total, columns = len(y), case.l1 + case.l2, _by_columns(X)
    fits = {"squared": datafits.Quadratic, "logistic": datafits.Logistic}
    fits |= {"poisson": datafits.Poisson, "huber": lambda: datafits.Huber(1.0)}
    if case.loss not in fits or case.group or not (case.l1 or case.loss == "huber"):
        return
    kind = (
        solvers.AndersonCD if case.loss in ("squared", "huber") else solvers.ProxNewton
    )

    def run(tol):
        w, found = np.zeros(X.shape[1] + case.bias), []
        solver = kind(tol=tol, max_iter=500, fit_intercept=case.bias, warm_start=True)
        penalty = penalties.L1_plus_L2(total / n, case.l1 / total, case.positive)
        model = GeneralizedLinearEstimator(fits[case.loss](), penalty, solver)
        for lam in case.lams if case.path else [total]:
            penalty.alpha = lam / n
            w = np.append(model.fit(columns, y).coef_, model.intercept_)
            found.append(w)
        return np.squeeze(found)[..., :-1], np.squeeze(found)[..., -1]

    yield "skglm", run


def celer(case, X, y):
    import celer

    n, data = len(y), (_by_columns(X), y)
    options = {"fit_intercept": case.bias, "max_iter": 500}
    if case.loss != "squared" or case.l2 or case.positive:
        return
    if case.path:
        own = {"alphas": case.lams / n, "max_iter": 500}
        yield "celer", _path(celer.celer_path, *data, "lasso", **own)
    elif case.group:
        yield (
            "celer",
            _fitted(*data, celer.GroupLasso, case.SIZE, case.group / n, **options),
        )
    else:
        yield "celer", _fitted(*data, celer.Lasso, case.l1 / n, **options)


def adelie(case, X, y):
    import adelie

    n, width = X.shape
    families = {"squared": adelie.glm.gaussian, "poisson": adelie.glm.poisson}
    families["logistic"] = lambda y: adelie.glm.binomial((y > 0) * 1.0)
    if case.loss not in families or case.positive or not (case.l1 or case.group):
        return
    wrap = adelie.matrix.sparse if sparse.issparse(X) else adelie.matrix.dense
    total, columns = case.l1 + case.l2 + case.group, _by_columns(X)
    groups = np.arange(0, width, case.SIZE if case.group else 1)
    options = {
        "groups": groups,
        "penalty": np.ones(len(groups)),
        "intercept": case.bias,
    }
    options |= {
        "alpha": 1 - case.l2 / total,
        "early_exit": False,
        "progress_bar": False,
    }

    def run(lams, kept, tol):
        own = {"lmda_path": lams / n, "tol": tol**2, "irls_tol": tol**2, **options}
        glm = families[case.loss](np.ascontiguousarray(y, float))
        state = adelie.grpnet(wrap(columns), glm, **own)
        if len(state.intercepts) < len(lams):
            raise TimeoutError  # it has given up, or was interrupted
        return state.betas.toarray()[kept], state.intercepts[kept]

    if case.path:
        yield "adelie", partial(run, case.lams, slice(None))
    else:
        yield "adelie", partial(run, np.array([total]), -1)
        yield "adelie, by a path", partial(run, total * np.geomspace(20, 1, 6), -1)


def rehline(case, X, y):
    from rehline import plqERM_Ridge

    losses = {
        "quantile": {"name": "QR", "qt": 0.8},
        "huber": {"name": "huber", "tau": 1},
    }
    if case.loss in losses and not (case.bias or case.l1 or sparse.issparse(X)):
        own = {"loss": losses[case.loss], "C": 1 / case.l2, "max_iter": MANY}
        yield "ReHLine", _fitted(X, y, plqERM_Ridge, **own)


def sksurv(case, X, y):
    if case.loss == "ranking":
        from sksurv.svm import FastSurvivalSVM
        from sksurv.util import Surv

        times = Surv.from_arrays(np.ones(len(y), bool), y.max() + 1 - y)
        own = {"alpha": 1 / case.l2, "max_iter": 200, "random_state": 0}
        fit = _fitted(X, times, FastSurvivalSVM, **own)
        yield "scikit-survival", lambda t: (-fit(t)[0], 0.0)


def peers(case, X, y):
    """(name, function) for each installed specialist that solves the case."""
    yield from scikit_learn(case, X, y)
    for package in skglm, celer, adelie, rehline, sksurv:
        if find_spec(package.__name__):
            yield from package(case, X, y)
