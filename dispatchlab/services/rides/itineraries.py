"""A synthetic population with regular locations, and each person's journeys on a given day.

Each journey starts where the previous one ended. Times are skewed or uniform, and routines depend on the
weekday, so that no predictor's model of a rider is the true one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispatchlab.inputs.demand.generated import sample_cell_nodes
from dispatchlab.roads.geometry import compute_distance_m
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.random_streams import RandomStreams, mix_keys

MAX_DAILY_JOURNEYS = 7  # The most journeys in a day.
_FRIDAY = 4
_SATURDAY = 5


class DailyJourneys(NamedTuple):
    """The journeys of a population, one per array element."""

    person: Array
    step: Array
    origin: Array
    destination: Array
    time_s: Array
    ride_propensity: Array  # The relative tendency to make this journey by ride and not by another mode.


class _RegularLocations(NamedTuple):
    home: Array
    work: Array  # [main or second site, person]
    favourites: Array  # [rank, person]
    bar: Array


@dataclass(frozen=True, eq=False)
class People:
    """A population of `count` on `network`, whose locations are drawn with the weights in `appeal`."""

    count: int
    attraction_weights: dict[str, Array]
    network: Network
    streams: RandomStreams  # With no replication: they are the same people on every day.

    def _draw_attribute(self, name: str) -> Array:
        return self.streams.uniform(name, np.arange(self.count))

    def _draw_locations(
        self, kind: str, purpose: str, keys: Array, streams: RandomStreams, near: Array | None = None
    ) -> Array:
        """Draw a node of `kind` for each of `keys` or, given `near`, the nearer to it of two draws."""
        first, second = (
            sample_cell_nodes(
                streams.choice(each, keys, self.attraction_weights[kind]),
                streams.uniform(f"{each} node", keys),
                self.network,
            )
            for each in (purpose, f"other {purpose}")
        )
        if near is None:
            return first
        distances_m = [
            compute_distance_m(self.network.points[near], self.network.points[each])
            for each in (first, second)
        ]
        return np.where(distances_m[0] <= distances_m[1], first, second)

    @cached_property
    def _regular_locations(self) -> _RegularLocations:
        people = np.arange(self.count)
        streams = self.streams
        home = self._draw_locations("homes", "home", people, streams)
        work = [
            self._draw_locations(kind, f"work {kind}", people, streams) for kind in ("offices", "anywhere")
        ]
        work[0] = np.where(
            self._draw_attribute("takes the train") < 0.1,
            self._draw_locations("station", "station", people, streams),
            work[0],
        )
        favourites = [
            self._draw_locations("anywhere", f"favourite {rank}", people, streams, home) for rank in range(3)
        ]
        return _RegularLocations(
            home,
            np.array(work),
            np.array(favourites),
            self._draw_locations("nightlife", "bar", people, streams),
        )

    def draw_journeys(self, day: int, weekday: int, streams: RandomStreams) -> DailyJourneys:
        """Draw the journeys of `day`, a `weekday`, from `streams`. Times count from the start of day 0."""
        people = np.arange(self.count)
        regular_locations = self._regular_locations
        draw_attribute = self._draw_attribute
        keys = mix_keys(people, day % 2**32)
        home = regular_locations.home

        def draw_uniform(purpose: str) -> Array:
            return streams.uniform(purpose, keys)

        def draw_outing(purpose: str, one_off_share: float) -> Array:
            favourite = regular_locations.favourites[
                streams.choice(f"{purpose} haunt", keys, (6, 3, 1)), people
            ]
            return np.where(
                draw_uniform(f"{purpose} is new") < one_off_share,
                self._draw_locations("anywhere", purpose, keys, streams, home),
                favourite,
            )

        is_workday = draw_attribute(f"works on day {weekday}") < (0.9 if weekday < _SATURDAY else 0.12)
        works = (draw_attribute("has work") < 0.72) & is_workday & (draw_uniform("day off") > 0.06)
        at_second_site = (draw_attribute("has two sites") < 0.2) & (
            draw_attribute(f"site on day {weekday}") < 0.4
        )
        daytime = np.where(
            works, regular_locations.work[at_second_site.astype(int), people], draw_outing("errand", 0.45)
        )
        daytime = np.where(works | (draw_uniform("goes out") < 0.7), daytime, home)
        late_shift = (draw_attribute("works shifts") < 0.15) & (draw_uniform("late shift") < 0.5)
        commute_h = (
            6.3
            + 1.5 * (draw_attribute("rises") + draw_attribute("dawdles"))
            + 5.5 * late_shift
            + 0.25 * streams.exponential("late", keys)
        )
        leaves_h = np.where(works, commute_h, 9 + 7 * draw_uniform("sets out"))
        ends_h = leaves_h + np.where(
            works,
            8 + 1.5 * draw_attribute("hours") + 0.5 * streams.exponential("overtime", keys),
            1 + 2 * draw_uniform("stays"),
        )
        midday = np.where(
            works & (draw_uniform("lunch") < 0.15),
            self._draw_locations("anywhere", "meeting", keys, streams, daytime),
            daytime,
        )
        has_class = draw_attribute(f"class on day {weekday}") < 0.2
        after_work = np.where(
            works & has_class,
            regular_locations.favourites[0],
            np.where(draw_uniform("stops off") < 0.15, draw_outing("stop", 0.6), home),
        )
        home_h = ends_h + 1 + 1.5 * draw_uniform("lingers")
        night = np.where(
            draw_uniform("new bar") < 0.5,
            self._draw_locations("nightlife", "night", keys, streams),
            regular_locations.bar,
        )
        night = np.where(
            draw_uniform("night out") < (0.3 if weekday in (_FRIDAY, _SATURDAY) else 0.1), night, home
        )
        night_h = np.maximum(home_h + 0.5, 19 + 2.5 * draw_uniform("dresses up"))

        locations = np.array([home, daytime, midday, daytime, after_work, home, night, home])
        lunch_h = leaves_h + 3.5 + draw_uniform("lunch time")
        hours = np.array(
            [
                leaves_h,
                lunch_h,
                lunch_h + 1.2,
                ends_h,
                home_h,
                night_h,
                night_h + 2 + 2 * draw_uniform("stays out"),
            ]
        )
        propensity = np.array(
            [
                self.streams.draw_factors(f"rides on step {step}", people, 0.6)
                for step in range(MAX_DAILY_JOURNEYS)
            ]
        )
        propensity *= self.streams.draw_factors("rides", people, 0.9)
        step, person = moves = np.nonzero(locations[:-1] != locations[1:])
        return DailyJourneys(
            person,
            step,
            locations[:-1][moves],
            locations[1:][moves],
            day * DAY_S + hours[moves] * HOUR_S,
            propensity[moves],
        )
