"""The base class of run and study results, which writes, reads and displays them."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import count_rows
from dispatchlab.inputs.demand.requirements import get_requirement
from dispatchlab.inputs.demand.time_windows import SLOT_START
from dispatchlab.io.output_directory import FORMAT, write_csv, write_json
from dispatchlab.roads.drawing import NetworkDrawing, create_drawing
from dispatchlab.scenarios.description import describe_scenario
from dispatchlab.scenarios.input_sources import list_input_sources
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.scenario_file import ScenarioFile, write_scenario
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.studies.days import merge_spans

# The results of 0.1.0 have none of these.
_LATER_TABLES = (
    *("by_day", "by_weekday", "by_load", "breaks", "backtest"),
    *("charging", "batteries", "stations", "energy_timeline", "sites"),
)


def build_common_attributes(
    kind: str, name: str, runner: ScenarioRunner, lead: str, **details: object
) -> dict[str, Any]:
    """Return the attributes common to all results: `about`, `map` and `trip_times`.

    They describe the result `name` of the given `kind`, for the service `lead` of `runner`. `details` are
    added to `about`.
    """
    builder = runner.builders[lead]
    span = merge_spans(runner)
    about = {
        "format": FORMAT,
        "kind": kind,
        "name": name,
        "service": lead,
        "fleets": runner.fleets,
        "seed": builder.scenario.seed,
        "currency": builder.scenario.currency,
        "period_s": _compute_period_s(runner),
        "first_date": f"{span.get_date(0):%Y-%m-%d}" if span.is_dated else None,
        "rows": {
            service: count_rows(each.data.demand)._asdict()
            for service, each in runner.builders.items()
            if each.scenario.section.demand.file is not None
        },
        "sources": [source._asdict() for source in list_input_sources(runner)],
    }
    drawing = create_drawing(builder.network)
    return {
        "about": about | {"inputs": describe_scenario(runner)} | details,
        "map": drawing if kind == "run" else drawing.merge_nodes()[0],  # Only a run refers to nodes.
        "trip_times": builder.traffic.simulate_held_out_trips(RandomStreams(builder.scenario.seed))
        if builder.traffic
        else pd.DataFrame(),
    }


def _compute_period_s(runner: ScenarioRunner) -> float:
    """Return the length of the period that the totals of `runner` cover: with slots, the working period."""
    windows = []
    for builder in runner.builders.values():
        rows = getattr(builder.data.demand, "rows", None)
        has_slots = rows and get_requirement(rows, SLOT_START) is not None
        windows.append(builder.build_inputs().working_window if has_slots else builder.span.window)
    return float(max(each.end_s for each in windows) - min(each.start_s for each in windows))


class Presenter(Protocol):
    """Formats a result for the terminal and for notebooks."""

    def format_headline(self, result: Any) -> str: ...

    def render_notebook_cell(self, result: Any) -> str: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A result whose attributes are each stored as the file of the same name in its directory."""

    KIND: ClassVar[str]
    PARQUET: ClassVar[tuple[str, ...]] = ()  # Tables too long for CSV.
    SCENARIOS: ClassVar[tuple[str, ...]] = ()  # Scenario values, which may hold tables.

    about: dict[str, Any]
    map: NetworkDrawing
    trip_times: pd.DataFrame  # Recorded and simulated, of trips that the traffic was not fitted to.
    backtest: pd.DataFrame = field(default_factory=pd.DataFrame)  # Empty unless the log has outcomes.
    folder: Path | None = field(default=None, metadata={"stored": False})
    presenter: Presenter | None = field(default=None, metadata={"stored": False})

    def __repr__(self) -> str:
        return (
            self.presenter.format_headline(self)
            if self.presenter
            else f"<{self.KIND} of {self.about['name']}>"
        )

    def _repr_html_(self) -> str | None:
        return self.presenter.render_notebook_cell(self) if self.presenter else None

    @classmethod
    def _get_files(cls) -> dict[str, Path]:
        """Return the file of each stored attribute, relative to the result's directory."""
        suffixes_by_type: dict[object, str] = {NetworkDrawing: ".npz", pd.DataFrame: ".csv"}
        suffixes = dict.fromkeys(cls.PARQUET, ".parquet") | dict.fromkeys(cls.SCENARIOS, ".yaml")
        return {
            attribute.name: Path(attribute.metadata.get("stem", attribute.name)).with_suffix(
                suffixes.get(attribute.name) or suffixes_by_type.get(attribute.type, ".json")
            )
            for attribute in fields(cls)
            if attribute.metadata.get("stored", True)
        }

    @classmethod
    def list_files(cls) -> list[str]:
        """Return the names of the files that `write` may create."""
        return ["tables.json", *map(str, cls._get_files().values())]

    def write(self, directory: Path) -> None:
        """Write the attributes into `directory`.

        CSV files are escaped for spreadsheets, so their exact content is also written to tables.json.
        """
        tables = {}
        for name, file in self._get_files().items():
            value = getattr(self, name)
            path = directory / file
            if file.suffix == ".json":
                write_json(path, value)
            elif file.suffix == ".yaml":
                write_scenario(path, value)
            elif file.suffix == ".npz":
                np.savez_compressed(path, **value._asdict())
            elif file.suffix == ".parquet":
                if len(value.columns) or name not in _LATER_TABLES:
                    value.to_parquet(path, index=False)
            else:
                tables[name] = value.to_dict("list")
                if len(value):
                    write_csv(path, value)
        write_json(directory / "tables.json", tables)

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the result that was written into `directory`."""
        tables = json.loads((directory / "tables.json").read_bytes())
        attributes = {}
        for name, file in cls._get_files().items():
            path = directory / file
            if file.suffix == ".json":
                attributes[name] = json.loads(path.read_bytes())
            elif file.suffix == ".yaml":
                attributes[name] = ScenarioFile.open(path).values
            elif file.suffix == ".npz":
                with np.load(path) as arrays:
                    attributes[name] = NetworkDrawing(**arrays)
            elif file.suffix == ".parquet":
                if path.exists() or name not in _LATER_TABLES:
                    attributes[name] = pd.read_parquet(path)
            elif name in tables or name not in _LATER_TABLES:
                attributes[name] = pd.DataFrame(
                    {
                        column: [np.nan if value is None else value for value in values]
                        for column, values in tables[name].items()
                    }
                )
        return cls(**attributes, folder=directory)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DailyResult(Result):
    """A result with metrics by date and by weekday. Both tables are empty for one day of demand."""

    by_day: pd.DataFrame = field(default_factory=pd.DataFrame)
    by_weekday: pd.DataFrame = field(default_factory=pd.DataFrame)
