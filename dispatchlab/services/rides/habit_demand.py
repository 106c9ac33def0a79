"""Ride demand drawn from the daily itineraries of a synthetic population."""

import math
from dataclasses import dataclass

import numpy as np

from dispatchlab.inputs.demand.generated import draw_party_sizes
from dispatchlab.inputs.demand.recorded import sample_poisson
from dispatchlab.inputs.settings import MAX_JOBS
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import RideDetails, Trips
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.services.rides.itineraries import MAX_DAILY_JOURNEYS, DailyJourneys, People
from dispatchlab.services.rides.settings import RideDemand
from dispatchlab.sim.random_streams import RandomStreams

_CandidateJourneys = tuple[DailyJourneys, Array, Array]  # With their ids and scores. Low scores become rides.


@dataclass(frozen=True, eq=False)
class HabitDemand:
    """The demand source for `span`. `appeal` holds the location weights of each kind of place."""

    span: Span
    attraction_weights: dict[str, Array]

    def draw(self, settings: RideDemand, network: Network, streams: RandomStreams) -> Trips:
        """Draw the trips of `settings` on `network` from `streams`, with a lead-in.

        The window has `requests` times `scale` trips or, in a replication, a Poisson count with that mean.
        """
        trips, threshold = self._draw_window_candidates(settings, network, streams)
        window = self.span.window
        return self._select_rides(trips, threshold, window.lead_in_start_s, window.end_s, settings, streams)

    def history(self, settings: RideDemand, network: Network, seed: int, days: int) -> Trips:
        """Return the rides of `days` whole days before the first, at the ride threshold of `seed`."""
        streams = RandomStreams(seed, -(2**20))
        threshold = self._draw_window_candidates(settings, network, RandomStreams(seed))[1]
        people = self._create_people(settings, network, streams, days)
        daily_trips = (
            self._select_rides(
                self._draw_candidates(people, range(day, day + 1), streams),
                threshold,
                -math.inf,
                0,
                settings,
                streams,
            )
            for day in range(-days, 0)
        )
        return Trips.concatenate(daily_trips)

    def _create_people(
        self, settings: RideDemand, network: Network, streams: RandomStreams, days: int
    ) -> People:
        assert settings.generate is not None and settings.generate.people is not None
        if (count := settings.generate.people) * days > MAX_JOBS:
            raise InputError(
                f"{settings.KEY}.generate.people is {count:,}, for {days} days, and the limit is "
                f"{MAX_JOBS:,} days of one person. Lower it, the window or predictors.history_days."
            )
        return People(count, self.attraction_weights, network, RandomStreams(streams.seed))

    def _draw_candidates(self, people: People, days: range, streams: RandomStreams) -> _CandidateJourneys:
        ids = []
        parts = []
        for day in days:
            parts.append(
                day_journeys := people.draw_journeys(day, (self.span.midnight.day_of_week + day) % 7, streams)
            )
            ids.append((day * people.count + day_journeys.person) * MAX_DAILY_JOURNEYS + day_journeys.step)
        journeys = DailyJourneys(*map(np.concatenate, zip(*parts, strict=True)))
        all_ids = np.concatenate(ids)
        return (
            journeys,
            all_ids,
            streams.uniform("by ride", all_ids.view(np.uint64)) / journeys.ride_propensity,
        )

    def _draw_window_candidates(
        self, settings: RideDemand, network: Network, streams: RandomStreams
    ) -> tuple[_CandidateJourneys, float]:
        """Return the journeys around the window, and the score below which a journey is a ride."""
        assert settings.generate is not None
        window = self.span.window
        requested_count = settings.generate.requests * settings.scale
        days = range(min(-1, math.floor(window.lead_in_start_s / DAY_S)), math.ceil(window.end_s / DAY_S))
        journeys, ids, scores = self._draw_candidates(
            self._create_people(settings, network, streams, len(days)), days, streams
        )
        # Itineraries are in clock time.
        journeys = journeys._replace(time_s=self.span.to_elapsed_s(journeys.time_s))
        window_scores = np.sort(
            scores[(journeys.time_s >= window.start_s) & (journeys.time_s < window.end_s)]
        )
        if requested_count > 0.9 * len(window_scores):
            raise InputError(
                f"{settings.KEY}.generate.people is {settings.generate.people:,}, who make only "
                f"{len(window_scores):,} journeys in the window, by any means. "
                f"Raise it, or ask for fewer than {requested_count:,.0f} requests."
            )
        count = (
            round(requested_count)
            if streams.replication is None
            else sample_poisson(streams.uniform("requests", 0), requested_count)[0]
        )
        return (journeys, ids, scores), float(
            np.append(window_scores, np.inf)[min(count, len(window_scores))]
        )

    def _select_rides(
        self,
        candidates: _CandidateJourneys,
        threshold: float,
        start_s: float,
        end_s: float,
        settings: RideDemand,
        streams: RandomStreams,
    ) -> Trips:
        journeys, ids, scores = candidates
        is_ride = (scores < threshold) & (journeys.time_s >= start_s) & (journeys.time_s < end_s)
        person, _, origin, destination, time_s, _ = (column[is_ride] for column in journeys)
        keys = ids[is_ride].view(np.uint64)
        sizes = draw_party_sizes(settings, keys, streams)
        return Trips(
            ids[is_ride],
            keys,
            origin,
            destination,
            sizes,
            time_s,
            time_s,
            details=RideDetails(person.astype(str)),
        )
