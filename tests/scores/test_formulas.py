"""Each score against an independent computation."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from bmc import BmcError, Prediction, scores
from tests.support.stores import random_prediction


def masked(mu, sigma):
    one = np.ones(1)
    return Prediction(one, one, one[None], np.float32([mu]), np.float32([sigma]), one, one)


def plain(logits, **outputs):
    log_probs = special.log_softmax(logits, 1)
    mu, ones = np.exp(log_probs.max(1)), np.ones(len(logits))
    outputs["log_partition"] = special.logsumexp(logits, 1)
    return Prediction(logits.argmax(1), mu, log_probs, mu, 0 * mu, ones, ones, outputs)


@pytest.mark.parametrize(
    ("mu", "sigma", "expected"),
    [(1, 0, 1), (0.98665, 0.07274, 0.97021), (0.5366, 0.31002, 0.67261)],
)
def test_paper_score_matches_independently_computed_values(mu, sigma, expected):
    assert scores.paper(masked(mu, sigma)) == pytest.approx(expected, abs=1e-5)


def test_sigma_scale_multiplies_sigma():
    expected = 0.3 * 0.6 + 0.7 * 2 / math.pi * math.atan(1 / 2.5)
    assert scores.paper.at(alpha=0.3, sigma_scale=10)(masked(0.6, 0.25)) == pytest.approx(expected)


def test_product_follows_its_formula():
    expected = 0.6 * 2 / math.pi * math.atan(1 / 0.25)
    assert scores.product(masked(0.6, 0.25)) == pytest.approx(expected)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sampled_from(["paper", "mean", "product"]), st.floats(0, 1), st.floats(0, 1))
def test_scores_are_probabilities_that_instability_never_raises(name, mu, share):
    score = scores.find(name)
    sigma = share * math.sqrt(mu * (1 - mu))  # the most that values in [0, 1] can spread
    assert 0 <= score(masked(mu, sigma)) <= score(masked(mu, sigma / 2)) <= 1


def test_entropy_and_the_largest_logit():
    logits = np.random.default_rng(0).normal(3, 5, (40, 7))
    assert scores.entropy(plain(logits)) == pytest.approx(
        -stats.entropy(special.softmax(logits, 1), axis=1)
    )
    assert scores.max_logit(plain(logits)) == pytest.approx(logits.max(1))


def test_the_temperature_is_the_one_that_torch_finds():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 5, 600)
    logits = 4 * (rng.normal(size=(600, 5)) + 1.5 * np.eye(5)[truth])
    inverse = torch.ones((), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([inverse], line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = torch.nn.functional.cross_entropy(
            torch.tensor(logits[:400]) * inverse, torch.tensor(truth[:400])
        )
        value.backward()
        return value

    optimiser.step(loss)
    fitted = scores.temperature.fitted_on(plain(logits[:400]), truth[:400])
    expected = special.softmax(logits[400:] * inverse.item(), 1).max(1)
    assert fitted(plain(logits[400:])) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("count", "k"), [(50, 1), (3000, 3)])
def test_knn_is_the_distance_that_scikit_learn_finds(count, k):
    rng = np.random.default_rng(0)
    known, new = rng.normal(size=(count, 16)), rng.normal(size=(30, 16))
    distances, _ = NearestNeighbors(n_neighbors=k).fit(normalize(known)).kneighbors(normalize(new))
    fitted = scores.knn.fitted_on(plain(known, features=known))
    assert fitted(plain(new, features=new)) == pytest.approx(-distances[:, -1], abs=1e-5)


def test_a_score_refuses_what_it_cannot_use():
    with pytest.raises(BmcError, match="must be fitted first"):
        scores.temperature(plain(np.eye(3)))
    with pytest.raises(BmcError, match="energy needs logits"):
        scores.energy(masked(1, 0))
    with pytest.raises(BmcError, match=r"no score and no file 'enrgy'.*energy, ensemble, entropy"):
        scores.find("enrgy")


@pytest.mark.parametrize(
    ("values", "message"),
    [([0.5], r"shape \[1\]"), ([0.5, np.nan], "NaN"), ([0.5, 2], "declared a probability")],
)
def test_a_users_score_is_held_to_its_declaration(values, message):
    @scores.score(probability=True)
    def mine(prediction):
        return values

    with pytest.raises(BmcError, match=message):
        mine(plain(np.eye(2)))


def test_without_an_error_the_temperature_stays_one():
    prediction = random_prediction(50)
    fitted = scores.temperature.fitted_on(prediction, prediction.label)
    assert fitted(prediction) == pytest.approx(prediction.mu, abs=1e-6)
