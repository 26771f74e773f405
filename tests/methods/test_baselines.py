"""Vanilla's further outputs, TTA and deep ensembles, against plain computations."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate, pad

import bmc
from bmc.methods.views import View, all_views
from tests.support.networks import pixels, small_classifier, small_network


def inputs_of(classifier, images):
    return classifier.preprocessing.normalise(images)


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_vanilla_keeps_the_true_logits_and_features_however_the_network_ends(ending):
    network = small_network().eval()
    classifier = small_classifier(nn.Sequential(network, ending))
    found = bmc.Vanilla(classifier)(pixels(3))
    with torch.no_grad():
        features = network[:-1](inputs_of(classifier, pixels(3)))
        logits = network[-1](features)
    assert found["features"] == pytest.approx(features.numpy(), abs=1e-5)
    assert found["logits"] == pytest.approx(logits.numpy(), abs=1e-5)
    assert bmc.scores.energy(found) == pytest.approx(logits.logsumexp(1).numpy(), abs=1e-5)
    assert not any(module._forward_hooks for module in network.modules())


def test_logits_that_a_softmax_hides_are_not_made_up():
    class Tempered(nn.Module):
        def forward(self, logits):
            return (logits * 3).softmax(1)

    method = bmc.Vanilla(small_classifier(nn.Sequential(small_network(), Tempered())))
    assert method.outputs == ("features", "roughness")
    assert not method.card.feeds(bmc.scores.energy) and not method(pixels(1)).has("logits")


def test_a_single_logit_has_the_same_energy_for_either_class():
    classifier = small_classifier(small_network(1).eval())
    with torch.no_grad():
        logit = classifier.network(inputs_of(classifier, pixels(4)))[:, 0].numpy()
    found = bmc.scores.energy(bmc.Vanilla(classifier)(pixels(4)))
    assert found == pytest.approx(np.log(2 * np.cosh(logit / 2)), abs=1e-5)


def test_views_are_whole_pixel_shifts_and_a_centred_zoom():
    images = torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    reflected = torch.tensor(np.pad(images, [(0, 0), (0, 0), (2, 2), (3, 3)], "symmetric"))
    torch.testing.assert_close(View(1, -1)(images), reflected[:, :, 4:, :48], atol=1e-4, rtol=0)
    doubled = interpolate(images, scale_factor=2, mode="bilinear")
    expected = pad(doubled, [-24, -24, -16, -16]).flip(3)
    torch.testing.assert_close(View(zoom=2, mirrored=True)(images), expected, atol=1e-4, rtol=0)
    assert len(set(all_views(True))) == 16
    assert not any(view.mirrored for view in all_views(False))


def test_tta_is_the_mean_softmax_over_its_views():
    classifier = small_classifier(small_network().eval())
    inputs = inputs_of(classifier, pixels(4))
    with torch.no_grad():
        probs = torch.stack([classifier.network(x).softmax(1) for x in (inputs, inputs.flip(3))])
    found = bmc.TTA(classifier, views=2)(pixels(4))
    assert found.label.tolist() == probs.mean(0).argmax(1).tolist()
    assert found.confidence == pytest.approx(probs.mean(0).amax(1).numpy(), abs=1e-6)
    assert bmc.TTA(classifier)(pixels(1)).passes == 6
    with pytest.raises(bmc.BmcError, match="at most 8"):
        bmc.TTA(classifier, views=9, flip=False)


def test_a_deep_ensemble_is_the_mean_softmax_of_its_members(tmp_path):
    classifier, probs = small_classifier(), []
    paths = [tmp_path / f"{number}.pt" for number in range(3)]
    for number, path in enumerate(paths):
        member = small_network().eval()
        with torch.no_grad():
            member[-1].weight.mul_(number - 1.5)
            probs.append(member(inputs_of(classifier, pixels(4))).softmax(1))
        torch.save(member.state_dict(), path)
    method = bmc.DeepEnsemble(classifier, paths)
    assert np.exp(method(pixels(4)).log_probs) == pytest.approx(np.mean(probs, 0), abs=1e-6)
    assert method.settings == bmc.DeepEnsemble(classifier, paths[::-1]).settings
    assert method.settings != bmc.DeepEnsemble(classifier, paths[:2]).settings
    for members, message in [
        (paths[:1], "two or more"),
        (paths[:1] * 2, "same weights"),
        ([paths[0], "absent.pt"], "no weights file at absent.pt"),
    ]:
        with pytest.raises(bmc.BmcError, match=message):
            bmc.DeepEnsemble(classifier, members)
