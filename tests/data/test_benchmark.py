import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bmc.data.benchmark import SPLITS
from bmc.data.sets import ArraySet
from bmc.errors import BmcError, MissingError
from tests.support import publishers
from tests.support.datasets import all_pixels, configured, model


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    return publishers.write_data_root(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize(
    ("name", "clean", "shifted", "source", "ood"),
    [
        ("cifar10", 10_000, 80_000, "released", "svhn"),
        ("imagenet", 10_000, 32_000, "released", "noise"),
        ("inaturalist", 5_000, 15_000, "generated", "noise"),
        ("places365", 5_000, 15_000, "generated", "noise"),
    ],
)
def test_defaults_are_the_papers(data_root, name, clean, shifted, source, ood):
    benchmark = configured(name, data_root)
    assert (benchmark.count, len(benchmark.shift.pairs) * benchmark.shift.count) == (clean, shifted)
    assert not {"motion_blur", "snow", "jpeg_compression"} & set(benchmark.shift.corruptions)
    assert ("frost" in benchmark.shift.corruptions) == (source == "released")
    assert benchmark.missing(SPLITS) == []

    sets = benchmark.sets(SPLITS, model=model(benchmark.num_classes, 224), limit=3)
    assert [images.origin for images in sets] == ["", *[source] * (len(sets) - 2), ood]
    assert len({name for images in sets for name in images.ids}) == 3 * len(sets)
    for images in sets[1:-1]:
        assert images.source_ids == sets[0].ids
        assert images.labels.tolist() == sets[0].labels.tolist()
    for images in (sets[0], sets[1], sets[-1]):
        copy = pickle.loads(pickle.dumps(images.select([2, 0])))
        assert copy.content_hash(0) == images.content_hash(2) != images.content_hash(0)


def test_a_smaller_sample_is_a_prefix_and_skipping_is_disjoint(tmp_path):
    def ids(**options):
        sets = configured("digits", tmp_path).sets(SPLITS, model=model(), **options)
        return [list(images.source_ids) for images in sets]

    whole = ids()
    assert sum(map(len, whole)) == 1000
    assert ids(limit=7) == [names[:7] for names in whole]
    assert ids(limit=7, skip=5) == [names[5:12] for names in whole]
    assert ids(seed=1)[0] == whole[0] != ids(sample_seed=1)[0]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.text(max_size=6), unique=True, min_size=1), st.integers(0, 2**64))
def test_order_ignores_listing_order_and_other_images(names, seed):
    def ordered(names):
        images = ArraySet(np.empty((len(names), 1, 1, 3), np.uint8), names)
        return images.select(images.order(seed)).ids

    assert ordered(names[:0:-1]) == [name for name in ordered(names) if name != names[0]]


@pytest.mark.parametrize("channels", [1, 3])
def test_noise_is_uniform_at_the_models_size_and_differs_by_image_and_seed(tmp_path, channels):
    def noise(seed):
        benchmark = configured("digits", tmp_path, "ood.count=2")
        return benchmark.sets(["ood"], model=model(10, 224, channels), seed=seed)[0]

    first, second = all_pixels(noise(0), fit=None)
    assert (first.shape, first.min(), first.max()) == ((224, 224, channels), 0, 255)
    assert first.std() == pytest.approx(256 / 12**0.5, rel=0.01)
    np.testing.assert_array_equal(first, noise(0).select([1, 0]).pixels(1, None))
    assert (first != second).any()
    assert (first != noise(1).pixels(0, None)).any()
    assert noise(0).content_hash(0) != noise(1).content_hash(0)


def test_released_corruptions_are_never_replaced_by_generated_ones(tmp_path):
    publishers.write_imagenet(tmp_path / "imagenet")
    with pytest.raises(MissingError, match=r"(?s)ImageNet-C.*dataset\.shift\.source=generated"):
        configured("imagenet", tmp_path).sets(["shift"], model=model(1000, 224))
    with pytest.raises(BmcError, match="no released corruptions"):
        configured("digits", tmp_path, "shift.source=released").sets(["shift"], model=model())


def test_only_the_splits_asked_for_are_needed(tmp_path):
    publishers.write_cifar10(tmp_path / "cifar10")
    benchmark = configured("cifar10", tmp_path)
    assert len(benchmark.sets(["clean"], model=model())) == 1
    titles = [absent.message.split()[0] for absent in benchmark.missing(SPLITS)]
    assert titles == ["CIFAR-10-C", "SVHN"]
    assert [path.name for path in tmp_path.iterdir()] == ["cifar10"]


def test_a_shortage_of_images_is_announced(data_root, caplog):
    configured("places365", data_root).sets(["clean"], model=model(365))
    assert "only 3 images of the 5,000" in caplog.text


def test_a_model_for_other_classes_is_refused(data_root):
    with pytest.raises(BmcError, match="10 classes, but the model has 1000"):
        configured("cifar10", data_root).sets(["clean"], model=model(1000))


@pytest.mark.parametrize(
    "override",
    [
        *("count=0", "count=1.5", "shift.count=-1", "ood.count=many", "shift.source=real"),
        *("shift.corruptions=[fog,rain]", "shift.corruptions=[]", "shift.severities=6"),
        *("shift.severities=true", "ood.source=mnist", "ood.source=folder", "ood.root=somewhere"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, override):
    with pytest.raises(BmcError, match=f"dataset.{override.partition('=')[0]}"):
        configured("digits", tmp_path, override)
