import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import fenchelsvm as fs
from fenchelsvm import problems

SVC = problems.svc(fs.RBF(30.0), 0.01)
SAMPLE = Path(__file__).with_name("samples") / "checkpoint.v1.npz"
IN_BLOCKS_OF_15 = "4009be6b0d3e40166d983a7c4fc61f5bf524a9e0ee0855a81729442800ae36a9"
KILLED = """
import os, sys
import fenchelsvm as fs
from fenchelsvm import problems

def die(step):
    if step.violation < 0.01:
        os._exit(9)

fs.solve(problems.svc(fs.RBF(30.0), 0.01), *problems.checkerboard(5000),
         checkpoint=sys.argv[1], checkpoint_every=1e-9, callback=die)
"""


def grid(rows=40):
    """Data that are the same bytes everywhere."""
    X = np.column_stack([np.arange(rows) % 7, np.arange(rows) % 5]) / 8
    return X, np.arange(rows) * 7 % 3


def test_a_killed_fit_resumes_and_reaches_the_same_optimum(tmp_path):
    path, data = tmp_path / "state", problems.checkerboard(5000)
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == 9
    resumed = fs.solve(SVC, *data, checkpoint=path, history=True)
    fresh = fs.solve(SVC, *data, history=True)
    assert resumed.history["violation"][0] < 0.5 < fresh.history["violation"][0]
    assert resumed.certificate.dual == pytest.approx(fresh.certificate.dual, rel=1e-9)
    assert [each.name for each in tmp_path.iterdir()] == ["state"]


@pytest.mark.parametrize(
    "problem",
    [
        SVC,
        problems.nu_svc(fs.RBF(30.0), 0.9),
        problems.svc(fs.Linear(), 0.1),
        problems.svc(lambda A, B: (1 + A @ B.T) ** 2, 0.1),
        fs.Problem(fs.L2(0.1), fs.Affine(fs.RBF(3.0)), fs.Softmax()),
        fs.Problem(fs.L1(0.01), fs.Affine(fs.Linear()), fs.Squared()),
    ],
)
def test_a_finished_fit_has_next_to_nothing_left_to_do(problem, tmp_path):
    X, y = grid(60)
    first = fs.solve(problem, X, y, checkpoint=tmp_path / "state")
    again = fs.solve(problem, X, y, checkpoint=tmp_path / "state")
    assert again.history["step"][-1] <= first.history["step"][-1] / 2
    assert again.certificate.primal == pytest.approx(first.certificate.primal, rel=1e-5)


def test_an_interrupted_fit_leaves_its_last_state(tmp_path):
    def interrupt(step):
        if step.violation < 0.1:
            raise KeyboardInterrupt

    path, data = tmp_path / "state", problems.checkerboard(5000)
    with pytest.raises(KeyboardInterrupt):
        fs.solve(SVC, *data, checkpoint=path, callback=interrupt)
    assert np.count_nonzero(np.load(path)["0-1-1.alpha"]) > 50


def test_other_data_and_other_problems_are_refused(tmp_path):
    (X, y), path = grid(), tmp_path / "state"
    fs.solve(SVC, X, y, checkpoint=path)
    before, changed = path.read_bytes(), X.copy()
    changed[-1, -1] += 1e-9
    for data in (
        (changed, y),
        (X, y[::-1] % 2),
        (X, y, np.arange(1, 41)),
        (X[1:], y[1:]),
    ):
        with pytest.raises(ValueError, match="other data"):
            fs.solve(SVC, *data, checkpoint=path)
    for problem in problems.svc(fs.RBF(30.0), 0.02), problems.svc(fs.RBF(3.0), 0.01):
        with pytest.raises(ValueError, match="another problem"):
            fs.solve(problem, X, y, checkpoint=path)
    assert path.read_bytes() == before
    assert fs.solve(SVC, sparse.csr_array(X), y, checkpoint=path).status == "optimal"


def test_two_kernel_functions_are_told_apart(tmp_path):
    first, second = (problems.svc(lambda A, B, c=c: c + A @ B.T, 1.0) for c in (1, 2))
    fs.solve(first, *grid(), checkpoint=tmp_path / "state")
    with pytest.raises(ValueError, match="another problem"):
        fs.solve(second, *grid(), checkpoint=tmp_path / "state")


def test_foreign_damaged_and_newer_files_are_refused_and_left_alone(tmp_path):
    path, whole = tmp_path / "state.npz", SAMPLE.read_bytes()
    for content in b"", b"my thesis", whole[: len(whole) // 2]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint"):
            fs.solve(SVC, *grid(), checkpoint=path)
        assert path.read_bytes() == content
    np.savez(path, **{**np.load(SAMPLE), "version": 2})
    with pytest.raises(ValueError, match="format version 2"):
        fs.solve(SVC, *grid(), checkpoint=path)


def test_the_sample_of_version_1_resumes(tmp_path):
    (tmp_path / "state").write_bytes(SAMPLE.read_bytes())
    model = fs.solve(SVC, *grid(), checkpoint=tmp_path / "state")
    assert model.status == "optimal" and model.history["step"][-1] == 0


def test_a_gamma_left_out_of_a_checkpoint_of_version_1_is_still_1(tmp_path):
    (tmp_path / "old").write_bytes(SAMPLE.with_name("unset.v1.npz").read_bytes())
    old = fs.solve(problems.svc(), *grid(), checkpoint=tmp_path / "old")
    assert old.problem == problems.svc(fs.RBF(1), 1) and old.history["step"][-1] == 0
    new = fs.solve(problems.svc(), *grid(), checkpoint=tmp_path / "new")
    assert new.problem == fs.solve(problems.svc(), *grid()).problem != old.problem


def test_data_on_a_cluster_are_the_same_data(client, tmp_path):
    da = pytest.importorskip("dask.array")
    (X, y), path = grid(), tmp_path / "state"
    problem = problems.svc(fs.Linear(), 0.1)
    options = {"client": client, "checkpoint": path}
    first = fs.solve(problem, da.from_array(X, 15), y, **options)
    again = fs.solve(problem, X, y, checkpoint=path)
    assert again.history["step"][-1] <= first.history["step"][-1] / 2
    fs.solve(problem, da.from_array(X, 25), y, **options)
    with pytest.raises(ValueError, match="other data"):
        fs.solve(problem, da.from_array(X[::-1], 15), y, **options)


def test_a_file_with_the_digest_of_a_clusters_blocks_resumes(client, tmp_path):
    da = pytest.importorskip("dask.array")
    (X, y), path = grid(), tmp_path / "state.npz"
    problem = problems.svc(fs.Linear(), 0.1)
    fs.solve(problem, X, y, checkpoint=path)
    np.savez(path, **{**np.load(path), "data": IN_BLOCKS_OF_15})
    model = fs.solve(problem, da.from_array(X, 15), y, client=client, checkpoint=path)
    assert model.status == "optimal"
