"""One convex problem, solved by every method and compared.

Every answer is put into the declared objective by the reference, and so bounds the
optimum from above whatever its source. The least of these values is the standard:
no dual value may exceed it, and every method that has finished must reach it.
Comparing values allows for biases and weights that are not unique.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality.existence import UnboundedError
from fenchelsvm.duality.lower import lower
from fenchelsvm.duality.optimality import rounding_level
from fenchelsvm.duality.rule import derive
from fenchelsvm.errors import DeclinedError, NoSolutionError
from fenchelsvm.fit.monitor import Monitor
from fenchelsvm.fit.training import Fit, Trainer
from fenchelsvm.model.binding import Sample
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.reference.objective import SLACK, Point, Primal
from fenchelsvm.solvers.reference.primal import solve_primal
from fenchelsvm.solvers.registry import find, plug_in_names
from fenchelsvm.verification.conjugate import conjugate_error
from fenchelsvm.verification.report import Result

PRIMAL, DUAL = "cvxpy, primal", "cvxpy, derived dual"
FAST = "smo", "newton", "linear"
TOL = 1e-8  # what the solvers are asked for
FINISHED = 1e-5  # the violation that is accepted of them
AGREEMENT = 1e-6  # of values, relative
# Steps bound the built-in solvers, since a first run spends its seconds compiling.
MAX_STEPS, MAX_SECONDS = 500_000, 30.0


@dataclass(frozen=True, eq=False)
class _Answer:
    method: str
    point: Point
    value: float
    allowed: float
    """How far the value can be from the optimum, given its violation and rounding."""
    fit: Fit | None = None


class Comparison:
    """`run` fills `results`, `failures` and `notes`."""

    def __init__(self, problem: Problem, sample: Sample) -> None:
        self.problem, self.sample = problem, sample
        dual = derive(problem.primal)
        ridges = {u.key: 1.0 for term in dual.coupled for u in term.unknowns}
        fixed = dict.fromkeys(problem.primal.margins, 0.0)
        self.form = lower(dual, sample, ridges, fixed).form
        if (reason := find("cvxpy").declines(self.form)) is not None:
            raise DeclinedError(
                f"cvxpy cannot verify this problem: {reason}; try fewer classes or "
                "features"
            )
        self.primal = Primal(problem, sample)
        self.results: list[Result] = []
        self.failures: list[str] = []
        self.notes: list[str] = []

    def run(self) -> None:
        if self.primal.losses and (error := conjugate_error(self.primal, self.form)):
            self.failures.append(error)
        names = {DUAL: "cvxpy"} | {name: name for name in (*FAST, *plug_in_names())}
        found = {PRIMAL: self._reference()}
        for method, name in names.items():
            found[method] = self._trained(method, name)
            if method == DUAL:
                self._raise_if_unsolvable(found[PRIMAL], found[DUAL])
        answers = [each for each in found.values() if isinstance(each, _Answer)]
        best = min(answers, key=lambda a: a.value + a.allowed, default=None)
        for method, answer in found.items():
            if isinstance(answer, _Answer):
                self.results.append(self._judged(answer, best or answer))
            elif not isinstance(answer, DeclinedError):
                self.results.append(Result(method, "FAILED"))
                self.failures.append(f"{method}: {type(answer).__name__}: {answer}")
        if not self.failures and not (best and self._is_confirmed(best)):
            self.failures.append(
                "no method solved the dual accurately, so nothing is confirmed; scale "
                "the features and targets, or raise lam."
            )

    def _is_confirmed(self, best: _Answer) -> bool:
        """Whether some dual value has closed the gap."""
        return any(
            each.dual >= best.value - best.allowed or each.verdict == "agrees"
            for each in self.results
            if each.method != PRIMAL
        )

    def _raise_if_unsolvable(self, primal: object, dual: object) -> None:
        """An optimum that is not attained shows in the dual alone."""
        if not isinstance(dual, NoSolutionError) or self.failures:
            return
        endless = any(isinstance(e, UnboundedError) for e in (dual, dual.__context__))
        if endless or isinstance(primal, NoSolutionError):
            raise dual

    def _reference(self) -> _Answer | Exception:
        try:
            point = solve_primal(self.primal)
        except NoSolutionError as error:
            return error
        return self._answer(PRIMAL, point, SLACK, 0.0)

    def _trained(self, method: str, name: str) -> _Answer | Exception:
        try:
            seconds = 10 + len(self.form) / 100 if method == DUAL else MAX_SECONDS
            monitor = Monitor(TOL, seconds, MAX_STEPS, progress=False)
            fit = Trainer(self.problem, find(name), monitor).fit(self.sample)
        except Exception as failure:  # a plug-in may raise anything
            return failure
        form, checked = fit.lowering.form, fit.checked
        terms, w = len(fit.alpha), checked.weights
        point = Point(
            scores=checked.scores.reshape(-1, form.outputs)[:terms],
            w=None if w is None else w.reshape(-1, form.outputs),
            squared_norm=2 * checked.ridge / form.lam if form.lam else 0.0,
            offsets=fit.offsets.reshape(-1, form.outputs),
            rho=fit.rho,
        )
        error = min(fit.certificate.violation, FINISHED) + rounding_level(
            form, checked.alpha
        )
        pull = float(np.abs(checked.alpha).sum())
        return replace(self._answer(method, point, max(error, SLACK), pull), fit=fit)

    def _answer(self, method: str, point: Point, error: float, pull: float) -> _Answer:
        """`error` is that of the decisions, and `pull` sums the losses' slopes."""
        primal, form = self.primal, self.form
        parts = primal.parts(point, error)
        t = primal.decisions(point)[:, 0]
        noise = sum(loss.noise(t[rows]).sum() for rows, loss in primal.losses)
        pull += form.terms.magnitudes(form.scale)[: point.scores.size].sum()
        allowed = AGREEMENT * np.abs(parts[np.isfinite(parts)]).sum()
        allowed += primal.factor * (noise + 2 * error * primal.scale * pull)
        return _Answer(method, point, float(parts.sum()), float(allowed))

    def _judged(self, answer: _Answer, best: _Answer) -> Result:
        method, fit, allowed = answer.method, answer.fit, answer.allowed + best.allowed
        result = Result(method, "agrees", answer.value)
        if answer is not best:
            result = replace(result, decisions=self._distance(answer, best))
        if fit is None:
            if answer.value <= best.value + allowed:
                return result
            self.notes.append(f"{method} stopped short of the optimum; scale the data.")
            return replace(result, verdict="unfinished")
        certificate = fit.certificate
        result = replace(result, dual=certificate.dual, violation=certificate.violation)
        if complaint := self._complaint(answer, fit, best):
            self.failures.append(f"{method}: {complaint}.")
            return replace(result, verdict="DISAGREES")
        if certificate.violation > FINISHED:
            self.notes.append(
                f"{method} stopped short of the optimum, and contradicts nothing."
            )
            return replace(result, verdict="unfinished")
        return result

    def _complaint(self, answer: _Answer, fit: Fit, best: _Answer) -> str | None:
        certificate, form = fit.certificate, fit.lowering.form
        allowed, optimum = answer.allowed + best.allowed, f"{best.value:.10g}"
        if certificate.dual > best.value + allowed:
            return (
                f"the dual value {certificate.dual:.10g} should be a lower bound, but "
                f"the primal reaches {optimum}"
            )
        if certificate.violation > FINISHED:
            blur = 100 * rounding_level(form, fit.checked.alpha)
            if fit.solution.status != "optimal" or fit.checked.violation <= max(
                blur, FINISHED
            ):
                return None
            return (
                "it claims an optimum, but violates the optimality conditions by "
                f"{certificate.violation:.1e}"
            )
        for name, value in ("primal", answer.value), ("dual", certificate.dual):
            if not abs(value - best.value) <= allowed:
                return f"its {name} value is {value:.10g}, but the optimum is {optimum}"
        moved = np.abs(answer.point.scores - best.point.scores).max()
        if self.primal.ridge and form.lam:  # w is unique, and near if the value is
            squared = 8 * allowed / self.primal.factor / self.primal.ridge
            if moved > math.sqrt(squared * self.form.diagonal.max()):
                return f"its decisions are off by {moved:.1e}, though w is unique"
        return None

    def _distance(self, answer: _Answer, best: _Answer) -> float:
        """The difference in the decisions, leaving out a bias that is not unique."""
        own, other = (self.primal.decisions(each.point) for each in (answer, best))
        whole = float(np.abs(own - other).max())
        scores = float(np.abs(answer.point.scores - best.point.scores).max())
        tied = answer.value <= best.value + answer.allowed + best.allowed
        visible = 1e-3 * self.sample.scale
        if not tied or whole <= visible:
            return whole
        if scores > visible:
            self.notes.append("different decisions reach the optimal value.")
            return whole
        self.notes.append(
            "the bias is not unique, so decisions are compared without it."
        )
        return scores
