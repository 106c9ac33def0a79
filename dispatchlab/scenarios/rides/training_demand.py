"""Training demand for a scenario that replays a log. Resampling that log would leak its demand."""

from dataclasses import dataclass, replace

import numpy as np

from dispatchlab.inputs.demand.generated import build_generated_demand
from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import Trips
from dispatchlab.predictors.demand import DemandHistory
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.services.rides.settings import RideDemand, RideGenerator
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.shifts import clip_intervals

_REQUESTS_PER_VEHICLE_HOUR = 3.5  # Approximately the rate that keeps a vehicle busy.


@dataclass(frozen=True, eq=False)
class _SampledDemand:
    span: Span
    history: DemandHistory

    def draw(self, settings: RideDemand, network: Network, streams: RandomStreams) -> Trips:
        assert settings.generate is not None
        history = self.history
        ids = np.arange(settings.generate.requests)
        rows = _select_rows(history, self.span)
        day, row = np.divmod(rows[(streams.uniform("row", ids) * len(rows)).astype(int)], len(history.origin))
        time_s = self.span.to_elapsed_s(day * DAY_S + history.time_of_day_s[row])
        return Trips(
            ids, ids, history.origin[row], history.destination[row], np.ones(len(ids)), time_s, time_s
        )


def _select_rows(history: DemandHistory, span: Span) -> Array:
    """Return the rows of `history` at the clock times of the lead-in and the window."""
    return history.get_rows(*span.clock.to_clock_s([span.window.lead_in_start_s, span.window.end_s]))


def _get_usable_history(builder: ServiceBuilder) -> DemandHistory | None:
    history = builder.data.history
    return history if history and len(_select_rows(history, builder.span)) else None


def substitute_training_demand(builder: ServiceBuilder) -> ServiceBuilder:
    """Return `builder` with any recorded demand replaced by enough simulated demand to occupy its fleet.

    The demand follows the pattern of its history, or else of a generated day.
    """
    if not isinstance(builder.data.demand, RecordedDemand):
        return builder
    shifts = clip_intervals(builder.roster.shifts, builder.span.window.start_s, builder.span.window.end_s)
    request_count = 1 + int(_REQUESTS_PER_VEHICLE_HOUR * (shifts["end_s"] - shifts["start_s"]).sum() / HOUR_S)
    settings = RideDemand(generate=RideGenerator(requests=request_count, party_sizes={1: 1.0}))
    history = _get_usable_history(builder)
    demand = (
        _SampledDemand(builder.span, history)
        if history
        else build_generated_demand(settings, builder.span, builder.network, [])
    )
    scenario = builder.scenario.replace_section(demand=settings)
    return replace(builder, scenario=scenario, data=builder.data._replace(demand=demand))


def describe_training_demand(builder: ServiceBuilder) -> str:
    """Describe the demand that `substitute_training_demand` gives `builder`."""
    if not isinstance(builder.data.demand, RecordedDemand):
        return "simulated earlier days"
    return (
        "days drawn from the history"
        if _get_usable_history(builder)
        else "generated days, since there is no history"
    )
