"""The metrics of a run whose warm-up precedes time 0."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab


def run_from(start):
    """Return the run of a 40-minute log with no map, whose first request is at the time `start`."""
    generator = np.random.default_rng(0)
    log = pd.DataFrame({"request_time": pd.date_range(f"2025-03-14 {start}", periods=120, freq="20s")})
    for end in ("pickup", "dropoff"):
        log[f"{end}_lon"] = generator.normal(10, 0.01, len(log))
        log[f"{end}_lat"] = generator.normal(45, 0.01, len(log))
    section = {"demand": {"file": log}, "fleet": {"size": 36}}
    return dispatchlab.run({"traffic": "none", "rides": section})


def test_riders_of_different_vehicles_do_not_count_as_pooled():
    run = run_from("00:05")
    assert run.jobs["pickup_s"].min() < 0
    assert run.metrics["rides"]["pooled_share"] == 0


def test_fleet_state_counts_sum_to_fleet_size():
    timeline = run_from("00:05").timeline
    assert timeline["rebalancing"].max() > 0
    totals = timeline[["carrying", "fetching", "rebalancing", "idle"]].sum(axis="columns")
    assert totals.to_numpy() == pytest.approx(36)
