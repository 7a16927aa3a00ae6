import numpy as np
import pytest
from scipy import sparse

import fenchelsvm as fs
from fenchelsvm import problems
from fenchelsvm.fit import memory
from fenchelsvm.svm import LinearSVC


@pytest.fixture(autouse=True)
def one_gigabyte(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1e9)


def test_too_many_values_are_refused_unread_with_the_way_out():
    X = np.broadcast_to(np.nan, (10**9, 100))
    with pytest.raises(MemoryError, match=r"2,300\.0 GB .* 1\.0 GB are free.*Subspace"):
        fs.solve(problems.svc(fs.RBF(1.0), 1.0), X, np.broadcast_to(1, 10**9))


def test_too_many_landmarks_classes_or_weights_are_named():
    X, y = np.zeros((100_000, 2)), np.arange(100_000)
    subspace = fs.Problem(fs.L2(1) + fs.Subspace(50_000), fs.Affine(fs.RBF(1.0)))
    with pytest.raises(MemoryError, match="50,000 landmarks"):
        fs.solve(subspace, X, y % 2)
    with pytest.raises(MemoryError, match="1000 classes"):
        fs.solve(problems.svc(fs.RBF(1.0), 1.0), X, y % 1000)
    with pytest.raises(MemoryError, match="weights of 1,000,000,000 features"):
        fs.solve(problems.svc(fs.Linear(), 1.0), sparse.csr_array((2, 10**9)), [0, 1])


def test_the_terms_of_pairs_and_of_penalised_weights_are_counted():
    with pytest.raises(MemoryError, match="17,997,000 pairs"):
        fs.solve(problems.ranking(fs.RBF(1.0)), np.zeros((6000, 2)), np.arange(6000))
    with pytest.raises(MemoryError, match="weights of 10,000,000 features"):
        fs.solve(fs.Problem(fs.Box(1, 2)), sparse.csr_array((2, 10**7)), [0, 1])


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_one_against_the_rest_needs_no_room_for_pairs_of_classes(penalty):
    y = np.arange(200) % 50
    X = sparse.csr_array((np.ones(200), 5000 * y, np.arange(201)), (200, 250_000))
    assert LinearSVC(penalty=penalty, C=10).fit(X, y).score(X, y) == 1
