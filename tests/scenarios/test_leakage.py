"""A stored model must not know the outcomes that a run replays."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.predictors.destination.model import DestinationModel
from tests.support import simulation_factory

DAY_S = 86_400


def create_log(days):
    """Return a log in which each of 30 people makes one request from 08:00 on each of `days`."""
    trips = [
        (day * DAY_S + 8 * 3600 + 60 * user, user % 5, 5 + user % 4) for day in days for user in range(30)
    ]
    return simulation_factory.build_trip_log(trips, user_id=[f"u{user}" for _ in days for user in range(30)])


def create_order_log(days):
    log = create_log(days)
    return log.assign(ready_time=log["request_time"] + pd.Timedelta(minutes=10))


def remove_dates(log):
    return log.assign(request_time=log["request_time"].dt.strftime("%H:%M:%S"))


def run_rides(predictor, log, **demand):
    scenario = simulation_factory.build_ride_scenario(simulation_factory.build_line_graph(), log, [0] * 20)
    scenario["rides"]["demand"] |= {"start": None, "end": None, **demand}
    return dispatchlab.run(scenario, overrides={"predictors.destination": predictor}).metrics["rides"]


def run_meals(directory, log, **demand):
    scenario = {
        "network": {"file": simulation_factory.build_line_graph()},
        "predictors": {"delivery_time": directory},
        "meals": {"demand": {"file": log, **demand}, "fleet": {"size": 20}},
    }
    return dispatchlab.run(scenario).metrics["meals"]


def train_destinations(log, directory):
    dispatchlab.train("destination", log, model="bayes", out=directory, report=False)


@pytest.mark.parametrize("days", [range(-5, 1), range(-5, 3), range(1, 6)])
def test_destination_model_trained_on_the_simulated_day_or_later_is_refused(days, tmp_path):
    train_destinations(create_log(days), tmp_path)
    with pytest.raises(InputError, match=r"predictors\.destination .* from before \S+ 08:00:00"):
        run_rides(tmp_path, create_log([0]))


@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo", "America/New_York"])
def test_destination_model_may_be_trained_up_to_the_start_of_the_window(timezone, tmp_path):
    train_destinations(create_log(range(-20, 1))[:-15], tmp_path)  # Its last request is at 08:14.
    assert run_rides(tmp_path, create_log([0]), start="08:15", timezone=timezone)["guess_right_rate"] == 1
    with pytest.raises(InputError, match="08:14:00"):
        run_rides(tmp_path, create_log([0]), start="08:14", timezone=timezone)


def test_destination_model_of_an_undated_log_needs_a_dated_run(tmp_path):
    log = remove_dates(create_log([0]))
    train_destinations(log, tmp_path)
    with pytest.raises(InputError, match="no dates"):
        run_rides(tmp_path, log)
    assert run_rides(tmp_path, log, start="2025-03-04 08:00")["jobs"] == 30


def test_undated_log_is_not_its_own_history():
    log = remove_dates(create_log([0]))
    with pytest.raises(InputError, match=r"earlier trips|only the days being simulated"):
        run_rides("bayes", log, start="2025-03-04 08:00", history=log)


@pytest.mark.parametrize("is_dated", [True, False])
def test_stored_destination_model_receives_days_since_last_trip(is_dated, tmp_path, monkeypatch):
    train_destinations(create_log(range(-9, -2)), tmp_path)
    absent_days = []
    guess = DestinationModel.guess

    def record_absence(model, journeys):
        absent_days.extend(journeys.time_s / DAY_S - model.ranker.history.last_day.max())
        return guess(model, journeys)

    monkeypatch.setattr(DestinationModel, "guess", record_absence)
    run_rides(tmp_path, create_log([0]) if is_dated else remove_dates(create_log([0])))
    assert set(np.rint(absent_days)) <= ({3} if is_dated else set(range(1, 8)))
    assert absent_days


@pytest.mark.parametrize("name", ["default", "bayes", "logistic"])
def test_released_destination_model_is_refused_on_its_training_days(shared, name):
    release_directory = shared / "released" / "0.1.0"
    scenario = {
        "network": {"file": release_directory / "inputs" / "town.graphml"},
        "predictors": {"destination": release_directory / "models" / f"destination-{name}"},
        "rides": {"demand": {"file": release_directory / "inputs" / "log.csv"}, "fleet": {"size": 10}},
    }
    window = {"rides.demand.start": "2024-05-07 07:00", "rides.demand.end": "2024-05-07 20:00"}
    with pytest.raises(InputError, match="outcomes in advance"):
        dispatchlab.run(scenario, overrides=window)

    later_log = pd.read_csv(release_directory / "inputs" / "log.csv", parse_dates=["request_time"])
    later_log = later_log.drop(columns=["pickup_time", "dropoff_time"]).query("request_time < '2024-05-07'")
    later_log["request_time"] += pd.Timedelta(weeks=6)
    run = dispatchlab.run(scenario, overrides={"rides.demand.file": later_log})
    assert run.metrics["rides"]["jobs"] == len(later_log)


@pytest.mark.parametrize("timezone", [None, "Pacific/Auckland"])
def test_delivery_model_trained_on_the_replayed_ready_times_is_refused(timezone, tmp_path):
    dispatchlab.train(
        "delivery-time", create_order_log([-1, 0]), out=tmp_path, timezone=timezone, report=False
    )
    with pytest.raises(InputError, match=r"predictors\.delivery_time .* outcomes in advance"):
        run_meals(tmp_path, create_order_log([0]), timezone=timezone)
    assert run_meals(tmp_path, create_log([0]))["jobs"] == 30


def test_delivery_model_trained_on_the_days_either_side_is_accepted(tmp_path):
    dispatchlab.train("delivery-time", create_order_log([-1, 1]), out=tmp_path, report=False)
    assert run_meals(tmp_path, create_order_log([0]))["jobs"] == 30


def test_released_delivery_model_is_accepted(shared):
    directory = shared / "released" / "0.1.0" / "models" / "delivery-time-default"
    assert run_meals(directory, create_order_log([0]))["jobs"] == 30
