"""The history, the callback and the progress bar."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import fenchelsvm as fs
from fenchelsvm import problems
from fenchelsvm.solvers import SMO, Gradient

COLUMNS = ["step", "seconds", "violation", "primal", "dual", "active"]
X, Y = problems.checkerboard(120)
SMOOTH = fs.Problem(fs.L2(0.1), fs.Affine(fs.RBF(30)), fs.SquaredHinge())
CASES = {
    "smo": partial(fs.solve, SMOOTH, *problems.checkerboard(2000), solver="smo"),
    "textbook": partial(fs.solve, SMOOTH, X, Y, solver=SMO("mvp")),
    "newton": partial(fs.solve, SMOOTH, X, Y, solver="newton"),
    "smo+newton": partial(fs.solve, SMOOTH, X, Y, solver="smo+newton"),
    "gradient": partial(
        fs.solve, SMOOTH.replace(regularizer=fs.L2(3.0)), X, Y, solver=Gradient()
    ),
    "linear": partial(fs.solve, problems.svc(fs.Linear(), 0.1), X, X[:, 0] > 0.4),
    "l1": partial(fs.solve, fs.Problem(fs.L1(0.1), loss=fs.Logistic()), X, Y),
}
every_case = pytest.mark.parametrize("fit", CASES.values(), ids=CASES)


@every_case
def test_a_plain_fit_records_its_final_step(fit):
    model = fit()
    (row,) = pd.DataFrame(model.history).itertuples(index=False)
    assert list(row._fields) == COLUMNS and row.step > 0
    for name in "violation", "primal", "dual":
        assert getattr(row, name) == getattr(model.certificate, name)


@every_case
def test_every_row_of_a_history_brackets_the_optimum(fit):
    model = fit(history=True)
    table, optimum = pd.DataFrame(model.history), model.certificate
    assert len(table) > 1 and table.primal.iloc[-1] == optimum.primal
    assert (np.diff(table.step) > 0).all() and (np.diff(table.seconds) >= 0).all()
    assert (table.primal >= optimum.dual - 1e-9).all()
    assert (table.dual <= optimum.primal + 1e-9).all()


@pytest.mark.parametrize("name", ["textbook", "gradient", "newton"])
def test_watching_does_not_change_the_steps(name):
    plain, watched = CASES[name](), CASES[name](history=True)
    assert plain.history["step"][-1] == watched.history["step"][-1]
    np.testing.assert_allclose(plain.alpha, watched.alpha, atol=1e-12)


def test_a_long_history_is_thinned_and_keeps_both_ends():
    problem = problems.svc(fs.RBF(3), 1e-5)
    with pytest.warns(fs.ConvergenceWarning, match="limit on steps"):
        model = fs.solve(problem, X, Y, solver=SMO("mvp"), history=True, max_steps=2500)
    steps = model.history["step"]
    assert 400 < len(steps) <= 1000 and (steps[0], steps[-1]) == (0, 2500)
    assert np.diff(steps).max() < 30
    assert (np.diff(model.history["dual"]) > 0).all()


@every_case
def test_a_callback_stops_a_fit_at_the_point_that_it_saw(fit):
    seen = []

    def stop_after_one(step):
        seen.append(step)
        return step.step > 0

    with pytest.warns(fs.ConvergenceWarning, match="callback stopped"):
        model = fit(callback=stop_after_one, tol=1e-12)
    assert model.status == "stopped"
    assert model.history["step"][-1] == seen[-1].step
    assert model.certificate.dual >= seen[-1].dual - 1e-4 * model.certificate.gap


def test_steps_that_a_callback_keeps_remember_their_own_values():
    seen = []
    CASES["textbook"](callback=seen.append, tol=0.1)
    history = CASES["textbook"](history=True, tol=0.1).history[:-1]
    np.testing.assert_allclose([s.dual for s in seen[: len(history)]], history["dual"])


def test_a_callback_stops_all_pairs_of_classes():
    calls = []
    with pytest.warns(fs.ConvergenceWarning, match="callback stopped"):
        fs.solve(
            SMOOTH, X, (4 * X[:, 0]).astype(int), callback=lambda s: [calls.append(s)]
        )
    assert len(calls) == 1


def test_an_error_in_a_callback_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        CASES["smo"](callback=lambda step: 1 / 0)
    with pytest.raises(TypeError, match="callback must be a function"):
        CASES["smo"](callback=True)


@every_case
def test_a_time_limit_ends_a_fit_with_a_valid_certificate(fit):
    with pytest.warns(fs.ConvergenceWarning, match="time limit"):
        model = fit(time_limit=1e-9)
    assert model.certificate.dual <= fit().certificate.dual <= model.certificate.primal


def test_the_bar_appears_only_on_request_off_a_terminal(capsys):
    CASES["smo"]()
    assert "fitting" not in capsys.readouterr().err
    fs.path(SMOOTH, X, Y, [1, 0.1], progress=True)
    assert "fitting" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::fenchelsvm.ConvergenceWarning")
@pytest.mark.parametrize("steps", [1, 2, 3, 5])
def test_a_linear_fit_that_is_cut_short_is_no_worse_than_zero(steps):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 60))
    y = np.where(X @ random.normal(size=60) > 15, 1, -1)
    problem = fs.Problem(fs.L1(1.0), fs.Affine(fs.Linear()), fs.Hinge())
    model = fs.solve(problem, X, y, max_steps=steps)
    losses = np.maximum(1 - y * model.decision_function(X), 0)
    objective = np.abs(model.w).sum() + losses.sum()
    assert model.certificate.primal == pytest.approx(objective, 1e-9)
    assert objective <= len(y) * (1 + 1e-9)
