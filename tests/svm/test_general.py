"""`Classifier` and `Regressor`, and the parameters inside their problems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm as reference
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import fenchelsvm as fs
from fenchelsvm import problems, svm


def test_a_grid_search_reaches_into_the_problem(real):
    X, y, _ = real("wine")
    inside = {
        "problem__operator__kernel__gamma": [0.01, 1.0],
        "problem__regularizer__lam": [4.0, 0.1],
    }
    ours = GridSearchCV(fs.Classifier(problems.svc()), inside, cv=3).fit(X, y)
    grid = [{"gamma": [gamma], "C": [0.25, 10]} for gamma in (0.01, 1.0)]
    theirs = GridSearchCV(reference.SVC(tol=1e-6), grid, cv=3)
    wanted = theirs.fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(ours.cv_results_["mean_test_score"], wanted)
    assert ours.best_estimator_.problem_.operator.kernel.gamma == 0.01


def test_parts_of_sums_and_whole_parts_are_parameters():
    operator = fs.Affine(fs.Linear())
    problem = fs.Problem(fs.L1(1) + fs.L2(2), operator, fs.Huber(1))
    model = fs.Regressor(problem)
    assert model.get_params()["problem__regularizer__l2__lam"] == 2
    model.set_params(
        problem__regularizer__l1__lam=3,
        problem__loss__tau=0.9,
        problem__loss=fs.Pinball(0.5),
    )
    assert model.problem == fs.Problem(fs.L1(3) + fs.L2(2), operator, fs.Pinball(0.9))
    with pytest.raises(ValueError, match="Invalid parameter 'taux'"):
        model.set_params(problem__loss__taux=0.1)


def test_regressor_is_kernel_ridge_under_the_squared_loss(real):
    X, y, new = real("diabetes")
    problem = fs.Problem(fs.L2(0.7), fs.Affine(fs.RBF(0.1), bias=False), fs.Squared())
    wanted = KernelRidge(alpha=0.7, kernel="rbf", gamma=0.1).fit(X, y).predict(new)
    assert_allclose(fs.Regressor(problem).fit(X, y).predict(new), wanted, atol=1e-5)


def test_probabilities_come_with_the_loss(real):
    X, y, new = real("breast_cancer")
    problem = fs.Problem(fs.L2(1), fs.Affine(fs.Linear()), fs.Logistic())
    wanted = LogisticRegression(tol=1e-10).fit(X, y).predict_proba(new)
    model = fs.Classifier(problem).fit(X, np.array(["a", "b"])[y])
    assert_allclose(model.predict_proba(new), wanted, atol=1e-4)
    assert not hasattr(fs.Classifier(problems.svc()), "predict_proba")


def test_the_wrong_kind_of_loss_is_refused(clouds):
    with pytest.raises(ValueError, match=r"use fenchelsvm\.Regressor"):
        fs.Classifier(problems.svr()).fit(*clouds())


@pytest.mark.parametrize("kind", [svm.SVC, svm.SVR, svm.LinearSVC])
def test_a_drop_in_shows_the_problem_that_it_solved(kind, clouds, scores):
    X, y = clouds()
    fitted = kind(C=3, tol=1e-9).fit(X, y)
    model = fs.solve(fitted.problem_, X, y, tol=1e-9)
    assert_allclose(model.decision_function(X), scores(fitted, X), atol=1e-6)
    assert fitted.certificate_.primal == pytest.approx(model.certificate.primal)
