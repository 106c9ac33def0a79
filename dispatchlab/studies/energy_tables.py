"""The tables on batteries and charging in a run's result."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dispatchlab.sim.electric import metrics
from dispatchlab.sim.log import Log


def build_energy_tables(
    logs: Mapping[str, Log], timeline: pd.DataFrame
) -> dict[str, dict[str, pd.DataFrame]]:
    """Return by name and by service the tables of the electric `logs`, in the steps of `timeline`."""
    tables: dict[str, dict[str, pd.DataFrame]] = {}
    for service, log in logs.items():
        assert log.energy is not None
        steps = timeline[timeline["service"] == service]
        edges_s = np.append(steps["start_s"], steps["end_s"].iloc[-1])
        # Charging off shift goes on after the window.
        step_s = np.diff(edges_s).max()
        last_end_s = log.energy.segments["end_s"].max(initial=0)
        if last_end_s > log.energy.closed_s:
            edges_s = np.append(edges_s, np.arange(edges_s[-1], last_end_s, step_s) + step_s)
        for name, table in {
            "charging": metrics.build_session_table(log, log.energy),
            "batteries": metrics.build_battery_table(log, log.energy),
            "stations": metrics.build_station_table(log, log.energy),
            "energy_timeline": metrics.build_energy_timeline(log, log.energy, edges_s),
        }.items():
            tables.setdefault(name, {})[service] = table
    return tables
