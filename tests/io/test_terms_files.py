"""Problems of `minimize` and their models, in files."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fenchelsvm as fs
from fenchelsvm.io import archive

RNG = np.random.default_rng(0)
ROWS, NEW = RNG.normal(size=(2, 24, 3))
SIGN, REAL = np.where(ROWS[:, 0] > 0, "yes", "no"), ROWS[:, 0] + ROWS[:, 1] ** 2
DATA = {
    "Z": RNG.normal(size=(24, 2)),
    "task": np.arange(24) % 2,
    "sex": np.array(["f", "m", "m"] * 8),
    "U": RNG.normal(size=(5, 3)),
    "M": sparse.csr_array(np.eye(3)[::-1]),
}
X, y, K = fs.Data("X"), fs.Data("y"), fs.RBF(0.3)


def privileged():
    f, g = fs.Function(K, name="f"), fs.Function(fs.RBF(0.5), name="a b")
    t, slack = f(X) + fs.Variable(name="b"), g(fs.Data("Z")) + fs.Variable(name="X")
    objective = fs.L2(1.0)(f) + fs.L2(0.5)(g) + fs.sum(slack)
    return fs.minimize(objective, [y * t >= 1 - slack, slack >= 0], t, "classification")


def tasks():
    common, own, task = fs.Function(K), fs.Function(K, 2), fs.Data("task")
    t = common(X) + fs.pick(own(X), task) + fs.Variable(2)[task]
    ridge = fs.L2()
    return fs.minimize(ridge(common) + 2 * ridge(own) / 3 + fs.Hinge()(t, y))


def constrained():
    f, U, women = fs.Function(K), fs.Data("U", False), fs.Data("sex") == "f"
    t = f(X) + fs.Variable()
    rising = f(U + np.eye(3)[0] / 2) >= f(U)
    fair = abs(fs.mean(t[women]) - fs.mean(t[~women])) <= 0.01
    smooth = fs.L2(0.1)(fs.edges(X, 3) @ f(X))
    loss = fs.Loss("abs(t - y)**p", p=1.5)(t, y, weights=1 + women)
    return fs.minimize(
        fs.L2(1.0)(f) + smooth + loss, [rising, fair, fs.mean(t) == 1.0], t
    )


def linear():
    f, b = fs.Function(), fs.Variable()
    t = f(X @ fs.Data("M", False)) - -b + (-2) * (X[:, :1] ** 2 @ fs.Variable(1))
    fused = fs.L1(0.2)(sparse.csr_array(np.diff(np.eye(3), axis=0)) @ f.w)
    box = [f.w[[0, 2]] >= -0.5, f.w.reshape(3, 1).T[..., ::2] <= [[3.0, 4.0]]]
    cost = (fs.L1(0.1) + fs.L2(1.0))(f) + fs.BiasCost(0.01)(b)
    return fs.minimize(cost + fused + fs.Squared()(t, y), box, t)


def subspace():
    f = fs.Function(2 * K + fs.Linear(), 3)
    regularizer = fs.L2(1.0) + fs.Subspace(6)
    return fs.minimize(regularizer(f) + fs.Softmax()(f(X) + fs.Variable(3), y))


def ranking():
    f = fs.Function(K)
    return fs.minimize(fs.L2(1.0)(f) + fs.Hinge()(fs.pairs(y) @ f(X)), decision=f(X))


def kernel_learning():
    parts = [fs.Function(fs.RBF(gamma)) for gamma in (0.05, 1.0)]
    t = sum(f(X) for f in parts) + fs.Variable()
    return fs.minimize(fs.norm(parts, 1) ** 2 / 2 + fs.Hinge()(t, y))


def worst_cases():
    f, length = fs.Function(K), fs.Variable()
    t = f(X) + fs.Variable()
    worst = fs.sum_largest(fs.Hinge()(t - 0.1 * y * length, y), 6)
    alarms = fs.Hinge()(t[y == -1], -1) <= 9
    bounds = [fs.norm(f) <= length, alarms]
    return fs.minimize(fs.L2(1.0)(f) + worst, bounds, t, "classification")


def row_norms():
    f = fs.Function(outputs=2)
    t = f(X) + fs.Variable(2)
    tube = fs.Loss("max(0, t - 0.5)**2")(fs.norm(y - t, axis=1))
    return fs.minimize(fs.norm(f.w, "nuc") + fs.norm(f.w, np.inf) + tube, decision=t)


THREE = np.digitize(ROWS[:, 0], [-0.5, 0.5])
CASES = {
    "privileged": (privileged, SIGN),
    "one against one": (privileged, THREE),
    "tasks": (tasks, SIGN),
    "constrained": (constrained, REAL),
    "linear": (linear, REAL),
    "subspace": (subspace, THREE),
    "kernel learning": (kernel_learning, SIGN),
    "worst cases": (worst_cases, SIGN),
    "row norms": (row_norms, ROWS[:, :2] ** 2),
    "any number of targets": (fs.problems.multi_output_svr, ROWS[:, :2] ** 2),
    "weights in a bound": (fs.problems.neyman_pearson, SIGN),
    "ranking": (ranking, THREE),
}


def read(text, write):
    return fs.Problem.from_file(write(text, "problem"))


@pytest.mark.parametrize("case", CASES)
def test_a_problem_comes_back_from_its_file(case, write):
    problem, targets = CASES[case][0](), CASES[case][1]
    for text in problem.to_toml(), problem.to_json():
        again = read(text, write)
        assert again == problem and hash(again) == hash(problem)
        assert (repr(again), again.numbers) == (repr(problem), problem.numbers)
    found, before = (fs.solve(p, ROWS, targets, data=DATA) for p in (again, problem))
    assert found.certificate == before.certificate
    assert problem != (linear() if case == "tasks" else tasks())


@pytest.mark.parametrize("declared", [constrained, linear, worst_cases])
def test_the_samples_of_version_2_keep_their_meaning(declared):
    path = Path(__file__).parent / "samples" / f"{declared.__name__}.v2.toml"
    assert fs.Problem.from_file(path) == declared()


def test_changed_values_are_written(write):
    problem = constrained()
    numbers = problem.numbers | {"bound_1": 0.5, "neighbours": 4}
    changed = problem.replace(numbers=numbers, kernels=(fs.RBF(2.0),))
    again = read(changed.to_toml(), write)
    assert again == changed != problem
    assert (again.numbers, again.kernels) == (numbers, (fs.RBF(2.0),))


BY_HAND = """
objective = "L2(1)(f) + price * Loss('max(0, 1 - y*t)')(t, y)"
subject_to = "abs(mean(t[Data('task') == 1])) <= 0.1"

[define]
t = "f(X) + b"
f = "Function(RBF(gamma=0.3))"
b = "Variable()"
price = 2.0
"""


def test_a_file_by_hand_is_what_python_would_declare(write):
    f = fs.Function(K)
    t = f(X) + (b := fs.Variable())
    near = abs(fs.mean(t[fs.Data("task") == 1])) <= 0.1
    twin = fs.minimize(fs.L2(1)(f) + 2 * fs.Hinge()(t, y), [near])
    problem = read(BY_HAND, write)
    assert problem.numbers == {"price": 2, "number": 1, "bound": 0.1}
    assert read(problem.to_toml(), write).numbers == problem.numbers
    found, right = (
        fs.solve(p, ROWS, SIGN, data=DATA, tol=1e-9) for p in (problem, twin)
    )
    assert found.value("b") == pytest.approx(right.value(b), abs=1e-6)


DOUBLING = {"e0": "X", **{f"e{k + 1}": f"e{k} + e{k}" for k in range(60)}}
TERMS = {"o0": "L2(1)(f)", **{f"o{k + 1}": f"o{k} + o{k}" for k in range(60)}}


@pytest.mark.parametrize(
    ("define", "cause"),
    [
        ({"t": "g(X)"}, r"define\.t: unknown function 'g'"),
        ({"t": "f(X) + bb"}, "'bb' is not defined; did you mean 'b'"),
        ({"t": "f(X) +"}, "is no expression"),
        ({"t": "f(X) * b"}, "product of two unknowns"),
        ({"t": "t + 1"}, "in terms of itself"),
        ({"t": "0 <= b <= 1"}, "two constraints"),
        ({"t": "__import__('os')"}, "unknown function"),
        ({"t": "f.__class__"}, "not in the language"),
        ({"t": "L2(1).replace(lam=2)"}, "not in the language"),
        ({"t": "[k for k in X]"}, "not in the language"),
        ({"t": "b + 9**9**9"}, "out of range|too large"),
        ({"t": "b + [0] * 10**9"}, "an operator takes"),
        ({"t": "-" * 9000 + "b"}, "deep|recursion"),
        ({"t": "b" + " + b" * 3000}, "limited to 10,000 characters"),
        ({"t": "f(e60)", **DOUBLING}, "limited to 200 operations"),
        (TERMS, "limit is 2,000 terms"),
        ({"price": -1}, "zero or positive"),
        ({"price": [[1], [1, 2]]}, r"define\.price: this is no array"),
        ({"price": {"type": "Hnge"}}, "did you mean 'Hinge'"),
        ({"price": {"type": "Sparse", "shape": [10**12, 1]}}, "limit"),
        ({"y": "X"}, "cannot be defined"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_mistakes_and_excesses_are_named(define, cause, write):
    data = tomllib.loads(BY_HAND)
    data["define"] |= define
    with pytest.raises(ValueError, match=cause):
        fs.solve(read(json.dumps(data), write), ROWS, SIGN, data=DATA)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_model_comes_back_from_its_file(case, layout, tmp_path):
    problem, targets, path = CASES[case][0](), CASES[case][1], tmp_path / "model"
    model = fs.solve(problem, layout(ROWS), targets, data=DATA)
    new = {"task": DATA["task"]}
    for training in False, True:
        model.save(path, training)
        loaded, first = fs.load(path), path.read_bytes()
        assert (loaded.problem, loaded.certificate) == (
            model.problem,
            model.certificate,
        )
        assert_array_equal(loaded.predict(NEW, new), model.predict(NEW, new))
        assert_array_equal(*(m.decision_function(NEW, new) for m in (loaded, model)))
        names = archive.read_archive(path)[1]
        assert (
            any(name.startswith(("terms/", "training/y")) for name in names) == training
        )
        loaded.save(path, training)
        assert path.read_bytes() == first
    pd.testing.assert_frame_equal(loaded.kkt(), model.kkt())


def test_a_plain_model_file_knows_its_unknowns_and_recomputes_the_rest(tmp_path):
    model = fs.solve(privileged(), ROWS, SIGN, data=DATA, tol=1e-9)
    model.save(tmp_path / "model")
    loaded = fs.load(tmp_path / "model")
    assert loaded.value("b") == model.value("b")
    assert_array_equal(loaded.value("f", NEW), model.value("f", NEW))
    table = loaded.kkt(ROWS, SIGN, data=DATA)
    assert_allclose(table.decision, model.kkt().decision, atol=1e-5)
    with pytest.raises(ValueError, match="3 features"):
        loaded.value("a b", NEW)


def test_python_code_in_a_term_is_supplied_again(tmp_path):
    def squared(A, B):
        return (A @ B.T + 1) ** 2

    f, path = fs.Function(squared), tmp_path / "model"
    model = fs.solve(fs.minimize(fs.L2(1.0)(f) + fs.Hinge()(f(X), y)), ROWS, SIGN)
    model.save(path)
    with pytest.raises(ValueError, match=r"define\.callablekernel"):
        fs.load(path)
    with pytest.raises(ValueError, match="other values"):
        fs.load(path, code={"define.callablekernel": lambda A, B: A @ B.T})
    loaded = fs.load(path, code={"define.callablekernel": squared})
    assert_array_equal(loaded.decision_function(NEW), model.decision_function(NEW))


def test_altered_arrays_never_reach_the_kernels(tmp_path):
    path = tmp_path / "model"
    fs.solve(tasks(), sparse.csr_array(ROWS), SIGN, data=DATA).save(path)
    header, arrays = archive.read_archive(path)
    for name, array in arrays.items():
        if name.startswith("unknowns/"):
            wrong = array + 999 if array.dtype.kind == "i" else array[:-1]
            archive.write_archive(path, header, arrays | {name: wrong})
            with pytest.raises(ValueError, match=r"altered|features|does not fit"):
                fs.load(path).predict(NEW, DATA)


def test_a_checkpoint_knows_its_problem(tmp_path):
    given = {"X": ROWS, "y": SIGN, "data": DATA, "checkpoint": tmp_path / "state"}
    first, second = (fs.solve(privileged(), **given) for _ in range(2))
    assert second.certificate.primal == pytest.approx(first.certificate.primal)
    with pytest.raises(ValueError, match="checkpoint"):
        fs.solve(privileged().replace(kernels=(K, K)), **given)
