"""Load a scenario's destination model from a directory, or train it on riders' earlier trips."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.demand.trip_log import TripLog
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.timestamps import compute_seconds_since, is_undated
from dispatchlab.predictors.destination.guesses import Guesses
from dispatchlab.predictors.destination.model import DestinationModel, Journeys
from dispatchlab.predictors.storage import read_model_of_kind
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.scenarios.leakage import check_trained_before, get_midnight_s, is_dated
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.services.rides.app_sessions import Guesser
from dispatchlab.services.rides.habit_demand import HabitDemand
from dispatchlab.sim.local_clock import LocalClock

_KEY = "predictors.destination"
_WEEK_S = 7 * DAY_S


@dataclass(frozen=True, eq=False)
class _OraclePredictor:
    network: Network

    def __call__(self, trips: Trips, opened_s: Array) -> Guesses:
        destinations = trips.destination
        confidence = np.ones(len(opened_s))
        return Guesses(
            self.network.lon[destinations], self.network.lat[destinations], confidence, confidence > 0
        )


@dataclass(frozen=True, eq=False)
class _TrainedPredictor:
    """Predicts from the rider, time and origin of each app session, without the true destination."""

    model: DestinationModel
    network: Network
    midnight_s: float  # The run's first midnight, on the clock of the model's history.
    clock: LocalClock

    def __call__(self, trips: Trips, opened_s: Array) -> Guesses:
        lon = self.network.lon
        lat = self.network.lat
        unknown = np.full(len(opened_s), np.nan)
        time_s = self.midnight_s + self.clock.to_clock_s(opened_s)
        features = trips.details.rider, time_s, lon[trips.origin], lat[trips.origin]
        return self.model.guess(Journeys(*features, unknown, unknown))


def prepare_destination_predictor(builder: ServiceBuilder, earlier_trips: Trips | None) -> Guesser | None:
    """Load or train the destination predictor of `builder`. Return None if it may not train.

    `earlier_trips` has the trips of earlier days, if the demand is generated.
    """
    choice = builder.scenario.predictors.destination
    demand = builder.data.demand
    network = builder.network
    if choice == "oracle":
        return _OraclePredictor(network)
    if not (isinstance(demand, HabitDemand) or (isinstance(demand, RecordedDemand) and demand.rows.details)):
        raise InputError(
            f"{_KEY} is {choice}, but the demand does not say who rides. "
            "Give a log with a user_id column, or set rides.demand.generate.people."
        )
    if isinstance(choice, Path):
        return _load_predictor(choice, builder)
    midnight_week_s = builder.span.midnight.day_of_week * DAY_S

    def train_model() -> dict[str, Array]:
        if earlier_trips is None:
            rider, time_s, *coordinates = _read_trip_history(builder)
        else:
            rider = earlier_trips.details.rider
            time_s = earlier_trips.requested_s
            coordinates = [
                axis[end]
                for end in (earlier_trips.origin, earlier_trips.destination)
                for axis in (network.lon, network.lat)
            ]
        return dict(
            DestinationModel.fit(choice, Journeys(rider, midnight_week_s + time_s, *coordinates)).to_arrays()
        )

    if not builder.may_train:
        if earlier_trips is None:
            _read_trip_history(builder)  # Raises InputError if there is nothing to train on.
        return None
    arrays = builder.load_or_train_model("destination", train_model)
    return _TrainedPredictor(
        DestinationModel.from_arrays(arrays), network, midnight_week_s, builder.span.clock
    )


def _load_predictor(directory: Path, builder: ServiceBuilder) -> Guesser:
    """Return the model in `directory`, unless it was trained on the trips of `builder` or on later ones."""
    model = DestinationModel.from_arrays(read_model_of_kind(directory, "destination", _KEY)[1])
    last_training_s = float(model.ranker.history.last_day.max()) * DAY_S
    midnight_s = get_midnight_s(builder.span)
    if isinstance(builder.data.demand, RecordedDemand):
        check_trained_before(builder.data.demand, last_training_s, f"{_KEY} is {directory}")
    if not (builder.span.is_dated and is_dated(last_training_s)):
        # The days since a rider's last trip are a feature, so the run falls in the week after the history.
        midnight_s += math.ceil((last_training_s - midnight_s) / _WEEK_S) * _WEEK_S
    return _TrainedPredictor(model, builder.network, midnight_s, builder.span.clock)


def _read_trip_history(builder: ServiceBuilder) -> list[Array]:
    """Return the rider, time and coordinates of each `demand.history` trip before the run of `builder`."""
    settings = builder.scenario.section.demand
    midnight = builder.span.midnight.tz_localize(None)
    parts = []
    for source in settings.history:
        log = TripLog.read(source, settings)
        is_replayed = source is settings.file or str(source) == str(settings.file)
        if log.details and not (is_replayed and is_undated(log.times["requested"])):
            times: pd.Series = log.times["requested"].dt.tz_localize(None)
            time_s = compute_seconds_since(midnight, times)
            is_usable = log.has_position & ~log.is_merged & (time_s < 0) & (log.details.rider != "")
            coordinates = log.lon[0], log.lat[0], log.lon[1], log.lat[1]
            parts.append([column[is_usable] for column in (log.details.rider, time_s, *coordinates)])
    if not any(len(part[0]) for part in parts):
        raise InputError(
            f"{_KEY} is {builder.scenario.predictors.destination}, which learns from riders' earlier trips. "
            f"Give logs from before {midnight.date()} with a user_id column as rides.demand.history, "
            "or give a model directory."
        )
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
