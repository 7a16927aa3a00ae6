"""The regression tables and the checkerboard tuning law of Strasdat's thesis, rerun.

python -m benchmarks.regression_tables [errors] [times] [law] [luck]

Each finished run of `errors` is appended to a file, so that it can be interrupted
and resumed, or continued with more splits. Delete the file to start afresh.
"""

import argparse
import json
from collections import defaultdict
from itertools import product
from pathlib import Path
from time import perf_counter

import numpy as np
from sklearn.preprocessing import StandardScaler

import fenchelsvm as fs
from benchmarks import published, timing
from benchmarks.data import load

MODELS = {
    **{
        f"ε = {eps}": fs.EpsilonInsensitive(eps).smoothed(eps / 4, "cubic")
        for eps in (0.1, 0.25, 0.5)
    },
    "LS-SVM": fs.Squared(),
}
VALIDATIONS = {"abs": fs.EpsilonInsensitive(0.0).smoothed(0.1), "sq": fs.Squared()}
GAMMA_BOUNDS = 1e-12, 1e4
SAMPLE = 1000  # rows; larger sets are also run as samples of this size
TIMED_TARGETS = ("abalone", 4177), ("cpusmall", 8192)
LAW_ROWS, LAW_SEEDS = (100, 300, 1000, 3000, 10_000), 10
LUCK_BATCHES, BATCH = 14, 30
STATE = Path(__file__).resolve().parents[1] / "build" / "regression_tables.jsonl"


def divided(X, y, rows, split):
    """The training and test rows of a split, and the scaling of the former."""
    chosen = np.random.default_rng(split).permutation(len(y))[:rows]
    train, test = np.split(chosen, [round(0.8 * rows)])
    return train, test, StandardScaler().fit(X[train]), y[train].mean(), y[train].std()


def run(name, rows, validation, model, split):
    """Tune on four fifths of the rows, and test on the rest."""
    (X, y), _ = load(name)
    train, test, scaler, mean, spread = divided(X, y, rows, split)
    began = perf_counter()
    result = fs.tune(
        fs.Problem(fs.L2(1.0), fs.Affine(fs.RBF()), MODELS[model]),
        scaler.transform(X[train]),
        (y[train] - mean) / spread,
        ["lam", "gamma"],
        validation=VALIDATIONS[validation],
        start={"lam": 1e-2, "gamma": np.log(2) / X.shape[1]},
        bounds={"lam": (1e-6, 1), "gamma": GAMMA_BOUNDS},
        time_limit=600,
        progress=False,
    )
    seconds = perf_counter() - began
    predicted = mean + spread * result.model.predict(scaler.transform(X[test]))
    return {
        "mse": float(np.mean((predicted - y[test]) ** 2)),
        "mae": float(np.mean(np.abs(predicted - y[test]))),
        "objective": result.score,
        "support": len(result.model.support) / len(train),
        "evaluations": len(result.history),
        "seconds": seconds,
    }


def recorded(state):
    """{(set, rows, validation, model): {split: figures}}, without torn lines."""
    runs = defaultdict(dict)
    for line in state.read_text().splitlines() if state.exists() else ():
        if line.endswith("}]"):
            *cell, split, figures = json.loads(line)
            runs[tuple(cell)][split] = figures
    return runs


def complete(state, sets, splits):
    """Runs what is missing, all cells of one split before the next split."""
    done = recorded(state)
    state.parent.mkdir(parents=True, exist_ok=True)
    for split, (name, rows), *case in product(
        range(max(splits)), sets, VALIDATIONS, MODELS
    ):
        cell = name, rows, *case
        wanted = splits[int(np.sign(rows - SAMPLE)) + 1]
        if split < wanted and split not in done[cell]:
            line = json.dumps([*cell, split, run(*cell, split)])
            with state.open("a") as file:
                file.write(f"\n{line}")


def summaries(runs, measure, *row):
    """How many splits all models have; and each one's mean, error and figure."""
    cells = [runs[*row, model] for model in MODELS]
    splits = sorted(set.intersection(*map(set, cells)))
    if len(splits) < 2:
        return 0, []
    values = np.array([[cell[k][measure] for k in splits] for cell in cells])
    errors = values.std(axis=1, ddof=1) / np.sqrt(len(splits))
    theirs = published.FIGURES[measure, *row]
    return len(splits), list(zip(values.mean(axis=1), errors, theirs, strict=True))


def agrees(mean, error, theirs):
    return mean <= float(theirs) + max(0.05 * float(theirs), 2 * error)


def shown(mean, error, theirs):
    """With the digits of the published figure, which follows in brackets."""
    digits = len(theirs.partition(".")[2])
    return f"{mean:.{digits}f} ± {error:.{digits}f} ({theirs})"


def print_errors(runs, sets):
    verdicts = []
    for measure in "mse", "mae":
        timing.print_header(
            f"Test {measure.upper()}: mean ± standard error (published)",
            *("set", "rows", "validation", "splits", *MODELS),
        )
        for (name, rows), validation in product(sets, VALIDATIONS):
            count, found = summaries(runs, measure, name, rows, validation)
            verdicts += [agrees(*each) for each in found]
            cells = [shown(*each) + " ✗" * (not agrees(*each)) for each in found]
            if count:
                timing.print_row(name, rows, validation, count, *cells)
    print(
        f"\n{sum(verdicts)} of {len(verdicts)} errors are within 5% or two standard "
        "errors of the published one, or better; ✗ marks any other."
    )


def print_solutions(runs, sets):
    titles = {
        "objective": "Final validation loss",
        "support": "Share of support vectors",
        "evaluations": "Evaluations of the validation loss",
    }
    for measure, title in titles.items():
        timing.print_header(
            f"{title}, under abs (published)", "set", "rows", "splits", *MODELS
        )
        for name, rows in sets:
            count, found = summaries(runs, measure, name, rows, "abs")
            if count:
                timing.print_row(name, rows, count, *(shown(*each) for each in found))


def print_times(sets):
    """Fresh runs of one split, as the recorded ones may have shared the machine."""
    timing.print_machine()
    print(f"The published times are from another machine: {published.MACHINE}.")
    timing.print_header(
        "Seconds to tune and refit, under abs (published)", "set", "rows", *MODELS
    )
    shares = []
    for model in MODELS:  # loads the compiled code
        run(sets[0][0], 70, "abs", model, 0)
    for name, rows in sets:
        ours = [run(name, rows, "abs", model, 0)["seconds"] for model in MODELS]
        theirs = published.FIGURES["seconds", name, rows, "abs"]
        pairs = list(zip(ours, theirs, strict=True))
        timing.print_row(name, rows, *(f"{a:.2f} ({b})" for a, b in pairs))
        if (name, rows) in TIMED_TARGETS:
            shares += [a / float(b) for a, b in pairs[:-1]]
    if shares:
        what = "ε-SVR's largest share of the published time, on abalone and cpusmall"
        timing.print_verdict(what, max(shares), 0.1, at_most=True)


def print_luck(name, rows):
    """How much the choice of splits matters: the LS-SVM, tuned on fresh ones."""
    splits = range(BATCH, BATCH * (1 + LUCK_BATCHES))
    errors = np.array([run(name, rows, "abs", "LS-SVM", k)["mse"] for k in splits])
    means = errors.reshape(-1, BATCH).mean(axis=1)
    print(
        f"\n{name}: tuned on {len(errors)} fresh splits, the LS-SVM has an MSE of "
        f"{errors.mean():.2f} ± {errors.std(ddof=1) / len(errors) ** 0.5:.2f}. Batches "
        f"of {BATCH} give {means.min():.2f} to {means.max():.2f}."
    )


def checkerboard_optimum(rows, seed):
    result = fs.tune(
        fs.Problem(fs.L2(1.0), fs.Affine(fs.RBF()), fs.Hinge().smoothed(0.25)),
        *fs.problems.checkerboard(rows, seed),
        ["lam", "gamma"],
        validation=fs.Hinge().smoothed(0.25, "cubic"),
        start={"lam": 1e-2, "gamma": 4.0},
        bounds={"lam": (1e-4, 1), "gamma": GAMMA_BOUNDS},
        min_gain=0.003,  # here the place of the optimum matters, not only its value
        tol=1e-3,
        progress=False,
    )
    return result.params["lam"], result.params["gamma"]


def print_law():
    """The spread is that between single boards, of which the thesis has one a size."""
    timing.print_header(
        f"Tuned on the checkerboard: medians and quartiles over {LAW_SEEDS} boards",
        *("rows", "lam", "by the published law", "gamma", "by the published law"),
    )
    optima = []
    for rows in LAW_ROWS:
        optima.append([checkerboard_optimum(rows, seed) for seed in range(LAW_SEEDS)])
        lam, gamma = (
            "{:.2g} ({:.2g} to {:.2g})".format(*np.percentile(each, [50, 25, 75]))
            for each in zip(*optima[-1], strict=True)
        )
        law = published.checkerboard_law(rows)
        timing.print_row(rows, lam, law["lam"], gamma, law["gamma"])
    for name, logs in zip(
        ("lam", "gamma"), np.log(optima).transpose(2, 0, 1), strict=True
    ):
        power, factor = np.polyfit(np.log(LAW_ROWS), np.median(logs, axis=1), 1)
        each = np.polyfit(np.log(LAW_ROWS), logs, 1)[0]
        print(
            f"\n{name} ≈ {np.exp(factor):.3g}·n^{power:.2f} through the medians. From "
            f"one board of each size, the power is {each.mean():.2f} with a standard "
            f"deviation of {each.std(ddof=1):.2f}."
        )


def main():
    parts, names = ["errors", "times", "law", "luck"], sorted(dict(published.SETS))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {parts}; by default errors")
    parser.add_argument("--sets", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--splits",
        nargs=3,
        type=int,
        default=(30, 30, 5),
        metavar=("SMALL", "SAMPLED", "LARGE"),
        help=f"for sets of under, exactly and over {SAMPLE} rows; 0 0 0 only prints",
    )
    parser.add_argument("--state", type=Path, default=STATE, help="the finished runs")
    options = parser.parse_args()
    if not set(options.parts) <= set(parts):
        parser.error(f"the parts are: {', '.join(parts)}")
    sets = [each for each in published.SETS if each[0] in options.sets]
    if "errors" in options.parts or not options.parts:
        complete(options.state, sets, options.splits)
        print_errors(recorded(options.state), sets)
        print_solutions(recorded(options.state), sets)
    if "times" in options.parts:
        print_times(sets)
    if "law" in options.parts:
        print_law()
    if "luck" in options.parts:
        print_luck("mpg", 392)


if __name__ == "__main__":
    main()
