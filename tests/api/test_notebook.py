"""The values that a notebook passes, and what it shows."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from tests.support.scenario_factory import make_log, make_matrix, make_points, make_scenario

RIDES = make_scenario("rides").values


def run_and_reproduce(overrides, directory):
    """Return the jobs of a run with `overrides`, after checking that its saved scenario gives the same."""
    jobs = dispatchlab.run(RIDES, overrides=overrides, out=directory, report=False).jobs
    pd.testing.assert_frame_equal(dispatchlab.run(directory / "scenario.yaml").jobs, jobs)
    return jobs


@pytest.mark.parametrize(
    "duration", [timedelta(seconds=90), pd.Timedelta("90s"), np.timedelta64(90_000, "ms")]
)
def test_timedelta_setting_equals_its_text(duration, tmp_path):
    def build_overrides(value):
        return {"rides.riders.max_wait": value, "rides.policy": {"name": "batch", "every": value}}

    assert run_and_reproduce(build_overrides(duration), tmp_path).equals(
        dispatchlab.run(RIDES, overrides=build_overrides("90s")).jobs
    )


@pytest.mark.parametrize("duration", [timedelta(seconds=-1), pd.NaT, np.timedelta64("NaT", "s")])
def test_negative_or_missing_timedelta_is_refused(duration):
    with pytest.raises(InputError, match="write a duration of zero or more"):
        dispatchlab.run(RIDES, overrides={"rides.riders.max_wait": duration})


def test_study_takes_timedeltas(tmp_path):
    vary = {"rides.riders.max_wait": pd.to_timedelta([1, 90], "min")}
    options = {"guardrails": {"wait_mean_s": timedelta(hours=1)}, "replications": 2, "workers": 1}
    study = dispatchlab.sweep(RIDES, vary, out=tmp_path, report=False, **options)
    assert study.grid["rides.riders.max_wait"].tolist() == ["1min", "90min"]
    assert dispatchlab.sweep(tmp_path / "scenario.yaml", workers=1).grid.equals(study.grid)


def test_timedelta_columns_equal_seconds(tmp_path):
    def build_overrides(convert_seconds):
        return {
            "network": {
                "points": make_points(),
                "matrix": make_matrix(convert_seconds(75.5)),
                "max_snap_m": 2000,
            },
            "rides.demand": {"file": make_log().assign(service_time_s=convert_seconds(40))},
        }

    jobs = run_and_reproduce(build_overrides(lambda seconds: timedelta(seconds=seconds)), tmp_path)
    assert jobs.equals(dispatchlab.run(RIDES, overrides=build_overrides(float)).jobs)


@pytest.mark.parametrize(
    ("index", "columns", "expected_first_id"),
    [
        (pd.Index([f"R{row}" for row in range(30)], name="reference"), {}, "R0"),
        (pd.RangeIndex(500, 530, name="number"), {}, 500),
        (pd.RangeIndex(500, 530), {}, 0),
        (pd.Index(["north"] * 30, name="district"), {}, 0),
        (pd.RangeIndex(500, 530, name="number"), {"order_id": range(70, 100)}, 70),
    ],
)
def test_named_unique_index_gives_job_ids(index, columns, expected_first_id, tmp_path):
    demand = {"file": make_log().assign(**columns).set_axis(index), "lead_in": "0s"}
    jobs = run_and_reproduce({"rides.demand": demand}, tmp_path)
    assert (jobs["job_id"].iloc[0], jobs["job_id"].nunique()) == (expected_first_id, 30)


def test_check_prints_its_summary():
    lines = repr(dispatchlab.check(RIDES, overrides={"rides.demand": {"file": make_log()}})).splitlines()
    assert lines[0] == "“scenario” is valid."
    assert ["Rows", "kept", "30"] in [line.split() for line in lines]
