"""Load a scenario's ETA model from a directory, or train it on simulated earlier days."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dispatchlab.inputs.traffic.settings import DEFAULT_WEATHER_SLOWDOWNS
from dispatchlab.predictors.eta.drives import Drives, RecordedDrives, build_links
from dispatchlab.predictors.eta.examples import TrainingExamples
from dispatchlab.predictors.eta.models import MIN_DRIVES, EtaModel, import_learner
from dispatchlab.predictors.eta.serving import REFRESH_S, DriveBuilder, RecentSpeeds
from dispatchlab.predictors.eta.stored_model import StoredEtaModel
from dispatchlab.roads.paths import Routes
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import JOB_LEG, create_leg_records
lazy from dispatchlab.predictors.eta.remapping import match_roads
lazy from dispatchlab.predictors.storage import read_model_of_kind

if TYPE_CHECKING:
    from dispatchlab.scenarios.service_builder import ServiceBuilder

_KEY = "predictors.eta"
_MAX_SNAPSHOTS = 200
_MAX_SNAPSHOT_CELLS = 10_000_000
_MAX_DRIVES = 30_000
_MIN_DURATION_S = 30.0


class _SpeedRecorder:
    """A passive policy that stores the observed recent speeds every `stride` slots, offset by `day`."""

    every = REFRESH_S

    def __init__(self, stride: int, day: int) -> None:
        self._speeds = RecentSpeeds()
        self._stride = stride
        self._day = day
        self.snapshots: dict[int, Array] = {}

    def decide(self, view: View) -> None:
        observations = self._speeds.update_observations(view)
        slot = round(view.now_s / REFRESH_S)
        if (slot + self._day) % self._stride == 0:
            self.snapshots[slot] = observations


def list_categories(builder: ServiceBuilder) -> tuple[Array, Array]:
    """Return the driver ids and weather kinds that a simulated day of `builder` can have."""
    return builder.roster.ids.astype(str), np.array(list(DEFAULT_WEATHER_SLOWDOWNS))


def simulate_drives(builder: ServiceBuilder, days: range) -> RecordedDrives:
    """Return a sample of the drives in the replications `days` of `builder`.

    Each drive has the speeds that had been observed at its departure.
    """
    network = builder.network
    window = builder.span.window
    slot_count = len(days) * (window.end_s - window.lead_in_start_s) / REFRESH_S
    stride = math.ceil(
        max(1, slot_count / min(_MAX_SNAPSHOTS, _MAX_SNAPSHOT_CELLS / len(network.router.edges)))
    )
    routes = []
    departures = []
    durations_s = []
    snapshot_indices = []
    observations: list[Array] = []
    for day in days:
        inputs = builder.build_inputs(day)
        recorder = _SpeedRecorder(stride, day)
        driven_legs = builder.simulate(inputs, [builder.policy_factory(), recorder]).legs
        slot = driven_legs["start_s"] // REFRESH_S
        is_usable = (
            (driven_legs["kind"] == JOB_LEG)
            & (driven_legs["end_s"] - driven_legs["start_s"] >= _MIN_DURATION_S)
            & np.isin(slot, list(recorder.snapshots))
        )
        driven_legs = np.sort(
            np.random.default_rng(0).permutation(driven_legs[is_usable])[: _MAX_DRIVES // len(days)],
            order="start_s",
        )
        legs = create_leg_records(driven_legs, driven_legs["start_s"])
        legs["is_pickup"] = driven_legs["load"] == 0
        drives = DriveBuilder(network, builder.build_eta_context(inputs, *list_categories(builder)))(legs)
        routes += np.split(drives.routes.edges, drives.routes.start[1:-1])[: len(legs)]
        departures.append(drives.departures)
        durations_s.append(
            (driven_legs["end_s"] - driven_legs["start_s"]) / inputs.fleet.slowness[driven_legs["vehicle"]]
        )
        snapshot_indices.append(
            len(observations) + np.searchsorted(list(recorder.snapshots), driven_legs["start_s"] // REFRESH_S)
        )
        observations += recorder.snapshots.values()
    all_drives = Drives(Routes.concatenate(routes), np.concatenate(departures))
    return RecordedDrives(
        all_drives, np.concatenate(durations_s), np.concatenate(snapshot_indices), np.array(observations)
    )


def prepare_eta_model(builder: ServiceBuilder) -> StoredEtaModel | None:
    """Load or train the ETA model that the scenario of `builder` names. Return None if it needs none."""
    choice = builder.scenario.predictors.eta
    streets = builder.network.streets
    if choice in ("table", "oracle"):
        return None
    if streets is None:
        raise InputError(
            f"{_KEY} is {choice}, which learns from roads, and the network has none. "
            "Give a map, or use 'table'."
        )
    if isinstance(choice, Path):
        return _load_eta_model(choice, builder)
    import_learner(choice)
    links = build_links(streets)
    (drivers, weathers) = list_categories(builder)

    def train_model() -> dict[str, Array]:
        recorded = simulate_drives(builder, builder.training_replications)
        if len(recorded.duration_s) < MIN_DRIVES:
            raise InputError(
                f"{_KEY} is {choice!r}, but the earlier days have only {len(recorded.duration_s)} drives. "
                "Raise predictors.training_days or the demand."
            )
        return dict(
            EtaModel.fit(
                choice, TrainingExamples.from_recorded(links, recorded, len(drivers) + 1, len(weathers) + 1)
            ).arrays
        )

    arrays = builder.load_or_train_model("eta", train_model)
    return StoredEtaModel(EtaModel(choice, links, arrays), streets, drivers, weathers)


def _load_eta_model(directory: Path, builder: ServiceBuilder) -> StoredEtaModel:
    manifest, arrays = read_model_of_kind(directory, "eta", _KEY)
    stored = StoredEtaModel.from_arrays(manifest.model, arrays)
    import_learner(manifest.model)
    if not stored.matches_network(builder.network):
        assert builder.network.streets is not None
        stored = stored._replace(mapping=match_roads(builder.network.streets, stored.streets))
        if stored.mapping is None:
            raise InputError(
                f"{_KEY} is {directory}, which was trained on another map, of {len(stored.streets.lon):,} "
                "nodes. Use that map, or train again with this one as --network."
            )
    if manifest.assumes_utc:
        raise InputError(
            f"{_KEY} is {directory}, whose hours are UTC's and not the city's. Train again with --timezone."
        )
    return stored
