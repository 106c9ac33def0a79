"""Logs of other days, on which the demand forecast is trained."""

import numpy as np

from dispatchlab.inputs.demand.trip_log import MERGED, USABLE, TripLog
from dispatchlab.inputs.settings import Demand
from dispatchlab.inputs.time_span import Span
from dispatchlab.io.row_counts import RowCounts
from dispatchlab.io.timestamps import UNDATED, compute_seconds_since
from dispatchlab.predictors.demand import DemandHistory
from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import repeat_rows
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.random_streams import RandomStreams, mix_keys


def read_history(
    settings: Demand, span: Span, network: Network, max_snap_m: float
) -> tuple[DemandHistory | None, tuple[RowCounts, ...]]:
    """Return the requests in `settings.history`, or None if it is empty, and each log's row counts.

    Rows on the days of `span` would leak future demand, and count as outside the window. A row with an end
    over `max_snap_m` from `network` is skipped.
    """
    first_day = span.get_date(0)
    last_day = span.get_date(max(span.window.start_s, span.window.end_s - 1))
    clock_s = []
    ends = []
    row_counts = []
    for source in settings.history:
        log = TripLog.read(source, settings)
        nodes, row_status = log.locate_ends(network, max_snap_m)
        skipped = log.count_skipped(row_status, settings.max_skipped_share)
        ready = log.times["ready"].dt.tz_localize(None)
        day = ready.dt.normalize()
        # Without dates, every log except the replayed one is assumed to be from another day.
        is_replayed = source is settings.file or str(source) == str(settings.file)
        is_other_day = ~day.between(first_day, last_day) | (first_day == UNDATED and not is_replayed)
        rows = np.flatnonzero((row_status == USABLE) & is_other_day.to_numpy())
        if not len(rows):
            raise InputError(
                f"{settings.KEY}.history: {log.table.source_name} covers only the days being simulated. "
                "Give other days' logs."
            )
        same_day_count = int((row_status == USABLE).sum()) - len(rows)
        row_counts.append(RowCounts(len(rows), int((row_status == MERGED).sum()), same_day_count, skipped))
        offset_s = np.zeros(1)
        if log.slots:
            keys = log.compute_keys()[rows]
            slots, copy_index = repeat_rows(
                np.ceil(log.slots.trips[rows] - RandomStreams(0).uniform("copies", keys))
            )
            rows = rows[slots]
            offset_s = log.slots.length_s[rows] * RandomStreams(0).uniform(
                "time", mix_keys(keys[slots], copy_index)
            )
        clock_s.append(compute_seconds_since(day, ready)[rows] + offset_s)
        ends.append(nodes[:, rows])
    history = (
        DemandHistory.from_requests(np.concatenate(clock_s), *np.concatenate(ends, axis=1)) if ends else None
    )
    return history, tuple(row_counts)
