import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import lasso_path
from small_data import sample

import fenchelsvm as fs
from fenchelsvm import problems

pytestmark = pytest.mark.filterwarnings("error::fenchelsvm.errors.ConvergenceWarning")

RBF, LINEAR = fs.Affine(fs.RBF(0.5)), fs.Affine(fs.Linear())
LAMS = [0.3, 5.0, 0.02, 1.0, 0.3, 0.29, 2.0]
FAMILIES = {
    "hinge": ("binary", lambda lam: problems.svc(RBF.kernel, lam)),
    "linear hinge": ("binary", lambda lam: problems.svc(fs.Linear(), lam)),
    "tube": ("real", lambda lam: problems.svr(RBF.kernel, lam, 0.1)),
    "logistic": ("binary", lambda lam: problems.kernel_logistic(RBF.kernel, lam)),
    "lasso": ("real", problems.lasso),
    "nu": ("real", lambda lam: problems.nu_svr(RBF.kernel, 0.6, lam)),
    "budget that falls slack": (
        "binary",
        lambda lam: fs.Problem(fs.L2(lam) + fs.NuBudget(0.6), RBF, fs.Hinge()),
    ),
    "one against one": ("classes", lambda lam: problems.svc(RBF.kernel, lam)),
    "softmax": ("classes", lambda lam: fs.Problem(fs.L2(lam), RBF, fs.Softmax())),
    "ranking": ("classes", lambda lam: problems.ranking(RBF.kernel, lam)),
    "radial": (
        "real",
        lambda lam: fs.Problem(fs.Radial("s**2/2", lam), RBF, fs.Squared()),
    ),
    "subspace": (
        "real",
        lambda lam: fs.Problem(fs.L2(lam) + fs.Subspace(8), RBF, fs.Huber(0.5)),
    ),
    "group lasso": (
        "real",
        lambda lam: fs.Problem(
            fs.GroupLasso(lam, [[0, 1], [2, 3]]), LINEAR, fs.Squared()
        ),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_model_equals_a_cold_fit(name):
    kind, at = FAMILIES[name]
    X, y, weights = sample(kind)
    weights[3] = 0.0
    models = fs.path(at(7.0), X, y, LAMS, weights, tol=1e-9)
    for lam, model in zip(LAMS, models, strict=True):
        cold = fs.solve(at(lam), X, y, weights, tol=1e-9)
        assert model.problem == at(lam) and model.status == "optimal"
        assert model.certificate.primal == pytest.approx(cold.certificate.primal)
        np.testing.assert_allclose(
            model.decision_function(X), cold.decision_function(X), atol=1e-4
        )


@pytest.mark.parametrize(
    "solver", ["newton", "gradient", "cvxpy", fs.solvers.SMO("mdp")]
)
def test_any_solver_follows_a_path(solver):
    X, y, _ = sample("binary")
    problem = fs.Problem(fs.L2(), RBF, fs.SquaredHinge())
    last = fs.path(problem, X, y, [4, 2, 1], solver=solver)[-1]
    np.testing.assert_allclose(last.alpha, fs.solve(problem, X, y).alpha, atol=1e-4)


def test_the_lasso_path_is_that_of_scikit_learn():
    X, y, _ = sample("real", rows=40, features=250)
    lams, expected, _ = lasso_path(X, y, alphas=np.geomspace(1, 0.05, 10), tol=1e-12)
    problem = fs.Problem(fs.L1(), fs.Affine(fs.Linear(), bias=False), fs.Squared())
    w = np.transpose([m.w for m in fs.path(problem, X, y, lams * len(y), tol=1e-9)])
    np.testing.assert_allclose(w, expected, atol=1e-6)
    np.testing.assert_array_equal(w != 0, expected != 0)


def test_extrapolation_is_exact_while_the_free_set_stays():
    X, y, _ = sample("binary")
    lams = 1 - 1e-4 * np.arange(4)
    models = fs.path(problems.svc(RBF.kernel), X, y, lams, solver="smo", tol=1e-8)
    cold, warm, *extrapolated = (model.history["step"][-1] for model in models)
    assert cold > warm > 4 * max(extrapolated)


@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_the_carried_product_does_not_drift(tol):
    X, y = problems.checkerboard(700)
    K = np.exp(-30 * np.square(X[:, None] - X).sum(axis=2))
    # Columns that change no distance, but make checks in float32 pay:
    X = np.c_[X, 1e-10 * np.random.default_rng(0).normal(size=(700, 3000))]
    lams = np.geomspace(3, 1e-4, 30)
    models = fs.path(problems.svc(fs.RBF(30)), X, y, lams, tol=tol)
    for lam, model in zip(lams, models, strict=True):
        biases, size = y - K @ model.alpha / lam, y * model.alpha
        rises = np.where(y > 0, size < 1, size > 0)
        falls = np.where(y > 0, size > 0, size < 1)
        violation = max(biases[rises].max() - biases[falls].min(), 0)
        assert violation == pytest.approx(model.certificate.violation, abs=1e-10)


def test_param_chooses_among_several_lams():
    X, y, _ = sample("real")
    with pytest.raises(ValueError, match=r"ambiguous.*'l1__lam', 'l2__lam'"):
        fs.path(problems.elastic_net(), X, y, [1, 2])
    for param, at in ("l1__lam", (0.5, 3)), ("l2__lam", (2, 0.5)):
        *_, last = fs.path(problems.elastic_net(2, 3), X, y, [8, 4, 0.5], param=param)
        cold = fs.solve(problems.elastic_net(*at), X, y)
        assert last.problem == cold.problem
        np.testing.assert_allclose(last.w, cold.w, atol=1e-5)


def test_lams_multiply_the_weights_of_a_weighted_l1():
    X, y, _ = sample("real")
    problem = fs.Problem(fs.L1([1, 2, 3, 4]), LINEAR, fs.Squared())
    assert fs.path(problem, X, y, [0.5])[0].problem.regularizer.lam == (0.5, 1, 1.5, 2)


@pytest.mark.parametrize("lams", [[], 0.1, "1", [1, 0], [np.nan], [np.inf], [[1, 2]]])
def test_bad_lams_are_named(lams):
    with pytest.raises(ValueError, match="lams"):
        fs.path(problems.svc(), *sample("binary")[:2], lams)


def test_a_regularizer_without_lam_is_named():
    problem = fs.Problem(fs.Box(0, 1), LINEAR, fs.Squared())
    with pytest.raises(ValueError, match="has no lam"):
        fs.path(problem, *sample("real")[:2], [1])


def test_limits_apply_to_each_fit_and_give_one_warning():
    X, y = problems.checkerboard(100)
    with pytest.warns(fs.ConvergenceWarning, match="3 of 3 fits") as caught:
        models = fs.path(
            problems.svc(),
            X,
            y,
            [1, 0.1, 0.01],
            solver="smo",
            max_steps=5,
            history=True,
        )
    assert len(caught) == 1
    assert [model.history["step"][-1] for model in models] == [5, 5, 5]


def test_its_own_values_are_those_of_scikit_learn():
    X, y, _ = sample("real")
    problem = fs.Problem(fs.L1(), fs.Affine(bias=False), fs.Squared())
    lams = [model.problem.regularizer.lam for model in fs.path(problem, X, y, n_lams=7)]
    np.testing.assert_allclose(lams, lasso_path(X, y, alphas=7)[0] * len(y), rtol=1e-6)


@pytest.mark.parametrize(
    ("regularizer", "loss", "kind", "free"),
    [
        (fs.L1(), fs.Logistic(), "binary", 0),
        (fs.L1(), fs.Hinge(), "classes", 0),
        (fs.L1(), fs.Softmax(), "classes", 0),
        (fs.L1([0, 1, 2, 3]), fs.Huber(0.5), "real", 1),
        (fs.L1() + fs.Box(upper=0), fs.Squared(), "real", 0),
        (fs.GroupLasso(1, [[0, 1], [2, 3]]), fs.Squared(), "real", 0),
    ],
)
def test_its_own_values_begin_where_w_leaves_zero(regularizer, loss, kind, free):
    X, y, weights = sample(kind)
    models = fs.path(
        fs.Problem(regularizer, LINEAR, loss), X, y, None, weights, n_lams=20
    )
    used = [np.count_nonzero(model.w) for model in models]
    assert len(used) == 20 and used[0] == free < used[1]


def test_its_own_ridges_go_from_a_flat_model_to_a_close_fit():
    X, y, _ = sample("real")
    first, *_, last = fs.path(problems.svr(RBF.kernel), X, y, n_lams=5)
    assert first.score(X, y) < 0.3 and last.score(X, y) > 0.9


GROUPS = np.arange(40).reshape(-1, 4).tolist()
IN_BLOCKS = {
    "lasso": (fs.L1, fs.Squared()),
    "weighted": (lambda lam: fs.L1(lam * np.linspace(1, 2, 40)), fs.Huber(1.0)),
    "elastic net": (lambda lam: fs.L1(lam) + fs.L2(3), fs.Logistic()),
    "bounded": (lambda lam: fs.L1(lam) + fs.Box(0.01, 0.5), fs.Squared()),
    "penalised bias": (lambda lam: fs.L1(lam) + fs.BiasPenalty(1), fs.Logistic()),
    "groups": (lambda lam: fs.GroupLasso(lam, GROUPS), fs.SquaredHinge()),
    "ridge": (fs.L2, fs.Logistic()),
    "counts": (fs.L1, fs.Poisson()),
    "two pieces": (fs.L1, fs.SquaredEpsilonInsensitive(0.3)),
}


@pytest.mark.parametrize("tol", [1e-2, 1e-8])
@pytest.mark.parametrize("name", IN_BLOCKS)
def test_values_that_are_solved_together_bracket_the_optimum(name, tol):
    regularizer, loss = IN_BLOCKS[name]
    random = np.random.default_rng(0)
    X = random.normal(3, size=(603, 40)) * (random.random((603, 40)) < 0.2)
    y = X[:, :5] @ random.normal(size=5) / 3 + random.normal(size=603) / 2
    if isinstance(loss, fs.Poisson):
        y = random.poisson(np.exp(y.clip(max=3)))
    elif isinstance(loss, fs.Logistic | fs.SquaredHinge):
        y = y > np.median(y)
    X, weights = sparse.csr_array(X) if tol > 1e-4 else X, random.integers(0, 9, 603)
    lams, problem = np.geomspace(1000, 5, 40), fs.Problem(regularizer(1), LINEAR, loss)
    param = "l1__lam" if name == "elastic net" else "lam"
    models = fs.path(problem, X, y, lams, weights, param=param, tol=tol)
    assert sum("together" in model.reason for model in models) >= 38
    for model in models[::13]:
        cold, proof = (
            fs.solve(model.problem, X, y, weights, tol=1e-10),
            model.certificate,
        )
        assert proof.meets(tol)
        assert proof.dual <= cold.certificate.primal
        assert cold.certificate.dual <= proof.primal
        assert np.linalg.norm(model.w - cold.w) <= min(proof.distance, 100 * tol)
        assert abs(model.bias - cold.bias) <= min(proof.bias_distance, 100 * tol)
        table = model.kkt()
        np.testing.assert_allclose(table["alpha"], cold.alpha, atol=1000 * tol)
        kept = weights > 0
        np.testing.assert_allclose(
            table["decision"][kept], model.decision_function(X)[kept]
        )


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_the_models_of_a_tall_path_outlive_the_data(layout, tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(900, 12)) * (random.random((900, 12)) < 0.4)
    y, given = X[:, :4].sum(axis=1) + random.normal(size=900), layout(X)
    models = fs.path(problems.lasso(), given, (targets := y.copy()), n_lams=20)
    given *= 0
    targets *= 0
    models[5].save(tmp_path / "model", training=True)
    copies = fs.load(tmp_path / "model"), pickle.loads(pickle.dumps(models[12]))
    for model in *copies, models[-1]:
        t = X @ model.w + model.bias
        np.testing.assert_allclose(model.alpha, y - t, atol=1e-6)
        np.testing.assert_allclose(model.kkt()["decision"], t, atol=1e-12)
        assert len(model.support) == 900


@pytest.mark.parametrize("offset", [0, 1e3, 1e7])
@pytest.mark.parametrize("noise", [1, 1e-5])
def test_a_tall_path_brackets_its_optima_whatever_cancels(offset, noise):
    random = np.random.default_rng(1)
    X = random.normal(size=(2000, 10)) * np.geomspace(1, 100, 10)
    y = X @ random.normal(size=10) + noise * random.normal(size=2000) + offset
    for model in fs.path(problems.lasso(), X, y, np.geomspace(1e6, 1e-2, 30))[::4]:
        lam, proof = model.problem.regularizer.lam, model.certificate
        residuals = y.astype(np.longdouble) - model.bias - X @ model.w
        value = residuals @ residuals / 2 + lam * abs(model.w).sum()
        assert proof.meets(1e-6)
        assert proof.dual <= value <= proof.primal * (1 + 1e-9)
