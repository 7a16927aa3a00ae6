import numpy as np
import pytest
from sklearn import datasets
from sklearn.base import is_regressor
from sklearn.preprocessing import scale

from fenchelsvm import svm

# A nu that is no multiple of 1/n leaves a free support vector, which fixes the bias.
UNIQUE = [
    svm.SVC(),
    svm.NuSVC(nu=0.413),
    svm.SVR(),
    svm.NuSVR(nu=0.413),
    svm.OneClassSVM(nu=0.413),
    svm.LinearSVC(),
    svm.LinearSVR(loss="squared_epsilon_insensitive"),
]


@pytest.fixture(params=UNIQUE, ids=lambda model: type(model).__name__)
def estimator(request):
    """Each of the seven estimators, unfitted and at a tight tol."""
    return type(request.param)(**{**request.param.get_params(), "tol": 1e-9})


@pytest.fixture
def scores():
    """The real-valued output of any fitted estimator."""
    return lambda m, X: m.predict(X) if is_regressor(m) else m.decision_function(X)


@pytest.fixture
def clouds():
    """Makes overlapping Gaussian classes 0, 1, ..., which serve as targets too."""

    def make(rows=90, features=3, classes=2, apart=1.6, seed=0):
        y = np.arange(rows) % classes
        noise = np.random.default_rng(seed).normal(size=(rows, features))
        return noise + apart * np.eye(classes, features)[y], y

    return make


@pytest.fixture(scope="session")
def real():
    """Loads a standardised table of scikit-learn's: 170 rows, their y, and the rest."""

    def load(name):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        order = np.random.default_rng(0).permutation(len(y))
        X, y = scale(X[order]), scale(y[order]) if name == "diabetes" else y[order]
        return X[:170], y[:170], X[170:]

    return load
