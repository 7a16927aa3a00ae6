"""fs.tune and fs.grid against scikit-learn's grid search; and one gamma per feature.

python -m benchmarks.tuning [NAME[:ROWS] ...]
"""

import sys
from importlib.util import find_spec
from time import perf_counter

import numpy as np
from sklearn import svm
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold

import fenchelsvm as fs
from benchmarks import timing
from benchmarks.data import load

CLASSIFICATION = {"magic": 5000, "cod-rna": 6000, "ijcnn1": 6000}
REGRESSION = {"abalone": 3300, "cpusmall": 3300, "cadata": 3300}
REGRESSION_SETS = *REGRESSION, "space_ga", "housing", "mpg", "triazines", "pyrim"
TEST_ROWS = 5000
C_VALUES = 10.0 ** np.arange(-1, 4)
GAMMAS = 10.0 ** np.linspace(-1.5, 0.5, 5)  # over the number of features
NOISE_COLUMNS, NOISE_ROWS = 10, 2000


def prepared(name, rows):
    """Standardised training and test rows, with standardised targets or whole labels."""
    (X, y), (X_test, y_test) = load(name, rows, "standard")
    if name in REGRESSION_SETS:
        y, y_test = ((each - y.mean()) / y.std() for each in (y, y_test))
    else:
        y, y_test = y.astype(int), y_test.astype(int)
    return X, y, X_test[:TEST_ROWS], y_test[:TEST_ROWS]


def is_regression(y):
    return y.dtype.kind == "f"


def error(model, X, y):
    """The mean squared error, or the share of wrong labels; and its standard error."""
    predicted = model.predict(X)
    each = (predicted - y) ** 2 if is_regression(y) else 1.0 * (predicted != y)
    return float(each.mean()), float(each.std() / np.sqrt(len(y)))


def problem_for(y):
    return fs.problems.svr() if is_regression(y) else fs.problems.svc()


def peer_search(module, X, y, folds, **options):
    estimator = (module.SVR if is_regression(y) else module.SVC)(cache_size=2000)
    values = {"C": C_VALUES, "gamma": GAMMAS / X.shape[1]}
    scoring = "neg_mean_squared_error" if is_regression(y) else "accuracy"
    search = GridSearchCV(estimator, values, scoring=scoring, cv=folds, **options)
    return search


def fastest_peer(X, y, folds):
    """The search that is fastest on a trial of the grid's middle, on all cores.

    Running every peer's whole grid would take several times as long.
    """
    searches = {"scikit-learn": (peer_search(svm, X, y, folds, n_jobs=-1), X)}
    if find_spec("sklearnex"):
        from sklearnex import svm as intelex

        search = peer_search(intelex, X, y, folds, n_jobs=-1)
        searches["intelex f64"] = search, X
        searches["intelex f32"] = search, X.astype(np.float32)
    seconds = {}
    for name, (search, table) in searches.items():
        middle = {key: values[2:3] for key, values in search.param_grid.items()}
        middle["C"] = C_VALUES[2:4]
        trial = GridSearchCV(
            search.estimator, middle, cv=folds[:2], n_jobs=-1, refit=False
        )
        trial.fit(table, y)
        seconds[name] = trial.cv_results_["mean_fit_time"].sum()
    name = min(seconds, key=seconds.get)
    return name, *searches[name]


def timed(function, *args, **options):
    began = perf_counter()
    result = function(*args, **options)
    return perf_counter() - began, result


def race(name, rows):
    """Prints one row, and returns both speed-ups and tune's excess error in errors."""
    X, y, X_test, y_test = prepared(name, rows)
    splitter = KFold if is_regression(y) else StratifiedKFold
    folds = list(splitter(5, shuffle=True, random_state=0).split(X, y))
    values = {"lam": 1 / C_VALUES, "gamma": GAMMAS / X.shape[1]}
    problem, options = problem_for(y), {"cv": folds, "tol": 1e-3, "progress": False}
    entrants = {
        "tune": lambda: fs.tune(problem, X, y, ["lam", "gamma"], **options),
        "grid": lambda: fs.grid(problem, X, y, values, **options),
    }
    ours, results = timing.best_times(entrants, repeat=2, budget=2.0)
    peer, search, table = fastest_peer(X, y, folds)
    theirs, _ = timed(search.fit, table, y)
    standard, spread = error(search, X_test.astype(table.dtype), y_test)
    errors = {k: error(r.model, X_test, y_test)[0] for k, r in results.items()}
    gains = theirs / ours["tune"], theirs / ours["grid"]
    timing.print_row(
        *(name, f"{len(y):,}", peer, theirs, ours["tune"], ours["grid"], *gains),
        *(f"{standard:.4f} ± {spread:.4f}", *(f"{e:.4f}" for e in errors.values())),
    )
    return *gains, (errors["tune"] - standard) / spread


def noise_experiment(name):
    X, y, X_test, y_test = prepared(name, NOISE_ROWS)
    rng, real = np.random.default_rng(0), X.shape[1]
    X, X_test = (
        np.hstack([each, rng.normal(size=(len(each), NOISE_COLUMNS))])
        for each in (X, X_test)
    )
    one = fs.tune(problem_for(y), X, y, progress=False)
    names = ["lam", "gamma_per_feature"]
    seconds, each = timed(fs.tune, problem_for(y), X, y, names, progress=False)
    gamma = each.params["gamma"]
    errors = [error(result.model, X_test, y_test)[0] for result in (one, each)]
    share = f"{gamma[real:].sum() / gamma.sum():.2%}"
    sizes = float(np.median(gamma[:real])), float(np.median(gamma[real:]))
    timing.print_row(name, real, *errors, *sizes, share, len(each.history), seconds)
    return errors[1] / errors[0]


def main(arguments):
    sets = CLASSIFICATION | REGRESSION
    named = [text.partition(":") for text in arguments]
    sets = {name: int(rows or sets[name]) for name, _, rows in named} or sets
    timing.print_machine()
    timing.print_header(
        "Tuning lam and gamma: seconds, speed-ups and test errors",
        *("set", "rows", "peer", "5 × 5 × 5 search", "fs.tune", "fs.grid"),
        *("× tune", "× grid", "peer's error", "tune's", "grid's"),
    )
    tune, grid, excess = zip(*(race(*each) for each in sets.items()), strict=True)
    timing.print_verdict("fs.tune's least speed-up", min(tune), 5)
    timing.print_verdict("fs.grid's least speed-up", min(grid), 15)
    timing.print_verdict("fs.grid's mean speed-up", timing.geometric_mean(grid), 15)
    timing.print_verdict(
        "fs.tune's worst test error over the peer's, in standard errors",
        *(max(excess), 1, True),
    )
    if arguments:
        return
    timing.print_header(
        f"One gamma per feature, with {NOISE_COLUMNS} columns of noise added",
        *("set", "real columns", "error, one gamma", "error, one per feature"),
        *("median gamma, real", "median gamma, noise", "noise's share of all gammas"),
        *("evaluations", "seconds"),
    )
    worst = max(noise_experiment(name) for name in ("magic", "cadata"))
    timing.print_verdict("Worst ratio of the two errors", worst, 1, at_most=True)


if __name__ == "__main__":
    main(sys.argv[1:])
