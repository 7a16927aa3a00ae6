"""`Subspace` at scale.

python -m benchmarks.subspace covtype [--alone] [--one-thread]
    against Nystroem with LinearSVC: time, products, test accuracy and memory
python -m benchmarks.subspace cluster
    generated rows on a local Dask cluster whose workers cannot hold them
"""

import argparse
import os
import tempfile
import warnings
from pathlib import Path
from time import perf_counter, process_time

from benchmarks import processor

processor.prepare(avx512=True)

import numpy as np  # noqa: E402

from benchmarks.timing import (  # noqa: E402
    best_times,
    in_new_process,
    peak_memory,
    print_header,
    print_machine,
    print_row,
    print_verdict,
)

C, TOL = 32, 1e-4  # the tolerance is LinearSVC's default
WIDTH, CHUNK, WORKERS, LIMIT = 20, 250_000, 2, 1e9


def declared(landmarks, loss, C, gamma, like_liblinear=True):
    import fenchelsvm as fs

    lam = (1.0 if loss == "hinge" else 0.5) / C  # SquaredHinge has a factor ½
    ridge = fs.L2(lam) + fs.BiasPenalty(lam) if like_liblinear else fs.L2(lam)
    return fs.Problem(
        ridge + fs.Subspace(landmarks),
        fs.Affine(fs.RBF(gamma)),
        {"hinge": fs.Hinge, "squared": fs.Squared}.get(loss, fs.SquaredHinge)(),
    )


def ours(landmarks, loss, gamma):
    import fenchelsvm as fs

    problem = declared(landmarks, loss, C, gamma)
    return lambda X, y: fs.solve(problem, X, y, tol=TOL, progress=False)


def peer(landmarks, loss, gamma):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    warnings.simplefilter("ignore")
    features = Nystroem(gamma=gamma, n_components=landmarks, random_state=0)
    return make_pipeline(features, LinearSVC(C=C, loss=loss, random_state=0)).fit


def measure(entrant, folder, clock, landmarks, *settings):
    """Seconds to fit, after a small fit that loads the code, and the test accuracy.

    Also the seconds of one product with the kernel matrix, as in a prediction.
    """
    X, y, X_test, y_test = (np.load(folder / f"{k}.npy") for k in range(4))
    entrant(50, *settings)(X[:3000], y[:3000])
    fit, start = entrant(landmarks, *settings), clock()
    model = fit(X, y)
    seconds, product = clock() - start, np.nan
    pieces = np.array_split(X_test, 20)  # so that prediction does not set the peak
    if entrant is ours:
        sources, v = model._predictor._points, model._predictor.coefficients
        rows = sources.like(X_test)
        times = best_times({"": lambda: rows.product(sources, v)}, clock=clock)[0]
        product = times[""] * len(X) / len(X_test)
    found = np.concatenate([*map(model.predict, pieces)])
    middle = (y.min() + y.max()) / 2  # the squared loss regresses on the labels
    right = (found > middle) == (y_test > middle)
    return seconds, seconds / product, right.mean()


def covtype(given):
    from benchmarks.cases import COVTYPE

    entrants = {"fenchelsvm": ours, "Nystroem + LinearSVC": peer}
    print_header(
        f"covtype, {given.rows:,} rows, {given.landmarks:,} landmarks, {given.loss}",
        *("", "γ", "seconds", "in products", "test accuracy", "peak MB"),
    )
    results, clock = [], process_time if given.one_thread else perf_counter
    gamma = given.gamma or given.landmarks / 1000
    with tempfile.TemporaryDirectory() as name:
        train, test = COVTYPE.load(given.rows)
        for k, array in enumerate((*train, *test)):
            np.save(Path(name) / f"{k}.npy", array)
        for title, entrant in [*entrants.items()][: 1 if given.alone else 2]:
            arguments = entrant, Path(name), clock, given.landmarks, given.loss, gamma
            (seconds, products, accuracy), peak = in_new_process(measure, *arguments)
            print_row(title, gamma, seconds, products, f"{accuracy:.2%}", peak)
            results.append(np.array([seconds, accuracy, peak]))
    if not given.alone:
        ratios = results[1] / results[0]
        print_verdict("times as fast", ratios[0], 2)
        gain = 100 * (results[0] - results[1])[1]
        print_verdict("points of accuracy gained", gain, 0)
        print_verdict("share of the peer's memory", 1 / ratios[2], 1, at_most=True)


def generated(rows, seed):
    """Dask arrays: a ring in two features, with a twentieth of the labels wrong."""
    import dask.array as da

    random = da.random.default_rng(seed)
    X = random.random((rows, WIDTH), chunks=(CHUNK, WIDTH))
    ring = abs((X[:, 0] - 0.5) ** 2 + (X[:, 1] - 0.5) ** 2 - 0.15) < 0.09
    return X, ring ^ (random.random(rows, chunks=CHUNK) < 0.05)


def cluster(given):
    from distributed import Client, LocalCluster

    import fenchelsvm as fs

    (X, y), (X_test, y_test) = generated(given.rows, 0), generated(CHUNK, 1)
    gamma = [20.0, 20.0] + [0.001] * (WIDTH - 2)
    problem = declared(given.landmarks, given.loss, 0.01, gamma, like_liblinear=False)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 40,
    }
    with (
        LocalCluster(
            n_workers=WORKERS, threads_per_worker=1, memory_limit=LIMIT, **options
        ) as workers,
        Client(workers) as client,
    ):
        fs.solve(problem, X[:3000], y[:3000], client=client)  # loads the code
        start = perf_counter()
        model = fs.solve(problem, X, y, tol=TOL, progress=False, client=client)
        seconds = perf_counter() - start
        accuracy = (model.predict(X_test) == y_test).mean().compute()
        peaks = client.run(peak_memory).values()
    print_header(
        f"{given.rows:,} rows on {WORKERS} workers, {given.landmarks} landmarks",
        *("data MB", "limit MB", "worker's peak MB", "caller's peak MB", "seconds"),
        *("steps", "violation", "test accuracy (best: 95%)"),
    )
    memory = X.nbytes / 2**20, LIMIT / 2**20, max(peaks), peak_memory()
    outcome = model._record.steps[0], model.certificate.violation, f"{accuracy:.2%}"
    print_row(*memory, seconds, *outcome)
    print_verdict("a worker's limit over the data", LIMIT / X.nbytes, 1, at_most=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("section", nargs="?", choices=SECTIONS, default="covtype")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--landmarks", type=int)
    parser.add_argument("--gamma", type=float, help="by default landmarks / 1000")
    parser.add_argument("--one-thread", action="store_true", help="count CPU time")
    losses = "squared_hinge", "hinge", "squared"
    parser.add_argument("--loss", choices=losses, default=losses[0])
    parser.add_argument("--alone", action="store_true", help="leave out the peer")
    given = parser.parse_args()
    run, rows, landmarks = SECTIONS[given.section]
    given.alone |= given.loss == "squared"  # which LinearSVC lacks
    given.rows, given.landmarks = given.rows or rows, given.landmarks or landmarks
    if given.one_thread:
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    print_machine()
    run(given)


SECTIONS = {"covtype": (covtype, 100_000, 1000), "cluster": (cluster, 10_000_000, 64)}

if __name__ == "__main__":
    main()
