"""Problems with coupled terms: against cvxpy, and against plain fits.

python -m benchmarks.coupled [kernels] [features] [learning] [risks]
"""

import argparse
from functools import partial
from types import SimpleNamespace

import cvxpy as cp
import numpy as np

import fenchelsvm as fs
from benchmarks.timing import (
    best_times,
    in_new_process,
    print_header,
    print_machine,
    print_row,
    print_verdict,
)
from fenchelsvm import problems

TOL = 1e-4
GAMMA, GAMMAS = 0.2, (0.05, 0.2, 1.0)
KERNEL = fs.RBF(GAMMA)
solve = partial(fs.solve, tol=TOL, n_jobs=1)  # Clarabel has one thread


def sample(rows, width=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width))
    w = rng.normal(size=width)
    r = 2 * X @ w / np.linalg.norm(w) + np.sin(2 * X[:, 0]) + rng.normal(size=rows)
    R = np.c_[r, X[:, 0] * X[:, 1], X[:, 2]] + 0.3 * rng.normal(size=(rows, 3))
    y, rank = np.where(r > 0, 1.0, -1.0), np.digitize(r, [-1.5, 0, 1.5])
    return SimpleNamespace(X=X, r=r, R=R, y=y, rank=rank)


def _function(D, gamma=None, outputs=()):
    """Weights, and the values of a function with a bias, on a root of the kernel."""
    F = D.X
    if gamma:
        values, vectors = np.linalg.eigh(fs.RBF(gamma)(D.X))
        kept = values > 1e-13 * values[-1]
        F = vectors[:, kept] * np.sqrt(values[kept])
    w = cp.Variable((F.shape[1], *outputs))
    return w, F @ w + np.ones((len(F), 1)) @ cp.Variable((1, *outputs))


def _hinge(y, t):
    return cp.sum(cp.pos(1 - cp.multiply(y, t)))


def _ridge(w):
    return cp.sum_squares(w) / 2


def _mkl(D):
    weights, values = zip(*(_function(D, gamma) for gamma in GAMMAS), strict=True)
    return cp.square(sum(map(cp.norm, weights))) / 2 + _hinge(D.y, sum(values)), []


def _outputs(D):
    w, t = _function(D, GAMMA, (3,))
    return _ridge(w) + _ridge(cp.pos(cp.norm(D.R - t, axis=1) - 0.5)), []


def _cvar(D):
    w, t = _function(D, GAMMA)
    return _ridge(w) + cp.sum_largest(cp.square(D.r - t) / 2, len(D.r) // 4), []


def _neyman_pearson(D):
    (w, t), negative = _function(D, GAMMA), D.y < 0
    held = _hinge(-1, t[negative]) <= 0.1 * negative.sum()
    return _ridge(w) + _hinge(1, t[~negative]), [held]


def _norm(D):
    w, t = _function(D, GAMMA)
    return 2 * cp.norm(w) + _hinge(D.y, t), []


def _top_two(D):
    (w, t), rows = _function(D, GAMMA, (4,)), np.arange(len(D.rank))
    wrong = [1 + t[rows, (D.rank + k) % 4] - t[rows, D.rank] for k in (1, 2, 3)]
    pairs = [(wrong[k] + wrong[k - 1]) / 2 for k in range(3)]
    return _ridge(w) + cp.sum(cp.maximum(0, *pairs)), []


def _groups(width):
    return [list(range(k, min(k + 3, width))) for k in range(0, width - 1, 2)]


def _overlapping(D):
    w, t = _function(D)
    return 3 * sum(cp.norm(w[g]) for g in _groups(w.size)) + _hinge(D.y, t), []


def _robust(D):
    (w, t), length = _function(D), cp.Variable()
    return _ridge(w) + _hinge(D.y, t - 0.1 * D.y * length), [cp.norm(w) <= length]


def _matrix(D):
    w, t = _function(D)
    rank = cp.normNuc(cp.reshape(w, _shape(w.size), "C"))
    return _ridge(w) + 3 * rank + _hinge(D.y, t), []


def _shape(width):
    return (2, 3) if width == 6 else (10, width // 10)


def _by_cvxpy(declare, D):
    objective, held = declare(D)
    problem = cp.Problem(cp.Minimize(objective), held)
    return problem.solve("CLARABEL", tol_gap_rel=TOL / 10, tol_feas=TOL / 10)


def _race(title, D, cases, target):
    """Both sides are asked for about the same relative gap."""
    print_header(title, "problem", "fenchelsvm, s", "cvxpy, s", "ratio", "difference")
    ratios = []
    for name, (problem, y, declare) in cases.items():
        solve(problem, D.X, y)
        ours, theirs = partial(solve, problem, D.X, y), partial(_by_cvxpy, declare, D)
        times, found = best_times({"ours": ours, "cvxpy": theirs})
        ratios.append(times["cvxpy"] / times["ours"])
        difference = found["ours"].certificate.primal / found["cvxpy"] - 1
        print_row(name, *times.values(), ratios[-1], f"{difference:.0e}")
    print_verdict("The least ratio", min(ratios), target)


def kernels():
    D, f = sample(600), fs.Function(KERNEL)
    t = f(fs.Data("X")) + fs.Variable()
    by_norm = fs.minimize(2 * fs.norm(f) + fs.Hinge()(t, fs.Data("y")))
    top_two = fs.Problem(fs.L2(1.0), fs.Affine(KERNEL), fs.TopKHinge(2))
    cases = {
        "3 kernels": (problems.mkl([*map(fs.RBF, GAMMAS)]), D.y, _mkl),
        "3 outputs": (problems.multi_output_svr(KERNEL, 1.0, 0.5), D.R, _outputs),
        "CVaR": (problems.cvar(KERNEL, 0.25, 1.0, fs.Squared()), D.r, _cvar),
        "Neyman–Pearson": (
            problems.neyman_pearson(KERNEL, 0.1, 1.0),
            D.y,
            _neyman_pearson,
        ),
        "a norm, not squared": (by_norm, D.y, _norm),
        "top 2 of 4 classes": (top_two, D.rank, _top_two),
    }
    _race("A kernel on 600 rows", D, cases, 20)


def features():
    for width in 6, 100:
        D, groups = sample(6000, width), fs.GroupLasso(3.0, _groups(width))
        lasso = fs.Problem(groups, fs.Affine(fs.Linear()), fs.Hinge())
        machine = problems.support_matrix_machine(_shape(width), 3.0, 1.0)
        cases = {
            "overlapping groups": (lasso, D.y, _overlapping),
            "robust SVM": (problems.robust_svm(radius=0.1, lam=1.0), D.y, _robust),
            "support matrix machine": (machine, D.y, _matrix),
        }
        _race(f"{width} features on 6,000 rows", D, cases, 10)


def _against_plain(title, D, plain, cases, target):
    print_header(title, "problem", "seconds", "plain fit, s", "ratio", "relative gap")
    ratios = []
    for name, (problem, y) in cases.items():
        fits = {
            "own": problem,
            "plain": plain[name] if isinstance(plain, dict) else plain,
        }
        for each in fits.values():
            solve(each, D.X, y)  # large fits compile code of their own
        times, found = best_times(
            {k: partial(solve, p, D.X, y) for k, p in fits.items()}
        )
        ratios.append(times["own"] / times["plain"])
        gap = found["own"].certificate.gap / found["own"].certificate.primal
        print_row(name, *times.values(), ratios[-1], f"{gap:.0e}")
    print_verdict("The largest ratio", max(ratios), target, at_most=True)


def _ten_kernels():
    return [fs.RBF(gamma) for gamma in np.geomspace(0.01, 3, 10)]


def _learn():
    D = sample(10_000)
    solve(problems.mkl(_ten_kernels()), D.X, D.y)


def learning():
    D, ten = sample(10_000), _ten_kernels()
    cases = {f"ℓ{p}": (problems.mkl(ten, p), D.y) for p in (1, 2)}
    plain = problems.svc(sum(ten[1:], ten[0]), 1.0)
    _against_plain("10 kernels on 10,000 rows", D, plain, cases, 10)
    peak = in_new_process(_learn)[1]
    print(f"\nPeak memory: {peak:.0f} MB. One kernel matrix would take 763 MB.")


def risks():
    D, svc = sample(10_000), problems.svc(KERNEL, 1.0)
    cases = {
        "CVaR, hinge, 35%": (problems.cvar(KERNEL, 0.35, 1.0), D.y),
        "CVaR, hinge, 60%": (problems.cvar(KERNEL, 0.6, 1.0), D.y),
        "CVaR, squared, 25%": (problems.cvar(KERNEL, 0.25, 1.0, fs.Squared()), D.r),
        "Neyman–Pearson, 0.1": (problems.neyman_pearson(KERNEL, 0.1, 1.0), D.y),
        "Neyman–Pearson, 0.5": (problems.neyman_pearson(KERNEL, 0.5, 1.0), D.y),
    }
    plain = {k: problems.ls_svm(KERNEL, 1.0) if "squared" in k else svc for k in cases}
    _against_plain("Risks on 10,000 rows", D, plain, cases, 8)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (kernels, features, learning, risks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    print_machine()
    for part in parser.parse_args().parts:
        parts[part]()
