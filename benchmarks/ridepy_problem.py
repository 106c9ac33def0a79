"""Write a finished run's roads, vehicles, requests and limits as JSON, for ridepy_driver.py.

python -m benchmarks.ridepy_problem RUN_DIRECTORY PROBLEM.json
"""

import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from dispatchlab.roads.building import load_streets
from dispatchlab.scenarios.scenario_file import ScenarioFile


def build_problem(directory: Path) -> dict[str, Any]:
    """Return the problem of the run in `directory`, as JSON values."""
    scenario = ScenarioFile.open(directory / "scenario.yaml").validate()
    streets = load_streets(scenario.network.file)
    jobs, shifts = (pd.read_parquet(directory / f"{name}.parquet") for name in ("jobs", "shifts"))
    jobs["ready_s"] -= jobs["ready_s"].min()
    # RidePy's graph is undirected and has one road between two nodes, so it gets the shortest either way.
    ends = pd.DataFrame({end: streets.node_ids[streets.roads[end]] for end in ("tail", "head")})
    lengths_m = pd.Series(streets.roads["length_m"]).groupby([ends.min(axis=1), ends.max(axis=1)]).min()
    return {
        "nodes": streets.node_ids.tolist(),
        "roads": lengths_m.index.tolist(),
        "lengths_m": lengths_m.tolist(),
        "speed_kph": scenario.network.speed_kph,
        "starts": shifts["start_node"].tolist(),
        "seats": scenario.rides.fleet.capacity,
        "max_wait_s": scenario.rides.riders.max_wait,
        "max_delay_s": scenario.rides.riders.max_delay,
        "requests": jobs.sort_values("ready_s")[["ready_s", "origin", "destination"]].to_dict("records"),
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(build_problem(Path(sys.argv[1]))))
