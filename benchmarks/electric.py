"""Electric fleets on NREL HIVE's Manhattan day.

python -m benchmarks.electric [CASE]... [--checkout DIR]
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import networkx as nx
import osmnx

import dispatchlab
from benchmarks.measuring import DATA, ROOT, SCENARIOS, Row, measure_command, run_cases, temporary_directory
from dispatchlab.scenarios.scenario_file import ScenarioFile, write_scenario

_DAY = SCENARIOS / "electric-day.yaml"
_POLICIES = "threshold", "forecast"
_TIMING_SCRIPT = (
    "import sys, dispatchlab; "
    "print(min(dispatchlab.run(sys.argv[1]).metrics['simulation_cpu_s'] for _ in range(2)))"
)


def measure_day(_: argparse.Namespace) -> Iterator[Row]:
    """Run the recorded day under each charging policy, with all the plugs and with a tenth."""
    for plug_scale in (1, 0.1):
        for policy in _POLICIES:
            overrides = {"charging.policy": policy, "charging.plug_scale": plug_scale}
            metrics = dispatchlab.run(_DAY, overrides=overrides).metrics["rides"]
            yield Row(
                f"{policy}, plug_scale {plug_scale}: served, final charge, wait for a plug, stranded",
                f"{metrics['served_share']:.1%}, {metrics['final_soc_mean']:.1%}, "
                f"{metrics['charger_wait_mean_s']:.0f} s, {metrics['stranded_vehicles']}",
            )


def measure_policies(_: argparse.Namespace) -> Iterator[Row]:
    """Compare the charging policies on ten paired replications."""
    variants = {policy: {"charging.policy": policy} for policy in _POLICIES}
    for plug_scale in (1, 0.1):
        overrides = {"variants": variants, "charging.plug_scale": plug_scale}
        study = dispatchlab.compare(_DAY, overrides=overrides, workers=1)
        for metric in ("served_share", "wait_within_5min_share", "final_soc_mean"):
            row = study.comparison.set_index("metric").loc[f"rides.{metric}"]
            yield Row(
                f"plug_scale {plug_scale}: {metric} of threshold, and forecast's difference",
                "{baseline_mean:.1%}, {difference:+.1%} ({ci_low:+.1%} to {ci_high:+.1%})".format(**row),
            )


def measure_speed(options: argparse.Namespace) -> Iterator[Row]:
    """Time the day against the checkout's with no batteries. Commit 51f08de needs the map as GraphML."""
    with temporary_directory() as directory:
        graph = json.loads((DATA / "electric/manhattan_network.json").read_bytes())
        osmnx.save_graphml(nx.node_link_graph(graph, edges="links"), directory / "map.graphml")
        overrides = {
            "network.file": str(directory / "map.graphml"),
            "rides.demand.file": str(DATA / "electric/nyc_20k.csv"),
            "rides.fleet": {"file": str(DATA / "electric/nyc_200.csv")},
        }
        values = ScenarioFile.open(_DAY).apply_overrides(overrides).values
        write_scenario(directory / "day.yaml", {key: values[key] for key in values.keys() - {"charging"}})
        runs = (options.checkout, directory / "day.yaml"), (ROOT, _DAY)
        pairs_s = [
            [
                float(
                    measure_command(
                        sys.executable, "-P", "-c", _TIMING_SCRIPT, day, PYTHONPATH=str(root)
                    ).output
                )
                for root, day in runs
            ]
            for _repeat in range(5)
        ]
    before_s, after_s = map(median, zip(*pairs_s, strict=True))
    yield Row(
        "Simulation: no batteries, electric, ratio",
        f"{before_s:.2f} s, {after_s:.2f} s, {after_s / before_s:.2f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--checkout", type=lambda text: Path(text).resolve(), default=ROOT, help="the baseline's directory"
    )
    run_cases({"day": measure_day, "policies": measure_policies, "speed": measure_speed}, parser)
