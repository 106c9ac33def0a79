"""Labels, units and number formats for metrics.

A `metric` parameter is a name with its service, such as `rides.wait_mean_s`.
"""

import datetime
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.measures import is_share


class TextTable(NamedTuple):
    """A table whose cells are already text."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


class ServiceTerminology(NamedTuple):
    """The terms that reports use for one service."""

    job: str
    vehicle: str
    duration: str  # The duration that a run's timeline plots.
    headlines: tuple[str, ...]  # Of a run. The third is the mean of that duration.


TERMINOLOGY = {
    "rides": ServiceTerminology(
        *("request", "vehicle", "wait"),
        (
            *("served_share", "on_time_share", "wait_mean_s", "wait_p90_s"),
            *("detour_mean_s", "utilisation", "empty_km_share", "cost_per_job"),
        ),
    ),
    "meals": ServiceTerminology(
        *("order", "courier", "click-to-door time"),
        (
            *("served_share", "on_time_share", "click_to_door_mean_s", "ready_to_pickup_mean_s"),
            *("store_wait_mean_s", "orders_per_trip", "orders_per_hour", "cost_per_job"),
        ),
    ),
    "freight": ServiceTerminology(
        *("load", "truck", "time to fill"),
        (
            *("served_share", "on_time_share", "time_to_fill_mean_s", "fill_rate"),
            *("push_take_rate", "empty_km_share", "load_factor", "cost_per_tonne_km"),
        ),
    ),
    "total": ServiceTerminology("job", "vehicle", "", ()),
}
_LABELS = {
    "jobs": "{job}s",
    "vehicles": "{vehicle}s",
    "vehicle_hours": "{vehicle} hours",
    "served_share": "Served",
    "wait_mean_s": "Mean wait",
    "wait_p50_s": "Median wait",
    "wait_p90_s": "90th-percentile wait",
    "wait_p95_s": "95th-percentile wait",
    "detour_mean_s": "Mean detour",
    "delay_mean_s": "Mean delay",
    "walk_mean_s": "Mean walk",
    "trip_mean_s": "Mean trip, door to door",
    "outside_area_requests": "Requests outside the service area",
    "pooled_share": "Shared a {vehicle}",
    "vehicle_km": "Distance driven",
    "empty_km_share": "Driven empty",
    "rebalancing_km_share": "Driven to rebalance",
    "mean_load": "Mean load while driving",
    "mean_speed_kph": "Mean speed",
    "cost_per_job": "Cost per served {job}",
    "click_to_door_mean_s": "Mean click-to-door",
    "click_to_door_p50_s": "Median click-to-door",
    "click_to_door_p90_s": "90th-percentile click-to-door",
    "on_time_share": "On time",
    "early_share": "Delivered before the slot",
    "quote_error_mean_s": "Error in the quoted pickup",
    "promise_mean_s": "Mean promise",
    "lateness_mean_s": "Mean lateness",
    "ready_to_pickup_mean_s": "Mean ready-to-pickup",
    "store_wait_mean_s": "Courier's wait at the store",
    "orders_per_hour": "Orders per courier hour",
    "called_in": "Couriers called in",
    "declines": "Offers declined",
    "worst_area_served_share": "Served in the worst area",
    "long_trip_served_share": "Served, of the longest quarter",
    "acceptance_rate": "Offers accepted",
    "refused_share": "Refused the fare or wait",
    "surge_mean": "Mean surge",
    "surged_share": "Quoted a surge",
    "earnings_per_hour": "Driver's earnings an hour",
    "earnings_p10_per_hour": "Earnings an hour, lowest tenth",
    "earnings_p90_per_hour": "Earnings an hour, highest tenth",
    "earnings_gini": "Gini index of earnings",
    "guess_shown_share": "Shown a guess",
    "guess_right_rate": "Guesses that were right",
    "ordering_mean_s": "Mean time to order",
    "open_to_pickup_mean_s": "Mean time from app to pickup",
    "time_to_fill_mean_s": "Mean time to fill",
    "push_take_rate": "Pushed trucks hired",
    "loads": "Loads before splitting",
    "total_lateness_s": "Total lateness",
    "dock_wait_mean_s": "Mean wait for docks",
    "tonne_km": "Tonne-km",
    "cost_per_tonne_km": "Cost per tonne-km",
    "guarantee_pay": "Pay to meet the guarantee",
    "consumed_kwh": "Energy used",
    "charged_kwh": "Energy charged",
    "peak_charging_kw": "Peak charging power",
    "charger_wait_mean_s": "Mean wait for a plug",
    "initial_soc_mean": "Mean initial charge",
    "final_soc_mean": "Mean final charge",
    "min_soc": "Lowest charge",
    "overnight_shortfall_kwh": "Not refilled overnight",
    "stranded_vehicles": "Stranded {vehicle}s",
    "range_refusals": "Refused for lack of charge",
    "to_assignment_mean_s": "Mean time to assignment",
    "to_arrival_mean_s": "Mean time until a {vehicle} arrives",
    "to_pickup_mean_s": "Mean time to pickup",
    "to_dropoff_mean_s": "Mean time to drop-off",
    "to_dropoff_p90_s": "90th-percentile time to drop-off",
    "at_pickup_mean_s": "Mean time at the pickup",
    "transit_mean_s": "Mean pickup to drop-off",
    "transit_p90_s": "90th-percentile pickup to drop-off",
    "jobs_per_driver_hour": "{job}s per {vehicle} hour",
}
_UNITS = {"_s": " s", "tonne_km": "", "_km": " km", "_kph": " km/h", "_kw": " kW", "_kwh": " kWh"}
_TWO_DECIMALS = ("cost_per_job", "mean_load", "orders_per_trip", "_hour", "surge_mean", "_gini")
_DECIMALS = {**dict.fromkeys(_TWO_DECIMALS, 2), "cost_per_tonne_km": 3}
_MONEY_TOTAL = re.compile(r"(^|\.)(cost|revenue|profit|energy_cost|\w+_pay)$")
_MONEY_RATE = re.compile(r"(^|\.)(cost_per_\w+|earnings_\w*per_hour)$")
_DEFAULT_CURRENCY = "currency units"


def list_services(about: Mapping[str, Any]) -> list[str]:
    """Return the services of the result whose metadata is `about`."""
    return [service for fleet in about["fleets"].values() for service in fleet]


def get_terminology(about: Mapping[str, Any]) -> ServiceTerminology:
    """Return the terminology of the main service in the result metadata `about`.

    A shared fleet's vehicles are named as by the service that owns it.
    """
    service = about["service"]
    owner = next((name for name, services in about["fleets"].items() if service in services), service)
    return TERMINOLOGY[service]._replace(vehicle=TERMINOLOGY[owner].vehicle)


def format_label(metric: str, other_metrics: Iterable[str] = ()) -> str:
    """Return the label of `metric`, prefixed with its service if `other_metrics` span other services."""
    service, _, name = metric.partition(".")
    if service == "total" or any(not other.startswith(f"{service}.") for other in other_metrics):
        return f"{service.capitalize()}: {_format_metric_name(service, name).lower()}"
    return _format_metric_name(service, name)


def _format_metric_name(service: str, name: str) -> str:
    if limit_match := re.fullmatch(r"(\w+?)_within_(.+)_share", name):
        subject = "Picked up" if limit_match[1] == "wait" else limit_match[1].replace("_", " ").capitalize()
        return f"{subject} within {limit_match[2]}"
    if name not in _LABELS and (percentile_match := re.fullmatch(r"(\w+)_p(\d+)_s", name)):
        return f"{percentile_match[1].replace('_', ' ').capitalize()}, percentile {percentile_match[2]}"
    return _LABELS.get(name, name.replace("_", " ")).format(**TERMINOLOGY[service]._asdict()).capitalize()


def _get_long_time_unit(metric: str) -> tuple[float, str] | None:
    """Return the seconds per unit and the suffix, if `metric` is shown in minutes or hours."""
    if metric.endswith("total_lateness_s"):
        return 3600, " h"
    return (60, " min") if metric.startswith(("meals.", "freight.")) and metric.endswith("_s") else None


def get_display_scale(metric: str) -> float:
    """Return the factor from the unit of `metric` to its display unit."""
    return 100 if is_share(metric) else 1 / (_get_long_time_unit(metric) or (1,))[0]


def get_display_unit(metric: str) -> str:
    """Return the suffix for the display unit of `metric`."""
    if is_share(metric):
        return "%"
    if long_unit := _get_long_time_unit(metric):
        return long_unit[1]
    return next((text for suffix, text in _UNITS.items() if metric.endswith(suffix)), "")


def get_currency(about: Mapping[str, Any]) -> str:
    """Return the currency label in the result metadata `about`, or a neutral one if it has none."""
    return str(about.get("currency") or _DEFAULT_CURRENCY)


def format_period(about: Mapping[str, Any]) -> str:
    """Return the period that totals cover in the result metadata `about`, as it reads after "per"."""
    if not (period_s := about.get("period_s")):
        return "simulated period"
    if period_s < HOUR_S:
        return f"{period_s / 60:.3g} min"
    if period_s < DAY_S - HOUR_S / 2:
        return f"{round(period_s / HOUR_S, 1):g} h"
    return "day" if (day_count := round(period_s / DAY_S, 1)) == 1 else f"{day_count:g} days"


def format_money_unit(metric: str, about: Mapping[str, Any]) -> str:
    """Return the unit of `metric` in the result metadata `about`, or "" if `metric` is not money.

    That is the currency and, for a total such as `cost`, its period: "EUR", or "EUR per 2 h".
    """
    if _MONEY_TOTAL.search(metric):
        return f"{get_currency(about)} per {format_period(about)}"
    return get_currency(about) if _MONEY_RATE.search(metric) else ""


def format_unit(metric: str, about: Mapping[str, Any]) -> str:
    """Return the display unit of any `metric` in the result metadata `about`, for an axis. It may be ""."""
    return format_money_unit(metric, about) or get_display_unit(metric).strip()


def format_metric(metric: str, value: float | None) -> str:
    """Return `value` of `metric` in its display unit, or "n/a" if it is None or not finite."""
    if value is None or not math.isfinite(value):
        return "n/a"
    if is_share(metric):
        decimals = 2 if 0.999 < value < 1 else 1
        return f"{min(value, 0.9999) if value < 1 else value:.{decimals}%}"
    value *= get_display_scale(metric)
    is_small = abs(value) < 100 and (value % 1 != 0 or _get_long_time_unit(metric) is not None)
    decimals = next(
        (digit_count for suffix, digit_count in _DECIMALS.items() if metric.endswith(suffix)), int(is_small)
    )
    return f"{value:,.{decimals}f}{get_display_unit(metric)}"


def format_quantity(metric: str, value: float | None, about: Mapping[str, Any]) -> str:
    """Return `value` of `metric` as `format_metric` does, and for money with its unit in `about`."""
    text = format_metric(metric, value)
    return text if text == "n/a" else f"{text} {format_money_unit(metric, about)}".rstrip()


def format_table_label(metric: str, about: Mapping[str, Any], other_metrics: Iterable[str] = ()) -> str:
    """Return `format_label` of `metric` and `other_metrics`, and for money its unit in `about`."""
    unit = format_money_unit(metric, about)
    return format_label(metric, other_metrics) + (f" ({unit})" if unit else "")


def format_transition(metric: str, before: float, after: float, about: Mapping[str, Any]) -> str:
    """Return a clause on how `metric` goes from `before` to `after` in the study with metadata `about`."""
    old = format_metric(metric, before)
    verb = "stays at" if old == format_metric(metric, after) else f"goes from {old} to"
    return f"“{format_label(metric, about['headlines'])}” {verb} {format_quantity(metric, after, about)}"


def format_clock_time(time_s: float) -> str:
    """Return `time_s`, in seconds since midnight, as HH:MM."""
    minutes = round(time_s / 60)
    return f"{minutes // 60 % 24:02}:{minutes % 60:02}"


def format_date(date: str) -> str:
    """Return the ISO `date` as in "Mon 15 Jan". A label of undated demand, such as "day 2", is unchanged."""
    if date.startswith("day"):
        return date
    parsed = datetime.date.fromisoformat(date)
    return f"{parsed:%a} {parsed.day} {parsed:%b}"


def format_count(count: float, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[str], max_items: int = 8) -> str:
    """Join `items` with commas and "and", abbreviating the list beyond `max_items`."""
    *others, last = names = list(items)
    if len(names) > max_items:
        others = names[: max_items - 1]
        last = f"{len(names) - max_items + 1} more"
    return f"{', '.join(others)} and {last}" if others else last


def _choose_decimal_count(magnitude: float, default: int) -> int:
    """Return enough decimals for two significant digits of `magnitude`, from `default` to 4."""
    return min(max(default, 1 - math.floor(math.log10(abs(magnitude)))), 4) if magnitude else 0


def format_difference(metric: str, value: float, *bounds: float) -> str:
    """Return the change `value` of `metric`, with its interval if `bounds` are given.

    A share changes by percentage points.
    """
    if not math.isfinite(value):
        return "n/a"
    factor = get_display_scale(metric)
    suffix = " pt" if is_share(metric) else get_display_unit(metric)
    magnitude = factor * max(abs(value), *(abs(bound - value) for bound in bounds), 0)
    decimals = _choose_decimal_count(magnitude, 2 if _MONEY_RATE.search(metric) else int(factor != 1))
    mean, *interval = (f"{factor * number:+,.{decimals}f}" if number else "0" for number in (value, *bounds))
    return mean + suffix + (f" ({' to '.join(interval)})" if bounds and bounds[0] < bounds[1] else "")


def format_interval(metric: str, low: float, high: float) -> str:
    """Return the interval of `metric` from `low` to `high`, or "" if it has no width."""
    return f"{format_metric(metric, low)} to {format_metric(metric, high)}" if high > low else ""


def format_estimate(metric: str, mean: float, low: float, high: float) -> str:
    """Return `mean` of `metric`, with its interval from `low` to `high`."""
    interval = format_interval(metric, low, high)
    return format_metric(metric, mean) + (f" ({interval})" if interval else "")


def format_bound(target: Mapping[str, Any], about: Mapping[str, Any]) -> str:
    """Return the bound of `target`, which has a Target's fields, in the study with metadata `about`."""
    metric = target["metric"]
    number = f"{target['bound'] * get_display_scale(metric):,g}{get_display_unit(metric)}"
    direction = "at least" if target["at_least"] else "at most"
    return f"{direction} {number} {format_money_unit(metric, about)}".rstrip()


def format_target(target: Mapping[str, Any], about: Mapping[str, Any]) -> str:
    """Return the metric and the bound of `target` in words. The arguments are as for `format_bound`."""
    return f"“{format_label(target['metric'], about['headlines'])}” {format_bound(target, about)}"


def shorten_key(key: str) -> str:
    """Return the dotted scenario `key` as words, without its first section."""
    return key.partition(".")[2].replace(".", " ") or key


def format_share(value: float) -> str:
    """Return `value`, a measured share that is not a service's metric, as a percentage."""
    return format_metric("_share", value)


def format_percent(share: float) -> str:
    """Return `share` as a percentage with no trailing zeros."""
    return f"{share * 100:g}%"


def format_compute_cost(about: Mapping[str, Any]) -> str:
    """Return a sentence on the simulation count and the CPU time in the result metadata `about`."""
    resumed = f"; {about['resumed']:,} had been saved before" if about["resumed"] else ""
    simulations = format_count(about["simulations"], "audited simulation")
    batteries = "Each day starts with no more charge than its own night leaves. " * about.get("repeatable", 0)
    return f"{batteries}It took {simulations} and {about['simulation_cpu_s']:,.1f} CPU s{resumed}."


def format_day_variation(about: Mapping[str, Any]) -> str:
    """Return a sentence on the recorded days behind the intervals of the study with metadata `about`."""
    if (day_count := about.get("recorded_days", 0)) < 2:
        return ""
    return (
        f"Intervals also cover the variation between the log's {day_count} days: each is the wider of that "
        "over replications and that over days. "
    )
