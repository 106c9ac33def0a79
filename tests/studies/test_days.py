"""Results by date, intervals that cover the variation between days, and weekly capacity plans."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dispatchlab
from dispatchlab.studies.day_variation import DaySamples, is_total, widen_interval
from dispatchlab.studies.rosters import count_on_shift, find_cheapest_roster
from dispatchlab.studies.statistics import estimate_mean
from tests.support.scenario_factory import make_log, make_scenario
from tests.support.simulation_factory import (
    NO_LIMITS,
    build_line_graph,
    build_roster_table,
    build_trip_log,
)

DAY_S = 86400
OPTIONS = {"workers": 1, "report": False}
THREE_DAYS = {"SERVICE.demand.start": "2025-03-07 12:00", "SERVICE.demand.end": "2025-03-09 12:00"}


def build_daily_scenario(job_counts, start_hour=8, hours=4, **log_columns):
    """Return a scenario with `job_counts` evenly spaced 100 s rides on each day from Tuesday 4 March 2025."""
    time_s = np.concatenate(
        [
            day * DAY_S + 3600 * (start_hour + hours * (np.arange(count) + 0.5) / count)
            for day, count in enumerate(job_counts)
        ]
    )
    trips = build_trip_log([(round(each_s), 0, 1) for each_s in time_s], **log_columns)
    return {
        "network": {"file": build_line_graph(2), "speed_kph": 36},
        "traffic": "none",
        "rides": {
            "demand": {"file": trips, "jitter_m": 0, "start": "00:00", "end": f"{24 * len(job_counts)}:00"},
            "fleet": {"size": 4},
            "riders": NO_LIMITS,
            "policy": "nearest",
            "rebalancing": False,
        },
    }


def test_run_metrics_by_date_match_hand_calculation(tmp_path):
    scenario = build_daily_scenario([4, 2, 0, 3])
    scenario["rides"]["fleet"] = {"file": build_roster_table([0], shift_start="07:00", shift_end="13:00")}
    dispatchlab.run(scenario, out=tmp_path, report=False)
    table = pd.read_csv(tmp_path / "by_day.csv")
    assert list(table["date"]) == ["2025-03-04", "2025-03-05", "2025-03-06", "2025-03-07"]
    assert list(table["weekday"]) == ["tue", "wed", "thu", "fri"]
    assert list(table["jobs"]) == [4, 2, 0, 3]
    assert list(table["vehicle_hours"]) == [6] * 4
    # Each ride but the first needs a drive of 1 km back to the origin.
    assert list(table["vehicle_km"]) == pytest.approx([7, 4, 0, 6])
    assert list(table["wait_mean_s"]) == pytest.approx([75, 100, np.nan, 100], nan_ok=True)
    assert list(dispatchlab.load(tmp_path).by_day["jobs"]) == [4, 2, 0, 3]


def test_weekday_pools_its_dates_and_one_night_has_no_days():
    table = dispatchlab.run(build_daily_scenario([1, 2, 3, 4, 5, 6, 7, 8, 9])).by_weekday.set_index("weekday")
    assert table["jobs"].to_dict() == {"mon": 7, "tue": 9, "wed": 11, "thu": 3, "fri": 4, "sat": 5, "sun": 6}
    assert list(table["vehicle_hours"]) == [4 * 24 * days for days in (1, 2, 2, 1, 1, 1, 1)]
    overnight = {"rides.demand.start": "20:00", "rides.demand.end": "04:00"}
    assert dispatchlab.run(build_daily_scenario([9], 22), overrides=overnight).by_day.empty


def test_dates_follow_clock_change():
    overrides = {
        "SERVICE.demand": {"timezone": "America/New_York", "start": "2025-03-08", "end": "2025-03-11"}
    }
    overrides["SERVICE.demand"]["file"] = make_log(day="2025-03-09")
    table = dispatchlab.run(make_scenario("rides", overrides).values).by_day
    assert list(table["vehicle_hours"]) == [240, 230, 240]


@pytest.mark.parametrize(
    ("service", "overrides"),
    [
        ("rides", {"rides.drivers": "on"}),
        ("meals", {"meals.pay.hourly_guarantee": 0}),
        ("freight", {}),
        (
            "rides",
            {
                "meals.demand": {
                    "generate": {"requests": 30},
                    "start": "2025-03-07 12:00",
                    "end": "2025-03-09",
                },
                "meals.fleet.shared_with": "rides",
            },
        ),
    ],
)
def test_daily_totals_add_up_to_overall_metrics(service, overrides):
    run = dispatchlab.run(make_scenario(service, THREE_DAYS | overrides).values)
    table = run.by_day
    assert list(table.loc[table["service"] == service, "weekday"]) == ["fri", "sat", "sun"]
    totals = [name for name in table.columns[3:] if is_total(name) and table[name].notna().all()]
    assert {"jobs", "vehicle_km", "vehicle_hours", "cost"} <= set(totals)
    expected = {name: sum(run.metrics[each][name] for each in table["service"].unique()) for name in totals}
    assert table[totals].sum().to_dict() == pytest.approx(expected)


def test_equal_days_give_plain_t_interval():
    values = np.array([[3.0, 5, 4, 9], [5, 7, 4, 7]])
    low, high = stats.ttest_1samp(values.mean(axis=0), 0).confidence_interval(0.9)
    assert DaySamples(values, np.ones(4), False).compute_half_width(0.9) == pytest.approx((high - low) / 2)
    assert DaySamples(values, np.ones(4), True).compute_half_width(0.9) == pytest.approx(2 * (high - low))


@pytest.mark.parametrize(
    ("weights", "day_sd", "max_coverage"),
    [([1] * 7, 1, 0.97), ([1] * 3, 1, 0.97), ([5, 5, 5, 5, 8, 3, 0.2], 1, 0.98), ([1] * 7, 0, 0.995)],
)
def test_interval_covers_mean_of_population_of_days(weights, day_sd, max_coverage):
    random = np.random.default_rng(0)
    weights = np.array(weights, float)
    covered = []
    for _ in range(2000):
        values = (
            random.normal(0, day_sd, len(weights)) + random.normal(0, 1, (5, len(weights))) / weights**0.5
        )
        estimate = estimate_mean(values @ weights / weights.sum(), 0.95)
        estimate = widen_interval(estimate, DaySamples(values, weights, False).compute_half_width(0.95))
        covered.append(estimate.ci_low <= 0 <= estimate.ci_high)
    assert 0.935 <= np.mean(covered) <= max_coverage


def test_comparison_interval_covers_effect_on_unseen_days():
    """Parties of 6 fit only in a van. Their share varies by day from 0 to 0.6, so vans serve 0.3 more."""
    covered = []
    covered_by_replications = []
    for seed in range(15):
        random = np.random.default_rng(seed)
        is_large = np.arange(40) + 0.5 < 40 * random.uniform(0, 0.6, (4, 1))
        scenario = build_daily_scenario([40] * 4, party_size=np.where(is_large.ravel(), 6, 1))
        scenario["variants"] = {"cars": {}, "vans": {"rides.fleet.capacity": 6}}
        study = dispatchlab.compare(scenario, primary="served_share", replications=3, seed=seed, **OPTIONS)
        row = study.comparison.set_index("metric").loc["rides.served_share"]
        covered.append(row["ci_low"] <= 0.3 <= row["ci_high"])
        covered_by_replications.append(abs(row["difference"] - 0.3) <= 4.303 * row["sd"] / 3**0.5)
    assert sum(covered) >= 13
    assert sum(covered) > sum(covered_by_replications)


def test_comparison_names_days_on_which_verdict_fails(tmp_path):
    scenario = build_daily_scenario([120] * 7)
    scenario["rides"] |= {"fleet": {"size": 1}, "riders": NO_LIMITS | {"max_wait": "150s"}}
    all_day = {"start": "00:00", "end": "24:00"}
    scenario["variants"] = {
        "one": {},
        "again": {},
        "four": {"rides.fleet.size": 4},
        "no sunday": {"rides.fleet": {"size": 4, "shifts": [all_day | {"days": "mon-sat"}]}},
    }
    study = dispatchlab.compare(scenario, primary="served_share", replications=6, workers=1, out=tmp_path)
    verdicts = study.verdicts.set_index("variant")
    assert verdicts.loc["four", ["verdict", "days", "holds_each_day"]].tolist() == ["better", 7, True]
    assert verdicts.loc["no sunday", ["holds_each_day", "worse_dates"]].tolist() == [False, "2025-03-09"]
    assert "worse on Sun 9 Mar" in (tmp_path / "report.html").read_text(encoding="utf-8")
    for table in (study.comparison, study.by_day, study.by_weekday, study.by_hour):
        identical = table.loc[table["variant"] == "again", ["difference", "ci_low", "ci_high"]].dropna()
        assert len(identical) and (identical == 0).all(axis=None)
    row = study.by_day.query("variant == 'four' and metric == 'rides.served_share'").iloc[0]
    expected_half_width = stats.t.ppf(1 - 0.05 / (2 * 3 * 7), 5) * row["sd"] / 6**0.5
    assert row["ci_high"] - row["difference"] == pytest.approx(expected_half_width)


def test_precision_that_days_prevent_is_reported():
    scenario = build_daily_scenario([20, 200, 60])
    study = dispatchlab.sweep(
        scenario,
        {"rides.fleet.size": [4, 1]},
        primary="wait_mean_s",
        precision="500s",
        replications=3,
        **OPTIONS,
    )
    assert study.about["limited_by_days"]
    jobs = study.by_day.query("metric == 'rides.jobs' and variant == 'rides.fleet.size=1'")
    assert list(jobs["mean"]) == pytest.approx([20, 200, 60], rel=0.3)


@pytest.mark.parametrize("first_hour", [0, 100])
def test_weekly_roster_spans_end_of_week(first_hour):
    required_counts = np.roll([2, 2] + [0] * 164 + [2, 2], -first_hour).tolist()
    staffing = find_cheapest_roster(required_counts, first_hour, range(4, 9), 168)
    assert staffing.shifts == ((166, 4, 2),)
    assert [count_on_shift(staffing, hour) for hour in (165, 167, 1, 2, 23)] == [0, 2, 2, 0, 0]


@pytest.fixture(scope="module")
def weekly_plan(tmp_path_factory):
    """A capacity study of a week with a peak on Sunday and 5 jobs on Monday, and its scenario."""
    scenario = build_daily_scenario([100, 100, 100, 100, 100, 400, 5])
    scenario["rides"]["riders"] = NO_LIMITS | {"max_wait": "150s"}
    directory = tmp_path_factory.mktemp("capacity")
    study = dispatchlab.capacity(
        scenario, "served_share >= 0.85", growth=[], replications=4, workers=1, out=directory
    )
    return study, scenario


def simulate_weekday_shares(scenario, fleets):
    """Return the served share of each of `fleets` on each weekday of `scenario`, with another seed."""
    study = dispatchlab.sweep(scenario, {"rides.fleet": fleets}, seed=99, replications=6, **OPTIONS)
    rows = study.by_weekday.query("metric == 'rides.served_share'").set_index("weekday")
    return [shares for _, shares in rows.groupby("variant", sort=False)["mean"]]


def test_fleet_meets_target_on_busiest_weekday(weekly_plan):
    study, scenario = weekly_plan
    sufficient, smaller = simulate_weekday_shares(
        scenario, [{"size": study.fleet_size}, {"size": study.fleet_size - 2}]
    )
    assert smaller["sun"] < 0.85 <= sufficient.min()
    assert np.average(smaller, weights=[5, 100, 100, 100, 100, 100, 400]) > smaller["sun"]
    assert [row["weekday"] for row in study.capacity["weekday_evidence"]] == list(sufficient.index[1:])
    assert "fewer than 20 requests: Monday" in (study.folder / "report.html").read_text(encoding="utf-8")


def test_weekly_roster_gives_reported_service_when_fed_back(weekly_plan):
    study, scenario = weekly_plan
    roster = pd.read_csv(study.folder / "roster.csv")
    hours = (roster["hours"] * roster["vehicles"]).groupby(roster["day"]).sum()
    assert hours["mon"] < hours["wed"] < hours["sun"]
    shifts = [
        {"start": row.start, "end": row.end, "share": row.vehicles, "days": row.day}
        for row in roster.itertuples()
    ]
    fleets = [
        {"size": int(roster["vehicles"].sum()), "shifts": shifts},
        {"file": study.folder / "roster.csv"},
    ]
    reported = {row["weekday"]: row["mean"] for row in study.capacity["roster"]["weekday_evidence"]}
    for shares in simulate_weekday_shares(scenario, fleets):
        assert shares.drop("mon").to_dict() == pytest.approx(reported, abs=0.05)
        assert shares.drop("mon").min() >= 0.85
    for fleet in fleets:
        metrics = dispatchlab.run(scenario, overrides={"rides.fleet": fleet}).metrics["rides"]
        assert metrics["vehicle_hours"] - metrics["overtime_hours"] == pytest.approx(hours.sum())
