import random
import sys

import numpy as np
import pytest
from PIL import Image

from bmc.data.benchmark import SPLITS
from bmc.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt, corrupted
from bmc.data.sets import ArraySet
from bmc.errors import MissingError
from tests.support.datasets import all_pixels, configured, model
from tests.support.publishers import random_pixels

PHOTO = np.array(Image.fromarray(random_pixels(6, 6, 3)).resize((48, 40)))
DETERMINISTIC = {
    *("defocus_blur", "zoom_blur", "gaussian_blur", "brightness", "contrast", "saturate"),
    *("pixelate", "jpeg_compression"),
}


def test_the_names_are_the_librarys():
    from imagecorruptions import get_corruption_names

    assert sorted(CORRUPTIONS) == sorted(get_corruption_names("all"))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_every_severity_runs_repeatably_and_leaves_global_generators_alone(name):
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    for severity in SEVERITIES:
        result = corrupt(PHOTO, name, severity, seed=1)
        assert (result.shape, result.dtype) == (PHOTO.shape, np.uint8)
        np.testing.assert_array_equal(result, corrupt(PHOTO, name, severity, seed=1))
    assert (result != PHOTO).any()
    assert np.array_equal(result, corrupt(PHOTO, name, 5, seed=2)) == (name in DETERMINISTIC)
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)  # noqa: NPY002


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_small_grey_images_keep_their_shape(name):
    assert corrupt(PHOTO[:28, :9, :1], name, 3, seed=0).shape == (28, 9, 1)


@pytest.mark.parametrize("shape", [(64, 64, 3), (28, 28, 1)])
def test_noise_has_the_published_strength_at_any_size(shape):
    noisy = corrupt(np.full(shape, 128, np.uint8), "gaussian_noise", 2, seed=0)
    assert noisy.std() / 255 == pytest.approx(0.12, rel=0.07)


def test_padding_does_not_move_a_small_image():
    small = PHOTO[:21, :28] // 2
    np.testing.assert_array_equal(
        corrupt(small, "brightness", 2, seed=0), corrupt(PHOTO // 2, "brightness", 2, 0)[:21, :28]
    )


def test_float_pixels_are_corrupted_like_bytes():
    result = corrupt((PHOTO / 255).astype(np.float32), "fog", 3, seed=0)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result * 255, corrupt(PHOTO, "fog", 3, seed=0), atol=1e-3)


def test_spatter_without_a_drop_leaves_the_image_instead_of_black():
    image = PHOTO[:32, :32]
    results = [corrupt(image, "spatter", 1, seed) for seed in range(150)]
    assert any(np.array_equal(result, image) for result in results)
    assert min(result.mean() for result in results) > image.mean() - 1


def test_draws_depend_on_the_seed_and_the_image_id_alone():
    twins = ArraySet(np.stack([PHOTO, PHOTO]), ["a", "b"])
    noisy = corrupted(twins, "shot_noise", 3, seed=0)
    a, b = all_pixels(noisy)
    assert (a != b).any()
    alone = corrupted(twins.select([1]), "shot_noise", 3, seed=0)
    np.testing.assert_array_equal(all_pixels(alone), [b])
    assert alone.content_hash(0) == noisy.content_hash(1)
    reseeded = corrupted(twins, "shot_noise", 3, seed=1)
    assert (reseeded.pixels(0, np.array) != a).any()
    assert reseeded.content_hash(0) != noisy.content_hash(0)


def test_corruption_follows_the_crop():
    images = corrupted(ArraySet(PHOTO[None], ["a"]), "contrast", 3, seed=0)
    result = images.pixels(0, lambda image: np.array(image)[:32, :32])
    np.testing.assert_array_equal(result, corrupt(PHOTO[:32, :32], "contrast", 3, seed=0))


def test_without_libgl_only_generated_corruptions_fail(tmp_path, monkeypatch):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cv2", raising=False)
    benchmark = configured("digits", tmp_path)
    for images in benchmark.sets(["clean", "ood"], model=model()):
        assert images.pixels(0, np.array).shape == (32, 32, 3)
    with pytest.raises(MissingError, match=r"libGL.*apt-get install libgl1"):
        benchmark.sets(SPLITS, model=model())


def test_the_gallery_shows_every_corruption():
    from scripts import gallery

    figure = gallery.draw(Image.fromarray(PHOTO), severity=3, seed=0)
    panels = {axes.get_title(): axes.images[0].get_array().data for axes in figure.axes}
    assert len({pixels.tobytes() for pixels in panels.values()}) == 20
    np.testing.assert_array_equal(panels["Fog"], corrupt(panels["Clean"], "fog", 3, seed=0))
