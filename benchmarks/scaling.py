"""How time and memory depend on threads and rows, and what compilation costs.

python -m benchmarks.scaling [threads] [growth] [compilation]
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from time import perf_counter
from timeit import repeat

import numpy as np

from benchmarks import peers
from benchmarks.cases import CASES, NARROW
from benchmarks.timing import (
    best_times,
    in_new_process,
    print_header,
    print_machine,
    print_row,
    print_verdict,
)
from fenchelsvm.kernels.threads import using_threads

GROWTH = {"ijcnn1": 5_000, "a9a": 3_000, "cadata": 1_600}
FIRST_FIT = """
from time import perf_counter
start = perf_counter()
from fenchelsvm import problems, svm
X, y = problems.checkerboard({rows})
svm.SVC(C=100, gamma=30).fit(X, y).predict(X)
print(perf_counter() - start)
"""


def fit(case, X, y, who="ours", n_jobs=None):
    return peers.entrants(case, X, n_jobs)[who].make().fit(X, y)


def needed_entries(model, y):
    """Rows × support vectors, where a vector meets only the classes of its pairs."""
    if len(getattr(model, "classes_", ())) < 3:
        return len(y) * len(model.support_)
    _, ranks, sizes = np.unique(y, return_inverse=True, return_counts=True)
    own, others = ranks[model.support_], np.arange(len(sizes) - 1)[:, None]
    rivals = others + (others >= own)  # the class behind each entry of dual_coef_
    return int(sizes[own].sum() + sizes[rivals[model.dual_coef_.nonzero()]].sum())


def bound_seconds(model, X, y):
    """The needed entries ÷ the rate of the float32 kernel on all threads.

    A linear fit has no kernel, and cannot take less than one product X·w.
    """
    if not hasattr(model, "support_"):
        return min(repeat(partial(X.dot, model.coef_.T.copy()), number=1, repeat=20))
    points = model.problem_.operator.kernel._points(X).single()
    sources, ones = points.take(np.arange(2000)), np.ones(2000)
    with using_threads(None):
        seconds = best_times({0: partial(points.product, sources, ones)})[0][0]
    return seconds * needed_entries(model, y) / (2000 * len(y))


def threads_of(name):
    case = CASES[name]
    (X, y), _ = case.load()
    counts = [n for n in (1, 2, 4, 8, 16) if n <= os.cpu_count()]
    fits = {n: partial(fit, case, X, y, n_jobs=n) for n in counts}
    fits[1]()
    times, models = best_times(fits, 2)
    return times, bound_seconds(models[1], X, y)


def threads():
    columns = "case", "seconds by threads", "gain", "times the bound", "peak MB"
    print_header("Threads, the bound, and the memory of the whole process", *columns)
    peaks = []
    for name in CASES:
        (times, bound), peak = in_new_process(threads_of, name)
        listed = ", ".join(f"{seconds:.3g}" for seconds in times.values())
        best = min(times.values())
        print_row(name, listed, times[1] / times[max(times)], best / bound, peak)
        peaks += [peak] * (name in NARROW)
    print_verdict("Largest peak, narrow cases, MB", max(peaks), 1000, at_most=True)


def one_fit(name, rows, who):
    warnings.simplefilter("ignore")
    case = CASES[name]
    (X, y), _ = case.load(rows)
    entrant = peers.entrants(case, X)[who]
    X = entrant.prepare(X)
    entrant.make().fit(X[:1500], y[:1500])
    start = perf_counter()
    entrant.make().fit(X, y)
    return perf_counter() - start


def growth():
    columns = "case", "rows", "entrant", "seconds", "growth", "peak MB"
    print_header("From n to 10n rows", *columns)
    for name, rows in GROWTH.items():
        field = peers.entrants(CASES[name], np.ones((1, 1)))
        for who in sorted(field.keys() & {"ours", "scikit-learn", "intelex f32"}):
            (a, first), (b, second) = (
                in_new_process(one_fit, name, n, who) for n in (rows, 10 * rows)
            )
            cells = f"{a:.3g} → {b:.3g}", b / a, f"{first:,.0f} → {second:,.0f}"
            print_row(name, f"{rows:,}", who, *cells)


def compilation():
    print_header("Import, fit and predict, in seconds", "rows", "first ever", "cached")
    for rows in 1000, 40_000:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", FIRST_FIT.format(rows=rows)]
            settings = {**os.environ, "NUMBA_CACHE_DIR": folder}
            run = partial(subprocess.check_output, command, env=settings)
            print_row(f"{rows:,}", float(run()), float(run()))


if __name__ == "__main__":
    print_machine()
    for section in threads, growth, compilation:
        if section.__name__ in sys.argv or len(sys.argv) == 1:
            section()
