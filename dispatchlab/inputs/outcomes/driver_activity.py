"""What each driver did between jobs. It needs only JOB records, so it serves recorded and simulated logs."""

import numpy as np
import pandas as pd

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.records import DELIVERED, NONE

_MAX_IDLE_S = 2 * HOUR_S  # A longer gap between a driver's jobs ends a working period.
_MAX_APPROACH_S = HOUR_S  # With no assignment time, a driver began at most this long before the first stop.


def find_shared_jobs(jobs: Array) -> Array:
    """Return a mask of the delivered `jobs` that had another job aboard for part of the way."""
    carried = np.flatnonzero((jobs["dropoff_s"] > jobs["pickup_s"]) & (jobs["vehicle"] != NONE))
    pickup_s = jobs["pickup_s"][carried]
    dropoff_s = jobs["dropoff_s"][carried]
    # Offsetting each vehicle into its own time interval lets one pass compare them all.
    offset_s = jobs["vehicle"][carried] * (dropoff_s.max(initial=0) - pickup_s.min(initial=0) + 1)
    pickup_s += offset_s
    dropoff_s += offset_s
    order = np.argsort(pickup_s)
    pickup_s = pickup_s[order]
    dropoff_s = dropoff_s[order]
    is_shared = np.zeros(len(jobs), bool)
    is_shared[carried[order][:-1]] = pickup_s[1:] < dropoff_s[:-1]
    is_shared[carried[order][1:]] |= pickup_s[1:] < np.maximum.accumulate(dropoff_s)[:-1]
    return is_shared


def find_later_stops(jobs: Array, has_slot: Array) -> Array:
    """Return a mask of the `jobs` that were dropped off after another that was aboard from the same origin.

    Of the jobs that `has_slot` marks, those with no vehicle shared one if they have the same pickup time.
    """
    has_vehicle = jobs["vehicle"] != NONE
    table = pd.DataFrame({field: jobs[field] for field in ("vehicle", "origin", "pickup_s", "dropoff_s")})
    table = table.assign(trip=np.where(has_vehicle, 0, jobs["pickup_s"]))[has_vehicle | has_slot]
    table = table.dropna().sort_values("dropoff_s", kind="stable")
    previous_s = table.groupby(["vehicle", "origin", "trip"])["dropoff_s"].shift()
    is_later = np.zeros(len(jobs), bool)
    is_later[table.index[previous_s > table["pickup_s"]]] = True
    return is_later


def list_driver_jobs(jobs: Array) -> pd.DataFrame:
    """Return the delivered `jobs` that have a vehicle, by vehicle and time, and indexed by job.

    The columns are `vehicle`, `start_s` and `end_s` of the work, the number of its working `period`, and
    the job before it in that period: its index `previous` (or NONE), and `free_s`, when it ended (or NaN).
    """
    first_stop_s = np.fmin(np.fmin(jobs["arrived_s"], jobs["pickup_s"]), jobs["dropoff_s"])
    inferred_start_s = np.fmin(np.fmax(jobs["ready_s"], first_stop_s - _MAX_APPROACH_S), first_stop_s)
    start_s = np.where(np.isnan(jobs["assigned_s"]), inferred_start_s, jobs["assigned_s"])
    end_s = np.fmax(np.fmax(jobs["dropoff_s"], jobs["pickup_s"]), start_s)
    rows = np.flatnonzero((jobs["status"] == DELIVERED) & (jobs["vehicle"] != NONE))
    rows = rows[np.lexsort((end_s[rows], jobs["vehicle"][rows]))]
    table = pd.DataFrame(
        {"vehicle": jobs["vehicle"][rows], "start_s": start_s[rows], "end_s": end_s[rows]}, rows
    )
    free_s = table.groupby("vehicle")["end_s"].shift()
    is_continued = table["start_s"] - free_s <= _MAX_IDLE_S
    return table.assign(
        period=(~is_continued).cumsum() - 1,
        previous=np.where(is_continued, np.roll(rows, 1), NONE),
        free_s=free_s.where(is_continued),
    )


def list_working_periods(driver_jobs: pd.DataFrame) -> pd.DataFrame:
    """Return the `vehicle`, `start_s`, `end_s` and `job_count` of each period in `list_driver_jobs`."""
    return driver_jobs.groupby("period").agg(
        vehicle=("vehicle", "first"),
        start_s=("start_s", "min"),
        end_s=("end_s", "max"),
        job_count=("end_s", "size"),
    )


def apportion_working_time_s(driver_jobs: pd.DataFrame) -> pd.Series:
    """Return for each of `driver_jobs`, from `list_driver_jobs`, an equal part of its working period."""
    periods = list_working_periods(driver_jobs)
    return driver_jobs["period"].map((periods["end_s"] - periods["start_s"]) / periods["job_count"])
