"""Checks of a run's tables against the dock and driving limits. They share no code with the product."""

import numpy as np
import pandas as pd

TOLERANCE_S = 1e-3


def reconstruct_visits(run, setup_s):
    """Return the node, latest possible docking time and end of each sequence of consecutive stops in `run`.

    Assert that each visit has its set-up of `setup_s`, and that no stop overlaps a leg or another stop.
    """
    jobs = run.jobs[run.jobs["status"] == "delivered"]
    stops = pd.concat(
        jobs[["vehicle_id", *columns]].set_axis(["truck", "node", "start", "length"], axis=1)
        for columns in (["origin", "pickup_s", "loading_s"], ["destination", "dropoff_s", "unloading_s"])
    )
    visits = []
    for truck, truck_stops in stops.sort_values("start").groupby("truck"):
        legs = run.legs[run.legs["vehicle_id"] == truck]
        arrivals = np.append(-np.inf, legs["arrive_s"])
        departures = np.append(legs["depart_s"], np.inf)
        last_visit = None
        for _, node, start_s, duration_s in truck_stops.itertuples(index=False):
            leg_count = np.searchsorted(arrivals, start_s + TOLERANCE_S) - 1
            arrival_s = arrivals[leg_count]
            assert departures[leg_count] >= start_s + duration_s - TOLERANCE_S, "left mid-stop"
            assert start_s >= arrival_s + setup_s - TOLERANCE_S, "no time to set up"
            assert last_visit is None or start_s >= last_visit[2] - TOLERANCE_S, "two stops at once"
            if (
                last_visit
                and last_visit[0] == node
                and arrival_s <= last_visit[1] + TOLERANCE_S
                and start_s < last_visit[2] + setup_s - TOLERANCE_S
            ):
                last_visit[2] = start_s + duration_s
            else:
                visits.append(last_visit := [node, start_s - setup_s, start_s + duration_s])
    return pd.DataFrame(visits, columns=["node", "start", "end"])


def compute_max_docked(run, setup_s):
    """Return the maximum number of trucks docked at once at one site in `run`, given `setup_s`."""
    max_count = 0
    for _, site_visits in reconstruct_visits(run, setup_s).groupby("node"):
        changes = sorted(
            [(start + TOLERANCE_S, 1) for start in site_visits["start"]]
            + [(end, -1) for end in site_visits["end"]]
        )
        max_count = max(max_count, np.cumsum([change for _, change in changes]).max())
    return max_count


def compute_max_driving_s(run, rest_s):
    """Return the longest total driving time of a truck in `run` without a standstill of `rest_s`."""
    max_driving_s = 0
    for _, legs in run.legs.groupby("vehicle_id"):
        period_indices = (legs["depart_s"] - legs["arrive_s"].shift() >= rest_s - TOLERANCE_S).cumsum()
        max_driving_s = max(
            max_driving_s, (legs["arrive_s"] - legs["depart_s"]).groupby(period_indices).sum().max()
        )
    return max_driving_s
