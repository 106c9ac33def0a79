"""The freight settings that a log's outcomes give directly."""

import inspect

import numpy as np

from dispatchlab.inputs.outcomes.fitting import DirectFit, FitSample, fit_transit
from dispatchlab.inputs.outcomes.stage_durations import fit_durations
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.services.freight.settings import Freight, TruckFleet
from dispatchlab.sim.driving_hours import DrivingLimits, compute_rest_time

_DRIVE_GRID_S = np.arange(0, 7 * DAY_S, 300.0)


def fit_freight_stages(sample: FitSample, fit: DirectFit, freight: Freight) -> None:
    """Add to `fit` the times at sites, from `sample`, the log of the operation that `freight` describes."""
    jobs = sample.jobs
    transit_s = _remove_rests(jobs["dropoff_s"] - jobs["pickup_s"], freight.drivers.hours)
    stop_terms = np.ones(len(jobs)), _get_truck_tonnes(sample)
    if stop_rates := fit_transit(sample, fit, freight.demand, transit_s, *stop_terms):
        evidence = "the part of the time from pickup to drop-off that is not driving"
        if np.ptp(stop_terms[1]) > 0:
            fit.set_duration("sites.handling_per_tonne", stop_rates[1], evidence)
            fit.set_duration("sites.setup", stop_rates[0], evidence)
    setup_s = jobs["pickup_s"] - jobs["arrived_s"]
    # A truck that came early was set up while it waited for its load.
    if (rows := sample.select_rows(setup_s, jobs["pickup_s"] > jobs["ready_s"] + 1)) is not None:
        setup = fit_durations(setup_s[rows], sample.groups.take(rows))
        evidence = f"arrival to pickup of {len(rows):,} loads"
        fit.set_distribution(("sites.setup", "", ""), setup, evidence)


def compute_standing_times_s(sample: FitSample, freight: Freight) -> Array:
    """Return the stops and rests within each pickup-to-drop-off time in `sample`, as `freight` sets them."""
    stops_s = freight.sites.setup + freight.sites.handling_per_tonne * _get_truck_tonnes(sample)
    elapsed_s = sample.demand.dropoff_s - sample.demand.pickup_s
    return np.asarray(elapsed_s - _remove_rests(elapsed_s - stops_s, freight.drivers.hours))


def _get_truck_tonnes(sample: FitSample) -> Array:
    rows = sample.demand.rows
    return np.asarray(np.minimum(rows.size / rows.details.trucks, TruckFleet().capacity))


def _remove_rests(elapsed_s: Array, hours: DrivingLimits) -> Array:
    """Return the driving within `elapsed_s`, for a driver who starts rested and keeps to `hours`."""
    compute_rests = inspect.unwrap(compute_rest_time)  # Python cannot call its compiled form.
    rests_s = [compute_rests(hours, 0.0, 0.0, drive_s)[0] for drive_s in _DRIVE_GRID_S.tolist()]
    return np.asarray(np.interp(elapsed_s, _DRIVE_GRID_S + rests_s, _DRIVE_GRID_S))
