"""How estimators call the library's fit, and how they report one that fell short."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import exceptions

from fenchelsvm import errors
from fenchelsvm.kernels.device import using_device
from fenchelsvm.kernels.matrices import Array, Matrix

if TYPE_CHECKING:
    from fenchelsvm.fit.model import Model
    from fenchelsvm.fit.training import Trainer
    from fenchelsvm.model.problem import Problem

# On a handful of rows the last digits cost about as much as the call itself, so
# such a fit is finished exactly, and no longer depends on the solver's path.
FEW_ROWS, EXACT = 64, 1e-10
# On a small table one more digit is cheap, and it narrows the gap to about 1%.
SMALL_ROWS, ONE_MORE_DIGIT, FINE = 2000, 1 / 8, 1e-4
FINEST = 1e-13


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by filters for scikit-learn's warning and for the library's own."""


@dataclass(frozen=True)
class Settings:
    """The options of `fenchelsvm.solve` that estimators have."""

    tol: float
    n_jobs: int | None = None
    solver: Any = "auto"
    time_limit: float | None = None
    max_iter: int | None = None
    verbose: bool = False
    device: str | None = None
    fills_unset: bool = False
    """scikit-learn's own estimators have its defaults, and leave nothing open."""
    unit: float = 1.0
    """The unit of the decisions, if `tol` is also to hold in the targets' own."""

    def aim(self, weights: Array) -> float:
        """The violation to solve for."""
        rows, aim = np.count_nonzero(weights), self.tol
        if self.solver == "auto" and rows <= FEW_ROWS:
            aim = min(aim, EXACT)
        elif self.solver == "auto" and rows <= SMALL_ROWS and self.max_iter is None:
            aim *= ONE_MORE_DIGIT if aim > FINE else 1
        return float(min(aim, max(self.tol / self.unit, FINEST)))

    def solve(
        self,
        problem: Problem,
        X: Matrix,
        y: Array | None,
        weights: Array,
        kind: type[Trainer] | None = None,
        inputs: Any = None,
        rest_weights: Array | None = None,
    ) -> Model:
        """`fenchelsvm.solve` without its warning, which `report` gives."""
        from fenchelsvm.fit.data import Data
        from fenchelsvm.fit.defaults import with_defaults
        from fenchelsvm.fit.monitor import Monitor
        from fenchelsvm.fit.solve import solve_checked
        from fenchelsvm.fit.training import Trainer
        from fenchelsvm.solvers.registry import find

        monitor = Monitor(
            self.aim(weights), self.time_limit, self.max_iter, progress=self.verbose
        )
        with using_device(self.device):
            data = Data.checked(problem, X, y, weights, None, data=inputs)
            if rest_weights is not None:
                data = replace(data, rest_weights=rest_weights[data.rows])
            if self.fills_unset:
                problem = with_defaults(problem, data)
            trainer = (kind or Trainer)(problem, find(self.solver), monitor)
            return self._judged(solve_checked(trainer, data, None, self.n_jobs))

    def _judged(self, model: Model) -> Model:
        """The model with the status that `tol` gives it, whatever was aimed for."""
        if model.status in ("optimal", "stationary"):
            return model
        if model.certificate.meets(self.tol):
            return replace(model, status="optimal")
        is_indefinite = model.problem.operator.kernel._is_semidefinite() is not True
        is_still = model.certificate.violation <= self.tol
        if is_indefinite and is_still and model.certificate.dual == -np.inf:
            return replace(model, status="stationary")
        return model

    def report(self, model: Model) -> bool:
        """Warn if the fit ended short of `tol`, and return whether it did."""
        from fenchelsvm.fit.solve import shortfall

        if self.verbose:
            print(model)
        violation = model.certificate.violation
        message = shortfall(model.status, violation, self.tol)
        if model.status == "max_steps":
            message = (
                f"Solver terminated early (max_iter={self.max_iter}).  Consider "
                "pre-processing your data with StandardScaler or MinMaxScaler. Or "
                "leave max_iter at its default, since a fit always ends by itself. The "
                f"violation is {violation:.1e}, above tol = {self.tol:g}"
            )
        if message:
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return message is not None
