import json
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from bmc import BmcError, Vanilla, runtime
from bmc.data.sets import ArraySet
from bmc.errors import UnreadableImageError
from bmc.runner import run
from bmc.runner.stepping import next_step_size
from bmc.store import Store
from tests.support.runs import array_sets, read, tiny_classifier
from tests.support.stores import assert_same_rows


def test_stored_results_are_the_methods_own(undisturbed, methods):
    clean = array_sets()[0]
    pixels = torch.from_numpy(clean.array).permute(0, 3, 1, 2)
    for method in methods:
        direct, stored = method(pixels, clean.ids), read(undisturbed, method.name)
        assert list(stored.ids) == clean.ids
        np.testing.assert_array_equal(stored.truth, clean.labels)
        np.testing.assert_array_equal(stored.prediction.label, direct.label)
        np.testing.assert_allclose(stored.prediction.confidence, direct.confidence, atol=1e-5)
        np.testing.assert_allclose(stored.prediction.log_probs, direct.log_probs, atol=1e-4)


def test_each_image_is_decoded_once_and_a_rerun_decodes_none(tmp_path, go, monkeypatch):
    decoded, pixels = Counter(), ArraySet.pixels

    def counting(images, index, fit):
        decoded[images.ids[index]] += 1
        return pixels(images, index, fit)

    monkeypatch.setattr(ArraySet, "pixels", counting)
    go(tmp_path)
    fingerprint = Store(tmp_path).fingerprint()
    again = go(tmp_path)
    assert list(decoded.values()) == [1] * 18
    assert (again.computed, again.reused) == (0, 18)
    assert Store(tmp_path).fingerprint() == fingerprint


def test_a_rerun_hashes_each_image_once(tmp_path, go, monkeypatch):
    go(tmp_path)
    hashed, content_hash = Counter(), ArraySet.content_hash

    def counting(images, index):
        hashed[images.ids[index]] += 1
        return content_hash(images, index)

    monkeypatch.setattr(ArraySet, "content_hash", counting)
    go(tmp_path)
    assert list(hashed.values()) == [1] * 18


def test_a_raised_limit_adds_and_a_lowered_one_takes_nothing_away(tmp_path, go, undisturbed):
    assert go(tmp_path, limit=4).computed == 8
    assert list(read(tmp_path, "bmc").ids) == array_sets()[0].ids[:4]
    assert go(tmp_path).computed == 10
    go(tmp_path, limit=1)
    assert_same_rows(tmp_path, undisturbed)


def test_methods_keep_their_own_limits(tmp_path, go):
    go(tmp_path, only=slice(0, 1))
    go(tmp_path, only=slice(2, 3), limit=3)
    assert (read(tmp_path, "vanilla").intended, read(tmp_path, "bmc").intended) == (12, 3)


def test_the_ensemble_of_separate_runs_needs_no_inference(tmp_path, go, undisturbed):
    go(tmp_path, only=slice(0, 2))
    go(tmp_path, only=slice(2, 3))
    assert go(tmp_path, only=slice(3, 4)).computed == 0
    assert_same_rows(tmp_path, undisturbed)


def test_shards_split_the_work_and_their_union_is_the_whole(tmp_path, go, undisturbed):
    assert go(tmp_path, shard=3, shards=5).computed == 3
    assert read(tmp_path, "bmc").intended == 12
    assert [go(tmp_path, shard=i, shards=5).computed for i in range(5)] == [4, 4, 4, 0, 3]
    assert_same_rows(tmp_path, undisturbed)


def test_workers_change_nothing_and_leave_the_random_state(tmp_path, go, undisturbed):
    state = torch.get_rng_state()
    go(tmp_path, workers=2)
    assert torch.equal(torch.get_rng_state(), state)
    assert_same_rows(tmp_path, undisturbed)


class Torn(ArraySet):
    """Image 1 cannot be opened, and image 4 cannot be decoded."""

    def content_hash(self, index):
        if index == 1:
            raise UnreadableImageError("no access to image 1")
        return super().content_hash(index)

    def pixels(self, index, fit):
        if index == 4:
            raise UnreadableImageError("image 4 is torn")
        return super().pixels(index, fit)


@pytest.mark.parametrize("workers", [0, 1])
def test_unreadable_images_are_named_and_counted(tmp_path, go, workers, caplog):
    clean = array_sets()[0]
    torn = [Torn(clean.array, clean.ids, clean.labels)]
    summary = go(tmp_path, torn, workers=workers)
    results = read(tmp_path, "ensemble")
    assert list(summary.unreadable) == results.unreadable == [clean.ids[1], clean.ids[4]]
    assert (len(results.ids), results.intended) == (10, 12)
    assert all(text in caplog.text for text in ("image 1", "image 4 is torn", "2 of 12"))

    fingerprint = Store(tmp_path).fingerprint()
    assert len(go(tmp_path, torn).unreadable) == 2
    assert Store(tmp_path).fingerprint() == fingerprint
    assert go(tmp_path, [clean]).computed == 2
    assert read(tmp_path, "ensemble").unreadable == []


def test_a_run_with_nothing_readable_fails(tmp_path, go, monkeypatch):
    def refuse(*_):
        raise UnreadableImageError("torn")

    monkeypatch.setattr(ArraySet, "pixels", refuse)
    with pytest.raises(BmcError, match="None of the 18 images"):
        go(tmp_path)


def test_an_error_in_a_worker_keeps_its_plain_message(tmp_path, go, monkeypatch):
    def refuse(*_):
        raise BmcError("install the library")

    monkeypatch.setattr(ArraySet, "pixels", refuse)
    with pytest.raises(BmcError, match=r"^install the library$"):
        go(tmp_path, workers=1)


def test_nan_outputs_are_an_error_and_never_stored(tmp_path):
    classifier, (clean, _) = tiny_classifier(), array_sets()
    classifier.network[3].bias.data[0] = torch.nan
    with pytest.raises(BmcError, match="NaN"):
        run(classifier, [Vanilla(classifier)], [clean], tmp_path, dataset="toys")
    assert not list(tmp_path.rglob("*.parquet"))


def test_methods_must_match_the_run(tmp_path, classifier):
    mixed_seeds = [Vanilla(classifier), Vanilla(classifier, seed=1)]
    for wrong in ([], mixed_seeds, [Vanilla(tiny_classifier(1))]):
        with pytest.raises(BmcError, match="method"):
            run(classifier, wrong, array_sets(), tmp_path, dataset="toys")


def test_a_part_says_how_it_was_made(undisturbed, methods):
    part = next(undisturbed.glob("predictions/toys/bmc-*/clean/*.parquet"))
    about = json.loads(pq.read_metadata(part).metadata[b"bmc"])
    assert about["key"]["settings"] == {"mask": 3, "hop": 2}
    assert about["provenance"]["path"] == methods[2].provenance["path"]
    assert about["provenance"]["torch"] == torch.__version__


def test_steps_grow_to_fill_a_fast_device_and_stay_small_on_a_slow_one():
    def settled(seconds_for):
        size = 1
        for _ in range(4):
            size = next_step_size(size, seconds_for(size))
        return size

    assert settled(lambda images: 0.05 + images / 3000) >= 1024
    assert settled(lambda images: 5.0 * images) == 1


@pytest.mark.parametrize(
    ("cores", "device", "processes", "workers"),
    [
        (2, "cpu", 1, 0),
        (16, "cpu", 1, 4),
        (2, "cuda", 1, 1),
        (16, "cuda", 1, 12),
        (16, "cuda", 4, 2),
    ],
)
def test_default_workers(monkeypatch, cores, device, processes, workers):
    monkeypatch.setattr(runtime.joblib, "cpu_count", lambda: cores)
    assert runtime.default_workers(torch.device(device), processes) == workers


@pytest.mark.gpu
def test_a_gpu_run_through_pinned_workers_matches_the_cpu(tmp_path, classifier, undisturbed):
    method = Vanilla(classifier, device="cuda")
    run(classifier, [method], array_sets(), tmp_path, dataset="toys", workers=2)
    on_gpu, on_cpu = (read(out, "vanilla").prediction for out in (tmp_path, undisturbed))
    np.testing.assert_allclose(on_gpu.log_probs, on_cpu.log_probs, atol=2e-2)
