"""Each guarantee over many fits, and against MAPIE."""

import json
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from mapie.classification import SplitConformalClassifier
from mapie.risk_control import BinaryClassificationController
from scipy.stats import binom
from sklearn.base import BaseEstimator, ClassifierMixin

from bmc.decisions import Goals, Rules, Sample, acceptance, conformal
from bmc.errors import BmcError
from scripts import check_guarantees
from tests.support.runs import bmc_run
from tests.support.scores import CLASSES, FITTING_SETS, overconfident, write_store

FITS = 200


def images(count, seed=0):
    """A prediction with every output that the rules read, and the true classes."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, CLASSES, count)
    outputs = {
        "features": rng.normal(size=(count, 6)) + 3 * np.eye(6)[truth],
        "roughness": rng.lognormal(size=count),
    }
    return replace(overconfident(truth, rng), outputs=outputs), truth


def fit(goals, prediction, truth):
    return Rules.fit(goals, Sample.of(prediction, prediction.mu.astype(float), truth))


@pytest.fixture(scope="module")
def outcomes():
    """Fitting images are drawn from a whole population, on which each rate is then exact."""
    goals, rng = Goals(max_error=0.2, coverage=0.9, probability=0.9), np.random.default_rng(1)
    (population, truth), rows = images(3000), []
    for _ in range(FITS):
        drawn = rng.integers(0, len(truth), 1200)
        rules = fit(goals, population.take(drawn), truth[drawn])
        accepted, sets, unknown, _ = rules(population, population.mu.astype(float))
        assert not (accepted & unknown).any()
        covered = np.mean([k in one for k, one in zip(truth.tolist(), sets, strict=True)])
        error = (population.label != truth)[accepted].mean()
        rows.append({"error": error, "covered": covered, "unknown": unknown.mean()})
    return pd.DataFrame(rows)


def test_the_error_among_accepted_images_keeps_its_bound(outcomes):
    assert (outcomes["error"] > 0.2).mean() <= 0.1
    assert outcomes["error"].median() > 0.15  # and not by accepting too few


def test_sets_cover_the_true_class_as_often_as_asked(outcomes):
    assert 0.9 - 3 * outcomes["covered"].sem() <= outcomes["covered"].mean() < 0.91


def test_false_alarms_come_at_the_stated_rate(outcomes):
    assert 0.04 < outcomes["unknown"].mean() <= 0.05 + 3 * outcomes["unknown"].sem()


@pytest.mark.parametrize("count", [60, 150, 600])  # few images, two starts and three
def test_a_bound_that_is_just_false_at_every_threshold_is_seldom_proved(count):
    rng, proved = np.random.default_rng(count), 0
    for _ in range(1000):
        confidence, correct = rng.random(count), rng.random(count) > 0.1001
        thresholds = acceptance.candidates(rng.random(50))
        proved += acceptance.threshold(thresholds, confidence, correct, 0.1, 0.9) is not None
    assert 10 < proved <= binom.ppf(0.999, 1000, 0.1)


class Given(ClassifierMixin, BaseEstimator):
    """For MAPIE: a classifier whose inputs are its probabilities."""

    classes_, n_features_in_ = np.arange(CLASSES), CLASSES

    def fit(self, *_):
        return self

    def predict_proba(self, probabilities):
        return probabilities

    def predict(self, probabilities):
        return probabilities.argmax(1)


@pytest.mark.parametrize("coverage", [0.6, 0.9, 0.98])
def test_sets_are_mapies_with_the_predicted_class_added(coverage):
    (fitting, truth), (new, _) = images(499), images(2000, seed=1)
    mapie = SplitConformalClassifier(Given(), confidence_level=coverage, conformity_score="lac")
    mapie.conformalize(np.exp(fitting.log_probs.astype(float)), truth)
    expected = mapie.predict_set(np.exp(new.log_probs.astype(float)))[1][..., 0]
    expected[np.arange(len(new)), new.label] = True
    sets = fit(Goals(coverage=coverage), fitting, truth)(new, new.mu).sets
    assert list(map(sorted, sets)) == [np.flatnonzero(row).tolist() for row in expected]
    assert [one[0] for one in sets] == new.label.tolist()


@pytest.mark.filterwarnings("ignore:Fixed sequence testing requires")
@pytest.mark.parametrize("seed", range(5))
def test_with_one_start_the_threshold_is_that_of_mapies_fixed_sequence(seed, monkeypatch):
    monkeypatch.setattr(acceptance, "STARTS", (0.3,))
    prediction, truth = images(1500, seed)
    confidence, correct = prediction.mu.astype(float), prediction.label == truth
    thresholds = acceptance.candidates(images(300, 99)[0].mu.astype(float))
    # Accepting is predicting "right", so the error among accepted images is 1 − precision.
    mapie = BinaryClassificationController(
        lambda values: np.column_stack([1 - values, values]),
        risk="precision",
        target_level=0.8,
        confidence_level=0.95,
        list_predict_params=thresholds[acceptance.SHARES >= 0.3].clip(0),
        fwer_method="fixed_sequence",
    ).calibrate(confidence, correct.astype(int))
    found = acceptance.threshold(thresholds, confidence, correct, 0.2, 0.95)
    assert found == min(mapie.valid_predict_params)


@pytest.mark.parametrize(("share", "fewest"), [(0.5, 1), (0.9, 9), (0.95, 19), (0.98, 49)])
def test_with_the_fewest_values_the_limit_is_the_largest(share, fewest):
    assert conformal.fewest(share) == fewest
    assert conformal.limit(np.arange(fewest), share) == fewest - 1


def named_count(goals, prediction, truth):
    with pytest.raises(BmcError) as refusal:
        fit(goals, prediction, truth)
    return int(
        re.search(r"needs (?:at least|about) ([\d,]+)", str(refusal.value))[1].replace(",", "")
    )


@pytest.mark.parametrize(
    "goals", [Goals(0.05), Goals(0.01), Goals(coverage=0.99), Goals(false_alarms=0.01), Goals()]
)
def test_the_count_that_is_named_is_enough_for_a_model_that_is_always_right(goals):
    prediction, _ = images(1000)
    few = prediction.take(slice(8))
    enough = prediction.take(slice(named_count(goals, few, few.label)))
    assert fit(goals, enough, enough.label).goals == goals


def test_more_images_never_fail_a_model_that_is_always_right():
    rng = np.random.default_rng(0)
    for count in range(acceptance.fewest_accepted(0.1, 0.95), 100):
        thresholds = acceptance.candidates(rng.random(count // 3))
        assert acceptance.threshold(thresholds, rng.random(count), np.ones(count, bool), 0.1, 0.95)


def test_a_goal_at_the_edge_of_the_possible_is_refused():
    with pytest.raises(BmcError, match="is a share"):
        Goals(coverage=1 - 1e-10)


def test_the_count_for_a_model_with_errors_is_mostly_enough():
    goals, proved = Goals(max_error=0.2), 0
    counts = [named_count(goals, *images(40, seed)) for seed in (0, 1, 2, 3, 4)]
    assert np.median(counts) < 1500
    for seed, count in enumerate(counts * 4):
        with suppress(BmcError):
            proved += fit(goals, *images(count, 100 + seed)).goals == goals
    assert proved >= 10


def test_a_bound_that_no_count_would_prove_is_called_so():
    prediction, truth = images(2000)
    with pytest.raises(BmcError, match="no number would"):
        fit(Goals(max_error=0.05), prediction, np.roll(truth, 1))


def test_rules_are_strict_json_even_if_true_classes_were_ruled_out():
    prediction, truth = images(200)
    log_probs = np.where(np.eye(CLASSES, dtype=bool)[prediction.label], 0, -np.inf)
    certain = replace(prediction, log_probs=log_probs.astype(np.float32))
    rules = fit(Goals(max_error=0.6, coverage=0.95), certain, truth)
    again = Rules.from_json(json.loads(json.dumps(rules.as_json(), allow_nan=False)))
    np.testing.assert_equal(again(certain, certain.mu), rules(certain, certain.mu))
    assert set(map(len, again(certain, certain.mu).sets)) == {CLASSES}


def test_only_a_folder_that_is_drawn_otherwise_looks_unlike():
    rules = fit(Goals(), *images(1000))

    def looks_unlike(folder):
        return rules.look_unlike(folder.mu, rules(folder, folder.mu).strangeness)

    assert not any(looks_unlike(images(count, count)[0]) for count in (1, 2, 30, 300, 20_000))
    folder, _ = images(200, seed=1)
    moved = {**folder.outputs, "features": folder["features"] - 1.5}
    assert looks_unlike(replace(folder, outputs=moved))
    assert looks_unlike(folder.take(folder.mu < 0.9))


def test_the_script_fails_when_a_guarantee_is_broken(tmp_path, monkeypatch):
    store = write_store(tmp_path, FITTING_SETS[:1], range(1000))
    flags = [str(store), "--score=softmax", "--labels=400", "--splits=20", "--max-error=0.2"]
    check_guarantees.main(flags)
    monkeypatch.setattr(conformal, "limit", lambda values, _: float(np.quantile(values, 0.9)))
    monkeypatch.setattr(acceptance, "threshold", lambda *_: 0.0)
    with pytest.raises(SystemExit, match="--max-error, --coverage, --false-alarms"):
        check_guarantees.main(flags)


@pytest.mark.slow
@pytest.mark.real_data
def test_the_published_resnet20_on_all_of_cifar10(real_data, tmp_path):
    bmc_run(
        *("dataset=cifar10", f"dataset.root={real_data / 'cifar10'}", "split=clean"),
        *("model=resnet20", f"model.weights={real_data / 'weights/resnet20-12fca82f.th'}"),
        *("method=witnesses", f"out={tmp_path}", "report=false"),
    )
    check_guarantees.main([str(tmp_path), "--out", str(tmp_path / "table.csv")])
    table = pd.read_csv(tmp_path / "table.csv", index_col="measure")
    assert table.loc["accepted", "5%"] >= 0.75
    assert table.loc["error over the bound", "mean"] <= 0.05
    assert table.loc["classes a set", "mean"] <= 2
