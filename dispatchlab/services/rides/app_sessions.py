"""App sessions, from opening to ordering. The platform sees their origins, but not their destinations."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from dispatchlab.inputs.trips import Trips
from dispatchlab.predictors.destination.guesses import HIT_RADIUS_M, Guesses
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import Duration, Settings, Share
from dispatchlab.sim.clock import Clock
from dispatchlab.sim.inputs import Window
from dispatchlab.sim.random_streams import RandomStreams, mix_keys
from dispatchlab.sim.records import NONE

OPEN_APP = np.dtype([("opened_s", "f8"), ("origin", "i8"), ("guess", "i8"), ("confidence", "f8")])
_DURATION_SPREAD = 0.6
_ABANDONED_DELAY_RANGE_S = 300.0, 1200.0


class App(Settings):
    browsing: Duration = 60  # Mean time in the app, apart from giving the destination.
    typing: Duration = 25  # Mean time to give it.
    confirming: Duration = 3  # Replaces `typing` if the guess shown is correct, and adds to it otherwise.
    leave_share: Annotated[Share, Field(le=0.95)] = 0.25  # Of those who open it.


class Sessions(NamedTuple):
    """All app sessions, with when each closed and whether it ended in an order."""

    apps: Array  # OPEN_APP records, in order of opening.
    closed_s: Array
    ordered: Array


class Ordering(NamedTuple):
    """How each trip was ordered. A booking has no tracked session, and so no time and no guess."""

    ordering_s: Array
    guess_shown: Array
    guess_right: Array


Guesser = Callable[[Trips, Array], Guesses]  # Takes trips, and the time at which each one's app was opened.


def simulate_app_sessions(
    trips: Trips, app: App, guesser: Guesser | None, network: Network, window: Window, streams: RandomStreams
) -> tuple[Trips, Ordering, Sessions]:
    """Return `trips` with their actual order times, how each was ordered, and all sessions.

    A trip's input time is its order time with no destination guess. `guesser`, if any, shifts that time by
    the durations in `app`, within `window`. `streams` supplies the random draws.
    """
    trip_count = len(trips.ids)
    abandoned_rows = _draw_abandoned_sessions(trips, app, streams)
    all_sessions = trips.take(np.append(np.arange(trip_count), abandoned_rows))
    keys = np.append(
        trips.keys, mix_keys(trips.keys[abandoned_rows], _compute_duplicate_ranks(abandoned_rows))
    )
    browsing_s, typing_s = (
        mean_s * streams.draw_factors(step, keys, _DURATION_SPREAD)
        for step, mean_s in (("browsing", app.browsing), ("typing", app.typing))
    )
    opened_s = all_sessions.requested_s - browsing_s - typing_s
    opened_s[trip_count:] = all_sessions.requested_s[trip_count:] + np.interp(
        streams.uniform("looks", keys[trip_count:]), (0, 1), _ABANDONED_DELAY_RANGE_S
    )
    is_tracked = all_sessions.requested_s == all_sessions.ready_s
    apps = np.zeros(len(keys), OPEN_APP)
    apps["opened_s"] = opened_s
    apps["origin"] = all_sessions.origin
    apps["guess"] = NONE
    is_shown = is_correct = np.zeros(len(keys), bool)
    if guesser:
        guesses = guesser(all_sessions, opened_s)
        apps["guess"] = network.snap_points(guesses.lon, guesses.lat)
        apps["confidence"] = np.nan_to_num(guesses.confidence)
        is_shown = guesses.shown & is_tracked
        is_correct = is_shown & (
            compute_distance_m(
                convert_to_cartesian(guesses.lon, guesses.lat), network.points[all_sessions.destination]
            )
            <= HIT_RADIUS_M
        )
    shift_s = app.confirming * is_shown - typing_s * is_correct
    # No order crosses an edge of the window, so that the same riders are measured with and without guesses.
    original_s = trips.requested_s
    is_measured = trips.requested_s >= window.start_s
    low_s = np.where(is_measured, window.start_s, window.lead_in_start_s)
    high_s = np.where(is_measured, window.end_s, np.nextafter(window.start_s, -np.inf))
    ordered_s = np.where(
        is_shown[:trip_count], (original_s + shift_s[:trip_count]).clip(low_s, high_s), original_s
    )
    closed_s = np.append(ordered_s, (opened_s + browsing_s + typing_s + shift_s)[trip_count:])
    order = np.flatnonzero(is_tracked)[np.argsort(opened_s[is_tracked], kind="stable")]
    return (
        trips._replace(
            requested_s=ordered_s, ready_s=np.where(is_tracked[:trip_count], ordered_s, trips.ready_s)
        ),
        Ordering(
            np.where(is_tracked, closed_s - opened_s, np.nan)[:trip_count],
            is_shown[:trip_count],
            is_correct[:trip_count],
        ),
        Sessions(apps[order], closed_s[order], order < trip_count),
    )


def _draw_abandoned_sessions(trips: Trips, app: App, streams: RandomStreams) -> Array:
    """Return, for each session that ends with no order, the index of the trip that it copies.

    It copies an earlier one of `trips`, so that it leaks nothing about later requests.
    """
    counts = streams.exponential("lookers", trips.keys) // -np.log(app.leave_share or 1e-300)  # Geometric.
    return np.repeat(np.arange(len(counts)), counts.astype(int))


def _compute_duplicate_ranks(rows: Array) -> Array:
    return np.asarray(np.arange(len(rows)) - np.searchsorted(rows, rows))


class Apps:
    """The `sessions` that the platform has observed up to the time of `clock`."""

    def __init__(self, sessions: Sessions, clock: Clock) -> None:
        self._sessions = sessions
        self._clock = clock
        self._opened_s = sessions.apps["opened_s"].copy()
        self._all_closed_by_s = np.maximum.accumulate(sessions.closed_s)
        order = np.argsort(sessions.closed_s)
        self._closed_s = sessions.closed_s[order]
        self._orders = np.append(0, np.cumsum(sessions.ordered[order]))

    @property
    def open(self) -> Array:
        """The OPEN_APP records of the open sessions. `guess` is a node, or NONE."""
        now_s = self._clock.now
        rows = slice(
            *(np.searchsorted(times_s, now_s, "right") for times_s in (self._all_closed_by_s, self._opened_s))
        )
        return np.asarray(self._sessions.apps[rows][self._sessions.closed_s[rows] > now_s])

    @property
    def order_share(self) -> float:
        """The smoothed share of closed sessions that ended in an order."""
        closed_count = np.searchsorted(self._closed_s, self._clock.now, "right")
        return float((self._orders[closed_count] + 1) / (closed_count + 2))
