"""Seeded random problems with coupled terms, each written once for two languages."""

import warnings
from types import SimpleNamespace

import cvxpy as cp
import numpy as np

import fenchelsvm as fs


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    r = X @ [1, -1, 0.5, 0] + np.sin(2 * X[:, 3]) + 0.7 * rng.normal(size=n)
    R = np.c_[r, X[:, 0] * X[:, 1], X[:, 2]] + 0.3 * rng.normal(size=(n, 3))
    return SimpleNamespace(X=X, r=r, y=np.where(r > 0, 1.0, -1.0), R=R)


class Ours:
    variable, norm, largest = (
        staticmethod(fs.Variable),
        staticmethod(fs.norm),
        staticmethod(fs.sum_largest),
    )

    def __init__(self, X):
        pass

    def function(self, gamma, outputs=None):
        f = fs.Function(fs.RBF(gamma) if gamma else fs.Linear(), outputs)
        return f, f(fs.Data("X"))

    def weights(self, f):
        return f.w

    def square(self, f):
        return fs.L2(1.0)(f)

    def loss(self, name, t, y):
        return getattr(fs, name)(*[0.3] * (name in ("Huber", "EpsilonInsensitive")))(
            t, y
        )

    def total(self, losses):
        return fs.sum(losses)

    def times(self, data, e):
        return data * e

    def nuclear(self, e, shape):
        return fs.norm(e.reshape(shape), "nuc")

    def rows(self, e, p):
        return fs.norm(e, p, axis=1)


class Naive:
    """Plain cvxpy, on a root of each kernel matrix."""

    total, times = staticmethod(cp.sum), staticmethod(cp.multiply)

    def __init__(self, X):
        self.X, self.held = X, []

    def variable(self, size=None):
        return cp.Variable(() if size is None else (1, size))

    def function(self, gamma, outputs=None):
        F = self.X
        if gamma:
            squares = np.square(F[:, None] - F).sum(axis=2)
            values, vectors = np.linalg.eigh(np.exp(-gamma * squares))
            F = vectors * np.sqrt(values.clip(0))
        w = cp.Variable((F.shape[1], outputs) if outputs else F.shape[1])
        return w, F @ w

    def weights(self, w):
        return w

    def square(self, w):
        return cp.sum_squares(w) / 2

    def norm(self, e, p=2):
        if not isinstance(e, list):
            return cp.pnorm(cp.vec(e, "C"), p)
        r = cp.Variable(len(e))
        self.held += [self.norm(w) <= r[k] for k, w in enumerate(e)]
        return cp.pnorm(r, p)

    def largest(self, losses, k):
        return cp.sum_largest(losses, k)

    def loss(self, name, t, y):
        return {
            "Hinge": lambda: cp.pos(1 - cp.multiply(y, t)),
            "SquaredHinge": lambda: cp.pos(1 - cp.multiply(y, t)) ** 2 / 2,
            "Logistic": lambda: cp.logistic(-cp.multiply(y, t)),
            "Squared": lambda: (t - y) ** 2 / 2,
            "Huber": lambda: cp.huber(t - y, 0.3) / 2,
            "EpsilonInsensitive": lambda: cp.pos(cp.abs(t - y) - 0.3),
        }[name]()

    def nuclear(self, e, shape):
        return cp.normNuc(cp.reshape(e, shape, "C"))

    def rows(self, e, p):
        return cp.hstack([cp.pnorm(e[i], p) for i in range(e.shape[0])])


def declared(L, D, seed):
    """An objective and its constraints in the language L, and what they are made of."""
    rng, story, held = np.random.default_rng(seed), [], []

    def pick(*choices):
        story.append(choices[rng.integers(len(choices))])
        return story[-1]

    n, outputs = len(D.y), pick(None, None, None, 3)
    gammas = pick([0.3], [0.3], [0], [0], [0.1, 1.0], [0.05, 0.4, 0], [0.2, 0.2, 2.0])
    fs_, values = zip(*(L.function(gamma, outputs) for gamma in gammas), strict=True)
    t = sum(values[1:], values[0]) + L.variable(outputs)
    size = L.norm(list(fs_), pick(1, 1, 4 / 3, 2, 3, np.inf))
    squares = sum(map(L.square, fs_))
    c = pick(0.1, 1.0, 4.0)
    kind = pick("norm", "power", "bound", "elastic", "two", "each", "ridge", "energy")
    objective = {
        "norm": lambda: c * size,
        "power": lambda: c * size ** pick(1.5, 2, 2, 3),
        "bound": lambda: held.append(size <= c) or 0,
        "elastic": lambda: c * size + 0.3 * squares,
        "two": lambda: held.append(L.norm(fs_[0]) <= 0.5) or c * size**2,
        "each": lambda: (
            sum(c * (k + 1) * L.norm(f) for k, f in enumerate(fs_)) ** pick(1, 2)
        ),
        "ridge": lambda: c * squares,
        "energy": lambda: held.append(squares <= c) or 0.01 * squares,
    }[kind]()
    if gammas[-1] == 0:
        w, extra = L.weights(fs_[-1]), pick("", "nuclear", "p-norm", "ball", "groups")
        if extra == "nuclear":
            objective += 2 * L.nuclear(w, (4, 3) if outputs else (2, 2)) ** pick(1, 2)
        elif extra == "p-norm":
            objective += L.norm(w, pick(1, 1.5, 4, np.inf)) ** pick(1, 1.5, 2)
        elif extra == "ball":
            held.append(L.norm(w, pick(1, 2, 3, np.inf)) <= 0.4)
        elif extra == "groups":
            objective += L.norm(w[:3]) + 2 * L.norm(w[2:])
    if outputs:
        errors = L.rows(D.R - t, pick(2, 2, 2, 1, 3, np.inf))
        shape = pick("sum", "tube", "square", "largest")
        losses = (
            L.loss("EpsilonInsensitive", errors, 0)
            if shape == "tube" and isinstance(L, Ours)
            else errors
        )
        losses = (
            cp.pos(errors - 0.3) if shape == "tube" and isinstance(L, Naive) else losses
        )
        losses = errors**2 if shape == "square" else losses
        return (
            objective
            + (L.largest(losses, 7) if shape == "largest" else L.total(losses)),
            held,
            story,
        )
    name = pick(
        "Hinge",
        "Hinge",
        "SquaredHinge",
        "Logistic",
        "Squared",
        "Huber",
        "EpsilonInsensitive",
    )
    y = D.y if name in ("Hinge", "SquaredHinge", "Logistic") else D.r
    risk = pick("sum", "sum", "largest", "bound", "worst", "robust", "root", "minimax")
    first, second = np.flatnonzero(D.y > 0), np.flatnonzero(D.y < 0)
    parts = [L.loss(name, t[rows], y[rows]) for rows in (first, second)]
    if risk == "sum":
        objective += L.total(L.loss(name, t, y))
    elif risk == "largest":
        objective += L.largest(L.loss(name, t, y), pick(1, n // 3, n - 2))
    elif risk in ("bound", "worst"):
        other = L.total(parts[1]) if risk == "bound" else L.largest(parts[1], 4)
        unit = 1.0 if y is D.y else 3.0
        held.append(other <= unit * (0.4 * len(second) if risk == "bound" else 3.0))
        objective += L.total(parts[0])
    elif risk == "robust":
        length = L.variable()
        held.append(L.norm(fs_[0]) <= length)
        objective += L.total(L.loss("Hinge", t - L.times(0.05 * D.y, length), D.y))
    elif risk == "root":
        objective += 5 * L.norm(D.r - t, pick(2, 2, 3, np.inf))
    else:
        worst = L.variable()
        held += [L.total(each) <= worst for each in parts]
        objective += 2 * worst
    return objective, held, story


def problem_and_optimum(seed, n=30):
    """The optimum is None if cvxpy finds none."""
    D = sample(n, seed)
    objective, held, story = declared(Ours(D.X), D, seed)
    problem = fs.minimize(objective, held)
    naive = Naive(D.X)
    objective, held, _ = declared(naive, D, seed)
    plain = cp.Problem(cp.Minimize(objective), held + naive.held)
    with warnings.catch_warnings():  # it may stop a digit short of these
        warnings.simplefilter("ignore")
        plain.solve("CLARABEL", canon_backend="SCIPY", tol_gap_rel=1e-9, tol_feas=1e-9)
    return problem, D.X, plain.value, story
