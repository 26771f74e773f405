"""The self-check against engines that are broken on purpose, and what becomes of the others."""

import pytest
import torch

import bmc
from bmc.engine import choosing, sparse
from bmc.engine import forward as engine
from bmc.engine.regions import Layout, Region
from tests.support.networks import (
    DEVICES,
    Finished,
    error_of,
    pixels,
    small_classifier,
    small_network,
)


def flipped_tables(monkeypatch):
    honest = Layout.table
    monkeypatch.setattr(Layout, "table", lambda *given: honest(*given).flip(1))


def no_halo(monkeypatch):
    honest = Region.through
    monkeypatch.setattr(Region, "through", lambda self, y, x: honest(self, y[:, 1:2], x[:, 1:2]))


def changed_call(change):
    def damage(monkeypatch):
        honest = sparse.SparsePasses.__call__
        monkeypatch.setattr(
            sparse.SparsePasses, "__call__", lambda self, *given: honest(self, *change(*given))
        )

    return damage


DAMAGES = {
    "flipped tables": flipped_tables,
    "no halo": no_halo,
    "no mask": changed_call(lambda images, patches, spots: (images, images, spots)),
    "another's patch": changed_call(
        lambda images, patches, spots: (images, patches.flip(0), spots)
    ),
    "transposed patch": changed_call(
        lambda images, patches, spots: (images, patches.mT if len(spots) > 1 else patches, spots)
    ),
    "other positions": changed_call(lambda images, patches, spots: (images, patches, spots[::-1])),
}


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """Chooses as on a GPU. Returns the folder of what was chosen."""
    monkeypatch.setattr(choosing, "TIMED_DEVICES", {"cpu"})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "bmc" / "paths"


def faint():
    """As in a real network, a mask moves the logits by a small share of the largest."""
    return Finished(lambda logits: logits + 12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])  # on a GPU, fp32 is TF32
@pytest.mark.parametrize("damage", [None, *DAMAGES])
def test_only_a_broken_engine_is_turned_down(damage, precision, device, monkeypatch):
    if damage:
        DAMAGES[damage](monkeypatch)
    forward = bmc.MaskedForward(
        faint().to(device), 12, 3, 2, precision, path="sparse", emulate=True
    )
    assert forward.path == ("plain" if damage else "sparse"), forward.reason
    assert forward.reason.startswith("the sparse path is off by") == bool(damage)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (flipped_tables, "the sparse path is off by"),
        (lambda patch: patch.setattr(engine, "lower", lambda *_, **__: 1 / 0), "ZeroDivisionError"),
        (lambda patch: patch.setattr(sparse.Buffers, "allocate", None), "path raised TypeError"),
    ],
)
def test_a_failing_candidate_discards_only_itself(damage, reason, timed, monkeypatch, caplog):
    damage(monkeypatch)
    forward = bmc.MaskedForward(small_network(), 12, 3, 2)
    assert forward.path == "dense"
    assert reason in forward.reason and forward.reason in caplog.text
    assert error_of(forward, small_network()) < 1e-4


def test_one_candidate_at_a_time_holds_buffers(timed, monkeypatch):
    honest, seen, holding = sparse.SparsePasses._allocate, set(), []

    def allocate(passes):
        honest(passes)
        seen.add(passes)
        holding.append(sum(bool(one.places) for one in seen))

    monkeypatch.setattr(sparse.SparsePasses, "_allocate", allocate)
    bmc.MaskedForward(small_network(), 12, 11, 1)
    bmc.MaskedForward(small_network(), 12, 7, 1)
    assert len(seen) > 1 and max(holding) == 1


def test_a_trial_is_remembered_but_never_trusted(timed, monkeypatch):
    def prepared(mask=3):
        return bmc.MaskedForward(small_network(), 12, mask, 2)

    assert "sparse" in prepared().reason
    (memo,) = timed.iterdir()
    for name in ("dense", "sparse"):
        memo.write_text(name)
        forward = prepared()
        assert (forward.path, forward.reason) == (name, "the quickest in an earlier trial")
    assert prepared(mask=4).reason.startswith("quickest a variant")
    for damaged in (b"", b"plain", b"\xff\0"):
        memo.write_bytes(damaged)
        assert prepared().reason.startswith("quickest a variant")
    memo.write_text("sparse")
    flipped_tables(monkeypatch)
    assert prepared().path == "dense"


def test_a_cache_that_cannot_be_written_is_done_without(timed):
    timed.parent.write_text("a file in the folder's place")
    assert bmc.MaskedForward(small_network(), 12, 3, 2).reason.startswith("quickest a variant")


@pytest.mark.parametrize(("mask", "path"), [(2, "sparse"), (12, "dense")])
def test_a_cpu_chooses_without_a_clock(mask, path, monkeypatch):
    monkeypatch.setattr("bmc.runtime.seconds", None)
    forward = bmc.MaskedForward(small_network(), 12, mask, 2)
    assert (forward.path, forward.reason) == (path, "it takes the least work")


def test_a_method_checks_in_its_networks_input_range():
    network, seen = small_network(), []
    caffe = bmc.Preprocessing((12, 12), (0.4,) * 3, (1 / 255,) * 3)
    method = bmc.BlockMasking(bmc.Classifier(network, caffe), path="dense")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine.Probe, "check", lambda probe, _: seen.append(probe.images))
        method.prepare()
    assert -102.01 < seen[0].min() < -50 < 50 < seen[0].max() < 153.01


@pytest.mark.parametrize(
    ("method", "path"),
    [(bmc.BlockMasking, "dense"), (bmc.BlockMasking, "plain"), (bmc.MCDropout, "plain")],
)
def test_a_method_pins_the_path(method, path):
    pinned = method(small_classifier(), path=path)
    expected = method(small_classifier())(pixels(2)).log_probs
    torch.testing.assert_close(pinned(pixels(2)).log_probs, expected, atol=1e-4, rtol=0)
    assert pinned.provenance == {"path": path, "reason": "as asked"}
