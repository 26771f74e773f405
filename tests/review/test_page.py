"""The review page, opened from disk in Chromium."""

import base64
import io
import json
import re
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from playwright.sync_api import sync_playwright
from torch import nn

import bmc
from bmc.errors import UnreadableImageError
from bmc.review import Review, write_page
from tests.support.fitting import bmc_fit, bmc_score, labelled_folder, save_images
from tests.support.runs import CLASSES, random_pixels, tiny_classifier

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path, monkeypatch):
    """Opens review.html. A page that errs, or asks for anything but itself, fails the test."""
    monkeypatch.chdir(tmp_path)
    page, faults = browser.new_page(offline=True), []
    address = (tmp_path / "review.html").as_uri()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == address or faults.append(request.url))
    yield lambda: page.goto(address) and page
    page.close()
    assert faults == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def decoded(address):
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))


def made_up(count, **changes):
    random = np.random.default_rng(0)
    review = Review(
        [Path(f"in/{row}.png") for row in range(count)],
        random.integers(0, 3, count),
        {"confidence": random.random(count)},
        CLASSES,
        image=lambda row: Image.fromarray(random_pixels(1, row)[0]),
        sensitivity=None,
    )
    return replace(review, **changes)


def test_the_page_shows_and_filters_the_rows_of_the_table(opened):
    bmc_fit(labelled_folder(Path("val"), 150, 1), "--max-error=0.3", "--coverage=0.97", "--out=fit")
    save_images(Path("new"), [*random_pixels(20, 2), np.zeros((8, 8, 3), np.uint8)])
    bmc_score("new", "--score=fit", "--html=review.html", "--html-maps=2")
    table = pd.read_csv("scores.csv", dtype={"set": str})
    table = table.sort_values(["decision", "confidence"], ascending=[False, True])
    assert table["decision"].nunique() == table["unknown"].nunique() == 2

    page = opened()
    assert texts(page, ".path") == table["path"].tolist()
    assert texts(page, ".name") == table["class_name"].tolist()
    assert list(map(float, texts(page, ".confidence"))) == pytest.approx(
        table["confidence"].tolist(), abs=6e-4
    )
    assert texts(page, ".badge:not(.unknown)") == table["decision"].tolist()
    members = " ".join(table["set"]).split()
    assert texts(page, ".classes bdi") == [CLASSES[int(label)] for label in members]
    assert texts(page, ".mapped .path") == table["path"].tolist()[:2]
    assert "only for images like the fitting ones" in page.inner_text("#notes")
    assert texts(page, "#totals dt") == ["images", "review", "of those unknown", "accept"]
    shown = page.eval_on_selector_all(".picture", "all => all.map(one => one.src)")
    for address, path in zip(shown, table["path"], strict=True):
        assert decoded(address).tobytes() == Image.open(path).tobytes()
    page.wait_for_function("() => [...document.images].every(one => one.naturalWidth === 8)")

    page.select_option("#decision", "unknown")
    assert texts(page, ".path") == table[table["unknown"]]["path"].tolist()
    accepted = table[table["decision"] == "accept"]
    label = accepted["label"].iloc[0]
    page.select_option("#decision", "accept")
    page.select_option("#class", str(label))
    assert texts(page, ".path") == accepted[accepted["label"] == label]["path"].tolist()
    page.fill("#file", "no such file")
    assert (texts(page, ".path"), page.inner_text("#shown")) == ([], "No image matches")


def test_without_rules_it_names_the_next_classes_and_offers_no_decisions(opened):
    arrays = random_pixels(5)
    bmc_score(save_images(Path("new"), arrays), "--score=softmax", "--html=review.html")
    classifier = tiny_classifier()
    plain = bmc.Vanilla(classifier)(classifier.pixels(map(Image.fromarray, arrays)))
    ranked = np.argsort(-plain.log_probs[plain.confidence.argsort()])
    page = opened()
    assert texts(page, ".name, .classes bdi") == [CLASSES[label] for label in ranked.flat]
    assert not page.is_visible("#decision")


def test_unreadable_files_are_named_also_when_the_rest_comes_from_the_store(opened):
    folder = save_images(Path("new"), random_pixels(2))
    for number in range(22):
        (folder / f"broken{number:02}.png").write_text("no image")
    for _ in range(2):
        bmc_score(folder, "--score=softmax", "--html=review.html")
        (warning,) = texts(opened(), "#notes .warning")
        assert "unreadable" in warning and warning.endswith("new/broken19.png and 2 more.")


def corner_reader():
    """Class 1 needs a bright top right corner, and so loses wherever a mask dims that."""
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2))
    with torch.no_grad():
        network[1].weight.zero_()[1, 7] = 8
        network[1].bias.copy_(torch.tensor([4.0, 0.0]))
    return bmc.Classifier(network, bmc.Preprocessing((8, 8)))


def test_a_map_is_red_where_the_network_looks(tmp_path):
    pixels = np.full((1, 8, 8, 3), 60, np.uint8)
    pixels[0, 0, 7] = 255
    flags = ["--score=softmax", f"--out={tmp_path / 's.csv'}", f"--html={tmp_path / 'r.html'}"]
    bmc_score(save_images(tmp_path / "new", pixels), *flags, model=f"{__name__}:corner_reader")
    (entry,) = re.findall(r'^\{"bar.*\}', (tmp_path / "r.html").read_text(), re.MULTILINE)
    entry = json.loads(entry)
    colours = np.array(decoded(entry["map"]), int)
    redness = colours[..., 0] - colours[..., 2]
    assert np.unravel_index(redness.argmax(), (8, 8)) == (0, 7)
    assert np.abs(redness[2:]).max() <= 1
    masked, unmasked = torch.tensor([8 * pixels[..., 0].mean() / 255 - 4, 4]).sigmoid().tolist()
    assert entry["span"] == pytest.approx(unmasked - masked, abs=1e-5)


def test_names_stay_text(opened):
    names = ["</script><b>bold</b>", "<!-- &amp; \"'", "{{ 7 * 7 }} \\u0041\n\u202e猫", "__proto__"]
    paths = [Path(f"{name}.png") for name in names]
    columns = {"confidence": np.arange(4) / 4, "next_classes": np.arange(4)[:, None]}
    about = {"class_names": names, "facts": {"Model": names[0]}, "notes": names}
    write_page(
        Path("review.html"), made_up(4, paths=paths, labels=range(4), columns=columns, **about)
    )
    page = opened()
    for selector in (".name", ".classes bdi", "#notes span"):
        assert texts(page, selector) == names
    assert texts(page, ".path") == list(map(str, paths))
    assert set(texts(page, "#class option")) == {"All", *(f"{name} (1)" for name in names)}
    page.click(".pictures")
    assert page.inner_text("dialog .name") == page.inner_text("#facts dd") == names[0]
    assert page.locator("b").count() == 0


@pytest.mark.parametrize("count", [250, pytest.param(10_000, marks=pytest.mark.slow)])
def test_every_image_is_reached_a_page_at_a_time(opened, count):
    review = made_up(count)
    write_page(Path("review.html"), review)
    page = opened()
    pages = [texts(page, ".file")]
    while page.is_enabled("#next"):
        page.click("#next")
        pages.append(texts(page, ".file"))
    assert max(map(len, pages)) == 120
    expected = [f"{row}.png" for row in review.columns["confidence"].argsort()]
    assert [name for names in pages for name in names] == expected


def test_a_file_that_has_gone_keeps_its_card(opened, capsys):
    def gone(row):
        raise UnreadableImageError(f"Cannot read {row}.png")

    write_page(Path("review.html"), made_up(1, image=gone, maps=1))
    assert "Cannot read 0.png" in capsys.readouterr().err
    assert texts(opened(), ".absent, .file") == ["Unreadable", "0.png"]


def test_pictures_are_not_held_while_the_page_is_written(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (44, 44, 3), np.uint8)
    write_page(tmp_path / "warm.html", made_up(1))
    tracemalloc.start()
    try:
        write_page(tmp_path / "page.html", made_up(800, image=lambda _: Image.fromarray(noise)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "page.html").stat().st_size / 3


@pytest.mark.parametrize(
    ("count", "name", "message"), [(3, "r.html", "at most 2 images"), (2, "0000.png", "ends in")]
)
def test_a_page_that_cannot_be_written_is_refused_before_the_model_loads(
    tmp_path, monkeypatch, count, name, message
):
    monkeypatch.setattr("bmc.review.page.MOST_IMAGES", 2)
    monkeypatch.chdir(save_images(tmp_path, random_pixels(count)))
    with pytest.raises(SystemExit, match=message):
        bmc_score(".", f"--html={name}", model="no.such:model")
