"""`init` targets the on-time share, and a run's summary shows it beside the served share."""

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import dispatchlab
from dispatchlab.reports.findings import run as findings


@pytest.mark.parametrize("service", ["rides", "meals", "freight"])
def test_init_targets_the_on_time_share_and_the_summary_shows_it(service, tmp_path):
    log = pd.DataFrame({"request_time": pd.date_range("2025-03-14 08:00", periods=12, freq="7min")})
    log = log.assign(pickup_lon=10.0, pickup_lat=45.0, dropoff_lon=10.01 + np.arange(12) / 1000)
    log.assign(dropoff_lat=45.0, weight_t=5).to_csv(tmp_path / "log.csv", index=False)
    scenario_path = tmp_path / "scenario.yaml"
    dispatchlab.init(tmp_path / "log.csv", service=service, out=scenario_path)

    (target,) = YAML(typ="safe").load(scenario_path.read_text())["study"]["targets"]
    assert target.startswith(f"{service}.on_time_share >= ")
    run = dispatchlab.run(scenario_path)
    assert [label for label, _ in findings.build_summary(run)[0].rows[:2]] == ["Served", "On time"]
    assert findings.format_headline(run).endswith(
        f"{run.metrics[service]['on_time_share']:.1%} were on time."
    )
