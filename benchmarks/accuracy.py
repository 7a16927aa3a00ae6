"""What nine digits cost beside three, and what a path costs beside cold fits.

python -m benchmarks.accuracy [digits] [path] [--rows N] [--cases NAME ...]
"""

import argparse
from functools import partial

import numpy as np

import fenchelsvm as fs
from benchmarks.cases import NARROW
from benchmarks.timing import (
    best_times,
    print_header,
    print_machine,
    print_row,
    print_verdict,
)

LOOSE, TIGHT = 1e-3, 1e-9
PATH_CASES = "checkerboard", "cod-rna", "a9a", "cpusmall"
PATH_FACTORS = np.geomspace(1000, 1, 20)  # of the case's own lam


def problem_of(case, factor=1.0):
    given = case.parameters
    kernel, lam = fs.RBF(given["gamma"]), factor / given["C"]
    if case.estimator == "SVR":
        return fs.problems.svr(kernel, lam, given["epsilon"])
    return fs.problems.svc(kernel, lam)


def load(name, rows):
    """The case and its data, after a small fit that loads the compiled code."""
    case = NARROW[name]
    (X, y), _ = case.load(rows)
    fs.solve(problem_of(case), X[:1500], y[:1500], tol=TIGHT)
    return case, X, y


def digits(names, rows):
    columns = f"s at {LOOSE:g}", f"s at {TIGHT:g}", "ratio", "violation", "solver"
    print_header("Nine digits against three", "case", "rows", *columns)
    ratios = []
    for name in names or NARROW:
        case, X, y = load(name, rows)
        fit = partial(fs.solve, problem_of(case), X, y)
        times, models = best_times({t: partial(fit, tol=t) for t in (LOOSE, TIGHT)})
        model = models[TIGHT]
        ratios.append(times[TIGHT] / times[LOOSE])
        found = model.certificate.violation, model.solver
        print_row(name, len(y), *times.values(), ratios[-1], *found)
    print_verdict("The largest ratio", max(ratios), 4, at_most=True)


def cold_fits(case, X, y):
    return [fs.solve(problem_of(case, factor), X, y) for factor in PATH_FACTORS]


def path(names, rows):
    columns = "s for cold fits", "s for the path", "ratio", "worst violation"
    print_header("20 values of lam, from 1000/C to 1/C", "case", "rows", *columns)
    ratios = []
    for name in names or PATH_CASES:
        case, X, y = load(name, rows)
        lams = PATH_FACTORS / case.parameters["C"]
        times, models = best_times(
            {
                "cold": partial(cold_fits, case, X, y),
                "path": partial(fs.path, problem_of(case), X, y, lams),
            }
        )
        ratios.append(times["path"] / times["cold"])
        worst = max(model.certificate.violation for model in models["path"])
        print_row(name, len(y), *times.values(), ratios[-1], worst)
    print_verdict("The largest ratio", max(ratios), 0.5, at_most=True)


SECTIONS = {"digits": digits, "path": path}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of: {', '.join(SECTIONS)}")
    parser.add_argument("--rows", type=int, help="fewer rows, for a quick look")
    parser.add_argument("--cases", nargs="+", choices=NARROW)
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    print_machine()
    for section in given.sections or SECTIONS:
        SECTIONS[section](given.cases, given.rows)


if __name__ == "__main__":
    main()
