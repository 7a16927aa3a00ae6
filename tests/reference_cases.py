"""The cases of reference_optima.json, as declared problems."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import fenchelsvm as fs

FILE = Path(__file__).resolve().parents[2] / "shared" / "reference_optima.json"


@cache
def _reference():
    return json.loads(FILE.read_text())


def every_case():
    """A parametrisation over all cases, or one skip if the file is absent."""
    if not FILE.exists():
        skip = pytest.mark.skip(reason="the reference data in ../shared is absent")
        return [pytest.param(None, marks=skip)]
    return [pytest.param(case, id=case["id"]) for case in _reference()["cases"]]


def _loss(case, data):
    p, name = case["params"], case["loss"]
    base = name.removeprefix("smooth_")
    if base == "hard_epsilon":
        return fs.HardEpsilon(data["eps_per_sample"])
    part = getattr(fs, base.title().replace("_", ""))
    loss = part(**{key: p[key] for key in part.model_fields})
    return loss if base == name else loss.smoothed(p["delta"], p["smoothing"])


def _regularizer(case):
    p = case["params"]
    ridge = fs.L2(p.get("lam", 1.0))
    return {
        "ridge": lambda: ridge,
        "no_bias": lambda: ridge,
        "penalised_bias": lambda: ridge + fs.BiasPenalty(p["mu"]),
        "h_ridge": lambda: fs.Radial("s**2/2", p["lam"]),
        "subspace": lambda: ridge + fs.Subspace(p["landmarks"]),
        "nu": lambda: ridge + fs.NuBudget(p["nu"]),
        "l1": lambda: fs.L1(p["lam1"]),
        "group_lasso": lambda: fs.GroupLasso(p["lam1"], p["groups"]),
        "elastic_net": lambda: ridge + fs.L1(p["lam1"]),
        "box": lambda: ridge + fs.Box(p["lower"], p["upper"]),
        "non_negative": lambda: ridge + fs.Box(lower=0),
    }[case["regularizer"]]()


def declared(case):
    """(problem, X, y, sample_weight) and the query rows."""
    data, spec = _reference()["datasets"][case["dataset"]], case["kernel"]
    kernel = fs.Linear() if spec["name"] == "linear" else fs.RBF(spec["gamma"])
    y = np.array(data["y"])
    if case["loss"] in ("one_class", "svdd", "enclosing_ball"):
        nu = [case["params"]["nu"]] if "nu" in case["params"] else []
        problem, y = getattr(fs.problems, case["loss"])(kernel, *nu), None
    else:
        operator = fs.Affine(kernel, bias=case["regularizer"] != "no_bias")
        problem = fs.Problem(_regularizer(case), operator, _loss(case, data))
    return (problem, np.array(data["X"]), y, np.array(data["c"])), data["X_query"]


def assert_meets(case, model, query):
    allowed = _reference()["tolerance"]
    for value in model.certificate.primal, model.certificate.dual:
        assert value == pytest.approx(case["primal_value"], abs=allowed["primal_value"])
    error = np.abs(model.decision_function(query) - case["query_decision"]).max()
    assert error <= allowed["query_decision"]
