"""The sources of loads: a benchmark instance, the generator or a user's table."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy.spatial import KDTree

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.demand.trip_log import TripLog
from dispatchlab.inputs.outcomes.fitting import DirectFit, FitSample
from dispatchlab.inputs.settings import Demand
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.speeds import Speeds
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian, is_valid_coordinate
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.scenarios.data import DemandReader, DemandSource, ScenarioData
from dispatchlab.services.freight.fitting import compute_standing_times_s, fit_freight_stages
from dispatchlab.services.freight.generated import create_load_source
from dispatchlab.services.freight.huawei import read_huawei
from dispatchlab.services.freight.settings import Freight, LoadGenerator

# A site within this distance of a connected road is on it, even if a disconnected road is nearer.
_ON_ROAD_RADIUS_M = 150


class FreightReader(DemandReader):
    """Reads or generates the demand of a scenario's `freight` section."""

    OPERATION_KEYS = frozenset({"sites", "drivers"})
    STOP_KEYS = ("sites.setup", "sites.handling_per_tonne")

    def fit_stages(self, sample: FitSample, fit: DirectFit) -> None:
        fit_freight_stages(sample, fit, self.operation)

    def compute_stop_times_s(self, sample: FitSample, operation: Freight) -> Array:
        return compute_standing_times_s(sample, operation)

    def read_instance(self, key: str) -> ScenarioData:
        network, demand, instance = read_huawei(self.scenario.instance.path, self.settings.drain)
        speeds = Speeds(network, "the travel times in the instance's matrix")
        return ScenarioData(key, speeds, demand, instance=instance)

    def generate_demand(self, span: Span, network: Network) -> DemandSource:
        return create_load_source(cast(LoadGenerator, self.settings.generate), span, network)

    def load_demand(
        self, log: TripLog, settings: Demand, network: Network, visible_keys: Array | None = None
    ) -> RecordedDemand:
        if network.streets is not None and len(network.streets.cut_off) and not log.zoning:
            log = _mark_unreachable_loads(log, network, self.scenario.network.max_snap_m)
        return super().load_demand(log, settings, network, visible_keys)


def _mark_unreachable_loads(log: TripLog, network: Network, max_snap_m: float) -> TripLog:
    """Mark the loads of `log` that are within `max_snap_m` of a disconnected road of `network`.

    They are moved to the nearest node, so that they are kept and then rejected.
    """
    assert network.streets is not None
    has_position = is_valid_coordinate(log.lon, log.lat)
    points = convert_to_cartesian(log.lon[has_position], log.lat[has_position])
    nodes = network.snap_points(log.lon[has_position], log.lat[has_position])
    disconnected_m = KDTree(convert_to_cartesian(*network.streets.cut_off.T)).query(points)[0]
    road_m = compute_distance_m(points, network.points[nodes])
    is_disconnected = (disconnected_m <= max_snap_m) & (
        road_m > np.maximum(disconnected_m, _ON_ROAD_RADIUS_M)
    )
    is_unreachable = np.zeros_like(has_position)
    lon = log.lon.copy()
    lat = log.lat.copy()
    is_unreachable[has_position] = is_disconnected
    lon[is_unreachable] = network.lon[nodes[is_disconnected]]
    lat[is_unreachable] = network.lat[nodes[is_disconnected]]
    return replace(
        log, lon=lon, lat=lat, details=log.details._replace(is_unreachable=is_unreachable.any(axis=0))
    )
