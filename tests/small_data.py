"""Seeded data sets that are small enough for cvxpy."""

import numpy as np


def sample(kind, rows=30, features=4, seed=0):
    """(X, y, sample_weight). The "binary" classes overlap."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, features))
    signal = X[:, 0] - 0.5 * X[:, 1] + 0.6 * random.standard_normal(rows)
    ranks = np.argsort(np.argsort(signal)) * 3 // rows
    y = {
        "binary": np.where(signal > np.median(signal), 1.0, -1.0),
        "separable": np.where(X[:, 0] > np.median(X[:, 0]), 1.0, -1.0),
        "classes": ranks,
        "real": signal,
        "positive": np.exp(signal / 2),
        "shares": 1 / (1 + np.exp(-signal)),
        "counts": random.poisson(np.exp(signal / 2)).astype(float),
        "none": None,
    }[kind]
    return X, y, random.uniform(0.5, 2.0, rows)
