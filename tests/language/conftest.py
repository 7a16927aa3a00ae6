from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture(scope="session")
def D():
    """Thirty rows, with every kind of target and of further data."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 4))
    r = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(size=30) / 2
    return SimpleNamespace(
        X=X,
        r=r,
        y=np.where(r > 0, 1.0, -1.0),
        rank=np.digitize(r, [-0.6, 0.6]),
        Z=np.c_[abs(r), rng.normal(size=30)],
        k=np.arange(30) % 3,
        U=rng.normal(size=(8, 4)),
        c=rng.uniform(0.3, 2, 30),
    )
