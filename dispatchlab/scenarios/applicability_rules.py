"""The conditions under which each scenario key has an effect. A key with no rule always applies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.io.columns import ROSTER
from dispatchlab.io.tables import read_table
from dispatchlab.policies.loading import BUILT_IN
from dispatchlab.predictors.eta.models import MODELS
from dispatchlab.scenarios.schema import Scenario


@dataclass(frozen=True)
class RuleContext:
    """What a rule's condition may read."""

    scenario: Scenario
    section: Any = None  # The section of the service that the key belongs to, if any.
    log: Any = None  # That service's `RecordedDemand`, if it has a log and the log has been read.

    @property
    def sections(self) -> list[Any]:
        return [getattr(self.scenario, service) for service in self.scenario.services]


class Rule(NamedTuple):
    keys: str  # Dotted keys, separated by spaces. SERVICE is any service, and `*` is any text.
    applies: Callable[[RuleContext], object]
    message: str  # Completes "it has no effect, because ...", and gives the remedy.
    # If true, only a study that compares values of the key is refused. The key is a fallback, a training
    # budget or a statement about the data, so a single run still does what its scenario says.
    study_only: bool = False


def _may_use_policy(section: Any, *names: str) -> bool:
    """Return True if the policy of `section` is in `names`, or is a plug-in, which may use anything."""
    return bool(section) and (section.policy["name"] in names or section.policy["name"] not in BUILT_IN)


def _has_map(context: RuleContext) -> bool:
    network = context.scenario.network
    return any(source is not None for source in (network.file, network.place, network.city, network.region))


def _has_stated_speeds(context: RuleContext) -> bool:
    network = context.scenario.network
    return network.speed_kph is not None or network.matrix is not None


def _has_traffic_log(context: RuleContext) -> bool:
    traffic = context.scenario.traffic
    return traffic is not None and traffic.log is not None


def _has_demand_log(section: Any) -> bool:
    return (
        section.demand.file is not None
        or section.demand.fit.file is not None
        or len(section.demand.history) > 0
    )


def _get_calibrating_section(context: RuleContext) -> Any:
    """Return the section whose demand log `network.calibrate` fits speeds to, or None."""
    if _has_stated_speeds(context) or _has_traffic_log(context):
        return None
    sections = (context.scenario.rides, context.scenario.meals)  # A table of loads has no drive times.
    return next((section for section in sections if section and section.demand.file is not None), None)


def _reads_log(context: RuleContext) -> bool:
    return _has_demand_log(context.section) or _has_traffic_log(context)


def _reads_table(context: RuleContext) -> bool:
    return _reads_log(context) or context.section.fleet.file is not None


def _uses_forecast(section: Any) -> bool:
    has_scarcity = section.policy["name"] == "batch" and section.policy.get("scarcity", 0) not in (0, "0s")
    return bool(section.rebalancing) or has_scarcity or _may_use_policy(section, "bundle")


def _uses_built_in_forecast(context: RuleContext) -> bool:
    has_plugin = "demand" in context.scenario.predictors.plugins
    return any(map(_uses_forecast, context.sections)) and not has_plugin


def _has_people(section: Any) -> bool:
    return bool(section and getattr(section.demand.generate, "people", None))


def _trains_destination_model(context: RuleContext) -> bool:
    return context.scenario.predictors.destination in ("boosted", "bayes", "logistic")


def _uses_history(context: RuleContext) -> bool:
    if _uses_forecast(context.section) and _uses_built_in_forecast(context):
        return True
    is_rides = context.section is context.scenario.rides
    return is_rides and (_trains_destination_model(context) or _may_use_policy(context.section, "value"))


def _uses_acceptance_model(context: RuleContext) -> bool:
    rides = context.scenario.rides
    return rides is not None and rides.drivers is not None and _may_use_policy(rides, "broadcast")


def _trains_on_simulated_days(context: RuleContext) -> bool:
    scenario = context.scenario
    predictors = scenario.predictors
    return (
        predictors.eta in MODELS
        or predictors.delivery_time == "xgboost"
        or _may_use_policy(scenario.rides, "value")
        or (predictors.acceptance == "logistic" and _uses_acceptance_model(context))
        or (predictors.truck_push == "id3" and _may_use_policy(scenario.freight, "push-id3"))
    )


def _has_reserve(context: RuleContext) -> bool:
    meals = context.scenario.meals
    return meals is not None and meals.reserve.size > 0 and context.section is meals


def _roster_fills(context: RuleContext, column: str) -> bool:
    """Return True if the fleet of `context` has a roster with a value of `column` in every row."""
    fleet = context.section.fleet
    if fleet.file is None:
        return False
    table = read_table(fleet.file, ROSTER, fleet.KEY, fleet.columns)
    return column in table and not table.is_blank(column).any()


def _log_fills(context: RuleContext, field: str) -> bool:
    """Return True if the log of `context` has been read, and gives the detail `field` in every row."""
    return context.log is not None and bool(np.isfinite(getattr(context.log.rows.details, field)).all())


def _make_type_fallback_rule(name: str) -> Rule:
    def applies(context: RuleContext) -> bool:
        types = context.section.fleet.types.values()
        values = [getattr(vehicle_type, name) for vehicle_type in types]
        primary = context.section.fleet.PRIMARY_DIMENSION
        return not types or any(
            value is None or (isinstance(value, dict) and primary not in value) for value in values
        )

    message = f"every entry of SERVICE.fleet.types has its own {name}. Change it there"
    return Rule(f"SERVICE.fleet.{name}", applies, message)


def _make_plugin_rule(kind: str) -> Rule:
    return Rule(
        "predictors.demand.*" if kind == "demand" else f"predictors.{kind}",
        lambda context: kind not in context.scenario.predictors.plugins,
        f"predictors.plugins.{kind} replaces that predictor. Keep one of the two",
    )


def _make_overload_rule(keys: str, control: str) -> Rule:
    return Rule(
        keys,
        lambda context: getattr(context.section.overload, control, None) or _may_use_policy(context.section),
        f"only overload control uses it. Set meals.overload.{control}",
    )


def _has_overload_control(context: RuleContext) -> bool:
    if (overload := context.section.overload) is None:
        return False
    calls_reserve = overload.call_in and context.section.reserve.size
    return bool(overload.extra_promise or overload.radius_m or overload.surge_fee or calls_reserve)


_NETWORK_RULES = (
    Rule(
        "network.* traffic.*",
        lambda context: not context.scenario.instance,
        "an instance has its own places and travel times",
    ),
    Rule(
        "network.circuity",
        lambda context: not _has_map(context) and context.scenario.network.matrix is None,
        "it scales straight-line distances, and a map or a matrix gives the distances",
    ),
    Rule(
        "network.calibrate",
        _get_calibrating_section,
        "speeds are calibrated only on a log of rides or meals, and only with no network.speed_kph, "
        "network.matrix or traffic.log",
        study_only=True,
    ),
    Rule(
        "network.calibrate",
        lambda context: not _has_traffic_log(context),
        "speeds are always fitted to traffic.log. Keep one of the two",
    ),
    Rule(
        "network.max_snap_m",
        lambda context: any(map(_has_demand_log, context.sections)) or _has_traffic_log(context),
        "it filters the rows of a log, and the scenario has none",
    ),
    Rule("traffic.columns", _has_traffic_log, "it names the headers of traffic.log. Set traffic.log"),
    Rule(
        "traffic.day",
        lambda context: (
            not _has_stated_speeds(context) or context.scenario.predictors.eta not in ("table", "oracle")
        ),
        "network.speed_kph or network.matrix gives the same speeds on every day. Give a map or a log instead",
    ),
)

_PREDICTOR_RULES = (
    *map(_make_plugin_rule, ("demand", "eta", "delivery_time", "acceptance")),
    Rule(
        "predictors.demand.* predictors.plugins.demand",
        lambda context: any(map(_uses_forecast, context.sections)),
        "only rebalancing, the policy bundle, and batch with scarcity use the forecast. Choose one of them",
    ),
    Rule(
        "predictors.demand.history_weight",
        lambda context: any(section.demand.history or _has_people(section) for section in context.sections),
        "the forecast has no history. Set demand.history",
    ),
    Rule(
        "predictors.eta",
        lambda context: (
            context.scenario.traffic or context.scenario.predictors.eta not in ("table", "oracle")
        ),
        "with 'traffic: none' the default ETAs are already exact. Turn traffic on",
    ),
    Rule(
        "predictors.delivery_time predictors.plugins.delivery_time",
        lambda context: context.scenario.meals,
        "it predicts the stages of meal orders. Add a meals section",
    ),
    Rule(
        "predictors.delivery_time",
        lambda context: not context.scenario.instance,
        "an instance's stage times are known in advance",
    ),
    Rule(
        "predictors.destination",
        lambda context: context.scenario.rides,
        "it predicts the destinations of riders. Add a rides section",
    ),
    Rule(
        "predictors.acceptance",
        _uses_acceptance_model,
        "only the policy broadcast uses it, with drivers who decline. Set rides.policy and rides.drivers",
    ),
    Rule(
        "predictors.plugins.acceptance",
        lambda context: any(_may_use_policy(section, "broadcast") for section in context.sections),
        "only the policy broadcast uses it. Set rides.policy",
    ),
    Rule(
        "predictors.truck_push",
        lambda context: _may_use_policy(context.scenario.freight, "push-id3"),
        "only the policy push-id3 uses it. Set freight.policy",
    ),
    Rule(
        "predictors.value.*",
        lambda context: _may_use_policy(context.scenario.rides, "value"),
        "only the policy value uses it. Set rides.policy",
    ),
    Rule(
        "predictors.history_days",
        lambda context: _has_people(context.scenario.rides),
        "only generated people have earlier days. Set rides.demand.generate.people",
        study_only=True,
    ),
    Rule(
        "predictors.history_days",
        lambda context: _trains_destination_model(context) or _uses_built_in_forecast(context),
        "no predictor learns from the earlier days. Set predictors.destination or rides.rebalancing",
        study_only=True,
    ),
    Rule(
        "predictors.training_days",
        _trains_on_simulated_days,
        "no predictor is trained on simulated days. Name a model under predictors",
        study_only=True,
    ),
)

_DEMAND_RULES = (
    Rule(
        "SERVICE.demand.columns SERVICE.demand.zones SERVICE.demand.slot",
        lambda context: _has_demand_log(context.section),
        "it describes a log. Set SERVICE.demand.file",
    ),
    Rule(
        "SERVICE.demand.fit.*",
        lambda context: (
            context.section.demand.file is not None or context.section.demand.fit.file is not None
        ),
        "it selects the jobs of a log. Set SERVICE.demand.file",
    ),
    Rule(
        "SERVICE.demand.time_resolution",
        lambda context: context.section.demand.file is not None,
        "it describes a log. Set SERVICE.demand.file",
    ),
    Rule(
        "SERVICE.demand.speed_factor",
        lambda context: (
            context.scenario.network.calibrate
            and _get_calibrating_section(context) is not None
            and context.section is not context.scenario.freight
            and context.section.demand.file is not None
        ),
        "it describes the vehicles that speeds are calibrated on, and they are not calibrated on this demand",
    ),
    Rule(
        "SERVICE.demand.timezone",
        _reads_table,
        "it places the times of a log or a roster, and the scenario has neither",
        study_only=True,
    ),
    Rule("SERVICE.demand.max_skipped_share", _reads_log, "it describes a log. Set SERVICE.demand.file"),
    Rule(
        "SERVICE.demand.crs SERVICE.demand.dates SERVICE.demand.recorded_in",
        _reads_table,
        "it describes a log or a roster. Set SERVICE.demand.file",
    ),
    Rule(
        "SERVICE.demand.zone_id",
        lambda context: context.section.demand.zones is not None,
        "it names a field of the zones. Set SERVICE.demand.zones",
    ),
    Rule(
        "SERVICE.demand.zones SERVICE.demand.zone_id",
        lambda context: not context.log or context.log.zones is not None or context.section.demand.history,
        "the log has no pickup_zone and dropoff_zone. Name them in SERVICE.demand.columns",
        study_only=True,
    ),
    Rule(
        "SERVICE.demand.slot",
        lambda context: not context.log or context.log.slots or context.section.demand.history,
        "the log is not a table of counts. Name its trips column in SERVICE.demand.columns",
        study_only=True,
    ),
    Rule(
        "SERVICE.demand.history",
        _uses_history,
        "no predictor in use reads it. Turn rebalancing on, or choose a policy that uses the forecast",
        study_only=True,
    ),
    Rule(
        "SERVICE.demand.jitter SERVICE.demand.jitter_m",
        lambda context: context.section.demand.generate is None,
        "it moves the copies of a log's rows, and the demand is generated",
    ),
    Rule("freight.demand.jitter_m", lambda _: False, "the copies of a load keep both of its sites"),
    Rule(
        "SERVICE.demand.jitter_m",
        lambda context: not context.log or context.log.zones is None,
        "the copies of a row are placed anywhere in its zones",
        study_only=True,
    ),
    Rule(
        "SERVICE.demand.generate.party_sizes",
        lambda context: context.section.demand.party_size is None,
        "SERVICE.demand.party_size gives every party one size. Keep one of the two",
    ),
    Rule(
        "rides.demand.generate.rhythm rides.demand.generate.reach",
        lambda context: not _has_people(context.section),
        "the diaries of rides.demand.generate.people give the times and destinations. Keep one of the two",
    ),
    Rule(
        "freight.demand.generate.truck_types",
        lambda context: context.section.fleet.types or context.section.fleet.file is not None,
        "a fleet with no types takes any load. Set freight.fleet.types",
    ),
)

_FLEET_RULES = (
    Rule(
        "SERVICE.fleet.idle_margin",
        lambda context: context.section.fleet.is_from_log and not context.section.fleet.shifts,
        "it extends the shifts that are inferred from a log. Set SERVICE.fleet.from_log",
    ),
    Rule(
        "SERVICE.fleet.columns",
        lambda context: context.section.fleet.file is not None or context.section.fleet.is_from_log,
        "it describes a roster. Set SERVICE.fleet.file",
    ),
    Rule(
        "SERVICE.fleet.crs",
        lambda context: context.section.fleet.file is not None,
        "it describes a roster. Set SERVICE.fleet.file",
    ),
    *map(_make_type_fallback_rule, ("capacity", "cost_per_km", "cost_per_hour", "cost_per_day")),
    Rule(
        "SERVICE.fleet.capacity",
        lambda context: (
            context.section.fleet.extra_dimensions
            or _has_reserve(context)
            or not _roster_fills(context, "capacity")
        ),
        "the roster gives every vehicle's capacity. Change it there",
    ),
    Rule("rides.fleet.reload_time", lambda _: False, "riders are not loaded at a depot"),
    Rule(
        "SERVICE.fleet.return_to_depot SERVICE.fleet.reload_time",
        lambda context: (
            context.section.fleet.depots
            or _roster_fills(context, "start_lon")
            or _roster_fills(context, "start_node")
        ),
        "the fleet has no depot. Set SERVICE.fleet.depots",
    ),
    Rule(
        "SERVICE.fleet.shifts",
        lambda context: not _roster_fills(context, "shift_start"),
        "the roster gives every shift. Change them there, or give a size in place of the roster",
    ),
    Rule(
        "SERVICE.fleet.start",
        lambda context: not context.section.fleet.depots or _has_reserve(context),
        "vehicles begin at SERVICE.fleet.depots. Keep one of the two",
    ),
    Rule(
        "SERVICE.fleet.start SERVICE.fleet.depots",
        lambda context: _has_reserve(context) or not _roster_fills(context, "start_lon"),
        "the roster gives every vehicle's start. Change it there, or give a size in place of the roster",
    ),
)

_SERVICE_RULES = (
    Rule(
        "SERVICE.dispatch.delay_spread",
        lambda context: context.section.dispatch.delay or _has_demand_log(context.section),
        "jobs have no delay. Set SERVICE.dispatch.delay",
    ),
    Rule(
        "meals.counter.*_spread",
        lambda context: context.section.counter.time or _has_demand_log(context.section),
        "couriers spend no time at the counter. Set meals.counter.time",
    ),
    Rule(
        "rides.riders.cancel_within",
        lambda context: context.section.riders.cancel_share,
        "nobody cancels. Set rides.riders.cancel_share",
    ),
    Rule(
        "rides.riders.max_wait",
        lambda context: context.section.riders.max_wait < context.section.riders.max_delay,
        "rides.riders.max_delay, which includes the wait, is no longer. Raise that limit",
        study_only=True,
    ),
    Rule(
        "rides.riders.bookings.notice",
        lambda context: context.section.riders.bookings.share,
        "nobody books ahead. Set rides.riders.bookings.share",
    ),
    Rule(
        "rides.riders.bookings.dispatch_ahead",
        lambda context: context.section.riders.bookings.share or context.section.demand.file is not None,
        "nobody books ahead. Set rides.riders.bookings.share",
    ),
    Rule(
        "rides.riders.bookings.dispatch_ahead",
        lambda context: not context.section.confirms_bookings,
        "bookings are scheduled when they are made. Set rides.riders.bookings.confirm to at_dispatch",
    ),
    Rule(
        "rides.riders.bookings.window",
        lambda context: context.section.confirms_bookings,
        "no booking is confirmed. Choose the policy dial-a-ride",
    ),
    Rule(
        "rides.riders.fare_elasticity",
        lambda context: (
            context.section.surge or context.section.riders.usual_fares or _may_use_policy(context.section)
        ),
        "no fare differs from the usual one. Set rides.surge or rides.riders.usual_fares",
    ),
    Rule(
        "rides.app.confirming",
        lambda context: context.scenario.predictors.destination != "none",
        "the app shows no guess to confirm. Set predictors.destination",
    ),
    Rule(
        "rides.app.leave_share",
        lambda context: _uses_forecast(context.section),
        "only the demand forecast sees the people who leave. Turn rides.rebalancing on",
    ),
    Rule(
        "meals.customers.cancel_within",
        lambda context: context.section.customers.cancel_share,
        "nobody cancels. Set meals.customers.cancel_share",
    ),
    Rule(
        "meals.customers.promise",
        lambda context: not _log_fills(context, "promise_s"),
        "the log gives every order's promised_time",
        study_only=True,
    ),
    Rule(
        "meals.kitchens.capacity meals.kitchens.*_spread",
        lambda context: not _log_fills(context, "kitchen_s"),
        "the log gives every order's ready_time",
        study_only=True,
    ),
    _make_overload_rule("meals.customers.fee_response", "surge_fee"),
    _make_overload_rule("meals.customers.promise_response", "extra_promise"),
    _make_overload_rule("meals.reserve.*", "call_in"),
    Rule(
        "meals.reserve.notice meals.reserve.shift meals.reserve.bonus",
        lambda context: context.section.reserve.size,
        "the reserve has no couriers. Set meals.reserve.size",
    ),
    Rule(
        "meals.overload meals.overload.*",
        _has_overload_control,
        "no overload control is set. Set its extra_promise, radius_m or surge_fee, or meals.reserve.size",
    ),
    Rule(
        "meals.overload.call_in",
        lambda context: context.section.reserve.size,
        "the reserve has no couriers. Set meals.reserve.size",
        study_only=True,
    ),
    Rule(
        "meals.pay.*",
        lambda context: not context.section.fleet.shared_with,
        "a shared fleet has the costs of rides.fleet. Change them there",
    ),
    Rule(
        "freight.shippers.*",
        lambda context: _may_use_policy(context.section, "push-eligible", "push-id3"),
        "shippers choose trucks only under push-eligible and push-id3. Set freight.policy",
    ),
    Rule(
        "freight.windows.pickup",
        lambda context: not _log_fills(context, "pickup_by_s"),
        "the table gives every load's pickup_by_time",
        study_only=True,
    ),
    Rule(
        "freight.windows.delivery_slack",
        lambda context: not _log_fills(context, "due_s"),
        "the table gives every load's promised_time",
        study_only=True,
    ),
    Rule(
        "freight.windows.delivery_slack",
        lambda context: (
            math.isfinite(context.section.windows.pickup) or context.section.demand.file is not None
        ),
        "it counts from the end of the pickup window, which is none. Set freight.windows.pickup",
        study_only=True,
    ),
    Rule(
        "freight.drivers.short_rest",
        lambda context: context.section.drivers.max_drive < context.section.drivers.max_daily_drive,
        "no short rest falls due. Set freight.drivers.max_drive below max_daily_drive",
    ),
    Rule(
        "freight.drivers.daily_rest",
        lambda context: math.isfinite(context.section.drivers.max_daily_drive),
        "no daily rest falls due. Set freight.drivers.max_daily_drive",
    ),
)

RULES = (*_NETWORK_RULES, *_PREDICTOR_RULES, *_DEMAND_RULES, *_FLEET_RULES, *_SERVICE_RULES)
