"""Run the manual's commands as they are written."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import dispatchlab
from dispatchlab.cli import app
from tests.support import simulation_factory
from tests.support.city_scenario import build_city_scenario

ROOT = Path(__file__).parents[2]


def read_code_blocks(page, language):
    """Return the code blocks in `language` on the manual's `page`."""
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"))


def run_page_commands(page):
    """Run the commands on `page` and return their outputs. Studies use this process, which is warm."""
    outputs = []
    for line in "".join(read_code_blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line)
        result = CliRunner().invoke(
            app,
            arguments
            + ["--workers", "1"] * (arguments[0] in ("compare", "capacity", "backtest", "calibrate")),
        )
        assert (program, result.exit_code) == ("dispatchlab", 0), result.output
        outputs.append(" ".join(result.output.split()))
    return outputs


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_tutorial_commands_run():
    nodes = [
        f'<node id="{node + 1}" lon="{10 + node % 5 / 300}" lat="{20 + node // 5 / 300}"/>'
        for node in range(25)
    ]
    grid = np.arange(1, 26).reshape(5, 5)
    ways = [
        f'<way id="{index + 1}">'
        + "".join(f'<nd ref="{node}"/>' for node in line)
        + '<tag k="highway" v="residential"/></way>'
        for index, line in enumerate([*grid, *grid.T])
    ]
    Path("city.osm").write_text(f'<?xml version="1.0"?><osm version="0.6">{"".join(nodes + ways)}</osm>')
    random = np.random.default_rng(0)
    ends = random.uniform(0, 4 / 300, (100, 4)) + np.array([10, 20, 10, 20])
    log = pd.DataFrame(ends, columns=["From Lon", "From Lat", "To Lon", "To Lat"])
    request_s = random.integers(8 * 3600, 9 * 3600, 100)
    pickup_s = request_s + random.integers(30, 150, 100)
    times_s = {"Request Time": request_s, "Pickup Time": pickup_s, "Drop-off Time": pickup_s + 220}
    times = {header: simulation_factory.to_timestamp(values) for header, values in times_s.items()}
    log.assign(**times).to_csv("trips.csv", index=False)
    outputs = run_page_commands("tutorial.md")
    assert "Rows kept 100" in outputs[1]
    assert 5 < json.loads(Path("results/fleet/capacity.json").read_text())["fleet_size"] < 25
    files = "pooling/report.html", "fleet/report.html", "today/routes.geojson"
    assert all(Path("results", file).is_file() for file in files)


def test_ab_test_guide_commands_run():
    Path("pooling.yaml").write_text(read_code_blocks("ab-tests.md", "yaml")[0])
    outputs = run_page_commands("ab-tests.md")
    assert "pooled (policy pool) is better" in outputs[0]
    assert "switchback" in outputs[2].lower()


def test_example_notebook_runs_and_recovers_hidden_policy(capsys):
    cells = json.loads((ROOT / "examples/fleet_plan.ipynb").read_bytes())["cells"]
    code_cells = [cell for cell in cells if cell["cell_type"] == "code"]
    assert all(cell["outputs"] for cell in code_cells)
    namespace = {}
    exec("\n".join("".join(cell["source"]) for cell in code_cells), namespace)
    assert namespace["calibration"].calibrated["rides"]["policy"]["name"] == "batch"
    assert "pooled (policy pool) is better" in capsys.readouterr().out


def test_predictor_guide_commands_run():
    shutil.copytree(ROOT / "examples", "examples")
    assert read_code_blocks("own-predictor.md", "python") == [Path("examples/padded_eta.py").read_text()]
    assert "“Broken promises” goes from" in run_page_commands("own-predictor.md")[0]


def test_ab_test_guide_names_every_built_in_comparison():
    text = (ROOT / "docs/ab-tests.md").read_text(encoding="utf-8")
    for file in (ROOT / "dispatchlab/scenarios/builtin").glob("*.yaml"):
        assert f"`{file.stem}`" in text or "variants" not in file.read_text()


class Constant:
    """A plug-in for several kinds of predictor, which predicts `answer` seconds."""

    def __init__(self, answer: float = 500.0):
        self.answer = answer

    def travel_s(self, view, legs):
        return np.full(len(legs), self.answer)

    def expected_jobs(self, view, horizon_s):
        return 5.0 * (view.network.node_ids == 9)

    def stage_times(self, view, jobs, promise):
        return dispatchlab.StageTimes(*np.full((4, len(jobs)), self.answer))


def test_run_uses_each_kind_of_plugin_predictor():
    def run_with_plugin(kind, **overrides):
        overrides[f"predictors.plugins.{kind}"] = f"{__name__}:Constant"
        return simulation_factory.run_ride_scenario(
            simulation_factory.build_line_graph(), [(0, 1, 2)], [0], overrides=overrides
        )

    assert run_with_plugin("eta").jobs["quoted_pickup_s"].tolist() == pytest.approx([500])
    assert run_with_plugin("demand", **{"rides.rebalancing": "on"}).legs["destination"].iloc[-1] == 9
    meals = {
        "demand": {"generate": {"requests": 20}},
        "fleet": {"size": 5},
        "customers": {"promise": "predicted"},
    }
    overrides = {"rides": None, "meals": meals, "predictors.plugins.delivery_time": f"{__name__}:Constant"}
    assert dispatchlab.run(build_city_scenario(), overrides=overrides).metrics["meals"][
        "promise_mean_s"
    ] == pytest.approx(500)


def test_invalid_plugin_prediction_raises_policy_error():
    plugin = {"name": f"{__name__}:Constant", "answer": -1}
    with pytest.raises(dispatchlab.PolicyError, match="Predictor Constant"):
        dispatchlab.run(build_city_scenario(), overrides={"predictors.plugins.eta": plugin})
