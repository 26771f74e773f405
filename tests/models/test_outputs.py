"""What a network returns is read rightly, or refused by name."""

import math
import random
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision import transforms as T

import bmc
from bmc.engine.networks import relative_error
from bmc.models.trial import probe_images
from tests.support.networks import (
    PLAIN,
    Custom,
    Finished,
    pixels,
    small_classifier,
    small_network,
)

Pair = namedtuple("Pair", "logits features")
KEPT = []


def probabilities(network, **options):
    images = pixels(3)[:, :, :4, :4]
    return np.exp(bmc.Vanilla(bmc.load_classifier(network, **PLAIN, **options))(images).log_probs)


def through_numpy(x):
    return torch.from_numpy(x.numpy().copy())


@pytest.mark.parametrize(
    ("classes", "finish"),
    [
        (3, nn.Softmax(1)),
        (3, nn.LogSoftmax(1)),
        (3, lambda x: x.log_softmax(1).exp()),
        (3, lambda x: x[:, :, None].softmax(1).double().flatten(1).clone()),
        (3, lambda x: x.exp() / x.exp().sum(1, keepdim=True)),
        (3, lambda x: (x - x.logsumexp(1, keepdim=True)).exp()),
        (3, lambda x: (x.softmax(1) + x.softmax(1)) / 2),
        (3, lambda x: {"logits": x, "features": x * 2}),
        (3, lambda x: {"scores": x.softmax(1), "label": x.argmax(1)}),
        (3, lambda x: (x.sum(), x, None, x[:, :, None, None].expand(-1, -1, 2, 2))),
        (3, lambda x: Pair(x, x * 2)),
        (3, lambda x: SimpleNamespace(logits=x, hidden=x * 2)),
        (3, lambda x: [x[:, :, None, None]]),
        (1, torch.sigmoid),
        (1, lambda x: x.sigmoid_().squeeze()),
        (1, lambda x: 1 / (1 + (-x).exp())),
        (1, lambda x: torch.cat([1 - x.sigmoid(), x.sigmoid()], 1)),
        (1, lambda x: torch.cat([0 * x, x], 1).softmax(1)[:, 1]),
    ],
)
def test_every_ending_and_container_gives_the_networks_own_probabilities(classes, finish):
    expected = probabilities(Custom(classes=classes))
    assert probabilities(Custom(finish, classes)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("finish", "label", "confidence"), [(torch.sigmoid, 0, 0.88), (lambda x: x * -0.06, 1, 0.53)]
)
def test_one_output_of_twelve_hundredths(finish, label, confidence):
    network = Custom(finish, 1)
    nn.init.zeros_(network.linear.weight)
    nn.init.constant_(network.linear.bias, math.log(0.12 / 0.88))
    found = bmc.Vanilla(bmc.Classifier(network, bmc.Preprocessing(4)))(torch.rand(1, 3, 4, 4))
    assert (found.label, found.confidence) == (label, pytest.approx(confidence, abs=1e-3))


def test_an_ending_that_cannot_be_seen_is_read_as_declared():
    network = Custom(lambda x: through_numpy(x.softmax(1)))
    found = probabilities(network, outputs="probabilities")
    assert found == pytest.approx(probabilities(Custom()), abs=1e-6)


@pytest.mark.parametrize(
    ("classes", "finish", "outputs", "message"),
    [
        (3, lambda x: through_numpy(x.softmax(1)), None, "Declare outputs as prob"),
        (1, lambda x: (x.tanh() + 1) / 2, None, "Declare outputs as prob"),
        (3, nn.Softmax(1), "logits", "ends in a softmax"),
        (1, torch.sigmoid, "logits", "ends in a sigmoid"),
        (3, nn.LogSoftmax(1), "probabilities", "Declare outputs as logits"),
        (3, lambda x: 100 * x.softmax(1), None, "do not sum to 1"),
        (1, F.logsigmoid, None, "logarithm of a probability"),
        *((3, torch.sigmoid, kind, "Multi-label") for kind in (None, "logits", "probabilities")),
        (2, torch.sigmoid, None, "Multi-label"),
        (3, F.logsigmoid, None, "Multi-label"),
        (3, lambda x: through_numpy(x.sigmoid()), None, "Multi-label"),
        (3, lambda x: (x, x * 2), None, r"output\[0\] .* output\[1\]"),
        (3, lambda x: {"a": x, "b": x * 2}, None, r"output\['a'\] .* output\['b'\]"),
        (3, lambda x: x.squeeze().softmax(1), None, "batch of one"),
        (3, lambda x: x - math.inf, None, "NaN or infinity"),
        (3, lambda x: F.dropout(x, 0.5), None, "random in evaluation"),
        (3, lambda x: x + np.random.default_rng().normal(), None, "random in evaluation"),
        (3, lambda x: -x if random.random() < 0.3 else x, None, "random in evaluation"),
        (3, lambda x: x - x.mean(0), None, "other images in its batch"),
        (3, lambda x: x.cumsum(0), None, "other images in its batch"),
        (3, lambda x: x / len(x), None, "other images in its batch"),
        (3, nn.Softmax(0), None, "other images in its batch"),
        (3, nn.BatchNorm1d(3, track_running_stats=False), None, "track_running_stats=False"),
    ],
)
def test_refusals_name_their_cause(classes, finish, outputs, message):
    random.seed(0)
    with pytest.raises(bmc.BmcError, match=message):
        bmc.load_classifier(Custom(finish, classes), outputs=outputs, **PLAIN)


def test_a_random_number_that_is_not_used_is_harmless():
    found = probabilities(Custom(lambda x: x if torch.rand([]) < 2 else -x))
    assert found == pytest.approx(probabilities(Custom()))


@pytest.mark.parametrize("method", [bmc.Vanilla, bmc.MCDropout, bmc.BlockMasking])
class TestEveryMethod:
    def test_a_classifier_made_by_hand_is_checked(self, method):
        with pytest.raises(bmc.BmcError, match="random in evaluation"):
            method(small_classifier(Finished(F.dropout)))(pixels(1))

    def test_a_squeezed_softmax_in_a_dict_from_a_half_network(self, method):
        network = Finished(lambda x: {"scores": x.squeeze().softmax(-1)}).half()
        scorer = method(small_classifier(network), batch_size=1)
        expected = method(small_classifier())(pixels(1))
        assert np.exp(scorer(pixels(1)).log_probs) == pytest.approx(
            np.exp(expected.log_probs), abs=5e-3
        )
        assert scorer.provenance.get("path") != "plain"
        assert network.body[0].weight.dtype == torch.float16

    def test_hooks_and_attributes_hold_no_fake_tensors(self, method):
        network, kept, last = small_network(), [], None

        def keep(module, inputs, output):
            nonlocal last
            module.output = last = output
            kept.append(output)
            KEPT.append(output)

        network[0].register_forward_hook(keep)
        network(torch.zeros(1, 3, 12, 12))
        scorer = method(small_classifier(network))
        scorer.prepare()
        assert scorer.provenance.get("path") != "plain"
        assert len(kept) == 1 and last is kept[0] is KEPT[-1] is network[0].output


@pytest.mark.parametrize(("dtype", "limit"), [(torch.bfloat16, 3e-2), (torch.float64, 1e-5)])
@pytest.mark.parametrize("path", ["sparse", "plain"])
def test_other_precisions_with_a_class_ruled_out(dtype, limit, path):
    ruled_out = torch.arange(5) == 2
    options = {"size": 12, "mask": 3, "hop": 4}
    network = Finished(lambda x: x.masked_fill(ruled_out, -math.inf)).to(dtype)
    forward = bmc.MaskedForward(network, path=path, **options)
    inputs = pixels(1) / 255, torch.ones(1, 3, 3, 3)
    expected = bmc.MaskedForward(small_network(), path="plain", **options)(*inputs)
    assert forward.path == path
    assert relative_error(forward(*inputs), expected.masked_fill(ruled_out, -math.inf)) < limit
    assert small_classifier(network).num_classes == 5


@pytest.mark.parametrize("low", [-math.inf, -1e9])
def test_a_class_ruled_out_hides_no_error(low):
    expected = torch.tensor([[2.0, 1.0, low]])
    assert relative_error(torch.tensor([[2.0, 1.5, low]]), expected) == 0.25
    assert relative_error(torch.tensor([[2.0, 1.0, 0.0]]), expected) >= 1


def in_numpy(image):
    values = np.asarray(image, np.float32).transpose(2, 0, 1)
    return (values - values.mean()) / values.std()


@pytest.mark.parametrize(
    "steps",
    [
        [T.ToTensor(), lambda x: (x - x.mean()) / x.std()],
        [T.ToTensor(), lambda x: (x - x.mean((1, 2), True)) / (x.std((1, 2), keepdim=True) + 1e-3)],
        [T.ToTensor(), lambda x: (x - x.min()) / (x.max() - x.min())],
        [T.ToTensor(), lambda x: (x - x.mean()) / max(x.std(correction=0), x.numel() ** -0.5)],
        [in_numpy],
    ],
)
def test_a_transform_that_standardises_each_image(steps):
    geometry = T.Compose([T.Resize(14), T.CenterCrop(12)])
    transform, network = T.Compose([geometry, *steps]), small_network()
    classifier = bmc.load_classifier(network, transform=transform)
    images = probe_images(40, 50)
    batch = classifier.pixels(images)
    true_pixels = torch.stack([T.ToTensor()(geometry(image)) for image in images])
    assert (batch - true_pixels).abs().mean() < 0.01

    with torch.no_grad():
        expected = network(torch.stack([torch.as_tensor(transform(one)) for one in images]))
    found = bmc.Vanilla(classifier)(batch).log_probs
    assert found == pytest.approx(expected.log_softmax(1).numpy(), abs=2e-3)
    flat = classifier.pixels([Image.new("RGB", (20, 20))])
    assert 0 < bmc.BlockMasking(classifier, hop=6)(flat).confidence <= 1


def test_an_exported_program_whose_mode_cannot_be_set():
    batch = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(
        Custom().eval(), (torch.rand(2, 3, 4, 4),), dynamic_shapes=[batch]
    )
    assert probabilities(program.module()) == pytest.approx(probabilities(Custom()), abs=1e-6)
