"""ID3Classifier against published values and a reference implementation."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.utils.estimator_checks import check_estimator

from dispatchlab import ID3Classifier, InputError
from dispatchlab.predictors.id3 import rules
from dispatchlab.predictors.id3.paper import list_combinations, paper_tree
from dispatchlab.predictors.id3.tree import Tree


def is_pushed_in_paper(row):
    if row.familiarity == "familiar":
        return True
    if row.familiarity == "somewhat":
        return row.waybills != "few" if row.return_trip == "yes" else row.stars != "3 or fewer"
    return {"5": True, "4": row.return_trip == "yes", "3 or fewer": row.waybills == "many"}[row.stars]


ROWS = list_combinations()
PUSHED = np.array([is_pushed_in_paper(row) for row in ROWS.itertuples()])


def fit_unpruned(X, y):
    return ID3Classifier(prune=False).fit(pd.DataFrame(X), y)


def compute_gain(values, labels):
    parts = pd.crosstab(np.asarray(values), np.asarray(labels)).to_numpy()
    return entropy(parts.sum(axis=0), base=2) - parts.sum(axis=1) @ entropy(parts, base=2, axis=1) / len(
        labels
    )


@pytest.mark.filterwarnings("ignore")
def test_classifier_passes_scikit_learn_checks():
    check_estimator(ID3Classifier())


@pytest.mark.parametrize(
    ("name", "root", "bits"),
    [("weather", "outlook", 0.2467), ("car", "safety", 0.2622), ("mushroom", "odor", 0.9061)],
)
def test_root_gains_match_published_values(shared, name, root, bits):
    table = pd.read_csv(shared / "data" / "id3" / f"{name}.csv")
    model = ID3Classifier().fit(table.drop(columns="class"), table["class"])
    assert model.gain_table()["gain"].head(1).to_dict() == {root: pytest.approx(bits, abs=0.0001)}
    assert all(rule.startswith(f"IF {root} = ") for rule in model.rules())


@pytest.mark.parametrize(
    ("counts", "bits"),
    [([7, 0, 3, 2, 2, 6], 0.40375), ([7, 1, 4, 1, 1, 6], 0.36612), ([5, 3, 7, 5], 0.0016)],
)
def test_gains_match_paper(counts, bits):
    values, labels = np.divmod(np.repeat(range(len(counts)), counts), 2)
    assert fit_unpruned({"x": values}, labels).gain_table().loc["x", "gain"] == pytest.approx(
        bits, abs=0.0005
    )


def test_paper_tree_classifies_all_54_combinations_with_13_rules():
    tree = Tree.from_arrays(paper_tree().to_arrays())
    assert (len(ROWS.drop_duplicates()), len(tree.leaves), tree.classes) == (54, 13, ("no", "yes"))
    assert tree.predict_proba(ROWS[ROWS.columns[::-1]])[:, 1].tolist() == PUSHED.tolist()
    assert rules.format_rule(tree, rules.list_leaves(tree)[3]) == (
        "IF familiarity = somewhat AND return_trip = yes AND waybills = few THEN no"
    )


def test_unpruned_tree_reproduces_paper_labels():
    assert fit_unpruned(ROWS, PUSHED).predict(ROWS).tolist() == PUSHED.tolist()


def test_pruning_shrinks_tree_on_noisy_labels_without_accuracy_loss():
    sizes = []
    scores = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        sample_rows = rng.integers(54, size=900)
        labels = PUSHED[sample_rows] ^ (rng.random(900) < 0.1)
        models = [ID3Classifier(prune).fit(ROWS.iloc[sample_rows], labels) for prune in (True, False)]
        sizes.append([len(model.rules()) for model in models])
        scores.append([model.score(ROWS, PUSHED) for model in models])
    assert all(pruned < unpruned for pruned, unpruned in sizes)
    assert np.mean(sizes, axis=0)[0] < np.mean(sizes, axis=0)[1] / 2
    assert np.mean(scores, axis=0)[0] >= np.mean(scores, axis=0)[1]


def test_pruning_preserves_probabilities_of_rare_class():
    rng = np.random.default_rng(0)
    rows = ROWS.iloc[rng.integers(54, size=3000)]
    model = ID3Classifier().fit(rows, rng.random(3000) < np.where(rows.return_trip == "yes", 0.3, 0.05))
    probabilities = pd.Series(model.predict_proba(ROWS)[:, 1]).groupby(ROWS.return_trip).mean()
    assert probabilities.to_dict() == pytest.approx({"yes": 0.3, "no": 0.05}, abs=0.03)


def derive_textbook_rules(rows, labels, path=()):
    """Return the rules of ID3 for `rows` and `labels` by recursion, below the conditions `path`."""
    gains = {
        name: round(compute_gain(cells, labels), 9) for name, cells in rows.items() if cells.nunique() > 1
    }
    if labels.nunique() == 1 or not gains:
        return [f"IF {' AND '.join(path) or 'any row'} THEN {labels.mode()[0]}"]
    best_column = max(gains, key=gains.get)
    parts = (
        (part, labels[part.index], (*path, f"{best_column} = {value}"))
        for value, part in rows.groupby(best_column)
    )
    return [rule for part in parts for rule in derive_textbook_rules(*part)]


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.sampled_from("pqr")] * 4), min_size=1, max_size=30))
def test_rules_match_textbook_algorithm(rows):
    table = pd.DataFrame(rows, columns=list("abcy"))
    labels = table.pop("y")
    assert fit_unpruned(table, labels).rules() == derive_textbook_rules(table, labels)


@pytest.mark.parametrize("seed", range(3))
def test_numeric_gain_equals_gain_of_best_cut(seed):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random(40) < 0.2, np.nan, rng.normal(size=40))
    labels = rng.integers(3, size=40)
    expected_gain = max(compute_gain(np.where(np.isnan(x), 2, x > cut), labels) for cut in x)
    model = fit_unpruned({"x": x}, labels)
    assert model.gain_table().loc["x", "gain"] == pytest.approx(expected_gain)
    assert (model.predict(pd.DataFrame({"x": x})) == labels)[~np.isnan(x)].all()


def test_numeric_interval_gives_two_round_cuts():
    tonnes = np.arange(0.25, 30, 0.5)
    assert fit_unpruned({"t": [*tonnes, None]}, [*((tonnes > 8) & (tonnes < 20)), False]).rules() == [
        "IF t <= 8 THEN False",
        "IF t <= 20 AND t > 8 THEN True",
        "IF t > 20 THEN False",
        "IF t has no number THEN False",
    ]


def test_rules_agree_with_predict():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=400), "b": rng.integers(3, size=400)})
    model = ID3Classifier().fit(table, (np.sin(3 * table.a) + table.b + rng.normal(size=400) / 4 > 1) * 1)
    rule_predictions = pd.Series(-1, table.index)
    for rule in model.rules():
        condition, label = re.fullmatch("IF (.*) THEN (.*)", rule).groups()
        rule_predictions[table.eval(condition.replace(" = ", " == ").replace("AND", "and"))] += 1 + int(label)
    assert rule_predictions.tolist() == model.predict(table).tolist()


def test_blank_is_category_and_unseen_value_gets_majority_class():
    model = fit_unpruned({"x": ["a", "a", "a", "b", None]}, ["no", "no", "no", "yes", "yes"])
    queries = pd.DataFrame({"x": ["new", " ", np.nan, "NULL", " B"]})
    assert model.predict_proba(queries)[:, 1].tolist() == [0.4, 1, 1, 1, 1]
    assert model.draw().splitlines()[1:] == [
        "├─ x = a: no (3 of 3)",
        "├─ x = b: yes (1 of 1)",
        "└─ x is blank: yes (1 of 1)",
    ]


def test_equivalent_spellings_are_one_category():
    cells = [True, "TRUE", "true ", 5, "5.0", "5,0", 1, 1.0, "Big  Van", "big van", "10", "1,000"]
    labels = [0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 5]
    assert [rule[7:-7] for rule in fit_unpruned({"x": cells}, labels).rules()] == [
        "1",
        "5",
        "10",
        "1,000",
        "Big Van",
        "True",
    ]


def test_id_and_high_cardinality_noise_columns_are_not_preferred():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"load": [f"L{row}" for row in range(900)], "truck": rng.integers(300, size=900)})
    table = table.assign(truck="T" + table.truck.astype(str), home=rng.random(900) < 0.5)
    model = ID3Classifier().fit(table, table.home ^ (rng.random(900) < 0.25))
    assert model.gain_table().loc["load", "kind"] == "id"
    assert model.rules()[0].startswith("IF home = False")
    assert model.score(table.assign(load="new", truck="new"), table.home) == 1


def test_nominal_integers_are_categories_and_counts_are_numbers():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(100, 160, (3000, 2)), columns=["depot", "waybills"])
    model = ID3Classifier().fit(table, (rng.random(160) < 0.5)[table.depot] & (table.waybills > 120))
    assert model.gain_table()["kind"].to_dict() == {"depot": "categories", "waybills": "numbers"}


def test_error_names_missing_label_or_column():
    with pytest.raises(InputError, match="position 1"):
        fit_unpruned({"x": ["a", "b"]}, ["yes", None])
    with pytest.raises(InputError, match="'stars'"):
        paper_tree().predict_proba(ROWS.drop(columns="stars"))


def test_stored_tree_does_not_import_scikit_learn():
    code = "import sys, dispatchlab.predictors.id3.paper; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
