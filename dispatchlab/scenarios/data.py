"""The data read from a scenario's map and logs, and the steps of reading it that differ by service."""

from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

from dispatchlab.inputs.demand.generated import build_generated_demand
from dispatchlab.inputs.demand.recorded import RecordedDemand, build_recorded_demand
from dispatchlab.inputs.demand.trip_log import TripLog
from dispatchlab.inputs.networks import build_generated_plan
from dispatchlab.inputs.outcomes.fitting import DirectFit, FitSample
from dispatchlab.inputs.outcomes.logged_fleet import LoggedFleet
from dispatchlab.inputs.settings import Demand
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.speeds import Speeds
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.row_counts import RowCounts
from dispatchlab.predictors.demand import DemandHistory
from dispatchlab.roads.city import District
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.scenarios.schema import Scenario
from dispatchlab.sim.random_streams import RandomStreams


class DemandSource(Protocol):
    """A frozen dataclass from which the trips of each replication are drawn."""

    @property
    def span(self) -> Span: ...

    def draw(self, settings: Any, network: Network, streams: RandomStreams) -> Trips:
        """Return the trips under the demand `settings` on `network`, drawn from `streams`."""


class ScenarioData(NamedTuple):
    """One service's network, speeds, demand and history, identified by a hash of their sources."""

    fingerprint: str
    speeds: Speeds
    demand: DemandSource
    history: DemandHistory | None = None
    instance: Any = None  # A published instance's rules and `roster`.
    history_row_counts: tuple[RowCounts, ...] = ()  # For each log in `demand.history`.
    fit: DirectFit = DirectFit()
    logged_fleet: LoggedFleet | None = None

    @property
    def network(self) -> Network:
        return self.speeds.network


class DemandReader:
    """Reads the demand of the one service in `scenario`. A service overrides the steps that differ.

    `operation` is the service's section for the operation that made the log. It is not a variant's, so that a
    variant's longer stops are not taken out of the recorded durations.
    """

    OPERATION_KEYS: ClassVar[frozenset[str]]  # The keys of `operation` that a fit reads.
    STOP_KEYS: ClassVar[tuple[str, ...]]  # Those of its times at stops that are within a recorded duration.

    def __init__(self, scenario: Scenario, operation: Any) -> None:
        self.scenario = scenario
        demand = scenario.section.demand
        # As entries of `columns`, the load dimensions are part of the fingerprint of the data.
        columns = {name: name for name in demand.extra_dimensions} | demand.columns
        self.settings: Demand = demand.model_copy(update={"columns": columns})
        self.operation = operation

    def get_stop_lister(self) -> partial[tuple[Array, Array]] | None:
        """Return the `StopLister` of the stops that a network with no map must include, if there are any."""
        return None

    def read_instance(self, fingerprint: str) -> ScenarioData:
        """Return the data of the scenario's published instance, labelled with `fingerprint`."""
        raise NotImplementedError

    def generate_demand(self, span: Span, network: Network) -> DemandSource:
        """Return generated demand for `span` on `network`."""
        generator = self.settings.generate
        plan = build_generated_plan(self.scenario.network)
        districts = [District(**dict(district)) for district in generator.districts] if generator else []
        return build_generated_demand(
            self.settings, span, network, districts or (plan.list_districts() if plan else [])
        )

    def load_demand(
        self, log: TripLog, settings: Demand, network: Network, visible_keys: Array | None = None
    ) -> RecordedDemand:
        """Return the demand in `log` under `settings`, on `network`. See `build_recorded_demand`."""
        return build_recorded_demand(log, settings, network, self.scenario.network.max_snap_m, visible_keys)

    def fit_stages(self, sample: FitSample, fit: DirectFit) -> None:
        """Add to `fit` the service's own settings that the outcomes in `sample` give."""
        raise NotImplementedError

    def compute_stop_times_s(self, sample: FitSample, operation: Any) -> Array | float:
        """Return the part of each pickup-to-drop-off time in `sample` that was not driving in `operation`."""
        raise NotImplementedError
