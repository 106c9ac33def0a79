"""The contexts in which scenario keys have no effect. The values to try are in `setting_effect_cases`."""

from tests.support.scenario_factory import make_log, make_matrix, make_timed_log
from tests.support.setting_effect_cases import (
    BROADCAST,
    DEPOT,
    DRIVERS,
    LOG,
    OVERLOAD,
    PEOPLE,
    PLUGIN_MODULE,
    POINTS,
    STARTS,
    TIMED_LOG,
    TRAFFIC,
    ZONES,
    use_log,
    use_policy,
)

NO_FORECAST = {"rides.rebalancing": "off"}
OWN_TYPE = {
    "SERVICE.fleet.types": {"a": {"capacity": 5, "cost_per_day": 1, "cost_per_km": 1, "cost_per_hour": 1}}
}
FULL_ROSTER = {"SERVICE.fleet": {"file": STARTS.assign(capacity=5, shift_start="07:00", shift_end="12:00")}}
SHARED_FLEET = {
    "rides": {
        "demand": {"generate": {"requests": 5}, "start": "08:00", "end": "08:30"},
        "fleet": {"size": 8},
    },
    "meals.fleet": {"shared_with": "rides"},
}
ALL_SERVICES = ("rides", "meals", "freight")

# The services to try, the overrides, and the keys that are refused under them. `*` is any text.
REFUSAL_CASES = {
    "generated demand": (
        ALL_SERVICES,
        TRAFFIC,
        "network.circuity network.max_snap_m traffic.columns "
        "SERVICE.demand.columns SERVICE.demand.crs SERVICE.demand.dates SERVICE.demand.zone* "
        "SERVICE.demand.slot SERVICE.demand.jitter* SERVICE.demand.max_skipped_share "
        "SERVICE.demand.time_resolution SERVICE.demand.speed_factor SERVICE.fleet.columns SERVICE.fleet.crs",
    ),
    "time zone": (("rides",), {"rides.demand.timezone": "Europe/Paris"}, "rides.demand.recorded_in"),
    "default rides": (
        ("rides",),
        {},
        "predictors.demand.history_weight predictors.*delivery_time predictors.*acceptance "
        "predictors.truck_push predictors.value.* rides.riders.cancel_within "
        "rides.riders.bookings.notice rides.riders.bookings.dispatch_ahead rides.riders.fare_elasticity "
        "rides.riders.bookings.window",
    ),
    "confirmed bookings": (
        ("rides",),
        use_policy("dial-a-ride") | {"rides.riders.bookings.share": 0.5},
        "rides.riders.bookings.dispatch_ahead",
    ),
    "default meals": (
        ("meals",),
        {},
        "predictors.destination meals.reserve.* meals.customers.*_response meals.customers.cancel_within",
    ),
    "no overload control": (("meals",), {}, "meals.overload.every meals.overload.zones"),
    "default freight": (("freight",), {}, "predictors.demand.* freight.demand.generate.truck_types"),
    "freight log": (
        ("freight",),
        LOG | {"freight.demand.scale": 2},
        "freight.demand.jitter_m",
    ),
    "matrix": (
        ("rides",),
        POINTS | TRAFFIC | {"network.matrix": make_matrix(90)},
        "network.circuity traffic.day",
    ),
    "stated speed": (
        ("rides",),
        TIMED_LOG | TRAFFIC | {"network.speed_kph": 20},
        "traffic.day rides.demand.speed_factor",
    ),
    "traffic log": (("rides",), TIMED_LOG | {"traffic.log": make_timed_log()}, "network.calibrate"),
    "no traffic": (("rides",), {"traffic": "none"}, "predictors.eta"),
    "no forecast": (
        ("rides",),
        LOG | NO_FORECAST,
        "predictors.demand.memory predictors.plugins.demand rides.demand.zone_id",
    ),
    "people": (
        ("rides",),
        PEOPLE | NO_FORECAST,
        "rides.demand.generate.rhythm rides.demand.generate.reach",
    ),
    "drivers": (("rides",), DRIVERS, "predictors.acceptance"),
    "broadcast": (("rides",), use_policy("broadcast"), "predictors.acceptance"),
    "plug-ins": (
        ("rides",),
        BROADCAST
        | TRAFFIC
        | {
            "predictors.acceptance": "logistic",
            "predictors.training_days": 1,
            "predictors.plugins.demand": f"{PLUGIN_MODULE}:UniformDemand",
            "predictors.plugins.eta": f"{PLUGIN_MODULE}:ConstantEta",
            "predictors.plugins.acceptance": f"{PLUGIN_MODULE}:AcceptanceByIndex",
        },
        "predictors.demand.memory predictors.eta predictors.acceptance",
    ),
    "stage plug-in": (
        ("meals",),
        {"predictors.plugins.delivery_time": f"{PLUGIN_MODULE}:SlowKitchens"},
        "predictors.delivery_time",
    ),
    "app": (("rides",), NO_FORECAST | {"rides.app": "on"}, "rides.app.confirming rides.app.leave_share"),
    "party size": (("rides",), {"rides.demand.party_size": 2}, "rides.demand.generate.party_sizes"),
    "own type": (ALL_SERVICES, OWN_TYPE, "SERVICE.fleet.capacity SERVICE.fleet.cost_per_*"),
    "full roster": (ALL_SERVICES, FULL_ROSTER, "SERVICE.fleet.capacity SERVICE.fleet.start"),
    "depot": (ALL_SERVICES, DEPOT, "SERVICE.fleet.start"),
    "empty reserve": (("meals",), OVERLOAD, "meals.reserve.notice meals.reserve.shift meals.reserve.bonus"),
    "no call-in": (("meals",), OVERLOAD | {"meals.overload.call_in": False}, "meals.reserve.size"),
    "shared fleet": (("meals",), SHARED_FLEET, "meals.pay.*"),
    "lane": (("freight",), use_policy("lane"), "freight.shippers.*"),
    "no driving limits": (
        ("freight",),
        {"freight.drivers": {"max_drive": "none", "max_daily_drive": "none"}},
        "freight.drivers.short_rest freight.drivers.daily_rest",
    ),
}

_DEADLINES = {
    "ready_time": "2025-03-04 08:40",
    "pickup_by_time": "2025-03-04 09:30",
    "promised_time": "2025-03-04 09:31",
}

# The same, for the keys that a single run accepts and a study refuses to compare.
STUDY_REFUSAL_CASES = {
    "no training": (
        ALL_SERVICES,
        {},
        "predictors.training_days predictors.history_days SERVICE.demand.timezone",
    ),
    "no calibration log": (ALL_SERVICES, {}, "network.calibrate"),
    "stated speed and log": (("rides",), TIMED_LOG | {"network.speed_kph": 20}, "network.calibrate"),
    "unused people": (("rides",), PEOPLE | NO_FORECAST, "predictors.history_days"),
    "unused history": (("rides",), LOG | NO_FORECAST, "rides.demand.history"),
    "coordinates": (ALL_SERVICES, LOG, "SERVICE.demand.zones SERVICE.demand.slot"),
    "zones": (("rides",), ZONES | {"rides.demand.scale": 2}, "rides.demand.jitter_m"),
    "tight delay": (("rides",), {"rides.riders.max_delay": "1min"}, "rides.riders.max_wait"),
    "no reserve": (("meals",), OVERLOAD, "meals.overload.call_in"),
    "order deadlines": (
        ("meals",),
        use_log(make_log().assign(**_DEADLINES)),
        "meals.customers.promise meals.kitchens.capacity meals.kitchens.*_spread",
    ),
    "load deadlines": (("freight",), use_log(make_log().assign(**_DEADLINES)), "freight.windows.*"),
    "no pickup window": (("freight",), {"freight.windows.pickup": "none"}, "freight.windows.delivery_slack"),
}
