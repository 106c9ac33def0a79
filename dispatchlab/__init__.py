"""dispatchlab: simulate a fleet on a real road map, compare dispatch policies and size fleets."""

# The imports are lazy, so that `dispatchlab --help` loads no heavy library.
lazy from dispatchlab.api.environments import make_env
lazy from dispatchlab.api.models import predict, train
lazy from dispatchlab.api.results import export, load, report
lazy from dispatchlab.api.runs import run
lazy from dispatchlab.api.scenario_setup import check, init
lazy from dispatchlab.api.studies import backtest, calibrate, capacity, compare, sites, sweep, tune
lazy from dispatchlab.policies.routes.single_route import NoRouteError, plan_route
lazy from dispatchlab.policies.zone_agents import PricingAgent, RebalancingAgent
lazy from dispatchlab.predictors.id3.estimator import ID3Classifier
lazy from dispatchlab.runtime.errors import InputError, PolicyError
lazy from dispatchlab.runtime.settings import Duration
lazy from dispatchlab.runtime.version import __version__
lazy from dispatchlab.scenarios.json_schema import schema
lazy from dispatchlab.sim.policy_api import Charge, Decisions, Policy, StageTimes, Stop, Terms, View
lazy from dispatchlab.sim.records import dropoff, pickup

__all__ = [
    "Charge",
    "Decisions",
    "Duration",
    "ID3Classifier",
    "InputError",
    "NoRouteError",
    "Policy",
    "PolicyError",
    "PricingAgent",
    "RebalancingAgent",
    "StageTimes",
    "Stop",
    "Terms",
    "View",
    "__version__",
    "backtest",
    "calibrate",
    "capacity",
    "check",
    "compare",
    "dropoff",
    "export",
    "init",
    "load",
    "make_env",
    "pickup",
    "plan_route",
    "predict",
    "report",
    "run",
    "schema",
    "sites",
    "sweep",
    "train",
    "tune",
]
