"""Run the SVM tests inside the installed scikit-learn against `fenchelsvm.svm`.

    python scripts/run_sklearn_svm_tests.py [pytest options]

The exit status is 0 if every test that fails is in KNOWN, and fails in the way that
is recorded there. The list was made with scikit-learn 1.9.
"""

import re
import sys
from collections import Counter, defaultdict

import pytest
import sklearn.svm
import sklearn.svm._bounds

from fenchelsvm import svm

PRIVATE = "It uses a private name of scikit-learn's"
THEIR_FAULT = "It expects a fault of scikit-learn's"
WORDING = "It matches a message that would be untrue here"
LAST_DIGITS = "It expects digits that tol does not promise"
DEPRECATION = "It expects the deprecation of a feature that is kept here"

# For each test: the kind of reason, a pattern in its failure, and the reason.
KNOWN = {
    "test_tweak_params": (
        PRIVATE,
        "Arrays are not equal",
        "assigns to _dual_coef_",
    ),
    "test_svc_raises_error_internal_representation": (
        PRIVATE,
        "DID NOT RAISE",
        "corrupts _n_support, which our predictions do not read",
    ),
    "test_bad_input": (
        THEIR_FAULT,
        "DID NOT RAISE",
        "a model that was fitted on an array must refuse sparse rows",
    ),
    "test_svr_errors": (
        THEIR_FAULT,
        "the kernel function returned the shape",
        "fit must accept a kernel function that returns the wrong shape",
    ),
    "test_svc_ovr_tie_breaking": (
        THEIR_FAULT,
        "assert not",
        "at a decision of exactly 0, predict must contradict decision_function",
    ),
    "test_n_iter_libsvm": (
        THEIR_FAULT,
        "the margin is zero",
        "NuSVC must return a model although its margin is zero",
    ),
    "test_negative_weights_svc_leave_just_one_label": (
        WORDING,
        "specified nu is infeasible",
        "with one class left, NuSVC names the class rather than nu",
    ),
    "test_svc_nonfinite_params": (
        WORDING,
        "the variance of X is too large",
        "the overflow is named before training, so there are no coefficients",
    ),
    "test_linear_svm_convergence_warnings": (
        WORDING,
        "Liblinear failed to converge",
        "the ConvergenceWarning does not blame LIBLINEAR",
    ),
    "test_libsvm_parameters": (
        LAST_DIGITS,
        "Arrays are not equal",
        "compares dual_coef_ with 0.25 by ==",
    ),
    "test_custom_kernel_not_array_input": (
        LAST_DIGITS,
        r"assert 0\.\d+ == 0\.\d+",
        "compares the scores of two solvers by ==",
    ),
    "test_precomputed": (
        LAST_DIGITS,
        "not almost equal to 6 decimals",
        "two solvers must agree to 1e-6 at tol = 1e-3",
    ),
    "test_svc_clone_with_callable_kernel": (
        LAST_DIGITS,
        "not almost equal to 6 decimals",
        "two solvers must agree to 1e-6 at tol = 1e-3",
    ),
    "test_unsorted_indices": (
        LAST_DIGITS,
        r"Max absolute difference among violations: [\d.]+e-1\d",
        "dense and sparse fits, which sum in other orders, must agree to 1e-14",
    ),
    "test_sparse_oneclasssvm": (
        LAST_DIGITS,
        r"Max absolute difference among violations: [\d.]+e-1\d",
        "dense and sparse multipliers of 1e-11 must agree to 1e-18",
    ),
    "test_svm_with_infinite_C": (
        LAST_DIGITS,
        "rtol=1e-07",
        "C = inf and C = 1e10 must agree to 1e-7 at tol = 1e-3",
    ),
    "test_probability_raises_futurewarning": (
        DEPRECATION,
        "DID NOT WARN",
        "probability=True",
    ),
    "test_svc_nusvc_probA_probB_deprecated": (
        DEPRECATION,
        "DID NOT WARN",
        "probA_ and probB_",
    ),
}


class KnownFailures:
    """A pytest plug-in that counts the known failures apart, and lists them."""

    def __init__(self):
        self.counts = Counter()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        name = item.originalname
        if report.failed and name in KNOWN:
            _, pattern, reason = KNOWN[name]
            if re.search(pattern, str(call.excinfo.value)):
                report.outcome, report.wasxfail = "skipped", reason
                self.counts[name] += 1
        return report

    def pytest_terminal_summary(self, terminalreporter):
        by_kind = defaultdict(list)
        for name, (kind, _, reason) in KNOWN.items():
            if self.counts[name]:
                by_kind[kind].append(f"  {name} ({self.counts[name]}): {reason}")
        for kind, lines in by_kind.items():
            terminalreporter.write_line("\n".join([f"{kind}:", *lines]))


def main(options):
    for name in svm.__all__:
        setattr(sklearn.svm, name, getattr(svm, name))
    sklearn.svm._bounds.l1_min_c = svm.l1_min_c
    own = [
        "--import-mode=prepend",
        "-p",
        "no:cacheprovider",
        "--disable-warnings",
        "-q",
    ]
    arguments = ["--pyargs", "sklearn.svm.tests", *own, *options]
    return pytest.main(arguments, plugins=[KnownFailures()])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
