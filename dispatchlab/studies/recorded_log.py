"""A user's log as a simulation's Log, so that both go through the same metric code."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.outcomes.driver_activity import (
    find_shared_jobs,
    list_driver_jobs,
    list_working_periods,
)
from dispatchlab.inputs.outcomes.recorded_outcomes import EVENT_FIELDS
from dispatchlab.runtime.cache import Array
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.log import Log
from dispatchlab.sim.random_streams import mix_keys
from dispatchlab.sim.records import DELIVERED, ENTRY, NONE, REASONS, REJECTED
from dispatchlab.sim.traffic import NO_TRAFFIC


def find_log_rows(demand: RecordedDemand, inputs: Inputs) -> Array:
    """Return the row of `demand` that each job of `inputs` replays, or NONE."""
    return np.asarray(pd.Index(mix_keys(demand.rows.keys, 0)).get_indexer(inputs.job_keys))


def build_recorded_log(demand: RecordedDemand, inputs: Inputs) -> Log:
    """Return the jobs of `inputs`, which replay `demand`, with the outcomes that it records."""
    assert demand.outcomes
    rows = find_log_rows(demand, inputs)
    recorded = demand.outcomes.build_jobs(demand.rows)
    jobs = inputs.jobs.copy()
    for field in EVENT_FIELDS:
        jobs[field] = np.append(recorded[field], np.nan)[rows]
    jobs["status"] = np.append(recorded["status"], REJECTED)[rows]
    jobs["vehicle"] = np.append(recorded["vehicle"], NONE)[rows]
    fleet = inputs.fleet._replace(slowness=np.ones(len(demand.outcomes.driver_ids)))
    no_entries = np.empty(0, ENTRY)
    planned_s = np.full((len(jobs), 2), np.nan)
    return Log(
        replace(inputs, fleet=fleet, traffic=NO_TRAFFIC), jobs, planned_s, REASONS, no_entries, no_entries
    )


def tabulate_stages(builder: ServiceBuilder, log: Log, recorded_events: list[str]) -> pd.DataFrame:
    """Return the outcomes that `builder` gives each measured job of `log`, with its stages and driver's work.

    The index is the job id. A driver's work is inferred from `recorded_events` alone, as it is for a log.
    """
    jobs = log.jobs.copy()
    for field in set(EVENT_FIELDS) - set(recorded_events):
        jobs[field] = np.nan
    # A meal's `ready_s` is an outcome, and a booking's or a load's is when it is due.
    jobs["ready_s"] = start_s = log.inputs.jobs["ready_s"]
    durations_s = {
        "to_assignment_s": np.maximum(jobs["assigned_s"] - start_s, 0),
        "to_arrival_s": jobs["arrived_s"] - start_s,
        "to_pickup_s": jobs["pickup_s"] - start_s,
        "to_dropoff_s": jobs["dropoff_s"] - start_s,
        "at_pickup_s": jobs["pickup_s"] - jobs["arrived_s"],
        "transit_s": jobs["dropoff_s"] - jobs["pickup_s"],
    }
    driver_jobs = list_driver_jobs(jobs)
    periods = list_working_periods(driver_jobs)
    continued = driver_jobs[driver_jobs["previous"] != NONE]
    table = pd.DataFrame(durations_s)
    table.loc[jobs["status"] != DELIVERED] = np.nan
    table["pooled"] = find_shared_jobs(jobs)
    table["driver_time_s"] = driver_jobs["period"].map(
        (periods["end_s"] - periods["start_s"]) / periods["job_count"]
    )
    table["queued"] = table.index.isin(continued.index[continued["free_s"] > start_s[continued.index]])
    deadhead_ends = jobs["destination"][continued["previous"]], jobs["origin"][continued.index]
    table["deadhead_s"] = pd.Series(log.inputs.network.get_base_time_s(*deadhead_ends), continued.index)
    outcomes = builder.compute_outcomes(log)
    stages = table[log.measured].drop(columns=table.columns.intersection(outcomes.columns))
    return outcomes.join(stages.reset_index(drop=True)).set_axis(log.inputs.job_ids[log.measured].astype(str))
