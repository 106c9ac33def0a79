"""Demand from a log: replayed as it is, scaled, or redrawn for a replication."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from scipy.special import ndtri, pdtr

from dispatchlab.inputs.demand.recorded_outcomes import RecordedOutcomes
from dispatchlab.inputs.demand.slot_counts import Slots
from dispatchlab.inputs.demand.trip_log import MERGED, OUTLIER_DATE, USABLE, TripLog
from dispatchlab.inputs.demand.undated_times import assign_days
from dispatchlab.inputs.demand.warm_up import WarmUp, plan_warm_up
from dispatchlab.inputs.log_kinds import read_labels
from dispatchlab.inputs.settings import MAX_JOBS, Demand
from dispatchlab.inputs.time_span import Span, compute_log_span, detect_outlier_dates
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.duplicates import make_ids_unique
from dispatchlab.io.durations import read_durations_s
from dispatchlab.io.rounded_times import detect_rounding_s, spread_requests
from dispatchlab.io.row_counts import RowCounts
from dispatchlab.io.timestamps import compute_seconds_since
from dispatchlab.roads.geometry import offset_coordinates
from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import repeat_rows
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.random_streams import RandomStreams, mix_keys

if TYPE_CHECKING:
    from dispatchlab.inputs.demand.zones import ZoneNodes

_COUNT_COLUMNS = ("trips", "slot_start", "slot_end")
# The time shift of an additional copy of a row, as a multiple of the jitter, at the mean request rate.
_COPY_JITTER_FACTOR = 6


@dataclass(frozen=True, eq=False)
class RecordedDemand:
    """A log's usable rows within the window and its lead-in."""

    span: Span
    rows: Trips
    lon: Array  # [pickup or drop-off, row]
    lat: Array
    pickup_s: Array  # As recorded, or NaN.
    dropoff_s: Array
    skipped: dict[str, int]
    zones: Array | None = None  # [pickup or drop-off, row], if the locations are sampled from zones.
    zone_nodes: ZoneNodes | None = None
    slots: Slots | None = None  # If the rows are counts.
    headers: Mapping[str, str] = field(default_factory=dict)  # The log's, by canonical column name.
    duration_s: Array | None = None  # From pickup to drop-off, or NaN.
    expected_base_s: Array | None = None  # In a log by zone, the base time that each duration implies.
    vehicle_types: Array | None = None  # The log's own label for the vehicle that served each row.
    time_resolution_s: float = 0.0  # The step to which request times were rounded. They are spread over it.
    merged_row_count: int = 0
    outside_row_count: int = 0
    warm_up: WarmUp | None = None  # For the part of the lead-in that precedes the log.
    outcomes: RecordedOutcomes | None = None

    @property
    def has_outcomes(self) -> bool:
        """True if the log shows how requests were served, and not only how long the drives took."""
        if self.outcomes is None or "request_time" not in self.headers or self.time_resolution_s:
            return False
        is_informative = bool(self.outcomes.recorded_events) or not self.outcomes.is_served.all()
        return is_informative and not self.is_scheduled_by_outcome.all()

    @property
    def is_scheduled_by_outcome(self) -> Array:
        """True for each pre-order or booking whose time is its own recorded ready or pickup time."""
        kitchen_s = getattr(self.rows.details, "kitchen_s", None)
        is_from_outcome = "ready_time" not in self.headers if kitchen_s is None else np.isfinite(kitchen_s)
        return np.asarray((self.rows.ready_s > self.rows.requested_s) & is_from_outcome)

    @property
    def recorded_start_s(self) -> float:
        """The time at which the warm-up, if any, ends and the log's own rows start."""
        window = self.span.window
        return window.start_s - self.warm_up.recorded_s if self.warm_up else window.lead_in_start_s

    def draw_copies(self, settings: Demand, streams: RandomStreams) -> tuple[Array, Array]:
        """Return each trip's row index and copy index at `settings.scale`, using `streams`.

        A smaller scale gives a subset of the trips of a larger one.
        """
        mean = settings.scale * self.slots.trips if self.slots else settings.scale
        if np.broadcast_to(mean, len(self.rows.ids)).sum() > MAX_JOBS:
            raise InputError(
                f"{settings.KEY}.scale is {settings.scale:g}, which makes over {MAX_JOBS:,} requests. "
                "Lower it."
            )
        return repeat_rows(_sample_counts(streams.uniform("copies", self.rows.keys), mean, streams))

    def draw(
        self, settings: Demand, network: Network, streams: RandomStreams, first_copy_index: int = 0
    ) -> Trips:
        """Return the rows as trips at `settings.scale`, using `streams`.

        Additional copies, counts and all rows of a replication get random times and nodes of `network`.
        With a `first_copy_index` above 0, every trip is an additional copy.
        """
        pa.default_memory_pool().release_unused()  # Arrow retains the memory of the log's text otherwise.
        row, copy_index = self.draw_copies(settings, streams)
        copy_index += first_copy_index
        trips = self.rows.take(row)
        trips = trips._replace(keys=mix_keys(trips.keys, copy_index))
        jittered = np.flatnonzero(
            (copy_index > 0) | (streams.replication is not None or self.slots is not None)
        )
        if len(jittered):
            self._jitter_ends(trips, jittered, row[jittered], settings, network, streams)
        if self.slots:
            ready_s = trips.ready_s + self.slots.length_s[row] * streams.uniform("time", trips.keys)
            # A trip keeps its id at every scale.
            ids = row + copy_index * len(self.rows.ids)
            window = self.span.window
            trips = trips._replace(ids=ids, requested_s=ready_s, ready_s=ready_s)
            return trips.take(np.flatnonzero((ready_s >= window.lead_in_start_s) & (ready_s < window.end_s)))
        if len(jittered):
            self._jitter_times(trips, jittered, row[jittered], copy_index[jittered] > 0, settings, streams)
        if copy_index.any() and streams.replication is None:
            suffixes = np.array(["", *(f"#{index}" for index in range(1, copy_index.max() + 1))])
            trips = trips._replace(ids=np.strings.add(self.rows.ids.astype(str)[row], suffixes[copy_index]))
        return trips

    def draw_warm_up(self, settings: Demand, network: Network, streams: RandomStreams) -> Trips:
        """Return the requests of `warm_up`, with the ids -1, -2 and so on at every `settings.scale`.

        Each has a random time, and lies near a random row on `network`, as a copy of that row would.
        """
        assert self.warm_up is not None
        mean_count = settings.scale * self.warm_up.mean_count
        if mean_count > MAX_JOBS:
            raise InputError(
                f"{settings.KEY}.lead_in needs {mean_count:,.0f} warm-up requests, and the limit is "
                f"{MAX_JOBS:,}. Shorten it."
            )
        counts = _sample_counts(streams.uniform("warm-up count", 0), mean_count, streams)
        ids = -1 - np.arange(int(counts[0]))
        keys = RandomStreams(0).derive_keys(f"{settings.KEY} warm-up", -ids)
        rows = self.warm_up.source_rows[streams.choice("warm-up row", keys, self.warm_up.source_weights)]
        trips = self.rows.take(rows)
        start_s = self.span.window.lead_in_start_s
        ready_s = start_s + (self.recorded_start_s - start_s) * streams.uniform("time", keys)
        details = trips.details
        for person in {"rider", "customer"} & set(getattr(details, "_fields", ())):
            details = details._replace(**{person: np.full(len(ids), "")})
        requested_s = ready_s - (trips.ready_s - trips.requested_s)
        trips = trips._replace(ids=ids, keys=keys, requested_s=requested_s, ready_s=ready_s, details=details)
        if len(ids):
            self._jitter_ends(trips, np.arange(len(ids)), rows, settings, network, streams)
        return trips

    def _sample_nearby_times_s(self, rows: Array, quantiles: Array, settings: Demand) -> Array:
        """Return for each of `rows` the time of a row with a nearby rank in time, selected by `quantiles`.

        Shifting by rank instead of by seconds preserves the number of trips in each hour.
        """
        window = self.span.window
        order = np.argsort(self.rows.ready_s, kind="stable")
        times_s = self.rows.ready_s[order]
        rank = np.argsort(order)[rows]
        lead_in_count = np.searchsorted(times_s, window.start_s)
        max_rank_shift = len(order) * min(
            1.0, _COPY_JITTER_FACTOR * settings.jitter / max(window.end_s - self.recorded_start_s, 1)
        )
        low = np.where(rank < lead_in_count, 0, lead_in_count)
        high = np.where(rank < lead_in_count, lead_in_count, len(order))
        shifted_rank = _reflect_into_range(rank + 0.5 + max_rank_shift * (2 * quantiles - 1), low, high - low)
        return np.asarray(times_s[np.minimum(shifted_rank.astype(int), high - 1)])

    def _jitter_times(
        self,
        trips: Trips,
        indices: Array,
        rows: Array,
        is_extra: Array,
        settings: Demand,
        streams: RandomStreams,
    ) -> None:
        keys = trips.keys[indices]
        window = self.span.window
        original_s = trips.ready_s[indices]
        # A row stays within its period: the warm-up, the recorded lead-in or the window.
        edges_s = np.array([window.lead_in_start_s, self.recorded_start_s, window.start_s, window.end_s])
        period = np.searchsorted(edges_s[1:-1], original_s, "right")
        low_s = edges_s[period]
        width_s = np.maximum(edges_s[period + 1] - low_s, 1e-9)
        # In a sparse log, a copy a few minutes from its original would still be its best pooling match.
        centre_s = np.where(
            is_extra,
            self._sample_nearby_times_s(rows, streams.uniform("other's time", keys), settings),
            original_s,
        )
        ready_s = _reflect_into_range(
            centre_s + np.rint(settings.jitter * (2 * streams.uniform("jitter", keys) - 1)), low_s, width_s
        )
        trips.requested_s[indices] = np.minimum(ready_s, ready_s - (original_s - trips.requested_s[indices]))
        trips.ready_s[indices] = ready_s

    def _jitter_ends(
        self,
        trips: Trips,
        indices: Array,
        rows: Array,
        settings: Demand,
        network: Network,
        streams: RandomStreams,
    ) -> None:
        """Displace the ends of `trips` at `indices` in place, or resample them within their zones.

        Identical copies would overestimate the benefit of pooling.
        """
        keys = trips.keys[indices]
        ends = (trips.origin, trips.destination)
        fixed_ends = settings.LOG.fixed_ends
        if self.zone_nodes and self.zones is not None:
            fixed_nodes = {end: ends[end][indices] for end in fixed_ends}
            expected_s = None if self.expected_base_s is None else self.expected_base_s[rows]
            sampled_nodes = self.zone_nodes.sample_pairs(
                self.zones[:, rows], streams, keys, fixed_nodes, expected_s
            )
            ends[0][indices], ends[1][indices] = sampled_nodes
            return
        for end, nodes in enumerate(ends):
            if end in fixed_ends:
                continue
            east_m, north_m = (
                settings.jitter_m * streams.normal(f"{axis} {end}", keys) for axis in ("east", "north")
            )
            lon, lat = offset_coordinates(self.lon[end, rows], self.lat[end, rows], east_m, north_m)
            nodes[indices] = network.snap_points(lon.clip(-180, 180), lat.clip(-90, 90))


def _reflect_into_range(values: Array, low: Array, width: Array) -> Array:
    """Reflect `values` into `low` to `low + width`, which preserves a uniform distribution."""
    return np.asarray(low + width - np.abs((values - low) % (2 * width) - width))


def _sample_counts(quantiles: Array, mean: float | Array, streams: RandomStreams) -> Array:
    """Return `mean` rounded at random by `quantiles` or, in a replication of `streams`, Poisson counts."""
    return np.ceil(mean - quantiles) if streams.replication is None else sample_poisson(quantiles, mean)


def sample_poisson(quantiles: Array, mean: float | Array) -> Array:
    """Return the Poisson counts with `mean` at the uniform `quantiles`. They are monotonic in `mean`."""
    if not isinstance(mean, np.ndarray):
        half_width = 10 * np.sqrt(mean) + 20
        counts = np.arange(int(max(0, mean - half_width)), int(mean + half_width))
        return np.asarray(counts[0] + np.searchsorted(pdtr(counts, mean), quantiles))
    # Search upward from the normal quantile minus a margin. That is a lower bound, as the skew is positive.
    counts = np.maximum(mean + np.sqrt(mean) * ndtri(quantiles) - 1, 0).astype(int)
    pending = np.arange(len(quantiles))
    while len(pending := pending[pdtr(counts[pending], mean[pending]) < quantiles[pending]]):
        counts[pending] += 1
    return np.asarray(counts)


def build_recorded_demand(
    log: TripLog, settings: Demand, network: Network, max_snap_m: float, visible_keys: Array | None = None
) -> RecordedDemand:
    """Return the usable rows of `log` that lie in the window of `settings` or in its lead-in.

    A row with an end over `max_snap_m` from `network` is skipped. With `visible_keys`, the outcomes of a row
    with any other key have no effect on its simulation.
    """
    nodes, row_status = log.locate_ends(network, max_snap_m)
    if (row_status != USABLE).all():
        log.count_skipped(row_status, max_share=1)  # Raises InputError with the most common reason.
    times = assign_days(log.times, settings, row_status == USABLE)
    usable_rows = np.flatnonzero(row_status == USABLE)
    row_status[usable_rows[detect_outlier_dates(settings, times["ready"].iloc[usable_rows])]] = OUTLIER_DATE
    is_usable = row_status == USABLE
    resolution_s = _get_time_resolution_s(log, settings, times["requested"][is_usable])
    if resolution_s:
        times = spread_requests(times, log.compute_keys(), resolution_s)
    span = compute_log_span(settings, _select_covered_times(times, log.slots, is_usable))
    requested_s, ready_s, pickup_s, dropoff_s = (
        compute_seconds_since(span.midnight, timestamps) for _, timestamps in times.iloc[:, :4].items()
    )

    last_s = ready_s + log.slots.length_s - 1e-6 if log.slots else ready_s
    is_after_window = ready_s >= (span.window.end_s if settings.end else np.inf)
    in_window = ~is_after_window & ~(last_s < (span.window.start_s if settings.start else -np.inf))
    skipped = _count_skipped(log, row_status, in_window, settings)
    in_lead_in = ~in_window & ~is_after_window & (last_s >= span.window.lead_in_start_s)
    is_kept = is_usable & (in_window | in_lead_in)
    is_merged = (row_status == MERGED) & (in_window | in_lead_in)
    kept_rows = np.flatnonzero(is_kept)
    rows = Trips(
        log.read_ids(),
        log.compute_keys(),
        nodes[0],
        nodes[1],
        log.size,
        requested_s,
        ready_s,
        details=log.details,
    )
    if log.requirements is not None:
        rows = rows._replace(requirements=log.requirements)
    rows = rows.take(kept_rows)
    rows = rows._replace(ids=make_ids_unique(rows.ids, rows.ready_s))
    is_hidden = np.zeros(len(kept_rows), bool) if visible_keys is None else ~np.isin(rows.keys, visible_keys)
    if log.kind.hide_outcomes:
        rows = rows._replace(details=log.kind.hide_outcomes(rows.details, is_hidden))
    outcomes = None if log.slots else RecordedOutcomes.read(log.table, times)
    slots = Slots(*(column[kept_rows] for column in log.slots)) if log.slots else None
    if warm_up := plan_warm_up(settings, span.window, rows, slots, ready_s[is_usable]):
        span = span.with_lead_in(settings.lead_in)
    duration_s = read_durations_s(log.table, dropoff_s - pickup_s, settings.columns)
    demand = RecordedDemand(
        span,
        rows,
        log.lon[:, kept_rows],
        log.lat[:, kept_rows],
        pickup_s[kept_rows],
        dropoff_s[kept_rows],
        skipped,
        zones=log.zoning.ends[:, kept_rows] if log.zoning else None,
        zone_nodes=log.build_zone_nodes(network, max_snap_m),
        slots=slots,
        headers={
            name: header
            for name, header in log.table.headers.items()
            if log.slots or name not in _COUNT_COLUMNS
        },
        duration_s=None if duration_s is None else duration_s[kept_rows],
        vehicle_types=read_labels(log.table, "vehicle_type")[kept_rows]
        if "vehicle_type" in log.table
        else None,
        time_resolution_s=resolution_s,
        warm_up=warm_up,
        outcomes=outcomes and outcomes.take(kept_rows),
        merged_row_count=int(is_merged.sum()),
        outside_row_count=int((~in_window & ~is_kept & ~is_merged).sum()),
    )
    return _match_locations_to_durations(demand, settings, is_hidden)


def _match_locations_to_durations(
    demand: RecordedDemand, settings: Demand, is_hidden: Array
) -> RecordedDemand:
    """Resample the nodes of a `demand` by zone, so that a longer duration favours a longer distance.

    The durations of the rows that `is_hidden` marks are not used.
    """
    if demand.zone_nodes is None or demand.zones is None or demand.duration_s is None or demand.slots:
        return demand
    from dispatchlab.inputs.demand.zones import infer_base_times_s

    rows = demand.rows
    ends = rows.origin, rows.destination
    expected_s = infer_base_times_s(
        demand.zone_nodes.network.get_base_time_s(*ends),
        np.where(is_hidden, np.nan, demand.duration_s),
        rows.ready_s,
    )
    if expected_s is None:
        return demand
    fixed_nodes = {end: ends[end] for end in settings.LOG.fixed_ends}
    origin, destination = demand.zone_nodes.sample_pairs(
        demand.zones, RandomStreams(0), rows.keys, fixed_nodes, expected_s
    )
    return replace(
        demand, rows=rows._replace(origin=origin, destination=destination), expected_base_s=expected_s
    )


def count_rows(demand: object) -> RowCounts:
    """Return the row counts, by outcome, of the log behind `demand`. Generated demand has none."""
    if not isinstance(demand, RecordedDemand):
        return RowCounts()
    return RowCounts(len(demand.rows.ids), demand.merged_row_count, demand.outside_row_count, demand.skipped)


def _get_time_resolution_s(log: TripLog, settings: Demand, request_times: pd.Series) -> float:
    """Return the step to which `request_times` were rounded, or 0.

    It is not inferred for counts, which have slots, or for loads and scheduled rides, whose true times are
    often whole hours.
    """
    if log.slots:
        return 0.0
    if settings.time_resolution is not None:
        return settings.time_resolution
    is_scheduled = log.kind.accepts_bookings and "ready_time" in log.table and "request_time" not in log.table
    return 0.0 if log.kind.notice_s or is_scheduled else detect_rounding_s(request_times)


def _select_covered_times(times: pd.DataFrame, slots: Slots | None, is_usable: Array) -> pd.DataFrame:
    """Return the usable `times`, and the ends of any `slots`, which the run must cover."""
    starts = times.loc[is_usable, ["requested", "ready"]]
    if slots is None:
        return starts
    ends = starts["ready"] + pd.to_timedelta(slots.length_s[is_usable], unit="s").as_unit("us")
    return pd.concat([starts, pd.DataFrame({"requested": starts["ready"], "ready": ends})], ignore_index=True)


def _count_skipped(log: TripLog, row_status: Array, in_window: Array, settings: Demand) -> dict[str, int]:
    ready = log.times["ready"]
    max_share = settings.max_skipped_share
    is_time_missing = ready.isna().to_numpy()
    if not (in_window & ~is_time_missing & (row_status != MERGED)).any():
        raise InputError(
            f"{settings.KEY}: no trip lies between start ({settings.start}) and end ({settings.end}). "
            f"{log.table.source_name} runs from {ready.min()} to {ready.max()}; choose a window inside that."
        )
    if in_window.all():
        return log.count_skipped(row_status, max_share)
    # A row with no time may be inside or outside the window, so its share is relative to the whole log.
    skipped = log.count_skipped(np.where(is_time_missing, row_status, USABLE), max_share)
    return skipped | log.count_skipped(row_status, max_share, in_window & ~is_time_missing)
