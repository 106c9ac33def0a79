"""A table of riders' trips, read for training or applying the destination predictor."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from dispatchlab.io.columns import COORDINATE_COLUMNS, ORDER_LOG, ColumnSchema
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.tables import Table
from dispatchlab.io.timestamps import MONDAY, read_times, to_clock_seconds
from dispatchlab.io.usable_rows import find_usable_rows, read_coordinates, read_predictor_table
from dispatchlab.predictors.destination.history import Journeys
from dispatchlab.runtime.cache import Array

_TIME_COLUMNS = ("request_time", "pickup_time")  # A row is timed by the first that it has.
_ORIGIN = ("pickup_lon", "pickup_lat")
_DESTINATION = ("dropoff_lon", "dropoff_lat")


def _build_schema(coordinate_columns: tuple[str, ...]) -> ColumnSchema:
    spellings = {name: ORDER_LOG.spellings[name] for name in ("date", *_TIME_COLUMNS, *coordinate_columns)}
    spellings["user_id"] = (*ORDER_LOG.spellings["user_id"], "riderid", "rider")
    return ColumnSchema(
        spellings, (("user_id",), _TIME_COLUMNS, *((column,) for column in coordinate_columns))
    )


@dataclass(frozen=True, eq=False)
class JourneyLog:
    """A table of trips, with each row's rider, time and coordinates."""

    table: Table
    journeys: Journeys

    @classmethod
    def read(
        cls,
        source: Path | pd.DataFrame,
        read_options: ReadOptions,
        training_headers: Mapping[str, str] | None = None,
    ) -> Self:
        """Read `source` according to `read_options`.

        With `training_headers`, which are tried first, it is read for prediction, without destinations.
        """
        schema = _build_schema(COORDINATE_COLUMNS if training_headers is None else _ORIGIN)
        table, key = read_predictor_table(source, schema, read_options, training_headers, _DESTINATION)
        time_columns = table.find_columns(_TIME_COLUMNS)
        times = read_times(table, time_columns, read_options, key)
        time_s = to_clock_seconds(times[time_columns[0]].fillna(times[time_columns[-1]]), MONDAY)
        rider_ids = table.parse_text("user_id").mask(table.is_blank("user_id"), "").to_numpy(object)
        coordinates = (
            *read_coordinates(table, "pickup", read_options.crs),
            *read_coordinates(table, "dropoff", read_options.crs),
        )
        return cls(table, Journeys(rider_ids, time_s, *coordinates))

    def get_coordinates(self) -> Array:
        """Return the coordinates as [pickup and, in training, drop-off, longitude or latitude, row]."""
        coordinates = np.array(self.journeys[2:]).reshape(2, 2, -1)
        return coordinates if _DESTINATION[0] in self.table else coordinates[:1]

    def find_usable_rows(self, extent: Array | None = None) -> tuple[Array, dict[str, int]]:
        """Return the usable row indices and the others' counts by reason. In training, `extent` is None."""
        return find_usable_rows(
            self.table, _TIME_COLUMNS, self.journeys.time_s, self.get_coordinates(), extent
        )
