"""What a loss costs that is not the hinge: deriving it, and training with it.

python -m benchmarks.variants [derivation] [cvxpy] [svr] [logistic] [--rows N]
"""

import argparse
import runpy
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

import fenchelsvm as fs
from benchmarks.cases import NARROW
from benchmarks.timing import (
    best_times,
    in_new_process,
    print_header,
    print_machine,
    print_row,
    print_verdict,
)

TOL = 1e-3  # scikit-learn's
LITERATURE = Path(__file__).resolve().parents[1] / "tests" / "literature.py"
POWER_HINGE = "max(0, 1 - y*t)**1.5"
PIECEWISE_QUADRATIC = {
    "insensitive pinball": "max(0, 0.8*(y - t - 0.1), 0.2*(t - y - 0.1))",
    "insensitive Huber": "0 if abs(y - t) <= 0.1 else (abs(y - t) - 0.1)**2"
    " if abs(y - t) <= 0.6 else abs(y - t) - 0.35",
}


def _problem(case, loss):
    given = case.parameters
    return fs.Problem(fs.L2(1 / given["C"]), fs.Affine(fs.RBF(given["gamma"])), loss)


def _race(problems, X, y, **options):
    """Each problem's best time; a small fit first does the compiling."""
    for problem in problems.values():
        fs.solve(problem, X[:300], y[:300], **options)
    return best_times(
        {name: partial(fs.solve, p, X, y, **options) for name, p in problems.items()}
    )


def derivation(rows):
    start = perf_counter()
    fs.Loss("t**2 + exp(t)")
    print(f"\nThe first formula, which imports sympy: {perf_counter() - start:.2f} s")
    times = {}
    for name, formula, params in runpy.run_path(str(LITERATURE))["LITERATURE"]:
        start = perf_counter()
        fs.Loss(formula, **params)
        times[name] = perf_counter() - start
    print_header(f"The slowest of {len(times)} derivations", "loss", "seconds")
    for name in sorted(times, key=times.get, reverse=True)[:3]:
        print_row(name, times[name])


def _by_hand(problem, X, y):
    """The dual of POWER_HINGE as a user of cvxpy would write it, at its defaults.

    This is a faster peer than solver="cvxpy", which interpolates curved terms.
    """
    import cvxpy as cp

    a, K = cp.Variable(len(y), nonneg=True), problem.operator.kernel(X)
    ridge = cp.quad_form(a, cp.psd_wrap(K * np.outer(y, y) / problem.regularizer.lam))
    cost = ridge / 2 - cp.sum(a) + 4 / 27 * cp.sum(a**3)
    return -cp.Problem(cp.Minimize(cost), [y @ a == 0]).solve(cp.CLARABEL)


def cvxpy(rows):
    case = NARROW["magic"]
    (X, y), _ = case.load(rows or 2000)
    y = np.where(y == y.max(), 1.0, -1.0)
    problem = _problem(case, fs.Loss(POWER_HINGE))
    ours, models = _race({"ours": problem}, X, y)
    _by_hand(problem, X[:50], y[:50])
    peer, values = best_times({"peer": partial(_by_hand, problem, X, y)})
    title = f"`{POWER_HINGE}` on {len(y):,} rows of magic"
    print_header(title, "solver", "seconds", "optimal value")
    model = models["ours"]
    print_row(model.solver, ours["ours"], f"{model.certificate.primal:.7g}")
    print_row("cvxpy, by hand", peer["peer"], f"{values['peer']:.7g}")
    print_verdict("Speed-up over cvxpy", peer["peer"] / ours["ours"], 50)


def svr(rows):
    case = NARROW["cadata"]
    (X, y), _ = case.load(rows)
    losses = {name: fs.Loss(formula) for name, formula in PIECEWISE_QUADRATIC.items()}
    losses = {"built-in SVR": fs.EpsilonInsensitive(0.1), **losses}
    problems = {name: _problem(case, loss) for name, loss in losses.items()}
    times, models = _race(problems, X, y, tol=TOL)
    ratios = {name: seconds / times["built-in SVR"] for name, seconds in times.items()}
    columns = "loss", "solver", "seconds", "ratio"
    print_header(f"Regression losses on {len(y):,} rows of cadata", *columns)
    for name, model in models.items():
        print_row(name, model.solver, times[name], ratios[name])
    worst = max(ratios[name] for name in PIECEWISE_QUADRATIC)
    print_verdict("Largest ratio to the built-in SVR", worst, 2, at_most=True)


def _logistic_fit(rows):
    case = NARROW["ijcnn1"]
    (X, y), _ = case.load(rows)
    times, models = _race({"ours": _problem(case, fs.Logistic())}, X, y, tol=TOL)
    return times["ours"], f"Logistic() on {models['ours'].solver}"


def _peer_fit(rows):
    from sklearn.svm import SVC

    case = NARROW["ijcnn1"]
    peer = SVC(**case.parameters, cache_size=2000)
    times, _ = best_times({"peer": partial(peer.fit, *case.load(rows)[0])})
    return times["peer"], "scikit-learn's SVC"


def logistic(rows):
    print_header("The logistic loss on ijcnn1", "model", "seconds", "peak MB")
    ours, peer = (in_new_process(fit, rows) for fit in (_logistic_fit, _peer_fit))
    for (seconds, name), peak in ours, peer:
        print_row(name, seconds, peak)
    print_verdict("Ratio to SVC", ours[0][0] / peer[0][0], 3, at_most=True)
    print_verdict("Peak memory in GB", ours[1] / 1024, 2, at_most=True)


def main():
    parts = {part.__name__: part for part in (derivation, cvxpy, svr, logistic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    if unknown := {*options.parts} - {*parts}:
        parser.error(f"unknown parts: {', '.join(unknown)}")
    print_machine()
    for name in options.parts or parts:
        parts[name](options.rows)


if __name__ == "__main__":
    main()
