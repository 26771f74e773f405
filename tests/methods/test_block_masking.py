import math

import numpy as np
import pytest
import torch
from PIL import Image

import bmc
from bmc.data.cifar10 import test_set as cifar10_test_set
from bmc.methods import block_masking, fills
from bmc.methods.tally import Tally
from tests.support.networks import DEVICES, by_hand, pixels, small_classifier

IDS = list("abcdefgh")


@pytest.fixture(scope="module")
def exact():
    return bmc.BlockMasking(small_classifier(), mask=3, hop=1)(pixels(8), IDS)


def test_against_the_definition(exact):
    classifier = small_classifier()
    patches = torch.tensor(np.stack([fills.noise_patch(0, name, 3, 3) for name in IDS]))
    inputs = [(values / 255 - 0.4) / 0.25 for values in (pixels(8), patches)]
    for image, probs in enumerate(by_hand(classifier.network, *inputs, 1).softmax(2).numpy()):
        votes = np.bincount(probs.argmax(1), minlength=5)
        label = max(range(5), key=lambda k: (votes[k], probs[:, k].mean()))
        mu, sigma = probs[:, label].mean(), probs[:, label].std()
        assert (exact.label[image], exact.votes[image]) == (label, votes[label])
        assert exact.confidence[image] == pytest.approx(
            mu / 2 + math.atan(1 / sigma) / math.pi, 1e-4
        )
        assert exact.position_probs[image] == pytest.approx(probs[:, label], abs=1e-5)
        assert np.exp(exact.log_probs[image]) == pytest.approx(probs.mean(0), abs=1e-5)
    assert (exact.passes == 100).all()


@pytest.mark.real_data
@pytest.mark.parametrize("device", DEVICES)
def test_published_resnet20_gives_the_expected_values(real_data, monkeypatch, without_tf32, device):
    patch = ((97 * np.arange(27) + 13) % 256).astype(np.uint8).reshape(3, 3, 3)
    monkeypatch.setattr(fills, "noise_patch", lambda *_: patch)
    classifier = bmc.load_classifier(
        "resnet20", weights=real_data / "weights" / "resnet20-12fca82f.th"
    )
    test_set = cifar10_test_set(real_data / "cifar10")
    chosen = [0, 15, 24, 35, 58]
    images = classifier.pixels(Image.fromarray(test_set.pixels(i, np.asarray)) for i in chosen)
    method = bmc.BlockMasking(classifier, mask=3, hop=1, device=device)
    found = method(images)
    assert test_set.labels[chosen].tolist() == [3, 8, 5, 2, 4]
    assert found.label.tolist() == [3, 8, 5, 3, 5]
    assert found.votes.tolist() == [900, 894, 897, 518, 848]
    assert found.mu == pytest.approx([1, 0.98665, 0.98195, 0.53660, 0.90917], abs=2e-5)
    assert found.sigma == pytest.approx([0, 0.07274, 0.05187, 0.31002, 0.17398], abs=2e-5)
    assert found.confidence == pytest.approx([1, 0.97021, 0.97448, 0.67261, 0.89976], abs=2e-5)


def tally_of(probs):
    tally = Tally(1, len(probs[0]), torch.device("cpu"))
    tally.add(torch.tensor([probs]).log())
    return tally


def test_the_majority_beats_the_mean_and_the_mean_breaks_a_tie():
    assert tally_of([[0.51, 0.49], [0.51, 0.49], [0.01, 0.99]]).most_voted() == 0
    assert tally_of([[0.6, 0.4], [0.1, 0.9]]).most_voted() == 1
    assert tally_of([[0.9, 0.1], [0.4, 0.6]]).most_voted() == 0


def test_default_geometry():
    classifier = bmc.Classifier(small_classifier().network, bmc.Preprocessing((224, 224)))
    assert bmc.BlockMasking(classifier).identity == {"mask": 22, "hop": 11}


def test_a_budget_runs_a_subset_of_the_same_positions(exact):
    found = bmc.BlockMasking(small_classifier(), mask=3, hop=1, budget=20)(pixels(8), IDS)
    used = ~np.isnan(found.position_probs)
    assert (found.passes == 20).all() and (used.sum(1) == 20).all()
    assert (found.label == exact.label).all()
    assert found.position_probs[used] == pytest.approx(exact.position_probs[used], abs=1e-5)
    assert found.mu == pytest.approx(np.nanmean(found.position_probs, 1), abs=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_a_tolerance_stops_each_image_on_its_own(exact, device):
    tolerance = float(np.median(exact.sigma)) / 7
    method = bmc.BlockMasking(small_classifier(), 3, 1, tolerance=tolerance, device=device)
    found = method(pixels(8), IDS)
    assert found.passes.min() >= 16 and len(set(found.passes)) > 1
    assert (found.passes == (~np.isnan(found.position_probs)).sum(1)).all()
    assert found.mu == pytest.approx(exact.mu, abs=3 * tolerance)
    alone = [method(pixels(8)[[i]], IDS[i : i + 1]).passes[0] for i in range(8)]
    assert alone == found.passes.tolist()


def test_a_split_vote_is_not_settled_however_small_sigma_is():
    assert not block_masking.settled(tally_of([[0.501, 0.499], [0.499, 0.501]] * 8), 484, 0.02)
    assert block_masking.settled(tally_of([[0.501, 0.499]] * 16), 484, 0.02)
