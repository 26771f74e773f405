"""The default confidence: its passes against plain computations, and its worth on real images."""

import copy

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score
from torch import nn

import bmc
from bmc.data import cifar10, digits
from bmc.data.corruptions import corrupt
from bmc.engine.renormalising import LAYERS, Renormalised, meets_batch_norm
from bmc.methods import witnesses
from bmc.methods.pixel_statistics import roughness, standardised, stretched
from tests.support.networks import pixels, randomised, small_classifier, small_network


def with_batch_norms(count):
    torch.manual_seed(0)
    blocks = [(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.Tanh()) for _ in range(count)]
    layers = [layer for block in blocks for layer in block]
    return randomised(nn.Sequential(*layers, nn.Flatten(), nn.Linear(432, 7)), (12, 12))


@torch.no_grad()
def test_renormalising_equals_editing_the_running_statistics_for_each_image():
    network, images = with_batch_norms(LAYERS + 2), torch.randn(3, 3, 12, 12)
    found = Renormalised(network, 0.4)(images)
    for image, row in zip(images, found, strict=True):
        values, depth = image[None], 0
        for layer in copy.deepcopy(network):
            if isinstance(layer, nn.BatchNorm2d):
                share, depth = max(0, 0.4 - 0.4 * depth / LAYERS), depth + 1
                layer.running_mean.lerp_(values.mean((0, 2, 3)), share)
                layer.running_var.lerp_(values.var((0, 2, 3), correction=0), share)
            values = layer(values)
        torch.testing.assert_close(row, values[0], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(found, network(images), atol=1e-3)


def test_batch_norm_counts_only_on_maps_with_statistics():
    images = torch.zeros(1, 3, 12, 12)
    assert meets_batch_norm(with_batch_norms(1), images)
    assert not meets_batch_norm(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(3)), images)


@pytest.mark.parametrize("classes", [2, 4, 30])
def test_the_statistics_follow_their_definitions(classes):
    passes = torch.randn(9, 6, classes, generator=torch.manual_seed(classes)).log_softmax(2)
    label = passes[:, 0].argmax(1)
    found = witnesses.testimony(passes, label)
    for row, (own, values) in enumerate(zip(label.tolist(), passes.numpy(), strict=True)):
        rivals = np.delete(values, own, axis=1)
        leads = values[:, [own]] - rivals[:, np.argsort(rivals.mean(0))[-5:]]
        expected = {
            "pooled_odds": -logsumexp(0.4 * leads.std(0) - leads.mean(0)),
            "best_support": np.exp(values[:, own].max()),
            "contrast_support": np.exp(values[1, own]),
        }
        assert {name: found[name][row].item() for name in found} == pytest.approx(
            expected, abs=1e-5
        )


def test_classes_that_are_ruled_out_leave_the_statistics_finite():
    passes = torch.tensor([[[1.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [1.0, 0.0]]]).log()
    found = witnesses.testimony(passes, torch.tensor([0, 0]))
    assert all(values.isfinite().all() for values in found.values())


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("build", [small_network, lambda: with_batch_norms(2)])
def test_it_keeps_the_plain_label_and_makes_six_different_passes(build, flip):
    network, seen = build(), []
    classifier = small_classifier(network)
    method = bmc.Witnesses(classifier, flip=flip, path="plain")
    method.prepare()
    network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    found = method(pixels(4) // 2)
    assert len(torch.cat(seen).unique(dim=0)) == len(torch.cat(seen)) == 6 * 4
    assert found.label.tolist() == bmc.Vanilla(classifier)(pixels(4) // 2).label.tolist()
    assert found.passes.tolist() == [6] * 4


def test_pixel_statistics():
    noise = torch.rand(2, 3, 64, 64, generator=torch.manual_seed(0))
    blank = torch.full((1, 3, 64, 64), 0.9)
    assert roughness(torch.cat([noise, blank])) == pytest.approx([1 / 3, 1 / 3, 0], abs=0.01)
    torch.testing.assert_close(standardised(0.1 + noise / 5), standardised(noise))
    torch.testing.assert_close(stretched(0.1 + noise / 5), noise, atol=1e-3, rtol=0)
    assert standardised(blank).isfinite().all() and stretched(blank).isfinite().all()


@pytest.mark.parametrize("colours", ["rgb", "bgr"])
def test_restoring_undoes_normalising(colours):
    preprocessing = bmc.Preprocessing(12, (0.1, 0.2, 0.3), (0.4, 0.5, 0.6), colours=colours)
    restored = preprocessing.restore(preprocessing.normalise(pixels(2)))
    torch.testing.assert_close(restored, pixels(2) / 255)


def test_digits_are_not_mirrored_unless_asked():
    classifier, images = bmc.load_classifier("digits_cnn"), digits.test_set()
    batch = torch.from_numpy(images.array[:200]).permute(0, 3, 1, 2)
    usual, mirrored = (bmc.Witnesses(classifier, flip=flip)(batch) for flip in (None, True))
    right = usual.label == images.labels[:200]
    assert abs(usual.confidence.mean() - right.mean()) < 0.05
    assert mirrored.confidence.mean() < right.mean() - 0.1


@pytest.mark.real_data
def test_it_beats_softmax_on_noisy_cifar10(real_data):
    classifier = bmc.load_classifier("resnet20", weights=real_data / "weights/resnet20-12fca82f.th")
    images = cifar10.test_set(str(real_data / "cifar10"), str(real_data))
    noisy = [corrupt(images.array[index], "gaussian_noise", 3, index) for index in range(300)]
    batch = torch.from_numpy(np.stack(noisy)).permute(0, 3, 1, 2)
    plain, found = bmc.Vanilla(classifier)(batch), bmc.Witnesses(classifier)(batch)
    right = plain.label == images.labels[:300]
    assert roc_auc_score(right, found.confidence) > roc_auc_score(right, plain.confidence) + 0.1
    assert bmc.metrics.ece(found.confidence, right) < bmc.metrics.ece(plain.confidence, right) / 2
