"""Fits and predictions beside scikit-learn, LIBSVM, LIBLINEAR and intelex.

python -m benchmarks.race [GROUP | CASE ...] [--draws N] [--seed N] [--figure FILE]
                          [--no-avx512]

The groups are narrow, shapes, nu, crowded, held-out-narrow and held-out-shapes.
"""

import argparse
import sys
import warnings
from dataclasses import dataclass
from functools import partial

from benchmarks import processor

processor.prepare(avx512="--no-avx512" not in sys.argv)

import numpy as np  # noqa: E402

import fenchelsvm as fs  # noqa: E402
from benchmarks import cases, peers, timing  # noqa: E402
from benchmarks.cases import NARROW, NU  # noqa: E402
from benchmarks.timing import best_times, print_header, print_row  # noqa: E402

GROUPS = {  # each with its targets for the mean lead and the least
    "narrow": (NARROW, 15, 8),
    "shapes": (cases.SHAPES, 5, 3),
    "nu": (NU, 3, 3),
    "crowded": (cases.CROWDED, 5, 3),
    "held-out-narrow": (cases.HELD_OUT_NARROW, 15, 8),
    "held-out-shapes": (cases.HELD_OUT_SHAPES, 5, 3),
}
CASES = {name: case for group, *_ in GROUPS.values() for name, case in group.items()}
WARM_UP_ROWS, BATCH_ROWS, SINGLE_ROWS = 1500, 5000, 50
COLUMNS = "scikit-learn", "LIBSVM", "intelex f32", "intelex f64"


@dataclass
class Result:
    """Seconds by entrant, for a fit, a batch of predictions and one row."""

    fit: dict
    batch: dict
    single: dict
    accuracy: str

    @staticmethod
    def lead(times):
        return min(v for k, v in times.items() if k not in OURS) / times["ours"]


OURS = "ours", "solve"


def through_solve(case, X, y):
    """The same fit through fs.solve, whose tol is relative to the targets' spread."""
    given = case.parameters
    loss = fs.EpsilonInsensitive(given["epsilon"]) if "epsilon" in given else fs.Hinge()
    problem = fs.Problem(fs.L2(1 / given["C"]), fs.Affine(fs.RBF(given["gamma"])), loss)
    return fs.solve(problem, X, y, tol=1e-3 / max(y.std(), 1))


def one_by_one(model, rows):
    for row in rows:
        model.predict(row)


def entries(names, draws, seed):
    """Each case by its label: as tuned, or drawn `draws` times around that."""
    for name in names:
        rng = np.random.default_rng([seed, *name.encode()])
        if not draws:
            yield name, CASES[name]
        for _ in range(draws):
            case = CASES[name].drawn(rng)
            drawn = (
                f"{k}={v:.3g}" for k, v in case.parameters.items() if k in cases.DECADES
            )
            yield " ".join([name, *drawn]), case


def race(name, case, repeat, only):
    (X, y), _ = case.load()
    field = peers.entrants(case, X)
    if any(only in who for who in field.keys() - {"ours"}):
        field = {k: v for k, v in field.items() if k == "ours" or only in k}
    data = {who: each.prepare(X) for who, each in field.items()}

    def fit(who, rows=None):
        Z = data[who] if rows is None else data[who][:rows]
        return field[who].make().fit(Z, y[:rows])

    for who in field:
        fit(who, None if who == "ours" else WARM_UP_ROWS).predict(data[who][:9])
    fits = {who: partial(fit, who) for who in field}
    if name in NARROW:
        fits["solve"] = partial(through_solve, case, X, y)
    times, models = best_times(fits, repeat)
    batches = {w: partial(models[w].predict, data[w][:BATCH_ROWS]) for w in field}
    singles = {
        who: partial(
            one_by_one, models[who], [data[who][[i]] for i in range(SINGLE_ROWS)]
        )
        for who in field.keys() & {"ours", "scikit-learn"}
    }
    batch, labels = best_times(batches, repeat, budget=0.7)
    best = min(field.keys() - {"ours"}, key=times.get)
    return Result(
        times,
        batch,
        {k: v / SINGLE_ROWS for k, v in best_times(singles, repeat, 0.3)[0].items()},
        accuracy(case, models, labels, best, X, y),
    )


def accuracy(case, models, labels, best, X, y):
    """Ours beside the fastest peer's, by a referee that shares no code with either."""
    ours, theirs = models["ours"], models[best]
    if case.estimator == "LinearSVC":
        values = [peers.linear_objective(case, each, X, y) for each in (ours, theirs)]
        return f"objective {values[0] / values[1] - 1:+.0e} of theirs"
    if case.estimator not in ("SVC", "SVR"):
        differences = np.abs(labels["ours"] - labels[best])
        own = ours.certificate_.violation
        return f"{own:.0e}; predictions differ by {differences.mean():.0e}"
    found = peers.violation(case, ours, X, y)
    assert found <= 1e-3, f"our violation is {found}"
    if not hasattr(theirs, "dual_coef_"):
        return f"{found:.0e}"
    return f"{found:.0e} against {peers.violation(case, theirs, X, y):.0e}"


def peer_cells(times, unit=1.0):
    for column in COLUMNS:
        own = [v for k, v in times.items() if k.startswith(column)]
        yield min(own) * unit if own else ""


def print_verdicts(results):
    names = {label: label.split()[0] for label in results}
    for group, (members, mean, least) in GROUPS.items():
        if not members.keys() <= {*names.values()}:
            continue
        leads = [Result.lead(results[k].fit) for k in names if names[k] in members]
        timing.print_verdict(f"{group}: mean lead", timing.geometric_mean(leads), mean)
        timing.print_verdict(f"{group}: least lead", min(leads), least)
    if NARROW.keys() <= results.keys():
        fits = [results[name].fit for name in NARROW]
        leads = [Result.lead(fit) * fit["ours"] / fit["solve"] for fit in fits]
        timing.print_verdict("fs.solve: mean lead", timing.geometric_mean(leads), 6)
        timing.print_verdict("fs.solve: least lead", min(leads), 2.5)
    if both := [each for label, each in results.items() if names[label] not in NU]:
        leads = [Result.lead(each.batch) for each in both]
        timing.print_verdict("batches: mean lead", timing.geometric_mean(leads), 3)
        timing.print_verdict("batches: least lead", min(leads), 3)
    if leads := [Result.lead(e.single) for e in results.values() if len(e.single) > 1]:
        timing.print_verdict("one row: least lead", min(leads), 1)


def draw(results, path):
    import matplotlib.pyplot as plt

    _, ax = plt.subplots(figsize=(6.5, 1.2 + 0.24 * len(results)), layout="constrained")
    for field, marker, label in ("fit", "o", "fit"), ("batch", "x", "prediction"):
        leads = [Result.lead(getattr(each, field)) for each in results.values()]
        ax.plot(leads, list(results), marker, label=label)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", xlabel="times as fast as the fastest peer")
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    ax.set_xticks(ticks, map(str, ticks))
    ax.invert_yaxis()
    ax.grid(alpha=0.3)
    ax.legend(loc="center right")
    plt.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("cases", nargs="*", default=["narrow"], help=" ".join(CASES))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--draws", type=int, default=0, help="of C and gamma, per case")
    parser.add_argument("--seed", type=int, default=0, help="of those draws")
    parser.add_argument("--only", default="", help="race only peers so named, if any")
    parser.add_argument("--figure", help="a picture of the leads")
    parser.add_argument(
        "--no-avx512", action="store_true", help="for us, numpy and BLAS"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    timing.print_machine()
    processor.print_instructions()
    names = [n for k in options.cases for n in (GROUPS[k][0] if k in GROUPS else [k])]
    print_header("Fits, in seconds", "case", "ours", *COLUMNS, "lead", "violation")
    results = {}
    for name, case in entries(names, options.draws, options.seed):
        found = results[name] = race(name, case, options.repeat, options.only)
        cells = found.fit["ours"], *peer_cells(found.fit), Result.lead(found.fit)
        print_row(name, *cells, found.accuracy)
    title = f"Predictions for {BATCH_ROWS:,} rows and for one, in milliseconds"
    print_header(title, "case", "ours", *COLUMNS, "lead", "one: ours", "scikit-learn")
    for name, found in results.items():
        cells = 1e3 * found.batch["ours"], *peer_cells(found.batch, 1e3)
        ones = 1e3 * found.single["ours"], next(peer_cells(found.single, 1e3))
        print_row(name, *cells, Result.lead(found.batch), *ones)
    print_verdicts(results)
    if options.figure:
        draw(results, options.figure)


if __name__ == "__main__":
    main()
