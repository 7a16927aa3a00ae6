import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from legendre import conjugate
from scipy.optimize import linprog

import fenchelsvm as fs
from fenchelsvm import problems

KERNEL = fs.RBF(0.5)
AFFINE = fs.Affine(KERNEL)
RNG = np.random.default_rng(5)
X = RNG.normal(size=(40, 2))
TARGETS = np.sin(2 * X[:, 0]) + 0.3 * RNG.normal(size=40)
LABELS = np.where(TARGETS > 0, "up", "down")
THREE = np.array(["a", "b", "c"])[np.digitize(TARGETS, [-0.5, 0.5])]
WEIGHTS = np.r_[0.0, RNG.uniform(0.5, 2, 39)]


class Ordinal(fs.Operator):
    def design(self, y, weights, group):
        rows, cuts = np.divmod(np.arange(2 * len(y)), 2)
        return fs.Design(
            2.0 * (y[rows] > cuts) - 1, weights[rows], rows, -np.eye(2)[cuts]
        )


def rough(problem, y, **options):
    """A fit that is stopped early, so that its gap is far above rounding."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fs.ConvergenceWarning)
        return fs.solve(problem, X, y, WEIGHTS, max_steps=2, **options)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (fs.Hinge(), LABELS),
        (fs.Logistic(), LABELS),
        (fs.Huber(0.3), TARGETS),
        (fs.EpsilonInsensitive(0.2), TARGETS),
    ],
)
def test_each_share_is_the_fenchel_young_term(loss, y):
    model = rough(fs.Problem(fs.L2(0.1), AFFINE, loss), y, solver="smo")
    table = model.kkt()
    assert model.certificate.gap > 1e-4
    assert table.gap.sum() == pytest.approx(model.certificate.gap, rel=1e-9)
    assert np.allclose(table.decision[1:], model.decision_function(X)[1:])
    signed = np.where(y == "up", 1.0, -1.0) if y is LABELS else y
    for i in range(1, len(y), 3):
        t, a = table.decision[i], table.alpha[i]

        def weighted(t, i=i):
            return WEIGHTS[i] * loss(t, signed[i])

        share = weighted(t) + conjugate(weighted, np.array([-a]), 40)[0] + a * t
        assert table.gap[i] == pytest.approx(share, abs=1e-6)


CASES = {
    "no bias": (fs.Problem(fs.L2(0.1), fs.Affine(KERNEL, False)), LABELS),
    "linear": (fs.Problem(fs.L2(0.1)), LABELS),
    "eps by row": (problems.svr(KERNEL, 0.1, np.linspace(0, 0.3, 40)), TARGETS),
    "nu svc": (problems.nu_svc(KERNEL, 0.4), LABELS),
    "nu svr": (problems.nu_svr(KERNEL, 0.4), TARGETS),
    "one class": (problems.one_class(KERNEL, 0.3), None),
    "ball": (problems.svdd(fs.Polynomial(2), 0.3), None),
    "one against one": (problems.svc(KERNEL, 0.1), THREE),
    "softmax": (fs.Problem(fs.L2(0.1), AFFINE, fs.Softmax()), THREE),
    "weston": (fs.Problem(fs.L2(0.1), AFFINE, fs.WestonWatkins()), THREE),
    "ranking": (problems.ranking(KERNEL), TARGETS.round()),
    "ordinal": (fs.Problem(fs.L2(0.1), Ordinal(KERNEL)), THREE),
}


@pytest.mark.parametrize("case", CASES)
def test_the_shares_sum_to_the_gap(case):
    problem, y = CASES[case]
    for model in rough(problem, y), fs.solve(problem, X, y, WEIGHTS):
        table = model.kkt()
        assert len(pd.DataFrame(table)) == len(model.alpha)
        assert (table.gap >= -1e-12).all()
        # A budget that is not spent yet is the regularizer's share.
        unspent = 0.4 * WEIGHTS.sum() - np.abs(model.alpha).sum()
        expected = model.certificate.gap - np.sum(model.rho) * unspent
        # The lower bound comes from other multipliers if these are not feasible.
        is_free = case in ("linear", "softmax") and model.status != "optimal"
        if np.isfinite(expected) and not is_free:
            assert table.gap.sum() == pytest.approx(expected, abs=1e-8)
    used = model.alpha.reshape(len(table), -1).any(axis=1)
    assert ((table.state != "inactive") == used).all()


def test_a_regularizer_on_coordinates_has_a_share_of_its_own():
    model = fs.solve(problems.elastic_net(1.0, 0.5), X, TARGETS)
    table = model.kkt()
    residuals = TARGETS - model.predict(X)
    assert np.allclose(table.gap, (residuals - model.alpha) ** 2 / 2, atol=1e-12)
    assert table.gap.sum() + table.other_gap == pytest.approx(model.certificate.gap)


def test_states_agree_with_the_margins():
    table = fs.solve(problems.svc(KERNEL, 0.1), X, LABELS, WEIGHTS, tol=1e-9).kkt()
    assert table.state[0] == "inactive"
    assert table.y.isna().tolist() == (WEIGHTS == 0).tolist()
    margins = np.where(LABELS == "up", 1, -1) * table.decision
    expected = np.select(
        [margins < 1 - 1e-7, margins < 1 + 1e-7], ["bound", "free"], "inactive"
    )
    assert table.state.tolist() == expected.tolist()
    assert set(expected) == {"bound", "free", "inactive"}
    low, high = table.bias_interval
    assert high - low < 1e-8


def test_without_a_free_support_vector_the_bias_fills_an_interval():
    table = fs.solve(fs.Problem(fs.L2(4.0)), [[-1.0], [1.0]], [-1, 1]).kkt()
    assert table.bias_interval == pytest.approx((-0.5, 0.5))
    assert "optimal biases: [-0.5, 0.5]" in repr(table)
    assert pickle.loads(pickle.dumps(table)).bias_interval == table.bias_interval
    assert "optimal biases" not in repr(table.describe())


def optimal_biases(scores, y, price):
    """The range of b over the minimisers of Σ hinge(s + b + yρ) + price·ρ, by LP."""
    n = len(y)
    A, limits = -np.column_stack([y, np.ones(n), np.eye(n)]), y * scores - 1
    cost = np.r_[0, price or 0, np.ones(n)]
    bounds = [(None, None), (0, None if price else 0), *[(0, None)] * n]
    least = linprog(cost, A, limits, bounds=bounds).fun
    A, limits = np.vstack([A, cost]), np.r_[limits, least + 1e-10]
    return [
        sign * linprog(sign * np.eye(n + 2)[0], A, limits, bounds=bounds).fun
        for sign in (1, -1)
    ]


@pytest.mark.parametrize(("lam", "nu"), [(50.0, None), (50.0, 0.5), (5.0, 0.8)])
def test_the_interval_holds_exactly_the_optimal_biases(lam, nu):
    y = np.where(np.median(TARGETS) < TARGETS, 1.0, -1.0)
    regularizer = fs.L2(lam) + fs.NuBudget(nu) if nu else fs.L2(lam)
    model = fs.solve(fs.Problem(regularizer, AFFINE), X, y, tol=1e-10)
    scores = model.decision_function(X) - model.bias
    expected = optimal_biases(scores, y, nu and nu * len(y))
    assert model.kkt().bias_interval == pytest.approx(expected, abs=1e-6)


def test_the_median_of_an_even_number_of_targets_is_an_interval():
    problem = fs.Problem(loss=fs.Pinball(0.5))
    table = fs.solve(problem, np.zeros((4, 1)), [1.0, 2.0, 5.0, 9.0]).kkt()
    assert table.bias_interval == pytest.approx((2, 5))


def test_each_bias_has_its_interval():
    for case, count in ("one against one", 3), ("ordinal", 2):
        model = fs.solve(CASES[case][0], X, THREE)
        low, high = model.kkt().bias_interval.T
        assert len(low) == count
        assert ((low <= model.bias) & (model.bias <= high)).all()
    for case in "no bias", "softmax", "ranking":
        assert fs.solve(CASES[case][0], X, CASES[case][1]).kkt().bias_interval is None


def test_a_pair_names_its_rows():
    model = fs.solve(problems.ranking(KERNEL), X, TARGETS.round(), WEIGHTS)
    table, scores = model.kkt(), model.decision_function(X)
    assert np.allclose(table.decision, scores[table.above] - scores[table.below])


def test_a_ball_shows_the_decisions_that_it_predicts_by():
    model = fs.solve(problems.enclosing_ball(fs.Linear()), X)
    table = model.kkt()
    assert np.allclose(table.decision, model.decision_function(X))
    assert "y" not in table
