from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import bmc
from bmc.errors import BmcError, UnreadableImageError
from bmc.scorer.maps import position_probs
from tests.support.fitting import TINY, bmc_fit, bmc_score, labelled_folder, save_images
from tests.support.runs import random_pixels, tiny_classifier


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorer")
    goals = ["--max-error", 0.2, "--coverage", 0.95]
    bmc_fit(labelled_folder(folder / "val", 120, seed=1), *goals, "--out", folder / "fit.json")
    return folder / "fit.json"


@pytest.fixture(scope="module")
def scorer(rules):
    return bmc.Scorer(TINY, score=rules, device="cpu")


def assert_same(results, expected):
    for one, other in zip(results, expected, strict=True):
        assert one.confidence == pytest.approx(other.confidence, abs=1e-5)
        assert astuple(one)[:2] + astuple(one)[3:] == astuple(other)[:2] + astuple(other)[3:]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--flip"], {"flip": True}),
        (["--score", "softmax", "--mean", 0.4, 0.4, 0.4], {"score": "softmax", "mean": [0.4] * 3}),
        (["--mask", 3, "--seed", 4], {"mask": 3, "seed": 4}),
    ],
)
def test_it_gives_the_numbers_of_bmc_score(tmp_path, flags, options):
    arrays = np.random.default_rng(0).integers(0, 256, (5, 11, 17, 3), np.uint8)
    bmc_score(save_images(tmp_path / "photos", arrays), *flags, "--out", tmp_path / "s.csv")
    table = pd.read_csv(tmp_path / "s.csv")
    results = pd.DataFrame(bmc.Scorer(TINY, device="cpu", **options)(table["path"]))
    columns = ["label", "class_name", "confidence"]
    pd.testing.assert_frame_equal(results[columns], table[columns], atol=1e-5)
    assert results[["decision", "set", "unknown"]].isna().all(axis=None)


def test_it_gives_the_decisions_of_bmc_score(tmp_path, rules, scorer):
    photos = save_images(tmp_path / "photos", random_pixels(70, seed=7))  # more than one batch
    bmc_score(photos, "--score", rules, "--out", tmp_path / "s.parquet")
    table = pd.read_parquet(tmp_path / "s.parquet")
    results = scorer(iter(sorted(photos.iterdir())))
    assert [one.decision for one in results] == table["decision"].tolist()
    assert [one.unknown for one in results] == table["unknown"].tolist()
    assert [" ".join(map(str, one.set)) for one in results] == table["set"].tolist()
    assert "like the fitting ones" in scorer.guarantees[-1]


def test_every_form_of_an_image_gives_one_result(tmp_path, scorer):
    (pixels,) = random_pixels(1)
    (path,) = save_images(tmp_path, [pixels]).iterdir()
    opaque = np.dstack([pixels, np.full_like(pixels[..., 0], 255)])
    deep = pixels.astype(np.uint16) * 257
    forms = [str(path), Image.open(path), pixels, pixels / 255, opaque, deep, torch.tensor(pixels)]
    expected = scorer([path])
    assert_same(scorer(forms), expected * len(forms))
    for alone in forms:
        assert_same(scorer(alone), expected)
    assert_same(scorer(np.stack([pixels] * 2)), expected * 2)
    assert_same(scorer(pixels[..., 0]), scorer(Image.fromarray(pixels[..., 0])))
    assert_same(scorer(pixels > 127), scorer(torch.tensor(pixels > 127).bfloat16()))
    assert scorer([]) == []


def test_a_closed_image_and_an_open_file_are_named(tmp_path, scorer):
    Image.fromarray(random_pixels(1)[0]).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as closed:
        pass
    with pytest.raises(UnreadableImageError, match="was closed"):
        scorer(closed)
    with (tmp_path / "a.jpg").open("rb") as file, pytest.raises(BmcError, match="BufferedReader"):
        scorer(file)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("gone.png", "gone.png"),
        (b"bytes", "Image 1 is a bytes"),
        (np.zeros((3, 8, 8), np.uint8), r"image 1.*shape is \[3, 8, 8\]"),
        (np.zeros((0, 8, 3), np.uint8), "shape is"),
        (np.linspace(-2, 2, 192).reshape(8, 8, 3), "run from -2 to 2"),
        (np.full((8, 8, 3), 200.0), "divide by 255"),
        (Image.new("RGB", (0, 0)), "no pixels"),
    ],
)
def test_what_is_no_image_is_named(scorer, image, message):
    with pytest.raises(UnreadableImageError, match=message):
        scorer([random_pixels(1)[0], image])


def test_mistakes_are_refused_when_it_is_made(rules):
    with pytest.raises(BmcError, match="weights_hash is"):
        bmc.Scorer(tiny_classifier(seed=1), score=rules)
    with pytest.raises(BmcError, match="drop mean"):
        bmc.Scorer(tiny_classifier(), mean=0.5)
    with pytest.raises(BmcError, match="flips nothing"):
        bmc.Scorer(tiny_classifier(), score="softmax", flip=False)


def test_threads_share_it_and_nothing_is_prepared_again(tmp_path, scorer, monkeypatch):
    paths = sorted(save_images(tmp_path, random_pixels(12)).iterdir())
    expected = scorer(paths)
    monkeypatch.setattr(bmc.Witnesses, "_prepare", lambda *_: pytest.fail("prepared again"))
    shared = list(map(Image.open, paths))
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda start: scorer(shared[start % 6 :]), range(24))
        for start, results in enumerate(found):
            assert_same(results, expected[start % 6 :])


def test_maps_are_of_the_label_that_is_asked_for():
    classifier, (pixels,) = tiny_classifier(), random_pixels(1)
    masking = bmc.BlockMasking(classifier, mask=3, budget=20)
    own = masking(classifier.pixels(Image.fromarray(pixels)))
    found = np.array([position_probs(masking, pixels, label) for label in range(3)])
    np.testing.assert_allclose(found[own.label[0]], own.position_probs[0], atol=1e-6)
    assert np.nansum(found) == pytest.approx(20)
