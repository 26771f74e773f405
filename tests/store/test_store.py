import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bmc.errors import BmcError
from bmc.store import Inference, SetName, Store, StoreWriter, Subject, parquet
from bmc.store.manifests import Source
from tests.support.stores import add_results, declare, listing, random_prediction, stored_results

SUBJECT = Subject("pets", "tiny", "first", weights_source="/home/someone/tiny.pt")
MASKING = Inference("bmc", {"mask": 3, "hop": 1})
VANILLA = Inference("vanilla")
CLEAN, NOISE = SetName("clean"), SetName("ood", origin="noise")
IMAGES = listing([0, 1, 2, 3, 4, 0])
PREDICTION = random_prediction(6, positions=9)


@pytest.fixture
def writer(tmp_path):
    return StoreWriter(tmp_path, SUBJECT)


@pytest.fixture
def series(writer):
    return add_results(writer, MASKING, CLEAN, IMAGES, PREDICTION)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def part_of(out):
    (part,) = out.glob("predictions/pets/bmc-*/clean/*.parquet")
    return part


def test_values_come_back_exactly(store, series):
    found = store.read(series, CLEAN).prediction
    for column in ("label", "log_probs", "mu", "sigma", "votes", "passes", "position_probs"):
        np.testing.assert_array_equal(getattr(found, column), getattr(PREDICTION, column))
    assert store.series() == [series]
    assert store.read(series, CLEAN, ()).prediction.position_probs is None


def test_doubled_rows_count_once(store, writer, series):
    writer.append(MASKING, CLEAN, [(IMAGES, PREDICTION)], {})
    assert list(store.read(series, CLEAN).ids) == IMAGES.ids


def test_alphas_are_separate_series_of_one_key(store, writer, series):
    only_mu = declare(writer, [MASKING], {CLEAN: 6}, alpha=1)
    assert only_mu.keys == series.keys
    assert len(set(store.series())) == 2
    np.testing.assert_allclose(store.read(only_mu, CLEAN).prediction.confidence, PREDICTION.mu)


@pytest.mark.parametrize(
    ("subject", "inference"),
    [
        (replace(SUBJECT, weights_hash="second"), MASKING),
        (replace(SUBJECT, seed=1), MASKING),
        (replace(SUBJECT, description={"size": 256}), MASKING),
        (SUBJECT, replace(MASKING, settings={"mask": 3, "hop": 2})),
        (SUBJECT, replace(MASKING, precision="tf32")),
        (SUBJECT, replace(MASKING, version=2)),
    ],
)
def test_whatever_changes_the_numbers_changes_the_key(tmp_path, writer, series, subject, inference):
    assert len(writer.finished(MASKING, CLEAN)) == 6
    assert not StoreWriter(tmp_path, subject).finished(inference, CLEAN)


def test_a_new_algorithm_version_takes_over_its_series(store, writer, series):
    newer = declare(writer, [replace(MASKING, version=2)], {CLEAN: 6}, 0.5)
    assert store.series() == [newer]
    assert len(store.read(newer, CLEAN).ids) == 0


def test_weights_replace_those_of_the_same_source_only(tmp_path, store, series):
    def run(**changes):
        writer = StoreWriter(tmp_path, replace(SUBJECT, **changes))
        add_results(writer, VANILLA, CLEAN, IMAGES, PREDICTION)
        return {(one.weights_hash, one.method) for one in store.series()}

    assert run(weights_hash="second") == {("second", "vanilla")}
    beside = run(weights_hash="third", weights_source="/home/someone/other.pt")
    assert beside == {("second", "vanilla"), ("third", "vanilla")}
    assert run() == {("first", "bmc"), ("first", "vanilla"), ("third", "vanilla")}
    assert "someone" not in (tmp_path / "predictions/pets/catalog.json").read_text()


def test_the_manifest_decides_which_rows_count_and_their_labels(store, writer, series):
    sources = {f"source/{i}": Source(f"#clean/{i}", i) for i in range(5)}
    now = replace(IMAGES.select([0, 1]), content_hashes=["#clean/0", "edited"], truth=[4, 1])
    writer.follow_sources(lambda _: sources.get)
    writer.update_manifest(CLEAN, now)
    results = store.read(series, CLEAN)
    assert list(results.ids) == ["clean/0", "clean/2", "clean/3", "clean/4"]
    assert list(results.truth) == [4, 2, 3, 4]
    assert results.intended == 5
    np.testing.assert_array_equal(results.prediction.mu, PREDICTION.mu[[0, 2, 3, 4]])


def test_the_ensemble_pairs_rows_by_image(store, writer, series):
    dropout, order = Inference("mc_dropout", {"rate": 0.1}), [4, 1, 3]
    sampled = random_prediction(3, seed=1)
    writer.append(dropout, CLEAN, [(IMAGES.select(order), sampled)], {})
    results = store.read(declare(writer, [MASKING, dropout], {CLEAN: 6}, alpha=1), CLEAN)
    expected = {
        f"clean/{image}": (PREDICTION.mu[image] + np.exp(row[PREDICTION.label[image]])) / 2
        for image, row in zip(order, sampled.log_probs, strict=True)
    }
    found = dict(zip(results.ids, results.prediction.confidence, strict=True))
    assert found == pytest.approx(expected)
    assert results.intended == 6


def test_reading_one_set_touches_no_other(store, writer, series, monkeypatch):
    add_results(writer, MASKING, NOISE, listing([-1] * 6, "noise"), PREDICTION)
    opened, read_table = [], parquet.read_table
    monkeypatch.setattr(parquet, "read_table", lambda p, *a: opened.append(p) or read_table(p, *a))
    store.read(series, CLEAN)
    assert len(set(opened)) == 2
    assert not any("ood-noise" in str(path) for path in opened)


def test_a_damaged_part_is_never_misread(tmp_path, store, series, caplog):
    part = part_of(tmp_path)
    whole = part.read_bytes()
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    truncated = [whole[:size] for size in (0, 3, len(whole) // 2, len(whole) - 1)]
    flipped = [whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in range(4, footer, 11)]
    for damaged in truncated + flipped:
        part.write_bytes(damaged)
        caplog.clear()
        found = store.read(series, CLEAN).prediction
        if len(found.mu):
            np.testing.assert_array_equal(found.log_probs, PREDICTION.log_probs)
            np.testing.assert_array_equal(found.mu, PREDICTION.mu)
        else:
            assert part.name in caplog.text


def test_a_damaged_catalog_names_the_remedy(tmp_path, store, series):
    (tmp_path / "predictions/pets/catalog.json").write_text("{")
    with pytest.raises(BmcError, match=r"catalog\.json is damaged.*Delete it"):
        store.series()


def test_the_fingerprint_follows_the_content(store, writer, series):
    seen = [store.fingerprint()]
    writer.update_manifest(CLEAN, IMAGES)
    declare(writer, [MASKING], {CLEAN: 3}, 0.5)
    assert store.fingerprint() == seen[0]
    writer.update_manifest(CLEAN, replace(IMAGES, truth=[1] * 6))
    seen.append(store.fingerprint())
    declare(writer, [MASKING], {CLEAN: 6}, 0.25)
    seen.append(store.fingerprint())
    writer.append(MASKING, CLEAN, [(IMAGES, PREDICTION)], {})
    assert len({*seen, store.fingerprint()}) == 4


def test_awkward_names_stay_inside_the_store_and_apart(tmp_path):
    names = ["../up", "é=1, b", "Pets", "pets", ""]
    for name in names:
        writer = StoreWriter(tmp_path / "out", replace(SUBJECT, dataset=name))
        add_results(writer, VANILLA, SetName("ood", origin=name), IMAGES, PREDICTION)
    assert sorted(one.dataset for one in Store(tmp_path / "out").series()) == sorted(names)
    assert [path.name for path in tmp_path.glob("*/*")] == ["predictions"]


def test_a_compact_copy_keeps_scalars_and_rounds_log_probs(tmp_path, writer, series):
    writer.append(MASKING, CLEAN, [(IMAGES, PREDICTION)], {"device": "cpu"})
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "compact_store.py"))
    script["compact"](tmp_path, tmp_path / "small", 8)

    (before,), (after,) = (stored_results(out).values() for out in (tmp_path, tmp_path / "small"))
    assert len(parquet.read_part(part_of(tmp_path / "small"))) == 6
    assert list(after.ids) == list(before.ids)
    assert after.prediction.position_probs is None
    np.testing.assert_array_equal(after.prediction.confidence, before.prediction.confidence)
    log_probs = after.prediction.log_probs
    np.testing.assert_allclose(log_probs, before.prediction.log_probs, rtol=2**-9)
    assert not (log_probs.view(np.uint32) % 2 ** (23 - 8)).any()


@pytest.mark.parametrize(("times", "expected"), [(True, 0.25), (False, np.nan)])
def test_a_compact_copy_has_times_unless_told_otherwise(tmp_path, writer, times, expected):
    writer.update_manifest(CLEAN, IMAGES)
    writer.append(MASKING, CLEAN, [(IMAGES, PREDICTION)], {"device": "cpu"}, seconds=[0.25])
    declare(writer, [MASKING], {CLEAN: 6})
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "compact_store.py"))
    script["compact"](tmp_path, tmp_path / "small", 8, times)

    (results,) = stored_results(tmp_path / "small").values()
    np.testing.assert_array_equal(results.seconds, [expected] * 6)
