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

__version__ = "0.5.0"

# In a clone, solvers/ and problems/ lie beside this folder rather than inside it.
if not (Path(__file__).parent / "solvers").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

_EXPORTS = {
    "model.problem": "Problem",
    "display.dual": "dualize",
    "verification.verify": "verify",
    "fit.solve": "solve",
    "fit.path": "path",
    "tuning.tune": "tune",
    "tuning.grid": "grid",
    "io.model_file": "load",
    "fit.model": "Model",
    "fit.certificate": "Certificate",
    "model.minimize": "minimize",
    "model.expressions": "Data Function Variable",
    "model.operations": "sum mean pick edges pairs stack",
    "model.coupled": "norm sum_largest",
    "model.losses": "Hinge SquaredHinge HardMargin Perceptron Logistic Exponential "
    "Squared EpsilonInsensitive SquaredEpsilonInsensitive HardEpsilon Huber Pinball "
    "Expectile Poisson OneClass Ball",
    "model.multiclass": "Softmax Simplex CrammerSinger WestonWatkins TopKHinge",
    "model.regularizers": "L2 L1 Box GroupLasso BiasPenalty BiasCost NuBudget Subspace",
    "model.formulas": "Loss Regularizer Radial",
    "model.user_function": "ConvexFunction",
    "model.kernels": "Linear RBF Laplacian Polynomial Sigmoid Precomputed",
    "model.operators": "Affine Pairwise Operator Design",
    "svm.general": "Classifier Regressor",
    "svm.tuned": "TunedClassifier TunedRegressor",
    "errors": "ConvergenceWarning DeclinedError DeviceError FormulaError "
    "NoSolutionError NotConvexError",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
_SUBPACKAGES = ("plot", "problems", "solvers", "svm")

__all__ = list(_HOMES)  # in the order of the API page


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
