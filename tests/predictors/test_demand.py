"""The demand forecast on request streams of known rate."""

from types import SimpleNamespace

import numpy as np
import pytest

from dispatchlab import InputError
from dispatchlab.predictors.demand import DemandForecast, DemandHistory, RecentDemand
from dispatchlab.sim.records import create_job_records
from tests.support.simulation_factory import build_line_graph, build_trip_log, run_ride_scenario


def generate_requests(node, per_minute, start_s, end_s):
    time_s = np.arange(start_s, end_s, 60 / per_minute)
    return np.column_stack([time_s, np.full(len(time_s), node)])


def merge_requests(*streams):
    rows = np.concatenate(streams)
    time_s, origin = rows[np.argsort(rows[:, 0])].T
    return time_s, origin.astype(int)


def forecast_jobs(requests, *times_s, history=None, **settings):
    """Return the ten-minute forecast at three nodes at the last of `times_s`, after querying each."""
    jobs = create_job_records(len(requests[0]))
    jobs["open_s"], jobs["origin"] = requests
    predictor = RecentDemand(
        DemandForecast(**settings), 3, 0, history and DemandHistory(*history, history[1])
    )
    for now_s in times_s:
        visible_jobs = jobs[jobs["open_s"] <= now_s]
        expected = predictor.expected_jobs(
            SimpleNamespace(now_s=now_s, jobs=visible_jobs, job_count=len(visible_jobs), service=0), 600
        )
    return expected


@pytest.mark.parametrize("now_s", [300, 1800, 9000])
def test_constant_rate_is_forecast_from_start(now_s):
    requests = merge_requests(generate_requests(0, 30, 0, 9999), generate_requests(2, 10, 0, 9999))
    assert forecast_jobs(requests, now_s) == pytest.approx([300, 0, 100], rel=0.03)


def test_stopped_demand_decays_by_factor_e_per_memory():
    requests = merge_requests(generate_requests(0, 30, 0, 9000))
    assert forecast_jobs(requests, 9600, memory="10min")[0] == pytest.approx(300 / np.e, rel=0.01)


def test_forecast_is_independent_of_query_frequency():
    requests = merge_requests(generate_requests(0, 3, 0, 900), generate_requests(1, 7, 500, 4000))
    assert forecast_jobs(requests, *range(0, 3001, 100)) == pytest.approx(forecast_jobs(requests, 3000))


@pytest.mark.parametrize("sample", [1, 0.1])
def test_history_sets_pattern_and_current_day_sets_level(sample):
    history = merge_requests(generate_requests(1, 60 * sample, 0, 86400))
    expected = forecast_jobs(
        merge_requests(generate_requests(0, 10, 0, 9999)), 9000, history=history, history_weight=0.6
    )
    assert expected == pytest.approx([40, 60, 0], rel=0.02)


def test_history_predicts_demand_increase():
    # Of the 40 minutes around the horizon, the last 25 have a second flow as strong as the first.
    history = merge_requests(generate_requests(0, 60, 0, 86400), generate_requests(1, 60, 9000, 86400))
    expected = forecast_jobs(
        merge_requests(generate_requests(0, 10, 0, 9999)), 9000, history=history, history_weight=1
    )
    assert expected == pytest.approx([100, 100 * 25 / 40, 0], rel=0.02)


def test_history_of_other_hours_is_ignored():
    requests = merge_requests(generate_requests(0, 10, 0, 9999))
    assert (
        forecast_jobs(requests, 9000, history=merge_requests(generate_requests(1, 60, 50000, 60000)))
        == forecast_jobs(requests, 9000)
    ).all()


@pytest.mark.parametrize("day", [-1, 0, 3])
def test_history_wraps_at_midnight(day):
    history = DemandHistory(np.array([100, 40000, 86000]), np.array([0, 1, 2]), np.zeros(3))
    assert history.get_origins(86400 * day - 1000, 86400 * day + 1000).tolist() == [2, 0]


def test_replayed_day_is_rejected_as_history():
    log = build_trip_log([(0, 1, 2), (100, 3, 4)])
    with pytest.raises(InputError, match="only the days being simulated"):
        run_ride_scenario(build_line_graph(), log, [0], overrides={"rides.demand.history": [log]})
