"""The cases that are raced against the peers."""

from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks.data import load

DECADES = {"C": 1.0, "gamma": 0.5}  # how far a drawn value may lie from the tuned one


@dataclass(frozen=True)
class Case:
    """`estimator` names a class of sklearn.svm, and `parameters` are its own."""

    data: str
    rows: int | None
    scaling: str | None
    estimator: str
    parameters: dict = field(default_factory=dict)
    keep_sparse: bool = False

    def load(self, rows=None):
        (X, y), (X_test, y_test) = load(
            self.data, rows or self.rows, self.scaling, self.keep_sparse
        )
        if self.data == "mnist5k":  # odd against even
            y, y_test = 2 * (y % 2) - 1, 2 * (y_test % 2) - 1
        if self.estimator.endswith("SVR"):
            both = np.concatenate([y, y_test])
            y, y_test = ((each - both.mean()) / both.std() for each in (y, y_test))
        return (X, y), (X_test, y_test)

    def drawn(self, rng):
        """The case with parameters at random around its own."""
        values = {
            key: value * 10 ** (DECADES[key] * rng.uniform(-1, 1))
            for key, value in self.parameters.items()
            if key in DECADES
        }
        return replace(self, parameters=self.parameters | values)


def _svc(data, rows, scaling, C, gamma, sparse=False, **more):
    return Case(data, rows, scaling, "SVC", {"C": C, "gamma": gamma, **more}, sparse)


def _svr(data, rows, C, gamma, epsilon):
    parameters = {"C": C, "gamma": gamma, "epsilon": epsilon}
    return Case(data, rows, "standard", "SVR", parameters)


def _linear(data, loss):
    return Case(data, None, None, "LinearSVC", {"C": 1, "loss": loss}, True)


def _one_class(data, scaling, gamma):
    return Case(data, 25_000, scaling, "OneClassSVM", {"nu": 0.1, "gamma": gamma})


NARROW = {
    "checkerboard": _svc("checkerboard", 40_000, None, 1000, 30),
    "cod-rna": _svc("cod-rna", None, None, 32, 0.5),
    "magic": _svc("magic", 15_000, "standard", 100, 0.1),
    "ijcnn1": _svc("ijcnn1", None, None, 32, 2),
    "a9a": _svc("a9a", None, None, 1, 0.05),
    "cadata": _svr("cadata", 16_000, 10, 0.5, 0.1),
    "cpusmall": _svr("cpusmall", 7_000, 10, 1 / 12, 0.05),
}
SHAPES = {
    "mnist5k": _svc("mnist5k", 4_500, "pixels", 10, 0.02),
    "reuters": _svc("reuters", None, None, 10, 1, sparse=True),
    "letter": _svc("letter", 15_000, "symmetric", 16, 4),
    "a9a-linear": _linear("a9a", "hinge"),
    "ijcnn1-linear": _linear("ijcnn1", "hinge"),
    "usps": _svc("usps", None, None, 10, 0.03),
    "sector-linear": _linear("sector", "squared_hinge"),
    "w8a": _svc("w8a", None, None, 10, 0.05, sparse=True),
    "ijcnn1-poly": _svc("ijcnn1", None, None, 10, 1, kernel="poly", degree=3, coef0=1),
}
NU = {
    "magic-nu": Case("magic", 15_000, "standard", "NuSVC", {"nu": 0.35, "gamma": 0.1}),
    "ijcnn1-nu": Case("ijcnn1", 25_000, None, "NuSVC", {"nu": 0.08, "gamma": 2}),
    "cadata-nu": Case("cadata", 10_000, "standard", "NuSVR", {"nu": 0.5, "gamma": 0.5}),
    "cpusmall-nu": Case("cpusmall", 7_000, "standard", "NuSVR", {"gamma": 1 / 12}),
    "shuttle-one": _one_class("shuttle", "standard", 1 / 9),
    "cod-rna-one": _one_class("cod-rna", None, 0.125),
}
# Most rows of these end as support vectors.
CROWDED = {
    "magic-crowded": _svc("magic", 10_000, "standard", 1, 3),
    "cadata-crowded": _svr("cadata", 10_000, 1, 0.5, 0.01),
    "usps-crowded": _svc("usps", 4_000, None, 10, 0.15),
}
# For reporting only: choose no constant of a solver by these.
HELD_OUT_NARROW = {
    "svmguide1": _svc("svmguide1", None, "symmetric", 2, 2),
    "covtype15k": _svc("covtype15k", None, "unit", 32, 2),
    "phishing": _svc("phishing", None, None, 8, 2),
    "abalone": _svr("abalone", None, 4, 0.125, 0.1),
    "space_ga": _svr("space_ga", None, 16, 0.125, 0.1),
}
HELD_OUT_SHAPES = {
    "dna": _svc("dna", None, None, 16, 1 / 64),
    "satimage": _svc("satimage", None, "symmetric", 16, 1),
    "segment": _svc("segment", None, "symmetric", 64, 1),
    "shuttle": _svc("shuttle", None, "symmetric", 2048, 8),
}
COVTYPE = _svc("covtype", 464_810, "unit", 32, 32)
CASES = {**NARROW, **SHAPES, **NU}
