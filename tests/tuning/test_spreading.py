"""Folds on a Dask cluster give what they give in one process."""

import numpy as np
import pytest

import fenchelsvm as fs
from fenchelsvm.problems import nu_svc, svc

SENDING = ["_same", "_assembled", "_assembled"]


def scores(result):
    return [trial.score for trial in result.history]


@pytest.fixture
def calls(client, monkeypatch):
    """The names of the functions that were sent as tasks."""
    made, submit = [], client.submit

    def watched(function, *args, **options):
        made.append(function.__name__)
        return submit(function, *args, **options)

    monkeypatch.setattr(client, "submit", watched)
    return made


def test_tune_sends_the_data_once_and_a_task_for_each_fold(wave, client, calls):
    arguments = svc(), wave.X, wave.three, ["lam", "gamma", "class_weight"], 3
    here, there = (
        fs.tune(*arguments, max_evaluations=3, client=each) for each in (None, client)
    )
    np.testing.assert_allclose(scores(there), scores(here), rtol=1e-6)
    assert calls == SENDING + ["_fold"] * 3 * 3


def test_grid_with_a_setting_that_has_no_solution(wave, client, calls):
    values = {"nu": [0.2, 0.99], "gamma": [0.1, 1.0]}
    here, there = (
        fs.grid(nu_svc(), wave.X, wave.three, values, 3, client=each)
        for each in (None, client)
    )
    np.testing.assert_allclose(scores(there), scores(here))
    assert there.notes == here.notes != ()
    assert calls == SENDING + ["_fold"] * 2 * 3


def test_tune_outlives_the_workers_that_hold_the_data(wave, client, monkeypatch):
    submit, lost = client.submit, []

    def losing(function, *args, **options):
        future = submit(function, *args, **options)
        if function.__name__ == "_fold" and len(lost) < 2:
            future.result()
            lost.append(client.who_has([future])[future.key][0])
            client.restart_workers(lost[-1:])
        return future

    monkeypatch.setattr(client, "submit", losing)
    here, there = (
        fs.tune(svc(), wave.X, wave.two, "lam", 3, max_evaluations=2, client=each)
        for each in (None, client)
    )
    assert len(lost) == 2
    np.testing.assert_allclose(scores(there), scores(here), rtol=1e-6)


def test_dask_arrays_are_taken(wave, client):
    arrays = pytest.importorskip("dask.array")
    X, y = arrays.from_array(wave.X, 50), arrays.from_array(wave.three, 50)
    problem, values = svc(), {"lam": [0.1, 1.0]}
    there = fs.grid(problem, X, y, values, 2, client=client)
    assert scores(there) == scores(fs.grid(problem, wave.X, wave.three, values, 2))


def test_the_time_limit_holds_while_the_workers_are_busy(wave, client):
    from distributed import Event

    gate = Event(client=client)
    busy = [
        client.submit(gate.wait, 60, workers=[name], pure=False, priority=1)
        for name in client.nthreads()
    ]
    try:
        result = fs.tune(svc(), wave.X, wave.two, "delta", client=client, time_limit=1)
    finally:
        gate.set()
        client.gather(busy)
    assert (result.status, result.history) == ("time_limit", ())


def test_what_is_no_client_is_refused(wave):
    pytest.importorskip("distributed")
    with pytest.raises(TypeError, match="Client"):
        fs.tune(svc(), wave.X, wave.two, client="local")
