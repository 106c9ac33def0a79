"""A log with no requests before its window is preceded by simulated ones."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support.sample_tables import DAY, make_periodic_log, make_scenario, make_street_graph, run_log

FLEET = {"size": 20}


def draw_jobs(log, replication=None, fleet=FLEET, **demand):
    """Return the ids, ends and times of a run's jobs, without simulating it."""
    inputs = create_builder(
        ScenarioFile.open(make_scenario(log, fleet=fleet, **demand)).validate()
    ).build_inputs(replication)
    jobs = pd.DataFrame(inputs.jobs[["origin", "destination", "ready_s"]]).assign(job_id=inputs.job_ids)
    return jobs.assign(measured=jobs["ready_s"] >= inputs.window.start_s)


def get_lead_in(jobs):
    return jobs[~jobs["measured"]]


def test_lead_in_is_drawn_at_the_initial_rate_and_labelled():
    log = pd.concat(
        [make_periodic_log(61, every="30s"), make_periodic_log(60, f"{DAY} 08:31")], ignore_index=True
    )
    result = run_log(log, fleet=FLEET)
    warm_up = get_lead_in(result.jobs)
    assert sorted(warm_up["job_id"]) == list(range(-60, 0))
    assert warm_up["ready_s"].between(7.5 * 3600, 8 * 3600, inclusive="left").all()
    assert result.metrics["rides"]["jobs"] == result.metrics["rides"]["used_rows"] == len(log)
    assert "simulated, at the window's opening rate of 120 an hour" in result.about["inputs"]["Window"]


def test_riders_aboard_at_the_start_follow_littles_law():
    def count_aboard(**demand):
        jobs = run_log(make_periodic_log(1800, every="2s"), fleet={"size": 300}, **demand).jobs
        return ((jobs["pickup_s"] < 8 * 3600) & (jobs["dropoff_s"] > 8 * 3600)).sum()

    expected_count = 150 / 2  # A ride lasts 150 s on average, and one starts every 2 s.
    assert count_aboard() == pytest.approx(expected_count, abs=2 * expected_count**0.5)
    assert count_aboard(lead_in="0s") == 0


@pytest.mark.parametrize(
    ("log", "demand"),
    [
        (make_periodic_log(120), {"lead_in": "0s"}),
        (make_periodic_log(1), {}),
        (make_periodic_log(30, every="30min"), {}),
        (make_periodic_log(50).assign(request_time="08:00"), {"start": "08:00", "end": "09:00"}),
        (make_periodic_log(50, every="1s"), {}),
        (make_periodic_log(120, every="10s"), {"start": "07:45"}),
        (make_periodic_log(120), {"start": "06:00"}),
        (
            pd.concat([make_periodic_log(60, "2025-03-13 08:00"), make_periodic_log(60)], ignore_index=True),
            {"start": f"{DAY} 08:00"},
        ),
    ],
    ids=[
        "cold",
        "one row",
        "sparse",
        "one instant",
        "one minute",
        "silence",
        "long silence",
        "closed overnight",
    ],
)
def test_no_warm_up_is_generated_without_initial_rate(log, demand):
    assert draw_jobs(log, **demand)["measured"].all()


def test_log_that_covers_the_lead_in_gets_no_warm_up():
    assert get_lead_in(draw_jobs(make_periodic_log(120), start="08:30"))["job_id"].tolist() == list(range(30))


@pytest.mark.parametrize("replication", [None, 0])
def test_partly_covered_lead_in_is_filled_up_to_the_first_row(replication):
    jobs = draw_jobs(make_periodic_log(3000, every="1s"), replication, start="08:10")
    counts = np.histogram(get_lead_in(jobs)["ready_s"], 8 * 3600 + 600 * np.arange(-2, 2))[0]
    assert counts == pytest.approx(600, rel=0.12)


def test_one_early_row_does_not_prevent_the_warm_up():
    log = pd.concat(
        [make_periodic_log(1, f"{DAY} 05:00"), make_periodic_log(360, every="10s")], ignore_index=True
    )
    assert len(get_lead_in(draw_jobs(log, start="08:00"))) == 180


def test_smaller_scale_gives_a_subset_and_each_replication_its_own_draw():
    small, large, other = (
        set(get_lead_in(draw_jobs(make_periodic_log(120), replication, scale=scale)).itertuples(index=False))
        for replication, scale in ((0, 0.5), (0, 2), (1, 2))
    )
    assert set() < small < large
    assert not large & other


def test_warm_up_jobs_are_not_a_replay_of_the_first_rows():
    log = make_periodic_log(120, every="15s").assign(pickup_lat=40.7 + np.arange(120) * 1e-3)
    warm_up = get_lead_in(run_log(log, fleet=FLEET).jobs)
    assert abs(warm_up["ready_s"].corr(warm_up["pickup_lat"])) < 0.3


def test_warm_up_ids_do_not_collide_with_row_ids():
    ids = ["warm-up 1", *(f"A{index}" for index in range(59))]
    jobs = draw_jobs(make_periodic_log(60).assign(order_id=ids))
    assert jobs["job_id"].is_unique
    assert jobs.loc[jobs["measured"], "job_id"].tolist() == ids
    assert get_lead_in(jobs)["job_id"].str.startswith("warm-up").all()


@pytest.mark.parametrize(("start", "expected_count"), [("07:00", 30), ("08:00", 60)])
def test_table_of_counts_has_a_lead_in(start, expected_count):
    counts = make_periodic_log(2, f"{DAY} 07:00", "1h").assign(trips=[60, 120]).iloc[int(start == "08:00") :]
    counts = counts.assign(trips=100 * counts["trips"])
    lead_in = get_lead_in(draw_jobs(counts, start="08:00", slot="1h"))
    assert len(lead_in) == pytest.approx(100 * expected_count, rel=0.05)


@pytest.mark.parametrize(("early_share", "expected_count"), [(1e-9, 0), (1, 90)])
def test_warm_up_is_in_proportion_to_the_vehicles_on_shift(early_share, expected_count):
    shifts = [{"start": "06:00", "end": "12:00", "share": early_share}, {"start": "08:00", "end": "12:00"}]
    jobs = draw_jobs(make_periodic_log(360, every="10s"), fleet={"size": 20, "shifts": shifts})
    assert len(get_lead_in(jobs)) == pytest.approx(expected_count, rel=0.2)


def test_generated_demand_has_a_lead_in_before_midnight():
    generate = {"requests": 100, "rhythm": "flat"}
    definition = make_scenario(None, {"file": make_street_graph()}, FLEET, generate=generate, end="01:00")
    lead_in = get_lead_in(dispatchlab.run(definition).jobs)
    assert len(lead_in) == 50
    assert lead_in["ready_s"].between(-1800, 0).all()


@pytest.mark.parametrize(("service", "lead_in"), [("rides", "30min"), ("meals", "30min"), ("freight", "3h")])
def test_warm_up_before_midnight_gives_the_result_of_one_at_noon(service, lead_in):
    def get_early_pickups_s(hour):
        log = make_periodic_log(41, f"{DAY} {hour:02}:00").assign(
            pickup_lat=40.7, dropoff_lat=40.72, weight_t=1
        )
        section = {"demand": {"file": log, "lead_in": lead_in}, "fleet": {"size": 8}}
        section |= {"policy": "lane"} if service == "freight" else {"rebalancing": "off"}
        jobs = dispatchlab.run({"network": {"speed_kph": 36}, "traffic": "none", service: section}).jobs
        pickups_s = jobs["pickup_s"] - 3600 * hour
        return pickups_s[pickups_s < 0].tolist()

    assert len(at_midnight := get_early_pickups_s(0)) > 1
    assert at_midnight == pytest.approx(get_early_pickups_s(12))


def test_capacity_rosters_start_with_the_recorded_demand(shared):
    result = dispatchlab.capacity(shared / "cases/clock-change/autumn-roster.yaml", workers=1)
    assert result.hourly["hour"].iloc[0] == 8


def test_zone_log_has_a_warm_up_that_is_not_fitted(shared):
    starts = pd.date_range(f"{DAY} 08:00", periods=121, freq="30s")
    log = pd.DataFrame({"pickup_time": starts, "dropoff_time": starts + pd.Timedelta("9min")})
    log = log.assign(pickup_zone=161, dropoff_zone=237)
    warm, cold = (
        run_log(log, {}, FLEET, zones=shared / "data/nyc/zones", **demand)
        for demand in ({}, {"lead_in": "0s"})
    )
    assert len(get_lead_in(warm.jobs)) == 60
    assert get_lead_in(warm.jobs)["origin"].nunique() > 10
    assert "121 trips" in warm.about["inputs"]["Speeds"]
    assert "121 trips" in cold.about["inputs"]["Speeds"]


def test_manhattan_wait_with_warm_up_matches_duplicated_previous_hour(shared):
    def get_mean_wait_s(log, **demand):
        section = {"demand": {"file": log, "scale": 0.1, **demand}, "fleet": {"size": 340}}
        definition = {"network": {"file": shared / "data/maps/manhattan.graphml"}, "rides": section}
        # The fleet is nearly saturated, so the wait varies widely between seeds.
        runs = (dispatchlab.run(definition, seed=seed) for seed in range(8))
        return np.mean([run.metrics["rides"]["wait_mean_s"] for run in runs])

    time_columns = ["tpep_pickup_datetime", "tpep_dropoff_datetime"]
    log = pd.read_csv(shared / "data/nyc/yellow-2015-01-01-18h.csv", parse_dates=time_columns)
    earlier = log.assign(**{column: log[column] - pd.Timedelta(hours=1) for column in time_columns})
    expected_s = get_mean_wait_s(pd.concat([earlier, log], ignore_index=True), start="18:00")
    assert get_mean_wait_s(log) == pytest.approx(expected_s, rel=0.1)
    assert get_mean_wait_s(log, lead_in="0s") < 0.9 * expected_s
