"""What every method promises."""

import copy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

import bmc
from tests.support.networks import DataDependent, pixels, small_classifier, small_network

every_method = pytest.mark.parametrize(
    "method", [bmc.Vanilla, bmc.MCDropout, bmc.BlockMasking, bmc.TTA, bmc.Witnesses]
)
IDS = list("abcde")


@every_method
def test_the_model_its_modes_and_the_random_state_are_left_as_found(method):
    network = small_network(middle=nn.Dropout(0.5)).train()
    network[0].eval()
    weights, modes = copy.deepcopy(network.state_dict()), [m.training for m in network.modules()]
    random_state = torch.get_rng_state()
    method(small_classifier(network))(pixels(2))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [module.training for module in network.modules()] == modes
    assert not any(module._forward_pre_hooks for module in network.modules())
    assert network[3].p == 0.5
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)


@every_method
def test_batch_size_order_and_neighbours_change_nothing(method):
    together = method(small_classifier())(pixels(5), IDS)
    apart = method(small_classifier(), batch_size=3)(pixels(5)[[4, 1]], ["e", "b"])
    assert apart.log_probs == pytest.approx(together.log_probs[[4, 1]], abs=1e-5)
    assert apart.confidence == pytest.approx(together.confidence[[4, 1]], abs=1e-5)


@pytest.mark.parametrize("method", [bmc.MCDropout, bmc.BlockMasking])
def test_the_seed_and_the_id_change_the_draws(method):
    twice = pixels(1).repeat(2, 1, 1, 1)
    first, other_seed = (method(small_classifier(), seed=s)(twice, IDS[:2]) for s in (0, 2**32))
    assert len({*first.sigma, *other_seed.sigma}) == 4


@every_method
def test_batch_size_caps_what_the_network_sees(method):
    network, seen = small_network(middle=DataDependent()), []
    network[-1].register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    method(small_classifier(network), batch_size=2)(pixels(3))
    assert max(seen) == 2


@every_method
def test_an_overflow_is_an_error(method):
    network = small_network()
    with torch.no_grad():
        network[1].weight *= 1e5
    with pytest.raises(bmc.BmcError, match=r"NaN or infinite outputs for a.*fp16"):
        method(small_classifier(network), precision="fp16", emulate=True)(pixels(1), ["a"])


@every_method
def test_a_single_logit_is_two_classes(method):
    found = method(small_classifier(small_network(1, channels=1), channels=1))(pixels(3, 1))
    assert np.exp(found.log_probs).sum(1) == pytest.approx(1, abs=1e-5)
    assert found.log_probs.shape == (3, 2) and (found.confidence < 1).all()


def test_logits_are_never_taken_for_probabilities():
    network = nn.Sequential(nn.Flatten(), nn.Linear(432, 2))
    network[1].weight.data.zero_()
    network[1].bias.data = torch.tensor([0.2, 0.8])
    assert bmc.Vanilla(small_classifier(network))(pixels(1)).confidence == pytest.approx(
        0.6457, 1e-4
    )


def test_normalised_images_are_refused():
    with pytest.raises(bmc.BmcError, match="do not normalise"):
        bmc.Vanilla(small_classifier())((pixels(2) / 255 - 0.45) / 0.22)


def test_the_ensemble_scores_bmcs_class():
    def giving(label, mu, probs):
        one = np.ones(1)
        found = bmc.Prediction(np.array([label]), one, np.log([probs]), mu * one, 0 * one, one, one)
        return Mock(return_value=found, alpha=0.5, sigma_scale=1)

    found = bmc.Ensemble(giving(0, 0.6, [0.6, 0.4]), giving(1, 0.9, [0.1, 0.9]))(pixels(1))
    assert found.label == 0 and found.confidence == pytest.approx((0.8 + 0.1) / 2)
    assert np.exp(found.log_probs[0]) == pytest.approx([0.35, 0.65])
