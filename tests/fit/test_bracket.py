"""The optimum lies between `dual` and `primal`, on tame data and on wild.

Each problem is written out again for cvxpy. The objective at its answer is at least
the optimum even where it solves badly, so no lower bound may exceed that.
"""

import warnings
from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import fenchelsvm as fs
from fenchelsvm import problems

pytestmark = pytest.mark.filterwarnings("ignore::fenchelsvm.errors.ConvergenceWarning")

ROWS, WIDTH, CLASSES, GAMMA = 30, 4, 3, 0.3
GROUPS = [[0, 1], [2, 3]]
times = cp.multiply


def rivals(t, y):
    own = cp.sum(times(np.eye(CLASSES)[y], t), axis=1, keepdims=True)
    return t - own @ np.ones((1, CLASSES))


# Each loss, its kind of target, and its value for each row; constraints come second.
LOSSES = {
    "hinge": (fs.Hinge(), "labels", lambda t, y: cp.pos(1 - times(y, t))),
    "squared hinge": (
        fs.SquaredHinge(),
        "labels",
        lambda t, y: cp.pos(1 - times(y, t)) ** 2 / 2,
    ),
    "logistic": (fs.Logistic(), "labels", lambda t, y: cp.logistic(-times(y, t))),
    "hard margin": (fs.HardMargin(), "apart", lambda t, y: times(y, t) >= 1),
    "squared": (fs.Squared(), "real", lambda t, y: (y - t) ** 2 / 2),
    "tube": (
        fs.EpsilonInsensitive(0.1),
        "real",
        lambda t, y: cp.pos(cp.abs(y - t) - 0.1),
    ),
    "hard tube": (fs.HardEpsilon(1.0), "near", lambda t, y: cp.abs(y - t) <= 1),
    "huber": (fs.Huber(1.0), "real", lambda t, y: cp.huber(y - t) / 2),
    "pinball": (
        fs.Pinball(0.8),
        "real",
        lambda t, y: cp.maximum(0.8 * (y - t), 0.2 * (t - y)),
    ),
    "poisson": (fs.Poisson(), "counts", lambda t, y: cp.exp(t) - times(y, t)),
    "softmax": (
        fs.Softmax(),
        "classes",
        lambda t, y: cp.log_sum_exp(rivals(t, y), axis=1),
    ),
    "crammer singer": (
        fs.CrammerSinger(),
        "classes",
        lambda t, y: cp.max(rivals(t, y) + 1 - np.eye(CLASSES)[y], axis=1),
    ),
}


def ridge(w):
    return cp.sum_squares(w) / 2


def group_norms(w):
    return sum(cp.sum(cp.norm(w[group], axis=0)) for group in GROUPS)


SOME_FREE = np.array([1.0, 1, 0, 0])
# Each regularizer at a strength, and its value over that strength.
PENALTIES = {
    "ridge": (fs.L2, ridge),
    "kernel": (fs.L2, ridge),
    "l1": (fs.L1, lambda w: cp.sum(cp.abs(w))),
    "net": (lambda c: fs.L1(c) + fs.L2(c), lambda w: cp.sum(cp.abs(w)) + ridge(w)),
    "some free": (
        lambda c: fs.L1(c * SOME_FREE),
        lambda w: cp.sum(SOME_FREE @ cp.abs(w)),
    ),
    "groups": (lambda c: fs.GroupLasso(c, GROUPS), group_norms),
}
WILDNESS = ["none", "cell", "target", "weight", "offset", "weak", "strong"]


def drawn(random, kind, wild):
    """X, y, the weights and the regularizer's strength."""
    X, weights = random.normal(size=(ROWS, WIDTH)), random.uniform(0.5, 2, ROWS)
    clean = X[:, :3] @ [1, -1, 0.5]
    noisy = clean + 0.7 * random.normal(size=ROWS)
    y = {
        "labels": np.sign(noisy - np.median(noisy)),
        "apart": np.sign(clean - np.median(clean)),
        "real": noisy,
        "near": clean + random.uniform(-0.9, 0.9, ROWS),
        "counts": random.poisson(np.exp(clean / 2)).astype(float),
        "classes": noisy.argsort().argsort() % ROWS * CLASSES // ROWS,
    }[kind]
    size, strength = 10 ** random.uniform(3, 10), 10 ** random.uniform(-1, 0.5)
    if wild == "cell":
        X[0, 3 if kind in ("apart", "near") else 0] = size * random.choice([-1, 1])
    elif wild == "target" and kind == "real":
        y[0] = size
    elif wild == "weight":
        weights[: random.integers(1, 4)] = size
    elif wild == "offset":
        X[:, 0] += size
        y = y + size**0.5 if kind == "real" else y
    elif wild in ("weak", "strong"):
        strength = size if wild == "strong" else 1 / size
    return X, y, weights, strength


def optimum_by_cvxpy(features, y, weights, loss, penalty):
    """The objective at cvxpy's answer; None if that is not a feasible model."""
    outputs = (CLASSES,) if y.dtype.kind == "i" else ()
    w, b = cp.Variable((features.shape[1], *outputs)), cp.Variable((1, *outputs))
    sizes = np.abs(features - np.median(features, axis=0)).max(axis=0).clip(1) ** 0.5
    w = np.diag(1 / sizes) @ w
    t = (features - np.median(features, axis=0)) @ w + np.ones((ROWS, 1)) @ b
    found = loss(t, y)
    constraints = [found] if isinstance(found, cp.Constraint) else []
    objective = penalty(w) + (0 if constraints else weights @ found)
    with warnings.catch_warnings(action="ignore"):
        try:
            cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)
        except cp.SolverError:
            return None
        if b.value is None or any(np.max(c.violation()) > 1e-8 for c in constraints):
            return None
        return objective.value


def check_bracket(name, penalty_name, wild, seed):
    """Returns the status at each tol."""
    random = np.random.default_rng(seed)
    (loss, kind, stated), (part, value) = LOSSES[name], PENALTIES[penalty_name]
    X, y, weights, strength = drawn(random, kind, wild)
    kernel, features = fs.Linear(), X
    if penalty_name == "kernel":
        values, vectors = np.linalg.eigh(rbf_kernel(X - np.median(X, 0), gamma=GAMMA))
        kernel, features = fs.RBF(GAMMA), vectors * np.sqrt(values.clip(0))
    problem = fs.Problem(part(strength), fs.Affine(kernel), loss)
    best = optimum_by_cvxpy(features, y, weights, stated, lambda w: strength * value(w))
    statuses = []
    for options in {"max_steps": 3}, {"tol": 1e-2}, {"tol": 1e-6}:
        model = fs.solve(problem, X, y, weights, **options)
        found, tol = model.certificate, options.get("tol", 1e-6)
        statuses.append(model.status)
        assert found.gap >= 0, found
        if model.status == "optimal":
            assert found.gap <= tol**0.5 * abs(found.primal) + found.rounding, found
        if features is X and kind not in ("apart", "near"):
            t, w = cp.Constant(model.decision_function(X)), cp.Constant(model.w)
            own = (weights @ stated(t, y) + strength * value(w)).value
            assert wild in ("offset", "weight") or found.primal >= own - 1e-9 * abs(own)
        if best is None:
            continue
        slack = 1e-7 * abs(best)
        assert found.dual <= best + slack, (found, best)
        if model.status == "optimal":
            assert found.primal <= best + tol**0.5 * abs(best) + slack, (found, best)
        if wild == "none" and not found.infeasibility:
            assert found.primal >= best - 100 * slack, (found, best)
    return statuses


@pytest.mark.parametrize("wild", WILDNESS)
@pytest.mark.parametrize("name", LOSSES)
def test_the_optimum_lies_in_the_bracket(name, wild):
    seed = list(LOSSES).index(name) + 100 * WILDNESS.index(wild)
    some = np.random.default_rng(seed).choice(list(PENALTIES), 2, replace=False)
    for penalty in PENALTIES if wild == "none" else some:
        statuses = check_bracket(name, penalty, wild, seed)
        assert wild != "none" or statuses[1:] == ["optimal"] * 2


def declared(constraints, penalty):
    """A hinge loss with two free coefficients and a bias, under some constraints."""

    def at(strength):
        X, y, f = fs.Data("X"), fs.Data("y"), fs.Function(LINEAR if penalty else RBF)
        t = f(X) + X[:, 2:] @ fs.Variable(2) + fs.Variable()
        size = penalty(strength)(f.w) if penalty else fs.L2(strength)(f)
        return fs.minimize(size + fs.Hinge()(t, y), constraints(t, X), decision=t)

    return at, "labels"


RBF, LINEAR = fs.RBF(GAMMA), fs.Linear()
# The rest of the catalogue, each at a strength, with its kind of target.
RECIPES = {
    "nu_svc": (lambda c: problems.nu_svc(RBF, 0.3, c), "labels"),
    "nu_svr": (lambda c: problems.nu_svr(LINEAR, 0.5, c), "real"),
    "one_class": (lambda c: problems.one_class(RBF, 0.3), None),
    "svdd": (lambda c: problems.svdd(LINEAR, 0.3), None),
    "ball": (lambda c: problems.enclosing_ball(LINEAR), None),
    "ranking": (lambda c: problems.ranking(LINEAR, c), "classes"),
    "polynomial": (lambda c: problems.svc(fs.Polynomial(2, 0.25), c), "labels"),
    "box": (
        lambda c: fs.Problem(fs.L1(c) + fs.Box(0, 0.5), fs.Affine(), fs.Huber(1.0)),
        "real",
    ),
    "bias penalty": (
        lambda c: fs.Problem(fs.L2(c) + fs.BiasPenalty(c), fs.Affine(RBF), fs.Hinge()),
        "labels",
    ),
    "radial": (
        lambda c: fs.Problem(fs.Radial("s**2", c), fs.Affine(RBF), fs.Logistic()),
        "labels",
    ),
    "fair": declared(lambda t, X: [abs(fs.mean(X[:, 1] * t)) <= 0.01], None),
    "ordered": declared(lambda t, X: [t[:5] <= t[5:10], t[10] == 0.5], None),
    "bounded": declared(lambda t, X: [t <= 1.5, t >= -1.2], fs.L1),
    "subspace": (
        lambda c: fs.Problem(fs.L2(c) + fs.Subspace(8), fs.Affine(RBF), fs.Hinge()),
        "labels",
    ),
}


def check_overlap(name, wild, seed):
    """Returns the status at each tol."""
    recipe, kind = RECIPES[name]
    X, y, weights, strength = drawn(np.random.default_rng(seed), kind or "real", wild)
    given = recipe(strength), X, y if kind else None, weights
    runs = {"max_steps": 3}, {"tol": 1e-2}, {"tol": 1e-6}, {"tol": 1e-10}
    models = [fs.solve(*given, **options) for options in runs]
    with suppress(fs.DeclinedError, fs.NoSolutionError, RuntimeError):
        models.append(fs.solve(*given, solver="cvxpy"))
    found = [model.certificate for model in models]
    upper = min(each.primal if each.infeasibility < 1e-9 else np.inf for each in found)
    assert max(each.dual for each in found) <= upper + 1e-8 * abs(upper), found
    return [model.status for model in models[:3]]


@pytest.mark.parametrize("name", RECIPES)
def test_each_bracket_meets_that_of_cvxpy(name):
    for seed, wild in enumerate(WILDNESS):
        statuses = check_overlap(name, wild, seed)
        assert wild != "none" or statuses[1:] == ["optimal"] * 2


@pytest.mark.parametrize("seed", range(4))
def test_a_logistic_objective_near_zero_keeps_its_digits(seed):
    X = 1e6 * np.random.default_rng(seed).normal(size=(300, 5))
    y = np.sign(X[:, 0])
    problem = fs.Problem(fs.L2(0.01), fs.Affine(bias=False), fs.Logistic())
    model = fs.solve(problem, X, y, tol=1e-9)
    optimum = np.logaddexp(0, -y * (X @ model.w)).sum() + 0.005 * model.w @ model.w
    assert optimum * (1 - 1e-11) <= model.certificate.dual <= optimum
