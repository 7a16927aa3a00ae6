"""Declare an SVM, get its Fenchel dual, and train it fast with a certificate.

The names in `__all__` are the public interface, with `fenchelsvm.problems`,
`fenchelsvm.solvers`, `fenchelsvm.svm` and `fenchelsvm.plot`. Each is imported when
it is first used, because sympy, cvxpy, numba and scikit-learn are slow to load.
"""

# What is loaded later needs these, and Python refuses them once its main thread ends.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.2.0"

# In a clone, solvers/ and problems/ lie beside this folder rather than inside it.
if not (Path(__file__).parent / "solvers").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

_EXPORTS = {
    "errors": "ConvergenceWarning DeclinedError FormulaError NoSolutionError "
    "NotConvexError",
    "model.problem": "Problem",
    "model.minimize": "minimize",
    "model.expressions": "Data Function Variable",
    "model.coupled": "norm sum_largest",
    "model.user_function": "ConvexFunction",
    "model.operations": "edges mean pairs pick stack sum",
    "model.regularizers": "L1 L2 BiasCost BiasPenalty Box GroupLasso NuBudget Subspace",
    "model.formulas": "Loss Radial Regularizer",
    "model.operators": "Affine Design Operator Pairwise",
    "model.kernels": "RBF Laplacian Linear Polynomial Precomputed Sigmoid",
    "model.losses": "Ball EpsilonInsensitive Expectile Exponential HardEpsilon "
    "HardMargin Hinge Huber Logistic OneClass Perceptron Pinball Poisson Squared "
    "SquaredEpsilonInsensitive SquaredHinge",
    "model.multiclass": "CrammerSinger Simplex Softmax TopKHinge WestonWatkins",
    "display.dual": "dualize",
    "fit.solve": "solve",
    "fit.path": "path",
    "fit.model": "Model",
    "fit.certificate": "Certificate",
    "verification.verify": "verify",
    "tuning.tune": "tune",
    "tuning.grid": "grid",
    "io.model_file": "load",
    "svm.general": "Classifier Regressor",
    "svm.tuned": "TunedClassifier TunedRegressor",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
_SUBPACKAGES = ("plot", "problems", "solvers", "svm")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
