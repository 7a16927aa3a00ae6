"""fs.tune, against cross-validations that are done by hand."""

from itertools import count, product

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, StratifiedKFold

import fenchelsvm as fs
from fenchelsvm.fit.data import Data
from fenchelsvm.problems import ls_svm, nu_svc, one_class, svc, svr
from fenchelsvm.tuning import folds
from fenchelsvm.tuning.splits import splits_of

FOLDS = list(KFold(3).split(np.arange(120)))


def with_loss(loss):
    return fs.Problem(fs.L2(1.0), fs.Affine(fs.RBF()), loss)


def ls_svm_error(X, y, lam, gamma, weights=None):
    """Half the cross-validated squared error, from the LS-SVM's linear system."""
    weights = np.ones(len(y)) if weights is None else weights
    K, errors = np.exp(-gamma * cdist(X, X, "sqeuclidean")), np.empty(len(y))
    for train, held in FOLDS:
        system = np.ones((len(train) + 1,) * 2)
        system[1:, 1:] = K[np.ix_(train, train)] + np.diag(lam / weights[train])
        system[0, 0] = 0
        bias, *coefficients = np.linalg.solve(system, np.append(0, y[train]))
        errors[held] = K[np.ix_(held, train)] @ coefficients + bias - y[held]
    return np.average(errors**2, weights=weights) / 2


def test_it_ends_at_a_minimum_that_no_point_of_a_fine_grid_beats(wave):
    result = fs.tune(ls_svm(), wave.X, wave.real, ["lam", "gamma"], FOLDS, min_gain=0)
    lam, gamma = result.params.values()
    assert result.score == pytest.approx(ls_svm_error(wave.X, wave.real, lam, gamma))
    near = product(lam * np.array([0.9, 1.1]), gamma * np.array([0.9, 1.1]))
    far = product(np.logspace(-4, 1, 8), np.logspace(-2, 1, 8))
    others = [ls_svm_error(wave.X, wave.real, *each) for each in (*near, *far)]
    assert result.score < min(others)


def test_history_and_model_belong_to_the_parameters(wave):
    weights = np.linspace(0.5, 2, 120)
    result = fs.tune(ls_svm(), wave.X, wave.real, cv=FOLDS, sample_weight=weights)
    for trial in result.history:
        expected = ls_svm_error(wave.X, wave.real, **trial.params, weights=weights)
        assert trial.score == pytest.approx(expected, rel=1e-2)
    assert min(result.history, key=lambda trial: trial.score).params == result.params
    problem = ls_svm(fs.RBF(result.params["gamma"]), result.params["lam"])
    alone = fs.solve(problem, wave.X, wave.real, weights)
    assert result.model.problem == problem
    np.testing.assert_allclose(result.model.alpha, alone.alpha, atol=1e-4)


def test_the_units_of_the_data_do_not_matter(wave):
    plain = fs.tune(svr(eps=0.1), wave.X, wave.real, cv=3)
    scaled = fs.tune(svr(eps=1e4), 1e-3 * wave.X + 5, 1e5 * wave.real, cv=3)
    assert scaled.score == pytest.approx(1e10 * plain.score, rel=0.02)


@pytest.mark.parametrize("start", [{"gamma": 1e5}, {"gamma": 1e-9, "lam": 1e4}])
def test_it_leaves_a_flat_start(wave, start):
    result = fs.tune(ls_svm(), wave.X, wave.real, cv=3, start=start)
    constant = wave.real.var() / 2
    assert result.history[0].score > 0.95 * constant
    assert result.score < 0.25 * constant


def test_it_finds_a_kernel_far_narrower_than_the_data():
    X, y = fs.problems.checkerboard(1600, cells=6)
    model = fs.tune(svc(), X[:600], y[:600], cv=3).model
    assert np.mean(model.predict(X[600:]) == y[600:]) > 0.85


def test_it_says_when_nothing_has_a_slope(wave):
    result = fs.tune(svr(eps=100.0), wave.X, wave.real, cv=3)
    assert "flat" in str(result)


@pytest.mark.parametrize("loss", [fs.Hinge(), fs.EpsilonInsensitive(0.1)])
def test_a_kinked_loss_is_tuned_smoothed(wave, loss):
    y = wave.two if loss == fs.Hinge() else wave.real
    declared, smoothed = (
        fs.tune(with_loss(loss), wave.X, y, ["lam"], 3, refit=refit)
        for refit in (None, "smoothed")
    )
    assert declared.params == smoothed.params
    assert declared.model.problem.loss == smoothed.model.problem.loss.loss == loss
    assert "has a kink" in declared.notes[0]


def test_a_parameter_of_the_loss_reaches_the_model(wave):
    """The squared error is least for the expectile that is the mean."""
    problem = with_loss(fs.Expectile(0.95))
    result = fs.tune(problem, wave.X, wave.real, ["tau"], 3, validation=fs.Squared())
    assert result.model.problem.loss == fs.Expectile(result.params["tau"])
    assert result.params["tau"] == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize("problem", [svc(fs.Sigmoid()), with_loss(fs.CrammerSinger())])
def test_a_problem_without_a_gradient_is_tuned_by_plain_fits(wave, problem):
    result = fs.tune(problem, wave.X, wave.two, cv=3)
    assert result.score == min(trial.score for trial in result.history)
    assert result.scores["accuracy"] > 0.75


def test_the_validation_loss_decides(wave):
    options = {"cv": 3, "validation": fs.Expectile(0.9)}
    result = fs.tune(with_loss(fs.Expectile(0.5)), wave.X, wave.real, "tau", **options)
    assert result.params["tau"] > 0.8


def test_class_weights_are_named_by_label_and_reach_the_model(wave):
    result = fs.tune(svc(), wave.X, wave.two, ["class_weight"], 3)
    weights = [result.params["class_weight"][label] for label in wave.two]
    alone = fs.solve(result.model.problem, wave.X, wave.two, weights)
    assert np.ptp(weights) > 0
    assert result.model.certificate.primal == pytest.approx(alone.certificate.primal)


def test_one_gamma_per_feature_switches_off_noise():
    X, y = load_wine(return_X_y=True)
    X, y = X[:, [0, 9, 10, 11, 12]], X[:, 6]  # the flavanoids, from other measures
    rng = np.random.default_rng(0)
    X = np.hstack([(X - X.mean(0)) / X.std(0), rng.normal(size=(len(y), 8))])
    train, test = np.split(rng.permutation(len(y)), [120])
    one, each = (
        fs.tune(ls_svm(), X[train], y[train], ["lam", name], 3)
        for name in ("gamma", "gamma_per_feature")
    )
    gamma = each.params["gamma"]
    assert np.median(gamma[5:]) < 0.02 * gamma[:5].max()
    errors = [np.mean((r.model.predict(X[test]) - y[test]) ** 2) for r in (one, each)]
    assert errors[1] < errors[0]


def test_sparse_input_and_threads_change_nothing(wave):
    options = {"cv": 3, "max_evaluations": 2}
    dense = fs.tune(svc(), wave.X, wave.three, n_jobs=1, **options)
    other = fs.tune(svc(), sparse.csr_array(wave.X), wave.three, n_jobs=2, **options)
    assert other.score == pytest.approx(dense.score, rel=0.01)
    assert (other.status, len(other.history)) == ("max_evaluations", 2)


def test_bounds_hold_and_are_reported(wave):
    result = fs.tune(ls_svm(), wave.X, wave.real, cv=3, bounds={"lam": (5, 50)})
    assert all(5 <= trial.params["lam"] <= 50 for trial in result.history)
    assert result.params["lam"] == pytest.approx(5)
    assert "lam ended at a bound" in str(result)


def test_the_time_limit_keeps_the_best_point(wave, monkeypatch):
    fits = count()  # time runs out in the fourth evaluation of three folds
    monkeypatch.setattr(folds, "monotonic", lambda: 0 if next(fits) < 10 else np.inf)
    start = {"lam": 1.0, "gamma": 3.0}
    result = fs.tune(ls_svm(), wave.X, wave.real, cv=3, start=start, time_limit=1e6)
    assert (result.status, len(result.history)) == ("time_limit", 3)
    assert result.score == min(trial.score for trial in result.history)
    assert result.model.status == "optimal"


def test_a_time_limit_before_any_result_still_gives_a_model(wave):
    result = fs.tune(svc(), wave.X, wave.two, time_limit=1e-9)
    assert (result.status, result.history) == ("time_limit", ())
    assert np.mean(result.model.predict(wave.X) == wave.two) > 0.8


def test_progress_bar(wave, capsys):
    for progress in None, True:
        fs.tune(svc(), wave.X, wave.two, "lam", 2, progress=progress)
        assert ("tuning" in capsys.readouterr().err) == bool(progress)


def splits(X, y, cv, groups=None, weights=None):
    data = Data.checked(svc(), X, y, weights, None)
    found = splits_of(data, y, cv, groups)
    return [(data.rows[each.train], data.rows[each.held]) for each in found]


def test_counted_folds_are_stratified_and_cover_each_row_once(wave):
    y = np.repeat(["common", "rare"], [110, 10])
    found = splits(wave.X, y, 5)
    assert [np.sum(y[held] == "rare") for _, held in found] == [2] * 5
    assert sorted(np.concatenate([held for _, held in found])) == list(range(120))


@pytest.mark.parametrize("cv", [4, GroupKFold(4)])
def test_groups_stay_on_one_side(wave, cv):
    groups = np.arange(120) // 7
    found = splits(wave.X, wave.two, cv, groups)
    assert len(found) == 4
    assert not any(set(groups[train]) & set(groups[held]) for train, held in found)


@pytest.mark.parametrize(
    "cv", [StratifiedKFold(3), PredefinedSplit(np.arange(120) % 3)]
)
def test_a_splitter_gives_its_own_folds_without_the_weightless_rows(wave, cv):
    weights = np.arange(120) % 4
    found = splits(wave.X, wave.two, cv, weights=weights)
    for ours, theirs in zip(found, cv.split(wave.X, wave.two), strict=True):
        np.testing.assert_array_equal(ours[1], theirs[1][weights[theirs[1]] > 0])


@pytest.mark.parametrize("cv", [5, StratifiedKFold(5)])
def test_a_class_smaller_than_the_folds_is_named(wave, cv):
    y = np.append(wave.two[:-3], ["odd"] * 3)
    with pytest.raises(ValueError, match=r"'odd' has only 3 rows.*5 folds.*cv=3"):
        fs.tune(svc(), wave.X, y, cv=cv)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (svc(), {"params": ["D"]}, "no parameter 'D'; these can be tuned: lam, gamma"),
        (svc(fs.Polynomial(3)), {"params": ["degree"]}, "whole number.*grid.*coef0"),
        (svc(fs.Linear()), {"params": ["gamma_per_feature"]}, "no parameter"),
        (svc(), {"params": {"lam": [1, 2]}}, "fenchelsvm.grid"),
        (svc(), {"start": {"eps": 1}}, "'eps', which is not being tuned"),
        (svc(), {"start": {"lam": -1}}, "strictly between"),
        (nu_svc(), {"params": "nu", "bounds": {"nu": (0.5, 0.1)}}, "in order"),
        (svc(), {"validation": fs.HardMargin()}, "is a constraint"),
        (svc(), {"validation": fs.Softmax()}, "cannot judge"),
        (svc(), {"refit": True}, "'declared' or 'smoothed'"),
        (svc(), {"cv": 1}, "at least 2"),
        (svc(), {"cv": [([0, 1], [500])]}, "row numbers below 120"),
        (svc(), {"time_limit": -1}, "time_limit"),
        (svc(), {"class_weight": {"yes": 0}}, "must be positive"),
        (svc(), {"scoring": "f_1"}, "did you mean 'f1'"),
        (one_class(), {}, "no targets"),
    ],
)
def test_refusals_name_the_cause(wave, problem, options, message):
    with pytest.raises(ValueError, match=message):
        fs.tune(problem, wave.X, wave.two, **options)
