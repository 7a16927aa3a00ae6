"""Estimators among threads, processes and limits that other code has set up."""

import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Timer

import joblib
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_info, threadpool_limits

import fenchelsvm
from fenchelsvm import svm
from fenchelsvm.kernels import threads


def test_clones_and_pickles_repeat_the_fit(estimator, clouds, scores):
    X, y = clouds(classes=3)
    wanted = scores(estimator.fit(X, y), X)
    restored = pickle.loads(pickle.dumps(estimator))
    assert_array_equal(scores(restored, X), wanted)
    assert restored.certificate_ == estimator.certificate_
    assert restored.problem_ == estimator.problem_
    assert_array_equal(scores(clone(estimator).fit(X, y), X), wanted)


def test_a_model_keeps_nothing_that_the_caller_can_change(estimator, clouds, scores):
    X, y = clouds()
    new = X.copy()
    wanted = scores(clone(estimator).fit(X, y), new)
    estimator.fit(X, y)
    X[:] = 0
    assert_array_equal(scores(estimator, new), wanted)


@pytest.mark.parametrize("kind", [svm.SVC, svm.LinearSVC])
def test_the_number_of_threads_does_not_matter(kind, clouds):
    X, y = clouds(1500, 40, classes=3)
    one, three = (kind(n_jobs=n).fit(X, y).decision_function(X) for n in (1, 3))
    assert_allclose(one, three, atol=1e-9)


def test_several_threads_fit_and_predict_at_once(estimator, clouds, scores):
    tables = [clouds(200, seed=seed) for seed in range(6)]
    shared = clone(estimator).fit(*tables[0])

    def work(table):
        own = clone(estimator).fit(*table)
        return scores(own, table[0]), scores(shared, table[0])

    before = threadpool_info(), gc.get_threshold()
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(work, tables))
    assert_array_equal(together, [work(table) for table in tables])
    assert all(pool in threadpool_info() for pool in before[0])
    assert gc.get_threshold() == before[1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own(clouds):
    X, y = clouds(1500, 20)
    parent = svm.SVC(n_jobs=2).fit(X, y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        child = pool.apply_async(svm.SVC(n_jobs=2).fit, (X, y)).get(120)
    assert_array_equal(child.dual_coef_, parent.dual_coef_)


def test_threadpoolctl_limits_the_threads(clouds, monkeypatch):
    X, y = clouds(1500, 20, classes=3)
    pool, requests = threads._pool(), []
    monkeypatch.setattr(threads, "_pool", lambda: requests.append(1) or pool)
    with threadpool_limits(1):
        svm.SVC().fit(X, y).predict(X)
        assert not requests
        svm.SVC(n_jobs=2).fit(X, y)
        assert requests


def test_joblib_workers_keep_to_their_share(clouds):
    def threads_in_worker(model, X, y):
        from fenchelsvm.kernels.threads import thread_count

        return thread_count()

    X, y = clouds()
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        counts = cross_val_score(svm.SVC(), X, y, scoring=threads_in_worker, n_jobs=2)
        parallel = cross_val_score(svm.SVC(), X, y, n_jobs=2)
    assert_array_equal(counts, 1)
    assert_array_equal(parallel, cross_val_score(svm.SVC(), X, y))


def test_ctrl_c_ends_a_fit_and_leaves_the_estimator_usable(clouds):
    X, y = clouds(60_000, 20, apart=0)
    model = svm.SVC(C=100, n_jobs=2)
    wanted = model.fit(X[:2000], y[:2000]).dual_coef_
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    user = Timer(0.3, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            user.start()
            model.fit(X, y)
    finally:
        user.cancel()
        signal.signal(signal.SIGINT, handler)
    assert_array_equal(model.fit(X[:2000], y[:2000]).dual_coef_, wanted)


def test_an_installation_where_nothing_can_be_written(tmp_path):
    """Files stand where the cache folders would go, which stops even root."""
    package = tmp_path / "fenchelsvm"
    for module in fenchelsvm, fenchelsvm.solvers:
        shutil.copytree(
            Path(module.__file__).parent,
            tmp_path / module.__name__.replace(".", "/"),
            ignore=shutil.ignore_patterns("__pycache__"),
            dirs_exist_ok=True,
        )
    for marker in list(package.rglob("__init__.py")):
        marker.with_name("__pycache__").touch()
    nowhere = str(package / "__pycache__" / "home")
    environment = {**os.environ, "HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    environment.pop("NUMBA_CACHE_DIR", None)
    code = (
        "import sys; from fenchelsvm import svm; print(svm.__file__);"
        "print(svm.SVC().fit([[0], [1]], [3, 4]).predict([[0.2], [0.9]]));"
        "print({'sympy', 'cvxpy'} & set(sys.modules))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    )
    source, *results = printed.splitlines()
    assert Path(source).resolve().is_relative_to(package.resolve())
    assert results == ["[3 4]", "set()"]
    assert not list(tmp_path.rglob("*.nbc"))
