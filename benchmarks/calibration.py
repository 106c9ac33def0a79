"""The accuracy and the cost of calibration, on days and fleet sizes that it has not seen.

Usage: python -m benchmarks.calibration [CASE...]
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import dispatchlab
from benchmarks.measuring import DATA, SCENARIOS, Row, measure_command, run_cases, temporary_directory

_SEEDS = range(5)
_JUMPMAN_COLUMNS = {
    "when_the_delivery_started": "request_time",
    "when_the_Jumpman_arrived_at_pickup": "at_store_time",
    "when_the_Jumpman_left_pickup": "pickup_time",
    "when_the_Jumpman_arrived_at_dropoff": "dropoff_time",
    "delivery_id": "order_id",
}
_OUTCOMES = [
    "assigned_time",
    "at_store_time",
    "pickup_time",
    "dropoff_time",
    "driver_id",
    "jumpman_id",
    "vehicle_type",
]


def calibrate(scenario: Path, directory: Path, *options: str) -> tuple[Path, Row]:
    """Calibrate `scenario` into `directory` with `options`, and return calibrated.yaml and the cost."""
    usage = measure_command(
        sys.executable,
        "-m",
        "dispatchlab",
        "calibrate",
        scenario,
        "--out",
        directory / "out",
        "--workers",
        1,
        *options,
    )
    return directory / "out/calibrated.yaml", Row("CPU s of the command", f"{usage.cpu_s:.0f}")


def measure_orders(orders: pd.DataFrame) -> dict[str, float]:
    """Return the recorded metrics of `orders`, computed without dispatchlab."""
    times = orders.filter(like="_time").apply(pd.to_datetime, format="ISO8601")
    total_s = (times["dropoff_time"] - times["request_time"]).dt.total_seconds()
    return {
        "click_to_door_mean_s": total_s.mean(),
        "click_to_door_p90_s": total_s.quantile(0.9),
        "store_wait_mean_s": (times["pickup_time"] - times["at_store_time"]).dt.total_seconds().mean(),
        "on_time_share": (total_s <= 2700).mean(),
    }


def compare_deliveries(
    scenario: Path, log: pd.DataFrame, names: dict[str, str], test_start: str
) -> Iterator[Row]:
    """Calibrate `scenario` on `log` before `test_start`, and simulate the rest without its outcome columns.

    `names` gives the standard name of each of its other headers.
    """
    standard = log.rename(columns=names)
    is_tested = standard["request_time"] >= test_start
    plain = dispatchlab.run(scenario).backtest.set_index("metric")["relative_error"]
    yield Row("Plain run, mean click-to-door", f"{plain['meals.click_to_door_mean_s']:+.1%}")
    with temporary_directory() as directory:
        log[~is_tested].to_csv(directory / "training.csv", index=False)
        calibrated, cost = calibrate(
            scenario, directory, "--set", f"meals.demand.file={directory / 'training.csv'}"
        )
        yield cost
        overrides = {
            "meals.demand.file": log.loc[is_tested, ~standard.columns.isin(_OUTCOMES)],
            "meals.fleet.from_log": log[is_tested],
        }
        results = [dispatchlab.run(calibrated, seed=seed, overrides=overrides) for seed in _SEEDS]
        runs = [result.metrics["meals"] for result in results]
        orders = standard[is_tested].drop_duplicates("order_id")
        on_map = measure_orders(orders[orders["order_id"].isin(results[0].jobs["job_id"].astype("str"))])
        for metric, value in measure_orders(orders).items():
            simulated = np.mean([run[metric] for run in runs])
            yield Row(
                metric, f"{simulated:.4g} against {on_map[metric]:.4g}, or {value:.4g} with the skipped rows"
            )
        halved = overrides | {"meals.fleet.size": int(runs[0]["vehicles"]) // 2}
        on_time_share = dispatchlab.run(calibrated, overrides=halved).metrics["meals"]["on_time_share"]
        yield Row("on_time_share with half the couriers", f"{on_time_share:.3f}")


def measure_jumpman(_: argparse.Namespace) -> Iterator[Row]:
    """Jumpman: calibrated on ten days, and tested on the next five."""
    log = pd.read_csv(DATA / "meals/jumpman-2014-10-first-half.csv", dtype="str")
    yield from compare_deliveries(SCENARIOS / "jumpman.yaml", log, _JUMPMAN_COLUMNS, "2014-10-11")


def measure_sendy(_: argparse.Namespace) -> Iterator[Row]:
    """Sendy, with no map: calibrated on its first three weeks, and tested on the rest."""
    file = DATA / "meals/sendy-deliveries.csv"
    with temporary_directory() as directory:
        scenario = dispatchlab.init(file, out=directory / "sendy.yaml")
        yield from compare_deliveries(scenario, pd.read_csv(file, dtype="str"), {}, "2001-01-22")


def measure_fleetpy(_: argparse.Namespace) -> Iterator[Row]:
    """A day that FleetPy simulated: calibrated on its log of 200 cars, and tested on other fleet sizes."""
    with temporary_directory() as directory:
        calibrated, cost = calibrate(SCENARIOS / "fleetpy-day.yaml", directory)
        yield cost
        for row in pd.read_csv(DATA / "backtest/fleetpy-outcomes.csv").itertuples():
            overrides = {"rides.fleet.size": row.fleet_size}
            runs = [
                dispatchlab.run(calibrated, seed=seed, overrides=overrides).metrics["rides"]
                for seed in _SEEDS
            ]
            served_share, wait_s = pd.DataFrame(runs)[["served_share", "wait_mean_s"]].mean()
            yield Row(
                f"{row.fleet_size} cars",
                f"served {served_share:.1%} against {row.served_share:.1%}, "
                f"wait {wait_s:.0f} s against {row.wait_mean_s:.0f}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    run_cases({"jumpman": measure_jumpman, "sendy": measure_sendy, "fleetpy": measure_fleetpy}, parser)
