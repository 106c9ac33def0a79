"""What reports say, and in what order."""

import html
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import dispatchlab
from dispatchlab import InputError
from dispatchlab.reports import formatting, presenter, trust
from dispatchlab.reports.findings import capacity, compare, run, variants
from dispatchlab.reports.terminal import render_summary
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.studies.compare import plan_comparison
from dispatchlab.studies.statistics import clip_bounds
from dispatchlab.studies.variant_settings import describe_variant_settings
from tests.support.city_scenario import build_city_scenario
from tests.support.simulated_logs import simulate_log

CURRENCY = "<b>€"


def render_terminal_text(result):
    console = Console(width=1000)
    with console.capture() as capture:
        console.print(render_summary(result))
    return capture.get()


def read_sections(page):
    """Return the text of each top-level section of `page`, by id and in order."""
    _, *parts = re.split(r'<section id="(decision|trust|evidence|method)">', page)
    texts = (" ".join(html.unescape(re.sub(r"<[^>]*>", " ", part)).split()) for part in parts[1::2])
    return dict(zip(parts[::2], texts, strict=True))


@pytest.fixture(scope="module")
def capacity_study():
    """A study on a log with outcomes, of which one row in eight has no coordinates."""
    log = simulate_log(build_city_scenario())
    log.loc[::8, "pickup_lon"] = np.nan
    overrides = {
        "currency": CURRENCY,
        "rides.demand": {"file": log, "max_skipped_share": 0.5, "start": "07:00", "end": "10:00"},
        "rides.fleet.cost_per_hour": 24,
        "study.growth": "none",
    }
    return dispatchlab.capacity(
        build_city_scenario(), "served_share >= 0.7", overrides=overrides, replications=5, workers=1
    )


@pytest.fixture(scope="module")
def capacity_page(capacity_study):
    return presenter.render_page(capacity_study)


@pytest.fixture(scope="module")
def comparison():
    scenario = build_city_scenario(a={}, b={"rides.fleet.size": 4})
    return dispatchlab.compare(scenario, replications=2, confidence=0.99, workers=1)


def test_page_has_four_parts_and_opens_with_verdict_and_skipped_rows(capacity_page, capacity_study):
    sections = read_sections(capacity_page)
    assert list(sections) == ["decision", "trust", "evidence", "method"]
    for text in (sections["decision"], render_terminal_text(capacity_study)):
        assert text.startswith("The model ")
        assert text.index("12.5% of the log's rows were skipped: 50 of 400") < text.index("It takes")
    assert "Time at stops, such as boarding or a hand-over, is subtracted" in sections["evidence"]


def test_capacity_opens_with_cost_period_and_rates(capacity_page, capacity_study):
    means = capacity_study.capacity["means"]
    decision = read_sections(capacity_page)["decision"]
    assert f"costs {means['rides.cost']:,.0f} {CURRENCY} per 3 h" in decision
    assert f"{means['rides.cost_per_job']:.2f} {CURRENCY} per served request" in decision
    assert "24 a paid hour, 0.3 a km. Left at defaults, which may not be your rates: cost per km." in decision
    assert "roster" not in decision
    assert CURRENCY not in capacity_page


def test_capacity_curve_equals_headline_at_its_fleet_size(capacity_study):
    curve = capacity_study.curve.set_index(["fleet_size", "metric"])["mean"][capacity_study.fleet_size]
    assert curve.to_dict() == pytest.approx(capacity_study.capacity["means"], nan_ok=True)


def test_capacity_explains_other_sizes_and_missing_roster(capacity_study):
    own, foresight = capacity.format_other_fleet_sizes(capacity_study)
    assert own.startswith("The scenario has 16 vehicles")
    assert f"would need {capacity_study.capacity['perfect_foresight_fleet']} vehicles" in foresight
    assert capacity_study.capacity["no_roster_reason"] == "short demand"
    assert "because the demand lasts" in capacity.format_roster(capacity_study)


def test_inputs_are_marked_as_fitted_set_or_default(capacity_study):
    sources = {entry["key"]: entry["source"] for entry in capacity_study.about["sources"]}
    expected = {
        "speeds": "fitted",
        "rides.dispatch.delay": "fitted",
        "rides.riders.max_wait": "set",
        "rides.fleet.cost_per_hour": "set",
        "rides.fleet.cost_per_km": "default",
    }
    assert expected.items() <= sources.items()


def test_capacity_inferred_from_log_is_marked_as_fitted():
    overrides = {
        "rides.demand": {"file": simulate_log(build_city_scenario())},
        "rides.fleet": {"from_log": True},
    }
    sources = dispatchlab.run(build_city_scenario(), overrides=overrides).about["sources"]
    assert [entry["source"] for entry in sources if entry["key"] == "rides.fleet.capacity"] == ["fitted"]


@pytest.mark.parametrize(
    ("metric", "mean", "is_difference", "expected"),
    [
        ("rides.served_share", 0.6, False, (0, 1)),
        ("rides.served_share", 0.1, True, (-1, 1)),
        ("rides.cost", 2, False, (0, 5)),
        ("rides.cost", 2, True, (-4, 5)),
        ("rides.profit", 2, False, (-4, 5)),
        ("rides.detour_mean_s", 2, False, (0, 5)),
        ("rides.detour_mean_s", -1, False, (-4, 5)),
    ],
)
def test_bounds_are_clipped_to_metric_range(metric, mean, is_difference, expected):
    assert clip_bounds(metric, mean, -4, 5, is_difference) == expected
    assert all(map(math.isnan, clip_bounds(metric, mean, math.nan, math.nan, is_difference)))


def test_two_replications_give_possible_intervals_under_warning(comparison):
    sweep = dispatchlab.sweep(build_city_scenario(), {"rides.fleet.size": [9, 25]}, replications=2, workers=1)
    shares = sweep.sweep[sweep.sweep["metric"].str.endswith("_share")]
    assert (shares["ci_low"].min(), shares["ci_high"].max()) == (0, 1)
    assert sweep.sweep.query("metric != 'rides.profit'")["ci_low"].min() == 0
    differences = comparison.by_area[comparison.by_area["metric"].str.endswith("_share")]
    assert differences[["ci_low", "ci_high"]].abs().max(axis=None) == 1
    for study in (sweep, comparison):
        assert render_terminal_text(study).startswith("Too few replications.")
        assert repr(study).endswith("This is provisional, from only 2 replications.")


def test_comparison_headline_has_settings_and_size(comparison):
    row = comparison.comparison.set_index("metric").loc[comparison.about["primary"]]
    headline = repr(comparison)
    assert headline.startswith("Against a (fleet size 16), b (fleet size 4) is ")
    assert (
        f"from {row['baseline_mean']:.1%} to {row['mean']:.1%} ({100 * row['difference']:+.1f} pt)"
        in headline
    )


@pytest.mark.parametrize("verdict", ["better", "worse", "not shown"])
def test_required_replications_follow_only_undecided_verdict(comparison, verdict):
    verdicts = comparison.verdicts.assign(verdict=verdict, replications_needed=312)
    ((_, _, reasons),) = compare.generate_verdicts(replace(comparison, verdicts=verdicts))
    assert ("312 replications" in reasons) == (verdict == "not shown")


def test_regression_table_says_not_shown(comparison):
    study = replace(
        comparison,
        by_hour=comparison.by_hour.assign(change="worse"),
        by_area=comparison.by_area.assign(change="not shown"),
    )
    assert {row[2:] for row in compare.tabulate_regressions(study).rows} == {("all", "not shown")}


def test_variant_settings_hold_only_differences():
    scenario = build_city_scenario(
        a={},
        b={
            "rides.fleet.capacity": 4,
            "rides.rebalancing": True,
            "rides.policy": {"name": "batch", "every": "30s"},
        },
        c={"rides.fleet.shifts": [{"start": "07:00", "end": "10:00"}]},
    )
    settings = describe_variant_settings(plan_comparison(ScenarioFile.open(scenario)))
    assert settings["a"] == {
        "rides.rebalancing": "off",
        "rides.policy": "nearest",
        "rides.fleet.shifts": "list of 0",
    }
    assert settings["b"] == {"rides.rebalancing": "on", "rides.policy": "batch", "rides.policy.every": "30s"}
    assert settings["c"] == {"rides.fleet.shifts": "list of 1"}


def test_variants_in_different_currencies_are_refused():
    with pytest.raises(InputError, match="differ in 'currency'"):
        dispatchlab.compare(build_city_scenario(a={}, b={"currency": "EUR"}))


def test_worst_area_is_named_and_is_that_of_area_table():
    result = dispatchlab.run(build_city_scenario())
    worst = result.by_area.loc[result.by_area["served_share"].idxmin()]
    assert result.metrics["rides"]["worst_area_served_share"] == worst["served_share"]
    assert f"the worst served is {worst['area']}, in the " in render_terminal_text(result)

    areas = {"area": list("ABC"), "lon": [1, 0, -1], "lat": [1, 0, -1], "served_share": [0.9, 0.8, 0.5]}
    result = replace(result, by_area=pd.DataFrame(areas).assign(service="rides", jobs=10))
    assert run.format_worst_area(result, "rides") == (
        "Of 3 areas, the worst served is C, in the south-west: 50.0% of its 10 requests were served."
    )


@pytest.mark.parametrize(
    ("metric", "about", "expected"),
    [
        ("rides.cost", {"currency": "EUR", "period_s": 5400}, "EUR per 1.5 h"),
        ("meals.courier_pay", {"currency": None, "period_s": 86_390}, "currency units per day"),
        ("total.profit", {"currency": "$", "period_s": 7 * 86_400}, "$ per 7 days"),
        ("rides.cost_per_job", {"currency": "EUR"}, "EUR"),
        ("rides.earnings_gini", {"currency": "EUR"}, ""),
    ],
)
def test_money_has_currency_and_period(metric, about, expected):
    assert formatting.format_money_unit(metric, about) == expected


def test_released_results_get_corrected_findings(shared):
    directory = shared / "released" / "0.1.0" / "results"
    stored = {path.name: dispatchlab.load(path) for path in directory.iterdir()}
    assert "59.1% (0.0% to 100.0%)" in render_terminal_text(stored["sweep"])
    assert "costs 734 currency units per 2 h" in repr(stored["capacity"])
    assert repr(stored["compare"]).startswith("Against a (policy pool), b (policy batch) is worse")
    assert "policy batch" in variants.describe_variant(stored["compare"].about, "b")
    (item,) = trust.check_rows({"inputs": {"Demand": "log.csv; 1,200 rows skipped (off the map: 1,200)"}})
    assert "1,200 rows skipped" in item.warning
