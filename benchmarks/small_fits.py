"""Small jobs beside scikit-learn: 200-row fits, one-row predictions and start-up.

python -m benchmarks.small_fits [--cpu] [--repeat N]
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn import svm as theirs
from sklearn.preprocessing import scale

from benchmarks.timing import print_header, print_machine, print_row, print_verdict
from fenchelsvm import svm as ours

ROWS = 200
CASES = [
    ("SVC", {}, "breast_cancer"),
    ("SVC", {"C": 100}, "breast_cancer"),
    ("SVC", {"kernel": "linear"}, "breast_cancer"),
    ("SVC", {"kernel": "poly"}, "breast_cancer"),
    ("NuSVC", {}, "breast_cancer"),
    ("OneClassSVM", {}, "breast_cancer"),
    ("LinearSVC", {}, "breast_cancer"),
    ("SVR", {}, "diabetes"),
    ("NuSVR", {}, "diabetes"),
    ("LinearSVR", {}, "diabetes"),
    ("SVC", {}, "wine"),
    ("LinearSVC", {}, "wine"),
    ("SVC", {}, "digits"),
]
START_UP = """
import time
start = time.{clock}()
import numpy as np
from {module} import SVC
X = np.random.default_rng(0).normal(size=(1000, 10))
SVC().fit(X, X[:, 0] * X[:, 1] > 0).predict(X)
print(time.{clock}() - start)
"""


def load(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(y))[:ROWS]
    return scale(X[rows]), scale(y[rows]) if name == "diabetes" else y[rows]


def median_times(functions, repeat, clock):
    """In milliseconds. Each function runs in short loops, and the loops alternate."""
    times = [[] for _ in functions]
    for _ in range(repeat):
        for function, own in zip(functions, times, strict=True):
            for _ in range(5):
                start = clock()
                function()
                own.append(clock() - start)
    return [1e3 * float(np.median(own)) for own in times]


def in_a_loop(repeat, clock):
    units = "ours (ms)", "scikit-learn (ms)", "ratio"
    print_header(
        f"A warm fit on up to {ROWS} rows, and a prediction for one row",
        *("estimator", "data", "classes"),
        *(f"{job}: {unit}" for job in ("fit", "predict") for unit in units),
    )
    single, several, predictions = [], [], []
    for name, options, data in CASES:
        X, y = load(data)
        models = [getattr(each, name)(**options).fit(X, y) for each in (ours, theirs)]
        fit = median_times([partial(m.fit, X, y) for m in models], repeat, clock)
        one = median_times([partial(m.predict, X[:1]) for m in models], repeat, clock)
        classes = len(getattr(models[0], "classes_", ()))
        (several if classes > 2 else single).append(fit[0] / fit[1])
        predictions.append(one[0] / one[1])
        figures = *fit, fit[0] / fit[1], *one, one[0] / one[1]
        print_row(models[0], data, classes or "", *figures)
    print_verdict("Worst fit, up to two classes", max(single), 3, at_most=True)
    print_verdict("Worst fit, more classes", max(several), 3, at_most=True)
    print_verdict("Worst prediction of one row", max(predictions), 1, at_most=True)


def start_up(repeat, clock):
    """The first round, which fills the caches of bytecode and of numba, is dropped."""
    times = {ours.__name__: [], theirs.__name__: []}
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(repeat + 1):
        for module, own in times.items():
            code = START_UP.format(module=module, clock=clock.__name__)
            printed = subprocess.check_output(
                [sys.executable, "-c", code], env=environment
            )
            own.append(float(printed))
    seconds = [float(np.median(own[1:])) for own in times.values()]
    title = "A new process, from import to the first prediction on 1,000 rows"
    print_header(title, "ours (s)", "scikit-learn (s)")
    print_row(*seconds)
    print_verdict("Start-up", seconds[0] / seconds[1], 1.5, at_most=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=7)
    parser.add_argument("--cpu", action="store_true", help="count CPU time instead")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    warnings.filterwarnings("ignore", "Liblinear failed to converge")
    print_machine()
    in_a_loop(options.repeat, clock)
    start_up(options.repeat, clock)


if __name__ == "__main__":
    main()
