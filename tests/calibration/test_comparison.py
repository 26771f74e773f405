import numpy as np
import pandas as pd
import pytest
from bmc.calibration.comparison import compare_scores
from sklearn.metrics import roc_auc_score

from bmc import metrics
from bmc.calibration.fitting import fit_score
from bmc.errors import BmcError
from bmc.store import Store
from scripts import compare_scores as script
from tests.support.scores import FITTING_SETS, TEST_SETS, write_store


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    store = write_store(tmp_path_factory.mktemp("fitting"), FITTING_SETS, range(400))
    return [fit_score(store), fit_score(store, "temperature")]


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    """Other images under the fitting images' names, and with a fitting corruption too."""
    sets = TEST_SETS + FITTING_SETS[1:]
    return write_store(tmp_path_factory.mktemp("test"), sets, range(1000, 1600))


@pytest.fixture(scope="module")
def table(held_out, fitted):
    return compare_scores(held_out, fitted, resamples=200).set_index(["score", "metric", "versus"])


def outcomes(out, score):
    store = Store(out)
    (series,) = [one for one in store.series() if one.method == "bmc"]
    results = [store.read(series, name) for name in TEST_SETS]
    return [(score(one.prediction), one.prediction.label == one.labels) for one in results]


def test_values_equal_direct_computation_on_the_papers_corruptions(held_out, fitted, table):
    clean, *shifted = outcomes(held_out, fitted[0])
    confidence, correct = map(np.concatenate, zip(*shifted, strict=True))
    expected = {
        "clean_accuracy": clean[1].mean(),
        "clean_ece": metrics.ece(*clean),
        "shifted_ece": np.median([metrics.ece(*one) for one in shifted]),
        "clean_auroc": roc_auc_score(clean[1], clean[0]),
        "shifted_auroc": roc_auc_score(correct, confidence),
    }
    found = {metric: table.loc[("fitted", metric, ""), "value"] for metric in expected}
    assert found == pytest.approx(expected)
    assert set(table["shifted_images"]) == {3 * 600}


def test_chance_ece_matches_the_normal_approximation(held_out, fitted, table):
    def expected(confidence):  # each bin's gap is about normal, and E|N(0, v)| = √(2v/π)
        variance = np.bincount(metrics.bin_index(confidence, 15), confidence * (1 - confidence))
        return np.sqrt(2 * variance / np.pi).sum() / len(confidence)

    _, *shifted = outcomes(held_out, fitted[0])
    median = np.median([expected(confidence) for confidence, _ in shifted])
    assert table.loc[("fitted", "chance_ece", ""), "value"] == pytest.approx(median, rel=0.07)


def test_ratios_are_against_the_best_method_and_the_baselines(table):
    def shifted(score, versus=""):
        return table.loc[(score, "shifted_ece", versus), "value"]

    best = min(shifted("vanilla"), shifted("bmc"))
    assert shifted("fitted", "best method") == pytest.approx(shifted("fitted") / best)
    expected = shifted("fitted") / shifted("temperature")
    assert shifted("fitted", "temperature") == pytest.approx(expected)


def test_differences_are_paired(table):
    own = table.loc[("temperature", "clean_auroc", "")]
    difference = table.loc[("temperature", "clean_auroc", "vanilla")]
    assert 0 < difference["high"] - difference["low"] < (own["high"] - own["low"]) / 3


def test_renamed_fitting_images_are_refused_or_left_out_with_their_copies(fitted, tmp_path):
    write_store(tmp_path, TEST_SETS, range(350, 500), prefix="renamed", dataset="elsewhere")
    with pytest.raises(BmcError, match="50 of the 150 test images"):
        compare_scores(tmp_path, fitted)
    table = compare_scores(tmp_path, fitted, leave_out_fitting_images=True, resamples=0)
    assert table.loc[0, ["clean_images", "shifted_images"]].tolist() == [100, 300]


@pytest.mark.parametrize(
    ("change", "message"), [({"mask": 5}, "mask is 5, not 3"), ({"weights": "w2"}, "w2, not w1")]
)
def test_a_score_for_other_settings_is_refused(fitted, tmp_path, change, message):
    write_store(tmp_path, TEST_SETS, range(1000, 1050), **change)
    with pytest.raises(BmcError, match=message):
        compare_scores(tmp_path, fitted[:1])


def test_a_sweep_gets_labelled_rows_and_needs_no_shifted_sets(fitted, tmp_path):
    for mask in (3, 5):
        write_store(tmp_path, TEST_SETS[:1], range(1000, 1050), mask=mask)
    names = set(compare_scores(tmp_path, fitted, resamples=10)["score"])
    assert {"bmc mask=3", "bmc mask=5", "fitted mask=3", "temperature"} <= names
    assert "fitted mask=5" not in names


def test_script_prints_and_writes_the_table(held_out, fitted, table, tmp_path, capsys):
    fitted[0].save(tmp_path / "score.json")
    flags = ["--fitted", tmp_path / "score.json", "--out", tmp_path / "t.csv", "--resamples", 200]
    script.main([str(argument) for argument in (held_out, *flags)])
    row = table.loc[("fitted", "shifted_ece", "")]
    assert f"{row['value']:.3f} ({row['low']:.3f}, {row['high']:.3f})" in capsys.readouterr().out
    assert "best method" in set(pd.read_csv(tmp_path / "t.csv")["versus"])
