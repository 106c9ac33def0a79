"""Real demand on a real map. Each run audits its own log."""

import dispatchlab


def test_manhattan_hour_meets_all_deadlines(shared):
    run = dispatchlab.run(shared / "scenarios/manhattan-hour.yaml")
    metrics = run.metrics["rides"]
    served = run.jobs[run.jobs["status"] == "delivered"]
    assert (metrics["jobs"], metrics["broken_promises"], metrics["unfinished"]) == (15_482, 0, 0)
    assert metrics["merged_rows"] == 5  # Refunds, of which one is off the map.
    assert metrics["served_share"] > 0.95
    assert (served["pickup_s"] - served["requested_s"]).max() <= 7 * 60 + 1e-5
    assert (served["dropoff_s"] - served["requested_s"] - served["direct_s"]).max() <= 14 * 60 + 1e-5
    assert run.legs["load"].max() == 4


def test_manhattan_day_matches_service_level_of_alonso_mora_et_al(shared):
    metrics = dispatchlab.run(shared / "scenarios/manhattan-day.yaml").metrics["rides"]
    assert (metrics["jobs"] + metrics["skipped_rows"], metrics["broken_promises"]) == (400_000, 0)
    assert metrics["served_share"] >= 0.98
    assert metrics["wait_mean_s"] <= 168
    assert metrics["detour_mean_s"] <= 210
