"""Itinerary-based demand, app sessions, and destination guesses."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.predictors.flows import FlowForecast
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.services.rides.app_sessions import OPEN_APP
from dispatchlab.services.rides.itineraries import People
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import create_job_records
from tests.support import simulation_factory
from tests.support.city_scenario import build_city_scenario

HABITS = {
    "network.city.size_km": 6,
    "rides.demand.generate.people": 1500,
    "rides.fleet.size": 60,
    "rides.app": "on",
}


def make_town_builder(**overrides):
    return create_builder(
        ScenarioFile.open(build_city_scenario()).apply_overrides(HABITS | overrides).validate()
    )


@pytest.fixture(scope="module")
def setup():
    return make_town_builder()


def test_itinerary_is_closed_tour_and_repeats_by_weekday(setup):
    people = People(500, setup.data.demand.attraction_weights, setup.network, RandomStreams(0))
    monday, next_monday, sunday = (
        pd.DataFrame(people.draw_journeys(day, day % 7, RandomStreams(0))._asdict()) for day in (0, 7, 6)
    )
    for _, day in monday.groupby("person"):
        assert day["time_s"].is_monotonic_increasing
        assert day["destination"].tolist() == np.roll(day["origin"], -1).tolist()

    def compute_repeat_share(other):
        both = monday.merge(other, on=["person", "step"]).query("step == 0")
        return (both["destination_x"] == both["destination_y"]).mean()

    assert 0.5 < compute_repeat_share(next_monday) < 0.9
    assert compute_repeat_share(sunday) < 0.3


def test_request_count_is_exact_and_smaller_scale_is_subset(setup):
    full = setup.build_inputs()
    half = setup.scale_demand(-0.5).build_inputs()
    assert [(inputs.jobs["ready_s"] >= 7 * 3600).sum() for inputs in (full, half)] == [400, 200]
    assert set(half.job_ids) < set(full.job_ids)


def test_history_contains_only_earlier_days(setup):
    earlier = setup.data.demand.history(setup.rides.demand, setup.network, 0, 7)
    assert -7 * 86400 < earlier.ready_s.min() < earlier.ready_s.max() < 0
    assert not set(earlier.ids) & set(setup.build_inputs().job_ids)


def test_too_few_people_raise_input_error():
    with pytest.raises(InputError, match=r"people is 100, who make only \d+ journeys"):
        make_town_builder(**{"rides.demand.generate.people": 100})


def test_correct_guess_advances_order_by_typing_time(setup):
    baseline, guessed = (
        pd.DataFrame(
            {"at_s": inputs.jobs["requested_s"], "duration_s": inputs.ordering.ordering_s}, inputs.job_ids
        )
        for inputs in (
            setup.build_inputs(),
            make_town_builder(**{"predictors.destination": "oracle"}).build_inputs(),
        )
    )
    saving = baseline - guessed
    assert np.allclose(saving["at_s"], saving["duration_s"])
    assert baseline["duration_s"].mean() == pytest.approx(85, rel=0.06)
    assert saving["at_s"].mean() == pytest.approx(25 - 3, rel=0.1)


def test_trained_guess_is_often_shown_and_mostly_correct():
    metrics = dispatchlab.run(
        build_city_scenario(), overrides=HABITS | {"predictors.destination": "bayes"}
    ).metrics["rides"]
    assert metrics["guess_shown_share"] > 0.3
    assert metrics["guess_right_rate"] > 0.87


class AppRecorder:
    every = 60

    def __init__(self):
        self.seen = {}

    def decide(self, view):
        self.seen[view.now_s] = view.notices.apps.open, view.notices.apps.order_share


def test_policy_sees_only_open_apps_without_destinations(setup):
    inputs = setup.build_inputs()
    recorder = AppRecorder()
    setup.simulate(inputs, [setup.policy_factory(), recorder])
    apps, closed_s, _ = inputs.sessions
    for now_s, (seen, _) in recorder.seen.items():
        assert seen.tolist() == apps[(apps["opened_s"] <= now_s) & (closed_s > now_s)].tolist()
    assert set(apps["guess"]) == {-1}
    assert recorder.seen[10 * 3600][1] == pytest.approx(0.75, abs=0.06)


def test_later_sessions_and_orders_do_not_affect_earlier_legs():
    builder = make_town_builder(**{"rides.rebalancing": "on", "rides.surge": "on", "rides.drivers": "on"})
    cut_s = 8.5 * 3600
    inputs = builder.build_inputs()
    count = (inputs.jobs["open_s"] <= cut_s).sum()
    early = inputs.sessions.apps["opened_s"] <= cut_s
    truncated = replace(
        inputs,
        **{name: getattr(inputs, name)[:count] for name in ("jobs", "job_ids", "keys", "usual_fares")},
        cutoffs=tuple(cutoff._replace(at_s=cutoff.at_s[:count]) for cutoff in inputs.cutoffs),
        sessions=inputs.sessions._make(column[early] for column in inputs.sessions),
    )
    full, partial = (
        log.legs[log.legs["end_s"] <= cut_s] for log in map(builder.simulate, (inputs, truncated))
    )
    assert len(full) > 200
    assert full.tolist() == partial.tolist()


def test_flow_forecast_matches_hand_calculation():
    network = simulation_factory.build_test_network(simulation_factory.build_line_graph())
    open_apps = np.array([(0, 1, 3, 0.8), (0, 1, 9, 0.5), (0, 2, -1, 0)], OPEN_APP)  # The second is too long.
    recent = create_job_records(2)
    recent["destination"] = (5, 6)
    recent["direct_base_s"] = (100, 900)
    notices = SimpleNamespace(apps=SimpleNamespace(open=open_apps, order_share=0.5))
    view = SimpleNamespace(network=network, notices=notices, jobs=recent, service=0, now_s=0.0)
    forecast = FlowForecast(SimpleNamespace(expected_jobs=lambda *_: np.full(10, 0.3)))
    assert forecast.expected_jobs(view, 600) == pytest.approx(0.15 + np.bincount([1, 1, 2], minlength=10) / 2)
    assert forecast.expected_arrivals(view, 600) == pytest.approx(np.bincount([3, 5], [0.4, 0.425], 10))


def make_commuter_log(days):
    """Return a log of 40 riders who each repeat one trip at about 08:00 on each of `days`."""
    trips = [
        (day * 86400 + 8 * 3600 + 20 * rider, rider % 5, 5 + rider % 4) for day in days for rider in range(40)
    ]
    return simulation_factory.build_trip_log(
        trips, user_id=[f"u{rider}" for _ in days for rider in range(40)]
    )


def test_destination_model_comes_from_history_or_directory(tmp_path):
    scenario = simulation_factory.build_ride_scenario(
        simulation_factory.build_line_graph(), make_commuter_log([0]), [0] * 20
    )
    scenario["rides"]["demand"] |= {"start": "07:00", "end": "09:00"}
    dispatchlab.train(
        "destination", make_commuter_log(range(-20, 0)), model="bayes", out=tmp_path, report=False
    )
    for source in (
        {"predictors.destination": "bayes", "rides.demand.history": make_commuter_log(range(-20, 0))},
        {"predictors.destination": tmp_path},
    ):
        metrics = dispatchlab.run(scenario, overrides=source).metrics["rides"]
        assert (metrics["guess_shown_share"], metrics["guess_right_rate"]) == (1, 1)
    with pytest.raises(InputError, match="earlier trips"):
        dispatchlab.run(
            scenario,
            overrides={"predictors.destination": "bayes", "rides.demand.history": make_commuter_log([1])},
        )


def test_destination_predictor_requires_rider_ids():
    with pytest.raises(InputError, match="does not say who rides"):
        dispatchlab.run(build_city_scenario(), overrides={"predictors.destination": "bayes"})
