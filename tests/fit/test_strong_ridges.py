"""Under a strong ridge few multipliers are free, which solvers only approach."""

import numpy as np
import pytest
from sklearn import svm as reference

import fenchelsvm as fs
from fenchelsvm import svm


def noise(seed, classes=2):
    """Balanced targets that the features say nothing about, and a large λ."""
    rng = np.random.default_rng(seed)
    rows = 6 * rng.integers(1, 50)
    X = rng.integers(-3, 4, (rows, rng.integers(1, 4))).astype(float)
    X += seed % 2 * rng.normal(size=X.shape)
    return X, rng.permutation(rows) % classes + 1.0, 10 ** rng.uniform(1.5, 4)


@pytest.mark.parametrize("name", ["SVR", "SVC"])
def test_without_a_free_row_the_intercept_is_amid_its_interval(name):
    for seed in range(60):
        X, y, lam = noise(seed)
        options = {"kernel": "linear", "C": 1 / lam}
        ours = getattr(svm, name)(**options).fit(X, y)
        theirs = getattr(reference, name)(**options, tol=1e-8).fit(X, y)
        assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=0.01), seed


@pytest.mark.parametrize(
    ("loss", "classes"), [(fs.EpsilonInsensitive(0.1), 2), (fs.CrammerSinger(), 3)]
)
def test_a_loose_tol_still_gives_a_lower_bound(loss, classes):
    for seed in range(40):
        X, y, lam = noise(seed, classes)
        problem = fs.Problem(fs.L2(lam), fs.Affine(fs.Linear()), loss)
        rough = fs.solve(problem, X, y, tol=1e-2)
        optimum = fs.solve(problem, X, y, warm_start=rough).certificate.primal
        assert rough.status == "optimal"
        assert 0.9 * optimum < rough.certificate.dual <= optimum * (1 + 1e-9), seed
