"""The library among threads, forks, killed processes and limits on memory."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import fenchelsvm as fs
from fenchelsvm.atomic import replacing
from fenchelsvm.solvers.newton import memory

START = """
import os, signal, sys, threading, fenchelsvm as fs
def fit(rows=50, **options):
    return fs.solve(fs.problems.svc(), *fs.problems.checkerboard(rows), **options)
"""
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")


def printed(code, *arguments):
    command = [sys.executable, "-c", START + code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout.split()


def test_joblib_sends_a_function_that_uses_the_package():
    code = """
import joblib
def status(rows): return fit(rows).status
print(*joblib.Parallel(2)([joblib.delayed(status)(50)]))
"""
    assert printed(code) == ["optimal"]


def test_a_threaded_fit_after_the_main_thread_has_ended():
    code = """
def late():
    threading.main_thread().join()
    print(fit(2000, n_jobs=2).status)
    print(fs.svm.SVC().fit([[0], [1]], [3, 4]).predict([[1]])[0])
threading.Thread(target=late).start()
"""
    assert printed(code) == ["optimal", "4"]


@forks
def test_a_fork_while_another_thread_holds_every_lock():
    code = """
import functools, gc, time
from numba.core.compiler_lock import global_compiler_lock
fit()
holding = threading.Event()
def hold():
    for each in gc.get_objects():
        if type(each) is functools.cached_property and hasattr(each, "lock"):
            if each.func.__module__.startswith("fenchelsvm"):
                each.lock.acquire()
    with global_compiler_lock:
        holding.set()
        time.sleep(0.2)
    time.sleep(300)
threading.Thread(target=hold, daemon=True).start()
holding.wait()
if not (child := os.fork()):
    signal.alarm(120)
    fit(solver="newton")
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    assert printed(code) == ["0"]


@forks
def test_the_next_save_removes_the_draft_of_a_killed_one(tmp_path):
    code = """
model = fit()
for _ in range(3):
    if not (child := os.fork()):
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        model.save(sys.argv[1])
    os.waitpid(child, 0)
print(len(os.listdir(os.path.dirname(sys.argv[1]))))
model.save(sys.argv[1])
"""
    assert printed(code, tmp_path / "model") == ["1"]
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_the_draft_of_a_living_writer_is_left_alone(tmp_path):
    path = tmp_path / "file"
    with replacing(path) as slow:
        slow.write(b"slow")
        with replacing(path) as quick:
            quick.write(b"quick")
        assert path.read_bytes() == b"quick"
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"slow", [path])


def test_a_new_formula_takes_little_memory():
    X, y = fs.problems.checkerboard(30)

    def resident_after(margins):
        for margin in margins:
            fs.solve(fs.Problem(loss=fs.Loss(f"max(0, {margin} - y*t)**1.5")), X, y)
        return psutil.Process().memory_info().rss

    before = resident_after(range(2, 6))
    assert resident_after(range(6, 36)) - before < 15e6  # an engine for each took 48e6


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 9000, "memory.stat": "anon 2000\nfile 5000"}),
        (
            "0::/slice/job",
            {
                "slice/job/memory.max": "max",
                "slice/memory.max": 8000,
                "slice/memory.stat": "anon 1000",
            },
        ),
        (
            "5:cpu,cpuacct:/\n4:memory:/docker/hidden\n0::/",
            {
                "memory/memory.limit_in_bytes": 9000,
                "memory/memory.stat": "rss 1\ntotal_rss 2000",
            },
        ),
        (
            "4:memory:/job/step",
            {
                "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
                "memory/job/memory.limit_in_bytes": 7001,
                "memory/job/memory.stat": "total_rss 1",
            },
        ),
    ],
)
def test_the_limits_of_control_groups(membership, files, tmp_path, monkeypatch):
    for name, content in {**files, "membership": membership}.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_available_at", memory._available_at.__wrapped__)
    assert memory.available() == 7000
