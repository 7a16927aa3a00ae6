"""Linear models against each one's own specialist, at equal objective.

python -m benchmarks.linear [WORD ...] [--one-thread] [--alone] [--limit SECONDS]
    [--through estimator|command] [--no-avx512]
"""

import argparse
import logging
import signal
import sys
import time
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import processor

processor.prepare(avx512="--no-avx512" not in sys.argv)

import numpy as np  # noqa: E402
from scipy import sparse  # noqa: E402
from scipy.special import logsumexp  # noqa: E402
from sklearn.preprocessing import normalize  # noqa: E402
from threadpoolctl import threadpool_limits  # noqa: E402

import fenchelsvm as fs  # noqa: E402
from benchmarks import data, timing  # noqa: E402
from benchmarks.linear_interfaces import INTERFACES, start_of_peer  # noqa: E402
from benchmarks.linear_peers import peers  # noqa: E402

NEAR = 1e-5  # of the best objective, relative
TOLS = 10.0 ** -np.arange(0, 9.5, 0.5)


def _hinges(t, y):
    return t - t[np.arange(len(y)), y, None] + (y[:, None] != np.arange(t.shape[1]))


def _pairs(t, y):
    return np.square(np.maximum(1 - (t[:, None] - t)[y[:, None] > y], 0)) / 2


LOSSES = {
    "squared": (fs.Squared(), lambda t, y: (y - t) ** 2 / 2),
    "logistic": (fs.Logistic(), lambda t, y: np.logaddexp(0, -y * t)),
    "squared hinge": (fs.SquaredHinge(), lambda t, y: (1 - y * t).clip(0) ** 2 / 2),
    "poisson": (fs.Poisson(), lambda t, y: np.exp(t) - y * t),
    "huber": (
        fs.Huber(1.0),
        lambda t, y: (y - t) ** 2 / 2 - (abs(y - t) - 1).clip(0) ** 2 / 2,
    ),
    "quantile": (
        fs.Pinball(0.8),
        lambda t, y: np.maximum(0.8 * (y - t), 0.2 * (t - y)),
    ),
    "softmax": (fs.Softmax(), lambda t, y: logsumexp(t, 1) - t[np.arange(len(y)), y]),
    "crammer-singer": (fs.CrammerSinger(), lambda t, y: _hinges(t, y).max(axis=1)),
    "ranking": (fs.SquaredHinge(), _pairs),
}


@dataclass(frozen=True)
class Case:
    """`l1` and `group` are declared as shares of the value at which w leaves zero."""

    loss: str
    data: str
    l1: float = 0.0
    l2: float = 0.0
    group: float = 0.0
    positive: bool = False
    bias: bool = False
    path: bool = False
    SIZE = 10  # of a group

    @property
    def lams(self):
        """A path runs from a hundred times `l1` down to it."""
        return self.l1 * np.geomspace(100, 1, 100)


CASES = {
    "ridge tall": Case("squared", "tall", l2=1, bias=True),
    "ridge wide": Case("squared", "wide", l2=100),
    "ridge text": Case("squared", "reuters", l2=1, bias=True),
    "lasso tall": Case("squared", "tall", l1=0.01),
    "lasso wide": Case("squared", "wide", l1=0.05),
    "lasso wide weak": Case("squared", "wide", l1=0.005, bias=True),
    "lasso text": Case("squared", "reuters", l1=0.01),
    "lasso path tall": Case("squared", "tall", l1=0.01, path=True),
    "lasso path wide": Case("squared", "wide", l1=0.01, path=True),
    "elastic net usps": Case("squared", "usps", l1=0.001, l2=10, bias=True),
    "elastic net text": Case("squared", "reuters", l1=0.002, l2=1, bias=True),
    "group lasso wide": Case("squared", "wide", group=0.1),
    "non-negative tall": Case("squared", "tall", positive=True),
    "l1 logistic tall": Case("logistic", "tall", l1=0.01),
    "l1 logistic wide": Case("logistic", "wide", l1=0.05, bias=True),
    "l1 logistic text": Case("logistic", "reuters", l1=0.01),
    "l1 logistic path a9a": Case("logistic", "a9a", l1=0.01, bias=True, path=True),
    "l1 squared hinge text": Case("squared hinge", "reuters", l1=0.002),
    "l2 logistic tall": Case("logistic", "tall", l2=1, bias=True),
    "l2 logistic text": Case("logistic", "reuters", l2=1),
    "l2 logistic a9a": Case("logistic", "a9a", l2=1),
    "softmax satimage": Case("softmax", "satimage", l2=1, bias=True),
    "softmax dna": Case("softmax", "dna", l2=1),
    "poisson tall": Case("poisson", "tall", l2=1, bias=True),
    "huber cadata": Case("huber", "cadata", l2=1),
    "l1 huber wide": Case("huber", "wide", l1=0.05, bias=True),
    "quantile cadata": Case("quantile", "cadata", l2=1),
    "crammer-singer dna": Case("crammer-singer", "dna", l2=10),
    "ranking cpusmall": Case("ranking", "cpusmall", l2=100),
    "lasso long": Case("squared", "long", l1=0.01, bias=True),
    "l2 logistic long": Case("logistic", "long", l2=1, bias=True),
    "ridge square": Case("squared", "square", l2=1, bias=True),
    "l2 logistic factors": Case("logistic", "factors", l2=1, bias=True),
    "lasso words": Case("squared", "words", l1=0.01, bias=True),
    "softmax words": Case("softmax", "words", l2=1, bias=True),
}
GENERATED = {
    "tall": (13_000, 216),
    "wide": (1_000, 10_000),
    "long": (200_000, 40),
    "square": (2_500, 3_000),
    "factors": (400, 30_000),
    "words": (40_000, 50_000),
}
WORDS, FACTORS, CLASSES = 60, 5, 6  # in a row; that columns share; of a generated y


@cache
def _table(name):
    """Generated columns are correlated with their neighbours, and up to 50 matter."""
    if name not in GENERATED:
        is_sparse = name in ("reuters", "a9a")
        rows, scaling = 1000 * (name == "cpusmall"), None if is_sparse else "standard"
        return data.load(name, rows, scaling, is_sparse)[0]
    random, (rows, width) = np.random.default_rng(0), GENERATED[name]
    if name == "words":
        X = _words(rows, width, random)
        t = X @ (random.normal(size=width) * (random.random(width) < 0.05))
        return X, t / t.std() + random.normal(size=rows) / 3
    X, used = random.normal(size=(rows, width)), min(50, width // 2)
    for k in range(1, width):
        X[:, k] = 0.6 * X[:, k - 1] + 0.8 * X[:, k]
    if name == "factors":
        X += random.normal(size=(rows, FACTORS)) @ random.normal(size=(FACTORS, width))
    t = X[:, random.choice(width, used, replace=False)] @ random.normal(size=used)
    return X, t / t.std() + random.normal(size=rows) / 3


def _words(rows, width, random):
    """Counts by Zipf's law, weighted by rarity, in rows of length 1."""
    shares = 1 / (np.arange(width) + 10)
    columns = random.choice(width, rows * WORDS, p=shares / shares.sum())
    places = np.arange(rows).repeat(WORDS), columns
    return normalize(
        sparse.csr_matrix((-np.log(shares[columns]), places), (rows, width))
    )


def prepared(case):
    """The case with its penalties in absolute terms, and its data."""
    X, y = _table(case.data)
    if case.loss in ("softmax", "crammer-singer"):
        if case.data in GENERATED:
            y = y.argsort().argsort() * CLASSES // len(y)
        return case, X, np.unique(y, return_inverse=True)[1]
    y = (y - y.mean()) / y.std()
    if case.loss == "ranking":  # the peer would rank tied rows too
        y = y + np.random.default_rng(0).normal(size=len(y)) / 100
    elif case.loss in ("logistic", "squared hinge"):
        y = np.where(y > 0, 1.0, -1.0)
    elif case.loss == "poisson":
        y = np.random.default_rng(0).poisson(np.exp(y)).astype(float)
    pull = X.T @ (y - case.bias * y.mean()) / (2 if case.loss == "logistic" else 1)
    if case.group:
        top = np.linalg.norm(pull.reshape(-1, case.SIZE), axis=1).max()
        return replace(case, group=case.group * top), X, y
    return replace(case, l1=case.l1 * np.abs(pull).max()), X, y


def problem_of(case, width):
    parts = [fs.L1(case.l1)] if case.l1 else []
    parts += [fs.L2(case.l2)] if case.l2 else []
    parts += [fs.Box(lower=0)] * case.positive
    if case.group:
        groups = np.arange(width).reshape(-1, case.SIZE).tolist()
        parts.append(fs.GroupLasso(case.group, groups))
    operator = fs.Affine(fs.Linear(), bias=case.bias)
    if case.loss == "ranking":
        operator = fs.Pairwise(fs.Linear())
    return fs.Problem(sum(parts), operator, LOSSES[case.loss][0])


def ours(case, X, y, through="solve", folder=None):
    problem = problem_of(case, X.shape[1])
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    fit = INTERFACES[through](problem, X, y, folder)

    def run(tol):
        if case.path:
            models = fs.path(problem, X, y, case.lams, tol=tol, progress=False)
            return np.array([m.w for m in models]), np.array([m.bias for m in models])
        model = fit(tol)
        return model.w, model.bias

    return run


def objectives(case, X, y, w, b):
    """One value for each fit, by code that no entrant shares."""
    if case.path:
        fits = zip(case.lams, w, np.broadcast_to(b, len(w)), strict=True)
        one = (objectives(replace(case, l1=v, path=False), X, y, *m) for v, *m in fits)
        return np.concatenate([*one])
    value = LOSSES[case.loss][1](X @ w + b, y).sum()
    value += case.l1 * np.abs(w).sum() + case.l2 / 2 * np.square(w).sum()
    if case.group:
        value += case.group * np.linalg.norm(w.reshape(-1, case.SIZE), axis=1).sum()
    return np.array([np.inf if case.positive and w.min() < 0 else value])


def timed(run, tol, clock, repeat=1):
    """The least time, within a budget of a second, and the result."""
    times = []
    while len(times) < repeat and sum(times) < 1:
        start = clock()
        result = run(tol)
        times.append(clock() - start)
    return min(times), result


def _give_up(*_):
    raise TimeoutError


def race(case, alone, clock, limit, through, folder):
    """Seconds at the loosest sufficient tolerance, by entrant; and ours by default."""
    case, X, y = prepared(case)
    own = ours(case, X, y, through, folder)
    entrants = {"ours": own, **({} if alone else dict(peers(case, X, y)))}
    if "skglm" in entrants:  # it compiles anew in each process
        small = replace(case, path=False, l1=case.l1 / 10), X[:400], y[:400]
        dict(peers(*small))["skglm"](1e-2)
    best, seconds = objectives(case, X, y, *ours(case, X, y)(1e-9)), {}
    for name, run in entrants.items():
        for tol in TOLS:
            try:
                signal.alarm(0 if name == "ours" else int(5 * limit) + 1)
                spent, found = timed(run, tol, clock)
            except TimeoutError:
                break
            finally:
                signal.alarm(0)
            values = objectives(case, X, y, *found)
            if (values < best - NEAR / 10 * np.abs(best)).any():
                raise AssertionError(f"{name} is below our optimum on {case}")
            if (values <= best + NEAR * np.abs(best)).all():
                if clock is time.perf_counter:
                    time.sleep(timing.SETTLE_SECONDS)
                seconds[name] = min(
                    spent, timed(run, tol, clock, 3 * (spent < 1) or 1)[0]
                )
                break
            rivals = [s for other, s in seconds.items() if other != "ours"]
            if name != "ours" and spent > min([limit, *(2 * s for s in rivals)]):
                break  # it can no longer be the fastest
    if through == "command":
        start = start_of_peer(folder)
        seconds = {name: s + start * (name != "ours") for name, s in seconds.items()}
    return seconds, timed(own, 1e-6, clock, 3)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names have one")
    parser.add_argument("--one-thread", action="store_true", help="and by CPU time")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    parser.add_argument(
        "--limit", type=float, default=3.0, help="of a peer's fit, in s"
    )
    parser.add_argument("--through", choices=INTERFACES, default="solve")
    parser.add_argument("--no-avx512", action="store_true", help="for all entrants")
    options, leads, ratios = parser.parse_args(), [], []
    is_inside = options.one_thread and options.through != "command"
    clock = time.process_time if is_inside else time.perf_counter
    warnings.simplefilter("ignore")
    logging.disable()
    signal.signal(signal.SIGALRM, _give_up)
    timing.print_machine()
    columns = "ours (s)", "at the default tol", "fastest peer", "its time", "lead"
    timing.print_header("Linear models", "case", *columns)
    for name, case in CASES.items():
        wanted = any(word in name for word in options.words or [""])
        if not (wanted and (case.data in GENERATED or data.available(case.data))):
            continue
        if options.through != "solve" and (case.path or case.loss == "ranking"):
            continue
        threads = threadpool_limits(1) if options.one_thread else nullcontext()
        with threads, TemporaryDirectory() as folder:
            given = options.alone, clock, options.limit, options.through, Path(folder)
            seconds, default = race(case, *given)
        own = seconds.pop("ours")
        ratios.append(default / own)
        peer = min(seconds, key=seconds.get, default=None)
        leads += [seconds[peer] / own] if peer else []
        rival = (peer, seconds[peer], leads[-1]) if peer else ("none", "", "")
        timing.print_row(name, own, default, *rival)
    if leads:
        timing.print_verdict("lead, geometric mean", timing.geometric_mean(leads), 2)
        timing.print_verdict("least lead", min(leads), 1)
    timing.print_verdict("worst cost of the default tol", max(ratios), 2, at_most=True)


if __name__ == "__main__":
    main()
