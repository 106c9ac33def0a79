"""Encoding a run for templates/replay.html.

Only each drive's end nodes and times are stored. The page recomputes the route on the same roads at the same
speeds, which keeps a day of a million drives to a few megabytes.
"""

import base64
import gzip
import math
import re
from typing import Any

import numpy as np

from dispatchlab.reports.figures import CHARGING_COLOURS, STATE_COLOURS
from dispatchlab.reports.formatting import TERMINOLOGY
from dispatchlab.reports.replay_columns import ColumnEncoder, Columns, build_vehicle_keys, encode_roads
from dispatchlab.studies.runs import Run

_MAX_ROW_COUNT = 1_600_000  # Of legs and jobs together.
_MAX_VEHICLE_COUNT = 10_000
_LOST_DURATION_S = 600  # How long a job is marked that was never picked up. The log has no time for its end.
_SERIAL_ID = re.compile(r"(?:reserve-)?([0-9]{1,7})")
_STATION_COLUMNS = ["station_id", "node", "plug_count"]


def encode_replay(run: Run) -> dict[str, Any]:
    """Return `run` as named columns in one compressed block, with labels. A very large run is subsampled."""
    shift_keys = build_vehicle_keys(run, run.shifts)
    first_shift_rows = np.flatnonzero(~shift_keys.duplicated())
    vehicle_count = len(first_shift_rows)
    row_count = len(run.legs) + len(run.jobs)
    stride = max(1, math.ceil(row_count / _MAX_ROW_COUNT), math.ceil(vehicle_count / _MAX_VEHICLE_COUNT))
    shift_rows = first_shift_rows[::stride]
    drawing, node_indices = run.map.merge_nodes()
    encoder = ColumnEncoder(run, shift_keys[shift_rows], node_indices)
    columns = encode_roads(drawing) | encoder.encode_shifts() | encoder.encode_legs()
    columns |= encoder.encode_jobs(stride)
    stations = run.stations.reindex(columns=_STATION_COLUMNS).drop_duplicates("station_id")
    if is_electric := len(run.batteries) > 0:
        columns |= encoder.encode_charging(stations)
    labels = [
        _label_vehicle(str(vehicle_id), row, vehicle_count)
        for row, vehicle_id in zip(shift_rows, run.shifts["vehicle_id"].iloc[shift_rows], strict=True)
    ]
    return {
        **_pack_columns(columns),
        "start": float(run.timeline["start_s"].min()),
        "end": float(run.timeline["end_s"].max()),
        "clock": run.clock._asdict(),
        "states": list((STATE_COLOURS | CHARGING_COLOURS if is_electric else STATE_COLOURS).items()),
        "fleets": [_describe_fleet(services) for services in run.about["fleets"].values()],
        "vehicleLabels": labels,
        "hasRowLabels": any(label.startswith("#") for label in labels),
        "vehicleTypes": run.shifts["vehicle_type"].iloc[shift_rows].fillna("").tolist(),
        "stationIds": stations["station_id"].astype(str).tolist(),
        "lostDuration": _LOST_DURATION_S,
        "stride": stride,
    }


def _pack_columns(columns: Columns) -> dict[str, Any]:
    """Return the names and lengths of `columns`, and their values as 32-bit integers or floats."""
    float_names = [name for name, values in columns.items() if values.dtype.kind == "f"]
    # Grouping bytes of equal significance compresses much better.
    planes = b"".join(
        values.astype("<f4" if name in float_names else "<i4").view(np.uint8).reshape(-1, 4).T.tobytes()
        for name, values in columns.items()
    )
    return {
        "columns": [(name, len(values)) for name, values in columns.items()],
        "floatColumns": float_names,
        "data": base64.b64encode(gzip.compress(planes, 4, mtime=0)).decode(),
    }


def _describe_fleet(services: list[str]) -> dict[str, str]:
    """Return the terms for the fleet of `services`, of which the first owns it."""
    terminology = TERMINOLOGY[services[0]]
    return {
        "name": " and ".join(services),
        "vehicle": terminology.vehicle.capitalize(),
        "job": terminology.job if len(services) == 1 else "job",
        "loadUnit": " t" if services[0] == "freight" else "",
    }


def _label_vehicle(vehicle_id: str, shift_row: int, vehicle_count: int) -> str:
    """Return `vehicle_id` if it is a serial number in a run of `vehicle_count`, or else `shift_row`.

    Any other id comes from a roster or a log, where it may be a driver's name, licence or telephone number.
    Serial numbers can exceed `vehicle_count`, which omits vehicles that have no shift in the window.
    """
    match = _SERIAL_ID.fullmatch(vehicle_id)
    return vehicle_id if match and int(match[1]) < 10 * vehicle_count else f"#{shift_row}"
