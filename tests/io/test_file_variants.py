"""A log gives the same values in every file format."""

import numpy as np
import pandas as pd
import pytest

from dispatchlab.inputs.demand.trip_log import TripLog
from dispatchlab.inputs.settings import Demand
from tests.support.file_variants import FILE_VARIANTS
from tests.support.sample_tables import DAY, make_periodic_log

LOG = make_periodic_log(6, f"{DAY} 11:44:08", "1013s").round({"pickup_lat": 5, "dropoff_lat": 5})
LOG = LOG.assign(
    dropoff_time=LOG["request_time"] + pd.Timedelta("7min"), order_id=list("abcdef"), party_size=2
)


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_log_is_identical_in_every_file_variant(variant, tmp_path):
    name, content, settings = FILE_VARIANTS[variant](LOG)
    (tmp_path / name).write_bytes(content)
    log = TripLog.read(tmp_path / name, Demand(file=tmp_path / name, **settings))
    for event, column in (("requested", "request_time"), ("dropoff", "dropoff_time")):
        assert log.times[event].dt.tz_localize(None).tolist() == LOG[column].tolist()
    np.testing.assert_array_equal(log.lat, LOG[["pickup_lat", "dropoff_lat"]].T)
    assert (log.read_ids().tolist(), log.size.tolist()) == (list("abcdef"), [2] * 6)
