"""Proxies that validate the calls between plug-ins and the predictors and notices of a view.

A view gets them only if its policy or one of its predictors is a plug-in, so built-in code pays nothing.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.runtime.bounds import (
    MAX_DURATION_S,
    check_equal_lengths,
    check_indices,
    check_range,
    check_times,
)
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import PolicyError
from dispatchlab.sim.policy_api import Policy, StageTimes, View
from dispatchlab.sim.records import LEG

_MAX_EXPECTED_JOBS = 1e6  # At one node.
_MAX_SLOWNESS = 1e3


def is_plugin(plugin_class: object) -> bool:
    """Return True if `plugin_class` is defined outside this package."""
    return plugin_class.__module__.partition(".")[0] != "dispatchlab"


def install_guards(view: View, policy: Policy) -> None:
    """Replace the predictors and notices of `view` with guards, if `policy` or a predictor is a plug-in."""
    predictors = {
        kind: predictor for kind, predictor in view.predictors._asdict().items() if predictor is not None
    }
    if not any(is_plugin(type(predictor)) for predictor in (policy, *predictors.values())):
        return
    guards: dict[str, Any] = {
        kind: guard(predictors[kind], view, kind) for kind, guard in _GUARDS.items() if kind in predictors
    }
    view.predictors = view.predictors._replace(**guards)
    if hasattr(view.notices, "traits"):
        view.notices = _RideNoticesGuard(view.notices, view, "notices")
    elif hasattr(view.notices, "profiles"):
        view.notices = _FreightNoticesGuard(view.notices, view, "notices")


class _Guard:
    """Forwards each attribute that a subclass does not define to `target`, which is a `kind` of `view`."""

    def __init__(self, target: Any, view: View, kind: str) -> None:
        self._target = target
        self._view: View = weakref.proxy(view)  # A cycle would keep a finished run's arrays in memory.
        self._kind = kind

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_target"), name)

    def _check_vehicles(self, values: ArrayLike, name: str = "vehicles") -> Array:
        return check_indices(values, len(self._view.vehicles), name).copy()

    def _check_jobs(self, values: ArrayLike) -> Array:
        return check_indices(values, self._view.job_count, "jobs").copy()

    def _check_pairs(self, vehicles: ArrayLike, jobs: ArrayLike) -> tuple[Array, Array]:
        check_equal_lengths(vehicles=vehicles, jobs=jobs)
        return self._check_vehicles(vehicles), self._check_jobs(jobs)

    def _check_prediction(
        self, name: str, prediction: Any, count: int, maximum: float, allow_scalar: bool = False
    ) -> Array:
        """Return `prediction`, the result called `name`, as `count` float64 values in [0, `maximum`]."""
        if not is_plugin(type(self._target)):
            return np.asarray(prediction)
        remedy = f"Return a one-dimensional array of {count} numbers from 0 to {maximum:,.0f}"
        try:
            values = np.ma.asarray(prediction)
        except TypeError, ValueError:
            values = np.ma.asarray(None)
        if values.dtype.kind not in "biuf":
            self._raise_error(f"{name} is {prediction!r:.80}. {remedy}")
        if values.shape != (count,) and (values.ndim or not allow_scalar):
            self._raise_error(f"{name} is {prediction!r:.80}, of shape {values.shape}. {remedy}")
        numbers = np.full(count, np.ma.filled(values.astype(float), np.nan))
        is_valid = (numbers >= 0) & (numbers <= maximum)
        if not is_valid.all():
            index = is_valid.argmin()
            self._raise_error(f"{name} is {numbers[index]} at index {index}. {remedy}")
        return numbers

    def _raise_error(self, message: str) -> NoReturn:
        name = type(self._target).__name__
        raise PolicyError(f"Predictor {name} ({self._kind}), at {self._view.now_s:.1f} s: {message}.")


class _DemandGuard(_Guard):
    def __init__(self, target: Any, view: View, kind: str) -> None:
        super().__init__(target, view, kind)
        for method in ("expected_jobs", "expected_arrivals"):
            if hasattr(target, method):
                setattr(self, method, partial(self._forecast_jobs, method))

    def _forecast_jobs(self, method: str, view: View, horizon_s: float) -> Array:
        prediction = getattr(self._target, method)(view, float(check_range(horizon_s, "horizon_s")))
        return self._check_prediction(method, prediction, len(view.network), _MAX_EXPECTED_JOBS)


class _EtaGuard(_Guard):
    def travel_s(self, view: View, legs: Array) -> Array:
        if getattr(legs, "dtype", None) != LEG or legs.ndim != 1:
            raise ValueError(f"legs must be a one-dimensional array of LEG records, not {legs!r:.80}")
        for field in ("origin", "destination"):
            check_indices(legs[field], len(view.network), f"legs' {field} nodes")
        self._check_vehicles(legs["vehicle"], "legs' vehicles")
        check_times(legs["depart_s"], "legs' depart_s")
        check_range(legs["slowness"], "legs' slowness", _MAX_SLOWNESS)
        # A kernel reads `legs` after this call, so the predictor gets a copy.
        prediction = self._target.travel_s(view, legs.copy())
        return self._check_prediction("travel_s", prediction, len(legs), MAX_DURATION_S)


class _DeliveryTimeGuard(_Guard):
    def stage_times(self, view: View, jobs: Array, promise: bool) -> StageTimes:
        check_equal_lengths(jobs=jobs)
        times = self._target.stage_times(view, self._check_jobs(jobs), promise)
        fields = [field for field in StageTimes._fields if promise or field != "promise_s"]
        if not all(hasattr(times, field) for field in fields):
            self._raise_error(f"stage_times returned {times!r:.80}. Return dispatchlab.StageTimes")
        check_field = partial(
            self._check_prediction, count=len(jobs), maximum=MAX_DURATION_S, allow_scalar=True
        )
        return StageTimes(*(check_field(field, getattr(times, field)) for field in fields))


class _AcceptanceGuard(_Guard):
    def chances(self, view: View, vehicles: Array, jobs: Array) -> Array:
        prediction = self._target.chances(view, *self._check_pairs(vehicles, jobs))
        return self._check_prediction("chances", prediction, len(jobs), 1, allow_scalar=True)


class _ValueGuard(_Guard):
    def worth(self, nodes: Array, time_s: Array, since_s: float) -> Any:
        nodes = check_indices(nodes, len(self._view.network), "nodes")
        check_times(since_s, "since_s")
        return self._target.worth(nodes, check_times(time_s, "time_s"), since_s)

    def discounted(self, fares: Array, start_s: Array, end_s: Array, since_s: float) -> Any:
        check_times(since_s, "since_s")
        start_s = check_times(start_s, "start_s")
        return self._target.discounted(fares, start_s, check_times(end_s, "end_s"), since_s)


class _RideNoticesGuard(_Guard):
    def traits(self, vehicles: Array, jobs: Array) -> Any:
        return self._target.traits(*self._check_pairs(vehicles, jobs))


class _FreightNoticesGuard(_Guard):
    def profiles(self, trucks: Array, jobs: Array) -> Any:
        pairs = np.broadcast_arrays(self._check_vehicles(trucks, "trucks"), self._check_jobs(jobs))
        return self._target.profiles(*pairs)

    def get_lane_index(self, jobs: Array) -> Any:
        return self._target.get_lane_index(self._check_jobs(jobs))

    def record_delivery(self, *_: object) -> NoReturn:
        raise PolicyError("view.notices is read-only: only the simulation calls record_delivery.")


_GUARDS: dict[str, Callable[[Any, View, str], _Guard]] = {
    "demand": _DemandGuard,
    "eta": _EtaGuard,
    "delivery_time": _DeliveryTimeGuard,
    "acceptance": _AcceptanceGuard,
    "value": _ValueGuard,
}
