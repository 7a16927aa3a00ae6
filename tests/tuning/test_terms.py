"""Searches and estimators on sums of terms, and on several targets."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict

import fenchelsvm as fs

X, y = fs.Data("X"), fs.Data("y")
FOLDS = KFold(3)


def with_offsets():
    f = fs.Function(fs.RBF(0.5), name="f")
    t = f(X) + fs.Variable(2)[fs.Data("site")]
    return fs.minimize(fs.L2(1.0)(f) + fs.Squared()(t, y))


def by_hand(problem, rows, target, site=None):
    """The held-out predictions of separate fits."""
    found = []
    for train, held in FOLDS.split(rows):
        old, new = ({} if site is None else {"site": site[k]} for k in (train, held))
        model = fs.solve(problem, rows[train], target[train], data=old)
        found.append(model.predict(rows[held], new))
    return np.concatenate(found)


@pytest.mark.parametrize("params", [{"f__lam": [0.3, 3]}, ["f__gamma", "C"]])
def test_data_follow_their_rows(wave, params):
    site = np.random.default_rng(0).integers(2, size=120)
    target, given = wave.real + 5 * site, {"data": {"site": site}}
    search = fs.grid if isinstance(params, dict) else fs.tune
    result = search(with_offsets(), wave.X, target, params, FOLDS, **given)
    errors = by_hand(result.model.problem, wave.X, target, site) - target
    assert result.score == pytest.approx(np.mean(errors**2) / 2, rel=0.02)
    assert result.scores["r2"] > 0.95
    assert result.model.predict_interval(wave.X, **given).shape == (120, 2)


def test_several_quantiles_are_judged_by_their_own_losses(wave):
    f, taus = fs.Function(fs.RBF(), outputs=2), (0.2, 0.9)
    t = f(X) + fs.Variable(2)
    losses = sum(fs.Pinball(tau)(t[:, k], y) for k, tau in enumerate(taus))
    problem = fs.minimize(fs.L2()(f) + losses, [t[:, 0] <= t[:, 1]], decision=t)
    result = fs.grid(problem, wave.X, wave.real, {"lam": [0.3]}, FOLDS, fold_tol=1e-6)
    found = by_hand(result.model.problem, wave.X, wave.real).T
    want = [mean_pinball_loss(wave.real, found[k], alpha=taus[k]) for k in range(2)]
    assert result.score == pytest.approx(np.mean(want), rel=1e-3)
    assert not result.model.has_intervals


def test_numbers_go_by_name_and_whole_ones_stay_whole(wave):
    f = fs.Function(fs.RBF())
    smooth = 0.1 * fs.L2(1.0)(fs.edges(X, 4) @ f(X))
    problem = fs.minimize(fs.L2()(f) + fs.Hinge()(f(X) + fs.Variable(), y) + smooth)
    result = fs.tune(problem, wave.X, wave.three, ["weight", "neighbours"], 2)
    assert {type(trial.params["neighbours"]) for trial in result.history} == {int}
    assert result.params["weight"] != 0.1
    assert result.model.predict_proba(wave.X).shape == (120, 3)
    with pytest.raises(ValueError, match=r"no parameter 'k'.*neighbours, weight"):
        fs.tune(problem, wave.X, wave.two, ["k"])


def test_columns_of_a_frame_carry_data_through_scikit_learn(wave):
    site = np.random.default_rng(0).integers(2, size=120)
    frame = pd.DataFrame(wave.X, columns=list("abc")).assign(place=site)
    target, columns = wave.real + 5 * site, {"site": "place"}
    estimator = fs.Regressor(with_offsets(), data_columns=columns)
    found = cross_val_predict(estimator, frame, target, cv=FOLDS)
    want = by_hand(with_offsets(), wave.X, target, site)
    np.testing.assert_allclose(found, want, atol=1e-4)
    search = GridSearchCV(estimator, {"problem__f__gamma": [100, 0.2]}, cv=2)
    assert search.fit(frame, target).best_estimator_.problem_.kernels == (fs.RBF(0.2),)
    tuned = clone(fs.TunedRegressor(with_offsets(), cv=2, data_columns=columns))
    assert tuned.fit(frame, target).score(frame, target) > 0.95


def test_several_targets(wave):
    Y = np.column_stack([wave.real, 100 * wave.X[:, 2]])
    problem = fs.Problem(fs.L2(), fs.Affine(fs.RBF(0.2), bias=False), fs.Squared())
    result = fs.grid(problem, wave.X, Y, {"lam": [0.1]}, FOLDS, fold_tol=1e-8)
    peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.2)
    errors = cross_val_predict(peer, wave.X, Y, cv=FOLDS) - Y
    assert result.score == pytest.approx(np.mean(errors**2) / 2, rel=1e-5)
    widths = np.diff(result.model.predict_interval(wave.X[:1]))[0, :, 0] / 2
    np.testing.assert_allclose((np.abs(errors) <= widths).mean(axis=0), 0.9, atol=0.02)
    Y /= [1, 100]
    assert fs.TunedRegressor(cv=2).fit(wave.X, Y).score(wave.X, Y) > 0.8


def test_an_operator_with_a_value_for_each_row(wave):
    class Sites(fs.Operator):
        site: tuple[int, ...]

        def design(self, y, weights, group):
            return fs.Design(y, weights, E=np.eye(2)[list(self.site)])

    site = np.random.default_rng(0).integers(2, size=120)
    target = wave.real + 5 * site
    problem = fs.Problem(fs.L2(), Sites(fs.RBF(0.5), tuple(site)), fs.Squared())
    result = fs.grid(problem, wave.X, target, {"lam": [1, 1e3]}, FOLDS, fold_tol=1e-7)
    errors = by_hand(with_offsets(), wave.X, target, site) - target
    assert result.score == pytest.approx(np.mean(errors**2) / 2, rel=1e-4)
    tuned = fs.tune(problem, wave.X, target, cv=FOLDS)
    assert tuned.score <= result.score
