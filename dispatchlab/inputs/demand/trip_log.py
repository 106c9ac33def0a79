"""A trip log: its parsed rows, their nodes, and the reason for skipping each unusable row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.requirements import add_requirement_columns, read_requirements
from dispatchlab.inputs.demand.slot_counts import Slots, read_slots
from dispatchlab.inputs.demand.time_windows import SLOT_START, read_time_windows
from dispatchlab.inputs.log_kinds import LogKind
from dispatchlab.inputs.settings import Demand
from dispatchlab.io.columns import COORDINATE_COLUMNS, add_zone_and_count_columns, normalize_header
from dispatchlab.io.duplicates import add_duplicate_columns, detect_refunds, find_primary_rows
from dispatchlab.io.node_ids import (
    NODE_COLUMNS,
    check_node_ends,
    find_end_nodes,
    has_node_ends,
    relabel_zones_as_nodes,
)
from dispatchlab.io.outcome_columns import OUTCOME_COLUMNS, add_outcome_columns, resolve_load_columns
from dispatchlab.io.projections import read_degrees
from dispatchlab.io.table_formats import TableSource
from dispatchlab.io.tables import Table, read_table
from dispatchlab.io.timestamps import read_times, to_clock_seconds
from dispatchlab.roads.geometry import is_valid_coordinate
from dispatchlab.roads.ids import compact_ids
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.random_streams import RandomStreams, mix_keys

if TYPE_CHECKING:
    from dispatchlab.inputs.demand.zones import ZoneNodes, Zoning

_ENDS = ("pickup", "dropoff")
_BOOKING_NOTICE_RANGE_S = HOUR_S, 366 * DAY_S  # A shorter interval is a wait, and a longer one a wrong date.

# Why a row is skipped, and the remedy if most rows are.
_REMEDY_BY_SKIP_REASON = {
    "no readable time": "Write times such as 2025-03-14 07:30:00.",
    "no readable coordinates": "Write longitudes and latitudes as decimal degrees.",
    "coordinates of zero": "Remove the rows that have no position.",
    "longitude and latitude swapped": "Swap the columns, or name them in {key}.columns.",
    "coordinates that are not degrees": "If they are projected, set {key}.crs, as in EPSG:2263.",
    "too far from the map": (
        "Check that the map covers the log's area. If it does, raise network.max_snap_m "
        "or {key}.max_skipped_share."
    ),
    "an unknown zone": "Give the zones that the log was recorded with, or name their ids in {key}.zone_id.",
    "a zone off the map": "Check that the map covers the zones. If it does, raise network.max_snap_m.",
    "an unknown node": (
        "Write ids of the map's junctions or of network.points. For zones, give the polygons as {key}.zones."
    ),
    "no readable count": "Write numbers of zero or more.",
    "a stray date": "Correct it, or set {key}.start and {key}.end.",
}
USABLE = -1
MERGED = -2  # Another row represents the same job.
_ZONE_OFF_MAP, OUTLIER_DATE = (
    list(_REMEDY_BY_SKIP_REASON).index(reason) for reason in ("a zone off the map", "a stray date")
)


@dataclass(frozen=True, eq=False)
class TripLog:
    """The parsed rows of a log. `key` is its scenario section, for error messages."""

    table: Table
    times: pd.DataFrame  # requested, ready, pickup and dropoff, and any other recorded events.
    lon: Array  # [pickup or drop-off, row]
    lat: Array
    size: Array
    details: Any
    key: str
    kind: LogKind
    zoning: Zoning | None = None  # If it has zones, from which `lon` and `lat` are sampled.
    slots: Slots | None = None  # If its rows are counts.
    is_merged: Array | np.bool = np.False_  # For each row, whether another row represents its job.
    requirements: Array | None = None

    @classmethod
    def read(cls, source: TableSource, settings: Demand) -> Self:
        """Parse the file or table `source` with the columns, time rules and zones in `settings`."""
        kind = settings.LOG
        known_columns = add_zone_and_count_columns(add_duplicate_columns(add_outcome_columns(kind.columns)))
        known_columns = add_requirement_columns(known_columns, settings)
        # Where the fit has a log of its own, the demand needs no outcomes. Only the demand needs loads.
        optional_columns = (
            *settings.extra_dimensions,
            *(() if settings.fit.file is None else OUTCOME_COLUMNS),
        )
        table = read_table(source, known_columns, settings.KEY, settings.columns, False, optional_columns)
        table = resolve_load_columns(table)
        table.require_rows()
        if settings.zones is None:
            table = relabel_zones_as_nodes(table)
        starts, slots = read_slots(table, settings) or (None, None)
        if starts is None:
            columns = [name for name in known_columns.spellings if name.endswith("_time") and name in table]
            parsed_times = read_times(table, columns, settings, settings.KEY, deadlines=kind.deadlines)
        else:
            parsed_times = pd.DataFrame({"request_time": starts})
        times = _resolve_job_times(table, parsed_times, kind)
        size, details = kind.read_details(table, parsed_times.assign(requested=times["requested"]), settings)
        times["ready"], time_windows = (
            read_time_windows(table, parsed_times, times) if slots is None else (times["ready"], {})
        )
        if kind.get_release_delay_s:
            delay_s = kind.get_release_delay_s(details, time_windows.get(SLOT_START, np.nan))
            times["ready"] += pd.to_timedelta(delay_s, unit="s").as_unit("us")
        if zoning := _read_zoning(table, settings):
            lon = lat = np.empty(0)
        elif has_node_ends(table):
            lon = lat = np.full((2, len(table)), np.nan)  # Until `add_node_positions` has the network.
        else:
            lon, lat = np.stack([read_degrees(table, end, settings.crs) for end in _ENDS], axis=1)
        log = cls(table, times, lon, lat, size, details, settings.KEY, kind, zoning, slots)
        log = replace(log, requirements=read_requirements(table, settings, time_windows))
        if slots is None:  # Repeated rows of a table of counts add up as they are.
            log = log.merge_duplicates(settings.extra_dimensions)
        if zoning:
            lon, lat = zoning.sample_points(log._zone_quantiles)
            return replace(log, lon=lon, lat=lat)
        return log

    def merge_duplicates(self, extra_dimensions: tuple[str, ...] = ()) -> Self:
        """Return the log with `is_merged` set, and with each job's whole size in its primary row.

        Its loads in `extra_dimensions` are combined in the same way.
        """
        time_s = to_clock_seconds(self.times["ready"])
        primary = find_primary_rows(
            self.table,
            time_s,
            self.kind.job_columns,
            eligible=~np.isnan(self.size),
            outcome_column=self.kind.outcome_column,
        )
        is_merged = primary != np.arange(len(primary))
        size = self.size.copy()
        is_refund = detect_refunds(self.table)
        is_item = is_merged & (is_refund == is_refund[primary])
        self.kind.merge_sizes.at(size, primary[is_item], self.size[is_item])
        requirements = self.requirements
        if requirements is not None:
            requirements = requirements.copy()
            for name in self.table.find_columns(extra_dimensions):
                self.kind.merge_sizes.at(requirements[name], primary[is_item], requirements[name][is_item])
        return replace(self, size=size, is_merged=is_merged, requirements=requirements)

    @property
    def has_node_ids(self) -> bool:
        """True if its ends are ids of the network's nodes."""
        return not self.zoning and has_node_ends(self.table)

    def add_node_positions(self, network: Network) -> Self:
        """Return the log with the coordinates in `network` of the nodes that it names, if it names any."""
        if not self.has_node_ids:
            return self
        nodes = find_end_nodes(self.table, network, self.key)
        lon, lat = (np.where(nodes == OFF_MAP, np.nan, axis[nodes]) for axis in (network.lon, network.lat))
        return replace(self, lon=lon, lat=lat)

    @cached_property
    def _zone_quantiles(self) -> Array:
        """The quantile that locates each end in its zone. All pickups at one store share a quantile."""
        keys = [self.compute_keys()] * 2
        if "store_id" in self.table:
            store_keys = pd.util.hash_array(self.table.parse_text("store_id").to_numpy(object))
            keys[0] = np.where(self.table.is_blank("store_id"), keys[0], store_keys)
        return np.array(
            [RandomStreams(0).uniform(end, end_keys) for end, end_keys in zip(_ENDS, keys, strict=True)]
        )

    @cached_property
    def has_position(self) -> Array:
        """True for each row whose ends both have valid coordinates other than (0, 0)."""
        return np.asarray(
            (is_valid_coordinate(self.lon, self.lat) & ((self.lon != 0) | (self.lat != 0))).all(axis=0)
        )

    def get_points(self) -> Array:
        """Return every point where a trip or its copy may start or end, as [longitude or latitude, point]."""
        if self.has_node_ids:
            check_node_ends(self.table, None, self.key)
        if self.zoning:
            return self.zoning.samples[:, :-1].reshape(2, -1)  # The last zone represents unknown ids.
        return np.array([axis[:, self.has_position].ravel() for axis in (self.lon, self.lat)])

    def read_ids(self) -> Array:
        """Return the log's ids, or else the row indices from 0. A blank id becomes its row's number."""
        if "order_id" in self.table and not (is_blank := self.table.is_blank("order_id")).all():
            text = self.table.parse_text("order_id")
            if is_blank.any():
                text = text.mask(text == "", "row " + text.index.astype("str").to_series(index=text.index))
            if text.str.fullmatch(r"0|[1-9][0-9]{0,17}").all():  # As compact_ids would, but far faster.
                return np.asarray(text.astype("int64[pyarrow]"), np.int64)
            return compact_ids(text.to_numpy())
        return np.arange(len(self.table))

    def compute_keys(self) -> Array:
        """Return a random key from each row's content, so that sorting or trimming a file changes no draw."""
        keys = mix_keys(self.times["ready"].dt.tz_localize(None).to_numpy().view(np.uint64), 0)
        if self.zoning:
            location_keys = list(pd.util.hash_array(self.zoning.labels)[self.zoning.ends])
        elif self.has_node_ids:
            location_keys = [
                pd.util.hash_array(self.table.parse_text(name).to_numpy(object)) for name in NODE_COLUMNS
            ]
        else:
            rounded = (np.rint(np.nan_to_num(axis).clip(-360, 360) * 1e5) for axis in (*self.lon, *self.lat))
            location_keys = [axis.astype(np.int64).view(np.uint64) for axis in rounded]
        for location_key in location_keys:
            keys = mix_keys(keys, location_key)
        keys += self.is_merged  # A merged row must not take its primary's key.
        return mix_keys(keys, pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy())

    def locate_ends(self, network: Network, max_snap_m: float) -> tuple[Array, Array]:
        """Return the nodes of `network` within `max_snap_m` of each row's ends, and each row's status.

        A status is USABLE, MERGED or an index into _REMEDY_BY_SKIP_REASON. The index past its end means an
        invalid size.
        """
        if self.has_node_ids:
            nodes = find_end_nodes(self.table, network, self.key)
            masks_by_reason = {"an unknown node": (nodes == OFF_MAP).any(axis=0)}
        else:
            locate = self._sample_zone_ends if self.zoning else self._snap_ends
            nodes, masks_by_reason = locate(network, max_snap_m)
        masks_by_reason = {"no readable time": self.times["ready"].isna().to_numpy(), **masks_by_reason}
        if self.slots:
            masks_by_reason["no readable count"] = np.isnan(self.slots.trips)
        codes = [np.int8(list(_REMEDY_BY_SKIP_REASON).index(reason)) for reason in masks_by_reason]
        conditions = [self.is_merged, *masks_by_reason.values(), np.isnan(self.size)]
        return nodes, np.select(conditions, [MERGED, *codes, len(_REMEDY_BY_SKIP_REASON)], USABLE)

    def _snap_ends(self, network: Network, max_snap_m: float) -> tuple[Array, dict[str, Array]]:
        nodes = np.array(
            [network.snap_points(lon, lat, max_snap_m) for lon, lat in zip(self.lon, self.lat, strict=True)]
        )
        is_off_map = nodes == OFF_MAP
        is_swapped = np.zeros(nodes.shape, bool)
        is_swapped[is_off_map] = (
            network.snap_points(self.lat[is_off_map], self.lon[is_off_map], max_snap_m) != OFF_MAP
        )
        return nodes, {
            "no readable coordinates": np.isnan(self.lon + self.lat).any(axis=0),
            "coordinates of zero": (is_off_map & (self.lon == 0) & (self.lat == 0)).any(axis=0),
            "longitude and latitude swapped": is_swapped.any(axis=0),
            "coordinates that are not degrees": ~is_valid_coordinate(self.lon, self.lat).all(axis=0),
            "too far from the map": is_off_map.any(axis=0),
        }

    def build_zone_nodes(self, network: Network, max_snap_m: float) -> ZoneNodes | None:
        """Return each zone's nodes in `network`, snapped within `max_snap_m`, or None without zones."""
        if not self.zoning:
            return None
        trip_counts = np.nan_to_num(self.slots.trips) if self.slots else 1.0
        return self.zoning.build_zone_nodes(network, max_snap_m, self._zone_quantiles, trip_counts)

    def _sample_zone_ends(self, network: Network, max_snap_m: float) -> tuple[Array, dict[str, Array]]:
        zone_nodes = self.build_zone_nodes(network, max_snap_m)
        assert zone_nodes and self.zoning
        fixed_nodes = {
            end: zone_nodes.sample_uniform(self.zoning.ends[end], self._zone_quantiles[end])
            for end in self.kind.fixed_ends
        }
        nodes = zone_nodes.sample_pairs(self.zoning.ends, RandomStreams(0), self.compute_keys(), fixed_nodes)
        return nodes, {
            "an unknown zone": np.isnan(self.lon).any(axis=0),
            "a zone off the map": (nodes == OFF_MAP).any(axis=0),
        }

    def count_skipped(
        self, row_status: Array, max_share: float, is_considered: Array | bool = True
    ) -> dict[str, int]:
        """Count the skipped rows by reason, from `row_status`, among those where `is_considered` is True.

        Raises:
            InputError: Over `max_share` of those rows, or all, are skipped. It names the most common reason.
        """
        remedies = _REMEDY_BY_SKIP_REASON | dict([self.kind.invalid_size_error])
        is_considered = is_considered & (row_status != MERGED)
        if not is_considered.any():
            return {}
        counts = np.bincount(row_status[is_considered & (row_status != USABLE)], minlength=len(remedies))
        # A zone id is unambiguous, so a zone off the map is a deliberate exclusion and not a data error.
        error_counts = counts * (np.arange(len(counts)) != _ZONE_OFF_MAP)
        if (
            exceeds_limit := error_counts.sum() > max_share * is_considered.sum()
        ) or counts.sum() == is_considered.sum():
            reason_index = (error_counts if exceeds_limit else counts).argmax()
            reason = list(remedies)[reason_index]
            row = int((is_considered & (row_status == reason_index)).argmax())
            raise InputError(
                f"{self.table.source_name}: {counts.sum():,} of {is_considered.sum():,} rows cannot be used. "
                f"The most common cause is '{reason}', as in row {self.table.cells.index[row]}: "
                f"{self._format_row(row)}. {remedies[reason].format(key=self.key)}"
            )
        return {reason: int(count) for reason, count in zip(remedies, counts, strict=True) if count}

    def _format_row(self, row: int) -> str:
        return ", ".join(
            f"{header}={self.table.cells[name].iloc[row]}" for name, header in self.table.headers.items()
        )


def _resolve_job_times(table: Table, parsed_times: pd.DataFrame, kind: LogKind) -> pd.DataFrame:
    """Return each row's requested, ready, pickup and drop-off time, and other events, from `parsed_times`.

    A row with no request time uses its pickup time. A ready time after the request is a booking.
    """
    missing_times = parsed_times.iloc[:, 0].where(np.zeros(len(table), bool))
    request, ready, pickup, dropoff = (
        parsed_times.get(f"{name}_time", missing_times) for name in ("request", "ready", "pickup", "dropoff")
    )
    requested = request.fillna(ready).fillna(pickup)
    if "request_time" in table and request.hasnans:
        requested = requested.where(table.is_blank("request_time"), request)
    if "ready_time" not in table and normalize_header(table.headers.get("request_time")).startswith("book"):
        # A booking system's export has no requested pickup time, so the recorded one is used instead.
        notice_s = (pickup - requested).dt.total_seconds()
        ready = pickup.where(notice_s.between(*_BOOKING_NOTICE_RANGE_S, inclusive="right"))
    ready = ready.where(ready > requested, requested) if kind.accepts_bookings else requested
    times = {"requested": requested, "ready": ready, "pickup": pickup, "dropoff": dropoff}
    if "at_customer_time" in parsed_times:  # A drop-off begins on arrival, and the hand-over follows.
        times["dropoff"] = parsed_times["at_customer_time"].fillna(dropoff)
        times["handed_over"] = dropoff.where(parsed_times["at_customer_time"].notna())
    events = {"assigned": "assigned_time", "arrived": "at_store_time"}
    return pd.DataFrame(
        times | {name: parsed_times[column] for name, column in events.items() if column in table}
    )


def _read_zoning(table: Table, settings: Demand) -> Zoning | None:
    has_zones = table.has_columns(["pickup_zone", "dropoff_zone"])
    if has_zones and settings.zones is not None:
        from dispatchlab.inputs.demand.zones import Zoning

        return Zoning.read(table, settings)
    if has_node_ends(table):
        return None
    missing_columns = [column for column in COORDINATE_COLUMNS if column not in table]
    if missing_columns:
        raise InputError(
            f"{table.source_name}: no column for {missing_columns[0]!r}. Give both ends as coordinates, "
            f"zones or nodes, and name other headers in {settings.KEY}.columns."
        )
    return None
