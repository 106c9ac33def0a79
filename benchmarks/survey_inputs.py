"""The scenarios of the survey. No setting was tuned on any of them, and all their jobs are simulated."""

from pathlib import Path

lazy import numpy as np
lazy import pandas as pd

from benchmarks.measuring import DATA
lazy from tests.support.simulated_logs import simulate_log

_JOBS_PER_VEHICLE = {"rides": 14, "meals": 10, "freight": 3}
_DEPOT = {"lon": -8.6110, "lat": 41.1580}
_STATIONS = [_DEPOT, {"lon": -8.6400, "lat": 41.1600}, {"lon": -8.5900, "lat": 41.1650}]


def make_scenario(service: str, job_count: int, policy: str) -> dict[str, object]:
    """Return a scenario with `job_count` jobs of `service` under `policy`.

    It is a morning in Porto or, for freight, two days in a region that no built-in scenario has.
    """
    window = {"end": "48:00"} if service == "freight" else {"start": "09:00", "end": "14:00"}
    network = {"file": str(DATA / "maps/porto.osm")}
    section = {
        "demand": {"generate": {"requests": job_count}, **window},
        "fleet": {"size": job_count // _JOBS_PER_VEHICLE[service]},
        "policy": policy,
        **({"drivers": "on"} if policy == "broadcast" else {}),
    }
    region = {"region": {"size_km": 150, "towns": 12, "seed": 5}}
    return {"seed": 7, "network": region if service == "freight" else network, service: section}


def make_feature_scenario(feature: str, job_count: int, directory: Path) -> dict[str, object]:
    """Return a scenario with `job_count` jobs that uses `feature`. Any table is written to `directory`."""
    scenario = make_scenario("rides", job_count, "pool")
    rides = scenario["rides"]
    duties = {"depots": [_DEPOT], "return_to_depot": True, "shifts": [{"start": "08:00", "end": "15:00"}]}
    match feature:
        case "stops":
            rides["stops"] = {"spacing_m": 250}
        case "duties":
            rides["demand"]["generate"]["load_shares"] = {"wheelchairs": 0.05}
            rides["fleet"] |= duties | {"capacity": {"seats": 8, "wheelchairs": 2}}
            rides["fleet"]["breaks"] = {"after": "3h", "duration": "30min"}
        case "electric":
            rides["fleet"]["battery"] = {"capacity_kwh": 25, "initial_soc": 0.5}
            plugs = {"plug_count": 1 + job_count // 500, "power_kw": 50}
            scenario["charging"] = {"stations": [station | plugs for station in _STATIONS]}
        case "dial-a-ride":
            rides["fleet"] |= duties | {"capacity": 8}
            rides |= {"policy": feature, "riders": {"bookings": {"share": 0.7, "notice": "3h"}}}
        case "depot-routes":
            _generate_orders(job_count).to_csv(directory / "orders.csv", index=False)
            del scenario["rides"]
            scenario["freight"] = {
                "demand": {"file": directory / "orders.csv"},
                "fleet": duties | {"size": job_count // 25, "capacity": {"weight_t": 1}},
                "sites": {"setup": "3min", "handling_per_tonne": "0s"},
                "policy": feature,
            }
    return scenario


def make_study_scenarios(job_count: int, directory: Path) -> dict[str, dict[str, object]]:
    """Return a scenario with `job_count` rides for each study. A simulated log is written to `directory`."""
    scenario = make_scenario("rides", job_count, "batch")
    fleet = scenario["rides"]["fleet"]
    simulate_log(scenario).to_csv(directory / "log.csv", index=False)
    logged = scenario | {"rides": {"demand": {"file": directory / "log.csv"}, "fleet": fleet}}
    sizes = [fleet["size"], 2 * fleet["size"]]
    targets = {"targets": ["served_share >= 0.9"]}
    ranges = {"rides.fleet.size": "{}..{}".format(*sizes), "rides.policy.every": "10s..2min"}
    return {
        "compare": scenario | {"variants": {"batch": {}, "pool": {"rides.policy": "pool"}}},
        "sweep": scenario | {"study": {"vary": {"rides.fleet.size": sizes}}},
        "capacity": scenario | {"study": targets | {"growth": [], "roster": False}},
        "tune": scenario | {"study": targets | {"minimize": "cost_per_job", "vary": ranges}},
        "sites": make_feature_scenario("electric", job_count, directory),
        "backtest": logged,
        "calibrate": logged,
    }


def _generate_orders(order_count: int) -> pd.DataFrame:
    """Return `order_count` orders from one depot, placed before 08:00 for two-hour slots."""
    random = np.random.default_rng(7)
    midnight = pd.Timestamp("2025-03-03")
    slot_start = midnight + pd.to_timedelta(random.integers(9, 13, order_count), unit="h")
    return pd.DataFrame(
        {
            "order_time": midnight + pd.to_timedelta(random.integers(360, 480, order_count), unit="min"),
            "pickup_lon": _DEPOT["lon"],
            "pickup_lat": _DEPOT["lat"],
            "dropoff_lon": _DEPOT["lon"] + random.uniform(-0.03, 0.02, order_count),
            "dropoff_lat": _DEPOT["lat"] + random.uniform(-0.01, 0.015, order_count),
            "delivery_window_start": slot_start,
            "delivery_window_end": slot_start + pd.Timedelta(hours=2),
            "weight_kg": random.integers(5, 60, order_count),
        }
    )
