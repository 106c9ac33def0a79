"""Logs with outcomes that dispatchlab itself simulated, so that the settings behind them are known."""

import pandas as pd

import dispatchlab

FIRST_DAY = pd.Timestamp("2025-03-03")  # A Monday.
_TIMES = {
    "request_time": "requested_s",
    "assigned_time": "assigned_s",
    "at_store_time": "at_store_s",
    "pickup_time": "pickup_s",
    "dropoff_time": "dropoff_s",
}
OUTCOME_COLUMNS = ["status", "driver_id", "vehicle_type", *list(_TIMES)[1:]]


def export_log(run):
    """Return the measured jobs of `run` as an operator's log would have them."""
    jobs = run.jobs[run.jobs["measured"]].rename(columns={"at_pickup_s": "at_store_s"})
    is_served = jobs["status"] == "delivered"
    types = run.shifts.drop_duplicates("vehicle_id").set_index("vehicle_id")["vehicle_type"]
    log = jobs[["pickup_lon", "pickup_lat", "dropoff_lon", "dropoff_lat", "status"]].assign(
        order_id=jobs["job_id"],
        driver_id=("d" + jobs["vehicle_id"].astype("str")).where(is_served),
        vehicle_type=jobs["vehicle_id"].map(types).where(is_served),
    )
    times = dict(_TIMES)
    if run.about["service"] == "freight":
        log["weight_t"] = jobs["size"]
        times |= {"ready_time": "ready_s"}
    for column, field in times.items():
        if field in jobs:
            is_known = is_served | (column in ("request_time", "ready_time"))
            log[column] = (FIRST_DAY + pd.to_timedelta(jobs[field].round(1), unit="s")).where(is_known)
    return log.reset_index(drop=True)


def simulate_log(scenario, overrides=None):
    """Return the log of one run of `scenario` with `overrides`."""
    return export_log(dispatchlab.run(scenario, overrides=overrides))
