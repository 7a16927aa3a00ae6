"""Published variants of the SVM in the language, each with the arguments of `solve`."""

from types import SimpleNamespace

import numpy as np

import fenchelsvm as fs


def _data(n=18):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(n, 4))
    r = X @ [1, -1, 0.5, 0] + 0.8 * rng.normal(size=n)
    return SimpleNamespace(
        X=X,
        r=r,
        y=np.where(r > np.median(r), 1.0, -1.0),
        rank=r.argsort().argsort() * 3 // n,
        R=np.c_[r, X[:, 0] * X[:, 1], X[:, 2]],
        Z=rng.normal(size=(n, 2)),
        U=rng.normal(size=(5, 4)),
        s=1.0 * (X[:, 0] > 0),
        weights=rng.uniform(0.5, 2, n),
    )


D, VARIANTS = _data(), {}
KERNEL, X, y = fs.RBF(0.3), fs.Data("X"), fs.Data("y")


def variant(function):
    VARIANTS[function.__name__] = function
    return function


def given(y=D.y, **data):
    return {"X": D.X, "y": y, "sample_weight": D.weights, "data": data}


def svm(kernel=KERNEL):
    f = fs.Function(kernel)
    return f, f(X) + fs.Variable()


@variant
def svm_plus():
    (f, t), g = svm(), fs.Function(fs.RBF(0.5))
    slack = g(fs.Data("Z")) + fs.Variable()
    objective = fs.L2(1.0)(f) + fs.L2(0.5)(g) + fs.sum(slack)
    held = [y * t >= 1 - slack, slack >= 0]
    return fs.minimize(objective, held, t, "classification"), given(Z=D.Z)


@variant
def laplacian():
    (f, t), everyone = svm(), fs.stack(X, fs.Data("U", per_row=False))
    smooth = fs.L2(0.1)(fs.edges(everyone, 2) @ f(everyone))
    return fs.minimize(fs.L2(1.0)(f) + fs.Hinge()(t, y) + smooth), given(U=D.U)


@variant
def multi_task():
    f, own, task = fs.Function(KERNEL), fs.Function(KERNEL, 3), fs.Data("task")
    t = f(X) + fs.pick(own(X), task) + fs.Variable(3)[task]
    objective = fs.L2(1.0)(f) + fs.L2(2.0)(own) + fs.Hinge()(t, y)
    return fs.minimize(objective), given(task=np.arange(len(D.y)) % 3)


@variant
def fair():
    (f, t), s = svm(), fs.Data("s")
    held = abs(fs.mean((s - fs.mean(s)) * f(X))) <= 0.01
    return fs.minimize(fs.L2(1.0)(f) + fs.Hinge()(t, y), held), given(s=D.s)


@variant
def equal_means():
    (f, t), s = svm(), fs.Data("s")
    held = fs.mean(t[s == 1]) == fs.mean(t[s == 0])
    return fs.minimize(fs.L2(1.0)(f) + fs.Hinge()(t, y), held), given(s=D.s)


@variant
def sign_constrained():
    f, t = svm(fs.Linear())
    held = [f.w[[1, 3]] >= 0, f.w[0] <= 0, f.w[-2] <= 0.1]
    return fs.minimize(fs.L2(1.0)(f) + fs.Hinge()(t, y), held), given()


@variant
def monotone():
    (f, t), U = svm(), fs.Data("U", per_row=False)
    held = f(U + np.eye(4)[1] / 2) >= f(U)
    return fs.minimize(fs.L2(1.0)(f) + fs.Hinge()(t, y), held), given(U=D.U)


@variant
def noncrossing_quantiles():
    f = fs.Function(KERNEL, 3)
    t = f(X) + fs.Variable(3)
    losses = sum(fs.Pinball(tau)(t[:, k], y) for k, tau in enumerate((0.4, 0.5, 0.6)))
    return fs.minimize(fs.L2(0.1)(f) + losses, t[:, :-1] <= t[:, 1:], t), given(D.r)


@variant
def ordinal():
    f, b = fs.Function(KERNEL), fs.Variable(2)
    losses = sum(fs.Hinge()(f(X) - b[k], 2 * (y > k) - 1) for k in range(2))
    return fs.minimize(fs.L2(1.0)(f) + losses, decision=f(X)), given(D.rank)


@variant
def survival():
    f = fs.Function(KERNEL)
    loss = fs.SquaredHinge()(fs.pairs(y, observed=fs.Data("s")) @ f(X))
    return fs.minimize(fs.L2(1.0)(f) + loss, decision=f(X)), given(D.r, s=D.s)


@variant
def fused_lasso():
    f, t = svm(fs.Linear())
    objective = fs.L1(0.5)(f.w) + fs.L1(1.0)(f.w[1:] - f.w[:-1]) + fs.Hinge()(t, y)
    return fs.minimize(objective), given()


@variant
def trend_filter():
    f, t = svm(fs.Linear())
    steps = f.w[1:] - f.w[:-1]
    bends = fs.L1(1.0)(steps[1:] - steps[:-1]) + fs.sum(f.w[1:3]) / 2
    return fs.minimize(fs.L2(1.0)(f) + bends + fs.Squared()(t, y)), given(D.r)


@variant
def semiparametric():
    f, t = svm()
    loss = fs.EpsilonInsensitive(0.1)(t + X[:, :2] @ fs.Variable(2), y)
    return fs.minimize(fs.L2(1.0)(f) + loss), given(D.r)


@variant
def multi_output():
    f = fs.Function(KERNEL, 3)
    t = f(X) + fs.Variable(3)
    tube = fs.Loss("max(0, t - 0.5)**2")(fs.norm(y - t, axis=1))
    return fs.minimize(fs.L2(1.0)(f) + tube, decision=t), given(D.R)


@variant
def overlapping_groups():
    f, t = svm(fs.Linear())
    norms = sum(fs.norm(f.w[group]) for group in ([0, 1, 2], [2, 3]))
    return fs.minimize(2 * norms + fs.Hinge()(t, y)), given()


@variant
def worst_losses():
    f, t = svm()
    worst = fs.sum_largest(fs.Squared()(t, y), 6)
    return fs.minimize(fs.L2(1.0)(f) + worst, decision=t), given(D.r)


@variant
def neyman_pearson():
    f, t = svm()
    alarms = fs.Hinge()(t[y == -1], -1) <= 2
    objective = fs.L2(1.0)(f) + fs.Hinge()(t[y == 1], 1)
    return fs.minimize(objective, alarms, t, "classification"), given()


@variant
def robust():
    (f, t), length = svm(fs.Linear()), fs.Variable(name="length")
    worst = fs.Hinge()(t - y * fs.Data("radius") * length, y)
    problem = fs.minimize(fs.L2(1.0)(f) + worst, fs.norm(f) <= length, t)
    return problem, given(radius=D.weights / 10)


@variant
def hilbert_norm():
    f, t = svm()
    return fs.minimize(fs.norm(f) + fs.L2(0.5)(f) + fs.Hinge()(t, y)), given()


@variant
def support_matrix_machine():
    f, t = svm(fs.Linear())
    rank = 2 * fs.norm(f.w.reshape(2, 2), "nuc")
    return fs.minimize(fs.L2(1.0)(f) + rank + fs.Hinge()(t, y)), given()
