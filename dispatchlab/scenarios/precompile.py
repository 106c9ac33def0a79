"""Compile a scenario's kernels on the other cores during its first run.

Only a simulation shows which kernels it calls, and with which types. So a background process simulates a tiny
generated scenario with the same service and built-in policy, and shares its kernels through the cache.
"""

import gc
import itertools
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dispatchlab.policies.loading import BUILT_IN
from dispatchlab.runtime.compiled import observe_compilation
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.scenarios.schema import Scenario
from dispatchlab.sim.log import Log

_start_counter = itertools.count()


@contextmanager
def compile_in_background(scenario: Scenario) -> Iterator[None]:
    """Start processes that compile for `scenario` if the `with` block compiles. They end with the block."""
    policies = {service: getattr(scenario, service).policy["name"] for service in scenario.services}
    tasks = [
        f"{service}={name}" + "=on" * getattr(scenario, service).fleet.has_batteries
        for service, name in policies.items()
        if name in BUILT_IN
    ]
    tasks = tasks[1:] + tasks[:1]  # This process starts with the first service.
    process_count = min(len(tasks), (os.process_cpu_count() or 1) - 1)

    def start_processes() -> None:
        if next(_start_counter) == 0:  # After that, most kernels are cached, and another start would not pay.
            for index in range(process_count):
                command = sys.executable, "-P", "-m", __name__, *tasks[index::process_count]
                process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
                stack.callback(process.kill)

    with ExitStack() as stack, observe_compilation(start_processes):
        yield


def simulate_tiny_scenario(service: str, policy_name: str, battery: str = "off") -> dict[str, Log]:
    """Simulate an hour of `service` under the built-in `policy_name`, with `battery`. Return the logs."""
    demand = {"generate": {"requests": 100}, "start": "12:00", "end": "13:00"}
    section = {"demand": demand, "fleet": {"size": 20, "battery": battery}, "policy": policy_name}
    return create_runner(
        ScenarioFile.open({"network": {"city": {"size_km": 2}}, service: section}).validate()
    ).simulate()


if __name__ == "__main__":
    gc.disable()  # The process is short-lived, and collections would slow the compiler.
    for task in sys.argv[1:]:
        simulate_tiny_scenario(*task.split("="))
