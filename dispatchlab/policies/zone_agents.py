"""Policies that map an observation by zone to an action. The environment of `make_env` uses the same code."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.policies.zone_state import HORIZON_S, create_zone_state, observe_zones, plan_zone_moves
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.errors import PolicyError
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.sim.policy_api import Decisions, Terms, View


class ZoneAgent:
    """Observes `zone_count` zones every `every` seconds, and carries out the action from `act`."""

    MIN_ACTION: ClassVar[float]
    every = 120.0
    zone_count = 32
    _view: View | None = None  # Of the run that the state belongs to.

    def act(self, observation: Array) -> ArrayLike:
        """Return one number for each zone, given `observation` by zone and feature. Zeros change nothing."""
        return np.zeros(len(observation))

    def decide(self, view: View) -> Decisions | None:
        """Return the decisions for the action on the state in `view`."""
        return self.apply_action(self.act(self.observe(view)))

    def observe(self, view: View) -> Array:
        """Return the observation of `view`. Its counts of events are since the previous call."""
        if self._view is not view:
            self.attach_view(view)
        self._expected_jobs = np.ascontiguousarray(
            view.predictors.demand.expected_jobs(view, HORIZON_S), float
        )
        self._observe_zones(self._pinned, self._expected_jobs, view.job_count, view.now_s)
        return self.zone_state.observation.copy()

    def attach_view(self, view: View) -> None:
        """Create the state for the run of `view`."""
        self._view = view
        self.zone_state = create_zone_state(view, self.zone_count)
        self._pinned = pin_tuple(self.zone_state)
        self._observe_zones = specialise_kernel(observe_zones, self._pinned, np.empty(0), 0, 0.0)
        self._reset_actions()

    def apply_action(self, action: ArrayLike) -> Decisions | None:
        """Return the decisions for `action`, which answers the last observation."""
        zone_count = len(self.zone_state.observation)
        values = np.array(action)
        if values.shape != (zone_count,) or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise PolicyError(
                f"Policy {type(self).__name__}: its action is {action!r:.80}, of shape {values.shape}. "
                f"Give one finite number for each of the {zone_count} zones."
            )
        return self._convert_action(values.astype(float, copy=False))

    def _reset_actions(self) -> None:
        raise NotImplementedError

    def _convert_action(self, action: Array) -> Decisions | None:
        raise NotImplementedError


class RebalancingAgent(ZoneAgent):
    """The base of a `rebalancing` plug-in that acts as in `make_env`. Override `act(observation)`.

    Set the attributes `every` and `zone_count` to the `step`, in seconds, and the `zones` of the training.
    """

    MIN_ACTION = -1.0

    def _reset_actions(self) -> None:
        self._plan_moves = specialise_kernel(plan_zone_moves, self._pinned, np.empty(0), np.empty(0))

    def _convert_action(self, action: Array) -> Decisions | None:
        move_count = self._plan_moves(self._pinned, action, self._expected_jobs)
        return Decisions(moves=self.zone_state.moves[:move_count]) if move_count else None


class PricingAgent(ZoneAgent):
    """The base of a `surge` plug-in that acts as in `make_env`. Override `act(observation)`.

    Set the attributes `every`, `zone_count` and `max_multiplier` to those of the training.
    """

    MIN_ACTION = 0.0
    max_multiplier = 2.0
    _last_action = b""

    def _reset_actions(self) -> None:
        self._last_action = np.zeros(len(self.zone_state.observation)).tobytes()

    def _convert_action(self, action: Array) -> Decisions | None:
        if (content := action.tobytes()) == self._last_action:
            return None
        self._last_action = content
        multipliers = 1 + (self.max_multiplier - 1) * action.clip(0, 1)
        return Decisions(terms=Terms(surge=multipliers[self.zone_state.zone_of_node]))
