"""Timing, peak memory and tables, shared by all benchmarks."""

import os
import platform
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter, sleep

import numpy as np

SETTLE_SECONDS = 0.15  # idle BLAS and TBB threads spin for a while after a peer's run


def best_times(entrants, repeat=3, budget=3.0, clock=perf_counter):
    """Each function's best time and last result; rounds are interleaved.

    An entrant that has used `budget` seconds is not run again.
    """
    times, results = {name: [] for name in entrants}, {}
    for _ in range(repeat):
        for name, run in entrants.items():
            if sum(times[name]) < budget:
                sleep(SETTLE_SECONDS)
                start = clock()
                results[name] = run()
                times[name].append(clock() - start)
    return {name: min(each) for name, each in times.items()}, results


def peak_memory():
    """Of this process so far, in MB."""
    if sys.platform == "linux":  # ru_maxrss would include the parent's peak
        with open("/proc/self/status") as status:  # noqa: PTH123
            line = next(line for line in status if line.startswith("VmHWM"))
        return int(line.split()[1]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _with_peak(function, args):
    return function(*args), peak_memory()


def in_new_process(function, *args):
    """function(*args) in a fresh process, and that process's peak memory in MB."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, args).result()


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def print_row(*cells):
    """One row of a Markdown table; floats get three significant digits."""
    texts = (f"{c:.3g}" if isinstance(c, float) and c < 1e3 else c for c in cells)
    texts = (f"{c:,.0f}" if isinstance(c, float) else str(c) for c in texts)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(title, *columns):
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_machine():
    from llvmlite import binding

    print(
        f"{os.cpu_count()} cores, {binding.get_host_cpu_name()}, {platform.system()}, "
        f"Python {platform.python_version()}"
    )


def print_verdict(what, value, target, at_most=False):
    met = value <= target if at_most else value >= target
    bound = "at most" if at_most else "at least"
    print(f"\n{what}: {value:.3g} ({bound} {target:g}: {'met' if met else 'NOT met'})")
