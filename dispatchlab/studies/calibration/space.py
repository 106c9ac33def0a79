"""What a calibration searches for each service: dispatch rules, and settings that a log shows indirectly."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.runtime.settings import HOUR_S, format_duration
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.studies.replays import ReplayTest

_MIN_POOLED_SHARE = 0.01  # Less is the noise of timestamps.
_MIN_UNSERVED_SHARE = 0.002


class Parameter(NamedTuple):
    """A setting, by dotted key within its service, and its value at each position from 0 to 1."""

    key: str
    get_value: Callable[[float], Any]
    start: float  # The position of the value that it has without calibration.
    evidence: str  # The outcomes that show it.


class Rule(NamedTuple):
    """A dispatch rule: the settings that it fixes by dotted key, and the parameters that only it has."""

    settings: Mapping[str, Any]
    parameters: tuple[Parameter, ...] = ()


@dataclass(frozen=True)
class _Evidence:
    """What the training jobs of `test` show, and the service's `section` after the direct fit."""

    section: Any
    test: ReplayTest
    fitted_keys: frozenset[str]
    has_ready_times: bool

    def get_mean(self, column: str) -> float:
        return float(np.nan_to_num(self.test.recorded[column].mean()))

    @property
    def has_unserved(self) -> bool:
        return 1 - self.get_mean("served") >= _MIN_UNSERVED_SHARE

    @property
    def sharing_options(self) -> tuple[bool, ...]:
        """Whether jobs share vehicles: as the log shows it, or both if it cannot."""
        if not {"vehicle", "pickup_s", "dropoff_s"} <= set(self.test.is_recorded):
            return False, True
        return (self.get_mean("pooled") >= _MIN_POOLED_SHARE,)

    @property
    def before_pickup_s(self) -> float:
        """The mean time until a vehicle arrives, or else until the first later event that is recorded."""
        means_s = map(self.get_mean, ("to_arrival_s", "to_pickup_s", "to_dropoff_s"))
        return max(60.0, next(filter(None, means_s), 0.0))


def _format_seconds(duration_s: float) -> str:
    return format_duration(duration_s if math.isinf(duration_s) else round(duration_s))


def _make_range(
    key: str, start: float, bounds: tuple[float, float], evidence: str, format_value: Callable[[float], Any]
) -> Parameter:
    """Return the parameter `key`, linear within `bounds`, which widen to include `start`."""
    low = min(bounds[0], start)
    width = max(bounds[1], start) - low or 1.0
    return Parameter(
        key, lambda position: format_value(low + position * width), (start - low) / width, evidence
    )


def _make_duration(key: str, start_s: float, low_s: float, high_s: float, evidence: str) -> Parameter:
    return _make_range(key, start_s, (low_s, high_s), evidence, _format_seconds)


def _make_number(
    key: str, start: float, low: float, high: float, evidence: str, digits: int | None = 2
) -> Parameter:
    return _make_range(key, start, (low, high), evidence, lambda value: round(value, digits))


def _make_scale(
    key: str, start: float, bounds: tuple[float, float], evidence: str, format_value: Callable[[float], Any]
) -> Parameter:
    """Return the parameter `key`, which is logarithmic within `bounds`."""
    low, high = bounds
    position = math.log(start / low, high / low)
    return Parameter(key, lambda position: format_value(low * (high / low) ** position), position, evidence)


def _make_weight(key: str, start: float) -> Parameter:
    evidence = "the spread of waits, and the drive from one ride to the next"
    return _make_scale(key, start, (0.02, 4), evidence, lambda weight: float(f"{weight:.2g}"))


def _make_timeout(key: str, shortest_s: float, evidence: str) -> Parameter:
    """Return the parameter `key`, from no limit down to `shortest_s`. It is linear in the rate."""
    return Parameter(
        key,
        lambda position: _format_seconds(shortest_s / position if position > 0.01 else math.inf),
        0.0,
        evidence,
    )


def _list_common_parameters(evidence: _Evidence) -> Iterator[Parameter]:
    section = evidence.section
    delay_s = section.dispatch.delay
    if "assigned_s" in evidence.test.recorded_events:
        if delay_s:
            yield _make_duration("dispatch.delay", delay_s, 0, 1.5 * delay_s, "the time to assignment")
    else:
        yield _make_duration(
            "dispatch.delay", 0, 0, evidence.before_pickup_s, "the time until a vehicle arrives"
        )
        yield _make_number(
            "dispatch.delay_spread", section.dispatch.delay_spread, 0, 1.5, "the spread of waits"
        )
    if section.fleet.is_from_log and not section.fleet.shifts:
        margin_s = section.fleet.idle_margin
        yield _make_duration("fleet.idle_margin", margin_s, 0, HOUR_S, "waits, and jobs per driver-hour")


def _list_abandonment_parameters(evidence: _Evidence, key: str) -> Iterator[Parameter]:
    has_causes = "status" in evidence.test.is_recorded
    unserved_share = evidence.get_mean("cancelled") if has_causes else 1 - evidence.get_mean("served")
    if unserved_share >= _MIN_UNSERVED_SHARE:
        yield _make_timeout(f"{key}.patience", evidence.before_pickup_s, "unserved jobs in busy hours")
        yield _make_number(f"{key}.cancel_share", 0, 0, unserved_share, "unserved jobs in quiet hours", 3)


def _list_ride_parameters(evidence: _Evidence) -> Iterator[Parameter]:
    riders = evidence.section.riders
    yield from _list_abandonment_parameters(evidence, "riders")
    if evidence.has_unserved:
        limit_s = riders.max_wait
        if math.isfinite(limit_s):
            yield _make_duration(
                "riders.max_wait", limit_s, 0.4 * limit_s, 1.1 * limit_s, "the longest waits"
            )
    alighting_s = riders.boarding if riders.alighting is None else riders.alighting
    yield _make_duration("riders.alighting", alighting_s, 0, 180, "service in busy hours")


def _list_ride_rules(evidence: _Evidence) -> Iterator[Rule]:
    weights = _make_weight("policy.wait_weight", 0.4), _make_weight("policy.delay_weight", 0.6)
    policies = []
    if False in evidence.sharing_options:
        batch = (
            _make_duration("policy.every", 20, 5, 120, "the shortest waits"),
            _make_duration("policy.lookahead", 180, 0, 600, "rides that follow one another at once"),
        )
        policies += [
            Rule({"policy.name": "nearest"}),
            Rule({"policy.name": "batch"}, batch),
            Rule({"policy.name": "pool", "policy.sharing": False}, weights),
        ]
    if True in evidence.sharing_options:
        shortest_detour_s = max(30.0, evidence.get_mean("transit_s") / 8)
        detour = _make_timeout(
            "riders.max_detour", shortest_detour_s, "the share and the length of pooled rides"
        )
        policies.append(Rule({"policy.name": "pool"}, (*weights, detour)))
    worth = _make_scale(
        "rebalancing.worth", HOUR_S, (225, 4 * HOUR_S), "waits in quiet hours", _format_seconds
    )
    fleet = evidence.section.fleet
    has_own_starts = fleet.file is not None or fleet.is_from_log or fleet.depots
    starts = [{}] if has_own_starts else [{"fleet.start": "demand"}, {"fleet.start": "random"}]
    for policy in policies:
        for timeout in ("none", "0s") if evidence.has_unserved else ("none",):
            settings = {**policy.settings, "dispatch.timeout": timeout}
            yield Rule(settings | {"rebalancing": "on"}, (*policy.parameters, worth))
            # With no rebalancing, a vehicle that starts far from the demand may never be used.
            for start in starts:
                yield Rule(settings | {"rebalancing": "off"} | start, policy.parameters)


def _list_meal_parameters(evidence: _Evidence) -> Iterator[Parameter]:
    meals = evidence.section
    events = evidence.test.recorded_events
    yield from _list_abandonment_parameters(evidence, "customers")
    if "arrived_s" in events:
        yield _make_duration(
            "couriers.response", 0, 0, evidence.before_pickup_s, "the time until a courier arrives"
        )
    elif not evidence.has_ready_times:
        cook_s = meals.kitchens.cook
        yield _make_duration(
            "kitchens.cook", cook_s, cook_s / 4, evidence.before_pickup_s, "the time to pickup"
        )
    if "customers.handover" not in evidence.fitted_keys:
        yield _make_duration("customers.handover", meals.customers.handover, 0, 600, "service in busy hours")
    if "couriers.collecting" in evidence.fitted_keys:
        collecting_s = meals.couriers.collecting
        yield _make_duration("couriers.collecting", collecting_s, 0, 2 * collecting_s + 120, "pickup to door")


def _list_meal_rules(evidence: _Evidence) -> Iterator[Rule]:
    yield Rule({"policy.name": "nearest"})
    caution = _make_number("policy.caution", 1, 0, 4, "the wait at the store")
    for sharing in evidence.sharing_options:
        between_stores = _make_duration("policy.between_stores", 180, 0, 600, "the share of bundled orders")
        for reposition in (False, True):
            settings = {"policy.name": "bundle", "policy.reposition": reposition}
            yield (
                Rule(settings, (caution, between_stores))
                if sharing
                else Rule(settings | {"policy.max_orders": 1}, (caution,))
            )


def _list_freight_parameters(evidence: _Evidence) -> Iterator[Parameter]:
    setup_s = evidence.section.sites.setup
    if "arrived_s" not in evidence.test.recorded_events:
        yield _make_duration("sites.setup", setup_s, 0, max(1.5 * setup_s, HOUR_S), "the time at sites")
    if evidence.has_unserved:
        yield _make_timeout("dispatch.timeout", evidence.before_pickup_s / 4, "unserved loads")


def _list_freight_rules(evidence: _Evidence) -> Iterator[Rule]:
    names = ["push-eligible", "nearest", "batch"] * (False in evidence.sharing_options)
    names += ["lane", "consolidate", "pool"] * (True in evidence.sharing_options)
    if True in evidence.sharing_options and evidence.section.fleet.depots:
        yield Rule({"policy.name": "depot-routes"})
    for name in names:
        for go_home_after in ("4h", "none"):
            yield Rule({"policy.name": name, "drivers.go_home_after": go_home_after})


_SPACES = {
    "rides": (_list_ride_rules, _list_ride_parameters),
    "meals": (_list_meal_rules, _list_meal_parameters),
    "freight": (_list_freight_rules, _list_freight_parameters),
}


def list_rules(runner: ScenarioRunner, test: ReplayTest, stated: Mapping[str, Any]) -> list[Rule]:
    """Return the rules to try for the service of `test` in `runner`, each with all its parameters.

    `stated` is the service's section as the user wrote it. Nothing in it is searched.
    """
    prefix = f"{test.service}."
    section = getattr(runner.scenario, test.service)
    evidence = _Evidence(
        section,
        test,
        frozenset(key.removeprefix(prefix) for key in runner.fitted),
        "ready_time" in getattr(runner.builders[test.service].data.demand, "headers", ()),
    )
    list_service_rules, list_service_parameters = _SPACES[test.service]
    shared = (*_list_common_parameters(evidence), *list_service_parameters(evidence))
    rules = list(list_service_rules(evidence))
    if "policy" in stated:
        own_rules = [rule for rule in rules if rule.settings["policy.name"] == section.policy["name"]]
        rules = own_rules or [_remove_keys(rule, lambda key: key.startswith("policy.")) for rule in rules]
    distinct = {}
    for rule in rules:
        rule = _remove_keys(
            rule._replace(parameters=(*rule.parameters, *shared)), lambda key: _is_stated(stated, key)
        )
        distinct[repr(rule.settings)] = rule
    return list(distinct.values())


def _remove_keys(rule: Rule, is_removed: Callable[[str], bool]) -> Rule:
    return Rule(
        {key: value for key, value in rule.settings.items() if not is_removed(key)},
        tuple(parameter for parameter in rule.parameters if not is_removed(parameter.key)),
    )


def _is_stated(section: Any, key: str) -> bool:
    """Return True if `section` has the dotted `key`, or has `rebalancing` at all and `key` is within it."""
    name, _, rest = key.partition(".")
    if not isinstance(section, Mapping):
        return key == "name" and section is not None  # A policy may be written as its name alone.
    return name in section and (not rest or name == "rebalancing" or _is_stated(section[name], rest))
