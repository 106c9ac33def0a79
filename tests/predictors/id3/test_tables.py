"""Training of truck-push trees on user tables, and prediction with them."""

import numpy as np
import pandas as pd
import pytest

from dispatchlab import InputError, predict, train
from dispatchlab.predictors.id3 import rules
from dispatchlab.predictors.id3.tree import Tree
from dispatchlab.reports.trees import render_training_page


def simulate_hires(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "Load No": np.arange(row_count),
            "Ref": [f"R{row}" for row in range(row_count)],
            "Homeward": rng.random(row_count) < 0.5,
            "Stars": rng.integers(3, 6, row_count),
            "Weight, kg": rng.integers(1, 40, row_count) * 100.5,
        }
    )
    is_hired = (table.Homeward | (table.Stars == 5)) & (table["Weight, kg"] > 1500)
    return table.assign(Hired=np.where(is_hired, "yes", "NA"))


def list_rules(training):
    tree = Tree.from_arrays(training.arrays)
    return [rules.format_rule(tree, leaf).lower() for leaf in rules.list_leaves(tree)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("id3") / "model"
    train("truck-push", simulate_hires(900), label="Hired", out=directory, report=False)
    return directory


def write_typed_csv(table, path):
    typed = table.astype(str).assign(**{"Weight, kg": table["Weight, kg"].map("{:,.1f}".format)})
    typed.loc[::3, "Stars"] += ".0"
    typed.loc[::3, "Homeward"] = typed.Homeward.str.upper() + " "
    path.write_text("Hires in March\n\n" + typed.to_csv(index=False))


WRITERS = {
    "plain.csv": lambda table, path: table.to_csv(path, index=False),
    "german.csv": lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="utf-16"),
    "typed.csv": write_typed_csv,
    "book.xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2),
    "log.parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_all_file_formats_give_same_tree_and_predictions(name, tmp_path, model):
    table = simulate_hires(seed=1)
    WRITERS[name](table, tmp_path / name)
    trained = train("truck-push", tmp_path / name, label="hired")
    assert list_rules(trained) == list_rules(train("truck-push", table, label="Hired"))
    assert trained.about["inputs"]["Left out"].startswith("Load No (different in nearly every row), Ref")
    assert predict(model, tmp_path / name).table["prediction"].tolist() == table.Hired.tolist()


def test_predict_requires_only_split_columns(model):
    table = simulate_hires(seed=2)
    queries = table[["Weight, kg", "Stars", "Homeward"]].rename(
        columns={"Stars": "STARS ", "Homeward": "back"}
    )
    actual = predict(model, queries.assign(prediction="mine"), columns={"Homeward": "back"}).table
    assert actual["prediction"].tolist() == table.Hired.tolist()
    assert set(actual["prediction_2"]) == {"mine"}
    with pytest.raises(InputError, match="no column 'Homeward', which the tree splits on"):
        predict(model, queries)


def test_prediction_is_independent_of_other_rows_and_counts_fallbacks(model):
    table = simulate_hires(8, seed=3).assign(Homeward=["perhaps", *[True] * 7], **{"Weight, kg": 3000})
    batch = predict(model, table)
    individual = [predict(model, table[row : row + 1]).table["prediction"].item() for row in range(8)]
    assert batch.table["prediction"].tolist() == individual
    assert batch.fallback_rows == {"a branch for its Homeward": 1}


def test_number_with_unit_is_rejected(model):
    with pytest.raises(InputError, match="row 1: Weight, kg is '3 t'"):
        predict(model, simulate_hires(1).assign(Homeward=True, **{"Weight, kg": "3 t"}))


def test_na_and_none_are_categories_and_only_empty_label_is_missing(tmp_path):
    (tmp_path / "log.csv").write_text("extra,prediction\nNone,NA\nvan,N/A\nVan,n/a\nlift,None\ncrane,\n")
    trained = train("truck-push", tmp_path / "log.csv", label="prediction", out=tmp_path / "model")
    assert trained.about["inputs"]["Skipped"] == "no label: 1"
    actual = predict(tmp_path / "model", tmp_path / "log.csv").table
    assert actual["prediction"].tolist() == ["NA", "N/A", "N/A", "None", "N/A"]


@pytest.mark.parametrize("labels", [[True, False], [1, 0], [0.5, 2.0]])
def test_predictions_keep_label_type(labels, tmp_path):
    table = pd.DataFrame({0: ["a", "b"], 1: labels})
    train("truck-push", table, label=1, out=tmp_path / "model")
    assert repr(predict(tmp_path / "model", table).table["prediction"].tolist()) == repr(labels)


def test_row_number_column_is_excluded_only_with_id_header():
    table = pd.DataFrame({"loadId": range(40), "number of waybills": range(40), "y": [0] * 20 + [1] * 20})
    assert list_rules(train("truck-push", table, label="y"))[0] == "if number of waybills <= 19 then 0"


def test_held_out_fifth_is_selected_by_date_column():
    days = pd.date_range("2025-03-01", periods=100)[::-1]
    table = pd.DataFrame({"Posted": days.strftime("%d/%m/%Y"), "x": "a", "y": ["new"] * 20 + ["old"] * 80})
    assert train("truck-push", table, label="y").accuracy["accuracy"][0] == 0
    assert train("truck-push", table.drop(columns="Posted"), label="y").accuracy["accuracy"][0] == 1


def test_sorted_table_is_also_evaluated_on_random_fifth(shared):
    trained = train("truck-push", shared / "data" / "id3" / "car.csv", label="class")
    latest_accuracy, random_accuracy = trained.accuracy["accuracy"]
    assert latest_accuracy < 0.75 and random_accuracy > 0.85
    assert "only the random fifth is a fair test" in render_training_page(trained)


def test_report_collapses_large_tree_and_escapes_names():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice([f"<b>{n}" for n in range(30)], (3000, 3)), columns=["<i>", "b", "y"])
    page = render_training_page(train("truck-push", table, label="y", prune=False))
    assert 20 < page.count('class="box') < 70 and " collapsed" in page
    assert "<b>1" not in page and "&lt;i&gt; = &lt;b&gt;1" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--label. Its columns are: Load No, Ref, Homeward"),
        ({"label": "Hire"}, "Did you mean 'Hired'"),
        ({"label": "Ref"}, "'Ref' has 300 values"),
        ({"label": "Hired", "ignore": "Star"}, "--ignore is 'Star'"),
        ({"label": "Hired", "ignore": ["hired"]}, "which is the label"),
        ({"label": "Hired", "ignore": ["Ref", "Homeward", "Stars", "Weight, kg"]}, "no column to predict"),
    ],
)
def test_error_names_invalid_option(options, message):
    with pytest.raises(InputError, match=message):
        train("truck-push", simulate_hires(), **options)


@pytest.mark.parametrize(
    ("marks", "cells", "expected"),
    [
        (".,", ["1.500", "900"], ["yes", "no"]),
        (",.", ["1.500", "2000"], ["no", "yes"]),
        (",.", ["1,500", "15.125", "2"], ["yes", "no", "no"]),
        (",.", ["1.500", "900,5"], ["yes", "no"]),
    ],
)
def test_model_stores_decimal_mark_per_column(tmp_path, marks, cells, expected):
    prices = np.linspace(100, 2000, 60)
    price_texts = [f"{price:,.2f}".translate(str.maketrans(",.", marks)) for price in prices]
    table = pd.DataFrame({"price": price_texts, "hired": np.where(prices > 1100, "yes", "no")})
    train("truck-push", table, label="hired", out=tmp_path / "model", report=False)
    assert (
        predict(tmp_path / "model", pd.DataFrame({"price": cells})).table["prediction"].tolist() == expected
    )


def test_unseen_number_maps_to_nearest_and_total_row_is_ignored(tmp_path):
    rows = "".join(f"a,{stars},{int(stars >= 4.5)}\n" for stars in [3, 3.5, 4, 4.5, 5] * 8)
    (tmp_path / "log.csv").write_text(f"depot,stars,hired\n{rows}Total,160,16\n")
    training = train("truck-push", tmp_path / "log.csv", label="hired", out=tmp_path / "model", report=False)
    assert Tree.from_arrays(training.arrays).classes == ("0", "1")
    actual = predict(tmp_path / "model", pd.DataFrame({"stars": [4.8, 4.3, 4.2, 1, 6]}))
    assert actual.table["prediction"].astype(int).tolist() == [1, 1, 0, 0, 1]
