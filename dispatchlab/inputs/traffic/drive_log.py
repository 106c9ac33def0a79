"""A table of drives, each with two ends, two zones or a GPS trace, and optionally a duration."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.trip_log import MERGED, USABLE, TripLog
from dispatchlab.inputs.log_kinds import RIDES, read_labels
from dispatchlab.inputs.traffic.timed_trips import TimedTrips
from dispatchlab.io.columns import COORDINATE_COLUMNS, DRIVE_LOG, add_zone_and_count_columns, normalize_header
from dispatchlab.io.duplicates import add_duplicate_columns
from dispatchlab.io.durations import read_durations_s
from dispatchlab.io.node_ids import has_node_ends
from dispatchlab.io.projections import read_degrees
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.tables import Table, read_table
from dispatchlab.io.timestamps import compute_seconds_since, is_unix_time, read_times, to_week_seconds
from dispatchlab.io.usable_rows import DUPLICATE
from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import Routes
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
lazy from dispatchlab.inputs.demand.zones import Zoning

UNMATCHED = "a trace that could not be matched to the map"
_OUTCOME_COLUMNS = ("dropoff_time", "duration_s")
_ZONE_COLUMNS = ("pickup_zone", "dropoff_zone")
_ZONE_REMEDIES = {
    "train": "Give the zones' polygons as train.zones",
    "predict": "Use a model that was trained with train.zones",
}
_POLYLINE_INTERVAL_S = 15.0  # In Porto's taxi data, the one format that has a POLYLINE and no duration.


class ZoneSource(NamedTuple):
    """The zones that a log's ids refer to, as `ZoneSettings`."""

    KEY: str
    zones: Any
    zone_id: str | None
    crs: str | None
    is_required: bool = True  # If False, they are used only for a table that has no other ends.


@dataclass(frozen=True, eq=False)
class DriveLog:
    """A log with one row per drive. If the source has a row per GPS fix, that is the drive's first row."""

    trips: TripLog
    duration_s: Array
    traces: list[Array] | None
    assumes_utc: bool

    @property
    def table(self) -> Table:
        """The table of the drives' rows."""
        return self.trips.table

    @classmethod
    def read(
        cls,
        source: Path | pd.DataFrame,
        read_options: ReadOptions,
        key: str,
        requires_durations: bool,
        trained_headers: Mapping[str, str] = {},
        rules_key: str | None = None,
        zone_source: ZoneSource | None = None,
    ) -> Self:
        """Parse the drives in a file or table.

        Args:
            source: The file or table.
            read_options: Its time rules, CRS and column names.
            key: The name of the input in error messages.
            requires_durations: Whether a table without durations is an error.
            trained_headers: The headers of a model's training log, which are tried first.
            rules_key: The scenario section that has the time rules. Without one, Unix time may be UTC.
            zone_source: The zones of a table that has zone ids for its ends.
        """
        renames = {
            column_name: name
            for column_name, name in read_options.columns.items()
            if requires_durations or column_name not in _OUTCOME_COLUMNS
        }
        zone_spellings = {
            name: add_zone_and_count_columns(DRIVE_LOG).spellings[name] for name in _ZONE_COLUMNS
        }
        columns = DRIVE_LOG._replace(spellings={**DRIVE_LOG.spellings, **zone_spellings})
        columns = add_duplicate_columns(columns).prefer_headers(trained_headers)
        table = read_table(source, columns, key, renames, keep_original=not requires_durations)
        table.require_rows()
        departure_column = "pickup_time" if "pickup_time" in table else "request_time"
        if assumes_utc := not (read_options.timezone or rules_key) and is_unix_time(
            table, departure_column, read_options
        ):
            read_options = read_options.model_copy(update={"timezone": "UTC"})
        time_columns = [
            departure_column,
            *["dropoff_time"] * (requires_durations and "dropoff_time" in table),
        ]
        times = read_times(table, time_columns, read_options, rules_key or key)
        departures = times[departure_column]
        duration_s = _read_drive_durations_s(table, times, renames) if requires_durations else None
        traces = None
        zoning = None

        if zone_source and (zone_source.is_required or _has_only_zones(table)):
            zoning = _read_zoning(table, zone_source)
        elif _has_only_zones(table):
            raise InputError(
                f"{table.source_name} has no column for 'pickup_lon', and {table.headers['pickup_zone']} "
                f"looks like a zone. {_ZONE_REMEDIES.get(key, 'Give a log with coordinates')}, or name the "
                f"coordinates in {key}.columns."
            )
        elif "trace" in table:
            traces = [_parse_trace(cell) for cell in table.cells["trace"]]
            if duration_s is None and normalize_header(table.headers["trace"]) == "polyline":
                duration_s = _POLYLINE_INTERVAL_S * (np.array(list(map(len, traces))) - 1)
        elif table.has_columns(["order_id", "lon", "lat"]) and "dropoff_lon" not in table:
            table, departures, duration_s, traces = _group_gps_fixes(table, departures)
        elif not has_node_ends(table) and (
            missing_columns := [column for column in COORDINATE_COLUMNS if column not in table]
        ):
            raise InputError(
                f"{table.source_name}: no column for {missing_columns[0]!r}. "
                "Give each trip's two ends, a 'trace', or "
                f"a row for each GPS fix with order_id, lon and lat. Name other headers in {key}.columns."
            )
        if requires_durations and (duration_s is None or departure_column != "pickup_time"):
            raise InputError(
                f"{table.source_name} does not say how long its trips took. Give a pickup_time, and a "
                f"dropoff_time or a duration_s, or name them in {key}.columns."
            )
        if zoning:
            ends = np.concatenate(zoning.sample_points(np.zeros(zoning.ends.shape)).swapaxes(0, 1))
        elif has_node_ends(table):
            ends = np.full((4, len(table)), np.nan)  # `TripLog.locate_ends` finds the nodes by id.
        elif traces is None:
            ends = np.concatenate(
                [read_degrees(table, end, read_options.crs) for end in ("pickup", "dropoff")]
            )
        else:
            ends = np.array([trace[[0, -1]].ravel() if len(trace) else [np.nan] * 4 for trace in traces]).T
        trips = TripLog(
            table,
            pd.DataFrame({"ready": departures}),
            ends[::2],
            ends[1::2],
            np.ones(len(table)),
            None,
            rules_key or key,
            RIDES,
            zoning,
        )
        if requires_durations:  # A prediction is made for every row.
            trips = trips.merge_duplicates()
        return cls(
            trips, np.full(len(table), np.nan) if duration_s is None else duration_s, traces, assumes_utc
        )

    def locate_trips(
        self, network: Network, max_snap_m: float, max_skipped: float = 0.9
    ) -> tuple[TimedTrips, Array, dict[str, int]]:
        """Return the usable drives on `network`, their row indices, and the skipped rows' counts by reason.

        A drive with an end over `max_snap_m` from a node is skipped. Skipping a share of the rows above
        `max_skipped` is an error.
        """
        nodes, row_status = self.trips.locate_ends(network, max_snap_m)
        skipped = self.trips.count_skipped(row_status, max_skipped)
        rows = np.flatnonzero(row_status == USABLE)
        if merged_count := int((row_status == MERGED).sum()):
            skipped[DUPLICATE] = merged_count
        traced_routes: Routes | None = None
        if self.traces is not None and network.streets is not None:
            from dispatchlab.roads.map_matching import match_traces

            traced_routes = match_traces(network, [self.traces[row] for row in rows])
            matched = np.flatnonzero(traced_routes.sizes)
            if len(matched) < len(rows):
                skipped[UNMATCHED] = len(rows) - len(matched)
            rows = rows[matched]
            traced_routes = traced_routes.take(matched)
        all_trips = TimedTrips(
            self.trips.compute_keys(),
            nodes[0],
            nodes[1],
            to_week_seconds(self.trips.times["ready"]),
            self.duration_s,
        )
        return all_trips.take(rows)._replace(traced_routes=traced_routes), rows, skipped

    def read_labels(self, column: str) -> Array:
        """Return the text in `column`, or empty strings if there is no such column."""
        labels = read_labels(self.table, column)
        return labels if column == "driver_id" else np.asarray(pd.Series(labels).str.casefold(), str)


def _has_only_zones(table: Table) -> bool:
    """Return True if `table` has zone ids, and no other kind of location."""
    has_positions = any(map(table.has_columns, (COORDINATE_COLUMNS, ["trace"], ["lon", "lat"])))
    return table.has_columns(_ZONE_COLUMNS) and not (has_positions or has_node_ends(table))


def _read_zoning(table: Table, source: ZoneSource) -> Zoning:
    if missing_columns := [column for column in _ZONE_COLUMNS if column not in table]:
        raise InputError(
            f"{table.source_name}: no column for {missing_columns[0]!r}. Name it in {source.KEY}.columns, "
            f"or leave out {source.KEY}.zones."
        )
    return Zoning.read(table, source)


def _read_drive_durations_s(
    table: Table, times: pd.DataFrame, column_names: Mapping[str, str]
) -> Array | None:
    if "dropoff_time" not in times:
        return read_durations_s(table, None, column_names)
    duration_s = compute_seconds_since(times.iloc[:, 0], times["dropoff_time"])
    # A clock time long before the pickup's is on the next day.
    duration_s = np.where((duration_s < -DAY_S / 2) & (duration_s > -DAY_S), duration_s + DAY_S, duration_s)
    return read_durations_s(table, duration_s, column_names)


def _parse_trace(cell: Any) -> Array:
    """Parse `cell` as `[[lon, lat], ...]`. Return no points if it is invalid."""
    with suppress(ValueError, TypeError, RecursionError):
        points = np.array(list(json.loads(cell) if isinstance(cell, str) else cell), float)
        if points.ndim == 2 and points.shape[1] == 2:
            return points
    return np.empty((0, 2))


def _group_gps_fixes(table: Table, times: pd.Series) -> tuple[Table, pd.Series, Array, list[Array]]:
    fixes = pd.DataFrame({"trip": pd.factorize(table.parse_text("order_id"))[0], "time": times.array})
    fixes = (
        fixes.assign(lon=table.parse_numbers("lon"), lat=table.parse_numbers("lat"))
        .dropna()
        .sort_values(["trip", "time"])
    )
    if not len(fixes):
        table.reject_cells("lon", True, "Give each GPS fix a time, and decimal degrees.")
    first = fixes.drop_duplicates("trip")
    by_trip = fixes.groupby("trip")["time"]
    traces = np.split(fixes[["lon", "lat"]].to_numpy(), np.cumsum(by_trip.size().to_numpy())[:-1])
    duration_s = (by_trip.max() - by_trip.min()).dt.total_seconds().to_numpy()
    return table.take(first.index), first["time"].reset_index(drop=True), duration_s, traces
