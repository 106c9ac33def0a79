"""Accuracy and speed of traffic and of the ETA models. Prints Markdown tables.

python -m benchmarks.eta [real] [latency] [simulated] [day] [traffic] [matching]
"""

import sys
import time
from collections.abc import Iterable

import numpy as np

import dispatchlab
from benchmarks.measuring import DATA, SCENARIOS, make_set_options, print_header, print_row, run_scenario
from dispatchlab.inputs.traffic.drive_log import DriveLog
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.predictors.eta.drives import RecordedDrives, build_links
from dispatchlab.predictors.eta.examples import TrainingExamples
from dispatchlab.predictors.eta.models import MAIN_MODELS, MODELS, EtaModel
from dispatchlab.roads.building import build_road_network, load_streets
from dispatchlab.roads.network import Network
from dispatchlab.scenarios.eta_models import list_categories, simulate_drives
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.training.eta import (
    LoggedDrives,
    build_holdout_table,
    compute_accuracy,
    measure_query_s,
    read_drives,
)
from tests.roads.test_tracing import measure_recovered_shares

MANHATTAN = DATA / "maps/manhattan.graphml"
LOGS = ("yellow-2015-01-01-18h", "yellow-2013-03-01-morning")


def _print_accuracy_table(
    title: str, names: Iterable[str], examples: TrainingExamples, latest: RecordedDrives
) -> None:
    """Print the accuracy on `latest` of the models `names` trained on `examples`, under `title`.

    Training time excludes the link times, which all models share.
    """
    started_s = time.process_time()
    examples.features_and_sums, examples.times  # noqa: B018
    train_count = len(examples.recorded.duration_s)
    print(f"\n{title}: {train_count:,} to train on, {len(latest.duration_s):,} to test on.")
    print(f"Link times took {time.process_time() - started_s:.0f} CPU s.")
    print_header(
        "Model", "Leg", "MAPE", "MAE", "RMSE", "Within 20%", "Bad cases", "Too low", "Training", "A query"
    )
    for name in names:
        started_s = time.process_time()
        model = EtaModel.fit(name, examples)
        costs = (
            f"{time.process_time() - started_s:.0f} s",
            f"{1e6 * measure_query_s(model, latest.drives, 100):.1f} µs",
        )
        held_out = build_holdout_table(model, LoggedDrives(examples.recorded), LoggedDrives(latest))
        for row in compute_accuracy(held_out).itertuples():
            if row.model == name or (name == "route" and row.model == "one speed"):
                shares = (f"{share:.1%}" for share in row[-3:])
                errors = f"{row.mape:.2%}", f"{row.mae_s:.0f} s", f"{row.rmse_s:.0f} s"
                print_row(row.model, row.leg, *errors, *shares, *(costs if row.model == name else ("", "")))


def _read_recorded_drives(log_name: str, network: Network) -> RecordedDrives:
    log = DriveLog.read(DATA / f"nyc/{log_name}.csv", ReadOptions(), "train", requires_durations=True)
    return read_drives(log, network)[0].recorded


def measure_real_logs() -> None:
    """Measure each model on the latest fifth of two real logs."""
    network = build_road_network(streets := load_streets(MANHATTAN))
    for name in LOGS:
        recorded = _read_recorded_drives(name, network)
        rows = np.arange(len(recorded.duration_s))
        earlier, latest = map(recorded.take, np.split(rows, [len(rows) * 4 // 5]))
        _print_accuracy_table(
            name, MAIN_MODELS, TrainingExamples.from_recorded(build_links(streets), earlier), latest
        )


def measure_latency() -> None:
    """Time CompactETA and WDR alternately on the same real routes, so that machine load affects both."""
    network = build_road_network(streets := load_streets(MANHATTAN))
    recorded = _read_recorded_drives(LOGS[0], network)
    examples = TrainingExamples.from_recorded(build_links(streets), recorded.take(np.arange(2000)))
    compact, wdr = (EtaModel.fit(name, examples) for name in ("compact", "wdr"))
    rounds = [[measure_query_s(model, recorded.drives, 100) for model in (compact, wdr)] for _ in range(7)]
    compact_us, wdr_us = 1e6 * np.median(rounds, axis=0)
    print_header("CompactETA", "WDR", "Ratio")
    print_row(f"{compact_us:.1f} µs", f"{wdr_us:.0f} µs", f"{wdr_us / compact_us:.0f}")


def measure_simulated_drives() -> None:
    """Train on five earlier days of the `eta` scenario, and test on two with its rain and incident."""
    builder = create_builder(ScenarioFile.open("eta").validate())
    sizes = (len(names) + 1 for names in list_categories(builder))
    examples = TrainingExamples.from_recorded(
        build_links(builder.network.streets), simulate_drives(builder, range(-5, 0)), *sizes
    )
    _print_accuracy_table("SIMULATED drives", MODELS, examples, simulate_drives(builder, range(2)))


def measure_day() -> None:
    """Time the Manhattan day without and with traffic. Only the whole command includes training."""
    print_header(
        "Manhattan day",
        "Simulation CPU",
        "Over the plain day",
        "Served",
        "On time",
        "Quote error",
        "Whole command",
    )
    cases = {
        "Plain": [],
        "Traffic": ["traffic=on"],
        "Traffic and CompactETA": ["traffic=on", "predictors={eta: compact, training_days: 1}"],
    }
    plain_s = None
    for name, overrides in cases.items():
        run = run_scenario(SCENARIOS / "manhattan-day.yaml", "--no-report", *make_set_options(*overrides))
        cpu_s = run.metrics["simulation_cpu_s"]
        rides = run.metrics["rides"]
        plain_s = plain_s or cpu_s
        shares = (f"{rides[metric]:.1%}" for metric in ("served_share", "on_time_share"))
        cost = f"{run.usage.wall_s:.0f} s, {run.usage.peak_gb:.1f} GB"
        print_row(
            name,
            f"{cpu_s:.1f} s",
            f"{cpu_s / plain_s:.2f}",
            *shares,
            f"{rides['quote_error_mean_s']:.0f} s",
            cost,
        )


def measure_calibration() -> None:
    """Compare simulated with recorded durations, on trips that speeds were not fitted to."""
    print_header("Log", "Trips not fitted", "Median, simulated over recorded", "90th percentile")
    for name in (*LOGS, "yellow-2015-01-15-sample"):
        rides = {"demand": {"file": DATA / f"nyc/{name}.csv"}, "fleet": {"size": 0}}
        trips = dispatchlab.run({"network": {"file": MANHATTAN}, "rides": rides}).trip_times
        quantiles = trips.quantile([0.5, 0.9])
        print_row(
            name,
            f"{len(trips):,}",
            *(f"{ratio - 1:+.1%}" for ratio in quantiles["simulated_s"] / quantiles["recorded_s"]),
        )


def measure_map_matching() -> None:
    """Measure map matching on simulated traces with 15 m of noise on each axis."""
    print_header("Map", "A fix every", "Driven length recovered", "Matched length that was driven")
    for name in ("manhattan.graphml", "porto.osm"):
        network = build_road_network(load_streets(DATA / "maps" / name))
        for spacing_m in (50, 100, 200):
            print_row(
                name,
                f"{spacing_m} m",
                *(f"{share:.1%}" for share in measure_recovered_shares(network, 200, spacing_m)),
            )


if __name__ == "__main__":
    cases = {
        "real": measure_real_logs,
        "latency": measure_latency,
        "simulated": measure_simulated_drives,
        "day": measure_day,
        "traffic": measure_calibration,
        "matching": measure_map_matching,
    }
    for name in sys.argv[1:] or cases:
        cases[name]()
