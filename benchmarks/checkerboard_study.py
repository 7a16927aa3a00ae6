"""Rerun the checkerboard study of N. Strasdat's thesis, and draw its figures.

python -m benchmarks.checkerboard_study [SECTION ...]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import linregress
from threadpoolctl import threadpool_limits

from benchmarks import checkerboard_runs as runs
from benchmarks.timing import print_header, print_machine, print_row
from fenchelsvm.kernels.threads import using_threads

FIGURES = Path(__file__).resolve().parents[1] / "docs" / "figures"
PUBLISHED_LAWS = {  # the column, and its power of r
    ("gap", 1): "5.770·λ^-0.04·r",
    ("tau", 1): "1.648·λ^0.958·r",
    ("fall", 2): "0.427·λ^0.989·r²",
    ("rate", 1): "0.707·λ^0.014·r",
}


def exponent(table, y, x):
    return np.polyfit(np.log(table[x]), np.log(table[y]), 1)[0]


def panels(*labels):
    """Axes side by side, with logarithmic scales and the given (x, y) labels."""
    figure = Figure(figsize=(4.2 * len(labels), 3.2), layout="constrained")
    axes = figure.subplots(1, len(labels), squeeze=False)[0]
    for each, (x, y) in zip(axes, labels, strict=True):
        each.set(xlabel=x, ylabel=y, xscale="log", yscale="log")
        each.grid(alpha=0.3)
    return axes


def save(axes, name):
    for each in axes:
        if each.get_legend_handles_labels()[1]:
            each.legend(fontsize="small")
    file = FIGURES / f"checkerboard-{name}.png"
    axes[0].figure.savefig(file, dpi=100)
    colours = Image.open(file).convert("RGB")  # a palette takes a third of the bytes
    colours.quantize(128, Image.Quantize.MAXCOVERAGE).save(file, optimize=True)


def rules(table):
    def steps_to(trace, column, level):
        return float(trace[trace[column] <= level].groupby("seed").step.min().median())

    levels = ("gap", 1e-2), ("gap", 1e-6), ("bound_aware", 1e-9)
    print_header("Median steps", "rule", *(f"{c} ≤ {v:g}" for c, v in levels))
    axes = panels(("step", "gap"), ("step", "bound-aware violation"))
    for rule, trace in table.groupby("rule", sort=False):
        print_row(rule, *(steps_to(trace, *level) for level in levels))
        first = trace[trace.seed == 0]
        style = "--" if rule in ("bamvp", "mdp") else "-"  # each covers another
        for each, column in zip(axes, ("gap", "bound_aware"), strict=True):
            each.plot(first.step / 1000, first[column], style, label=rule)
            each.set(xscale="linear", xlabel="thousands of steps")
    near = table[table.r < 1e-3]
    ratio = near.bound_aware / runs.LAM / near.r
    print(f"\nr⋄/(λ·r) at r < 1e-3: mean {ratio.mean():.3f}, least {ratio.min():.2f}")
    save(axes, "rules")


def laws(table):
    print_header("Laws of MDP", "quantity", "published", "fitted", "free power of r")
    fitted = table[table.r.between(1e-9, 1e-3)]
    for (column, power), published in PUBLISHED_LAWS.items():
        logs = np.log(fitted[["lam", "r", column]].assign(one=np.e))
        slope, level = np.polyfit(logs.lam, logs[column] - power * logs.r, 1)
        free = np.linalg.lstsq(logs[["r", "lam", "one"]], logs[column])[0][0]
        law = f"{np.exp(level):.3f}·λ^{slope:.3f}·r^{power}"
        print_row(column, published, law, f"{free:.3f}")
    ends = table.groupby("lam")[["steps", "support", "free"]].first()
    print_header("By λ", "λ", *ends)
    for row in ends.itertuples():
        print_row(*row)
    axes = panels(("violation r", "gap"), ("λ", "count"))
    for lam, trace in list(fitted.groupby("lam"))[::4]:
        axes[0].plot(trace.r, trace.gap, ".", label=f"λ = {lam:g}")
    axes[0].axline((1e-9, 5.77e-9), (1e-3, 5.77e-3), color="k", lw=1, label="5.77·r")
    for column, label in zip(ends, ("steps", "support vectors", "free"), strict=True):
        axes[1].plot(ends[column], "o-", label=label)
    save(axes, "laws")


def smoothing(table):
    print_header("Powers of r", "loss", "gap", "‖α − α*‖")
    axes = panels(("violation r", "gap"), ("violation r", "‖α − α*‖"))
    for loss, trace in table[table.r.between(1e-6, 1)].groupby("loss"):
        near = trace[trace.r.between(1e-5, 1e-2)]
        print_row(loss, *(f"{exponent(near, y, 'r'):.2f}" for y in ("gap", "distance")))
        axes[0].plot(trace.r, trace.gap, ".", label=loss)
        axes[1].plot(trace.r, trace.distance, ".", label=loss)
    save(axes, "smoothing")


def shrinking(table):
    print_header("Shrinking at n = 10,000", "tol", "s without", "s with", "ratio")
    seconds = table.pivot(index="tol", columns="shrinking", values="seconds")
    for tol, without, shrunk in seconds[::-1].itertuples():
        print_row(tol, without, shrunk, without / shrunk)
    (axis,) = axes = panels(("tol", "CPU seconds"))
    axis.plot(seconds[False], "o-", label="without shrinking")
    axis.plot(seconds[True], "o-", label="with shrinking")
    axis.invert_xaxis()
    save(axes, "shrinking")


def detections(table):
    columns = table.columns[1:]
    print_header("Tests for fixed terms, by the step", "c₁, c₂, η", *columns)
    summary = dict.fromkeys(columns, "mean") | {"most false": "max"}
    for test, row in table.groupby("test", sort=False).agg(summary).iterrows():
        print_row(", ".join(f"{value:g}" for value in test), *row)


def growth(table):
    table = table.assign(per_step=table.seconds / table.steps)
    columns = "steps", "support", "free", "seconds", "per_step"
    print_header("Powers of n", "shrinking", "n", *columns)
    axes = panels(("n", "count"), ("n", "CPU seconds"))
    large = table[table.n >= 16_000]
    for on, own in *table.groupby("shrinking"), (True, large):
        fits = (linregress(np.log(own.n), np.log(own[y])) for y in columns)
        powers = (f"{fit.slope:.2f} ± {fit.stderr:.2f}" for fit in fits)
        print_row(on, f"{own.n.min():,} to {own.n.max():,}", *powers)
    for on, own in table.groupby("shrinking"):
        label = f"{'with' if on else 'without'} shrinking"
        axes[1].plot(own.n, own.seconds, "o", label=label)
    own = table[table.shrinking]
    for column, label in zip(
        columns, ("steps", "support vectors", "free"), strict=False
    ):
        axes[0].plot(own.n, own[column], "o", label=label)
    save(axes, "growth")


def gradient(table):
    columns = "steps", "status", "last ‖F‖", "‖F‖ by distance", "ψ − min ψ by ‖F‖"
    print_header(f"Gradient descent at n = {runs.GRADIENT_N}", "kind", *columns)
    axes = panels(("step", "ψ − min ψ"), ("‖F‖", "along the preconditioned run"))
    for kind, trace in table.groupby("kind"):
        last, near = trace.iloc[-1], trace[trace.excess.between(1e-10, 1e-2)]
        pairs = ("residual", "distance"), ("excess", "residual")
        powers = (f"{exponent(near, *p):.2f}" if len(near) > 9 else "-" for p in pairs)
        print_row(kind, last.steps, last.status, last.residual, *powers)
        trace = trace[(trace.step > 0) & (trace.excess > 1e-11)]  # else it is rounding
        axes[0].plot(trace.step, trace.excess, label=kind)
        if kind == "preconditioned":
            axes[1].plot(trace.residual, trace.distance, ".", label="distance")
            axes[1].plot(trace.residual, trace.excess, ".", label="ψ − min ψ")
    save(axes, "gradient")


def newton(table):
    sizes = [f"n = {n}" for n in table.n.unique()]
    axes = panels(("n", "Newton steps"), ("n", "CPU seconds"))
    print_header("Newton's steps", "λ", *sizes, "power of n")
    for lam, own in table[table.solver == "Newton"].groupby("lam"):
        print_row(lam, *own.steps, f"{exponent(own, 'steps', 'n'):.2f}")
        axes[0].plot(own.n, own.steps, "o-", label=f"λ = {lam:g}")
    axes[0].set(yscale="linear", ylim=0)
    print_header("CPU seconds", "solver", *sizes, "power of n from 1000")
    for solver, own in table[table.lam == runs.LAM].groupby("solver"):
        power = exponent(own[own.n >= 1000], "seconds", "n")
        print_row(solver, *own.seconds, f"{power:.2f}")
        axes[1].plot(own.n, own.seconds, "o-", label=solver)
    save(axes, "newton")


SECTIONS = {
    report.__name__: report
    for report in (
        rules,
        laws,
        smoothing,
        shrinking,
        detections,
        growth,
        gradient,
        newton,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of: {', '.join(SECTIONS)}")
    chosen = parser.parse_args().sections
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    print_machine()
    with threadpool_limits(1), using_threads(1):
        for name in chosen or SECTIONS:
            SECTIONS[name](getattr(runs, name)())


if __name__ == "__main__":
    main()
