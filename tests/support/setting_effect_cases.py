"""For each scenario key: a changed value, and the overrides under which that changes a tiny run.

A key that begins with SERVICE is tried in every service that has it and has no entry of its own.
"""

from typing import Any, NamedTuple

import pandas as pd

from tests.support import simulation_factory
from tests.support.operation_factory import make_depot_log
from tests.support.scenario_factory import (
    CENTRE,
    make_log,
    make_matrix,
    make_points,
    make_roster,
    make_timed_log,
    make_zone_log,
    make_zones,
)


class Case(NamedTuple):
    """A changed value of one key, and the overrides under which it has an effect."""

    value: Any
    context: dict[str, Any] = {}
    service: str = "rides"  # For a key outside the services' sections.


def make_cases(prefix, context=None, service="rides", /, **values):
    """Return a Case for each of `values`, under its name after `prefix`. They share `context`."""
    return {f"{prefix}.{name}": Case(value, context or {}, service) for name, value in values.items()}


def use_log(table, **keys):
    """Return overrides that replay `table`, with the demand settings `keys`."""
    return {"SERVICE.demand": {"file": table, "drain": "8h", **keys}}


def use_policy(name, **settings):
    """Return overrides that select the policy `name` with `settings`."""
    return {"SERVICE.policy": {"name": name, **settings}}


def convert_to_mercator(table, *ends):
    """Return `table` with its coordinates in EPSG:3857, which EPSG:3395 reads 21 km further north."""
    columns = {}
    for end in ends:
        columns[f"{end}_lon"] = table[f"{end}_lon"] * 111_319.49
        columns[f"{end}_lat"] = 4_865_942.28 + (table[f"{end}_lat"] - 40) * 145_317
    return table.assign(**columns)


LOG = use_log(make_log())
TIMED_LOG = use_log(make_timed_log())
TRAFFIC = {"traffic": "on"}
NO_MAP = LOG | {"network": {}}
POINTS = {"network": {"points": make_points()}}
REGION = {"network": {"region": {"size_km": 20, "towns": 2}}}
INTERVAL = {"start": "08:00", "end": "08:20"}
WEATHER = {"traffic.weather": [INTERVAL]}
EVENT = {"traffic.events": [{**CENTRE, **INTERVAL, "demand_factor": 3}]}
INCIDENT = {"traffic.incidents": [{**CENTRE, **INTERVAL}]}
HISTORY = {"SERVICE.demand.history": make_log(1, "2025-03-03"), "SERVICE.rebalancing": "on"}
IDLE_FLEET = {"SERVICE.fleet.size": 25, "SERVICE.rebalancing": "on"}
PEOPLE = {"rides.demand.generate.people": 1500}
STOPS = {"rides.stops": "on"}
WHEELCHAIR_VANS = {
    "rides.fleet.capacity": {"wheelchairs": 1},
    "rides.demand.generate.load_shares": {"wheelchairs": 0.1},
}
DRIVERS = {"rides.drivers": "on"}
BROADCAST = DRIVERS | use_policy("broadcast") | {"predictors.acceptance": "constant"}
VALUE = use_policy("value") | {"predictors.training_days": 1}
PUSH_ID3 = use_policy("push-id3") | {"predictors.truck_push": "paper"}
DISTRICT = {
    "SERVICE.demand.generate.districts": [{"kind": "homes", **CENTRE}],
    "SERVICE.demand.generate.rhythm": "flat",
}
ZONES = use_log(make_zone_log(), zones=make_zones(), zone_id="first")
COUNTS = use_log(make_log()[:2].assign(request_time=["08:00", "09:00"], trips=6))
SCALED = use_log(make_log(), scale=1.5)
TYPES = {"SERVICE.fleet.types": {"a": {}, "b": {}}}
SHIFTS = {"SERVICE.fleet.shifts": [{"start": "07:00", "end": "12:00"}, {"start": "08:10", "end": "12:00"}]}
DEPOT = {"SERVICE.fleet.depots": [CENTRE]}
BREAKS = {"SERVICE.fleet.breaks": {"after": "50min", "duration": "10min"}}
DEPOT_ORDERS = DEPOT | use_log(make_depot_log(0)) | {"SERVICE.fleet.capacity": 7}
STARTS = make_roster(start_lon=CENTRE["lon"], start_lat=CENTRE["lat"] - 0.1)
PROJECTED_ROSTER = {"SERVICE.fleet": {"file": convert_to_mercator(STARTS, "start"), "crs": "EPSG:3857"}}
BOOKINGS = {"rides.riders.bookings.share": 0.5}
USUAL_FARES = {"rides.fares": {"base": 20}, "rides.riders.usual_fares": {"minimum": 0}}
SURGE = {"rides.surge": {"from_wait": "30s", "full_wait": "7min"}}
OVERLOAD = {"meals.overload": {"from_load": 0.5, "surge_fee": 4, "extra_promise": "30min"}}
RESERVE = OVERLOAD | {"meals.reserve.size": 4}
SHORT_DRIVING_LIMITS = {
    "freight.drivers": {"max_drive": "3min", "max_daily_drive": "10min", "daily_rest": "1h"}
}
AMBIGUOUS_DATES = make_log().assign(request_time=make_log()["request_time"].dt.strftime("%d/%m/%Y %H:%M:%S"))
ROUNDED_TIMES = make_log().assign(request_time=make_log()["request_time"].dt.floor("min"))
ONE_BAD_ROW = pd.concat([make_log(), make_log()[:1].assign(pickup_lon=0, pickup_lat=0)], ignore_index=True)
SWAPPED_COLUMNS = {"pickup_lon": "dropoff_lon", "dropoff_lon": "pickup_lon"}
DEMAND_SPIKE = {"rides.demand.generate.requests": 150, "rides.demand.end": "08:01", "rides.fleet.size": 100}
PLUGIN_MODULE = "tests.support.predictor_plugins"

_SCENARIO_CASES = {
    "seed": Case(1),
    "network.file": Case(
        simulation_factory.build_grid_graph(3, 500),
        {"network": {"file": simulation_factory.build_grid_graph(3, 300)}},
    ),
    "network.place": Case("Larger Town", {"network": {"place": "Town"}}),
    **make_cases("network.city", size_km=2, seed=1),
    **make_cases("network.region", REGION, size_km=25, towns=3, seed=1),
    "network.points": Case(make_points(9), POINTS),
    "network.matrix": Case(make_matrix(90), POINTS),
    "network.speed_kph": Case(50),
    "network.calibrate": Case(False, TIMED_LOG),
    "network.circuity": Case(1.5, NO_MAP),
    "network.max_snap_m": Case(110, LOG),
    "traffic.log": Case(make_timed_log(), TRAFFIC),
    "traffic.columns": Case(SWAPPED_COLUMNS, {"traffic.log": make_timed_log()}),
    **make_cases("traffic", TRAFFIC, day="weekend", congestion=0.5, drivers=0.5, junctions=0.1),
    **make_cases("traffic.weather.0", WEATHER, start="08:10", end="08:30", kind="snow", slowdown=2),
    **make_cases("traffic.weather.0", WEATHER, demand_factor=2),
    **make_cases("traffic.events.0", EVENT, start="08:10", end="08:30", demand_factor=0, radius_m=900),
    **make_cases("traffic.events.0", EVENT, lon=-30.005, lat=40.005, trips="from"),
    **make_cases("traffic.incidents.0", INCIDENT, start="08:10", end="08:30", radius_m=900, slowdown=9),
    **make_cases("traffic.incidents.0", INCIDENT, lon=-30.005, lat=40.005),
    "predictors.demand.memory": Case("1min", IDLE_FLEET),
    "predictors.demand.history_weight": Case(0.1, LOG | HISTORY),
    "predictors.eta": Case("oracle", TRAFFIC),
    "predictors.delivery_time": Case("oracle", service="meals"),
    "predictors.destination": Case("oracle", {"rides.app": "on"}),
    "predictors.acceptance": Case("oracle", BROADCAST),
    "predictors.truck_push": Case("id3", PUSH_ID3, "freight"),
    **make_cases("predictors.value", VALUE, slot="2min", zones=4, half_life="5min"),
    "predictors.history_days": Case(
        1,
        PEOPLE
        | {"predictors.history_days": 5, "rides.demand.generate.requests": 200, "rides.fleet.size": 100},
    ),
    "predictors.training_days": Case(2, VALUE),
    "predictors.plugins.demand": Case(f"{PLUGIN_MODULE}:UniformDemand"),
    "predictors.plugins.eta": Case(f"{PLUGIN_MODULE}:ConstantEta"),
    "predictors.plugins.delivery_time": Case(f"{PLUGIN_MODULE}:SlowKitchens", service="meals"),
    "predictors.plugins.acceptance": Case(f"{PLUGIN_MODULE}:AcceptanceByIndex", BROADCAST),
}

_DEMAND_CASES = {
    **make_cases("SERVICE.demand", start="08:10", end="08:20", lead_in="10min", drain="0s", scale=0.5),
    "SERVICE.demand.file": Case(make_log(1), LOG),
    "SERVICE.demand.columns": Case(SWAPPED_COLUMNS, LOG),
    "SERVICE.demand.crs": Case(
        "EPSG:3395",
        use_log(convert_to_mercator(make_log(), "pickup", "dropoff"), crs="EPSG:3857") | {"network": {}},
    ),
    "SERVICE.demand.timezone": Case(
        "Europe/Paris", use_log(make_log(), timezone="Europe/London", recorded_in="UTC")
    ),
    "SERVICE.demand.recorded_in": Case("UTC", use_log(make_log(), timezone="Europe/Paris")),
    "SERVICE.demand.dates": Case(
        "day-first", use_log(AMBIGUOUS_DATES.replace("04/03", "08/04", regex=True), dates="month-first")
    ),
    "SERVICE.demand.time_resolution": Case("10min", use_log(ROUNDED_TIMES)),
    "SERVICE.demand.speed_factor": Case(0.5, TIMED_LOG),
    **make_cases("SERVICE.demand", ZONES, zones=make_zones(0.003), zone_id="second"),
    "SERVICE.demand.slot": Case("30min", COUNTS),
    "SERVICE.demand.history": Case(make_log(2, "2025-03-02"), LOG | HISTORY),
    **make_cases("SERVICE.demand", SCALED, jitter="1min", jitter_m=400),
    "SERVICE.demand.party_size": Case(3),
    "SERVICE.demand.max_skipped_share": Case(0, use_log(ONE_BAD_ROW)),
    **make_cases("SERVICE.demand.generate", requests=9, rhythm="flat", reach="30s", party_sizes={3: 1}),
    **make_cases("SERVICE.demand.generate.districts.0", DISTRICT, kind="offices", radius_m=200),
    **make_cases("SERVICE.demand.generate.districts.0", DISTRICT, lon=-30.01, lat=40.01),
    "rides.demand.generate.people": Case(1500),
    "meals.demand.generate.restaurants": Case(2),
    **make_cases("freight.demand.generate", sites=3, shortest_km=1, trucks_wanted={2: 1}, tonnes=[1, 2]),
    "freight.demand.generate.notice": Case("1min"),
    "freight.demand.generate.truck_types": Case({"a": 1}, TYPES),
}

DRIVER_LOG = make_timed_log().assign(driver_id=lambda log: log.index % 9)
SLOWER_LOG = make_timed_log().assign(
    dropoff_time=lambda log: log["dropoff_time"] + log.index * pd.Timedelta("9s")
)
OUTCOME_LOG = use_log(SLOWER_LOG.assign(assigned_time=SLOWER_LOG["pickup_time"], status="delivered"))
OTHER_FIT = LOG | {"SERVICE.demand.fit.file": SLOWER_LOG.assign(status="delivered")}
LOAD_FIT = OTHER_FIT | {"freight.sites": {"setup": "0s", "handling_per_tonne": "0s"}}
LOGGED_FLEET = use_log(DRIVER_LOG) | {"SERVICE.fleet": {"from_log": True}}

_CALIBRATION_CASES = {
    **make_cases(
        "SERVICE.demand.fit", OUTCOME_LOG, stages=False, start="08:20", end="08:10", sample=[0, 0.3]
    ),
    "rides.demand.fit.stops": Case({"boarding": "3min"}, OUTCOME_LOG),
    "meals.demand.fit.stops": Case({"parking": "3min"}, OUTCOME_LOG),
    "freight.demand.fit.stops": Case({"setup": "0s", "handling_per_tonne": "0s"}, OUTCOME_LOG),
    "SERVICE.demand.fit.file": Case(DRIVER_LOG, OTHER_FIT),
    "SERVICE.demand.fit.columns": Case(SWAPPED_COLUMNS, OTHER_FIT),
    "freight.demand.fit.file": Case(DRIVER_LOG, LOAD_FIT),
    "freight.demand.fit.columns": Case(SWAPPED_COLUMNS, LOAD_FIT),
    "SERVICE.fleet.from_log": Case(DRIVER_LOG.assign(driver_id=1), LOGGED_FLEET),
    "SERVICE.fleet.idle_margin": Case("0s", LOGGED_FLEET),
    **make_cases("SERVICE.dispatch", {"SERVICE.dispatch.delay": "3min"}, delay="9min", delay_spread=0),
    "SERVICE.dispatch.timeout": Case("0s", {"SERVICE.fleet.size": 1}),
    **make_cases("rides.stops", STOPS, spacing_m=400, max_walk_m=100, walk_speed_kph=3, walk_weight=9),
    "rides.stops.file": Case(make_points(), STOPS),
    "rides.service_area": Case(make_zones()),
    "rides.demand.generate.load_shares": Case({"wheelchairs": 0.5}, WHEELCHAIR_VANS),
    "rides.riders.kerb_time": Case("1min"),
    "meals.couriers.response": Case("5min"),
    **make_cases(
        "meals.counter", {"meals.counter.time": "9min"}, time="1min", store_spread=1, order_spread=1
    ),
}

_FLEET_CASES = {
    **make_cases("SERVICE.fleet", size=3, capacity=1, cost_per_km=9, cost_per_hour=90, start="random"),
    "SERVICE.fleet.file": Case(make_roster(3), {"SERVICE.fleet": {"file": make_roster()}}),
    "SERVICE.fleet.columns": Case({"capacity": "limit"}, {"SERVICE.fleet": {"file": make_roster(limit=1)}}),
    "rides.fleet.handling_per_unit": Case({"seats": "1min"}),
    "meals.fleet.handling_per_unit": Case({"orders": "1min"}),
    "freight.fleet.handling_per_unit": Case({"weight_t": "1min"}),
    "SERVICE.fleet.cost_per_day": Case(50),
    **make_cases("SERVICE.fleet.types.a", TYPES, speed_kph=9, cost_per_day=50),
    "SERVICE.fleet.return_to_depot": Case(True, DEPOT | {"SERVICE.fleet.size": 20}),
    "SERVICE.fleet.reload_time": Case("9min", DEPOT_ORDERS),
    "freight.fleet.return_to_depot": Case(True, DEPOT | {"freight.drivers.go_home_after": "none"}),
    **make_cases("SERVICE.fleet.breaks", BREAKS, after="25min", duration="2min"),
    "SERVICE.fleet.crs": Case("EPSG:3395", PROJECTED_ROSTER),
    **make_cases("SERVICE.fleet.types.a", TYPES, capacity=1, speed_factor=2, cost_per_km=9, cost_per_hour=90),
    "SERVICE.fleet.types.a.share": Case(5, {"SERVICE.fleet.types": {"a": {"speed_factor": 2}, "b": {}}}),
    **make_cases("SERVICE.fleet.shifts.0", SHIFTS, start="08:20", end="08:05", share=5),
    **make_cases("SERVICE.fleet.shifts.0", SHIFTS | LOG, days=["sun"]),
    **make_cases("SERVICE.fleet.depots.0", DEPOT, lon=-30.01, lat=40.01),
    "meals.fleet.shared_with": Case(
        {"shared_with": "rides"},
        {"rides": {"demand": {"generate": {"requests": 5}, **INTERVAL}, "fleet": {"size": 8}}},
    ),
    **make_cases("SERVICE.rebalancing", IDLE_FLEET, every="30s", horizon="1h", zones=3),
    "SERVICE.rebalancing.worth": Case("1s", IDLE_FLEET),
}

STATION = CENTRE | {"plug_count": 1, "power_kw": 30}
BATTERY = {"capacity_kwh": 8, "initial_soc": 0.19}
ELECTRIC = {"charging.stations": [STATION], "SERVICE.fleet.battery": BATTERY}
ELECTRIC_TYPE = {"charging.stations": [STATION], "SERVICE.fleet.types": {"a": {"battery": BATTERY}}}
_BATTERY_VALUES = {
    "capacity_kwh": 9,
    "consumption_kwh_per_km": 0.2,
    "idle_kw": 0.1,
    "initial_soc": "90%",
    "reserve_soc": 0.18,
    "max_charge_kw": 5,
    "charge_curve": {0: 0.1},
    "speed_curve": {30: 1.2},
    "full_load_factor": 1.5,
    "cold_factor": 1.3,
}
_STATION_TABLE = pd.DataFrame([STATION | {"sockets": 3}])

_CHARGING_CASES = {
    **make_cases("SERVICE.fleet.battery", ELECTRIC, **_BATTERY_VALUES),
    **make_cases("SERVICE.fleet.types.a.battery", ELECTRIC_TYPE, **_BATTERY_VALUES),
    **make_cases("charging", ELECTRIC, stations=[STATION] * 2, plug_scale=3, price_per_kwh=1),
    "charging.policy": Case("threshold", ELECTRIC),
    "charging.columns": Case({"plug_count": "sockets"}, ELECTRIC | {"charging.stations": _STATION_TABLE}),
}

_RIDE_CASES = {
    **make_cases("rides.riders", max_wait="2min", max_delay="2min", boarding="1min", alighting="2min"),
    **make_cases("rides.riders", patience="10s", cancel_share=0.5, wait_tolerance="1min"),
    "rides.riders.max_detour": Case("0s", use_policy("pool")),
    "rides.riders.cancel_within": Case("1s", {"rides.riders.cancel_share": 0.5}),
    **make_cases("rides.riders.bookings", BOOKINGS, share=0.9, notice="1min", dispatch_ahead="1min"),
    **make_cases(
        "rides.riders.bookings", BOOKINGS | use_policy("dial-a-ride"), confirm="at_dispatch", window="1min"
    ),
    **make_cases("rides.riders.usual_fares", USUAL_FARES, base=15, per_km=9, per_minute=3, minimum=20),
    "rides.riders.fare_elasticity": Case(3, USUAL_FARES),
    **make_cases("rides.fares", base=9, per_km=9, per_minute=3, minimum=20, commission=0.5),
    **make_cases("rides.app", {"rides.app": "on"}, browsing="5min", typing="2min"),
    "rides.app.leave_share": Case(0.9, IDLE_FLEET | {"rides.app": "on"}),
    "rides.app.confirming": Case("20s", {"predictors.destination": "oracle"}),
    **make_cases("rides.drivers", DRIVERS, acceptance=0.2, spread=5, answer="1min"),
    **make_cases("rides.drivers", DRIVERS, pickup_weight=9, fare_weight=9, homeward_weight=9),
    **make_cases("rides.surge", SURGE, every="9min", memory="1min", zones=1, most=5),
    **make_cases("rides.surge", SURGE, from_wait="3min", full_wait="1min"),
}

_MEAL_CASES = {
    **make_cases("meals.kitchens", capacity=1, cook="5min", store_spread=1, order_spread=1),
    **make_cases("meals.customers", promise="15min", max_click_to_door="20min", fare=20, handover="5min"),
    **make_cases("meals.customers", address_spread=1, handover_spread=1, patience="5min", cancel_share=0.5),
    "meals.customers.cancel_within": Case("1s", {"meals.customers.cancel_share": 0.5}),
    **make_cases("meals.customers", OVERLOAD, fee_response=0.5, promise_response=0.1),
    **make_cases("meals.couriers", parking="3min", collecting="3min", decline_share=0.5, decline_per_km=0.9),
    **make_cases("meals.pay", per_order=30, per_km=30, hourly_guarantee=90),
    **make_cases("meals.reserve", RESERVE, size=1, notice="1min", shift="10min", bonus=50),
    **make_cases("meals.overload", OVERLOAD, every="9min", zones=1, from_load=0.1, full_load=0.6),
    **make_cases("meals.overload", OVERLOAD, extra_promise="5min", radius_m=100, surge_fee=1),
    "meals.overload.call_in": Case(False, RESERVE),
}

_FREIGHT_CASES = {
    **make_cases("freight.windows", pickup="20min", delivery_slack="0s"),
    **make_cases("freight.sites", docks=1, setup="1min", handling_per_tonne="10s"),
    **make_cases("freight.drivers", SHORT_DRIVING_LIMITS, max_drive="5min", max_daily_drive="5min"),
    **make_cases("freight.drivers", SHORT_DRIVING_LIMITS, short_rest="20min", daily_rest="2h"),
    "freight.drivers.go_home_after": Case("1min", {"freight.demand.end": "12:00"}),
    **make_cases("freight.shippers", reads=1, lists=1, fussiness=2, variety=3, noise=9),
    **make_cases("freight.rates", per_truck=10, per_tonne_km=9),
}


def make_policy_cases(name, service, context=None, /, **values):
    """Return a Case for each of `values` of the policy `name`, in `service` under `context`."""
    return make_cases(f"policy.{name}", (context or {}) | use_policy(name), service, **values)


_POLICY_CASES = {
    "rides.policy": Case("batch"),
    "meals.policy": Case("batch"),
    "freight.policy": Case("lane"),
    **make_policy_cases("batch", "rides", every="1min", lookahead="0s"),
    **make_policy_cases(
        "batch", "rides", {"rides.demand.generate.requests": 200, "rides.fleet.size": 60}, scarcity="10min"
    ),
    **make_policy_cases("batch", "rides", DEMAND_SPIKE, max_pairs=0),
    **make_policy_cases(
        "pool", "rides", wait_weight=9, delay_weight=9, candidates=1, every="1min", sharing=False
    ),
    **make_policy_cases("reoptimise", "rides", every="1min", review="5min", candidates=1, swaps=0),
    **make_policy_cases("reoptimise", "rides", wait_weight=30, ride_weight=0),
    **make_policy_cases("dial-a-ride", "rides", wait_weight=30, delay_weight=30, margin="4min"),
    **make_policy_cases("dial-a-ride", "rides", BOOKINGS, effort=0, candidates=1),
    **make_policy_cases("broadcast", "rides", BROADCAST, every="1min", lookahead="0s", candidates=1),
    **make_policy_cases("value", "rides", VALUE, every="1min", lookahead="0s", candidates=1),
    **make_policy_cases("bundle", "meals", every="3min", max_orders=1, caution=9),
    **make_policy_cases(
        "bundle", "meals", {"meals.demand.generate": {"requests": 60, "restaurants": 30}}, between_stores="0s"
    ),
    **make_policy_cases("bundle", "meals", drive_weight=9, busy_weight=9, reposition=False, candidates=1),
    **make_policy_cases("bundle", "meals", {"meals.customers.promise": "20min"}, late_weight=9),
    **make_policy_cases("push-eligible", "freight", every="1min", lead="0s", list_per_truck=1),
    **make_policy_cases("push-id3", "freight", PUSH_ID3, every="1min", lead="0s", list_per_truck=1),
    **make_policy_cases("push-id3", "freight", PUSH_ID3, choices=1, top_up=False),
    **make_policy_cases("lane", "freight", every="9min", hold="0s"),
    **make_policy_cases("lane", "freight", {"freight.demand.generate.notice": "3h"}, lead="0s"),
    **make_policy_cases("consolidate", "freight", every="1min", visit_cost="0s", margin="5h", hold="0s"),
    **make_policy_cases("consolidate", "freight", effort=0, late_weight=0),
    **make_policy_cases("depot-routes", "freight", DEPOT_ORDERS | {"freight.fleet.size": 2}, effort=0.001),
    **make_policy_cases("depot-routes", "freight", DEPOT_ORDERS, every="9min", hold="0s", margin="7h"),
}

EFFECT_CASES = (
    _SCENARIO_CASES
    | _DEMAND_CASES
    | _CALIBRATION_CASES
    | _FLEET_CASES
    | _CHARGING_CASES
    | _RIDE_CASES
    | _MEAL_CASES
    | _FREIGHT_CASES
    | _POLICY_CASES
)

_PRECISION = {"study.precision": 1e-9, "study.max_replications": 3, "study.primary": "wait_mean_s"}
_TUNING = {"study.vary": {"rides.fleet.size": [2, 4]}}
_SITES = {"rides.fleet.battery": BATTERY, "study.sites.count": 1}
_LIVE_TEST = {"study.live_test": "batch"}
_TARGET = {"study.targets": "served_share >= 0.2", "study.growth": "none", "study.roster": "off"}
_ROSTER = _TARGET | {"study.roster": {"min_shift": "1h", "max_shift": "3h"}, "rides.demand.end": "11:00"}

# The command, the changed value, and the overrides.
STUDY_CASES = {
    "study.replications": ("compare", 3, {}),
    "study.confidence": ("compare", 0.8, {}),
    "study.primary": ("compare", "wait_mean_s", {}),
    "study.guardrails": ("compare", ["vehicle_km"], {}),
    "study.precision": ("compare", "1h", _PRECISION),
    "study.max_replications": ("compare", 4, _PRECISION),
    "study.smallest_effect": ("compare", "500%", _PRECISION),
    "study.live_test": ("compare", "batch", {}),
    "study.switch_every": ("compare", "2min", _LIVE_TEST),
    "study.vary": ("sweep", {"rides.fleet.size": [2, 4]}, {"study.vary": {"rides.fleet.size": [2, 3]}}),
    "study.minimize": ("tune", "wait_mean_s", _TUNING | {"study.minimize": "cost"}),
    "study.maximize": ("tune", "served_share", _TUNING | {"study.maximize": "utilisation"}),
    "study.trials": ("tune", 1, _TUNING | {"study.minimize": "cost"}),
    "study.targets": ("capacity", "wait_mean_s <= 1min", _TARGET),
    "study.repeatable": ("compare", True, {"rides.fleet.battery": {"capacity_kwh": 8}}),
    "study.sites.count": ("sites", 2, _SITES),
    "study.sites.plug_count": ("sites", 1, _SITES),
    "study.sites.power_kw": ("sites", 3, _SITES),
    "study.growth": ("capacity", "50%", _TARGET),
    "study.roster.min_shift": ("capacity", "3h", _ROSTER | {"rides.demand.end": "10:00"}),
    "study.roster.max_shift": ("capacity", "1h", _ROSTER),
}
