from functools import partial

import numpy as np
import pytest
from scipy import stats

from bmc import metrics
from bmc.errors import BmcError
from bmc.metrics import Bootstrap, interval


def calibrated(images, seed=0):
    generator = np.random.default_rng(seed)
    confidence = generator.uniform(0.3, 1, images).round(2)
    return confidence, generator.random(images) < confidence


@pytest.mark.parametrize(
    "metric",
    [
        metrics.ece,
        metrics.auroc,
        metrics.fpr95,
        metrics.aurc,
        partial(metrics.accuracy_above, threshold=0.7),
        lambda values, _, **weights: metrics.mean(values, **weights),
        lambda values, _, **weights: metrics.mode(values, 10, 1, **weights),
    ],
)
def test_weights_are_the_same_as_repeating_images(metric):
    confidence, correct = calibrated(80)
    weights = np.random.default_rng(1).poisson(1, (20, 80)).astype(np.uint8)
    expected = [metric(confidence.repeat(row), correct.repeat(row)) for row in weights]
    np.testing.assert_allclose(metric(confidence, correct, weights=weights), expected)


def test_interval_of_a_mean_matches_scipy():
    values = np.random.default_rng(0).exponential(size=600)
    ids = [f"image {index}" for index in range(600)]
    ours = interval(Bootstrap(ids, resamples=3000)(metrics.mean, ids, values))
    theirs = stats.bootstrap((values,), np.mean, method="percentile", random_state=0)
    assert ours.value == pytest.approx(values.mean())
    assert ours[1:] == pytest.approx(tuple(theirs.confidence_interval), abs=0.007)


def test_copies_of_one_source_do_not_narrow_the_interval():
    _, correct = calibrated(100)
    ids = np.arange(100)
    resample = Bootstrap(ids)
    copied = resample(metrics.mean, np.tile(ids, 16), np.tile(correct, 16))
    np.testing.assert_allclose(copied, resample(metrics.mean, ids, correct))


def test_differences_are_paired_whatever_the_order():
    values, ids = np.random.default_rng(0).normal(size=50), np.arange(50)
    ahead = Bootstrap(ids)(metrics.mean, ids, values + 0.01)
    behind = Bootstrap(ids[::-1])(metrics.mean, ids[::-1], values[::-1])
    assert interval(ahead - behind) == pytest.approx((0.01, 0.01, 0.01), abs=1e-6)
    assert interval(ahead).high - interval(ahead).low > 0.3


def test_centring_keeps_a_median_of_small_sets_inside_its_interval():
    ids = np.arange(100)
    resample = Bootstrap(ids)
    median = np.median([resample(metrics.ece, ids, *calibrated(100, s)) for s in range(16)], axis=0)
    assert interval(median, centred=False).low > median[0]
    assert interval(median).low < median[0] < interval(median).high


def test_no_resamples_give_the_estimate_alone():
    value, low, high = interval(Bootstrap([1, 2], resamples=0)(metrics.mean, [1, 2], [3, 5]))
    assert value == 4
    assert np.isnan([low, high]).all()


@pytest.mark.parametrize("stranger", ["b", "z"])
def test_an_unknown_source_is_refused(stranger):
    with pytest.raises(BmcError, match="source ids"):
        Bootstrap(["a", "c"])(metrics.mean, [stranger], [1])


@pytest.mark.parametrize("metric", [metrics.auroc, metrics.aurc, metrics.fpr95])
def test_coarse_ranks_keep_the_estimate_and_barely_move_its_bounds(metric):
    random, size = np.random.default_rng(1), 8000
    correct = random.random(size) < 0.9
    score = random.normal(size=size) + 2 * correct
    found = metrics.Bootstrap(range(size), 200)(metric, np.arange(size), score, correct)
    draws = np.random.default_rng(0).integers(size, size=(200, size))
    exact = np.array([metric(score[rows], correct[rows]) for rows in [slice(None), *draws]])
    assert found[0] == exact[0]
    assert metrics.interval(found) == pytest.approx(metrics.interval(exact), abs=exact.std() / 5)
