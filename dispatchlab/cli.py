"""The command-line interface, which parses arguments, calls the API and prints the results."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

import dispatchlab
from dispatchlab.runtime.errors import AuditError, InputError, SolverError, WorkerError
from dispatchlab.runtime.garbage import reduce_collections
lazy from dispatchlab.api.models import import_report_module
lazy from dispatchlab.reports.checks import render_check_summary
lazy from dispatchlab.reports.predictions import render_prediction_summary
lazy from dispatchlab.reports.terminal import render_summary
lazy from dispatchlab.runtime.compiled import observe_compilation
lazy from dispatchlab.scenarios.json_schema import format_schema
lazy from dispatchlab.scenarios.scenario_file import parse_override
lazy from dispatchlab.scenarios.yaml_format import parse_yaml

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

_BUILT_IN_SCENARIOS = sorted(path.stem for path in Path(__file__).parent.glob("scenarios/builtin/*.yaml"))
Scenario = Annotated[
    str, typer.Argument(metavar="SCENARIO", help=f"A YAML file, or one of: {', '.join(_BUILT_IN_SCENARIOS)}.")
]
OutputDirectory = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The result directory. By default, one in results/.")
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Replaces the scenario's seed.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Replaces a dotted key's value.")
]
Report = Annotated[bool, typer.Option(help="Whether to write report.html.")]


def _make_option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


Replications = Annotated[
    int | None, _make_option("N", "Runs of each variant, or the most of each size. [10]")
]
Workers = Annotated[int | None, _make_option("N", "Local processes. By default, one for each core.")]
Cluster = Annotated[str | None, _make_option("ADDRESS", "A Dask scheduler to use instead.")]
Confidence = Annotated[str | None, _make_option("SHARE", "The confidence of intervals and answers. [0.95]")]
Primary = Annotated[str | None, _make_option("METRIC", "The metric that matters most.")]
Precision = Annotated[
    str | None, _make_option("SIZE", "Add replications until intervals are this narrow: 5s, 1%.")
]
Guardrails = Annotated[
    list[str] | None, _make_option("METRIC[=TOLERANCE]", "A metric that must not get worse.", "--guardrail")
]
Targets = Annotated[
    list[str] | None, _make_option("TARGET", 'Such as "rides.on_time_share >= 0.95".', "--target")
]


Columns = Annotated[
    str | None, _make_option("MAP", 'Our names and the file\'s, as "{driver_id: Rider, ...}".')
]
Crs = Annotated[str | None, _make_option("CRS", "The projection of its coordinates, such as EPSG:2263.")]
Dates = Annotated[str | None, _make_option("FORM", "day-first, month-first, spreadsheet or seconds.")]
Timezone = Annotated[str | None, _make_option("ZONE", "The city's time zone.")]
RecordedIn = Annotated[
    str | None, _make_option("ZONE", "The zone of times with no offset, or with a false one.")
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"dispatchlab {dispatchlab.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Simulate a fleet on a real road map, compare dispatch policies and size fleets."""
    reduce_collections()


@app.command()
def init(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILES", help="A log and, in any order, its map and its zones."),
    ] = None,
    out: Annotated[Path, _make_option("FILE", "The scenario to write.")] = Path("scenario.yaml"),
    service: Annotated[
        str | None, _make_option("NAME", "rides, meals or freight. By default, as the log looks.")
    ] = None,
    network: Annotated[Path | None, _make_option("MAP", "The map, if it is not among FILES.")] = None,
    zones: Annotated[Path | None, _make_option("FILE", "The zones, if they are not among FILES.")] = None,
    roster: Annotated[Path | None, _make_option("FILE", "Vehicles and their shifts.")] = None,
    start: Annotated[
        str | None, _make_option("TIME", 'When to begin, as 07:00 or "2025-03-14 07:00".')
    ] = None,
    end: Annotated[
        str | None,
        _make_option("TIME", "When to end. A long log is cut to its busiest day, a sparse one to a year."),
    ] = None,
    columns: Columns = None,
    crs: Crs = None,
    dates: Dates = None,
    timezone: Timezone = None,
    recorded_in: RecordedIn = None,
) -> None:
    """Write a commented scenario for your own map and log."""
    with _show_progress("Reading"):
        options = _parse_column_options(context)
        path = dispatchlab.init(*options.pop("files") or (), **options)
    typer.echo(f"{path.read_text(encoding='utf-8')}\nWritten to {path.absolute()}")


@app.command()
def check(scenario: Scenario, sets: Overrides = None) -> None:
    """Validate a scenario and show what was read. Nothing is simulated, and no model is trained.

    A plug-in that the scenario names is imported to check its settings, which runs its top-level code.
    """
    with _show_progress("Reading"):
        result = dispatchlab.check(scenario, overrides=_parse_overrides(sets))
    _print_summary(render_check_summary(result))


@app.command()
def run(
    scenario: Scenario,
    out: OutputDirectory = None,
    seed: Seed = None,
    sets: Overrides = None,
    report: Report = True,
) -> None:
    """Simulate a scenario once, and write its log, metrics and report."""
    with _show_progress() as progress:
        result = dispatchlab.run(
            scenario,
            out=out or True,
            seed=seed,
            overrides=_parse_overrides(sets),
            report=report,
            progress=progress,
        )
    _print_result(result, report)


@app.command()
def compare(
    context: typer.Context,
    scenario: Scenario,
    primary: Primary = None,
    guardrails: Guardrails = None,
    precision: Precision = None,
    smallest_effect: Annotated[
        str | None, _make_option("SIZE", "The smallest difference that matters. [2%]")
    ] = None,
    live_test: Annotated[
        str | None, _make_option("VARIANT", "Simulate a switchback and a user-split of it.")
    ] = None,
    replications: Replications = None,
    confidence: Confidence = None,
    workers: Workers = None,
    cluster: Cluster = None,
    out: OutputDirectory = None,
    seed: Seed = None,
    sets: Overrides = None,
    report: Report = True,
) -> None:
    """Compare a scenario's variants with the first, with confidence intervals and a verdict."""
    _run_study(context, guardrails=_parse_guardrails(guardrails))


@app.command()
def sweep(
    context: typer.Context,
    scenario: Scenario,
    vary: Annotated[list[str] | None, _make_option("KEY=V1,V2,...", "A dotted key, and its values.")] = None,
    primary: Primary = None,
    targets: Targets = None,
    guardrails: Guardrails = None,
    precision: Precision = None,
    replications: Replications = None,
    confidence: Confidence = None,
    workers: Workers = None,
    cluster: Cluster = None,
    out: OutputDirectory = None,
    seed: Seed = None,
    sets: Overrides = None,
    report: Report = True,
) -> None:
    """Run every combination of some settings, and find those that are worth their cost."""
    _run_search(context)


@app.command()
def tune(
    context: typer.Context,
    scenario: Scenario,
    minimize: Annotated[str | None, _make_option("METRIC", "The metric to make as low as possible.")] = None,
    maximize: Annotated[str | None, _make_option("METRIC", "The metric to make as high as possible.")] = None,
    vary: Annotated[
        list[str] | None,
        _make_option("KEY=LOW..HIGH", "A dotted key, and its range or its values: V1,V2,..."),
    ] = None,
    targets: Targets = None,
    guardrails: Guardrails = None,
    trials: Annotated[
        int | None, _make_option("N", "The most combinations to try. [15, and 15 for each key]")
    ] = None,
    replications: Replications = None,
    confidence: Confidence = None,
    workers: Workers = None,
    cluster: Cluster = None,
    out: OutputDirectory = None,
    seed: Seed = None,
    sets: Overrides = None,
    report: Report = True,
) -> None:
    """Search for the settings that optimise a metric within targets, and confirm them on fresh draws."""
    _run_search(context)


@app.command()
def capacity(
    context: typer.Context,
    scenario: Scenario,
    targets: Targets = None,
    growth: Annotated[
        str | None, _make_option("LIST", "Changes in demand to size for, or none. [-20%,20%,50%]")
    ] = None,
    roster: Annotated[bool, typer.Option(help="Whether to make a shift roster.")] = True,
    replications: Replications = None,
    confidence: Confidence = None,
    workers: Workers = None,
    cluster: Cluster = None,
    out: OutputDirectory = None,
    seed: Seed = None,
    sets: Overrides = None,
    report: Report = True,
) -> None:
    """Find the smallest fleet that meets the targets, and a shift roster for it."""
    growth_values = None if growth is None else [] if growth == "none" else growth.split(",")
    _run_study(context, targets=targets or None, growth=growth_values, roster=None if roster else False)


@app.command()
def sites(
    context: typer.Context,
    scenario: Scenario,
    count: Annotated[int | None, _make_option("N", "The number of sites. [3]")] = None,
    plug_count: Annotated[int | None, _make_option("N", "The plugs at each. [4]")] = None,
    power_kw: Annotated[float | None, _make_option("KW", "The power of each plug. [50]")] = None,
    primary: Primary = None,
    replications: Replications = None,
    confidence: Confidence = None,
    workers: Workers = None,
    cluster: Cluster = None,
    out: OutputDirectory = None,
    seed: Seed = None,
    sets: Overrides = None,
    report: Report = True,
) -> None:
    """Propose sites for charging stations, and check them by simulation."""
    _run_study(context)


@app.command()
def backtest(
    context: typer.Context,
    scenario: Scenario,
    replications: Replications = None,
    confidence: Confidence = None,
    workers: Workers = None,
    cluster: Cluster = None,
    out: OutputDirectory = None,
    seed: Seed = None,
    sets: Overrides = None,
    report: Report = True,
) -> None:
    """Replay a scenario's log, and compare the simulated outcomes with the recorded ones."""
    _run_study(context)


@app.command()
def calibrate(
    context: typer.Context,
    scenario: Scenario,
    replications: Replications = None,
    confidence: Confidence = None,
    workers: Workers = None,
    cluster: Cluster = None,
    out: OutputDirectory = None,
    seed: Seed = None,
    sets: Overrides = None,
    report: Report = True,
) -> None:
    """Fit a scenario to its log's earlier days, test it on the later ones, and write calibrated.yaml."""
    _run_study(context)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a study's directory.")],
) -> None:
    """Rebuild the report in a result directory."""
    with _report_errors():
        typer.echo(f"Report: {dispatchlab.report(folder).absolute()}")


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a comparison's directory.")],
    out: Annotated[
        Path | None, _make_option("DIR", "The directory to write in. By default, that one.")
    ] = None,
    vehicles: Annotated[
        list[str] | None, _make_option("ID", "Only this vehicle's routes.", "--vehicle")
    ] = None,
) -> None:
    """Write a result's routes and areas as GeoJSON."""
    with _show_progress("Exporting"):
        files = dispatchlab.export(folder, out=out, vehicles=vehicles or ())
    typer.echo("\n".join(str(file.absolute()) for file in files))


@app.command()
def schema() -> None:
    """Print the JSON Schema of scenario files, for an editor."""
    typer.echo(format_schema(), nl=False)


@app.command()
def train(
    context: typer.Context,
    kind: Annotated[
        str, typer.Argument(metavar="KIND", help="eta, destination, delivery-time or truck-push.")
    ],
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A CSV, Parquet or xlsx file.")],
    out: Annotated[Path, _make_option("DIR", "The model directory to write.")],
    model: Annotated[
        str | None,
        _make_option(
            "NAME", "eta: gbdt, route, wdr, fma or compact. destination: boosted, bayes or logistic."
        ),
    ] = None,
    network: Annotated[Path | None, _make_option("MAP", "For eta, the city's map.")] = None,
    zones: Annotated[
        Path | None, _make_option("PATH", "For eta on a log by zone, the zones' polygons.")
    ] = None,
    zone_id: Annotated[
        str | None, _make_option("FIELD", "The field of --zones that has the log's ids.")
    ] = None,
    precision: Annotated[
        str | None, _make_option("SHARE", "For destination, how many guesses shown must be right. [90%]")
    ] = None,
    features: Annotated[
        str | None, _make_option("NAME", "For the bayes model: time, origin or both. [both]")
    ] = None,
    label: Annotated[str | None, _make_option("COLUMN", "For truck-push, the column to predict.")] = None,
    ignore: Annotated[
        list[str] | None, _make_option("COLUMN", "For truck-push, a column to leave out.")
    ] = None,
    prune: Annotated[bool | None, typer.Option(help="For truck-push, whether to prune. [prune]")] = None,
    columns: Columns = None,
    crs: Crs = None,
    dates: Dates = None,
    timezone: Timezone = None,
    recorded_in: RecordedIn = None,
    report: Report = True,
) -> None:
    """Measure a predictor on the latest fifth of a log, then fit it on the whole."""
    with _show_progress("Reading", "Training") as progress:
        options = _parse_column_options(context)
        options["ignore"] = ignore or None
        training = dispatchlab.train(**options, progress=progress)
    _print_summary_and_path(import_report_module(kind).render_training_summary(training), out, report)


@app.command()
def predict(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A directory that train wrote.")],
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, Parquet or xlsx file.")],
    out: Annotated[Path, _make_option("FILE.csv", "The table to write, with predictions added.")],
    columns: Columns = None,
    crs: Crs = None,
    dates: Dates = None,
    timezone: Timezone = None,
    recorded_in: RecordedIn = None,
) -> None:
    """Add a trained model's predictions to a table."""
    with _show_progress("Predicting"):
        prediction = dispatchlab.predict(**_parse_column_options(context))
    _print_summary_and_path(render_prediction_summary(prediction), out, report=False)


def _parse_column_options(context: typer.Context) -> dict[str, Any]:
    """Return the options in `context`, with --columns parsed as a mapping."""
    text = context.params["columns"]
    return context.params | {
        "columns": text and parse_yaml(f"{{{text.strip(' {}')}}}", "--columns", Path.cwd())
    }


def _run_study(context: typer.Context, **converted: Any) -> None:
    """Call the API function named by the command in `context`, with `converted` replacing its raw options."""
    options = context.params | converted
    with _show_progress() as progress:
        options |= {"overrides": _parse_overrides(options.pop("sets")), "out": options["out"] or True}
        result = getattr(dispatchlab, str(context.info_name))(**options, progress=progress)
    _print_result(result, options["report"])


def _run_search(context: typer.Context) -> None:
    """Call the API function of the command in `context`, which has --vary, --target and --guardrail."""
    options = context.params
    with _report_errors():
        _run_study(
            context,
            vary=_parse_overrides(options["vary"], listed=True) or None,
            targets=options["targets"] or None,
            guardrails=_parse_guardrails(options["guardrails"]),
        )


def _parse_guardrails(guardrails: list[str] | None) -> dict[str, Any] | None:
    pairs = (text.partition("=") for text in guardrails or [])
    return {metric.strip(): tolerance or 0 for metric, _, tolerance in pairs} or None


def _parse_overrides(settings: list[str] | None, listed: bool = False) -> dict[str, Any]:
    return dict(parse_override(text, listed) for text in settings or [])


@contextmanager
def _report_errors() -> Iterator[None]:
    """Print an expected error as a message with no traceback, and exit with a nonzero status."""
    try:
        yield
    except (InputError, AuditError, SolverError, WorkerError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


@contextmanager
def _show_progress(
    initial_label: str = "Preparing", running_label: str = "Simulating"
) -> Iterator[Callable[[float], None]]:
    """Show a progress bar with the time remaining, and yield a callback that updates it.

    The bar shows `initial_label` until the first update, and then `running_label`.
    """
    console = Console(stderr=True)
    bar = Progress(
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        speed_estimate_period=600,
    )
    task = bar.add_task(initial_label, total=None)
    kernel_numbers = itertools.count(1)

    def show_compilation() -> None:
        bar.update(task, description=f"Compiling kernel {next(kernel_numbers)} (only the first time)")

    with _report_errors(), bar, observe_compilation(show_compilation):
        yield lambda fraction: bar.update(
            task, description=running_label if fraction < 1 else "Finishing", total=1, completed=fraction
        )


def _print_result(result: Any, report: bool) -> None:
    _print_summary_and_path(render_summary(result), result.folder, report)


def _print_summary(summary: Any) -> None:
    Console().print(summary)


def _print_summary_and_path(summary: Any, out: Path, report: bool) -> None:
    _print_summary(summary)
    typer.echo(f"Report: {out.absolute() / 'report.html'}" if report else f"Results: {out.absolute()}")
