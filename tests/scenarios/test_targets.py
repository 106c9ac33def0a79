"""Parsing of study targets."""

import pytest

from dispatchlab.scenarios.study_settings import Study

SHARES = ["rides.served_share", "freight.fill_rate", "meals.utilisation", "freight.load_factor"]


@pytest.mark.parametrize("metric", SHARES)
def test_share_target_accepts_percentage_only_with_percent_sign(metric):
    assert Study(targets=[f"{metric} >= 60%"]).targets[0].bound == pytest.approx(0.6)
    with pytest.raises(ValueError, match="a share runs from 0 to 1"):
        Study(targets=[f"{metric} >= 60"])
