"""Real LIBSVM loads the exports, and must decide as the models do."""

import numpy as np
import pytest
from scipy import sparse

import fenchelsvm as fs
from fenchelsvm import problems

RNG = np.random.default_rng(1)
X, NEW = RNG.normal(size=(2, 80, 3))
X[np.abs(X) < 0.3] = NEW[0] = 0
TWO = np.where(X[:, 0] + X[:, 1] ** 2 > 0.7, 1, -1)
FOUR = np.array([7, -2, 0, 3])[2 * (X[:, 0] > 0) + (X[:, 1] > 0)]
REAL = X[:, 0] + np.sin(X[:, 1])
K, L2 = fs.RBF(0.5), fs.L2()
NO_BIAS = fs.Problem(operator=fs.Affine(bias=False))


def _by_the_book(text, rows):
    """Labels and decisions as LIBSVM's svm_predict_values defines them."""
    top, _, body = text.partition("\nSV\n")
    head = {key: values for key, *values in map(str.split, top.splitlines())}
    kind, kernel = head.pop("svm_type")[0], head.pop("kernel_type")[0]
    head = {key: np.array(values, float) for key, values in head.items()}
    count, lines = int(head["nr_class"][0]), list(map(str.split, body.splitlines()))
    coef = np.array([line[: count - 1] for line in lines], float).reshape(-1, count - 1)
    vectors = np.zeros((len(lines), rows.shape[1] + 1))
    for vector, line in zip(vectors, lines, strict=True):
        for index, value in (word.split(":") for word in line[count - 1 :]):
            vector[int(index)] = value
    dots = rows @ vectors[:, 1:].T
    squares = np.square(rows[:, None] - vectors[:, 1:]).sum(axis=2)
    values = {
        "linear": lambda: dots,
        "polynomial": lambda: (head["gamma"] * dots + head["coef0"]) ** head["degree"],
        "rbf": lambda: np.exp(-head["gamma"] * squares),
        "sigmoid": lambda: np.tanh(head["gamma"] * dots + head["coef0"]),
        "precomputed": lambda: rows[:, vectors[:, 0].astype(int)],
    }[kernel]()
    if kind != "c_svc":
        t = values @ coef - head["rho"]
        return (np.where(t > 0, 1, -1) if kind == "one_class" else t)[:, 0], t
    owner = np.repeat(np.arange(count), head["nr_sv"].astype(int))
    first, second = np.triu_indices(count, 1)
    owner = owner[:, None]
    pairs = coef[:, second - 1] * (owner == first) + coef[:, first] * (owner == second)
    t = values @ pairs - head["rho"]
    winners = [np.bincount(each).argmax() for each in np.where(t > 0, first, second)]
    return head["label"][winners], t


@pytest.fixture(params=["by the book", "LIBSVM"])
def served(request, tmp_path):
    """The export's labels, decisions and number of vectors, for some rows.

    LIBSVM needs a compiler to install, so the tests must mean something without it.
    """
    path = tmp_path / "model"

    def served(model, rows):
        model.to_libsvm(path)
        if request.param != "LIBSVM":
            text = path.read_text()
            count = text.partition("\nSV\n")[2].count("\n")
            return *_by_the_book(text, np.array(rows)), count
        svmutil = pytest.importorskip("libsvm.svmutil")
        theirs = svmutil.svm_load_model(str(path))
        labels, _, decisions = svmutil.svm_predict([0] * len(rows), rows, theirs, "-q")
        return np.array(labels), np.array(decisions), theirs.get_nr_sv()

    return served


@pytest.mark.parametrize(
    ("problem", "y"),
    [
        (problems.svc(K), TWO),
        (problems.svc(fs.Linear()), TWO),
        (problems.svc(fs.Polynomial(2, 0.5, 2.0)), TWO),
        (problems.svc(fs.Sigmoid(0.05, 0.1)), TWO),
        (NO_BIAS, TWO),
        (problems.svr(K), REAL),
        (problems.svr(K, eps=50.0), REAL),
        (problems.lasso(), REAL),
        (problems.ranking(K), TWO),
        (problems.one_class(K, 0.3), None),
        (problems.svdd(K, 0.3), None),
    ],
)
def test_one_output(problem, y, served):
    model, rows = fs.solve(problem, sparse.csr_array(X), y), np.vstack([NEW, X])
    labels, decisions, _ = served(model, rows.tolist())
    np.testing.assert_allclose(labels, model.predict(rows), atol=1e-10)
    slack = 1e-10 if y is not None else 1e-5
    np.testing.assert_allclose(decisions[:, 0], model.decision_function(rows), 0, slack)


@pytest.mark.parametrize(
    "problem",
    [
        problems.svc(K),
        problems.svc(fs.Linear()),
        NO_BIAS,
        fs.Problem(L2 + fs.Subspace(6), fs.Affine(K)),
    ],
)
def test_one_against_one(problem, served):
    model = fs.solve(problem, X, FOUR)
    labels, decisions, count = served(model, NEW.tolist())
    np.testing.assert_allclose(-decisions, model._decisions(NEW), atol=1e-10)
    assert labels.tolist() == model.predict(NEW).tolist()
    if problem == problems.svc(K):
        assert count == len(model.support)


@pytest.mark.parametrize("y", [TWO, FOUR])
@pytest.mark.parametrize("kernel", [K, fs.Linear()])
def test_joint_multiclass_losses(kernel, y, served):
    model = fs.solve(fs.Problem(L2, fs.Affine(kernel), fs.Softmax()), X, y)
    assert served(model, NEW.tolist())[0].tolist() == model.predict(NEW).tolist()


def test_a_precomputed_kernel(served):
    model = fs.solve(problems.svc(fs.Precomputed()), K(X), TWO)
    rows = np.column_stack([np.ones(len(NEW)), K(NEW, X)])
    assert served(model, rows.tolist())[0].tolist() == model.predict(K(NEW, X)).tolist()


@pytest.mark.parametrize(
    ("problem", "y", "cause"),
    [
        (problems.svc(K), TWO.astype(str), "the label '-1'"),
        (problems.svc(K), TWO / 2, "the label -0.5"),
        (problems.svc(K), TWO * 2**40, "the label"),
        (problems.svc(fs.Laplacian()), TWO, "the kernel Laplacian"),
        (problems.svc(K + 1), TWO, "the kernel"),
        (problems.svc(fs.RBF([1, 2, 3])), TWO, "a gamma for each feature"),
        (fs.Problem(loss=fs.Poisson()), abs(FOUR), "Poisson"),
        (problems.svdd(fs.Linear()), None, "a ball"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(problem, y, cause, tmp_path):
    with pytest.raises(ValueError, match=f"cannot hold.*{cause}"):
        fs.solve(problem, X, y).to_libsvm(tmp_path / "model")
    assert not list(tmp_path.iterdir())
