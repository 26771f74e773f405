"""Each reader on its publisher's layout, and on real files where there are some."""

import json
import os
import pickle

import numpy as np
import pytest
from PIL import Image

from bmc.data import cifar10, digits, inaturalist
from bmc.errors import BmcError, MissingError, UnreadableImageError
from tests.support import publishers
from tests.support.datasets import all_pixels, configured, labels_by_id, model

IMAGENET_MODEL = model(1000, 224)


def by_id(images):
    return images.select(np.argsort(images.ids))


def test_digits_are_split_without_overlap_and_keep_their_labels():
    from sklearn.datasets import load_digits

    training, test = digits.training_set(), digits.test_set()
    assert (len(training), len(test), test.array.shape[1:]) == (1297, 500, (32, 32, 3))
    assert not set(training.ids) & set(test.ids)
    original = load_digits()
    assert test.labels.tolist() == original.target[-500:].tolist()
    shrunk = test.array[..., 0].reshape(500, 8, 4, 8, 4).mean((2, 4)) * 16 / 255
    assert np.abs(shrunk - original.images[-500:]).mean() < 1


@pytest.mark.parametrize("inner", ["", "cifar-10-batches-py"])
def test_cifar10_pixels_and_labels(tmp_path, inner):
    expected = publishers.write_cifar10(tmp_path, count=12, training=3)
    images = cifar10.test_set(tmp_path / inner)
    np.testing.assert_array_equal(all_pixels(images), expected)
    assert images.labels.tolist() == [*range(10), 0, 1]
    assert len(cifar10.training_set(tmp_path / inner)) == 15


def test_cifar10_as_python_2_pickled_it(tmp_path):
    data = publishers.random_pixels(3072).tobytes()
    (tmp_path / "test_batch").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00"
        + data
        + b"tbU\x06labels]K\x03au."
    )
    images = cifar10.test_set(tmp_path)
    assert images.array[0].transpose(2, 0, 1).tobytes() == data
    assert images.labels.tolist() == [3]


@pytest.mark.real_data
def test_real_cifar10(real_data):
    images = cifar10.test_set(real_data / "cifar10")
    assert np.bincount(images.labels).tolist() == [1000] * 10
    assert images.labels[[0, 15, 24, 35, 58]].tolist() == [3, 8, 5, 2, 4]
    assert images.pixels(0, np.array)[0, 0].tolist() == [158, 112, 49]


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(BmcError, match=r"refusing to run \w+\.mkdir"):
        cifar10.test_set(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "split", "file"),
    [
        ("cifar10", "clean", "cifar10/cifar-10-batches-py/test_batch"),
        ("cifar10", "shift", "cifar10-c/CIFAR-10-C/fog.npy"),
        ("cifar10", "shift", "cifar10-c/CIFAR-10-C/labels.npy"),
        ("cifar10", "ood", "svhn/test_32x32.mat"),
        ("inaturalist", "clean", "inaturalist/val2018.json"),
    ],
)
def test_a_truncated_file_is_named(tmp_path, name, split, file):
    publishers.write_cifar10(tmp_path / "cifar10")
    publishers.write_cifar10_c(tmp_path / "cifar10-c")
    publishers.write_svhn(tmp_path / "svhn")
    publishers.write_inaturalist(tmp_path / "inaturalist")
    os.truncate(tmp_path / file, (tmp_path / file).stat().st_size // 2)
    benchmark = configured(name, tmp_path)
    with pytest.raises(BmcError, match=file):
        benchmark.sets([split], model=model(benchmark.num_classes))


def test_cifar10_c_severity_selects_its_block_of_rows(tmp_path):
    publishers.write_cifar10_c(tmp_path / "cifar10-c", count=12)
    benchmark = configured("cifar10", tmp_path, "shift.corruptions=fog", "shift.severities=3")
    [images] = map(by_id, benchmark.sets(["shift"], model=model()))
    rows = np.load(tmp_path / "cifar10-c/CIFAR-10-C/fog.npy")[24:36]
    np.testing.assert_array_equal(all_pixels(images), rows)
    assert images.labels.tolist() == [*range(10), 0, 1]
    assert (images.corruption, images.severity, images.origin) == ("fog", 3, "released")
    assert len(pickle.dumps(images)) < rows.nbytes / 4  # workers map the file themselves


def test_svhn(tmp_path):
    expected = publishers.write_svhn(tmp_path / "svhn", count=5)
    [images] = map(by_id, configured("cifar10", tmp_path).sets(["ood"], model=model()))
    np.testing.assert_array_equal(all_pixels(images), [expected[..., k] for k in range(5)])
    assert (images.origin, set(images.labels)) == ("svhn", {-1})


@pytest.mark.parametrize(
    ("layout", "inner"),
    [("folders", ""), ("folders", "val"), ("devkit", ""), ("devkit", "val"), ("kaggle", "")],
)
def test_imagenet_layouts_agree(tmp_path, layout, inner):
    publishers.write_imagenet(tmp_path, layout)
    images = configured("imagenet", tmp_path, f"root={tmp_path / inner}").clean(None)
    assert labels_by_id(images) == {
        f"ILSVRC2012_val_0000000{k}": label for k, label in enumerate([65, 970, 230, 809], start=1)
    }


def test_imagenet_without_labels_or_with_foreign_folders_is_refused(tmp_path):
    publishers.write_image(tmp_path / "flat/val/ILSVRC2012_val_00000001.JPEG")
    with pytest.raises(MissingError, match="neither class folders nor a label file"):
        configured("imagenet", tmp_path, f"root={tmp_path}/flat").clean(None)
    publishers.write_image(tmp_path / "imagenet/val/cats/1.JPEG")
    with pytest.raises(BmcError, match=r"cats.*dataset=folder"):
        configured("imagenet", tmp_path).clean(None)


@pytest.mark.real_data
def test_real_imagenet_labels_do_not_shift_when_classes_are_absent(real_data):
    images = configured("imagenet", real_data).clean(None)
    lines = (real_data / "imagenet/synset_words.txt").read_text().splitlines()
    assert (len(images), len(set(images.labels))) == (900, 589)
    assert [lines[label][:9] for label in images.labels] == [p.parent.name for p in images.paths]


def test_imagenet_c_is_never_resized(tmp_path):
    publishers.write_imagenet_c(tmp_path / "imagenet-c", ["fog", "snow"], [3])
    benchmark = configured(
        "imagenet", tmp_path, "shift.corruptions=[fog,snow]", "shift.severities=3"
    )
    _, snow = map(by_id, benchmark.sets(["shift"], model=IMAGENET_MODEL))
    file = tmp_path / "imagenet-c/snow/3/n01751748/ILSVRC2012_val_00000001.JPEG"
    np.testing.assert_array_equal(snow.pixels(0, fit=None), Image.open(file))
    assert snow.labels.tolist() == [65, 970, 230, 809]

    publishers.write_image(file, (256, 256))
    with pytest.raises(UnreadableImageError, match="not 224×224"):
        snow.pixels(0, fit=None)
    with pytest.raises(BmcError, match="never resized"):
        benchmark.sets(["shift"], model=model(1000, 256))


def test_benchmarks_ignore_exif_orientation_as_published_results_do(tmp_path):
    publishers.write_places365(tmp_path / "places365", labels=[1])
    exif = Image.Exif()
    exif[0x0112] = 6
    file = tmp_path / "places365/val_256/Places365_val_00000001.jpg"
    Image.new("CMYK", (40, 30)).save(file, exif=exif)
    assert configured("places365", tmp_path).clean(None).pixels(0, np.array).shape == (30, 40, 3)


@pytest.mark.parametrize("tree", ["train_val2018", "2018"])
def test_inaturalist_splits_follow_the_listings(tmp_path, tree):
    publishers.write_inaturalist(tmp_path, count=4, training=6)
    (tmp_path / "train_val2018").rename(tmp_path / tree)
    training, test = inaturalist.training_set(tmp_path), inaturalist.test_set(tmp_path)
    assert len(training) == 6
    assert not set(training.ids) & set(test.ids)
    assert test.labels.tolist() == [11, 1, 4, 0]
    assert test.pixels(0, np.array).shape == (240, 320, 3)


@pytest.mark.real_data
def test_real_inaturalist_paths(real_data, tmp_path):
    paths = (real_data / "inaturalist/val_paths_sample.txt").read_text().split()[::2]
    (tmp_path / "train_val2018").mkdir()
    listing = {"images": [{"file_name": path} for path in paths]}
    (tmp_path / "val2018.json").write_text(json.dumps(listing))
    counts = np.bincount(inaturalist.test_set(tmp_path).labels, minlength=14)
    published = [1107, 432, 534, 342, 3774, 3, 75, 963, 6093, 702, 786, 8751, 12, 852]
    np.testing.assert_allclose(counts / len(paths), np.array(published) / 24426, atol=0.03)


@pytest.mark.real_data
def test_real_places365(real_data):
    images = configured("places365", real_data).clean(None)
    assert (len(images), images.labels[:3].tolist()) == (49, [165, 358, 93])
    assert {pixels.shape for pixels in all_pixels(images)} == {(256, 256, 3)}


def test_places365_refuses_unlisted_images_and_foreign_labels(tmp_path):
    publishers.write_places365(tmp_path / "places365", labels=[1, 365])
    with pytest.raises(BmcError, match="outside 0 to 364"):
        configured("places365", tmp_path).clean(None)
    publishers.write_image(tmp_path / "places365/val_256/extra.jpg")
    with pytest.raises(BmcError, match=r"does not list extra\.jpg"):
        configured("places365", tmp_path).clean(None)
