"""The hinge as a formula against the built-in one, and the joint multi-class losses.

python -m benchmarks.general [hinge] [usps] [letter] [--rows N] [--tol TOL]

The races of users' losses against cvxpy, SVR and SVC are in `benchmarks.variants`.
"""

import argparse
from functools import partial
from time import perf_counter

import fenchelsvm as fs
from benchmarks import timing
from benchmarks.cases import CASES

HINGE = "max(0, 1 - y*t)"


def trainer(case, loss, data, tol):
    """A fit with the case's C and gamma, after a small one has done the compiling."""
    given = case.parameters
    problem = fs.Problem(fs.L2(1 / given["C"]), fs.Affine(fs.RBF(given["gamma"])), loss)
    fit = partial(fs.solve, problem, tol=tol, progress=False)
    fit(*(each[:400] for each in data))
    return partial(fit, *data)


def hinge(rows, tol):
    case = CASES["ijcnn1"]
    data, _ = case.load(rows)
    losses = {"Hinge()": fs.Hinge(), HINGE: fs.Loss(HINGE)}
    entrants = {name: trainer(case, loss, data, tol) for name, loss in losses.items()}
    times, models = timing.best_times(entrants, repeat=7, budget=8.0)
    columns = "loss", "solver", "seconds", "optimal value"
    timing.print_header(f"The hinge on {len(data[1]):,} rows of ijcnn1", *columns)
    for name, model in models.items():
        value = f"{model.certificate.primal:.7g}"
        timing.print_row(name, model.solver, times[name], value)
    ratio = times[HINGE] / times["Hinge()"]
    timing.print_verdict("The formula's time over Hinge()'s", ratio, 1.1, at_most=True)


def _joint_fit(name, loss, rows, tol):
    data, _ = CASES[name].load(rows)
    fit = trainer(CASES[name], loss, data, tol)
    start = perf_counter()
    model = fit()
    return len(data[1]), perf_counter() - start, model.status, len(model.support)


def joint(name, rows, tol):
    columns = "loss", "rows", "seconds", "status", "support vectors", "peak MB"
    timing.print_header(f"Joint losses with an RBF kernel on {name}", *columns)
    for loss in fs.Softmax(), fs.CrammerSinger():
        cells, peak = timing.in_new_process(_joint_fit, name, loss, rows, tol)
        timing.print_row(repr(loss), *cells, peak)


def main():
    sections = {"hinge": hinge} | {n: partial(joint, n) for n in ("usps", "letter")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(sections)}")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--tol", type=float, default=1e-6)
    options = parser.parse_args()
    if unknown := {*options.sections} - {*sections}:
        parser.error(f"unknown sections: {', '.join(unknown)}")
    timing.print_machine()
    for name in options.sections or sections:
        sections[name](options.rows, options.tol)


if __name__ == "__main__":
    main()
