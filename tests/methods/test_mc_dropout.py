import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import bmc
from bmc.methods.dropout_sites import Site, WithDropout
from tests.support.networks import DataDependent, pixels, small_classifier, small_network

IDS = list("abc")


class FunctionalDropout(nn.Module):
    def forward(self, x):
        return F.dropout(x, 0.5, self.training)


def with_middle(middle, **options):
    return small_classifier(small_network(middle=middle), **options)


@pytest.mark.parametrize("layer", [nn.Dropout, nn.Dropout2d])
def test_it_samples_what_pytorchs_dropout_does(layer):
    classifier = with_middle(layer(0.5))
    found = bmc.MCDropout(classifier, passes=3000, rate=0.3)(pixels(3), IDS)
    classifier.network[3].train().p = 0.3
    inputs = classifier.preprocessing.normalise(pixels(3)).repeat_interleave(3000, 0)
    with torch.no_grad():
        probs = classifier.network(inputs).softmax(1).view(3, 3000, 5).numpy()
    assert np.exp(found.log_probs) == pytest.approx(probs.mean(1), abs=0.03)
    assert found.sigma == pytest.approx(probs[range(3), :, found.label].std(1), rel=0.1)


def test_masks_have_the_rate_and_are_independent():
    network = WithDropout(nn.Sequential(nn.Identity()), [Site("0", 0, (1, 4000))], 0.1, seed=0)
    draws = np.random.default_rng(0).integers(-(2**31), 2**31, (500, 1, 2), np.int32)
    values = network(torch.ones(500, 4000), torch.tensor(draws)).numpy()
    assert np.unique(values) == pytest.approx([0, 1 / 0.9])
    dropped = values == 0
    assert dropped.mean() == pytest.approx(0.1, abs=0.001)
    assert dropped.sum(1).var() == pytest.approx(4000 * 0.09, rel=0.2)  # binomial in a pass
    assert dropped.sum(0).var() == pytest.approx(500 * 0.09, rel=0.1)  # and over passes


@pytest.mark.parametrize(
    ("middle", "options", "placement"),
    [
        (nn.Identity(), {}, "classifier"),
        (nn.Dropout(0.5), {}, "trained"),
        (nn.Dropout(0.0), {}, "classifier"),
        (nn.Dropout(0.0), {"dropout_layers": ("3",)}, "trained"),
        (FunctionalDropout(), {}, "classifier"),
    ],
)
def test_auto_placement_never_gives_zero_variance(middle, options, placement):
    method = bmc.MCDropout(with_middle(middle, **options), passes=8)
    assert method.settings == {"passes": 8, "rate": 0.1, "placement": placement}
    assert (method(pixels(3)).sigma > 1e-4).all()


def test_trained_placement_without_dropout_names_the_way_out():
    with pytest.raises(bmc.BmcError, match=r"functional dropout.*placement=classifier"):
        bmc.MCDropout(with_middle(FunctionalDropout()), placement="trained").prepare()
    with pytest.raises(bmc.BmcError, match="rate must lie strictly between"):
        bmc.MCDropout(small_classifier(), rate=0)


@pytest.mark.parametrize("placement", ["classifier", "every_layer"])
def test_sharing_the_first_layers_equals_whole_passes(placement):
    shared = bmc.MCDropout(small_classifier(), 20, placement=placement)
    whole = bmc.MCDropout(with_middle(DataDependent()), 20, placement=placement)
    found, expected = shared(pixels(3), IDS), whole(pixels(3), IDS)
    assert (shared.provenance["path"], whole.provenance["path"]) == ("shared", "plain")
    assert found.log_probs == pytest.approx(expected.log_probs, abs=1e-4)


def test_a_fault_while_splitting_means_whole_passes(monkeypatch):
    monkeypatch.setattr("bmc.engine.splitting.fuse", lambda *_: 1 / 0)
    method = bmc.MCDropout(small_classifier(), 8)
    assert (method(pixels(3)).passes == 8).all()
    assert method.provenance["path"] == "plain" and "ZeroDivision" in method.provenance["reason"]


def test_only_the_classifier_runs_per_pass_and_never_on_all_passes_at_once():
    method = bmc.MCDropout(small_classifier(), passes=2000)
    method.prepare()
    rest, shapes = method._split.rest, []
    method._split = method._split._replace(rest=lambda x, d: shapes.append(x.shape) or rest(x, d))
    method(pixels(1))
    assert {shape[1:] for shape in shapes} == {(64,)}
    assert sum(shape[0] for shape in shapes) == 2000 and max(shapes)[0] <= 512
