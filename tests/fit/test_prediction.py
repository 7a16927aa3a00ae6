import numpy as np
from scipy import sparse

from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.fit.voting import standings, votes


def test_a_sparse_batch_with_many_outputs_is_shared_among_threads():
    X = sparse.random_array((3000, 500), density=0.05, rng=0, format="csr")
    w = np.asfortranarray(np.random.default_rng(0).normal(size=(500, 20)))
    assert np.allclose(Hyperplane(w).scores(X), X.toarray() @ w)


def test_a_tied_vote_goes_to_the_first_class():
    decisions = np.random.default_rng(0).normal(size=(500, 10))
    won = votes(decisions, 5)
    assert ((won == won.max(axis=1, keepdims=True)).sum(axis=1) > 1).any()
    assert np.array_equal(standings(decisions, 5).argmax(axis=1), won.argmax(axis=1))
