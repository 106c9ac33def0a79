"""The service area: a polygon that both ends of a request must be within."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import append_fields
lazy import shapely

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.demand.requirements import get_requirement
from dispatchlab.inputs.settings import Demand
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.used_columns import record_used_columns
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
lazy from dispatchlab.inputs.demand.zone_shapes import convert_to_degrees, read_geometry_file

_KEY = "rides.service_area"
_IS_OUTSIDE = "is outside the area"  # A field of `Trips.requirements`.


class ServiceArea:
    """The union of the polygons in `source`, on `network`. `demand` has a CRS for a file that states none."""

    def __init__(self, source: Any, demand: Demand, network: Network) -> None:
        source_name = str(source) if isinstance(source, Path) else _KEY
        frame: Any = read_geometry_file(source, "polygons") if isinstance(source, Path) else source
        polygons = []
        if getattr(frame, "active_geometry_name", None):
            record_used_columns(source, [frame.active_geometry_name])
            if (is_unreadable := frame.geometry.isna().to_numpy()).any():
                raise InputError(
                    f"{source_name}: feature {is_unreadable.argmax() + 1} has no readable geometry. "
                    "Check that its type is Polygon or MultiPolygon, and that its coordinates are numbers."
                )
            if len(geometry := frame.geometry[~frame.geometry.is_empty]):
                polygons = [
                    shape for shape in convert_to_degrees(geometry, demand, source_name) if shape.area
                ]
        if not polygons:
            raise InputError(f"{source_name} has no polygons. Give the outline of the area as a polygon.")
        self._polygon = shapely.union_all(polygons)
        shapely.prepare(self._polygon)
        self._is_node_inside = self._are_inside(network.lon, network.lat)
        if not self._is_node_inside.any():
            raise InputError(
                f"{source_name} contains no part of the map or the demand. "
                "Check that it has longitudes first, and then latitudes."
            )

    def _are_inside(self, lon: Array, lat: Array) -> Array:
        return np.asarray(shapely.intersects_xy(self._polygon, lon, lat))

    def mark_rows(self, demand: RecordedDemand) -> RecordedDemand:
        """Return `demand` with each row marked by its own coordinates, which its copies then inherit.

        Rows that have zones are not marked, since each copy has its own location.
        """
        if demand.zones is not None:
            return demand
        is_outside = 1.0 - self._are_inside(demand.lon, demand.lat).all(axis=0)
        requirements = demand.rows.requirements
        if requirements.dtype.names:
            requirements = append_fields(requirements, _IS_OUTSIDE, is_outside, usemask=False)
        else:
            requirements = is_outside.astype([(_IS_OUTSIDE, "f8")])
        return replace(demand, rows=demand.rows._replace(requirements=requirements))

    def are_outside(self, trips: Trips) -> Array:
        """Return whether each of `trips` has an end outside the area: by its mark, or else by its nodes."""
        if (marks := get_requirement(trips, _IS_OUTSIDE)) is not None:
            return np.asarray(marks > 0)
        return np.asarray(~(self._is_node_inside[trips.origin] & self._is_node_inside[trips.destination]))
