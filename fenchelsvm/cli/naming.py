"""From options to a problem. What they leave open is chosen to suit the data."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fenchelsvm.cli.console import note
from fenchelsvm.cli.options import ProblemOptions
from fenchelsvm.io.problem_data import part_from_data, task_of
from fenchelsvm.io.problem_file import read_problem
from fenchelsvm.kernels.matrices import Matrix, squared_norms
from fenchelsvm.model.kernels import RBF, Laplacian, Linear, Precomputed
from fenchelsvm.model.losses import EpsilonInsensitive, Huber, Pinball
from fenchelsvm.model.operators import Affine, Pairwise
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import BiasCost, NuBudget
from fenchelsvm.tables.messages import quoted

if TYPE_CHECKING:
    from fenchelsvm.io.training import TrainingData

DEFAULT_LOSSES = {"regression": "EpsilonInsensitive", "unsupervised": "OneClass"}
TEXT_WIDTH, TEXT_DENSITY = 1000, 0.05  # wider and sparser data gets a linear kernel
_KERNEL_ALIASES = {"poly": "Polynomial", "gaussian": "RBF"}
_KERNEL_PARAMETERS = "gamma", "degree", "coef0"
_NAME = r"[A-Za-z][\w-]{2,}( [A-Za-z]{2,})*"


def split_assignment(text: str, option: str) -> tuple[str, list[float]]:
    """The name and the numbers in "name=1,2"."""
    name, _, values = text.partition("=")
    try:
        return name.strip(), [float(each) for each in values.split(",")]
    except ValueError:
        raise ValueError(
            f"{option} {quoted(text)} is not a name, '=' and numbers, such as lam=0.5"
        ) from None


class Naming:
    """The options that name a problem. They are checked before any data is read."""

    def __init__(self, options: ProblemOptions) -> None:
        self.task: Any = options.task and options.task.value
        self.values, self.in_formula = _values(options)
        self.from_file: Problem | None = None
        self.kernel: Any = None
        self.loss: Any = None
        if options.problem is not None:
            if options.loss or options.kernel or self.values:
                raise ValueError(
                    "--problem names the whole problem; put --loss, --kernel, --lam, "
                    "-C, --gamma and --param into that file, or leave --problem out"
                )
            self.from_file = read_problem(options.problem)
            task = task_of(self.from_file.loss, self.from_file.operator)
            self._settle_task(task, "the problem file")
        if options.kernel is not None:
            name = _KERNEL_ALIASES.get(options.kernel.lower(), options.kernel)
            self.kernel = self._kernel(name)
        if options.loss is not None:
            self.loss = self._loss(options.loss.strip())
            if self.task != "ranking":
                self._settle_task(task_of(self.loss, Affine()), "--loss")

    @property
    def is_precomputed(self) -> bool:
        kernel = self.from_file.operator.kernel if self.from_file else self.kernel
        return isinstance(kernel, Precomputed)

    def _settle_task(self, task: str, source: str) -> None:
        if self.task not in (None, task):
            raise ValueError(
                f"{source} is for the task {task}, but --task says {self.task}; "
                "change one of them"
            )
        self.task = task

    def _kernel(self, name: str) -> Any:
        given = {k: v for k, v in self.values.items() if k in _KERNEL_PARAMETERS}
        return part_from_data("kernel", {"type": name, **given}, f"--kernel {name}")

    def _loss(self, text: str) -> Any:
        if called := re.fullmatch(rf"({_NAME})\((\w+ *=[^=].*)?\)", text):
            raise ValueError(
                f"write --loss {called[1]}, and each parameter as --param NAME=NUMBER"
            )
        others = "lam", "nu", *_KERNEL_PARAMETERS
        table = {name: v for name, v in self.values.items() if name not in others}
        if re.fullmatch(_NAME, text):
            table["type"] = text
        else:
            task = None if self.task == "ranking" else self.task
            table |= {"expr": text, "task": task, **self.in_formula}
        return part_from_data("loss", table, "--loss")

    def problem(self, data: TrainingData | None = None) -> Problem:
        if self.from_file is not None:
            return self.from_file
        task = data.task if data else self.task or "classification"
        loss = self.loss or self._loss(DEFAULT_LOSSES.get(task, "Hinge"))
        kernel = self.kernel or self._kernel(self._default_kernel(data))
        lam, nu = 1.0, self.values.get("nu")
        if data and hasattr(kernel, "gamma") and "gamma" not in self.values:
            kernel = kernel.replace(gamma=_suited_gamma(kernel, data.X))
        if data and data.y is not None and task == "regression":
            loss, lam = self._suited_to_targets(loss, _spread(data.y))
        ridge = {"type": "L2", "lam": self.values.get("lam", lam)}
        regularizer = part_from_data("regularizer", ridge, "--lam")
        if task == "unsupervised" or nu is not None:
            kind = BiasCost if task == "unsupervised" else NuBudget
            budget = {"type": kind.__name__, "nu": 0.5 if nu is None else nu}
            if task == "classification":
                budget["equality"] = True
            regularizer += part_from_data("regularizer", budget, "--param")
        operator = (Pairwise if task == "ranking" else Affine)(kernel=kernel)
        return Problem(regularizer=regularizer, operator=operator, loss=loss)

    def _default_kernel(self, data: TrainingData | None) -> str:
        if {"degree", "coef0"} & self.values.keys():
            return "Polynomial"
        if data and sparse.issparse(data.X) and "gamma" not in self.values:
            rows, width = data.X.shape
            if width > TEXT_WIDTH and data.X.nnz < TEXT_DENSITY * rows * width:
                note("The data is wide and sparse, like text, so the kernel is linear.")
                return Linear.__name__
        return RBF.__name__

    def _suited_to_targets(self, loss: Any, spread: float) -> tuple[Any, float]:
        """The loss and lam that do here what the usual ones do on standard targets."""
        if "eps" in type(loss).model_fields and "eps" not in self.values:
            loss = loss.replace(eps=0.0 if "nu" in self.values else _short(spread / 10))
        if isinstance(loss, Huber):
            return loss, _short(min(1.0, float(np.mean(loss.kappa)) / spread))
        grows_linearly = isinstance(loss, EpsilonInsensitive | Pinball)
        return loss, _short(1 / spread) if grows_linearly else 1.0


def _values(options: ProblemOptions) -> tuple[dict[str, Any], dict[str, Any]]:
    """The given parameters by name, and apart from them those that a formula names."""
    flags = {"lam": options.lam, "gamma": options.gamma}
    values: dict[str, Any] = {name: v for name, v in flags.items() if v is not None}
    if options.C is not None:
        if options.lam is not None:
            raise ValueError("-C is 1/lam; give -C or --lam, not both")
        if not 0 < options.C < np.inf:
            raise ValueError(f"-C must be a positive number, not {options.C:g}")
        values["lam"] = 1 / options.C
    in_formula: dict[str, Any] = {}
    text = (options.loss or "").strip()
    symbols = () if re.fullmatch(_NAME, text) else re.findall(r"\w+", text)
    for assignment in options.param or ():
        name, numbers = split_assignment(assignment, "--param")
        home = in_formula if name in symbols else values
        if name in home:
            raise ValueError(f"{name} is given twice; give it once")
        home[name] = numbers if len(numbers) > 1 else numbers[0]
    return values, in_formula


def _short(value: float) -> float:
    """Three digits, so that a chosen value can be typed again."""
    return float(f"{value:.3g}")


def _spread(values: Any) -> float:
    size = float(np.abs(values).max()) or 1.0
    return size * float(np.std(values / size)) or 1.0


def _suited_gamma(kernel: Any, X: Matrix) -> float:
    """1/features on standardised data, and the like of that on any other."""
    rows = X.shape[0]
    with np.errstate(all="ignore"):
        if isinstance(kernel, Laplacian):
            size = abs(X if sparse.issparse(X) else X - X.mean(axis=0)).sum() / rows
        elif not isinstance(kernel, RBF):
            size = squared_norms(X).mean()
        elif sparse.issparse(X):
            _, column = np.unique(X.indices, return_inverse=True)
            mean = np.bincount(column, X.data) / rows
            absent = rows - np.bincount(column)
            size = (np.square(X.data - mean[column]).sum() + absent @ mean**2) / rows
        else:
            size = X.var(axis=0).sum()
    return _short(1 / size) if 1e-300 < size < np.inf else 1.0
