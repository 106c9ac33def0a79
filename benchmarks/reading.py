"""Time to read and snap a large log, relative to simulating it. Prints a Markdown table.

    python -m benchmarks.reading [CASE]...

The logs repeat the sampled Manhattan weekday, one day after another.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import (
    DATA,
    SCENARIOS,
    Row,
    make_set_options,
    measure_command,
    run_cases,
    run_scenario,
    temporary_directory,
)

DAY = SCENARIOS / "manhattan-day.yaml"
MILLION = 1_000_000


def _write_log(path: Path, row_count: int) -> None:
    """Write a log of `row_count` rows to `path`.

    A name with `wide` in it gets a taxi log's other columns, and one with `us` gets American dates.
    """
    import numpy as np
    import pandas as pd

    day = pd.read_parquet(DATA / "nyc/weekday-400k.parquet")
    day_offset, row = np.divmod(np.arange(row_count), len(day))
    log = day.iloc[row].reset_index(drop=True)
    log["request_time"] += pd.to_timedelta(day_offset, unit="D")
    if "wide" in path.name:
        fares = {f"charge_{index}": row % (997 + index) / 20 for index in range(10)}
        dropoff_time = log["request_time"] + pd.Timedelta(minutes=11)
        log = log.assign(order_id=log.index, dropoff_time=dropoff_time, passenger_count=1, **fares)
    if path.suffix == ".parquet":
        log.to_parquet(path)
    else:
        log.to_csv(path, index=False, date_format="%m/%d/%Y %I:%M:%S %p" if "us" in path.name else None)


def _time_reading(path: Path) -> None:
    """Print the CPU seconds to read and snap `path`: with dispatchlab's reader, then with plain pandas."""
    import pandas as pd

    from dispatchlab.inputs.demand.recorded import build_recorded_demand
    from dispatchlab.inputs.demand.trip_log import TripLog
    from dispatchlab.inputs.networks import build_network
    from dispatchlab.inputs.settings import Demand, NetworkSettings

    network = build_network(NetworkSettings(file=DATA / "maps/manhattan.graphml", speed_kph=18), [])
    demand = Demand(file=path)
    started_s = time.process_time()
    build_recorded_demand(TripLog.read(path, demand), demand, network, 250)
    finished_s = time.process_time()
    log = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    for column in log.filter(like="_time"):
        pd.to_datetime(log[column], format="%m/%d/%Y %I:%M:%S %p" if "us" in path.name else None)
    for end in ("pickup", "dropoff"):
        network.snap_points(log[f"{end}_lon"].to_numpy(), log[f"{end}_lat"].to_numpy(), 250)
    print(finished_s - started_s, time.process_time() - finished_s)


def _call_in_subprocess(function_name: str, *arguments: object) -> list[float]:
    """Return the numbers that this module's `function_name` prints for `arguments` in a new process."""
    program = f"import sys; sys.path[:0] = [{str(Path(__file__).parent)!r}]; import reading; "
    program += f"reading.{function_name}(reading.Path(sys.argv[1]), *map(int, sys.argv[2:]))"
    return list(map(float, measure_command(sys.executable, "-c", program, *arguments).output.split()))


def measure_million_rows(_: argparse.Namespace) -> Iterator[Row]:
    """Compare the time to read a million requests with the time to simulate them."""
    with temporary_directory() as directory:
        _call_in_subprocess("_write_log", log := directory / "log.csv", MILLION)
        run = run_scenario(DAY, "--no-report", *make_set_options(f"rides.demand.file={log}"))
        simulation_s = run.metrics["simulation_cpu_s"]
        read_s = _call_in_subprocess("_time_reading", log)[0]
    yield Row("Simulate 1,000,000 requests", f"{simulation_s:.1f} CPU s")
    yield Row("Read and snap them from CSV", f"{read_s:.1f} CPU s, {read_s / simulation_s:.0%} of that")


def measure_formats(_: argparse.Namespace) -> Iterator[Row]:
    """Time reading a million rows in each format, relative to plain pandas."""
    for name in ("log.csv", "log.csv.gz", "log.parquet", "wide.csv", "us.csv"):
        with temporary_directory() as directory:
            _call_in_subprocess("_write_log", directory / name, MILLION)
            read_s, pandas_s = _call_in_subprocess("_time_reading", directory / name)
        yield Row(f"1,000,000 rows of {name}", f"{read_s:.1f} CPU s, {read_s / pandas_s:.2f} of plain pandas")


if __name__ == "__main__":
    run_cases(
        {"million": measure_million_rows, "forms": measure_formats},
        argparse.ArgumentParser(description=__doc__),
    )
