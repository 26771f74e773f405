import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import bmc
from bmc.cli import fit as fit_command
from bmc.cli import score as score_command
from bmc.data.cifar10 import test_set as cifar10_test_set
from tests.support.fitting import TINY, bmc_score
from tests.support.runs import CLASSES, bmc_run, image_folder, random_pixels, tiny_classifier


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return image_folder(Path("photos"))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Score files from a real run on a labelled folder, whose images `photos` does not share."""
    folder = tmp_path_factory.mktemp("fitted")
    for index, pixels in enumerate(random_pixels(60, seed=5)):
        (folder / "val" / CLASSES[index % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / "val" / CLASSES[index % 3] / f"{index}.png")
    bmc_run(
        *("dataset=folder", f"dataset.root={folder / 'val'}", f"model.name={TINY}", "split=clean"),
        *("method.mask=3", "method.hop=2", "method.passes=2", f"out={folder}", "report=false"),
    )
    for kind in ("fitted", "temperature"):
        fit_command.main([str(folder), "--clean-only", f"--kind={kind}", f"--out={folder / kind}"])
    return folder


def test_rows_equal_the_python_interface_and_the_least_trusted_are_listed(photos, capsys):
    bmc_score(photos, "--show", 2, "--mask", 3)
    table = pd.read_csv("scores.csv")
    assert table["path"].tolist() == sorted(map(str, photos.glob("*/*.png")))

    classifier = tiny_classifier()
    images = classifier.pixels(map(Image.open, table["path"]))
    expected = bmc.BlockMasking(classifier, mask=3)(images)
    assert table["class_name"].tolist() == [CLASSES[label] for label in expected.label]
    assert table["label"].tolist() == expected.label.tolist()
    np.testing.assert_allclose(table["confidence"], bmc.scores.product(expected), atol=1e-5)

    printed = capsys.readouterr().out
    assert "'product'" in printed
    listed = [line.split()[-1] for line in printed.partition("Least trusted:\n")[2].splitlines()]
    assert listed == table.sort_values("confidence")["path"][:2].tolist()


def test_a_rerun_computes_only_new_and_changed_images(photos, capsys):
    bmc_score(photos, "--score", "product")
    before = pd.read_csv("scores.csv").set_index("path")
    changed, added = random_pixels(2, seed=9)
    Image.fromarray(changed).save(photos / "ant/0.png")
    Image.fromarray(added).save(photos / "new.png")
    (photos / "bee/1.png").unlink()
    bmc_score(photos, "--score", "paper", "--out", "paper.parquet")
    assert "6 scored (4 of them from bmc-store)" in capsys.readouterr().out

    after = pd.read_parquet("paper.parquet").set_index("path")
    assert set(after.index) == set(map(str, photos.rglob("*.png")))
    assert after["mu"]["photos/ant/0.png"] != pytest.approx(before["mu"]["photos/ant/0.png"])
    assert after["mu"]["photos/cat/2.png"] == pytest.approx(before["mu"]["photos/cat/2.png"])
    printed = after["mu"] / 2 + np.arctan2(1, after["sigma"]) / np.pi  # Eq. 2 at α = 0.5
    np.testing.assert_allclose(after["confidence"], printed, atol=1e-6)


def test_unreadable_images_are_named_and_counted_on_every_run(photos, capsys, caplog):
    (photos / "ant/cut.png").write_bytes((photos / "ant/0.png").read_bytes()[:60])
    for _ in range(2):
        caplog.clear()
        bmc_score(photos)
        assert "photos/ant/cut.png" in caplog.text
        assert "1 unreadable" in capsys.readouterr().out
        assert len(pd.read_csv("scores.csv")) == 6


def test_skipped_files_are_counted_and_12_bits_need_their_depth(photos, capsys, caplog):
    (photos / "raw.cr3").touch()
    Image.fromarray(random_pixels(1)[0][..., 0].astype(np.uint16) * 16).save(photos / "deep.png")
    bmc_score(photos)
    assert "1 unreadable, 1 skipped." in capsys.readouterr().out
    assert "raw.cr3" in caplog.text
    assert "--bit-depth" in caplog.text
    bmc_score(photos, "--bit-depth", 12)
    assert "photos/deep.png" in pd.read_csv("scores.csv")["path"].tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid these names")
def test_names_stay_text(photos, capsys):
    names = ["=1+1.png", 'a,"b"\n.png', "\x1b[2Jé.png", os.fsdecode(b"caf\xe9.png")]
    for name in names:
        shutil.copy(photos / "ant/0.png", name)
    Path("classes.txt").write_text("@a\n@b\n@c\n")
    for out in ("scores.csv", "scores.parquet"):
        bmc_score(*names, "--class-names", "classes.txt", "--out", out)
    as_text = [*names[:3], r"caf\xe9.png"]
    assert pd.read_parquet("scores.parquet")["path"].tolist() == as_text
    table = pd.read_csv("scores.csv")
    assert table["path"].tolist() == ["'=1+1.png", *as_text[1:]]
    assert table["class_name"].str.startswith("'@").all()
    assert "\x1b" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["nowhere"], "neither a file nor a folder"),
        (["--out", "photos/ant/0.png"], "ends in .csv or .parquet"),
        (["--class-names", "scores.csv"], "would overwrite the input"),
        (["--out", "scores.csv/x.csv"], "Cannot write into"),
        (["--score", "best"], "a file from bmc-fit"),
        (["--score", "photos/ant/0.png"], "not a score file"),
        (["--mask", 9], "larger than the image"),
        (["--tolerance", 2], "tolerance must lie"),
        (["--device", "cuda:99"], "not available"),
        (["--weights", "gone.pt"], "no weights file"),
        (["--explain", "0.png"], "not among the images"),
    ],
)
def test_mistakes_get_one_message_and_spare_the_earlier_output(photos, flags, message):
    Path("scores.csv").write_text("a\nb\nc\n")
    with pytest.raises(SystemExit, match=message):
        bmc_score(photos, *flags)
    assert Path("scores.csv").read_text() == "a\nb\nc\n"
    assert not Path("bmc-store").exists()


@pytest.mark.parametrize("out", ["scores.csv", "scores.parquet"])
def test_a_full_disk_spares_the_earlier_output(photos, monkeypatch, capsys, out):
    def fail(_):
        raise OSError("No space left on device")

    bmc_score(photos, "--out", "other.csv", "--score", "paper")  # so that the store needs no write
    bmc_score(photos, "--out", out)
    earlier = Path(out).read_bytes()
    capsys.readouterr()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(SystemExit, match="No space"):
        bmc_score(photos, "--out", out, "--score", "paper")
    assert "6 scored (6 of them" in capsys.readouterr().out
    assert Path(out).read_bytes() == earlier


def test_maps_are_drawn_for_the_least_trusted_or_the_chosen_and_never_scored(photos, capsys):
    bmc_score(photos, "--show", 1, "--maps", photos / "maps")
    table = pd.read_csv("scores.csv")
    (picture,) = (photos / "maps").iterdir()
    assert picture.name.split("-")[0] == Path(table["path"][table["confidence"].idxmin()]).stem

    bmc_score(photos, "--explain", (photos / "cat/5.png").absolute())
    assert "6 scored (6 of them" in capsys.readouterr().out
    assert [path.name.split("-")[0] for path in Path("maps").iterdir()] == ["5"]


def test_mask_flags_shape_the_maps_of_a_score_that_masks_nothing(photos, monkeypatch):
    drawn = []
    monkeypatch.setattr(score_command, "save_sensitivity_picture", lambda *one: drawn.append(one))
    bmc_score(photos, "--score", "softmax", "--mask", 4, "--budget", 1, "--maps", "maps")
    assert set(pd.read_csv("scores.csv")["positions"]) == {1}
    assert [np.isfinite(change).sum() for _, _, change, _ in drawn] == [4 * 4] * 6


def test_a_one_channel_network_with_one_logit_and_a_budget(photos):
    Path("constant_net.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    layer = nn.Linear(64, 1)\n"
        "    nn.init.zeros_(layer.weight)\n"
        "    nn.init.constant_(layer.bias, -1.0)\n"
        "    return nn.Sequential(nn.Flatten(), layer)\n"
    )
    flags = ["--input-size", 8, "--mean", 0.5, "--std", 0.25, "--budget", 5]
    bmc_score(photos, *flags, model="constant_net:build")
    table = pd.read_csv("scores.csv")
    np.testing.assert_allclose(table["confidence"], 1 / (1 + np.exp(-1)), atol=1e-3)
    assert set(zip(table["label"], table["positions"], strict=True)) == {(0, 5)}


@pytest.mark.parametrize(("kind", "positions"), [("fitted", 16), ("temperature", 1)])
def test_a_fitted_score_brings_its_own_method_and_mask(photos, fitted, kind, positions):
    bmc_score(photos, "--score", fitted / kind)
    table = pd.read_csv("scores.csv")
    assert set(table["score"]) == {f"{kind}_clean"}
    assert set(table["positions"]) == {positions}
    # The labels were unrelated to the pixels, so chance is a third and the network is far surer.
    assert table["confidence"].mean() < 0.5 < table["mu"].mean()


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("fitted", ["--mask", 2], "mask is 2, not 3"),
        ("fitted", ["--budget", 4], "budget is 4, not unset"),
        ("fitted", ["--interpolation", "nearest"], "interpolation is nearest, not bilinear"),
        ("fitted", ["--weights", "other.pt"], "weights_hash is"),
        ("temperature", ["--weights", "other.pt"], "weights_hash is"),
        ("temperature", ["--mask", 3], "masks nothing"),
    ],
)
def test_a_fitted_score_refuses_what_it_was_not_fitted_for(photos, fitted, kind, flags, message):
    torch.save(tiny_classifier(seed=1).network.state_dict(), "other.pt")
    with pytest.raises(SystemExit, match=message):
        bmc_score(photos, "--score", fitted / kind, *flags)


@pytest.mark.parametrize("flags", [[], ["--bit-depth", 12]])
def test_a_renamed_fitting_image_is_refused(photos, fitted, flags):
    shutil.copy(fitted / "val/ant/0.png", photos / "holiday.png")
    with pytest.raises(SystemExit, match=r"1 of these images, such as photos/holiday\.png"):
        bmc_score(photos, "--score", fitted / "fitted", *flags)


@pytest.mark.real_data
def test_published_resnet20_on_real_images(real_data, tmp_path):
    images = cifar10_test_set(real_data / "cifar10").select([0, 35])
    for name, pixels in zip(("sure", "unsure"), images.array, strict=True):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    weights = real_data / "weights/resnet20-12fca82f.th"
    flags = ["--weights", weights, "--budget", 64, "--out", tmp_path / "scores.csv"]
    bmc_score(tmp_path, *flags, model="resnet20")
    sure, unsure = pd.read_csv(tmp_path / "scores.csv").itertuples()
    assert (sure.label, sure.class_name) == (3, "cat")
    assert unsure.confidence < 0.75 < 0.99 < sure.confidence


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from bmc.cli import fit, score; score.parser().format_help(); "
        "sys.exit(', '.join({'torch', 'pandas', 'scipy'} & set(sys.modules)) or None)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_engines_path_can_be_pinned(photos, capsys):
    bmc_score(photos, "--score", "paper", "--path", "plain")
    assert "plain path (as asked)" in capsys.readouterr().err
