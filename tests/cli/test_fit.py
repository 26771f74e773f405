"""bmc-fit's rules, and what bmc-score makes of them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from bmc.calibration import FittedScore
from bmc.data.cifar10 import test_set as cifar10_test_set
from tests.support.fitting import TINY, bmc_fit, bmc_score, labelled_folder, save_images
from tests.support.runs import random_pixels, tiny_classifier

GOALS = ["--max-error", 0.2, "--coverage", 0.95]
REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    bmc_fit(labelled_folder(folder / "val", 200, seed=1), *GOALS, "--out", folder / "fit.json")
    labelled_folder(folder / "new", 100, seed=2)
    return folder


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_columns_follow_the_rules_and_the_guarantees_name_their_condition(fitted, capsys):
    bmc_score(fitted / "new", "--score", fitted / "fit.json")
    table = pd.read_csv("scores.csv", dtype={"set": str, "unknown": str})
    rules = json.loads((fitted / "fit.json").read_text())["rules"]
    sure = (table["confidence"] >= rules["least_confidence"]) & (table["unknown"] == "false")
    assert table["decision"].tolist() == np.where(sure, "accept", "review").tolist()
    assert set(table["decision"]) == {"accept", "review"}
    assert set(table["unknown"]) == {"true", "false"}
    assert [int(one.split(" ")[0]) for one in table["set"]] == table["label"].tolist()
    right = table["class_name"] == [Path(path).parent.name for path in table["path"]]
    assert right[sure].mean() > max(0.8, right.mean())

    printed = capsys.readouterr().out
    unknown = (table["unknown"] == "true").sum()
    assert f"{sure.sum()} accepted, {(~sure).sum()} to review ({unknown} unknown)" in printed
    assert f"a confidence of at least {rules['least_confidence']:.4g}," in printed
    assert "probability 0.95, at most 20% of accepted" in printed
    assert "only for images like the fitting ones" in printed
    assert not re.search("Warning|Note", printed)


def test_fitting_images_get_a_note_and_a_strange_folder_a_warning(fitted, capsys):
    bmc_score(fitted / "val", "--score", fitted / "fit.json")
    printed = capsys.readouterr().out
    assert "fitted on 200 of these images" in printed
    assert "Warning" not in printed
    bmc_score(save_images(Path("dim"), random_pixels(20) // 4), "--score", fitted / "fit.json")
    assert "look unlike the fitting ones" in capsys.readouterr().out
    assert set(pd.read_csv("scores.csv")["decision"]) == {"review"}


def test_a_store_without_the_scores_method_offers_only_scores_that_work(fitted, capsys):
    bmc_fit(fitted / "val", "--score=softmax")
    assert "Nothing is accepted or sent to review" in capsys.readouterr().out
    with pytest.raises(
        SystemExit, match=r"Run method=witnesses, or choose another --score"
    ) as error:
        bmc_fit("bmc-store", *GOALS, model=None)
    choices = str(error.value).rpartition(": ")[2].rstrip(".").split(", ")
    assert "softmax" in choices
    for choice in choices:
        bmc_fit("bmc-store", "--coverage=0.9", "--score", choice, model=None)


def test_a_table_and_a_store_give_the_folders_rules(fitted):
    paths = sorted((fitted / "val").glob("*/*"), reverse=True)
    pd.DataFrame({"path": paths, "label": [p.parent.name for p in paths]}).to_csv("labels.csv")
    bmc_fit("labels.csv", *GOALS, "--out", "table.json")
    bmc_fit(fitted / "bmc-store", *GOALS, "--out", "store.json", model=None)
    expected = FittedScore.load(fitted / "fit.json")
    assert FittedScore.load("store.json") == expected
    for name in ("least_confidence", "least_log_prob", "most_strangeness"):
        found = FittedScore.load("table.json").rules[name]
        assert found == pytest.approx(expected.rules[name], abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--weights", "other.pt"], "weights_hash is"),
        (["--std", 0.2, 0.2, 0.2], "std is"),
        (["--flip"], "flip is True, not False"),
        (["--mask", 3], "masks nothing"),
    ],
)
def test_rules_refuse_what_they_were_not_fitted_for(fitted, flags, message):
    torch.save(tiny_classifier(seed=1).network.state_dict(), "other.pt")
    with pytest.raises(SystemExit, match=message):
        bmc_score(fitted / "new", "--score", fitted / "fit.json", *flags)


@pytest.mark.parametrize(
    ("flags", "passes"), [(["--no-flip"], 6), (["--mask", 4], 9), (["--score", "softmax"], 1)]
)
def test_a_file_brings_its_method_and_only_the_rules_that_were_asked_for(fitted, flags, passes):
    bmc_fit(fitted / "new", *flags, "--coverage", 0.9)
    bmc_score(save_images(Path("few"), random_pixels(2)), "--score", "score.json")
    table = pd.read_csv("scores.csv")
    assert set(table["positions"]) == {passes}
    assert table.columns[-3:].tolist() == ["positions", "set", "unknown"]


def test_rules_on_a_fitted_score_use_none_of_its_images(fitted, capsys):
    bmc_fit(fitted / "new", "--kind", "temperature", "--out", "scaled.json")
    for path in [*fitted.glob("val/*"), *fitted.glob("new/*")]:
        shutil.copytree(path, Path("both", path.name, path.parent.name))
    bmc_fit("both", "--score", "scaled.json", *GOALS)
    assert "on 200 clean images" in capsys.readouterr().out
    assert FittedScore.load("score.json").formula == FittedScore.load("scaled.json").formula


def test_copies_among_the_fitting_images_get_a_warning(capsys):
    bmc_fit(save_images(Path("val/ant"), np.repeat(random_pixels(20), 2, axis=0)).parent)
    assert "20 images are copies" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-error", 0.01], r"needs at least 4\d\d labelled images, and there are 200"),
        (["--coverage", 0.999], "needs at least 999"),
        (["--max-error", 5], "between 0 and 1"),
        (["--probability", 0.9], "that of --max-error"),
        (["--kind", "temperature", "--coverage", 0.9], "need other images"),
        (["--where", "mask=3"], "cannot be used with labelled images"),
        (["--score", "knn"], "must be fitted first"),
    ],
)
def test_mistakes_are_refused_before_the_model_is_loaded(fitted, flags, message):
    with pytest.raises(SystemExit, match=message):
        bmc_fit(fitted / "val", *flags, model="no_such_module:network")
    assert not list(Path().iterdir())


def test_a_folder_needs_a_model_and_a_store_takes_none_of_its_flags(fitted):
    with pytest.raises(SystemExit, match="name their --model"):
        bmc_fit(fitted / "val", *GOALS, model=None)
    with pytest.raises(SystemExit, match="--mask cannot be used with a store"):
        bmc_fit(fitted / "bmc-store", "--mask", 3, model=None)


@pytest.mark.parametrize(
    "damage",
    [
        {"goals": {"max_error": 2}},
        {"least_confidence": "high"},
        {"most_strangeness": float("nan")},
        {"most_strangeness": None},
        {"least_log_prob": None},
        {"fitting": {}},
        {"strangeness": {"scales": {}, "typical_roughness": None, "features": []}},
        {"strangeness": {"scales": {"doubt": [0, 1]}, "typical_roughness": 1, "features": ["?a"]}},
    ],
)
def test_damaged_rules_are_refused(fitted, damage):
    content = json.loads((fitted / "fit.json").read_text())
    Path("fit.json").write_text(json.dumps(content | {"rules": content["rules"] | damage}))
    with pytest.raises(SystemExit, match="rules are damaged"):
        bmc_score(fitted / "new", "--score", "fit.json")


def test_the_manuals_examples_run(fitted, capsys):
    page = (REPOSITORY / "docs/decisions.md").read_text().replace("resnet50.tv_in1k", TINY)
    Path("val").symlink_to(fitted / "val")
    Path("photos").mkdir()
    Image.fromarray(random_pixels(1)[0]).save("photos/cat.jpg")
    for name, arguments in re.findall(r"^bmc-(fit|score) (.*)", page, re.MULTILINE):
        {"fit": bmc_fit, "score": bmc_score}[name](*arguments.split())
    capsys.readouterr()
    page = (REPOSITORY / "docs/scoring.md").read_text().replace("resnet50.tv_in1k", TINY)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    _, name, confidence = capsys.readouterr().out.split()
    (row,) = pd.read_csv("scores.csv").itertuples()
    assert name == row.class_name and row.decision in ("accept", "review")
    assert float(confidence) == pytest.approx(row.confidence, abs=1e-5)


def test_format_1_still_opens():
    file = FittedScore.load(REPOSITORY / "tests/calibration/format_1.json")
    assert (file.name, file.rules, file.valid_for["mask"]) == ("fitted", None, 3)
    assert file.formula.coefficients.keys() > {"sigma", "margin"}


@pytest.mark.real_data
def test_noise_blank_frames_and_other_classes_are_unknown_to_resnet20(real_data):
    cifar = cifar10_test_set(real_data / "cifar10").select(range(260))
    save_images(Path("val"), cifar.array[:200], list(map(str, cifar.labels[:200])))
    save_images(Path("all/familiar"), cifar.array[200:])
    rng = np.random.default_rng(0)
    save_images(Path("all/noise"), rng.integers(0, 256, (8, 32, 32, 3), np.uint8))
    colours = np.array([[0] * 3, [128] * 3, [255] * 3, [0, 0, 255]], np.uint8)
    save_images(Path("all/blank"), np.tile(colours[:, None, None], (1, 32, 32, 1)))
    Path("all/other").mkdir()
    for path in sorted((real_data / "imagenet/val").glob("n07*/*"))[:30]:  # food and fruit
        shutil.copy(path, "all/other")

    weights = ["--weights", real_data / "weights/resnet20-12fca82f.th"]
    bmc_fit("val", *weights, model="resnet20")
    bmc_score("all", "--score", "score.json", *weights, model="resnet20")
    table = pd.read_csv("scores.csv")
    unknown = table["unknown"].groupby([Path(one).parent.name for one in table["path"]]).mean()
    assert unknown["noise"] == unknown["blank"] == 1
    assert unknown["familiar"] <= 0.12 < 0.3 < unknown["other"]
