"""The manual documents every key and column, and its examples and links are valid."""

import re
import runpy
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

from dispatchlab.io import columns
from dispatchlab.policies.loading import BUILT_IN, get_settings_model
from dispatchlab.predictors.eta.models import ABLATIONS, MODELS
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.scenarios.schema import Scenario

DOCS = Path(__file__).parents[2] / "docs"


def walk_keys(annotation):
    """Yield the name of each field of the models in `annotation`, recursively."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from walk_keys(field.annotation)
    for argument in get_args(annotation):
        yield from walk_keys(argument)


def find_inline_code_words(page):
    """Return the words in the inline code of the manual's `page`."""
    text = re.sub(r"(?s)```.*?```", "", (DOCS / page).read_text(encoding="utf-8"))
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def test_reference_mentions_every_key():
    pages = "scenario.md", "studies.md", "rides.md", "freight.md", "electric.md"
    assert set(walk_keys(Scenario)).difference(*map(find_inline_code_words, pages)) == set()


@pytest.mark.parametrize("policy", BUILT_IN)
def test_reference_mentions_every_built_in_policy_setting(policy):
    words = {*policy.split("-"), *get_settings_model(policy).model_fields}
    assert words - find_inline_code_words("scenario.md") - find_inline_code_words("freight.md") == set()


@pytest.mark.parametrize("table", ["TRIP_LOG", "ORDER_LOG", "ROSTER", "POINTS", "MATRIX"])
def test_input_guide_mentions_every_column(table):
    assert set(getattr(columns, table).spellings) - find_inline_code_words("inputs.md") == set()


def test_eta_guide_mentions_every_column_and_model():
    assert {*columns.DRIVE_LOG.spellings, *MODELS} - find_inline_code_words("eta.md") - {"date"} <= set(
        ABLATIONS
    )
    assert all(f"`{name}`" in (DOCS / "eta.md").read_text(encoding="utf-8") for name in MODELS)


def test_reference_example_is_valid_scenario(tmp_path):
    example = re.search(r"(?s)```yaml\n(.*?)```", (DOCS / "scenario.md").read_text(encoding="utf-8"))[1]
    for name in ("city.graphml", "trips.csv", "scenario.yaml"):
        (tmp_path / name).write_text(example)
    assert ScenarioFile.open(tmp_path / "scenario.yaml").validate().rides.fleet.size == 300


def test_api_reference_is_up_to_date():
    expected = runpy.run_path(str(DOCS / "generate_api_reference.py"))["format_reference"]()
    actual = (DOCS / "api.md").read_text(encoding="utf-8")
    assert actual == expected, "Run: python docs/generate_api_reference.py"


def test_study_guide_example_runs(capsys):
    exec(re.search(r"(?s)```python\n(.*?)```", (DOCS / "studies.md").read_text(encoding="utf-8"))[1], {})
    assert "Against nearest" in capsys.readouterr().out


@pytest.mark.parametrize(
    "page", [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name
)
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_reinforcement_learning_example_runs(capsys):
    pytest.importorskip("gymnasium")
    page = (DOCS / "reinforcement-learning.md").read_text(encoding="utf-8")
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], {})
    assert 0 < float(capsys.readouterr().out) <= 1
