"""Worker processes outlast a study, unless it was interrupted."""

import multiprocessing

import pytest

import dispatchlab
from dispatchlab.studies import workers
from tests.support.scenario_factory import make_scenario


def test_workers_are_reused_until_study_is_interrupted(monkeypatch):
    monkeypatch.setattr(workers, "_idle_pools", {})
    other_children = set(multiprocessing.active_children())
    scenario = make_scenario("rides").values

    def run_sweep(fleet_size, **options):
        study = dispatchlab.sweep(scenario, {"rides.fleet.size": [fleet_size]}, replications=4, **options)
        return study.replications, set(multiprocessing.active_children()) - other_children

    def interrupt(_):
        raise InterruptedError

    _, first_children = run_sweep(5, workers=2)
    replications, second_children = run_sweep(9, workers=2)
    assert len(first_children) == 2
    assert second_children == first_children
    assert replications.equals(run_sweep(9, workers=1)[0])
    with pytest.raises(InterruptedError):
        run_sweep(7, workers=2, progress=interrupt)
    assert not set(multiprocessing.active_children()) & first_children
