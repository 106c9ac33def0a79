"""A table of deliveries, read for training or for prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from dispatchlab.io.columns import COORDINATE_COLUMNS, ORDER_LOG, ColumnSchema, join_words
from dispatchlab.io.outcome_columns import OUTCOME_SPELLINGS
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.tables import FALSE_STRINGS, TRUE_STRINGS, Table
from dispatchlab.io.timestamps import MONDAY, UNDATED, compute_seconds_since, read_times, to_clock_seconds
from dispatchlab.io.usable_rows import find_usable_rows, read_coordinates, read_predictor_table
from dispatchlab.predictors.delivery_features import Deliveries, Timeline
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S

EVENT_COLUMNS = {
    "requested_s": "request_time",
    "assigned_s": "assigned_time",
    "at_store_s": "at_store_time",
    "ready_s": "ready_time",
    "pickup_s": "pickup_time",
    "at_customer_s": "at_customer_time",
    "dropoff_s": "dropoff_time",
}
# A row's reference time, in order of preference. An outcome is used only if no earlier stage can be timed.
_TIME_COLUMNS = ("request_time", "assigned_time", "at_store_time", "pickup_time")
_COURIER = ("courier", "driver", "rider")
ID_COLUMNS = {
    "courier": "driver_id",
    "vehicle_type": "vehicle_type",
    "customer": "user_id",
    "store": "store_id",
}
_BOOLEAN_VALUES = dict.fromkeys(TRUE_STRINGS, 1.0) | dict.fromkeys(FALSE_STRINGS, 0.0)


_LON = ("lon", "lng", "longitude")
_LAT = ("lat", "latitude")
# In addition to the spellings of ORDER_LOG.
_SPELLINGS = {
    "date": (),
    "request_time": (),
    "assigned_time": OUTCOME_SPELLINGS["assigned_time"],
    "at_store_time": OUTCOME_SPELLINGS["at_store_time"],
    "ready_time": (),
    "pickup_time": (),
    "at_customer_time": OUTCOME_SPELLINGS["at_customer_time"],
    "dropoff_time": (),
    "pickup_lon": (),
    "pickup_lat": (),
    "dropoff_lon": (),
    "dropoff_lat": (),
    "driver_id": join_words((*_COURIER, "vehicle"), ("id", "")),
    "user_id": (),
    "store_id": (),
    "vehicle_type": (),
    "driver_lon": join_words(_COURIER, _LON),
    "driver_lat": join_words(_COURIER, _LAT),
    "store_load": ("openorders",),
    "temperature": ("temp", "temperaturec"),
    "rain": ("rainmm", "precipitation", "precipitationmm"),
}
_COLUMNS = ColumnSchema(
    {column: (*ORDER_LOG.spellings.get(column, ()), *extra) for column, extra in _SPELLINGS.items()},
    (_TIME_COLUMNS, *((coordinate,) for coordinate in COORDINATE_COLUMNS)),
)
_OUTCOME_COLUMNS = ("ready_time", "at_customer_time", "dropoff_time")


@dataclass(frozen=True, eq=False)
class DeliveryLog:
    """A table of deliveries, with its features and event times."""

    table: Table
    deliveries: Deliveries
    timeline: Timeline
    clock_s: Array  # Each request's local clock time since MONDAY.

    @classmethod
    def read(
        cls,
        source: Path | pd.DataFrame,
        read_options: ReadOptions,
        training_headers: Mapping[str, str] | None = None,
    ) -> Self:
        """Read `source` according to `read_options`.

        With `training_headers`, which are tried first, it is read for prediction, without outcomes.
        """
        table, key = read_predictor_table(source, _COLUMNS, read_options, training_headers, _OUTCOME_COLUMNS)
        if training_headers is None:
            time_columns = table.find_columns(EVENT_COLUMNS.values())
        else:
            time_columns = table.find_columns(_TIME_COLUMNS[:2]) or table.find_columns(_TIME_COLUMNS)[:1]
        times = read_times(table, time_columns, read_options, key)
        reference_times = times[table.find_columns(_TIME_COLUMNS)[0]]
        reference_times = reference_times.fillna(times.get("assigned_time", reference_times))
        local_times = reference_times.dt.tz_localize(None)
        timeline = Timeline(
            **{
                event: _to_unix_seconds(times[name], reference_times)
                for event, name in EVENT_COLUMNS.items()
                if name in times
            }
        )

        features = {
            name: _parse_numeric_feature(table, name)
            for name in table.find_columns(["store_load", "temperature", "rain"])
        }
        features |= {
            field: table.parse_text(name).to_numpy(object)
            for field, name in ID_COLUMNS.items()
            if name in table
        }
        for end, prefix in (("pickup", "pickup"), ("dropoff", "dropoff"), ("driver", "courier")):
            features[f"{prefix}_lon"], features[f"{prefix}_lat"] = read_coordinates(
                table, end, read_options.crs
            )
        if timeline.assigned_s is not None and timeline.requested_s is not None:
            features["unassigned_s"] = timeline.assigned_s - timeline.requested_s
        deliveries = Deliveries(
            _to_unix_seconds(reference_times, reference_times),
            hour=compute_seconds_since(local_times.dt.normalize(), local_times) / HOUR_S,
            weekday=np.where(_is_undated(reference_times), np.nan, local_times.dt.day_of_week),
            **features,
        )
        return cls(table, deliveries, timeline, compute_seconds_since(MONDAY, local_times))

    def get_coordinates(self) -> Array:
        """Return the coordinates as [pickup or drop-off, longitude or latitude, row]."""
        return np.array([getattr(self.deliveries, name) for name in COORDINATE_COLUMNS]).reshape(2, 2, -1)

    def find_usable_rows(self, extent: Array | None = None) -> tuple[Array, dict[str, int]]:
        """Return the usable row indices and the others' counts by reason. In training, `extent` is None."""
        return find_usable_rows(
            self.table, _TIME_COLUMNS, self.deliveries.requested_s, self.get_coordinates(), extent
        )


def _is_undated(times: pd.Series) -> Array:
    return np.asarray(times.dt.year <= UNDATED.year)


def _to_unix_seconds(times: pd.Series, reference_times: pd.Series) -> Array:
    """Return `times` as Unix time. An undated one is within -1 h to 23 h of `reference_times`."""

    epoch = pd.Timestamp(0, tz=times.dt.tz)
    delay_s = (to_clock_seconds(times) - to_clock_seconds(reference_times) + HOUR_S) % DAY_S - HOUR_S
    return np.where(
        _is_undated(times) | _is_undated(reference_times),
        compute_seconds_since(epoch, reference_times) + delay_s,
        compute_seconds_since(epoch, times),
    )


def _parse_numeric_feature(table: Table, column: str) -> Array:
    values = table.parse_numbers(column)
    boolean_values = table.parse_text(column).str.lower().map(_BOOLEAN_VALUES).to_numpy(float)
    return np.where(np.abs(values) < 1e9, values, boolean_values)
