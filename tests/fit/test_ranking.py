"""Linear ranking by order statistics, against the list of all pairs."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse

import fenchelsvm as fs
from fenchelsvm.solvers.registry import find

pytestmark = pytest.mark.filterwarnings("error::fenchelsvm.errors.ConvergenceWarning")


class Listing:
    """As a plug-in, the linear solver gets a term for each pair."""

    name, declines, solve = "listing", find("linear").declines, find("linear").solve


LISTING = Listing()


def ranked(rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    return X, X @ [1, -2, 0, 0.5] + random.normal(size=rows), random


def ranking(loss, lam=3.0):
    return fs.Problem(fs.L2(lam), fs.Pairwise(fs.Linear()), loss)


@pytest.mark.parametrize(
    "loss",
    [
        fs.Hinge(),
        fs.SquaredHinge(),
        fs.Hinge().smoothed(0.5, "quadratic"),
        fs.Squared(),
        fs.Pinball(0.7),
        fs.EpsilonInsensitive(0.2),
        fs.Logistic(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_it_is_the_fit_on_the_differences(loss, layout):
    X, y, random = ranked(420)
    y, group = y.round(), random.choice(["a", "b"], len(y))
    X[group == "a"] += 50
    weights = random.integers(0, 30, len(y)) / 10
    model = fs.solve(ranking(loss), layout(X), y, weights, group, tol=1e-8)
    listed = fs.solve(ranking(loss), X, y, weights, group, tol=1e-8, solver=LISTING)
    assert "are many" in model.reason and "are many" not in listed.reason
    assert model.certificate.dual <= listed.certificate.primal
    assert listed.certificate.dual <= model.certificate.primal
    np.testing.assert_allclose(model.w, listed.w, atol=1e-6)
    table = model.kkt()
    differences = X[table["above"]] - X[table["below"]]
    np.testing.assert_allclose(table["decision"], differences @ model.w, atol=1e-9)
    np.testing.assert_allclose(model.alpha @ differences, 3 * model.w, atol=0.01)


@pytest.mark.parametrize(
    "loss", [fs.Hinge(), fs.SquaredHinge(), fs.Logistic()], ids=repr
)
@pytest.mark.parametrize(
    "penalty",
    [
        fs.L1(200.0),
        fs.L1(1e9),
        fs.L1(200.0) + fs.L2(30.0),
        fs.GroupLasso(300.0, [[3, 0], [2], [1]]),
        fs.Box(-0.3, 0.4),
        fs.Box(lower=0.1) + fs.L2(1.0),
    ],
    ids=repr,
)
def test_penalties_need_no_list(loss, penalty):
    X, y, random = ranked(260)
    weights = random.integers(1, 30, len(y)) / 10
    problem = fs.Problem(penalty, fs.Pairwise(fs.Linear()), loss)
    model = fs.solve(problem, X, y, weights, tol=1e-8)
    listed = fs.solve(problem, X, y, weights, tol=1e-8, solver=LISTING)
    assert "are many" in model.reason
    assert model.certificate.dual <= listed.certificate.primal
    assert listed.certificate.dual <= model.certificate.primal
    np.testing.assert_allclose(model.w, listed.w, atol=1e-6)
    np.testing.assert_array_equal(model.w == 0, listed.w == 0)
    assert abs(model.kkt()["gap"].sum()) < 1e-6 * model.certificate.primal


def test_a_curved_loss_is_summed_over_all_pairs():
    X, y, random = ranked(900)
    y, group = y.round(), random.integers(0, 2, len(y))
    c = random.uniform(0.5, 2, len(y))
    model = fs.solve(ranking(fs.Logistic()), X, y, c, group, tol=1e-9)
    t, weights = X @ model.w, np.outer(c, c) * (y[:, None] > y)
    weights *= group[:, None] == group
    value = (weights * np.logaddexp(0, t - t[:, None])).sum() + 1.5 * model.w @ model.w
    alpha = weights / (1 + np.exp(t[:, None] - t))
    assert model.certificate.primal == pytest.approx(value, rel=1e-11)
    pull = (alpha.sum(axis=1) - alpha.sum(axis=0)) @ X
    np.testing.assert_allclose(pull, 3 * model.w, atol=1e-4)


def test_a_path_of_many_pairs_begins_where_w_leaves_zero():
    X, y, _ = ranked(1500)
    problem = fs.Problem(fs.L1(1.0), fs.Pairwise(fs.Linear()), fs.SquaredHinge())
    models = fs.path(problem, X, y, n_lams=4)
    pull = np.sign(y[:, None] - y).sum(axis=1) @ X
    assert models[0].problem.regularizer.lam == pytest.approx(abs(pull).max(), rel=0.01)
    assert not models[0].w.any() and models[1].w.any()


def test_one_query_may_have_more_pairs_than_a_list_could_hold(tmp_path):
    X, y, _ = ranked(20_000)
    model = fs.solve(ranking(fs.Hinge()), X, y, tol=1e-4)
    assert model.status == "optimal" and model.alpha is None
    np.testing.assert_allclose(model.w / model.w[0], [1, -2, 0, 0.5], atol=0.05)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(fs.load(tmp_path / "model").w, model.w)
    again = fs.solve(ranking(fs.Hinge()), X, y, tol=1e-4, warm_start=model)
    assert again.certificate.dual <= model.certificate.primal


def test_the_conditions_of_many_pairs_need_the_rows_again():
    X, y, _ = ranked(1450)
    model = fs.solve(ranking(fs.Squared()), X, y)
    with pytest.raises(ValueError, match="pass them"):
        model.kkt()
    assert len(model.kkt(X, y)) == 1450 * 1449 // 2
    assert len(fs.solve(model.problem, X, y, solver="linear").alpha) == 1450 * 1449 // 2


def test_a_checkpoint_and_a_named_solver_need_no_list(tmp_path):
    X, y, _ = ranked(7000)
    fit = partial(fs.solve, ranking(fs.SquaredHinge()), X, y, solver="linear")
    whole = fit()
    with pytest.warns(fs.ConvergenceWarning, match="limit on steps"):
        fit(max_steps=3, checkpoint=tmp_path / "state")
    resumed = fit(checkpoint=tmp_path / "state")
    assert resumed.history["step"][-1] == whole.history["step"][-1] - 3
    np.testing.assert_allclose(resumed.w, whole.w, rtol=1e-6)


def test_tuning_needs_no_list_and_scores_as_the_held_out_pairs_do():
    X, y, random = ranked(9000)
    X = np.column_stack([X, random.normal(size=(len(y), 3))])
    folds = [(np.arange(8000), np.arange(8000, 9000))]
    problem = ranking(fs.SquaredHinge())
    tuned = fs.tune(problem, X, y, cv=folds, scoring="accuracy", max_evaluations=6)
    grid = fs.grid(problem, X, y, {"lam": [tuned.params["lam"]]}, cv=folds)
    t = fs.solve(tuned.model.problem, X[:8000], y[:8000]).decision_function(X[8000:])
    right = (t[:, None] > t)[y[8000:, None] > y[8000:]].mean()
    assert tuned.score == pytest.approx(right, abs=0.005)
    assert grid.score == pytest.approx(right, abs=0.005)


def test_limits_and_history_work_on_the_way():
    X, y, _ = ranked(300)
    best = fs.solve(ranking(fs.Hinge()), X, y, history=True)
    assert (best.history["dual"] <= best.certificate.primal).all()
    assert (best.history["primal"] >= best.certificate.dual).all()
    with pytest.warns(fs.ConvergenceWarning, match="limit on steps"):
        short = fs.solve(ranking(fs.Hinge()), X, y, max_steps=2)
    assert short.history["step"][-1] == 2 < len(best.history)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [20, 400])
def test_tuning_leaves_out_the_folds_without_pairs(size):
    X, y, _ = ranked(3 * size)
    group = np.arange(len(y)) // size
    folds = [(group != k, group == k) for k in range(3)]
    tune = partial(fs.tune, ranking(fs.SquaredHinge()), X, group=group)
    found, clean = (tune(y * (group > 0), cv=cv) for cv in (folds, folds[1:]))
    assert (found.score, found.params) == (clean.score, clean.params)
    with pytest.raises(ValueError, match="no fold has two rows"):
        tune(y * (group > 1))
