"""R = h(λ/2·‖w‖²) has the solution of the ridge θλ at which θ ∈ ∂h(λ/2·‖w‖²)."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from fenchelsvm.duality.lower_terms import tabulate
from fenchelsvm.fit.training import Fit, Start, Trainer
from fenchelsvm.model.binding import Sample

LOG_RANGE = 60.0  # θ is sought between e^−60 and e^60
INNER_SHARE = 0.01  # of tol, for each solve, so that its error does not mislead


class _Found(Exception):
    """Leaves the root finder."""


def fit_radial(trainer: Trainer, sample: Sample, start: Start | None) -> Fit:
    search = _Search(trainer, sample, start)
    try:
        here, mismatch, stride = 0.0, search.mismatch(0.0), 1.0
        while abs(here) < LOG_RANGE:
            there = here - math.copysign(stride, mismatch)
            if search.mismatch(there) * mismatch < 0:
                brentq(search.mismatch, here, there, xtol=1e-15, maxiter=60, disp=False)
                break
            here, stride = there, 1.5 * stride
    except _Found:
        pass
    return min(search.fits.values(), key=lambda pair: pair[1].certificate.violation)[1]


class _Search:
    def __init__(self, trainer: Trainer, sample: Sample, start: Start | None) -> None:
        radial = trainer.problem._penalties.radial
        assert radial is not None
        self.trainer, self.sample, self.start, self.radial = (
            trainer,
            sample,
            start,
            radial,
        )
        self.terms = tabulate(radial._composite({}), {}, np.ones(1))  # a = −θ
        self.fits: dict[float, tuple[float, Fit]] = {}

    def mismatch(self, log_theta: float) -> float:
        """How much θ exceeds h' at its own solution; it rises with θ."""
        if log_theta not in self.fits:
            # Beyond the largest slope of h, its conjugate gives no lower bound.
            theta = min(math.exp(log_theta), -float(self.terms.lower[0]))
            self.fits[log_theta] = self._attempt(theta)
        mismatch, fit = self.fits[log_theta]
        interrupted = fit.solution.status not in ("optimal", "stalled")
        if interrupted or fit.certificate.meets(self.trainer.monitor.tol / 10):
            raise _Found
        return mismatch

    def _attempt(self, theta: float) -> tuple[float, Fit]:
        trainer, radial = self.trainer, self.radial
        lam = trainer.problem._penalties.ridge + theta * radial.lam
        fit = trainer.fit_at(
            self.sample, lam, self.start, INNER_SHARE * trainer.monitor.tol
        )
        self.start, inner = fit.as_start(), fit.certificate
        s = max(fit.checked.ridge * radial.lam / lam, 0.0)
        # A proximal step towards ∂h(s), which is continuous even where h has a kink.
        given = np.array([[s], [-theta], [s / theta + 1e-300]])
        wanted = -float(self.terms.respond(*given)[0][0])
        mismatch = (theta - wanted) / max(theta, wanted)
        reach = float(np.abs(fit.checked.scores).max()) / fit.lowering.form.scale
        primal = inner.primal - theta * s + float(radial._declared().evaluate({"s": s}))
        dual = inner.dual + self._best_bound(theta, fit.checked.ridge)
        gap = max(primal - dual, 0.0) if inner.gap < math.inf else math.inf
        violation = max(inner.violation, 4 * abs(mismatch) * reach)
        distance = math.sqrt(2 * (gap / lam + inner.distance**2))
        certificate = replace(inner, primal=primal, dual=dual, gap=gap)
        certificate = replace(certificate, violation=violation, distance=distance)
        return mismatch, replace(fit, certificate=certificate)

    def _best_bound(self, theta: float, ridge: float) -> float:
        """What h adds to the dual value. Any θ gives a bound: at w = 0, a small one."""
        base, lam = self.trainer.problem._penalties.ridge, self.radial.lam
        thetas = theta * np.logspace(0, -16, 17)
        conjugates = self.terms.take(np.zeros(len(thetas), np.intp)).values(-thetas)
        growth = (base + theta * lam) / (base + thetas * lam)
        return float((max(ridge, 0.0) * (1 - growth) - conjugates).max())
