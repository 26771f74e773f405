import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from bmc import metrics
from bmc.calibration import FittedScore
from bmc.calibration.fitting import fit_score
from bmc.cli import fit as fit_command
from bmc.errors import BmcError
from bmc.scores.formulas import Logistic, Temperature
from bmc.scores.score_files import binding
from bmc.scores.statistics import statistics
from bmc.store import SetName, Store
from tests.support.scores import (
    FITTING_SETS,
    TEST_SETS,
    TRUE_TEMPERATURE,
    masked,
    overconfident,
    write_store,
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("fitting"), FITTING_SETS, range(1500))


def bmc_fit(*arguments):
    fit_command.main([str(argument) for argument in arguments])


def fresh_predictions(count):
    rng = np.random.default_rng(99)
    labels = rng.integers(0, 4, count)
    return masked(overconfident(labels, rng), labels, rng), labels


def test_temperature_scaling_finds_the_true_temperature(store):
    found = fit_score(store, "temperature").formula.temperature
    assert found == pytest.approx(TRUE_TEMPERATURE, rel=0.06)


def test_logistic_fit_recovers_known_coefficients():
    prediction, _ = fresh_predictions(30_000)
    chance = expit(0.5 + 0.4 * statistics(prediction)["margin"] - 8 * prediction.sigma)
    right = np.random.default_rng(0).random(len(chance)) < chance
    columns = {name: statistics(prediction)[name] for name in ("margin", "sigma")}
    found = Logistic.fit(columns, right, np.ones(len(right)))
    assert found.coefficients == pytest.approx({"margin": 0.4, "sigma": -8}, rel=0.1)
    assert np.abs(found(prediction) - chance).max() < 0.03


def test_fits_calibrate_new_images_and_only_masking_learns_from_sigma(store):
    prediction, labels = fresh_predictions(5000)
    correct = prediction.label == labels
    ours, control = (fit_score(store, kind)(prediction) for kind in ("fitted", "fitted_vanilla"))
    assert metrics.ece(prediction.mu, correct) > 0.1
    assert max(metrics.ece(ours, correct), metrics.ece(control, correct)) < 0.04
    assert metrics.auroc(ours, correct) > metrics.auroc(control, correct) + 0.05


def test_probabilities_of_exactly_zero_and_one_give_finite_scores(store):
    prediction, _ = fresh_predictions(1)
    log_probs = np.where(np.arange(4) == prediction.label[0], 0, -np.inf)[None].astype(np.float32)
    certain = replace(prediction, log_probs=log_probs, mu=np.ones(1), sigma=np.zeros(1))
    assert 0.9 < fit_score(store)(certain) <= 1
    assert Temperature(2.0)(certain) == 1


def test_the_papers_corruptions_play_no_part(store, tmp_path):
    more = write_store(tmp_path, FITTING_SETS + TEST_SETS[1:], range(1500))
    assert fit_score(more) == fit_score(store)
    assert fit_score(more, clean_only=True).fitted_on["images"] == {"clean": 1500}


def test_command_writes_a_small_file_that_gives_the_same_score(store, tmp_path, capsys):
    path = tmp_path / "score.json"
    bmc_fit(store, "--out", path, "--kind", "temperature")
    bmc_fit(store, "--out", path)
    assert "1,500 clean, 1,500 snow" in capsys.readouterr().out
    assert FittedScore.load(path) == fit_score(store)
    assert len(path.read_text().splitlines()) < 50
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert FittedScore.load(path) == fit_score(store)


def test_command_overwrites_nothing_but_score_files(store):
    catalog = store / "predictions" / "toy" / "catalog.json"
    before = catalog.read_bytes()
    with pytest.raises(SystemExit, match="is not a score file"):
        bmc_fit(store, "--out", catalog)
    assert catalog.read_bytes() == before


def test_several_runs_must_be_told_apart(tmp_path):
    for mask in (3, 5):
        write_store(tmp_path, FITTING_SETS, range(100), mask=mask)
    with pytest.raises(BmcError, match="--where mask=3\n  --where mask=5"):
        fit_score(tmp_path)
    assert fit_score(tmp_path, where={"mask": "5"}).valid_for["mask"] == 5
    with pytest.raises(BmcError, match="mask=3 or 5, not 4"):
        fit_score(tmp_path, where={"mask": "4"})
    with pytest.raises(BmcError, match="not 'masc'"):
        fit_score(tmp_path, where={"masc": "3"})


@pytest.mark.parametrize(
    ("sets", "count", "message"),
    [
        ([], 100, "holds no predictions"),
        (FITTING_SETS, 5, "Run on more images"),
        (TEST_SETS, 100, "--clean-only"),
        (FITTING_SETS[1:], 100, "no labelled clean images"),
        ([*FITTING_SETS, SetName("shift", "snow", 3, "released")], 100, "origin=released"),
    ],
)
def test_unfit_stores_are_explained(tmp_path, sets, count, message):
    write_store(tmp_path, sets, range(count))
    with pytest.raises(SystemExit, match=message):
        bmc_fit(tmp_path, "--out", tmp_path / "score.json")
    assert not (tmp_path / "score.json").exists()


@pytest.mark.parametrize(
    "damage",
    [
        {"format": 3},
        {"formula": None},
        {"formula": {"temperature": -1}},
        {"formula": {"intercept": 0, "coefficients": {"luck": 1}}},
        {"formula": {"intercept": float("nan"), "coefficients": {"sigma": 1}}},
        {"formula": {"intercept": 0, "coefficients": {"sigma": "1,5"}}},
        {"valid_for": {}},
        {"images": None},
    ],
)
def test_damaged_files_are_refused(store, tmp_path, damage):
    path = tmp_path / "score.json"
    fit_score(store).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(BmcError, match="not a score file"):
        FittedScore.load(path)


def test_the_same_weights_in_another_architecture_are_refused(store):
    (series,) = (one for one in Store(store).series() if one.method == "bmc")
    rewired = binding("bmc", series.settings, {**series.description, "architecture": "other"})
    assert fit_score(store).differences(rewired) == ["architecture is other, not net"]


def test_clean_images_keep_their_weight_however_many_copies_there_are(tmp_path, monkeypatch):
    copies = [SetName("shift", "snow", level, "generated") for level in (1, 2, 3)]
    write_store(tmp_path, [SetName("clean"), *copies], range(100))
    given = []
    monkeypatch.setattr(Logistic, "fit", lambda *arguments: given.append(arguments[2]))
    fit_score(tmp_path)
    assert given[0] == pytest.approx([0.75 / 100] * 100 + [0.25 / 300] * 300)
