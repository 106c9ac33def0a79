"""Each kind of HTML report, checked in a browser at the widths of a desktop and of a phone."""

import io
import json
import re
import shutil
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import dispatchlab
from dispatchlab import InputError
from dispatchlab.cli import app
from dispatchlab.reports.formatting import format_difference, format_metric
from tests.support.report_factory import FORMULA, MODEL_FACTORIES, RESULT_FACTORIES, SCRIPT, VARIANTS

DESKTOP_WIDTH = 1280
PHONE_WIDTH = 390
PRINT_WIDTH = 688  # Of A4, within the page's margins.
AUDIT_SCRIPT = (Path(__file__).parents[1] / "support/page_audit.js").read_text(encoding="utf-8")
FACTORIES = RESULT_FACTORIES | MODEL_FACTORIES


@pytest.fixture(scope="module")
def get_directory(tmp_path_factory):
    """A function from a key of FACTORIES to the directory of that result, which is written once."""

    @cache
    def write_result(kind):
        FACTORIES[kind](directory := tmp_path_factory.mktemp(kind))
        return directory

    return write_result


@pytest.fixture(scope="module")
def browser_context(browser):
    return browser.new_context(offline=True, has_touch=True, viewport={"width": DESKTOP_WIDTH, "height": 800})


@pytest.fixture
def page(browser_context):
    """An offline page, which must log no error and request no external resource."""
    page = browser_context.new_page()
    errors = []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url)
    )
    yield page
    page.close()
    assert not errors


def open_report(page, directory):
    page.goto((directory / "report.html").as_uri())


def set_width(page, width):
    page.set_viewport_size({"width": width, "height": 800})


def check_layout(page):
    for media, width in (("screen", DESKTOP_WIDTH), ("screen", PHONE_WIDTH), ("print", PRINT_WIDTH)):
        page.emulate_media(media=media)
        set_width(page, width)
        assert not (faults := page.evaluate(AUDIT_SCRIPT)), (width, faults)
        assert page.locator(".picture:visible").count() == page.locator(".panel").count()
    assert page.title() != "ran"
    assert page.evaluate("[...document.images].every(each => each.naturalWidth)")
    assert page.locator(".table:not(:has(a[download]))").count() == 0
    linked_names = page.locator("a[download]").all_inner_texts()
    text = page.inner_text("#decision") + page.inner_text("#evidence")
    assert set(re.findall(r"\w+\.csv", text)) <= {name.removesuffix(".zip") for name in linked_names}
    tooltips = " ".join(read_tooltips(page))
    assert not re.search(r"\b(nan|inf)\b", f"{page.inner_text('main')} {tooltips}")


def read_tooltips(page, title=None):
    """Return the tooltips of the first panel with `title`, or of all panels."""
    pictures = page.locator("[data-tooltips]") if title is None else find_picture(page, title)
    return pictures.evaluate_all(
        "all => all.flatMap(each => JSON.parse(each.dataset.tooltips).map(point => point[2]))"
    )


def find_picture(page, title):
    panel = page.locator(".panel", has=page.locator(f".panel-title b:text-is({json.dumps(title)})"))
    return panel.first.locator(".picture:visible")


def read_cards(page):
    """Return the value of each card in the decision, by its metric. Of several, the first counts."""
    script = "all => all.map(each => [each.dataset.metric, each.querySelector('b').innerText])"
    return dict(reversed(page.locator("#decision [data-metric]").evaluate_all(script)))


def download_file(page, link):
    with page.expect_download() as download_info:
        link.click()
    return download_info.value.path().read_bytes()


@pytest.mark.parametrize("kind", FACTORIES)
def test_report_is_legible_at_each_width(kind, page, get_directory):
    open_report(page, get_directory(kind))
    assert page.locator(".panel, .tree").count()
    check_layout(page)


@pytest.mark.parametrize("kind", ["run", "compare", "sweep", "capacity"])
def test_released_result_is_rebuilt_legibly(kind, page, shared, tmp_path):
    directory = shutil.copytree(shared / "released/0.1.0/results" / kind, tmp_path / kind)
    (directory / "report.html").unlink()
    page.goto(dispatchlab.report(directory).as_uri())
    check_layout(page)
    if kind == "capacity":
        assert (
            read_cards(page)["rides.served_share"]
            == find_picture(page, "Served").locator(".picture-label").inner_text()
        )


@pytest.mark.parametrize("kind", RESULT_FACTORIES)
def test_moved_result_has_identical_report(kind, get_directory, tmp_path):
    directory = shutil.copytree(get_directory(kind), tmp_path / "moved")
    (directory / "report.html").unlink()
    assert CliRunner().invoke(app, ["report", str(directory)]).exit_code == 0
    assert (directory / "report.html").read_bytes() == (get_directory(kind) / "report.html").read_bytes()


@pytest.mark.parametrize("kind", ["run", "run-days", "run-no-roads"])
def test_run_cards_and_charts_equal_files(kind, page, get_directory):
    open_report(page, directory := get_directory(kind))
    metrics = json.loads((directory / "metrics.json").read_bytes())["rides"]
    assert page.inner_text("h1") == repr(dispatchlab.load(directory))
    assert read_cards(page)["rides.served_share"] == f"{metrics['served_share']:.1%}"

    steps = [re.search(r"served: (\d+)\nnot served: (\d+)", text) for text in read_tooltips(page, "Requests")]
    served_count, unserved_count = (sum(int(step[group]) for step in steps) for group in (1, 2))
    assert (served_count, served_count + unserved_count) == (metrics["delivered"], metrics["jobs"])
    assert sum(int(text.split()[0]) for text in read_tooltips(page, "All requests")) == metrics["jobs"]

    areas = pd.read_csv(directory / "by_area.csv")
    assert len(areas) > 1
    shares = re.findall(r"Area (\w): (\S+) not served", "\n".join(read_tooltips(page, "Not served")))
    assert dict(shares) == {row.area: f"{1 - row.delivered / row.jobs:.1%}" for row in areas.itertuples()}
    labels = find_picture(page, "Not served").locator(".picture-label").all_inner_texts()
    assert any(label.endswith(" m") for label in labels)
    assert any("° N" in label for label in labels) == (kind == "run-no-roads")


def test_charted_power_stays_within_peak(page, get_directory):
    """A vehicle is charging as the window ends, and the next minute's energy is not in the last step."""
    open_report(page, directory := get_directory("run-batteries"))
    peak_kw = json.loads((directory / "metrics.json").read_bytes())["rides"]["peak_charging_kw"]
    powers_kw = [float(text.split()[-2]) for text in read_tooltips(page, "Power drawn")]
    assert 0 < powers_kw[-1] <= max(powers_kw) <= peak_kw + 0.05


def test_comparison_cards_and_chart_equal_file(page, get_directory):
    open_report(page, directory := get_directory("compare"))
    rows = pd.read_csv(directory / "comparison.csv").query("metric == 'rides.served_share'")
    assert read_cards(page)["rides.served_share"] == f"{rows.set_index('variant')['mean'][SCRIPT]:.1%}"
    assert read_tooltips(page, "Served") == [
        f"{name}\n{format_difference(row.metric, row.difference, row.ci_low, row.ci_high)}"
        for name, row in zip(list(VARIANTS)[1:], rows.itertuples(), strict=True)
    ]


@pytest.mark.parametrize("kind", ["capacity", "capacity-infeasible"])
def test_capacity_cards_and_chart_equal_file(kind, page, get_directory):
    open_report(page, directory := get_directory(kind))
    answer = json.loads((directory / "capacity.json").read_bytes())
    cards = read_cards(page)
    assert cards.get("fleet_size", cards.get("size_tried")) == str(answer["size_tried"])
    for title, metric in (("Served", "rides.served_share"), ("Cost", "rides.cost")):
        expected = format_metric(metric, answer["means"][metric])
        assert cards[metric] == find_picture(page, title).locator(".picture-label").inner_text() == expected
    if answer["fleet_size"]:
        assert answer["roster"] and answer["others"]
        assert "Cost (EUR per day)" in page.locator(".panel-title").all_inner_texts()


def test_sweep_chart_equals_file_within_possible_range(page, get_directory):
    open_report(page, directory := get_directory("sweep"))
    means = pd.read_csv(directory / "sweep.csv").query("metric == 'rides.served_share'")["mean"]
    texts = [text.partition("\n")[2] for text in read_tooltips(page, "Served")]
    assert sorted(text.split()[0] for text in texts) == sorted(f"{mean:.1%}" for mean in means)
    percents = [float(number) for text in texts for number in re.findall(r"(-?[\d.]+)%", text)]
    assert (min(percents), max(percents)) == (0, 100)


def test_tuning_cards_and_chart_equal_files(page, get_directory):
    open_report(page, directory := get_directory("tune"))
    best = json.loads((directory / "best.json").read_bytes())
    assert read_cards(page)["rides.cost_per_job"] == f"{best['metrics']['rides.cost_per_job']['mean']:.2f}"
    shares = pd.read_csv(directory / "trials.csv").query("replications > 0")["rides.served_share"]
    texts = read_tooltips(page, "Served")
    assert [re.search(r"\n(\S+),", text)[1] for text in texts] == [f"{share:.1%}" for share in shares]


@pytest.mark.parametrize("kind", ["backtest", "calibrate"])
def test_backtest_cards_and_chart_equal_files(kind, page, get_directory):
    open_report(page, directory := get_directory(kind))
    simulated = pd.read_csv(directory / "backtest.csv").set_index("metric")["simulated"]
    assert read_cards(page)["rides.served_share"] == f"{simulated['rides.served_share']:.1%}"
    hours = pd.read_csv(directory / "by_hour.csv").query("metric == 'rides.served_share'")
    shares = re.findall(r"(?:recorded|simulated): (\S+)", "\n".join(read_tooltips(page, "Served")))
    assert shares == [f"{share:.1%}" for share in hours[["recorded", "simulated"]].to_numpy().ravel()]


@pytest.mark.parametrize(
    ("kind", "column", "format_value"),
    [
        ("eta", "mape", "{:.1%}".format),
        ("delivery", "mae_s", lambda error_s: f"{error_s / 60:.2f} min"),
        ("destination", "top1_share", "{:.1%}".format),
        ("trees", "accuracy", "{:.1%}".format),
    ],
)
def test_model_card_equals_file(kind, column, format_value, page, get_directory):
    open_report(page, directory := get_directory(kind))
    table = pd.read_csv(directory / "accuracy.csv")
    rows = table.query("model == 'route'") if kind == "eta" else table
    assert read_cards(page)[column] == format_value(rows[column].iloc[0])


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_hover_tap_and_arrow_keys_show_nearest_value(width, page, get_directory):
    set_width(page, width)
    open_report(page, directory := get_directory("run"))
    first, second, *_, last = pd.read_csv(directory / "timeline.csv").itertuples()
    picture = find_picture(page, "Requests")
    picture.hover(position={"x": 1, "y": 60})
    assert page.inner_text(".tooltip").startswith(f"07:00 to 07:02\nserved: {first.delivered}\n")
    picture.press("ArrowRight")
    assert page.inner_text(".tooltip").startswith(f"07:02 to 07:04\nserved: {second.delivered}\n")
    picture.tap(position={"x": picture.bounding_box()["width"] - 2, "y": 60})
    assert page.inner_text(".tooltip").startswith(f"09:58 to 10:00\nserved: {last.delivered}\n")
    assert page.evaluate(AUDIT_SCRIPT) == []
    page.tap("h1")
    assert page.locator(".tooltip").count() == 0


def test_tooltip_is_on_its_mark(page, get_directory):
    open_report(page, get_directory("capacity"))
    mark = find_picture(page, "Served").locator("use[style*='fill: #0072b2']")
    mark.hover(force=True)
    assert "confirmed" in page.inner_text(".tooltip")
    boxes = mark.bounding_box(), page.locator(".marker").bounding_box()
    mark_centre, marker_centre = (
        (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in boxes
    )
    assert marker_centre == pytest.approx(mark_centre, abs=1)


def test_variant_names_stay_text_in_pages_notebooks_and_downloads(page, get_directory):
    open_report(page, directory := get_directory("compare"))
    find_picture(page, "Served").hover(position={"x": 290, "y": 20})
    assert page.inner_text(".tooltip").startswith(SCRIPT)
    assert page.title() != "ran"
    assert page.locator("script").count() == 1

    downloaded = download_file(page, page.locator("a[download='comparison.csv']").first)
    assert downloaded == (directory / "comparison.csv").read_bytes()
    table = page.locator(".table", has_text=FORMULA).first
    cells = pd.read_csv(io.BytesIO(download_file(page, table.locator("a"))), dtype=str).stack().tolist()
    assert f"'{FORMULA}" in cells and FORMULA not in cells and SCRIPT in cells
    assert page.pdf().startswith(b"%PDF")

    study = dispatchlab.load(directory)
    assert list(study.replications["variant"].unique()) == list(VARIANTS)
    assert pd.read_csv(directory / "replications.csv")["variant"].eq(f"'{FORMULA}").any()
    page.set_content(study._repr_html_())
    assert SCRIPT in page.frame_locator("iframe").locator("h1").inner_text()


def test_load_rejects_newer_result_format(tmp_path):
    (tmp_path / "about.json").write_text(json.dumps({"format": 2, "kind": "run"}))
    with pytest.raises(InputError, match=r"has result format 2.*Upgrade"):
        dispatchlab.load(tmp_path)
