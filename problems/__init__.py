"""Named variants. Each recipe returns a `Problem`; the kernel defaults to `RBF()`."""

from fenchelsvm.problems.checkerboard import checkerboard
from fenchelsvm.problems.coupled import (
    cvar,
    dwd,
    mkl,
    multi_output_svr,
    neyman_pearson,
    robust_svm,
    support_matrix_machine,
)
from fenchelsvm.problems.recipes import (
    elastic_net,
    enclosing_ball,
    hard_margin,
    kernel_logistic,
    lasso,
    ls_svm,
    nu_svc,
    nu_svr,
    one_class,
    quantile_regression,
    ranking,
    svc,
    svdd,
    svr,
)

__all__ = [
    "checkerboard",
    "cvar",
    "dwd",
    "elastic_net",
    "enclosing_ball",
    "hard_margin",
    "kernel_logistic",
    "lasso",
    "ls_svm",
    "mkl",
    "multi_output_svr",
    "neyman_pearson",
    "nu_svc",
    "nu_svr",
    "one_class",
    "quantile_regression",
    "ranking",
    "robust_svm",
    "support_matrix_machine",
    "svc",
    "svdd",
    "svr",
]
