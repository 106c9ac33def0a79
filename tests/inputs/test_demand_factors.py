"""The change in demand during weather and events."""

import numpy as np
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.sim.random_streams import RandomStreams
from tests.support.scenario_factory import CENTRE, make_log, make_scenario

PERIOD = {"start": "08:10", "end": "08:20"}
SERVICES = ["rides", "meals", "freight"]
DEMANDS = {
    "generated": {"SERVICE.demand.generate.requests": 3000},
    "log": {"SERVICE.demand": {"file": make_log(), "scale": 100}},
}


def draw_trips(service, demand, traffic, replication=0):
    builder = create_builder(make_scenario(service, DEMANDS[demand] | {"traffic": traffic}).validate())
    return builder.draw_trips(RandomStreams(1, replication))


def is_in_period(trips):
    return (trips.ready_s >= 8 * 3600 + 600) & (trips.ready_s < 8 * 3600 + 1200)


def to_set(trips, is_selected=slice(None)):
    columns = trips.keys, trips.ready_s, trips.origin, trips.destination
    return set(zip(*(column[is_selected].tolist() for column in columns), strict=True))


@pytest.mark.parametrize("demand", DEMANDS)
@pytest.mark.parametrize("service", SERVICES)
def test_factor_scales_only_its_period_and_smaller_factor_is_subset(service, demand):
    usual = draw_trips(service, demand, "on")
    previous = set()
    for factor in (0, 0.5, 1, 1.5, 3.2):
        trips = draw_trips(service, demand, {"weather": [PERIOD | {"demand_factor": factor}]})
        assert is_in_period(trips).sum() == pytest.approx(factor * is_in_period(usual).sum(), rel=0.12)
        assert to_set(trips, ~is_in_period(trips)) == to_set(usual, ~is_in_period(usual))
        assert previous <= to_set(trips)
        assert len(set(trips.keys)) == len(trips.keys)
        previous = to_set(trips)


def test_scaled_count_is_poisson():
    overrides = {"traffic.events": [PERIOD | {"demand_factor": 4}], "rides.demand.generate.rhythm": "flat"}
    builder = create_builder(make_scenario("rides", overrides).validate())
    counts = [is_in_period(builder.draw_trips(RandomStreams(1, index))).sum() for index in range(60)]
    assert np.mean(counts) == pytest.approx(4 * 50 / 3, rel=0.04)
    assert np.var(counts) == pytest.approx(4 * 50 / 3, rel=0.45)


@pytest.mark.parametrize("direction", ["from", "to", "both"])
def test_event_changes_only_trips_near_it(direction):
    event = PERIOD | CENTRE | {"radius_m": 600, "demand_factor": 0, "trips": direction}
    points = create_builder(make_scenario("rides").validate()).network.points
    is_near = compute_distance_m(points, convert_to_cartesian(**CENTRE)) <= 600
    usual = draw_trips("rides", "generated", "on")
    masks = {"from": is_near[usual.origin], "to": is_near[usual.destination]}
    is_removed = is_in_period(usual) & masks.get(direction, masks["from"] | masks["to"])
    assert 0 < is_removed.sum() < is_in_period(usual).sum()
    assert to_set(draw_trips("rides", "generated", {"events": [event]})) == to_set(usual, ~is_removed)


def test_overlapping_factors_multiply():
    traffic = {"weather": [PERIOD | {"demand_factor": 4}], "events": [PERIOD | {"demand_factor": 0.5}]}
    expected = draw_trips("rides", "log", {"events": [PERIOD | {"demand_factor": 2}]})
    assert to_set(draw_trips("rides", "log", traffic)) == to_set(expected)


@pytest.mark.parametrize("service", SERVICES)
def test_run_keeps_logged_jobs_and_adds_unique_ids(service):
    overrides = {"SERVICE.demand": {"file": make_log()}, "traffic.events": [PERIOD | {"demand_factor": 3}]}
    run = dispatchlab.run(make_scenario(service, overrides).values)
    ids = run.jobs.loc[run.jobs["measured"], "job_id"]
    assert ids.is_unique
    assert set(ids[~ids.str.contains("+", regex=False)]) == set(map(str, range(30)))
    assert len(ids) > 30
    assert "3 times the demand" in run.about["inputs"]["Traffic"]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([PERIOD], "demand_factor"),
        ([PERIOD | {"demand_factor": 2, "lon": -30}], "only one of 'lon' and 'lat'"),
        ([PERIOD | {"demand_factor": 2, "radius_m": 50}], "no location"),
        ([PERIOD | {"demand_factor": 2, "lon": 40, "lat": -30}], "no junction within 500 m"),
        ([PERIOD | {"demand_factor": 10}] * 2, "multiply to 100"),
        ([{"start": "20:00", "end": "21:00", "demand_factor": 2}], "no time within the run"),
    ],
)
def test_invalid_event_error_names_cause(events, message):
    with pytest.raises(InputError, match=message):
        draw_trips("rides", "generated", {"events": events})
