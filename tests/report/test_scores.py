"""Further scores from the store: their values, what a fit may see, and what old rows lack."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import bmc
from bmc import metrics
from bmc.calibration.fitting import fit_score
from bmc.errors import BmcError
from bmc.report.estimates import Estimates
from bmc.report.gathering import read_studies
from bmc.scores.registry import find_all
from bmc.store import CLEAN, SetName, Store
from scripts import compare_scores
from tests.support.scores import FITTING_SETS, TEST_SETS, write_store

SHIFTED = SetName("shift", origin="generated")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_score(write_store(tmp_path_factory.mktemp("fitting"), FITTING_SETS, range(400)))


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    """Other images under the fitting images' names."""
    return write_store(tmp_path_factory.mktemp("test"), TEST_SETS, range(1000, 1600))


def study_of(out, *scores):
    (study,) = read_studies(Store(out), find_all(scores))
    return study, {entry.label: entry for entry in study.entries}


def outcomes(out, score):
    store = Store(out)
    (series,) = [one for one in store.series() if one.method == "bmc"]
    results = [store.read(series, name) for name in TEST_SETS]
    return [(score(one.prediction), one.prediction.label == one.truth) for one in results]


def test_values_equal_direct_computation(held_out, fitted):
    study, entries = study_of(held_out, fitted)
    estimates, entry = Estimates(study, 15, 200), entries["BMC + fitted"]
    clean, *shifted = outcomes(held_out, fitted)
    confidence, correct = map(np.concatenate, zip(*shifted, strict=True))
    expected = {
        (CLEAN, "ece"): metrics.ece(*clean),
        (CLEAN, "error_auroc"): roc_auc_score(clean[1], clean[0]),
        (SHIFTED, "median_ece"): np.median([metrics.ece(*one) for one in shifted]),
        (SHIFTED, "pooled_ece"): metrics.ece(confidence, correct),
        (SHIFTED, "error_auroc"): roc_auc_score(correct, confidence),
    }
    found = {key: estimates.interval(key[0], entry, key[1]).value for key in expected}
    assert found == pytest.approx(expected)

    def by_chance(confidence):  # each bin's gap is about normal, and E|N(0, v)| = √(2v/π)
        variance = np.bincount(metrics.bin_index(confidence, 15), confidence * (1 - confidence))
        return np.sqrt(2 * variance / np.pi).sum() / len(confidence)

    median = np.median([by_chance(confidence) for confidence, _ in shifted])
    assert estimates.interval(SHIFTED, entry, "chance_ece").value == pytest.approx(median, rel=0.08)

    plain = estimates.interval(SHIFTED, entries["Vanilla"], "pooled_ece").value
    ratio = estimates.difference(SHIFTED, entry, entries["Vanilla"], "pooled_ece", np.divide)
    assert ratio.low < ratio.value == pytest.approx(expected[SHIFTED, "pooled_ece"] / plain)


def test_no_image_meets_a_fit_that_saw_it_or_its_original(held_out):
    """Each set has its own predictions, so an image is known by its place in its set."""
    store = Store(held_out)
    (series,) = [one for one in store.series() if one.method == "vanilla"]
    places = {
        row.tobytes(): place
        for name in TEST_SETS
        for place, row in enumerate(store.read(series, name).prediction.log_probs)
    }

    def known(prediction, _=None):
        return [places[row.tobytes()] for row in prediction.log_probs]

    @bmc.scores.score(fit=known, methods="vanilla")
    def spy(prediction, seen):
        return np.where(np.isin(known(prediction), seen), -1, len(seen))

    _, entries = study_of(held_out, spy)
    for result in entries["Vanilla + spy"].sets.values():
        assert result.images.confidence.tolist() == [480] * 600  # four folds of five


def test_a_file_leaves_out_its_renamed_images_and_their_copies(fitted, tmp_path):
    write_store(tmp_path, TEST_SETS, range(350, 500), prefix="renamed", dataset="elsewhere")
    _, entries = study_of(tmp_path, fitted)
    assert [entries["BMC + fitted"].images(name) for name in TEST_SETS] == [100] * 4
    assert entries["BMC"].images(CLEAN) == 150


@pytest.mark.parametrize(
    ("change", "message"), [({"mask": 5}, "mask is 5, not 3"), ({"weights": "w2"}, "w2, not w1")]
)
def test_a_file_for_other_settings_is_refused(fitted, tmp_path, change, message):
    write_store(tmp_path, TEST_SETS, range(1000, 1050), **change)
    with pytest.raises(BmcError, match=message):
        study_of(tmp_path, fitted)


def test_rows_without_an_output_say_which_run_adds_it(held_out):
    with pytest.raises(BmcError, match=r"(?s)logits.*method=vanilla 'scores=\[energy\]'.*product"):
        study_of(held_out, "energy")


def test_an_unknown_score_lists_the_choices(held_out):
    with pytest.raises(BmcError, match=r"'enrgy'.*energy.*product"):
        study_of(held_out, "enrgy")


def test_the_script_leaves_out_the_fitting_corruptions(fitted, tmp_path, capsys):
    write_store(tmp_path, TEST_SETS + FITTING_SETS[1:], range(350, 450))
    fitted.save(tmp_path / "score.json")
    flags = [tmp_path, "--fitted", tmp_path / "score.json", "--out", tmp_path / "t.csv"]
    compare_scores.main(list(map(str, flags)))
    assert "| BMC + fitted |" in capsys.readouterr().out
    assert set(pd.read_csv(tmp_path / "t.csv").query("metric == 'pooled_ece'")["n"]) == {3 * 50}
