"""Gap and CPU time of each route solver on published instances, and the speed of a batch of small routes.

Run from the project's root directory: python -m benchmarks.routing [SOLVER ...]
"""

import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.measuring import DATA, print_header, print_row
from dispatchlab import InputError, NoRouteError, plan_route
from dispatchlab.policies.routes.planner import Planner, PlannerSettings
from dispatchlab.policies.routes.problems import Problems, add_problem, new_problems, set_time
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from tests.support.route_instances import read_lilim_routes, read_tsptw_instances

SOLVERS = ("auto", "dp", "annealing", "ortools")


def measure_solver(title: str, cases: list[tuple[str, dict[str, Any], float]], solver: str) -> None:
    """Print the gaps and times of `solver` on `cases`, in a row named `title`."""
    gaps = []
    durations_ms = []
    optimal_count = 0
    rejected_count = 0
    for _, problem, best_cost in cases:
        started_s = time.process_time()
        try:
            tour = plan_route(**problem, solver=solver)
        except InputError as error:
            rejected_count += not isinstance(error, NoRouteError)
        else:
            gaps.append(max(0, tour.cost / best_cost - 1))  # Best-known costs are rounded.
            optimal_count += tour.optimal
        durations_ms.append(1000 * (time.process_time() - started_s))
    counts = f"{len(gaps)} of {len(cases)}", rejected_count, optimal_count
    quality = f"{np.mean(gaps):.3%}", f"{max(gaps):.2%}"
    print_row(
        title, f"`{solver}`", *counts, *quality, f"{np.mean(durations_ms):.1f}", f"{max(durations_ms):.0f}"
    )


def measure_published_instances(solvers: Iterable[str]) -> None:
    """Measure each of `solvers` on the published instances."""
    tours = list(read_tsptw_instances(DATA / "routing/tsptw"))
    groups = {
        "Tours, up to 21 nodes": [case for case in tours if len(case[1]["times"]) <= 21],
        "Tours, 22 to 46 nodes": [case for case in tours if len(case[1]["times"]) > 21],
        "Pickup and delivery": list(read_lilim_routes(DATA / "routing/lilim")),
    }
    print_header(
        "Set", "Solver", "Feasible", "Refused", "Proved", "Mean gap", "Worst gap", "Mean ms", "Worst ms"
    )
    for title, cases in groups.items():
        for solver in solvers:
            is_sampled = solver == "ortools" and len(cases) > 100  # All of them would take minutes.
            measure_solver(title, cases[::4] if is_sampled else cases, solver)


@kernel
def fill_meal_problems(problems: Problems, locations: Array, ready_s: Array) -> None:
    """Fill `problems` with simulated bundles at the complex `locations`, with meals ready at `ready_s`.

    Pickups and drop-offs come in pairs. If the stop count is odd, one meal is already on board.
    """
    count, size = locations.shape
    for problem_index in range(count):
        route = add_problem(problems, problem_index, size - 1, 0.0)
        route.header[0].wait_weight = 0.5
        for origin in range(size):
            for destination in range(size):
                offset = locations[problem_index, origin] - locations[problem_index, destination]
                set_time(route, origin, destination, np.sqrt(offset.real**2 + offset.imag**2))
        for position in range(1, size):
            stop = route.stops[position]
            stop.approach_s = stop.service_s = 60.0
            if position % 2 and position < size - 1:
                stop.earliest_s = ready_s[problem_index, position]
            else:
                stop.after = -1 if position % 2 else position - 1
                stop.latest_s = 5400.0
                stop.due_s = 2400.0
                stop.late_weight = 2.0
                stop.time_weight = 1.0


def measure_solve_us(planner: Planner, problems: Problems, count: int, call_count: int) -> float:
    """Return the mean microseconds of `call_count` calls of `planner` on the first `count` of `problems`."""
    planner.solve(problems, count)
    started_s = time.process_time()
    for _ in range(call_count):
        planner.solve(problems, count)
    return 1e6 * (time.process_time() - started_s) / call_count


def measure_batches() -> None:
    """Time the `auto` and `ortools` solvers on batches of small routes."""
    random = np.random.default_rng(0)
    planner = Planner()
    count = 2000
    or_tools = Planner(PlannerSettings(solver="ortools", effort=0.05))
    print_header("Stops", "`auto`, µs per route", "`ortools` at effort 0.05, µs per route")
    for stop_count in (2, 3, 4, 6, 8, 10):
        problems = new_problems(count, stop_count)
        x, y, ready_s = random.uniform(0, 600, (3, count, stop_count + 1))
        fill_meal_problems(problems, x + 1j * y, ready_s)
        auto_us = measure_solve_us(planner, problems, count, 5) / count
        or_tools_us = measure_solve_us(or_tools, problems, 10, 1) / 10
        print_row(stop_count, f"{auto_us:.2f}", f"{or_tools_us:,.0f}")
    print(f"\nA call with an empty batch: {measure_solve_us(planner, problems, 0, 100_000):.1f} µs")


if __name__ == "__main__":
    for name in ("auto", "ortools"):  # Compile and import first.
        plan_route(np.random.default_rng(0).random((40, 40)), solver=name, effort=0.01)
    measure_batches()
    measure_published_instances(sys.argv[1:] or SOLVERS)
