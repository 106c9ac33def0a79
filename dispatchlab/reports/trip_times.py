"""Simulated against recorded trip times, to validate the traffic model."""

import pandas as pd

from dispatchlab.reports.formatting import TextTable
from dispatchlab.reports.trust import CAUTION, PASSED, TrustItem
lazy from dispatchlab.reports.plots.trip_times import plot_trip_times as plot_trip_times

_COLUMNS = ["recorded_s", "simulated_s"]
_QUANTILES = {"10th percentile": 0.1, "Median": 0.5, "90th percentile": 0.9}


def check_trip_times(trips: pd.DataFrame) -> TrustItem:
    """Return how closely the simulated times of `trips` match the recorded ones."""
    recorded_s, simulated_s = trips[_COLUMNS].quantile([0.5, 0.9]).T.to_numpy()
    median_error, p90_error = simulated_s / recorded_s - 1
    is_close = abs(median_error) <= 0.05 and abs(p90_error) <= 0.1
    text = (
        f"On {len(trips):,} recorded trips that were not fitted, simulated times differ by "
        f"{median_error:+.1%} at the median and {p90_error:+.1%} at the 90th percentile. "
        + (
            "That is within tolerance, for driving alone."
            if is_close
            else "That is beyond tolerance, so read every time and fleet size with care."
        )
    )
    return TrustItem("Travel times", text, PASSED if is_close else CAUTION)


def tabulate_percentiles(trips: pd.DataFrame) -> TextTable:
    """Return the percentiles of the recorded and the simulated times of `trips`."""
    rows = [
        (name, *(f"{time_s / 60:.1f} min" for time_s in trips[_COLUMNS].quantile(level)))
        for name, level in _QUANTILES.items()
    ]
    return TextTable(("Driving time", "Recorded, less time at stops", "Simulated"), rows)
