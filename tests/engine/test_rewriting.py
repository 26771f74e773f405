"""The rewrites that save work on whole maps: by token, in place, and in segments."""

import pytest
import timm
import torch
from torch import nn

from bmc.engine import segments
from bmc.engine.capture import capture, shape
from bmc.engine.fusion import extract, fuse, results_of

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Wired(nn.Module):
    """Two linear layers, put together by a function."""

    def __init__(self, wiring):
        super().__init__()
        self.wiring, self.f, self.g = wiring, nn.Linear(4, 4), nn.Linear(4, 4)
        self.register_buffer("by_token", torch.randn(4, 4))

    def forward(self, x):
        return self.wiring(self, x)


def fused(network, inputs):
    graph = capture(network.eval(), [inputs])
    fuse(graph, torch.float32, [inputs])
    return graph


def assert_same_and_harmless(graph, network, inputs):
    given = inputs.clone()
    run, _ = segments.batched(graph.find_nodes(op="placeholder"), results_of(graph), CPU)
    expected = network(inputs)
    expected = [expected] if isinstance(expected, torch.Tensor) else list(expected)
    torch.testing.assert_close(run(given), expected, atol=1e-5, rtol=1e-5)
    assert torch.equal(given, inputs)


def test_a_transformers_last_layers_see_one_token():
    options = {"img_size": 32, "depth": 2, "num_classes": 5}
    network, images = (
        timm.create_model("vit_tiny_patch16_224", **options),
        torch.randn(3, 3, 32, 32),
    )
    graph = fused(network, images)
    layers = [shape(node)[1:] for node in graph.nodes if node.op == "call_module"]
    assert layers[-5:] == [(5, 576), (192,), (768,), (192,), (5,)]
    assert_same_and_harmless(graph, network, images)


def also_read_whole(m, x):
    y = m.f(x)
    return y[:, 1] + y.mean(1)


def read_again(m, x):
    y = m.f(x)
    return ((y + x) * y).flatten(1)


def read_through_a_view(m, x):
    y = m.f(x)
    flat = y.flatten(1)
    return (y + x).flatten(1) * flat


def read_through_an_undeclared_view(m, x):
    y = m.f(x)
    turned = torch.einsum("btc->bct", y)
    return m.g(y + x) * turned.mT


def returned_too(m, x):
    y = m.f(x)
    return y, y * x


WIRINGS = {
    "two tokens": lambda m, x: (y := m.f(x))[:, 0] * y[:, -1],
    "one token twice": lambda m, x: (y := m.f(x))[:, 2] * y[:, 2],
    "a channel": lambda m, x: m.f(x)[:, :, 0],
    "a constant by token": lambda m, x: (m.f(x) + m.by_token)[:, 1],
    "a broadcast token": lambda m, x: (m.f(x) + m.g(x).mean(1, keepdim=True))[:, 3],
    "a norm over tokens": lambda m, x: nn.functional.layer_norm(m.f(x), (4, 4))[:, 0],
    "also read whole": also_read_whole,
    "read again": read_again,
    "read through a view": read_through_a_view,
    "read through an undeclared view": read_through_an_undeclared_view,
    "returned too": returned_too,
    "the second operand": lambda m, x: x + m.f(x),
    "a scaled sum": lambda m, x: torch.add(x, m.f(x), alpha=2),
    "a square": lambda m, x: (y := m.f(x)) * y,
    "a smaller operand": lambda m, x: m.f(x[:, :1]) * x,
    "a wider type": lambda m, x: m.f(x) + x.double(),
}


@pytest.mark.parametrize("wiring", WIRINGS.values(), ids=WIRINGS)
def test_no_rewrite_changes_a_result(wiring):
    network, inputs = Wired(wiring), torch.randn(3, 4, 4)
    assert_same_and_harmless(fused(network, inputs), network, inputs)


def test_a_sum_overwrites_a_layers_result_unless_that_is_handed_in():
    graph = fused(Wired(WIRINGS["the second operand"]), torch.randn(3, 4, 4))
    image, layer, total, _ = graph.nodes
    assert "add_" in extract([image], [total]).__self__.code
    assert "add_" not in extract([image, layer], [total]).__self__.code


def test_small_maps_run_in_larger_batches(monkeypatch):
    monkeypatch.setattr(segments.runtime, "cached_batch", lambda values: 64 * 32 * 32 // values)
    batches = []
    monkeypatch.setattr(segments, "extract", lambda *a: batches.append(a[2]) or extract(*a))
    network, images = timm.create_model("resnet10t", num_classes=5), torch.randn(9, 3, 64, 64)
    assert_same_and_harmless(fused(network, images), network, images)
    assert len(batches) > 1 and batches == sorted(set(batches))


def test_an_input_may_go_unread():
    graph = fused(Wired(lambda m, x: m.g(m.f(x))), torch.randn(3, 4, 4))
    image, first, second, _ = graph.nodes
    values = torch.randn(3, 4, 4)
    run, _ = segments.batched([image, first], [second], CPU)
    assert torch.equal(run(None, values)[0], extract([first], [second], 1)(values)[0])
