"""Solve a batch of route problems, choosing a solver for each."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from dispatchlab.policies.routes import annealing, exact
from dispatchlab.policies.routes.problems import FOUND, NOT_FOUND, Problems, new_problems
from dispatchlab.policies.routes.validation import check_problems
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import Count, Period, Positive, Settings
lazy from dispatchlab.policies.routes.ortools_solver import improve_route

Solver = Literal["auto", "dp", "annealing", "ortools"]

_INITIAL_LABEL_COUNT = 30_000  # About a millisecond's work.
_PROOF_LABEL_COUNT = 300_000
_ANNEALING_RUNS = 4  # Several short runs find the optimum more often than one long run.
_OR_TOOLS_SOLUTIONS = 200


class PlannerSettings(Settings):
    solver: Solver = "auto"
    seed: Count = 0
    effort: Annotated[Positive, Field(le=1000)] = 1  # Multiplies the steps of annealing and of OR-Tools.
    max_labels: Annotated[Count, Field(ge=100, le=100_000_000)] = 4_000_000  # The DP's memory: 68 bytes each.
    fuse: Period = 120  # OR-Tools is stopped, with an error, if one route takes this long.


@cache
def _get_batch_solver() -> Callable[[Problems, int, exact.LabelTable], int]:
    return specialise_kernel(exact.solve_batch, new_problems(0, 0), 0, exact.create_label_table(4))


@cache
def _get_problem_check() -> Callable[[Problems, int], None]:
    return specialise_kernel(check_problems, new_problems(0, 0), 0)


class Planner:
    """Solves batches of route problems under `settings`. Reuse one instance: it holds the DP's memory."""

    def __init__(self, settings: PlannerSettings | None = None) -> None:
        self.settings = settings or PlannerSettings()
        self._table = exact.create_label_table(min(_INITIAL_LABEL_COUNT, self.settings.max_labels))

    def solve(self, problems: Problems, count: int) -> None:
        """Solve the first `count` of `problems` independently, and write the results in place."""
        if not 0 <= count <= len(problems.headers):
            raise IndexError(f"Asked to solve {count} problems of a batch of {len(problems.headers)}.")
        _get_problem_check()(problems, count)
        solver = self.settings.solver
        if solver in ("annealing", "ortools"):
            problems.headers["status"][:count] = NOT_FOUND
            problems.headers["cost"][:count] = np.inf
        elif _get_batch_solver()(problems, count, self._table) == 0:
            return
        solvers = {
            "auto": self._solve_auto,
            "dp": self._solve_dp,
            "annealing": self.anneal_problem,
            "ortools": self._solve_ortools,
        }
        for problem_index in np.flatnonzero(problems.headers["status"][:count] <= FOUND).tolist():
            solvers[solver](problems, problem_index)

    def anneal_problem(self, problems: Problems, problem_index: int, until_feasible: bool = False) -> None:
        """Anneal problem `problem_index` of `problems`. With `until_feasible`, stop at the first route."""
        header = problems.headers[problem_index]
        workspace = annealing.create_workspace(problems, problem_index, self.settings.seed)
        # Extra runs are made only while there is no feasible route.
        for attempt in range(3 * _ANNEALING_RUNS):
            annealing.run_annealing(
                problems, problem_index, workspace, self._get_move_count(workspace), until_feasible
            )
            if header["status"] == FOUND and (until_feasible or attempt + 1 >= _ANNEALING_RUNS):
                break

    def find_min_violation_order(self, problems: Problems, problem_index: int) -> Array:
        """Return the least violating order of problem `problem_index` of `problems` in one annealing run."""
        workspace = annealing.create_workspace(problems, problem_index, self.settings.seed)
        annealing.run_annealing(problems, problem_index, workspace, self._get_move_count(workspace), True)
        return workspace.best_order

    def _get_move_count(self, workspace: annealing.AnnealingWorkspace) -> int:
        return int(self.settings.effort * min(100 * len(workspace.best_order) ** 2, 1_500_000))

    def _solve_exactly(self, problems: Problems, problem_index: int, label_count: int) -> bool:
        return exact.solve_problem(
            problems, problem_index, exact.create_label_table(min(label_count, self.settings.max_labels))
        )

    def _solve_auto(self, problems: Problems, problem_index: int) -> None:
        self.anneal_problem(problems, problem_index)
        is_found = problems.headers[problem_index]["status"] == FOUND
        self._solve_exactly(
            problems, problem_index, _PROOF_LABEL_COUNT if is_found else self.settings.max_labels
        )

    def _solve_dp(self, problems: Problems, problem_index: int) -> None:
        stop_count = problems.headers[problem_index]["size"] - 1
        label_count = self.settings.max_labels
        if stop_count >= exact.MAX_SIZE:
            raise InputError(
                f"The solver 'dp' takes at most {exact.MAX_SIZE - 1} stops, and this route has {stop_count}. "
                "Use the solver 'auto'."
            )
        self.anneal_problem(problems, problem_index)  # A tighter upper bound needs fewer labels.
        if not self._solve_exactly(problems, problem_index, label_count):
            raise InputError(
                f"The solver 'dp' needs more than its {label_count:,} labels for this route of "
                f"{stop_count} stops. Use the solver 'auto', narrow the windows or raise max_labels."
            )

    def _solve_ortools(self, problems: Problems, problem_index: int) -> None:
        # A cold start often fails on a feasible problem, and never terminates on an infeasible one.
        self.anneal_problem(problems, problem_index, until_feasible=True)
        if problems.headers[problem_index]["status"] == FOUND and problems.headers[problem_index]["size"] > 2:
            solution_limit = 1 + int(self.settings.effort * _OR_TOOLS_SOLUTIONS)
            improve_route(problems, problem_index, solution_limit, self.settings.fuse)
