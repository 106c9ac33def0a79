"""The findings on batteries and stations."""

import pandas as pd

from dispatchlab.reports.formatting import TERMINOLOGY, TextTable, format_count, format_metric, format_share
from dispatchlab.roads.drawing import NetworkDrawing
from dispatchlab.studies.runs import Run

HEADLINE_METRICS = (
    *("consumed_kwh", "charged_kwh", "energy_cost", "peak_charging_kw"),
    *("charger_wait_mean_s", "final_soc_mean", "min_soc", "stranded_vehicles"),
)
_MAX_ROW_COUNT = 20
_MIN_SHORTFALL_SHARE = 0.02  # Of the consumption.


def format_energy_outcome(run: Run, service: str) -> str:
    """Return sentences on how the batteries of `service` ended in `run`, and on any vehicle that ran out."""
    metrics = run.metrics[service]
    initial, final = (format_metric("soc_mean", metrics[f"{end}_soc_mean"]) for end in ("initial", "final"))
    text = f"The mean state of charge went from {initial} to {final}."
    if metrics["stranded_vehicles"]:
        text += (
            f" {format_count(metrics['stranded_vehicles'], TERMINOLOGY[service].vehicle)} ran out of charge."
        )
    if metrics["overnight_shortfall_kwh"] > _MIN_SHORTFALL_SHARE * metrics["consumed_kwh"]:
        text += (
            f" The night leaves the batteries {metrics['overnight_shortfall_kwh']:,.0f} kWh short of their "
            "start, so the next day would begin with less."
        )
    return text


def tabulate_stations(run: Run, service: str) -> TextTable:
    """Return the stations that supplied the most energy to the fleet of `service` in `run`."""
    stations = run.stations[run.stations["service"] == service].nlargest(_MAX_ROW_COUNT, "energy_kwh")
    rows = [
        (
            str(row["station_id"]),
            _format_plugs(row["plug_count"], row["power_kw"]),
            f"{row['sessions']:,}",
            f"{row['energy_kwh']:,.0f} kWh",
            format_share(row["utilisation"]),
            f"{row['wait_mean_s'] / 60:,.1f} min",
        )
        for row in stations.to_dict("records")
    ]
    return TextTable(("Station", "Plugs", "Sessions", "Energy", "Plugs in use", "Mean wait"), rows)


def tabulate_sites(sites: pd.DataFrame, drawing: NetworkDrawing) -> TextTable:
    """Return the proposed stations among `sites`. With no roads in `drawing`, a site is a job's own end."""
    lon, lat = drawing.coarsen_points(sites["lon"].to_numpy(float), sites["lat"].to_numpy(float))
    sites = sites.assign(lon=lon, lat=lat)
    rows = [
        (
            row["station_id"],
            f"{row['lon']:.5f}",
            f"{row['lat']:.5f}",
            _format_plugs(row["plug_count"], row["power_kw"]),
            format_share(row["demand_share"]),
        )
        for row in sites.to_dict("records")
        if row["is_proposed"]
    ]
    return TextTable(("Proposed site", "Longitude", "Latitude", "Plugs", "Share of the demand"), rows)


def _format_plugs(plug_count: int, power_kw: float) -> str:
    return f"{plug_count:,} of {power_kw:g} kW"
