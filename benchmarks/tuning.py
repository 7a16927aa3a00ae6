"""fs.tune and fs.grid against scikit-learn's grid search; and more than one gamma.

python -m benchmarks.tuning [NAME[:ROWS] ...] [noise] [rotated] [--all-peers]
"""

import argparse
from importlib.util import find_spec
from time import perf_counter

import numpy as np
from scipy.stats import ortho_group
from sklearn import svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold

import fenchelsvm as fs
from benchmarks import timing
from benchmarks.data import load

ROWS = {"magic": 4000, "cod-rna": 6000, "ijcnn1": 6000}
ROWS |= {"abalone": 2000, "cpusmall": 2000, "cadata": 2000}
REGRESSION = "abalone", "cpusmall", "cadata", "space_ga", "housing", "mpg"
TEST_ROWS = 5000
C_VALUES = 10.0 ** np.arange(-1, 4)
GAMMAS = 10.0 ** np.linspace(-1.5, 0.5, 5)  # over the number of features
NOISE_COLUMNS, NOISE_ROWS = 10, 2000


def prepared(name, rows):
    """Standardised training and test rows; targets are too, and labels are whole."""
    (X, y), (X_test, y_test) = load(name, rows, "standard")
    if name in REGRESSION:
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


def peer_search(module, X, y, folds):
    estimator = (module.SVR if is_regression(y) else module.SVC)(cache_size=2000)
    values = {"C": C_VALUES, "gamma": GAMMAS / X.shape[1]}
    scoring = "neg_mean_squared_error" if is_regression(y) else "accuracy"
    return GridSearchCV(estimator, values, scoring=scoring, cv=folds, n_jobs=-1)


def peers(X, y, folds):
    """Each peer's search on all cores, and the features in the type that it takes."""
    found = {"scikit-learn": (peer_search(svm, X, y, folds), X)}
    if find_spec("sklearnex"):
        from sklearnex import svm as intelex

        for bits in 64, 32:
            search = peer_search(intelex, X, y, folds)
            found[f"intelex f{bits}"] = search, X.astype(f"float{bits}")
    for search, table in found.values():  # starts the workers and their imports
        small = {"param_grid": {"C": [1, 2]}, "cv": 2}
        clone(search).set_params(**small).fit(table[:200], y[:200])
    return found


def trial_seconds(search, X, y):
    """Of two folds at the middle gamma, with one cheap C and one dear one."""
    values = {"C": C_VALUES[[1, 3]], "gamma": search.param_grid["gamma"][2:3]}
    trial = clone(search).set_params(param_grid=values, cv=search.cv[:2], refit=False)
    results = trial.fit(X, y).cv_results_
    return (results["mean_fit_time"] + results["mean_score_time"]).sum()


def fastest_peer(X, y, folds, in_full):
    """Its name, its seconds, its fitted search, and the type of its features."""
    found = peers(X, y, folds)
    if not in_full:
        name = min(found, key=lambda name: trial_seconds(*found[name], y))
        found = {name: found[name]}
    seconds = {name: timed(each.fit, X, y)[0] for name, (each, X) in found.items()}
    name = min(seconds, key=seconds.get)
    return name, seconds[name], found[name][0], found[name][1].dtype


def timed(function, *args, **options):
    began = perf_counter()
    result = function(*args, **options)
    return perf_counter() - began, result


def race(name, rows, all_peers):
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
    fs.tune(problem, X[:600], y[:600], max_evaluations=1)  # loads the compiled code
    ours, results = timing.best_times(entrants, repeat=2, budget=2.0)
    peer, theirs, search, dtype = fastest_peer(X, y, folds, all_peers)
    standard, spread = error(search, X_test.astype(dtype), y_test)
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


def print_races(sets, all_peers):
    timing.print_header(
        "Tuning lam and gamma: seconds, speed-ups and test errors",
        *("set", "rows", "peer", "5 × 5 × 5 search", "fs.tune", "fs.grid"),
        *("× tune", "× grid", "peer's error", "tune's", "grid's"),
    )
    races = [race(name, rows, all_peers) for name, rows in sets.items()]
    tune, grid, excess = zip(*races, strict=True)
    timing.print_verdict("fs.tune's least speed-up", min(tune), 5)
    timing.print_verdict("fs.grid's least speed-up", min(grid), 15)
    timing.print_verdict("fs.grid's mean speed-up", timing.geometric_mean(grid), 15)
    timing.print_verdict(
        "fs.tune's worst test error over the peer's, in standard errors",
        *(max(excess), 1, True),
    )


def print_noise():
    timing.print_header(
        f"One gamma per feature, with {NOISE_COLUMNS} columns of noise added",
        *("set", "real columns", "error, one gamma", "error, one per feature"),
        *("median gamma, real", "median gamma, noise", "noise's share of all gammas"),
        *("evaluations", "seconds"),
    )
    worst = max(noise_experiment(name) for name in ("magic", "cadata"))
    timing.print_verdict("Worst ratio of the two errors", worst, 1, at_most=True)


def print_rotated():
    """A board among noise, turned so that no column lies along it."""
    names = "gamma", "gamma_per_feature", "gamma_matrix"
    timing.print_header("Test error on a rotated checkerboard", "board", *names)
    for seed in range(5):
        board, y = fs.problems.checkerboard(6000, seed)
        noise = np.random.default_rng(seed + 100).random((len(y), 2))
        X = np.hstack([board, noise]) @ ortho_group.rvs(4, random_state=seed)
        results = (
            fs.tune(
                fs.problems.svc(), X[:1000], y[:1000], ["lam", name], progress=False
            )
            for name in names
        )
        timing.print_row(
            seed, *(1 - r.model.score(X[1000:], y[1000:]) for r in results)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help="NAME, NAME:ROWS, noise or rotated")
    parser.add_argument(
        "--all-peers",
        action="store_true",
        help="run each peer's whole search, not only that of the fastest on a trial",
    )
    options = parser.parse_args()
    cases = options.cases or [*ROWS, "noise", "rotated"]
    named = [case.partition(":") for case in cases if case not in ("noise", "rotated")]
    sets = {name: int(rows or ROWS.get(name, 2000)) for name, _, rows in named}
    timing.print_machine()
    if sets:
        print_races(sets, options.all_peers)
    if "noise" in cases:
        print_noise()
    if "rotated" in cases:
        print_rotated()


if __name__ == "__main__":
    main()
