"""Hours of the day are local clock hours, including on days with a daylight-saving change."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.inputs.time_span import Span
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.inputs import Window

HOUR_S = 3600


@pytest.mark.parametrize(
    ("first_instant", "zone"),
    [
        ("2025-03-08", "America/Chicago"),
        ("2025-11-01", "America/New_York"),
        ("2025-10-04", "Australia/Lord_Howe"),
        ("2025-04-25 01:00", "Africa/Cairo"),
        ("2025-06-01", "Europe/Lisbon"),
    ],
)
def test_local_clock_agrees_with_the_time_zone_database(first_instant, zone):
    midnight = pd.Timestamp(first_instant, tz=zone)
    clock = Span(midnight, Window(0, 0, 86400, 3 * 86400)).clock
    first_date = midnight.tz_localize(None).normalize()
    times_s = np.arange(-HOUR_S, 3 * 86400, 600)
    offsets = pd.to_timedelta(times_s, unit="s")
    local_times = (midnight + offsets).tz_localize(None)
    assert np.array_equal(clock.to_clock_s(times_s), (local_times - first_date).total_seconds())
    elapsed_s = clock.to_elapsed_s(times_s)
    grid_s = np.arange(-3 * HOUR_S, 4 * 86400, 600)
    expected_s = [grid_s[(clock.to_clock_s(grid_s) >= time_s).argmax()] for time_s in times_s]
    assert np.array_equal(elapsed_s, expected_s)


def test_fitted_rush_hour_stays_in_its_clock_hour(shared):
    builder = create_builder(ScenarioFile.open(shared / "cases/clock-change/pace-across.yaml").validate())
    pace = builder.network.router.pace
    hours = (builder.span.midnight + pd.to_timedelta(np.arange(8 * 24), unit="h")).hour
    ratios = pace[: len(hours)] / np.median(pace)
    assert ratios[hours == 8] == pytest.approx(3, rel=0.03)
    assert ratios[hours != 8] == pytest.approx(1, rel=0.03)


def test_roster_starts_with_the_demand_on_the_day_of_a_clock_change(shared):
    study = dispatchlab.capacity(shared / "cases/clock-change/autumn-roster.yaml", workers=1)
    staffed_hours = study.hourly.loc[study.hourly["on_shift"] > 0, "hour"]
    assert set(range(8, 14)) <= set(staffed_hours) <= set(range(7, 15))
    assert study.capacity["roster"]["meets"]


def test_comparison_is_broken_down_by_clock_hour(shared):
    overrides = {"variants": {"today": {}, "fewer": {"rides.fleet.size": 6}}}
    study = dispatchlab.compare(
        shared / "cases/clock-change/autumn-roster.yaml", overrides=overrides, replications=2, workers=1
    )
    assert sorted(set(study.by_hour["hour"])) == list(range(8, 14))
    assert study.about["first_hour"] == 8


def test_run_converts_its_elapsed_times_to_clock_times(shared, tmp_path):
    dispatchlab.run(shared / "cases/clock-change/autumn-roster.yaml", out=tmp_path, report=False)
    run = dispatchlab.load(tmp_path)
    first_s = run.jobs.loc[run.jobs["measured"], "requested_s"].min()
    assert (first_s, run.clock.to_clock_s(first_s)) == (9 * HOUR_S, 8 * HOUR_S)
