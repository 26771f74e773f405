import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bmc import scores


def statistics(mu, sigma):
    return SimpleNamespace(mu=np.float32([mu]), sigma=np.float32([sigma]))


@pytest.mark.parametrize(
    ("mu", "sigma", "expected"),
    [(1, 0, 1), (0.98665, 0.07274, 0.97021), (0.5366, 0.31002, 0.67261)],
)
def test_paper_score_matches_independently_computed_values(mu, sigma, expected):
    assert scores.LABEL_FREE["paper"](statistics(mu, sigma)) == pytest.approx(expected, abs=1e-5)


def test_product_follows_its_formula():
    expected = 0.6 * 2 / math.pi * math.atan(1 / 0.25)
    assert scores.LABEL_FREE["product"](statistics(0.6, 0.25)) == pytest.approx(expected)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sampled_from(list(scores.LABEL_FREE.values())), st.floats(0, 1), st.floats(0, 1))
def test_scores_are_probabilities_that_instability_never_raises(score, mu, share):
    sigma = share * math.sqrt(mu * (1 - mu))  # the most that values in [0, 1] can spread
    assert 0 <= score(statistics(mu, sigma)) <= score(statistics(mu, sigma / 2)) <= 1
