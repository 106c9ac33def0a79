"""Forecast of trip origins and destinations, refined with the app sessions that are open."""

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.policy_api import DemandPredictor, View
from dispatchlab.sim.records import NONE

_RECENT_TRIP_COUNT = 500
_PICKUP_DELAY_S = 240.0  # Approximate time from opening the app to pickup.


class FlowForecast:
    """Adjusts the demand forecast `baseline` for open app sessions."""

    def __init__(self, baseline: DemandPredictor) -> None:
        self._baseline = baseline

    def expected_jobs(self, view: View, horizon_s: float) -> Array:
        """Return the jobs expected at each node within `horizon_s`.

        The orders expected from the open sessions in `view` replace an equal number of baseline jobs.
        """
        baseline_jobs = self._baseline.expected_jobs(view, horizon_s)
        apps = view.notices.apps
        session_jobs = apps.order_share * np.bincount(apps.open["origin"], minlength=len(baseline_jobs))
        return np.asarray(
            session_jobs + baseline_jobs * max(0.0, 1 - session_jobs.sum() / (baseline_jobs.sum() or 1))
        )

    def expected_arrivals(self, view: View, horizon_s: float) -> Array:
        """Return the arrivals expected at each node within `horizon_s` from the open sessions in `view`.

        A session counts at its guessed destination, weighted by the confidence. Its remaining weight is
        distributed over the destinations of recent jobs.
        """
        network = view.network
        apps = view.notices.apps
        remaining_s = horizon_s - _PICKUP_DELAY_S
        sessions = apps.open
        guessed = sessions[sessions["guess"] != NONE]
        arriving = guessed[network.travel_s(guessed["origin"], guessed["guess"], view.now_s) <= remaining_s]
        arrivals = np.bincount(arriving["guess"], arriving["confidence"], len(network)).astype(float)
        recent = view.jobs[-_RECENT_TRIP_COUNT:]
        if len(recent := recent[recent["service"] == view.service]):
            is_within_horizon = (
                network.compute_arrival_s(view.now_s, recent["direct_base_s"]) <= view.now_s + remaining_s
            )
            weight_per_job = (len(sessions) - guessed["confidence"].sum()) / len(recent)
            arrivals += weight_per_job * np.bincount(
                recent["destination"][is_within_horizon], minlength=len(network)
            )
        return np.asarray(apps.order_share * arrivals)
