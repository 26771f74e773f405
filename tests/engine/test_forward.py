"""`MaskedForward` as its callers see it: paths, fallbacks, subsets, limits and side effects."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import bmc
from bmc.engine import sparse
from bmc.engine.grid import Grid
from bmc.engine.regions import Layout
from tests.support.networks import (
    DEVICES,
    DataDependent,
    by_hand,
    error_of,
    inputs_for,
    small_network,
)

pytestmark = pytest.mark.usefixtures("without_tf32")


def prepared(network, **options):
    return bmc.MaskedForward(network, size=(12, 12), mask=3, hop=2, **options)


@pytest.mark.parametrize(
    ("side", "mask", "hop", "count"), [(32, 3, 1, 900), (224, 20, 10, 484), (256, 20, 10, 625)]
)
def test_the_papers_grids(side, mask, hop, count):
    grid = Grid((side, side), mask, hop)
    assert len(grid) == count
    assert grid.corner(1) == (0, hop)
    assert grid.corner(count - 1) == (side - mask, side - mask)


@pytest.mark.parametrize("size", [(3, 3), (3, 40), (24, 24), (32, 19), (35, 67)])
def test_spread_order_holds_every_position_once(size):
    grid = Grid(size, 3, 1)
    assert sorted(grid.spread_order) == list(range(len(grid)))


def test_the_first_16_positions_fall_in_16_different_blocks():
    grid = Grid((26, 26), 3, 1)
    assert len({(y // 6, x // 6) for y, x in map(grid.corner, grid.spread_order[:16])}) == 16


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("path", ["sparse", "dense", "plain"])
def test_every_path_is_exact_and_a_snapshot(path, device):
    network = small_network().to(device)
    forward = prepared(network, path=path)
    assert forward.path == path
    for tensor in network.state_dict().values():
        tensor.zero_()
    for count in (7, 1, 7, 7):  # on a GPU: first run, recording, replay
        assert error_of(forward, small_network().to(device), count) < 1e-4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "limit"), [("bf16", 3e-2), ("fp16", 4e-3)])
def test_half_precisions(precision, limit, device):
    network = small_network().to(device)
    forward = prepared(network, precision=precision, path="sparse", emulate=True)
    assert forward.path == "sparse"
    assert 1e-5 < error_of(forward, network, count=2) < limit


@pytest.mark.parametrize("threads", [2, 3, 5])
@pytest.mark.parametrize(("path", "kept"), [("sparse", 4096), ("sparse", 10), ("dense", 0)])
def test_lanes_give_the_same_and_leave_the_threads_as_found(path, kept, threads, monkeypatch):
    monkeypatch.setitem(sparse.KEPT_VARIANTS, "cpu", kept)
    forward, before = prepared(small_network(), path=path, batch_size=8), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert error_of(forward, small_network(), count=3) < 1e-4
        with ThreadPoolExecutor() as pool:
            assert pool.submit(torch.get_num_threads).result() == threads
    finally:
        torch.set_num_threads(before)


def test_some_positions_in_any_order():
    forward = prepared(small_network(), path="sparse")
    images, patches = inputs_for(forward, 11)
    expected = by_hand(small_network(), images, patches, 2)[:, [35, 2, 2, 17]]
    torch.testing.assert_close(forward(images, patches, [35, 2, 2, 17]), expected)


def test_a_grid_too_large_to_keep_its_tables(monkeypatch):
    monkeypatch.setitem(sparse.KEPT_VARIANTS, "cpu", 10)
    forward = prepared(small_network(), path="sparse", batch_size=8)
    assert error_of(forward, small_network(), count=2) < 1e-4
    assert all(len(positions) <= 10 for _, positions in forward._passes.programs)


def test_without_onednn(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr("bmc.engine.layers.onednn", None)
    forward = prepared(small_network(), path="sparse")
    assert forward.path == "sparse"
    assert error_of(forward, small_network()) < 1e-4


def damage_the_tables(monkeypatch):
    honest = Layout.table
    monkeypatch.setattr(Layout, "table", lambda *given: honest(*given).flip(1))


def test_a_damaged_index_table_fails_the_comparison(monkeypatch):
    forward = prepared(small_network(), path="sparse")
    damage_the_tables(monkeypatch)
    assert error_of(forward, small_network()) > 1e-2


def test_a_network_that_cannot_be_captured(capfd):
    network = small_network(middle=DataDependent())
    forward = prepared(network)
    assert forward.path == "plain" and "cannot be captured" in forward.reason
    assert error_of(forward, network) < 1e-4
    assert "def forward" not in "".join(capfd.readouterr())


def test_buffers_are_freed_without_the_garbage_collector():
    forward = prepared(small_network(), path="sparse")
    forward(*inputs_for(forward))
    buffers = [weakref.ref(buffer) for buffer, _, _ in forward._passes.places.values()]
    gc.disable()
    try:
        del forward
        assert all(buffer() is None for buffer in buffers)
    finally:
        gc.enable()


def test_hooks_on_the_root_module_count():
    network = small_network()
    network.register_forward_hook(lambda module, inputs, output: output * 2 + 1)
    forward = prepared(network, path="sparse")
    assert forward.path == "sparse"
    assert error_of(forward, network) < 1e-4


def test_one_channel_and_one_output():
    network = torch.nn.Sequential(small_network(classes=1, channels=1), torch.nn.Flatten(0))
    forward = prepared(network, path="sparse")
    assert forward.path == "sparse"
    assert error_of(forward, network, count=2) < 1e-4


def test_prepared_in_inference_mode_and_used_outside_it():
    network = small_network()
    with torch.inference_mode():
        forward = prepared(network, path="sparse")
    assert forward.path == "sparse"
    assert error_of(forward, network) < 1e-4


def test_the_batch_is_halved_until_it_fits(monkeypatch):
    forward = prepared(small_network(), path="sparse")
    allocate = sparse.Buffers.allocate

    def scarce(buffers, images, variants, *rest):
        if variants > 10:
            raise torch.OutOfMemoryError
        return allocate(buffers, images, variants, *rest)

    monkeypatch.setattr(sparse.Buffers, "allocate", scarce)
    forward._passes.batch = 64
    assert error_of(forward, small_network()) < 1e-4
    assert forward._passes.batch == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": 13}, "larger than the image"),
        ({"hop": 0}, "hop must be"),
        ({"mask": 2.5}, "mask must be"),
        ({"precision": "int8"}, "precision must be"),
        ({"size": (4000, 4000)}, "the limit is 65,536"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(bmc.BmcError, match=message):
        bmc.MaskedForward(small_network(), **{"size": (12, 12), "mask": 3, "hop": 2, **options})


def test_bad_inputs():
    forward = prepared(small_network(), path="plain")
    images, patches = inputs_for(forward, 2)
    with pytest.raises(bmc.BmcError, match=r"patches must be .* \[2, 3, 3, 3\]"):
        forward(images, patches[:1])
    with pytest.raises(bmc.BmcError, match="images must be"):
        forward(images[..., 1:], patches)
    with pytest.raises(bmc.BmcError, match="0 to 35"):
        forward(images, patches, [36])


def test_clean_maps_are_reused_for_the_same_pixels_only(monkeypatch):
    monkeypatch.setattr(sparse, "lane_count", lambda _: 1)  # the profiler sees one thread
    network = small_network()
    forward, plain = prepared(network, path="sparse"), prepared(network, path="plain")
    images, patches = inputs_for(forward, 2)

    def gathers(count, positions):
        with torch.profiler.profile() as profile:
            found = forward(images[:count], patches[:count], positions)
        expected = plain(images[:count], patches[:count], positions)
        assert torch.allclose(found, expected, atol=1e-4 * expected.abs().max())
        return sum(event.name == "aten::index_select" for event in profile.events())

    first = gathers(1, [3])
    assert gathers(1, [3]) < first
    images[0, 0, 5, 5] += 9
    assert gathers(1, [3]) == first
    gathers(2, [3]), gathers(1, [4]), gathers(2, [4])


def test_true_float32_by_the_newer_switch_keeps_the_fast_path(monkeypatch):
    convolutions = torch.backends.cudnn.conv
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    convolutions.fp32_precision = "ieee"
    try:
        assert prepared(small_network(), path="dense").path == "dense"
        assert convolutions.fp32_precision == "ieee"
    finally:
        convolutions.fp32_precision = "tf32"
