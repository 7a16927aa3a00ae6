"""Published variants in the language, each beside the same problem in plain cvxpy."""

import importlib

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import fenchelsvm as fs

pytestmark = pytest.mark.filterwarnings("error")

X, y, Z, k = map(fs.Data, "XyZk")
U = fs.Data("U", per_row=False)
KERNEL, VARIANTS, N = fs.RBF(0.3), [], 30
f, g, b = fs.Function(KERNEL), fs.Function(fs.RBF(0.3)), fs.Variable()
line = fs.Function(fs.Linear())
t, ridge, hinge = f(X) + b, fs.L2(1.0), fs.Hinge()


def variant(function):
    """It gives the problem and its y, then cvxpy's objective and constraints."""
    VARIANTS.append(function)
    return function


def root(*tables):
    rows = np.vstack(tables)
    values, vectors = np.linalg.eigh(np.exp(-0.3 * cdist(rows, rows, "sqeuclidean")))
    return vectors * np.sqrt(values.clip(0))


def function(*tables):
    """Half the squared norm of a kernel function, and its values on the tables."""
    F = root(*tables)
    w = cp.Variable(len(F))
    return cp.sum_squares(w) / 2, F @ w


def hinges(labels, decisions):
    return cp.sum(cp.pos(1 - cp.multiply(labels, decisions)))


def optimum(objective, *constraints):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9)
    return problem.value


@variant
def twin_svm(D):
    u, v = line(X) + b, (other := fs.Function())(X) + fs.Variable()
    near = fs.Squared()(u[y == 1]) + fs.Squared()(v[y == -1])
    far = hinge(u[y == -1], -1) + hinge(v[y == 1], 1)
    problem = fs.minimize(near + far + fs.L2(0.1)(other), task="classification")
    w, W, up = cp.Variable(5), cp.Variable(5), D.y > 0
    A = np.c_[D.X, np.ones(N)]
    near = (cp.sum_squares(A[up] @ w) + cp.sum_squares(A[~up] @ W)) / 2
    far = hinges(-1, A[~up] @ w) + hinges(1, A[up] @ W)
    return problem, D.y, near + far + 0.05 * cp.sum_squares(W[:4])


@variant
def nu_svm_with_slack_variables(D):
    xi, rho = fs.Variable(N), fs.Variable()
    margins = [y * t >= rho - xi, xi >= 0, rho >= 0]
    problem = fs.minimize(ridge(f) - 0.4 * rho + fs.mean(xi), margins)
    (R, F), r = function(D.X), cp.Variable(nonneg=True)
    short = cp.pos(r - cp.multiply(D.y, F + cp.Variable()))
    return problem, D.y, R - 0.4 * r + cp.sum(short) / N


@variant
def nu_svr_with_a_free_tube(D):
    xi, eps = fs.Variable(N), fs.Variable()
    tube = [abs(y - t) <= eps + xi, xi >= 0, eps >= 0]
    problem = fs.minimize(ridge(f) + 0.3 * N * eps + fs.sum(xi), tube)
    (R, F), e = function(D.X), cp.Variable(nonneg=True)
    outside = cp.pos(cp.abs(D.r - F - cp.Variable()) - e)
    return problem, D.r, R + 0.3 * N * e + cp.sum(outside)


@variant
def svdd_with_negative_examples(D):
    inside = line(X) + b - fs.sum(X**2, axis=1) / 2
    problem = fs.minimize(ridge(line) + b + 0.1 * fs.OneClass()(y * inside))
    w, c = cp.Variable(4), cp.Variable()
    inside = D.X @ w + c - (D.X**2).sum(axis=1) / 2
    missed = cp.sum(cp.pos(-cp.multiply(D.y, inside)))
    return problem, D.y, cp.sum_squares(w) / 2 + c + 0.1 * missed


@variant
def one_class_slab(D):
    low, high = fs.Variable(), fs.Variable()
    outside = fs.OneClass()(f(X) - low) / 9 + fs.OneClass()(high - f(X)) / 20
    problem = fs.minimize(ridge(f) + outside - low + 0.5 * high, decision=f(X) - low)
    (R, F), p, q = function(D.X), cp.Variable(), cp.Variable()
    outside = cp.sum(cp.pos(p - F)) / 9 + cp.sum(cp.pos(F - q)) / 20
    return problem, None, R + outside - p + q / 2


@variant
def transductive_with_fixed_labels(D):
    guesses = np.sign(D.U[:, 0])
    objective = ridge(f) + hinge(t, y) + 0.3 * hinge(f(U) + b, guesses)
    problem = fs.minimize(objective, [fs.mean(f(U) + b) == fs.mean(y)])
    R, F = function(D.X, D.U)
    F += cp.Variable()
    objective = R + hinges(D.y, F[:N]) + 0.3 * hinges(guesses, F[N:])
    return problem, D.y, objective, cp.sum(F[N:]) / 8 == D.y.mean()


@variant
def knowledge_based(D):
    B, d, u = D.U[:3], np.array([-1.0, 0.5, 0.2]), fs.Variable(3)
    errors = fs.L1(2.0)(B.T @ u + line.w) + hinge(b - d @ u)
    objective = fs.L1(1.0)(line) + hinge(line(X) + b, y) + errors
    w, c, v = cp.Variable(4), cp.Variable(), cp.Variable(3, nonneg=True)
    errors = 2 * cp.norm1(B.T @ v + w) + hinges(1, c - d @ v)
    plain = cp.norm1(w) + hinges(D.y, D.X @ w + c) + errors
    return fs.minimize(objective, [u >= 0]), D.y, plain


@variant
def rank_svm(D):
    problem = fs.minimize(ridge(f) + hinge(fs.pairs(y, k) @ f(X)), decision=f(X))
    R, F = function(D.X)
    i, j = np.nonzero((D.r[:, None] > D.r) & (D.k[:, None] == D.k))
    return problem, D.r, R + hinges(1, F[i] - F[j])


@variant
def area_under_the_curve(D):
    gaps = line(X)[y == 1][:, None] - line(X)[y == -1][None, :]
    problem = fs.minimize(ridge(line) + hinge(gaps) / 50, (), line(X), "classification")
    w, (i, j) = cp.Variable(4), np.nonzero(D.y[:, None] > D.y)
    return problem, D.y, cp.sum_squares(w) / 2 + hinges(1, (D.X[i] - D.X[j]) @ w) / 50


@variant
def svm_2k(D):
    u = g(Z) + fs.Variable()
    views = ridge(f) + ridge(g) + hinge(t, y) + hinge(u, y)
    problem = fs.minimize(views + fs.EpsilonInsensitive(0.1)(t - u), decision=t + u)
    (R, F), (S, G) = function(D.X), function(D.Z)
    F, G = F + cp.Variable(), G + cp.Variable()
    apart = cp.sum(cp.pos(cp.abs(F - G) - 0.1))
    return problem, D.y, R + S + hinges(D.y, F) + hinges(D.y, G) + apart


@variant
def co_regularised_views(D):
    fit = fs.Squared()(f(X[:, :2]) + g(X[:, 2:]), y)
    problem = fs.minimize(ridge(f) + ridge(g) + fit + ridge(f(U[:, :2]) - g(U[:, 2:])))
    (R, F), (S, G) = function(D.X[:, :2], D.U[:, :2]), function(D.X[:, 2:], D.U[:, 2:])
    squares = cp.sum_squares((F + G)[:N] - D.r) + cp.sum_squares((F - G)[N:])
    return problem, D.r, R + S + squares / 2


@variant
def isotonic_regression(D):
    levels, order = fs.Variable(N), np.argsort(D.X[:, 0])
    rising = levels[order[1:]] >= levels[order[:-1]]
    v = cp.Variable(N)
    plain = cp.sum_squares(v - D.r) / 2, cp.diff(v[order]) >= 0
    return fs.minimize(fs.Squared()(levels, y), [rising]), D.r, *plain


@variant
def trend_filtering(D):
    u, v = fs.Variable(N), cp.Variable(N)
    bends = fs.L1(2.0)(u[2:] - 2 * u[1:-1] + u[:-2])
    plain = cp.sum_squares(v - D.r) / 2 + 2 * cp.norm1(cp.diff(v, 2))
    return fs.minimize(fs.Squared()(u, y) + bends), D.r, plain


@variant
def interval_censored(D):
    outside = fs.OneClass()(t - y[:, 0]) + fs.OneClass()(y[:, 1] - t)
    R, F = function(D.X)
    F += cp.Variable()
    plain = R + cp.sum(cp.pos(D.r - D.c - F) + cp.pos(F - D.r))
    return fs.minimize(ridge(f) + outside, decision=t), np.c_[D.r - D.c, D.r], plain


@variant
def ordinal_with_explicit_thresholds(D):
    cuts = fs.Variable(2)
    above = hinge((f(X)[y > 0]) - cuts[y[y > 0] - 1])
    below = hinge(cuts[y[y < 2]] - f(X)[y < 2])
    problem = fs.minimize(ridge(f) + above + below, [cuts[0] <= cuts[1]], f(X))
    (R, F), c, up, down = function(D.X), cp.Variable(2), D.rank > 0, D.rank < 2
    both = hinges(1, F[up] - c[D.rank[up] - 1]) + hinges(-1, F[down] - c[D.rank[down]])
    return problem, D.rank, R + both, c[0] <= c[1]


@variant
def multicategory_with_a_sum_of_zero(D):
    many, wrong = fs.Function(KERNEL, 3), y[:, None] != np.arange(3)
    scores = many(X) + fs.Variable(3)
    objective = ridge(many) + fs.OneClass()(-scores - 0.5, weights=wrong)
    problem = fs.minimize(objective, [scores.sum(axis=1) == 0], scores, "multiclass")
    W = cp.Variable((N, 3))
    T = root(D.X) @ W + np.ones((N, 1)) @ cp.Variable((1, 3))
    losses = cp.sum(cp.multiply(1 - np.eye(3)[D.rank], cp.pos(T + 0.5)))
    return problem, D.rank, cp.sum_squares(W) / 2 + losses, cp.sum(T, axis=1) == 0


@variant
def large_margin_distribution(D):
    margins = y * f(X)
    shape = fs.L2(0.2)(margins - fs.mean(margins)) - fs.mean(margins)
    R, F = function(D.X)
    m = cp.multiply(D.y, F)
    plain = R + hinges(D.y, F) + cp.sum_squares(m - cp.sum(m) / N) / 10 - cp.sum(m) / N
    return fs.minimize(ridge(f) + hinge(f(X), y) + shape), D.y, plain


@variant
def relative_margin(D):
    R, F = function(D.X)
    F += cp.Variable()
    problem = fs.minimize(ridge(f) + 9 * hinge(t, y), [abs(t) <= 1.05])
    return problem, D.y, R + 9 * hinges(D.y, F), cp.abs(F) <= 1.05


@variant
def adaptive_svm(D):
    source = np.array([1.0, 0.5, 0, 0])
    problem = fs.minimize(fs.L2(3.0)(line.w - source) + hinge(line(X) + b, y))
    w = cp.Variable(4)
    plain = 1.5 * cp.sum_squares(w - source) + hinges(D.y, D.X @ w + cp.Variable())
    return problem, D.y, plain


@variant
def lp_boost(D):
    rho = fs.Variable()
    objective = fs.OneClass()(y * line(X) - rho) / 12 - rho
    problem = fs.minimize(objective, [line.w >= 0, fs.sum(line.w) == 1], line(X))
    w, r = cp.Variable(4, nonneg=True), cp.Variable()
    plain = cp.sum(cp.pos(r - cp.multiply(D.y, D.X @ w))) / 12 - r
    return problem, D.y, plain, cp.sum(w) == 1


@variant
def dantzig_selector(D):
    problem = fs.minimize(fs.L1(1.0)(line), [abs(X.T @ (y - line(X))) <= 3], line(X))
    w = cp.Variable(4)
    return problem, D.r, cp.norm1(w), cp.abs(D.X.T @ (D.r - D.X @ w)) <= 3


@variant
def parametric_insensitive_tube(D):
    width = g(X) + fs.Variable()
    outside = fs.OneClass()(t + width - y) + fs.OneClass()(y - t + width)
    objective = ridge(f) + ridge(g) + 0.4 * fs.sum(width) + outside
    (R, F), (S, G) = function(D.X), function(D.X)
    F, G = F + cp.Variable(), G + cp.Variable()
    outside = cp.sum(cp.pos(D.r - F - G) + cp.pos(F - G - D.r))
    return fs.minimize(objective, decision=t), D.r, R + S + 0.4 * cp.sum(G) + outside


@variant
def label_proportions(D):
    bags = np.eye(3)[:, D.k] / 10
    means = (k[None, :] == np.arange(3)[:, None]) / 10
    fit = fs.EpsilonInsensitive(0.01)(means @ t, means @ y)
    R, F = function(D.X)
    plain = R + 9 * cp.sum(cp.pos(cp.abs(bags @ (F + cp.Variable() - D.y)) - 0.01))
    return fs.minimize(ridge(f) + 9 * fit, decision=t), D.y, plain


@variant
def least_squares_with_equalities(D):
    errors = fs.Variable(N)
    problem = fs.minimize(ridge(f) + fs.L2(2.0)(errors), [y * t == 1 - errors], t)
    R, F = function(D.X)
    return problem, D.y, R + cp.sum_squares(D.y - F - cp.Variable())


@variant
def svdd(D):
    """The expansions of `Ball` and `NuBudget` are shared by `fs.verify`'s two sides."""
    centre, square, F = cp.Variable(N), cp.Variable(), root(D.X)
    distances = cp.hstack([cp.sum_squares(row - centre) for row in F])
    plain = square + cp.sum(cp.pos(distances - square)) / (0.3 * N)
    return fs.problems.svdd(KERNEL, nu=0.3), None, plain


@variant
def enclosing_ball(D):
    centre = cp.Variable(4)
    plain = cp.max(cp.hstack([cp.sum_squares(row - centre) for row in D.X]))
    return fs.problems.enclosing_ball(fs.Linear()), None, plain


@variant
def a_budget_on_a_margin(D):
    regularizer = fs.L2(2.0) + fs.NuBudget(0.4, equality=True)
    (R, F), rho = function(D.X), cp.Variable()
    short = cp.pos(-rho - cp.multiply(D.y, F + cp.Variable()))
    problem = fs.Problem(regularizer, fs.Affine(KERNEL), fs.Perceptron())
    return problem, D.y, 2 * R + 0.4 * N * rho + cp.sum(short)


@variant
def a_budget_on_a_tube(D):
    (R, F), rho = function(D.X), cp.Variable(nonneg=True)
    outside = cp.pos(cp.abs(D.r - F - cp.Variable()) - rho)
    problem = fs.Problem(ridge + fs.NuBudget(0.3), fs.Affine(KERNEL), fs.Squared())
    return problem, D.r, R + 0.3 * N * rho + cp.sum_squares(outside) / 2


@pytest.mark.parametrize("make", VARIANTS)
def test_a_variant_reaches_the_optimum_of_plain_cvxpy(D, make):
    problem, targets, *plain = make(D)
    data, right = {"Z": D.Z, "k": D.k, "U": D.U}, optimum(*plain)
    model = fs.solve(problem, D.X, targets, data=data, tol=1e-8)
    assert model.status == "optimal" and "cvxpy" not in model.solver
    ends = model.certificate.dual, model.certificate.primal
    assert ends == pytest.approx((right, right), rel=1e-6, abs=1e-8)
    report = fs.verify(problem, D.X, targets, data=data)
    assert report.ok, report
    assert report.results[0].primal == pytest.approx(right, rel=1e-6, abs=1e-8)
    assert "α" in str(fs.dualize(problem))


def test_the_shared_declarations_reach_their_optima(shared, monkeypatch):
    if not (shared / "variants").is_dir():
        pytest.skip("the reference data hold no variants")
    monkeypatch.syspath_prepend(shared / "variants")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    declared = importlib.import_module("declared")
    for name, make in declared.TERMS.items():
        problem, given = make(declared.sample(60))
        right = pytest.approx(declared.VARIANTS[name](60), rel=1e-6)
        assert fs.solve(problem, **given, tol=1e-8).certificate.primal == right, name
        assert (report := fs.verify(problem, **given)).ok, report
        assert report.results[0].primal == right, name
