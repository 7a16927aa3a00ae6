"""The estimators of `sklearn.svm`, with the same parameters and attributes.

Each is a declaration of a `Problem`, and adds `certificate_`, `problem_` and `n_jobs`.
"""

from fenchelsvm.svm.classifiers import SVC, NuSVC
from fenchelsvm.svm.linear import LinearSVC, LinearSVR, l1_min_c
from fenchelsvm.svm.one_class import OneClassSVM
from fenchelsvm.svm.regressors import SVR, NuSVR

__all__ = [
    "SVC",
    "SVR",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "l1_min_c",
]
