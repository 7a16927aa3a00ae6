"""Ordinal regression: one w, and a threshold between each two ranks."""

import numpy as np
from sklearn.datasets import load_diabetes

import fenchelsvm as fs


class Thresholds(fs.Operator):
    """t = ⟨w, φ(x)⟩ − b_k, which should be positive if the rank of x is above k."""

    def design(self, y, weights, group):
        count = y.max()  # y holds the ranks 0, 1, ...
        row, k = np.divmod(np.arange(len(y) * count), count)
        above = np.where(y[row] > k, 1, -1)
        return fs.Design(above, weights[row], A=row, E=-np.eye(count)[k])

    def predict(self, scores, bias):
        return (scores[:, None] > bias).sum(axis=1)


X, progression = load_diabetes(return_X_y=True)
stage = 1 + np.digitize(progression, [90, 140, 210])

problem = fs.Problem(fs.L2(lam=1.0), Thresholds(fs.RBF(gamma=5.0)), fs.Hinge())
print(fs.dualize(problem))
print(report := fs.verify(problem, X[:60], stage[:60]))
assert report.ok
model = fs.solve(problem, X[:350], stage[:350])
print(model, "thresholds:", model.bias, sep="\n")
print("mean error in stages:", np.abs(model.predict(X[350:]) - stage[350:]).mean())
