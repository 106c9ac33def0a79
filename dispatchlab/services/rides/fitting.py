"""The ride settings that a log's outcomes give directly."""

import numpy as np

from dispatchlab.inputs.outcomes.fitting import DirectFit, FitSample, fit_limit, fit_transit
from dispatchlab.inputs.settings import Demand
from dispatchlab.services.rides.riders import Riders


def fit_ride_stages(sample: FitSample, fit: DirectFit, settings: Demand) -> None:
    """Add to `fit` the wait limit and the times at stops, from `sample`, the log that `settings` describe."""
    jobs = sample.jobs
    defaults = Riders()
    fit_limit(sample, fit, "riders.max_wait", jobs["pickup_s"] - jobs["ready_s"], defaults.max_wait)
    stop_rates = fit_transit(sample, fit, settings, jobs["dropoff_s"] - jobs["pickup_s"], np.ones(len(jobs)))
    kerb_s = jobs["pickup_s"] - np.maximum(jobs["arrived_s"], jobs["ready_s"])
    if (rows := sample.select_rows(kerb_s)) is not None:
        evidence = f"arrival to pickup of {len(rows):,} rides"
        fit.set_duration("riders.kerb_time", kerb_s[rows].clip(0).mean(), evidence)
    if stop_rates:
        fit.set_duration("riders.boarding", stop_rates[0], "the part of a ride's time that is not driving")
