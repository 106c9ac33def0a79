"""Describe a run's inputs and assumptions for its report."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand, count_rows
from dispatchlab.inputs.fleet.builder import resolve_cost_rates
from dispatchlab.inputs.settings import FleetSettings
from dispatchlab.io.timestamps import UNDATED
from dispatchlab.roads.routing import MATRIX
from dispatchlab.runtime.settings import format_duration
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.service_builder import ORACLE_DESCRIPTION, ServiceBuilder

_VEHICLE_NOUNS = {"rides": "vehicles", "meals": "couriers", "freight": "trucks"}
_RATE_UNITS = {"cost_per_hour": "a paid hour", "cost_per_km": "a km", "cost_per_day": "a day"}


def describe_scenario(runner: ScenarioRunner) -> dict[str, str]:
    """Return a description of each input and assumption of `runner`, by subject."""
    builders = runner.builders
    first_builder = next(iter(builders.values()))
    facts = {
        "Network": _describe_network(first_builder),
        "Speeds": first_builder.data.speeds.source,
        "Traffic": _describe_traffic(first_builder),
        "ETAs": _describe_etas(first_builder),
    }
    for kind, choice in runner.scenario.predictors.plugins.items():
        facts["ETAs" if kind == "eta" else f"Own {kind} predictor"] = Path(choice["name"]).name
    if fitted := [
        f"{key} {each.value}" for key, each in runner.fitted.items() if not isinstance(each.value, dict)
    ]:
        facts["Fitted to the log"] = ", ".join(fitted)
    for service, builder in builders.items():
        for subject, fact in _describe_service(builder).items():
            facts[f"{service.capitalize()}: {subject.lower()}" if len(builders) > 1 else subject] = fact
    return facts


def _describe_service(builder: ServiceBuilder) -> dict[str, str]:
    section = builder.scenario.section
    return {
        "Demand": _describe_demand(builder),
        **_describe_history(builder),
        "Window": _describe_window(builder),
        "Fleet": _describe_fleet(builder),
        **_describe_cost_rates(builder),
        **(builder.charging.describe(builder.scenario) if builder.charging else {}),
        **builder.describe_assumptions(),
        "Policy": _describe_choice(section.policy) + ", with rebalancing" * bool(builder.rebalancing),
        **{key.capitalize(): _describe_choice(choice) for key, choice in section.controller_plugins.items()},
    }


def _describe_choice(choice: Mapping[str, Any]) -> str:
    settings = ", ".join(
        f"{key} {value}" for key, value in choice.items() if key != "name" and value is not None
    )
    return Path(choice["name"]).name + (f" ({settings})" if settings else "")


def _describe_traffic(builder: ServiceBuilder) -> str:
    if (traffic := builder.traffic) is None:
        return "none: vehicles drive at exactly those speeds"
    noise = traffic.noise
    settings = traffic.settings
    parts = [
        "hidden from the platform" + ", and fitted to the log" * (traffic.model.usage_s is not None),
        "congestion varies by {:.0%}, drivers by {:.0%} and junction delays by {:.0%}".format(*noise),
        *(weather.describe() for weather in settings.weather[:5]),
        *(event.describe() for event in settings.events[:5]),
        *(f"an incident from {incident.start} to {incident.end}" for incident in settings.incidents[:5]),
    ]
    return "; ".join(parts)


def _describe_etas(builder: ServiceBuilder) -> str:
    choice = builder.scenario.predictors.eta
    if isinstance(choice, Path):
        return f"the model in {choice.name}"
    descriptions = {"table": "the network's own times", "oracle": ORACLE_DESCRIPTION}
    return descriptions.get(choice, f"{choice}, trained on simulated earlier days")


def _describe_fleet(builder: ServiceBuilder) -> str:
    fleet = builder.scenario.section.fleet
    roster = builder.roster
    if (owner := builder.scenario.get_fleet_owner(builder.service)) != builder.service:
        return f"shared with {owner}; a vehicle works for one service at a time"
    return (
        f"{len(roster.ids):,} {_VEHICLE_NOUNS[builder.service]}"
        + (f" on {len(fleet.shifts)} shift{'s' * (len(fleet.shifts) > 1)}" if fleet.shifts else "")
        + (f", from {_format_source_name(fleet.file)}" if fleet.file is not None else "")
        + (
            f"; {roster.off_map_count:,} start over 20 km away, and do not work"
            if roster.off_map_count
            else ""
        )
        + _describe_logged_fleet(builder)
        + "".join(f"; {duty}" for duty in _list_duties(fleet))
        + (f"; {roster.row_counts.describe()}" if roster.row_counts else "")
    )


def _describe_cost_rates(builder: ServiceBuilder) -> dict[str, str]:
    """Return a fact on the rates of the vehicles of `builder`, if it has its own and they cost anything."""
    if builder.scenario.get_fleet_owner(builder.service) != builder.service:
        return {}
    fleet = builder.scenario.section.fleet
    rates = [
        " to ".join(dict.fromkeys(f"{rate:,.10g}" for rate in (values.min(), values.max())))
        + f" {_RATE_UNITS[key]}"
        for key, values in resolve_cost_rates(fleet, builder.roster).items()
        if values.any()
    ]
    return {"Vehicle costs": ", ".join(rates)} if rates else {}


def _list_duties(fleet: FleetSettings) -> Iterator[str]:
    if fleet.return_to_depot:
        yield "shifts end at the depot"
    if fleet.reload_time is not None:
        yield f"{format_duration(fleet.reload_time)} to load at a depot"
    if breaks := fleet.breaks:
        yield f"a break of {format_duration(breaks.duration)} after at most {format_duration(breaks.after)}"


def _describe_logged_fleet(builder: ServiceBuilder) -> str:
    if (logged := builder.data.logged_fleet) is None:
        return ""
    text = f", inferred from the jobs of {len(logged.ids):,} drivers in a log"
    if logged.reused_day_count:
        text += f"; it lacks {logged.reused_day_count} of the simulated days, which repeat its own"
    return text


def _format_source_name(source: object) -> str:
    if isinstance(source, tuple):
        return f"{source[0].name} and {len(source) - 1:,} more"
    return source.name if isinstance(source, Path) else "data given in memory"


def _describe_network(builder: ServiceBuilder) -> str:
    settings = builder.scenario.network
    streets = builder.network.streets
    if streets is None:
        return f"no map: {len(builder.network):,} points, with " + (
            "a matrix" if builder.network.router.kind == MATRIX else "straight-line travel"
        )
    generated_kind = "city" if settings.city else "region" if settings.region else None
    source = (
        f"a generated {generated_kind} (simulated)"
        if generated_kind
        else settings.place or _format_source_name(settings.file)
    )
    closed_count, disconnected_count = streets.dropped
    dropped_texts = [f"{closed_count:,} roads closed to cars"] * bool(closed_count) + [
        f"{disconnected_count:,} junctions cut off from the rest"
    ] * bool(disconnected_count)
    summary = f"{source}: {len(builder.network):,} junctions and {len(streets.roads):,} directed roads"
    return summary + (f", after dropping {' and '.join(dropped_texts)}" if dropped_texts else "")


def _describe_demand(builder: ServiceBuilder) -> str:
    demand = builder.scenario.section.demand
    text = "generated (simulated, not recorded)" if demand.generate else _format_source_name(demand.file)
    if builder.scenario.instance:
        text = (
            f"{builder.scenario.instance.format.capitalize()} instance {builder.scenario.instance.path.name}"
        )
    if isinstance(recorded := builder.data.demand, RecordedDemand):
        text += ", drawn from its counts" * bool(recorded.slots)
        text += ", at places drawn within its zones" * (recorded.zones is not None)
    if demand.scale != 1:
        text += f", scaled by {demand.scale:g}"
    if demand.file is not None:
        text += f"; {count_rows(builder.data.demand).describe()}"
    return text


def _describe_history(builder: ServiceBuilder) -> dict[str, str]:
    """Return a fact on the rows of each log in the `history` of `builder`, if it has any."""
    logs = zip(builder.scenario.section.demand.history, builder.data.history_row_counts, strict=True)
    texts = [
        f"{_format_source_name(source)}; {counts.describe('on the simulated days')}"
        for source, counts in logs
    ]
    return {"History": ". ".join(texts)} if texts else {}


def _describe_window(builder: ServiceBuilder) -> str:
    midnight, window = builder.span
    start, end = (midnight + pd.Timedelta(seconds=round(time_s)) for time_s in (window.start_s, window.end_s))
    start_text, end_text = (f"{timestamp:%H:%M:%S}".removesuffix(":00") for timestamp in (start, end))
    day_count = (end.date() - start.date()).days
    text = f"{start_text} to {end_text}" + (
        " the next day" if day_count == 1 else f", {day_count} days later" if day_count else ""
    )
    text = text if midnight.date() == UNDATED.date() else f"{start.date()}, {text}"
    if lead_in_s := round(window.start_s - window.lead_in_start_s):
        text += f", after a lead-in of {format_duration(lead_in_s)}"
    if isinstance(demand := builder.data.demand, RecordedDemand) and demand.warm_up:
        rate_per_hour = demand.warm_up.rate_per_hour * builder.scenario.section.demand.scale
        warm_up_s = round(demand.recorded_start_s - window.lead_in_start_s)
        period = f"its first {format_duration(warm_up_s)}" if warm_up_s < lead_in_s else "it"
        text += (
            f". The log does not cover {period}, so that demand is simulated, "
            f"at the window's opening rate of {rate_per_hour:,.0f} an hour"
        )
    return text
