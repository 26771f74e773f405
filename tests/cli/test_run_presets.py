"""The paper's experiments, on small files in their publishers' layouts."""

import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch

from bmc.models.resnet50 import resnet50
from bmc.store import Store
from tests.support import models, publishers
from tests.support.runs import bmc_run, failure_of, read

PRESETS = "experiment=cifar10,imagenet,inaturalist,places365,ensemble"
BRIEF = ["limit=1", "method.passes=2", "method.budget=2", "dataset.shift.corruptions=gaussian_blur"]
BOTH_PLACEMENTS = {"classifier", "every_layer"}
SLOW = pytest.mark.slow


def write_resnet50(path):
    torch.save(models.settled(lambda: resnet50(1000), 64).state_dict(), path)


WEIGHTS = {
    "cifar10": models.write_resnet20_v1,
    "imagenet": write_resnet50,
    "inaturalist": models.write_resnet50_inaturalist,
    "places365,ensemble": models.write_vgg16_places365,
}


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    return publishers.write_data_root(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def downloads_refused(monkeypatch):
    """As if online, but an attempt to download fails the test."""
    for module in ("bmc.models.catalogue", "bmc.data.publications"):
        monkeypatch.setattr(f"{module}.download", lambda *_, **__: pytest.fail("a download"))
    monkeypatch.delenv("BMC_OFFLINE")


def metrics_of(presets, data_root, out, *arguments):
    weights = out / ("vgg.caffemodel" if "places" in presets else "weights.pt")
    WEIGHTS[presets](weights)
    paths = [f"data_root={data_root}", f"model.weights={weights}", f"out={out}"]
    bmc_run("-m", f"experiment={presets}", *paths, *BRIEF, *arguments)
    return pd.read_csv(out / "report" / "metrics.csv")


@pytest.mark.parametrize(
    ("preset", "model"), [("imagenet", "resnet50.tv_in1k"), ("inaturalist", "resnet50_inaturalist")]
)
def test_a_resnet50_preset_runs_its_quickest_method(tmp_path, data_root, preset, model):
    metrics = metrics_of(
        preset, data_root, tmp_path, "method=vanilla", "dataset.shift.severities=3"
    )
    assert list(metrics.model) == [model] * 3
    assert set(metrics.split) == {"clean", "shift", "ood"}


@pytest.mark.parametrize(
    ("presets", "placements", "origins", "levels"),
    [
        ("cifar10", BOTH_PLACEMENTS, {"released", "svhn"}, 5),
        pytest.param("imagenet", BOTH_PLACEMENTS, {"released", "noise"}, 5, marks=SLOW),
        pytest.param("inaturalist", BOTH_PLACEMENTS, {"generated", "noise"}, 1, marks=SLOW),
        ("places365,ensemble", {"trained"}, {"generated", "noise"}, 1),
    ],
    ids=WEIGHTS,
)
def test_a_preset_runs_end_to_end(tmp_path, data_root, presets, placements, origins, levels):
    metrics = metrics_of(presets, data_root, tmp_path)
    assert set(metrics.method) == {"vanilla", "mc_dropout", "bmc", "ensemble"}
    assert set(metrics[metrics.method == "mc_dropout"].placement) == placements
    assert set(metrics.origin.dropna()) == origins
    assert len(metrics) == (3 + len(placements)) * (2 + levels)
    assert set(metrics.n) == {1}
    tags = {one.experiments for one in Store(tmp_path).series()}
    assert tags == {tuple(sorted(presets.split(",")))}


@pytest.mark.real_data
def test_bmc_on_real_places365_images(tmp_path, real_data):
    weights = models.write_vgg16_places365(tmp_path / "vgg.caffemodel")
    paths = [f"dataset.root={real_data / 'places365'}", f"model.weights={weights}"]
    brief = ["limit=2", "dataset.shift.corruptions=fog", "report=false"]
    bmc_run("dataset=places365", "method=bmc", *paths, *brief, f"out={tmp_path}")
    results = read(tmp_path, "bmc")
    listed = (real_data / "places365" / "places365_val.txt").read_text().split()
    labels = dict(zip(listed[::2], map(int, listed[1::2]), strict=True))
    assert [labels[f"{Path(image).stem}.jpg"] for image in results.ids] == list(results.truth)
    assert list(results.prediction.passes) == [484, 484]
    assert results.prediction.log_probs.shape == (2, 365)


def test_check_lists_everything_missing_and_runs_nothing(tmp_path, capsys):
    places = [f"data_root={tmp_path / 'data'}", f"out={tmp_path}"]
    assert "before a run" in failure_of("-m", PRESETS, "check=true", *places)
    listed = capsys.readouterr().out
    for name in (
        *("CIFAR-10 ", "CIFAR-10-C", "SVHN", "ImageNet-C", "ILSVRC2012_img_val", "iNaturalist"),
        *("bmc-train dataset=cifar10", "bmc-train dataset=inaturalist", "val_256"),
    ):
        assert name in listed
    assert listed.count("vgg16_places365.caffemodel from") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


def test_check_passes_when_a_run_can_fetch_the_rest(tmp_path, capsys, downloads_refused):
    bmc_run("dataset=places365", "check=true", f"data_root={tmp_path}", f"out={tmp_path}")
    listed = capsys.readouterr().out
    assert listed.count("A run will fetch it.") == 2
    assert listed.endswith("Nothing stands in the way of a run.\n")


def test_missing_data_is_reported_before_weights_are_fetched(tmp_path, downloads_refused):
    message = failure_of("dataset=places365", f"dataset.root={tmp_path / 'no'}", f"out={tmp_path}")
    assert "val_256" in message
    assert "caffemodel" not in message


@pytest.mark.slow
def test_the_script_stops_at_its_check(tmp_path, data_root):
    script = Path(__file__).parents[2] / "scripts" / "run_paper.sh"
    command = [script, f"data_root={data_root}", f"out={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "bmc-train dataset=cifar10" in done.stdout
    assert not (tmp_path / "predictions").exists()
