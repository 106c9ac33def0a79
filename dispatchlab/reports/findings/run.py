"""The findings of one run."""

import math
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from dispatchlab.inputs.weekdays import WEEKDAY_NAMES
from dispatchlab.reports.cards import Card, create_card
from dispatchlab.reports.formatting import (
    TERMINOLOGY,
    TextTable,
    format_count,
    format_date,
    format_label,
    format_list,
    format_metric,
    format_quantity,
    format_share,
    format_table_label,
    list_services,
)
from dispatchlab.services.freight.metrics import PUSH_METRICS
from dispatchlab.studies.runs import Run
lazy from dispatchlab.reports.findings import charging

_OWN_FLEET_HEADLINES = ("vehicle_km", "empty_km_share", "load_factor", "utilisation", "cost_per_job")
_DIRECTIONS = "east", "north-east", "north", "north-west", "west", "south-west", "south", "south-east"


def _is_own_freight_fleet(run: Run, service: str) -> bool:
    return service == "freight" and not run.metrics[service]["trucks_pushed"]


def get_metrics(run: Run, service: str) -> dict[str, float]:
    """Return the metrics of `service` in `run`, with names prefixed by the service.

    Those about pushes are omitted if no truck was pushed, and those about stops or an area if there is none.
    """
    metrics = run.metrics[service]
    # An undefined value is NaN in a new result, and None in a loaded one.
    omitted = [name for name in ("walk_mean_s", "outside_area_requests") if not (metrics.get(name) or 0) > 0]
    if _is_own_freight_fleet(run, service):
        omitted += ["fill_rate", *PUSH_METRICS]
    return {f"{service}.{name}": value for name, value in metrics.items() if name not in omitted}


def list_headline_metrics(service: str) -> list[str]:
    """Return the prefixed names of the headline metrics of `service`."""
    return [f"{service}.{name}" for name in TERMINOLOGY[service].headlines]


def list_energy_metrics(service: str) -> list[str]:
    """Return the prefixed names of the headline metrics of an electric fleet of `service`."""
    return [f"{service}.{name}" for name in charging.HEADLINE_METRICS]


def list_key_metrics(run: Run, service: str) -> list[str]:
    """Return the prefixed names of the metrics that open the report on `service` in `run`."""
    names = TERMINOLOGY[service].headlines
    if _is_own_freight_fleet(run, service):
        names = (*names[:2], *_OWN_FLEET_HEADLINES, "cost_per_tonne_km")
    metrics = get_metrics(run, service)
    if f"{service}.walk_mean_s" in metrics:
        names += ("walk_mean_s", "trip_mean_s")
    return [
        metric for name in (*names, "outside_area_requests") if (metric := f"{service}.{name}") in metrics
    ]


def list_cards(run: Run, service: str, metrics: Iterable[str]) -> list[Card]:
    """Return a card for each of the prefixed `metrics` of `service` in `run`."""
    values = get_metrics(run, service)
    total = f"{format_quantity('cost', run.metrics[service]['cost'], run.about)} in all"
    return [
        create_card(metric, values[metric], run.about, total if ".cost_per_" in metric else "")
        for metric in metrics
    ]


def tabulate_metrics(run: Run, service: str) -> TextTable:
    """Return every metric of `service` in `run`."""
    values = get_metrics(run, service)
    labels = {metric: format_table_label(metric, run.about) for metric in values}
    if len(areas := _select_areas(run, service)) and areas["served_share"].nunique() > 1:
        labels[f"{service}.worst_area_served_share"] = f"Served in the worst area ({areas['area'].iloc[0]})"
    rows = [(labels[metric], format_metric(metric, value)) for metric, value in values.items()]
    return TextTable(("Metric", "Value"), rows)


def _select_areas(run: Run, service: str) -> pd.DataFrame:
    """Return the areas of `service` in `run`, from the worst served, each with its `location` in words."""
    if "area" not in run.by_area or not len(areas := run.by_area[run.by_area["service"] == service]):
        return pd.DataFrame()
    east = (areas["lon"] - areas["lon"].mean()) * math.cos(math.radians(areas["lat"].mean()))
    offsets = east + 1j * (areas["lat"] - areas["lat"].mean())
    locations = [
        _DIRECTIONS[round(math.atan2(offset.imag, offset.real) * 4 / math.pi) % 8]
        if abs(offset) > offsets.abs().max() / 3
        else "centre"
        for offset in offsets
    ]
    return areas.assign(location=locations).sort_values("served_share", kind="stable")


def format_worst_area(run: Run, service: str) -> str:
    """Return a sentence on the worst-served area of `service` in `run`, or "" if the areas do not differ."""
    if not len(areas := _select_areas(run, service)) or areas["served_share"].nunique() < 2:
        return ""
    worst = areas.iloc[0]
    jobs = format_count(worst["jobs"], TERMINOLOGY[service].job)
    return (
        f"Of {len(areas)} areas, the worst served is {worst['area']}, in the {worst['location']}: "
        f"{format_share(worst['served_share'])} of its {jobs} were served."
    )


def tabulate_areas(run: Run, service: str) -> TextTable:
    """Return the served share and the mean duration of `service` in each area of `run`, from the worst."""
    metrics = list_headline_metrics(service)[0], list_headline_metrics(service)[2]
    areas = _select_areas(run, service)
    rows = [
        (
            f"{row['area']} ({row['location']})",
            f"{row['jobs']:,}",
            *(format_metric(metric, row[metric.partition(".")[2]]) for metric in metrics),
        )
        for row in areas.to_dict("records")
        if len(areas) > 1
    ]
    return TextTable(("Area", f"{TERMINOLOGY[service].job.capitalize()}s", *map(format_label, metrics)), rows)


def format_outcome(run: Run, service: str) -> str:
    """Return a sentence on the served share, the mean duration and the punctuality of `service` in `run`."""
    metrics = run.metrics[service]
    terminology = TERMINOLOGY[service]
    share, on_time, mean = (
        format_metric(name, get_metrics(run, service)[name]) for name in list_headline_metrics(service)[:3]
    )
    served = f"{share} of {metrics['jobs']:,} {terminology.job}s were served"
    has_duration = metrics["delivered"] and not _is_own_freight_fleet(run, service)
    duration_clause = f", after a mean {terminology.duration} of {mean}" if has_duration else ""
    fleet = (
        format_count(metrics["vehicles"], terminology.vehicle)
        if service in run.about["fleets"]
        else "the same fleet"
    )
    return f"With {fleet}, {served}{duration_clause}; {on_time} were on time."


def format_headline(run: Run) -> str:
    """Return a sentence on the outcome of all services of `run`."""
    if len(services := list_services(run.about)) == 1:
        return format_outcome(run, services[0])
    shares = (
        f"{format_share(run.metrics[service]['served_share'])} of "
        f"{run.metrics[service]['jobs']:,} {TERMINOLOGY[service].job}s"
        for service in services
    )
    on_time = (format_share(run.metrics[service]["on_time_share"]) for service in services)
    vehicle_count = sum(run.metrics[owner]["vehicles"] for owner in run.about["fleets"])
    fleet = format_count(vehicle_count, "vehicle")
    return f"With {fleet}, {format_list(shares)} were served; {format_list(on_time)} were on time."


def tabulate_unserved(run: Run, service: str) -> TextTable:
    """Return the most frequent reasons for unserved jobs of `service` in `run`."""
    is_unserved = (
        (run.jobs["service"] == service) & run.jobs["measured"] & (run.jobs["status"] != "delivered")
    )
    counts = run.jobs.loc[is_unserved, ["status", "reason"]].value_counts().head(12)
    rows = [(*status_and_reason, f"{count:,}") for status_and_reason, count in counts.items()]
    return TextTable(("Not served", "Reason", f"{TERMINOLOGY[service].job.capitalize()}s"), rows)


def tabulate_by_length(run: Run, service: str) -> TextTable:
    """Return the served share and the mean duration of `service` in `run`, by direct distance."""
    metrics = list_headline_metrics(service)[0], list_headline_metrics(service)[2]
    rows = [
        (
            f"{row['from_km']:g} to {row['to_km']:g} km" if math.isfinite(row["to_km"]) else "longer",
            f"{row['jobs']:,}",
            *(format_metric(metric, row[metric.partition(".")[2]]) for metric in metrics),
        )
        for row in run.by_length.to_dict("records")
        if row["service"] == service
    ]
    return TextTable(
        ("Direct drive", f"{TERMINOLOGY[service].job.capitalize()}s", *map(format_label, metrics)),
        rows,
    )


def tabulate_by_load(run: Run, service: str) -> TextTable:
    """Return the served share and the mean duration of `service` in `run`, by each load that varies."""
    metrics = list_headline_metrics(service)[0], list_headline_metrics(service)[2]
    groups = [row for row in run.by_load.to_dict("records") if row["service"] == service]
    group_counts = Counter(row["dimension"] for row in groups)
    rows = [
        (
            f"{'Party size' if row['dimension'] == 'seats' else row['dimension']}: "
            + " to ".join(dict.fromkeys(f"{row[bound]:g}" for bound in ("min_load", "max_load"))),
            f"{row['jobs']:,}",
            *(format_metric(metric, row[metric.partition(".")[2]]) for metric in metrics),
        )
        for row in groups
        if group_counts[row["dimension"]] > 1
    ]
    return TextTable(("Load", f"{TERMINOLOGY[service].job.capitalize()}s", *map(format_label, metrics)), rows)


def tabulate_days(run: Run, service: str) -> TextTable:
    """Return the main metrics of `service` in `run` for each date or, beyond a week, each weekday."""
    has_repeated_weekdays = len(run.by_weekday) and run.by_weekday["days"].max() > 1
    metrics = [f"{service}.jobs", *list_headline_metrics(service)[:3], f"{service}.utilisation"]
    rows = [
        (
            f"{WEEKDAY_NAMES[row['weekday']]} ({format_count(row['days'], 'day')})"
            if has_repeated_weekdays
            else format_date(row["date"]),
            *(format_metric(metric, row[metric.partition(".")[2]]) for metric in metrics),
        )
        for row in (run.by_weekday if has_repeated_weekdays else run.by_day).to_dict("records")
        if row["service"] == service
    ]
    return TextTable(("Day", *map(format_label, metrics)), rows)


def build_summary(run: Run) -> list[str | TextTable]:
    """Return the sentences and tables of the terminal summary of `run`."""
    services = list_services(run.about)
    tables = list[str | TextTable]()
    for service in services:
        metrics = get_metrics(run, service)
        metric_names = (*list_key_metrics(run, service), f"{service}.broken_promises")
        if is_electric := "consumed_kwh" in run.metrics[service]:
            metric_names += tuple(list_energy_metrics(service))
        rows = [
            (format_label(metric), format_quantity(metric, metrics[metric], run.about))
            for metric in metric_names
            if metric in metrics
        ]
        tables.append(TextTable((service.capitalize(), "") if len(services) > 1 else (), rows))
        tables.append(format_worst_area(run, service))
        if is_electric:
            tables.append(charging.format_energy_outcome(run, service))
        if len(run.by_day):
            tables.append(tabulate_days(run, service))
    return [
        *tables,
        TextTable((), list(run.about["inputs"].items())),
        f"Simulated in {run.metrics['simulation_cpu_s']:.1f} CPU s. The log passed its audit.",
    ]
