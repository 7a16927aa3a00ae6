"""Norms, bounds on terms and sums of the largest, against plain cvxpy."""

import runpy
import sys

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_coupled import Naive, problem_and_optimum, sample

import fenchelsvm as fs

X, y = fs.Data("X"), fs.Data("y")
KERNEL = fs.RBF(0.3)
D = sample(40)


def affine(kernel=KERNEL, outputs=None):
    f = fs.Function(kernel, outputs)
    return f, f(X) + fs.Variable(outputs)


def least(objective, held=()):
    return cp.Problem(cp.Minimize(objective), list(held)).solve("CLARABEL")


def assert_optimal(model, optimum):
    certificate = model.certificate
    assert model.status == "optimal"
    assert certificate.primal == pytest.approx(optimum, rel=1e-6, abs=1e-7)
    assert certificate.dual <= optimum + 1e-6 * abs(optimum) + 1e-7
    assert certificate.gap <= 1e-5 * abs(optimum) + 1e-7


def test_the_published_variants_reach_their_optima(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "variants")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    declared = runpy.run_path(str(shared / "variants" / "declared.py"))
    for name, declare in declared["COUPLED"].items():
        problem, arguments = declare(declared["sample"](40))
        model = fs.solve(problem, **arguments, tol=1e-8)
        assert_optimal(model, declared["VARIANTS"][name](40))


@pytest.mark.parametrize("seed", [*range(20), 320])
def test_random_compositions_match_plain_cvxpy(seed):
    problem, rows, optimum, _ = problem_and_optimum(seed)
    if optimum == np.inf:
        with pytest.raises(fs.NoSolutionError, match="infeasible"):
            fs.solve(problem, rows)
    else:
        assert_optimal(fs.solve(problem, rows, tol=1e-8), optimum)


@pytest.mark.parametrize("seed", range(32, 36))
def test_random_compositions_verify_and_bracket_the_optimum_when_stopped(seed):
    problem, rows, optimum, _ = problem_and_optimum(seed, 20)
    assert fs.verify(problem, rows).ok
    rough = fs.solve(problem, rows, tol=0.1).certificate
    assert -np.inf < rough.dual <= optimum + 1e-7
    assert rough.infeasibility or optimum - 1e-7 <= rough.primal < np.inf


@pytest.mark.parametrize("kernel", [fs.Linear(), KERNEL], ids=repr)
def test_the_multiplier_of_a_bound_is_the_price_of_tightening_it(kernel):
    def fit(c, size):
        f, t = affine(kernel)
        alarms = fs.Hinge()(t[y == -1], -1) <= c
        errors = fs.norm(t[:5]) <= size
        objective = fs.L2(1.0)(f) + fs.Hinge()(t[y == 1], 1)
        problem = fs.minimize(objective, [alarms, errors], t, "classification")
        return fs.solve(problem, D.X, D.y, tol=1e-10), alarms, errors

    model, *bounds = fit(8.0, 1.0)
    for bound, moved in zip(bounds, [(8.0001, 1.0), (8.0, 1.0001)], strict=True):
        fall = model.certificate.primal - fit(*moved)[0].certificate.primal
        assert fall > 1e-6
        assert model.value(bound) == pytest.approx(fall / 1e-4, rel=1e-2)


RECIPES = {
    "l1": fs.problems.mkl([fs.RBF(0.05), fs.RBF(1.0), fs.Linear()]),
    "l2": fs.problems.mkl([fs.RBF(0.05), fs.RBF(1.0)], p=2),
    "cvar": fs.problems.cvar(KERNEL, 0.6, 1.0),
    "neyman_pearson": fs.problems.neyman_pearson(KERNEL, 0.2, 1.0),
    "dwd": fs.problems.dwd(KERNEL, 10.0),
    "robust": fs.problems.robust_svm(radius=0.1, lam=1.0),
    "robust kernel": fs.problems.robust_svm(KERNEL, 0.05, 1.0),
    "matrix": fs.problems.support_matrix_machine((2, 2), 2.0, 1.0),
    "outputs": fs.problems.multi_output_svr(KERNEL, 1.0, 0.5),
    "top k": fs.Problem(fs.L2(1.0), fs.Affine(KERNEL), fs.TopKHinge(2)),
}


def targets(name):
    ranks = np.digitize(D.r, [-1, 0, 1])
    return {"outputs": D.R, "top k": ranks}.get(name, np.where(D.y > 0, "b", "a"))


@pytest.mark.parametrize("name", RECIPES)
def test_a_weight_counts_as_copies_of_its_row(name):
    counts = np.arange(len(D.X)) % 3
    problem, Y, rows = RECIPES[name], targets(name), np.arange(len(D.X)).repeat(counts)
    weighted = fs.solve(problem, D.X, Y, sample_weight=counts, tol=1e-8)
    assert_optimal(weighted, fs.solve(problem, D.X[rows], Y[rows]).certificate.primal)


@pytest.mark.parametrize("name", RECIPES)
def test_the_recipes_verify(name):
    assert fs.verify(RECIPES[name], D.X[:24], targets(name)[:24]).ok


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_the_learnt_sum_of_kernels_gives_the_same_model(p):
    kernels = [fs.RBF(0.01), fs.RBF(0.3), fs.RBF(2.0), fs.Linear()]
    model = fs.solve(fs.problems.mkl(kernels, p), D.X, D.y, tol=1e-9)
    d = model.kernel_weights
    assert np.linalg.norm(d, p) == pytest.approx(1)
    assert (d == 0).any() == (p == 1)
    kept = [
        float(each) * kernel for each, kernel in zip(d, kernels, strict=True) if each
    ]
    plain = fs.solve(fs.problems.svc(sum(kept[1:], kept[0]), 1.0), D.X, D.y, tol=1e-9)
    new = sample(10, 1).X
    assert_allclose(
        model.decision_function(new), plain.decision_function(new), atol=1e-5
    )


@pytest.mark.parametrize("name", ["l1", "cvar", "neyman_pearson", "robust", "outputs"])
def test_a_model_is_tuned_and_saved(name, tmp_path):
    found = fs.grid(RECIPES[name], D.X, targets(name), params=[{}], cv=2).model
    found.save(tmp_path / "model.fsvm")
    loaded = fs.load(tmp_path / "model.fsvm")
    assert_allclose(loaded.decision_function(D.X), found.decision_function(D.X))
    if name == "l1":
        assert_allclose(loaded.kernel_weights, found.kernel_weights)


def test_many_outputs_under_a_weak_ridge_reach_the_optimum():
    big = sample(60)
    Y = np.c_[big.R, big.X, big.X**2, np.zeros(60)]
    model = fs.solve(fs.problems.multi_output_svr(KERNEL, 0.01, 0.5), big.X, Y)
    errors = np.linalg.norm(Y - model.predict(big.X), axis=1)
    values = model.value("f")
    ridge = 0.01 / 2 * (values * np.linalg.solve(KERNEL(big.X), values)).sum()
    assert_optimal(model, ridge + np.square((errors - 0.5).clip(0)).sum() / 2)


def test_false_alarms_stay_within_their_share():
    big = sample(300)
    model = fs.solve(fs.problems.neyman_pearson(KERNEL, 0.05, 1.0), big.X, big.y)
    losses = np.maximum(1 + model.decision_function(big.X[big.y < 0]), 0)
    assert losses.mean() == pytest.approx(0.05, abs=1e-5)
    assert model.solver == "smo"


def test_groups_may_overlap():
    groups = [[0, 1], [1, 2], [2, 3, 0]]
    problem = fs.Problem(
        fs.GroupLasso(4.0, groups), fs.Affine(fs.Linear()), fs.Squared()
    )
    w, b = cp.Variable(4), cp.Variable()
    norms = 4 * sum(cp.norm(w[group]) for group in groups)
    optimum = least(norms + cp.sum_squares(D.X @ w + b - D.r) / 2)
    assert_optimal(fs.solve(problem, D.X, D.r, tol=1e-8), optimum)
    assert fs.verify(problem, D.X, D.r).ok


def test_the_norms_of_rows_can_be_bounded_one_by_one():
    (f, t), radius = affine(outputs=3), fs.Variable()
    held = fs.norm(y - t, axis=1) <= radius
    model = fs.solve(
        fs.minimize(fs.L2(1.0)(f) + 9 * radius, [held]), D.X, D.R, tol=1e-8
    )
    w, values = Naive(D.X).function(0.3, 3)
    errors = cp.norm(D.R - values - np.ones((40, 1)) @ cp.Variable((1, 3)), axis=1)
    assert_optimal(model, least(cp.sum_squares(w) / 2 + 9 * cp.max(errors)))
    assert model.value(held).sum() == pytest.approx(9)


@pytest.mark.parametrize("gamma", [0.3, None])
@pytest.mark.parametrize("is_learnt", [False, True])
def test_a_radial_term_can_be_bounded(gamma, is_learnt, tmp_path):
    f, t = affine(fs.RBF(gamma) if gamma else fs.Linear())
    size = fs.Variable() if is_learnt else 1.0
    held = 2 * fs.Radial("s**1.5 + s", 3.0)(f) <= size
    problem = fs.minimize(fs.Squared()(t, y) + size, [held])
    w, values = Naive(D.X).function(gamma)
    s, size = 1.5 * cp.sum_squares(w), cp.Variable() if is_learnt else 1.0
    errors = cp.sum_squares(values + cp.Variable() - D.r) / 2
    optimum = least(errors + size, [2 * (s**1.5 + s) <= size])
    assert_optimal(fs.solve(problem, D.X, D.r, tol=1e-8), optimum)
    assert fs.verify(problem, D.X, D.r).ok
    (tmp_path / "problem.toml").write_text(problem.to_toml(), "utf-8")
    assert fs.Problem.from_file(tmp_path / "problem.toml") == problem


def test_a_power_of_a_sum_of_norms_can_be_bounded():
    (f, t), g = affine(), fs.Function(fs.RBF(1.0))
    loss, size = fs.Squared()(t + g(X), y), fs.norm(f) + 2 * fs.norm(g)
    plain = fs.solve(fs.minimize(loss, [size <= 3]), D.X, D.r, tol=1e-8)
    squared = fs.solve(fs.minimize(loss, [size**2 <= 9]), D.X, D.r, tol=1e-8)
    assert_optimal(squared, plain.certificate.primal)


def test_a_steep_term_at_its_bound_verifies():
    f, t = affine()
    held = 2 * fs.Radial("s**2 + s", 3.0)(f) <= 30
    assert fs.verify(fs.minimize(fs.Squared()(t, y), [held]), D.X, D.r).ok


def test_the_norms_of_rows_add_up_and_are_weighted_by_data():
    (f, t), s = affine(outputs=3), np.linspace(0.5, 2, 40)
    each = fs.norm(y - t, axis=1) + fs.norm(t, 3, axis=1) / 4 + t[:, 0] / 3
    problem = fs.minimize(fs.Data("s") * each + fs.L2(1.0)(f), decision=t)
    w, t = Naive(D.X).function(0.3, 3)
    t = t + np.ones((40, 1)) @ cp.Variable((1, 3))
    each = cp.norm(D.R - t, axis=1) + Naive(D.X).rows(t, 3) / 4 + t[:, 0] / 3
    model = fs.solve(problem, D.X, D.R, data={"s": s}, tol=1e-8)
    assert_optimal(model, least(s @ each + cp.sum_squares(w) / 2))
    assert fs.verify(problem, D.X, D.R, data={"s": s}).ok


@pytest.mark.parametrize("of", [abs, lambda e: e], ids=["absolute", "signed"])
def test_the_largest_entries_of_an_expression_are_summed(of):
    f, t = affine()
    objective = fs.L2(1.0)(f) + fs.Squared()(t, y) + fs.sum_largest(of(y - t), 4)
    w, values = Naive(D.X).function(0.3)
    e = D.r - values - cp.Variable()
    worst = cp.sum_largest(cp.abs(e) if of is abs else e, 4)
    optimum = least(cp.sum_squares(w) / 2 + cp.sum_squares(e) / 2 + worst)
    assert_optimal(fs.solve(fs.minimize(objective), D.X, D.r, tol=1e-8), optimum)


def test_a_term_can_be_used_twice():
    f, t = affine()
    worst = fs.sum_largest(fs.Squared()(t, y), 5)
    twice = fs.minimize(fs.L2(1.0)(f) + worst + worst, [worst <= 100])
    once = fs.solve(fs.minimize(fs.L2(1.0)(f) + 2 * worst), D.X, D.r, tol=1e-8)
    assert_optimal(fs.solve(twice, D.X, D.r, tol=1e-8), once.certificate.primal)


def test_a_strong_norm_or_a_slack_bound_has_a_finite_gap():
    f, t = affine()
    strong = fs.minimize(100 * fs.norm(f) + fs.Squared()(t, y))
    assert_optimal(fs.solve(strong, D.X, D.r), 20 * D.r.var())
    slack = fs.minimize(fs.Hinge()(t, y) + 1, [fs.norm(f) <= 1000])
    assert_optimal(fs.solve(slack, D.X, D.y, tol=1e-8), 1.0)


class LargestEntry(fs.ConvexFunction):
    """max(0, max_j t_j), whose conjugate is zero on {v ≥ 0, Σv ≤ 1}."""

    def value(self, t):
        return t.max(axis=1).clip(0)

    def conjugate(self, v):
        return np.zeros(len(v))

    def project(self, v):
        sums = np.cumsum(-np.sort(-v), axis=1)
        cut = ((sums - 1) / np.arange(1, v.shape[1] + 1)).max(axis=1, keepdims=True)
        return np.maximum(v - cut.clip(0), 0)

    def prox(self, t, step):
        return t - step * self.project(t / step)

    def cvxpy(self, t):
        return cp.pos(cp.max(t, axis=1))


def test_a_users_function_is_trained_bounded_and_verified():
    (f, t), (w, values) = affine(outputs=3), Naive(D.X).function(0.3, 3)
    objective = fs.L2(1.0)(f) + LargestEntry()(y - t)
    problem = fs.minimize(objective, [LargestEntry()(t - y) <= 30])
    errors = D.R - values - np.ones((40, 1)) @ cp.Variable((1, 3))
    under, over = (cp.sum(cp.pos(cp.max(e, axis=1))) for e in (errors, -errors))
    optimum = least(cp.sum_squares(w) / 2 + under, [over <= 30])
    assert_optimal(fs.solve(problem, D.X, D.R, tol=1e-7), optimum)
    assert fs.verify(fs.minimize(objective + fs.L2(1.0)(t)), D.X[:20], D.R[:20]).ok


def test_a_wrong_conjugate_of_a_users_function_is_refused():
    class Wrong(LargestEntry):
        def conjugate(self, v):
            return v.sum(axis=1)

    f, t = affine(outputs=3)
    with pytest.raises(ValueError, match="do not fit together"):
        fs.solve(fs.minimize(fs.L2(1.0)(f) + Wrong()(y - t)), D.X, D.R)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda f, t: fs.norm(t, 0.5), "p >= 1"),
        (lambda f, t: fs.norm(f) ** 0.5, "power >= 1"),
        (lambda f, t: fs.Hinge()(t, y) ** 2, "only norms"),
        (lambda f, t: fs.norm(f) >= 1, "bounded from above"),
        (lambda f, t: fs.norm(f) == 1, "bounded from above"),
        (lambda f, t: fs.norm(f) <= fs.norm(t), "bounded from above"),
        (lambda f, t: t <= fs.norm(t, axis=1), "bounded from above"),
        (lambda f, t: -fs.norm(t, axis=1), "negative multiple"),
        (lambda f, t: 1 - fs.norm(f), "negative multiple"),
        (lambda f, t: fs.norm(f) * fs.norm(t), "product"),
        (lambda f, t: fs.Hinge()(fs.norm(t, axis=1)), "falls"),
        (lambda f, t: fs.Squared()(fs.norm(t, axis=1), 2.0), "falls"),
        (lambda f, t: fs.mean(fs.norm(t, axis=1)[0:2]), "not affine"),
    ],
)
def test_what_is_not_convex_is_refused_where_it_is_written(write, words):
    with pytest.raises(fs.NotConvexError, match=words):
        write(*affine())


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda f, t: (fs.sum_largest(fs.Hinge()(t, y), 41), []), "of only 40"),
        (lambda f, t: (fs.sum_largest(fs.norm(t), 2), []), "one number"),
        (lambda f, t: (fs.norm(f, 1), []), "only its Hilbert norm"),
        (lambda f, t: (fs.norm(t, "nuc"), []), "needs a matrix"),
        (lambda f, t: (fs.norm(t, axis=1), []), "needs a matrix"),
        (lambda f, t: (fs.Squared()(fs.norm(t[:, None], axis=1), y), []), "falls"),
        (lambda f, t: (0, [fs.Hinge()(t, y) <= t]), "one number"),
        (lambda f, t: (0, [fs.HardMargin()(t, y) <= 1]), "infinite somewhere"),
        (lambda f, t: (0, [fs.norm(t) <= -1]), "infeasible"),
        (lambda f, t: (0, [fs.Hinge()(t, y) <= -1]), "infeasible"),
        (lambda f, t: (0, [fs.Squared()(t, y) <= 1, t[0] >= 9]), "infeasible"),
        (lambda f, t: (fs.HardMargin()(t, y), [fs.norm(f) <= 0.1]), "infeasible"),
    ],
)
def test_what_does_not_fit_the_data_is_refused(write, words):
    f, t = affine()
    with pytest.raises((ValueError, TypeError), match=words):
        objective, held = write(f, t)
        fs.solve(fs.minimize(fs.L2(1.0)(f) + objective, held), D.X, D.y)


@pytest.mark.parametrize("bounds", [2, 3])
def test_several_bounds_are_searched_one_within_the_other(bounds):
    rows, (f, t), group = sample(150), affine(), fs.Data("group")
    held = [
        fs.Hinge()(t, y, weights=1.0 * (group == k)) <= 2.0 + k for k in range(bounds)
    ]
    problem = fs.minimize(fs.L2(5.0)(f) + fs.Hinge()(t, y), held)
    given = problem, rows.X, rows.y
    data = {"group": np.arange(150) % 10}
    model = fs.solve(*given, data=data, tol=1e-7)
    assert model.status == "optimal" and model.solver == "smo"
    exact = fs.solve(*given, data=data, solver="cvxpy").certificate.primal
    assert model.certificate.primal == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("share", [0.5, 0.9])
@pytest.mark.parametrize("loss", [fs.Logistic(), fs.Loss("exp(-y*t)")], ids=repr)
def test_the_largest_curved_losses_are_searched_for_their_threshold(loss, share):
    given = fs.problems.cvar(KERNEL, share, 0.1, loss), D.X, D.y
    model = fs.solve(*given, tol=1e-7)
    assert model.status == "optimal" and model.solver == "smo"
    exact = fs.solve(*given, solver="cvxpy").certificate.primal
    assert model.certificate.primal == pytest.approx(exact, rel=1e-5)
