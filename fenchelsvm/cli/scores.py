"""The score of predictions that come in chunks, in constant memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fenchelsvm.kernels.matrices import Array


class Score:
    """Rows without a target are not counted."""

    def __init__(self, task: str) -> None:
        self.task, self.count, self.hits = task, 0, 0
        self.origin = self.errors = self.sum = self.squares = 0.0

    def add(self, predicted: Array, y: Array | None) -> None:
        if self.task == "unsupervised":
            self.count += len(predicted)
            self.hits += int(np.sum(predicted < 0))
        if y is None or self.task not in ("classification", "regression"):
            return
        known = ~np.isnan(y) if y.dtype.kind == "f" else y != ""
        predicted, y = predicted[known], y[known]
        if self.task == "classification":
            as_read = predicted.astype(float if y.dtype.kind == "f" else str)
            self.hits += int(np.sum(as_read == y))
        elif len(y):
            # Sums about the first target do not cancel when the targets are large.
            self.origin = self.origin if self.count else float(y[0])
            self.errors += float(np.square(predicted - y).sum())
            self.sum += float(np.sum(y - self.origin))
            self.squares += float(np.square(y - self.origin).sum())
        self.count += len(y)

    def result(self) -> tuple[str, dict[str, Any]] | None:
        """A line for a person, and the same as facts."""
        if not self.count:
            return None
        share = self.hits / self.count
        counted = f"{100 * share:.6g}% ({self.hits}/{self.count})"
        if self.task == "unsupervised":
            return f"Outliers: {counted}", {"outliers": self.hits}
        if self.task == "classification":
            return f"Accuracy: {counted}", {"scored": self.count, "accuracy": share}
        total = self.squares - self.sum * self.sum / self.count
        rmse = math.sqrt(self.errors / self.count)
        r2 = 1 - self.errors / total if total > 0 else math.nan
        line = f"RMSE: {rmse:.6g}, R²: {r2:.4f} ({self.count} rows)"
        return line, {"scored": self.count, "rmse": rmse, "r2": r2}
