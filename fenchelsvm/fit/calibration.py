"""What a model learns from held-out decisions: probabilities, a threshold, intervals.

Probabilities are p = softmax(slope·s + offsets) for class scores s, fitted by maximum
likelihood. For two classes that is the sigmoid of Platt (2000), and without offsets it
is temperature scaling (Guo, Pleiss, Sun and Weinberger, 2017). Intervals are conformal:
a quantile of the held-out absolute residuals (Lei et al., 2018).
"""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fenchelsvm.fit.voting import coupled_probabilities
from fenchelsvm.kernels.matrices import Array, Index

LEVELS = np.r_[np.arange(1, 180) / 200, np.arange(900, 1000) / 1000, 0.9999]


@dataclass(frozen=True, eq=False)
class Calibration:
    """A classifier has `slope` and `offsets`, and a regressor has `widths`.

    Of two classes, the second is predicted above `threshold`. `widths` holds the
    interval's half-width for each of `LEVELS` that the held-out rows can vouch for,
    with a column for each of several targets.
    One against one there may be `sigmoids` instead of a slope: for
    each pair of classes, the slope and the offset of its log-odds, as two rows.
    """

    threshold: float = 0.0
    slope: float | None = None
    offsets: Array | None = None
    widths: Array | None = None
    sigmoids: Array | None = None

    @property
    def has_probabilities(self) -> bool:
        return self.slope is not None or self.sigmoids is not None

    def probabilities(self, decisions: Array, by_pairs: bool) -> Array:
        if self.sigmoids is not None:
            odds = self.sigmoids[0] * decisions + self.sigmoids[1]
            return coupled_probabilities((1 + np.tanh(odds / 2)) / 2)
        assert self.slope is not None and self.offsets is not None
        scores = class_scores(decisions, len(self.offsets), by_pairs)
        return np.exp(_log_softmax(self.slope * scores + self.offsets))

    def width(self, level: float) -> Array:
        """Of the least stored level that is at least `level`; infinite if none is."""
        if not (isinstance(level, Real) and 0 < float(level) < 1):
            raise ValueError(
                f"level must lie between 0 and 1, such as 0.9; got {level!r}"
            )
        assert self.widths is not None
        place = np.searchsorted(LEVELS, level - 1e-12)
        if place < len(self.widths):
            return np.asarray(self.widths[place])
        return np.full(self.widths.shape[1:], np.inf)


UNCALIBRATED = Calibration()


def class_scores(decisions: Array, classes: int, by_pairs: bool) -> Array:
    """A column for each class. Of pairs, it is the decision against its worst rival."""
    if decisions.ndim == 1:
        return np.column_stack([-decisions, decisions]) / 2
    if not by_pairs:
        return decisions
    first, second = np.triu_indices(classes, 1)
    signs = ((second == k) * 1.0 - (first == k) for k in range(classes))
    return np.column_stack(
        [(decisions[:, sign != 0] * sign[sign != 0]).min(axis=1) for sign in signs]
    )


def fitted_probabilities(scores: Array, ranks: Index, weights: Array) -> Calibration:
    """Offsets are kept only if they pass a likelihood-ratio test at about 5%.

    Without them the most probable class is the one with the highest score.
    """
    rows, classes = scores.shape
    count, shares = max(weights.sum(), rows), weights / weights.sum()
    # As in Platt's method, imagined errors keep the slope finite on separable rows.
    doubt = 1 / (count + 2)
    targets = (ranks[:, None] == np.arange(classes)) * (1 - doubt) + doubt / classes
    centre = shares @ scores
    size = float(np.sqrt(shares @ np.square(scores - centre).mean(axis=1)))
    if size <= 1e-9 * np.abs(scores).max():
        return Calibration(slope=0.0, offsets=np.log(shares @ targets))
    plain, plain_loss = _most_likely(scores / size, targets, shares, False)
    full, full_loss = _most_likely((scores - centre) / size, targets, shares, True)
    if count * (plain_loss - full_loss) <= classes:
        return Calibration(slope=plain[0] / size, offsets=np.zeros(classes))
    slope = full[0] / size
    return Calibration(slope=slope, offsets=full[1:] - slope * centre)


def _most_likely(
    scores: Array, targets: Array, shares: Array, has_offsets: bool
) -> tuple[Array, float]:
    """The slope, which may not be negative, with the offsets; and their log loss."""
    from scipy.optimize import minimize

    def log_loss(point: Array) -> tuple[float, Array]:
        logs = _log_softmax(point[0] * scores + point[1:])
        errors = (np.exp(logs) - targets) * shares[:, None]
        gradient = np.r_[(errors * scores).sum(), errors.sum(axis=0)]
        return -float(shares @ (targets * logs).sum(axis=1)), gradient

    free = (None, None) if has_offsets else (0, 0)
    found = minimize(
        log_loss,
        np.zeros(1 + scores.shape[1]),
        method="L-BFGS-B",
        jac=True,
        bounds=[(0, None), *[free] * scores.shape[1]],
        options={"ftol": 1e-14, "gtol": 1e-9, "maxiter": 200},
    )
    return found.x, float(found.fun)


def _log_softmax(z: Array) -> Array:
    z = z - z.max(axis=1, keepdims=True)
    return z - np.log(np.exp(z).sum(axis=1, keepdims=True))


def fitted_intervals(residuals: Array, weights: Array) -> Calibration:
    """Of n residuals, the ⌈(n + 1)·level⌉-th smallest is the half-width."""
    if residuals.ndim > 1:
        each: list[Any] = [fitted_intervals(r, weights).widths for r in residuals.T]
        count = min(map(len, each))
        return Calibration(widths=np.column_stack([w[:count] for w in each]))
    order = np.argsort(np.abs(residuals))
    totals = np.cumsum(weights[order])
    new_row = min(1.0, float(weights.mean()))
    places = np.searchsorted(totals, (LEVELS - 1e-12) * (totals[-1] + new_row))
    return Calibration(widths=np.abs(residuals)[order[places[places < len(order)]]])
