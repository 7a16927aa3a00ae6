from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture(scope="session")
def wave():
    """A noisy wave in the first two of three features, with targets of each kind."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    real = np.sin(1.5 * X[:, 0]) + 0.7 * X[:, 1] + 0.3 * rng.normal(size=len(X))
    two, three = np.where(real > 0, "yes", "no"), np.digitize(real, [-0.5, 0.5])
    return SimpleNamespace(X=X, real=real, two=two, three=three)
