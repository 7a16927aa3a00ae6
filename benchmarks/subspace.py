"""`Subspace` against Nystroem with LinearSVC on covtype: time, accuracy and memory.

python -m benchmarks.subspace [--rows N] [--landmarks M] [--loss hinge] [--alone]
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.timing import (
    in_new_process,
    print_header,
    print_machine,
    print_row,
    print_verdict,
)

C, GAMMA, TOL = 32, 32, 1e-4  # the tolerance is LinearSVC's default


def ours(landmarks, loss):
    import fenchelsvm as fs

    problem = fs.Problem(
        fs.L2(1 / C) + fs.BiasPenalty(1 / C) + fs.Subspace(landmarks),
        fs.Affine(fs.RBF(GAMMA)),
        fs.Hinge() if loss == "hinge" else fs.SquaredHinge(),
    )
    return lambda X, y: fs.solve(problem, X, y, tol=TOL, progress=False)


def peer(landmarks, loss):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    warnings.simplefilter("ignore")
    features = Nystroem(gamma=GAMMA, n_components=landmarks, random_state=0)
    return make_pipeline(features, LinearSVC(C=C, loss=loss, random_state=0)).fit


def measure(entrant, folder, landmarks, loss):
    """Seconds to fit, after a small fit that loads the code, and the test accuracy."""
    X, y, X_test, y_test = (np.load(folder / f"{k}.npy") for k in range(4))
    entrant(50, loss)(X[:3000], y[:3000])
    fit, start = entrant(landmarks, loss), perf_counter()
    model = fit(X, y)
    seconds = perf_counter() - start
    pieces = np.array_split(X_test, 20)  # so that prediction does not set the peak
    return seconds, np.mean(np.concatenate([*map(model.predict, pieces)]) == y_test)


def main():
    from benchmarks.cases import COVTYPE

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=COVTYPE.rows)
    parser.add_argument("--landmarks", type=int, default=1000)
    losses = "squared_hinge", "hinge"
    parser.add_argument("--loss", choices=losses, default=losses[0])
    parser.add_argument("--alone", action="store_true", help="leave out the peer")
    given = parser.parse_args()
    entrants = {"fenchelsvm": ours, "Nystroem + LinearSVC": peer}
    print_machine()
    print_header(
        f"covtype, {given.rows:,} rows, {given.landmarks:,} landmarks, {given.loss}",
        *("", "seconds", "test accuracy", "peak MB"),
    )
    results = []
    with tempfile.TemporaryDirectory() as name:
        train, test = COVTYPE.load(given.rows)
        for k, array in enumerate((*train, *test)):
            np.save(Path(name) / f"{k}.npy", array)
        for title, entrant in [*entrants.items()][: 1 if given.alone else 2]:
            arguments = entrant, Path(name), given.landmarks, given.loss
            (seconds, accuracy), peak = in_new_process(measure, *arguments)
            print_row(title, seconds, f"{accuracy:.2%}", peak)
            results.append(np.array([seconds, accuracy, peak]))
    if not given.alone:
        ratios = results[1] / results[0]
        print_verdict("times as fast", ratios[0], 2)
        gain = 100 * (results[0] - results[1])[1]
        print_verdict("points of accuracy gained", gain, 0)
        print_verdict("share of the peer's memory", 1 / ratios[2], 1, at_most=True)


if __name__ == "__main__":
    main()
