import datetime
import gzip
import io
import json
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import r2_score

import fenchelsvm as fs
from fenchelsvm import atomic, problems
from fenchelsvm.io import archive
from fenchelsvm.io.text import FileError

SAMPLES = Path(__file__).parent / "samples" / "models"
RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 36, 4))
X[np.abs(X) < 0.3] = 0
TWO, THREE = np.where(X[:, 0] > 0, "yes", "no"), np.digitize(X[:, 0], [-0.4, 0.5])
REAL = X[:, 0] + np.sin(X[:, 1])
K, L2 = fs.RBF(0.5), fs.L2()


def of(loss, kernel=K, regularizer=L2):
    return fs.Problem(regularizer, fs.Affine(kernel), loss)


CASES = {
    "svc": lambda: (problems.svc(K), TWO),
    "one against one": lambda: (problems.svc(K), THREE),
    "linear, one against one": lambda: (problems.svc(fs.Linear()), THREE),
    "probabilities": lambda: (problems.kernel_logistic(K), THREE),
    "nu": lambda: (problems.nu_svc(K, 0.3), THREE),
    "nu_svr": lambda: (problems.nu_svr(K), REAL),
    "eps for each row": lambda: (problems.svr(K, eps=np.linspace(0, 1, 36)), REAL),
    "two targets": lambda: (problems.svr(K), X[:, :2]),
    "two linear targets": lambda: (problems.lasso(), X[:, :2]),
    "no support vector": lambda: (problems.svr(K, eps=100.0), REAL),
    "poisson": lambda: (of(fs.Poisson()), THREE),
    "one class": lambda: (problems.one_class(K), None),
    "ball": lambda: (problems.svdd(fs.Polynomial(2)), None),
    "linear ball": lambda: (problems.enclosing_ball(fs.Linear()), None),
    "lasso": lambda: (problems.lasso(), REAL),
    "ranking": lambda: (problems.ranking(K), THREE),
    "softmax": lambda: (of(fs.Softmax()), THREE),
    "two-class softmax": lambda: (of(fs.Softmax(), fs.Linear()), TWO),
    "crammer-singer": lambda: (of(fs.CrammerSinger(), fs.Linear()), THREE),
    "subspace": lambda: (of(fs.Hinge(), K, L2 + fs.Subspace(5)), THREE),
    "kernel sum": lambda: (of(fs.Squared(), 2 * K + fs.RBF([1, 2, 0, 3])), REAL),
    "indefinite": lambda: (of(fs.Hinge(), fs.Sigmoid(0.1)), TWO),
    "smoothed": lambda: (of(fs.Hinge().smoothed(0.5)), TWO),
    "formula": lambda: (of(fs.Loss("max(0, m - y*t)**2", m=2)), TWO),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture(scope="module")
def model():
    return fs.solve(problems.svc(K), sparse.csr_array(X), THREE)


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_model_is_the_saved_one(case, path):
    problem, y = CASES[case]()
    weights = np.arange(36) % 9
    model = fs.solve(problem, X, y, sample_weight=weights)
    model.save(path, training=True)
    loaded = fs.load(path)
    for name in ("problem", "certificate", "solver", "reason", "status", "n_features"):
        assert getattr(loaded, name) == getattr(model, name)
    for name in ("alpha", "bias", "rho", "support", "classes"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name))
    for method in ("predict", "decision_function", "decision_bound"):
        found, before = (getattr(each, method)(NEW) for each in (loaded, model))
        np.testing.assert_array_equal(found, before, strict=True)
    first = path.read_bytes()
    for again in (loaded, fs.solve(problem, X, y, sample_weight=weights)):
        again.save(path, training=True)
        assert path.read_bytes() == first


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-1.5, 2], np.float32),
        np.array([2**63, 2**63 + 1], np.uint64),
        np.array([b"a", b"b"]),
        np.array(["naïve", "猫"], object),
        np.array([3, 2**70], object),
        np.array(["a", "b" * 5000]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_they_were(labels, path):
    model = fs.solve(problems.svc(K), X, labels[1 * (X[:, 0] > 0)])
    model.save(path)
    assert fs.load(path).predict(NEW).tolist() == model.predict(NEW).tolist()


def test_a_label_that_is_no_plain_data_is_refused(path):
    days = [datetime.date(2020, 1, 1 + each) for each in THREE]
    with pytest.raises(ValueError, match="label of type date"):
        fs.solve(problems.svc(K), X, days).save(path)
    assert not list(path.parent.iterdir())


def test_column_names_sparse_rows_and_precomputed_kernels(model, path):
    frame, new = (pd.DataFrame(each, columns=list("abcd")) for each in (X, NEW))
    for before, rows in [
        (model, sparse.csr_array(NEW)),
        (fs.solve(problems.svc(K), frame, TWO), new[list("dcba")]),
        (fs.solve(problems.svc(fs.Precomputed()), K(X), THREE), K(NEW, X)),
    ]:
        before.save(path)
        found = fs.load(path).decision_function(rows)
        np.testing.assert_array_equal(found, before.decision_function(rows))


@pytest.mark.parametrize("case", CASES)
def test_a_plain_file_predicts_and_recomputes_the_rest(case, path):
    problem, y = CASES[case]()
    weights = np.arange(36) % 9
    model = fs.solve(problem, X, y, sample_weight=weights, tol=1e-9)
    model.save(path)
    loaded = fs.load(path)
    np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW))
    assert loaded.status in repr(loaded) and "36 rows" in loaded._repr_html_()
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first
    with pytest.raises(ValueError, match=r"kkt\(X, y\)"):
        loaded.kkt()
    with pytest.raises(ValueError, match="train it again"):
        loaded.save(path, training=True)
    # Pairs outnumber rows, so their multipliers are not unique.
    loose = ["state"] + ["alpha"] * (case == "ranking")
    tables = loaded.kkt(X, y, weights), model.kkt()
    pd.testing.assert_frame_equal(*(t.drop(columns=loose) for t in tables), atol=1e-5)


def test_a_linear_model_keeps_nothing_of_its_rows(path):
    model = fs.solve(problems.lasso(), X, REAL)
    model.save(path)
    assert max(each.size for each in archive.read_archive(path)[1].values()) == 4
    loaded = fs.load(path)
    assert loaded.alpha is loaded.support is None
    assert loaded.score(X, REAL) == pytest.approx(
        r2_score(REAL, X @ model.w + model.bias)
    )
    for rows, y in (X, REAL[::-1]), (X[:30], REAL[:30]):
        with pytest.raises(ValueError, match="not the rows"):
            loaded.kkt(rows, y)


def test_a_loaded_model_starts_another_fit(model, path):
    model.save(path)
    loaded = fs.load(path)
    again = fs.solve(model.problem, X, THREE, warm_start=loaded)
    assert again.history["step"][-1] < model.history["step"][-1]
    assert loaded.score(X, THREE) == np.mean(model.predict(X) == THREE)
    grown = np.vstack([X, NEW[:3]]), np.append(THREE, [0, 1, 2])
    warm, cold = (fs.solve(model.problem, *grown, warm_start=m) for m in (loaded, None))
    assert warm.certificate.primal == pytest.approx(cold.certificate.primal, rel=1e-5)


@pytest.mark.parametrize(
    ("problem", "y"),
    [
        (problems.svc(fs.Linear()), REAL > 0.5),
        (problems.svc(fs.Linear()), np.digitize(NEW[:, 0] + REAL, [-1, 1])),
        (problems.svr(fs.Linear()), REAL),
        (of(fs.Squared(), fs.Linear()), REAL),
        (of(fs.Hinge(), K, L2 + fs.Subspace(5)), TWO),
    ],
)
def test_a_model_without_multipliers_is_still_a_warm_start(problem, y, path):
    cold = fs.solve(problem, X, y, solver="smo")
    cold.save(path)
    warm = fs.solve(problem, X, y, solver="smo", tol=1e-4, warm_start=fs.load(path))
    assert warm.status == "optimal"
    assert 5 * warm.history["step"][-1] < cold.history["step"][-1]


def test_python_code_is_not_stored_and_can_be_supplied_again(path):
    def squared(A, B):
        return (A @ B.T + 1) ** 2

    model = fs.solve(problems.svc(K + squared), X, TWO)
    model.save(path)
    place = "operator.kernel.parts[2]"
    with pytest.raises(FileError, match=r"'squared'.*code=\{'operator.kernel.parts"):
        fs.load(path)
    with pytest.raises(FileError, match="other values"):
        fs.load(path, code={place: lambda A, B: A @ B.T})
    found = fs.load(path, code={place: squared}).decision_function(NEW)
    np.testing.assert_array_equal(found, model.decision_function(NEW))


def test_an_operator_keeps_the_intercepts_of_its_groups(path):
    class Intercepts(fs.Operator):
        def design(self, y, weights, group):
            return fs.Design(y, weights, E=np.eye(group.max() + 1)[group])

    operator, group = Intercepts(K), TWO.astype(object)
    model = fs.solve(fs.Problem(L2, operator, fs.Huber()), X, REAL, group=group)
    expected = model.decision_function(NEW) + model.bias[1 * (TWO == "yes")]
    for training in False, True:
        model.save(path, training)
        loaded = fs.load(path, code={"operator": operator})
        np.testing.assert_allclose(loaded.predict(NEW, {"group": TWO}), expected)


def test_numpy_alone_reads_the_file(path):
    model = fs.solve(problems.svr(K), X, REAL)
    model.save(path)
    with np.load(path) as file:
        gamma = json.loads(file["model.json"])["problem"]["operator"]["kernel"]["gamma"]
        distances = np.square(NEW[:, None] - file["vectors"]).sum(axis=2)
        found = np.exp(-gamma * distances) @ file["coefficients"] + file["bias"]
    np.testing.assert_allclose(found, model.predict(NEW), atol=1e-10)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_samples_load_and_predict_without_sympy_or_cvxpy(version):
    script = """
import json, pathlib, sys
import numpy as np, pandas as pd, fenchelsvm as fs
listing = pathlib.Path(sys.argv[1])
for name, case in json.loads(listing.read_text()).items():
    model, rows = fs.load(listing.with_name(name)), case.pop("rows")
    data = case.pop("data", None)
    rows = pd.DataFrame(rows) if isinstance(rows, dict) else rows
    for method, expected in case.items():
        found = getattr(model, method)(rows, data=data)
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
        else:
            assert found.tolist() == expected
    print(name)
assert not {"sympy", "cvxpy"} & set(sys.modules)
"""
    run = [sys.executable, "-c", script, SAMPLES / f"predictions.{version}.json"]
    done = subprocess.run(run, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.split()) == sorted(
        p.name for p in SAMPLES.glob(f"*.{version}.model")
    )


def test_cuts_and_changed_bytes_are_refused(path):
    whole = (SAMPLES / "lasso.v1.model").read_bytes()
    for at in [*range(0, len(whole), 13), *range(len(whole) - 100, len(whole))]:
        changed = whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        for content in (whole[:at], changed):
            path.write_bytes(content)
            with pytest.raises(FileError, match="damaged"):
                fs.load(path)
    path.write_bytes(whole + b"\n")
    with pytest.raises(FileError, match="checksum"):
        fs.load(path)


def test_a_newer_version_is_told_from_damage(path):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("model.json", '{"format": "fenchelsvm model", "version": 3}')
    with pytest.raises(FileError, match=r"version is 3.*upgrade"):
        fs.load(path)


def _resealed(path, name, content, method=zipfile.ZIP_STORED):
    """The model with one member replaced, under a checksum that is right."""
    with zipfile.ZipFile(path) as file:
        members = {each: file.read(each) for each in file.namelist()}
    with path.open("w+b") as stream:
        with zipfile.ZipFile(stream, "w") as file:
            file.comment = b"sha256:" + bytes(64)
            for each, data in (members | {name: content}).items():
                file.writestr(each, data, method if each == name else None)
        stream.write(archive._digest(stream))


def _npy_header(descr, shape):
    stream = io.BytesIO()
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "method", "message"),
    [
        ("alpha.npy", lambda: bytes(2**24), zipfile.ZIP_DEFLATED, "compressed"),
        ("model.json", lambda: b" " * 2**24, zipfile.ZIP_DEFLATED, "compressed"),
        (
            "alpha.npy",
            lambda: _npy_header("<f8", (10**12,)),
            0,
            "size that it declares",
        ),
        ("classes.npy", lambda: _npy_header("|O", (1,)) + bytes(8), 0, "neither"),
        ("classes.npy", lambda: _npy_header("<U0", (10**12,)), 0, "neither"),
        ("model.json", lambda: b"[" * 100_000, 0, "damaged"),
    ],
)
def test_bombs_are_refused_in_little_memory(
    name, content, method, message, model, path
):
    model.save(path)
    _resealed(path, name, content(), method)
    tracemalloc.start()
    with pytest.raises(FileError, match=message):
        fs.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


def test_other_files_are_not_taken_for_models(path):
    stream = io.BytesIO()
    np.savez(stream, X=X)
    for content in (b"a,b\n1,2\n", gzip.compress(bytes(999)), stream.getvalue()):
        path.write_bytes(content)
        with pytest.raises(FileError, match="not a fenchelsvm model"):
            fs.load(path)


def test_arrays_that_do_not_fit_are_refused_despite_a_right_checksum(model, path):
    model.save(path, training=True)
    header, arrays = archive.read_archive(path)
    crafted = [(header | {"n_features": count}, arrays) for count in (3, 10**12, "x")]
    crafted += [(header, arrays | {"classes": np.arange(4)})]
    crafted += [(header, arrays | {"bias": np.full(3, np.nan)})]
    for name, array in arrays.items():
        wrong = [array[None, None], array.astype(str)] * (name != "classes")
        if name.startswith(("vectors", "coefficients")):
            wrong += [array[:-1]]
        if name.endswith(("indices", "indptr")):
            wrong += [array + 999, array - 999, array[::-1]]
        crafted += [(header, arrays | {name: each}) for each in wrong]
        crafted += [(header, {k: v for k, v in arrays.items() if k != name})]
    for content in crafted:
        archive.write_archive(path, *content)
        with pytest.raises(FileError, match="altered"):
            fs.load(path)


def test_a_formula_in_a_model_file_is_never_run(path, tmp_path):
    header, arrays = archive.read_archive(SAMPLES / "formula.v1.model")
    marker = tmp_path / "ran"
    for text in (f"open({str(marker)!r}, 'w') and t", "t**9**9**9"):
        header["problem"]["loss"] = {"type": "Loss", "expr": text}
        archive.write_archive(path, header, arrays)
        with pytest.raises(FileError, match=r"unknown function|limit"):
            fs.load(path)
    assert not marker.exists()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic.replacing(path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_permissions(model, path, tmp_path):
    path.touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    model.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert fs.load(path).problem == model.problem
