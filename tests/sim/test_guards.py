"""Invalid predictions and arguments from plug-ins raise an error before a kernel reads them."""

import inspect

import numpy as np
import pytest

import dispatchlab
from dispatchlab import Decisions, PolicyError, StageTimes, Terms
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.records import LEG
from dispatchlab.sim.simulation import Simulation

VEHICLE_COUNT = 6
INVALID_PREDICTIONS = {
    "nan": (lambda count: np.full(count, np.nan), "is nan at index 0"),
    "inf": (lambda count: np.full(count, np.inf), "is inf at index 0"),
    "negative": (lambda count: np.full(count, -1), "is -1.0 at index 0"),
    "huge": (lambda count: np.full(count, 1e300), r"is 1e\+300 at index 0"),
    "masked": (np.ma.masked_all, "is nan at index 0"),
    "long": (lambda count: np.zeros(count + 1), "of shape"),
    "short": (lambda count: np.zeros(count - 1), "of shape"),
    "column": (lambda count: np.zeros((count, 1)), "of shape"),
    "ragged": (lambda count: [[1], [1, 2]], r"is \[\[1\], \[1, 2\]\]"),
    "text": (lambda count: ["1"] * count, r"is \['1'"),
    "none": (lambda count: None, "is None"),
}


class Faulty:
    """Implements every kind of predictor. Only the result called `field` is invalid, as `fault` specifies."""

    def __init__(self, field, fault):
        self.field = field
        self.fault = fault

    def predict(self, field, count):
        return INVALID_PREDICTIONS[self.fault][0](count) if field == self.field else np.full(count, 0.5)

    def travel_s(self, view, legs):
        return self.predict("travel_s", len(legs))

    def expected_jobs(self, view, horizon_s):
        return self.predict("expected_jobs", len(view.network))

    def expected_arrivals(self, view, horizon_s):
        return self.predict("expected_arrivals", len(view.network))

    def chances(self, view, vehicles, jobs):
        return self.predict("chances", len(jobs))

    def stage_times(self, view, jobs, promise):
        times = [self.predict(field, len(jobs)) for field in StageTimes._fields]
        return times if self.field == "stage_times" else StageTimes(*times)


def build_scenario(service, predictors=None, **section):
    return {
        "network": {"city": {"size_km": 2}},
        "predictors": predictors or {},
        service: {
            "demand": {"generate": {"requests": 30}, "start": "08:00", "end": "09:00", "lead_in": "0s"},
            "fleet": {"size": VEHICLE_COUNT},
            **section,
        },
    }


def run_faulty(service, kind, field, fault, **section):
    plugin = {"name": f"{__name__}:Faulty", "field": field, "fault": fault}
    return dispatchlab.run(build_scenario(service, {"plugins": {kind: plugin}}, **section))


PREDICTED_PROMISE = {"policy": "batch", "customers": {"promise": "predicted"}}
PREDICTIONS = [
    ("rides", "eta", "travel_s", {}),
    ("meals", "eta", "travel_s", {"policy": "batch"}),
    ("freight", "eta", "travel_s", {"policy": "lane"}),
    ("rides", "demand", "expected_jobs", {}),
    ("rides", "demand", "expected_arrivals", {}),
    ("meals", "demand", "expected_jobs", {"policy": "batch", "rebalancing": "on"}),
    ("rides", "acceptance", "chances", {"policy": "broadcast"}),
    *(("meals", "delivery_time", field, PREDICTED_PROMISE) for field in StageTimes._fields),
]


@pytest.mark.parametrize(("service", "kind", "field", "section"), PREDICTIONS)
def test_invalid_prediction_names_predictor_and_value(service, kind, field, section):
    for fault, (_, message) in INVALID_PREDICTIONS.items():
        with pytest.raises(PolicyError, match=rf"(?s)Predictor Faulty \({kind}\), .*: {field} .*") as caught:
            run_faulty(service, kind, field, fault, **section)
        caught.match(message)
    assert run_faulty(service, kind, "no field", "nan", **section).metrics[service]["jobs"] > 0


def test_stage_times_must_return_stage_times():
    with pytest.raises(PolicyError, match=r"Return dispatchlab\.StageTimes"):
        run_faulty("meals", "delivery_time", "stage_times", "nan", policy="batch")


class Certain:
    def __init__(self, chance: float):
        self.chance = chance

    def chances(self, view, vehicles, jobs):
        vehicles[:] = 10**9  # The policy's own array must not change.
        return self.chance


def test_chance_may_be_a_scalar_but_not_above_one():
    def run_with_chance(chance):
        plugins = {"acceptance": {"name": f"{__name__}:Certain", "chance": chance}}
        return dispatchlab.run(build_scenario("rides", {"plugins": plugins}, policy="broadcast"))

    assert run_with_chance(1).metrics["rides"]["delivered"] > 0
    with pytest.raises(PolicyError, match=r"chances is 1\.5"):
        run_with_chance(1.5)


class Probe:
    """Calls `callback` at the first decision with an open job."""

    def __init__(self, callback):
        self.callback = callback
        self.was_called = False

    def decide(self, view):
        if self.was_called or not len(view.open_jobs):
            return None
        self.was_called = True
        return self.callback(view)


def probe_view(service, callback):
    sections = {"rides": {"policy": "value", "drivers": "on"}, "meals": {}, "freight": {}}
    predictors = {"eta": "oracle"} | ({"training_days": 1} if service == "rides" else {})
    builder = create_builder(
        ScenarioFile.open(build_scenario(service, predictors, **sections[service])).validate()
    )
    if service == "rides":
        builder.trained_models["acceptance"] = builder.train_model("acceptance")
    probe = Probe(callback)
    builder.simulate(builder.build_inputs(), [probe])
    assert probe.was_called


def build_legs(**fields):
    legs = np.zeros(1, LEG)
    for name, value in {"destination": 1, "slowness": 1, **fields}.items():
        legs[name] = value
    return legs


def list_index_calls(view, service):
    """Return (count, call) pairs. Each call takes an array of indices, which are valid in range(count)."""
    network = view.network
    predictors = view.predictors
    zero = np.zeros(1, int)
    vehicle_calls = [
        lambda index: view.may_take(index, zero),
        lambda index: view.plan(index[0]),
        lambda index: view.reach_s(index, 0),
        lambda index: view.eta_s(index, 0, 1, view.now_s),
        lambda index: predictors.eta.travel_s(view, build_legs(vehicle=index)),
    ]
    job_calls = [lambda index: view.may_take(zero, index), lambda index: view.list_stop_options(index[0])]
    node_calls = [
        lambda index: view.reach_s(zero, index),
        lambda index: view.eta_s(zero, index, 1, view.now_s),
        lambda index: view.eta_s(zero, 1, index, view.now_s),
        lambda index: predictors.eta.travel_s(view, build_legs(origin=index)),
        lambda index: predictors.eta.travel_s(view, build_legs(destination=index)),
    ]
    for method in (network.get_base_time_s, network.travel_s, network.distance_m):
        node_calls.append(lambda index, method=method: method(index, 0))
        node_calls.append(lambda index, method=method: method(0, index))
    if service == "rides":
        vehicle_calls.append(lambda index: view.notices.traits(index, zero))
        vehicle_calls.append(lambda index: predictors.acceptance.chances(view, index, zero))
        job_calls.append(lambda index: view.notices.traits(zero, index))
        job_calls.append(lambda index: predictors.acceptance.chances(view, zero, index))
        node_calls.append(lambda index: predictors.value.worth(index, np.full(1, view.now_s), view.now_s))
    if service == "meals":
        job_calls.append(lambda index: predictors.delivery_time.stage_times(view, index, True))
    if service == "freight":
        vehicle_calls.append(lambda index: view.notices.profiles(index, zero))
        job_calls.append(lambda index: view.notices.profiles(zero, index))
        job_calls.append(view.notices.get_lane_index)
    groups = (VEHICLE_COUNT, vehicle_calls), (len(view.jobs), job_calls), (len(network), node_calls)
    return [(count, call) for count, calls in groups for call in calls]


@pytest.mark.parametrize("service", ["rides", "meals", "freight"])
def test_index_out_of_range_raises_index_error(service):
    def check_calls(view):
        for count, call in list_index_calls(view, service):
            call(np.array([count - 1]))
            for index in (-1, count, 10_000_000, -10_000_000):
                with pytest.raises(IndexError, match=f"run from 0 to {count - 1}, not {index}"):
                    call(np.array([index]))

    probe_view(service, check_calls)


def test_invalid_times_lengths_and_types_raise_clear_errors():
    def check_calls(view):
        zero = np.zeros(1, int)
        for time_s in (np.nan, np.inf, -1e300, 1e300):
            for call in (
                lambda time_s: view.eta_s(0, 0, 1, time_s),
                lambda time_s: view.predictors.eta.travel_s(view, build_legs(depart_s=time_s)),
                lambda time_s: view.predictors.eta.travel_s(view, build_legs(slowness=time_s)),
                lambda time_s: view.predictors.demand.expected_jobs(view, time_s),
                lambda time_s: view.predictors.value.worth(zero, np.full(1, time_s), 0),
                lambda time_s: view.predictors.value.discounted(zero, zero, np.full(1, time_s), 0),
            ):
                with pytest.raises(ValueError, match=r"must be from \S+ to"):
                    call(time_s)
        for message, call in (
            ("equal length", lambda: view.notices.traits(zero, np.zeros(9, int))),
            ("equal length", lambda: view.predictors.acceptance.chances(view, np.zeros(9, int), zero)),
            ("broadcast", lambda: view.may_take([0, 1], [0, 0, 0])),
            ("broadcast", lambda: view.network.distance_m([0, 1], [0, 1, 2])),
            ("may be picked up at", lambda: view.set_stops(0, 0, 10_000_000)),
            ("LEG records", lambda: view.predictors.eta.travel_s(view, zero)),
            ("at most", lambda: view.network.travel_s(0, 1, 1e300)),
            ("at most", lambda: view.network.compute_arrival_s(0, 1e300)),
            ("pace must be", lambda: view.network.with_pace([])),
            ("time_curve must be", lambda: view.network.with_time_curve(np.ones((2, 1)))),
            ("count must be", lambda: view.network.create_zones(0)),
            ("entities must be", lambda: view.dice.uniform("purpose", [np.nan])),
        ):
            with pytest.raises(ValueError, match=message):
                call()
        for indices in ([0.5], [np.nan], [True], ["0"], None, [2**70]):
            with pytest.raises(IndexError, match="integer indices"):
                view.reach_s(indices, 0)
        assert np.isnan(view.network.travel_s(0, 1, np.nan))  # As for a job whose time is not yet known.

    probe_view("rides", check_calls)


@pytest.mark.parametrize(
    ("service", "expected"),
    [("rides", {"traits"}), ("freight", {"profiles", "get_lane_index", "record_delivery"})],
)
def test_every_public_method_is_covered(service, expected):
    """A new public method must be added to the tests above."""

    def list_methods(target):
        return {name for name, _ in inspect.getmembers(type(target), inspect.isfunction) if name[0] != "_"}

    def check_methods(view):
        assert list_methods(view) == {
            *("may_take", "plan", "reach_s", "eta_s", "resolve_eta_requests"),
            *("list_stop_options", "set_stops"),
        }
        assert list_methods(view.network) == {
            *("get_base_time_s", "compute_arrival_s", "travel_s", "distance_m"),
            *("with_pace", "with_time_curve", "snap_points", "create_zones"),
        }
        assert list_methods(view.notices) == list_methods(view.notices._target) == expected

    probe_view(service, check_methods)


@pytest.mark.parametrize(
    ("decisions", "message"),
    [
        (Decisions(terms=(0, 1, 0, 1)), "Give dispatchlab.Terms"),
        (Decisions(terms=Terms(fee="1")), "Give dispatchlab.Terms"),
        (Decisions(terms=Terms(surge=np.inf)), "surge is inf"),
        (Decisions(terms=Terms(extra_promise_s=1e300)), "extra_promise_s is 1e"),
        (Decisions(terms=Terms(fee=np.nan)), "negative or NaN"),
        (Decisions(terms=Terms(fee=np.zeros(2))), "one for each node"),
        (Decisions(call_ins=3), "list of vehicle indices"),
        (Decisions(call_ins=[np.nan]), "list of vehicle indices"),
        (Decisions(call_ins=[-1]), "on call"),
        (Decisions(offers=[(-1, 0)]), "no such vehicle"),
        (Decisions(offers=[(0, -1)]), "not open"),
        (Decisions(moves=[(0, -1)]), "no such node"),
        (Decisions(plans={0: [-2, 10**12]}), "not open"),
        (Decisions(rejections={-1: "reason"}), "not open"),
    ],
)
def test_invalid_decision_raises_policy_error(decisions, message):
    with pytest.raises(PolicyError, match=f"Policy Probe.*{message}"):
        probe_view("meals", lambda view: decisions)


def test_built_in_policies_use_unguarded_predictors():
    builder = create_builder(ScenarioFile.open(build_scenario("rides")).validate())
    inputs = builder.build_inputs()
    service = builder.build_service(inputs)
    assert all(
        policy_runner.view.predictors is service.predictors
        for policy_runner in Simulation(inputs, service)._policy_runners
    )
