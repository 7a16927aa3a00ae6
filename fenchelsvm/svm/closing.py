"""Closing the duality gap that `tol` leaves open under a large C.

A violation within `tol` costs C times as much in the objective. So where the data can
be fitted almost exactly, a fit may meet `tol` at many times the optimal value.
"""

from __future__ import annotations

from dataclasses import replace

from fenchelsvm.duality.lower import Sample
from fenchelsvm.fit.training import Fit, Start, Trainer

GAP_SHARE = 5e-3  # of the optimal value; a looser tol allows more
MAX_ROWS = 2000  # beyond this, the further digits would take a time that is noticed
SMALLEST_TOL = 1e-13
ROUNDS = 3
# One more digit at once costs far less than a second solve, and mostly spares it.
FIRST_CUT, SMALLEST_FIRST = 8, 1e-4


class ClosingTrainer(Trainer):
    """Goes on at a tighter tol while the gap of a small problem is wide."""

    def fit(self, sample: Sample, start: Start | None = None) -> Fit:
        penalties, tol = self.problem._penalties, self.monitor.tol
        if len(sample.weights) > MAX_ROWS or penalties.radial:
            return super().fit(sample, start)
        first = tol / FIRST_CUT if tol > SMALLEST_FIRST else tol
        fit = self.fit_at(sample, penalties.ridge, start, first)
        share = max(GAP_SHARE, 5 * tol)
        for _ in range(ROUNDS):
            known = fit.certificate
            allowed = share * known.dual
            if not (0 < allowed < known.gap and SMALLEST_TOL < known.violation <= tol):
                break
            # The gap is at most proportional to the violation.
            aim = max(known.violation * allowed / known.gap / 10, SMALLEST_TOL)
            closer = self.fit_at(sample, fit.lowering.form.lam, fit.as_start(), aim)
            found = closer.certificate
            if not (found.violation <= tol and found.gap < known.gap):
                break
            steps = fit.solution.steps + closer.solution.steps
            fit = replace(closer, solution=replace(closer.solution, steps=steps))
            if found.violation > aim:
                break
        return fit
