"""The structured variants against cvxpy on few rows, and against the plain SVM on many.

python -m benchmarks.structure [cvxpy] [large] [plain] [--only NAME ...] [--rows N]

cvxpy gets each problem written by hand, on a factor of the kernel matrix, and runs
Clarabel at the same tol. Its time includes the factorisation.
"""

import argparse
from functools import partial
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
from sklearn.neighbors import kneighbors_graph

import fenchelsvm as fs
from benchmarks import timing

KERNEL, SLACK_KERNEL, WIDTH = fs.RBF(0.2), fs.RBF(0.5), 6
STEP, TAUS = np.eye(WIDTH)[0] / 2, (0.3, 0.5, 0.7)


def table(n, width=WIDTH, seed=1):
    random = np.random.default_rng(seed)
    X, noise = random.normal(size=(n, width)), random.normal(size=n)
    signal = X[:, 0] + X[:, 1] * X[:, 2] / 2 + np.sin(2 * X[:, 3]) - X[:, 4]
    r = signal + noise / 2
    data = {
        "Z": np.c_[np.abs(signal), noise],
        "unlabelled": random.normal(size=(n // 2, width)),
        "universum": random.normal(size=(n // 2, width)) / 2,
        "task": np.arange(n) % 3,
        "sensitive": 1.0 * (X[:, 0] + random.normal(size=n) > 0),
        "observed": 1.0 * (random.random(n) < 0.7),
    }
    rank = np.digitize(r, [-1.5, 0, 1.5])
    return SimpleNamespace(X=X, r=r, y=np.sign(r), rank=rank, data=data, **data)


def function(X, kernel=KERNEL, lam=1.0, outputs=()):
    """The ridge of a kernel function in cvxpy, and its values on X."""
    values, vectors = np.linalg.eigh(kernel(X))
    kept = values > 1e-12 * values[-1]
    w = cp.Variable((kept.sum(), *outputs))
    return lam / 2 * cp.sum_squares(w), vectors[:, kept] * np.sqrt(values[kept]) @ w


def hinge(y, t):
    return cp.sum(cp.pos(1 - cp.multiply(y, t)))


def tube(e, eps=0.1):
    return cp.sum(cp.pos(cp.abs(e) - eps))


def svm_plus(D):
    (R, f), (S, g) = function(D.X), function(D.Z, SLACK_KERNEL)
    slack = g + cp.Variable()
    margins = cp.multiply(D.y, f + cp.Variable()) >= 1 - slack
    return R + S + cp.sum(slack), margins, slack >= 0


def laplacian_svm(D):
    R, f = function(rows := np.r_[D.X, D.unlabelled])
    graph = kneighbors_graph(rows, 5)
    i, j = np.nonzero(np.triu((graph + graph.T).toarray()))
    loss = hinge(D.y, f[: len(D.y)] + cp.Variable())
    return (R + loss + 0.05 * cp.sum_squares(f[i] - f[j]),)


def multi_task(D):
    R, f = function(D.X)
    for k in range(3):
        S, g = function(D.X[own := D.task == k])
        R += S + hinge(D.y[own], f[own] + g + cp.Variable())
    return (R,)


def fair_svm(D):
    R, f = function(D.X)
    covariance = (D.sensitive - D.sensitive.mean()) @ f / len(D.y)
    return R + hinge(D.y, f + cp.Variable()), cp.abs(covariance) <= 0.01


def monotone_svm(D):
    (R, f), n = function(np.r_[D.X, D.X + STEP]), len(D.y)
    return R + hinge(D.y, f[:n] + cp.Variable()), f[n:] >= f[:n]


def ordinal(D):
    R, f = function(D.X)
    return (R + sum(hinge(2 * (D.rank > k) - 1, f - cp.Variable()) for k in range(3)),)


def survival(D):
    R, f = function(D.X)
    e, seen = D.r - f - cp.Variable(), D.observed > 0
    return (R + tube(e[seen]) + cp.sum(cp.pos(e[~seen])),)


def noncrossing_quantiles(D):
    R, f = function(D.X, outputs=(3,))
    t = [f[:, k] + cp.Variable() for k in range(3)]
    for tau, each in zip(TAUS, t, strict=True):
        R += cp.sum(cp.maximum(tau * (D.r - each), (tau - 1) * (D.r - each)))
    return R, t[0] <= t[1], t[1] <= t[2]


def universum(D):
    (R, f), n = function(np.r_[D.X, D.universum]), len(D.y)
    t = f + cp.Variable()
    return (R + hinge(D.y, t[:n]) + tube(t[n:]),)


def semiparametric(D):
    R, f = function(D.X)
    return (R + tube(D.r - f - D.X[:, :2] @ cp.Variable(2) - cp.Variable()),)


def fused_lasso(D):
    w = cp.Variable(D.X.shape[1])
    return (cp.norm1(w) + cp.tv(w) + hinge(D.y, D.X @ w + cp.Variable()),)


P = fs.problems
VARIANTS = {
    svm_plus: (P.svm_plus(KERNEL, SLACK_KERNEL, 1.0, 1.0), "y"),
    laplacian_svm: (P.laplacian_svm(KERNEL, 1.0), "y"),
    multi_task: (P.multi_task(3, KERNEL, 1.0, 1.0), "y"),
    fair_svm: (P.fair_svm(KERNEL, 1.0), "y"),
    monotone_svm: (P.monotone_svm(STEP, KERNEL, 1.0), "y"),
    ordinal: (P.ordinal(4, KERNEL, 1.0), "rank"),
    survival: (P.survival(KERNEL, 1.0, 0.1), "r"),
    noncrossing_quantiles: (P.noncrossing_quantiles(KERNEL, TAUS, 1.0), "r"),
    universum: (P.universum(KERNEL, 1.0), "y"),
    semiparametric: (P.semiparametric([0, 1], KERNEL, 1.0, 0.1), "r"),
    fused_lasso: (P.fused_lasso(1.0, 1.0), "y"),
}


def fit(variant, D, tol):
    problem, target = VARIANTS[variant]
    return fs.solve(problem, D.X, getattr(D, target), data=D.data, tol=tol)


def in_cvxpy(variant, D, tol):
    objective, *constraints = variant(D)
    limits = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tol)
    return cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL, **limits)


def against_cvxpy(variants, rows, tol=1e-4):
    columns = (
        "variant",
        "rows",
        "ours (s)",
        "cvxpy (s)",
        "lead",
        "objective over cvxpy's",
    )
    timing.print_header(f"Against cvxpy at tol {tol:g}", *columns)
    leads = {}
    for variant in variants:
        D = (
            table(10 * (rows or 600), 30)
            if variant is fused_lasso
            else table(rows or 600)
        )
        runs = {way: partial(way, variant, D, tol) for way in (fit, in_cvxpy)}
        runs[fit]()
        times, found = timing.best_times(runs, budget=1.0)
        leads[variant] = times[in_cvxpy] / times[fit]
        excess = f"{found[fit].certificate.primal / found[in_cvxpy] - 1:.0e}"
        timing.print_row(
            variant.__name__, len(D.y), *times.values(), leads[variant], excess
        )
    if fused_lasso in leads:
        timing.print_verdict("With explicit features", leads.pop(fused_lasso), 10)
    if leads:
        timing.print_verdict("The least lead with a kernel", min(leads.values()), 20)


def _large(name, rows, tol):
    variant, D = globals()[name], table(rows)
    is_regression = VARIANTS[variant][1] == "r"
    plain = P.svr(KERNEL, 1.0, 0.1) if is_regression else P.svc(KERNEL, 1.0)
    fit(variant, table(2000), tol)
    runs = {
        "variant": partial(fit, variant, D, tol),
        "plain": partial(fs.solve, plain, D.X, D.r if is_regression else D.y, tol=tol),
    }
    times, found = timing.best_times(runs)
    blocks = max(len(found["variant"].kkt()) / rows, 1.0)
    return *times.values(), blocks, found["variant"].status


def large(variants, rows, tol=1e-3):
    rows, ratios = rows or 20_000, []
    columns = "variant", "seconds", "plain (s)", "blocks", "status", "ratio", "peak MB"
    timing.print_header(f"Against the plain SVM on {rows:,} rows", *columns)
    for variant in (each for each in variants if each is not fused_lasso):
        cells, peak = timing.in_new_process(_large, variant.__name__, rows, tol)
        ratios.append(cells[0] / cells[1] / cells[2])
        timing.print_row(variant.__name__, *cells, ratios[-1], peak)
    timing.print_verdict("The largest ratio for a block", max(ratios), 5, at_most=True)


def plain(variants, rows):
    X, y, f = fs.Data("X"), fs.Data("y"), fs.Function(KERNEL)
    written = fs.minimize(fs.L2(1.0)(f) + fs.Hinge()(f(X) + fs.Variable(), y))
    timing.print_header("The plain SVM", "rows", "as terms (s)", "svc() (s)", "ratio")
    for D in map(table, [rows] if rows else [200, 2000, 20_000]):
        problems = enumerate([written, P.svc(KERNEL, 1.0)])
        runs = {k: partial(fs.solve, each, D.X, D.y, tol=1e-3) for k, each in problems}
        times = timing.best_times(runs, repeat=9)[0]
        timing.print_row(len(D.y), *times.values(), times[0] / times[1])


def main():
    sections = {"cvxpy": against_cvxpy, "large": large, "plain": plain}
    names = {variant.__name__: variant for variant in VARIANTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(sections)}")
    parser.add_argument("--only", nargs="+", choices=names, default=[*names])
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    timing.print_machine()
    for name in options.sections or sections:
        sections[name]([names[each] for each in options.only], options.rows)


if __name__ == "__main__":
    main()
