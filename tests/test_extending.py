"""A score and a method from outside the package, and one number through every interface."""

import sys

import pandas as pd
import pytest
import torch
from PIL import Image

import bmc
from bmc.cli import report as report_command
from bmc.cli import score as score_command
from tests.support.runs import (
    TINY_MODEL,
    bmc_run,
    failure_of,
    folder_arguments,
    image_folder,
    read,
    tiny_classifier,
)

OUTSIDE = """
import torch

import bmc


class UpsideDown(bmc.Method):
    name = "upside_down"
    provides = ("swing",)

    def _prepare(self, network):
        self.forward = self._whole(network)

    def _predict(self, inputs, ids):
        logits = torch.stack([self.forward(x)[0] for x in (inputs, inputs.flip(2))], 1)
        swing = (logits[:, 0] - logits[:, 1]).abs().mean(1)
        return bmc.Tally.of(self._log_probs(logits)).summary() | {"swing": swing}


@bmc.scores.score(needs=["swing"])
def steadiness(prediction):
    return -prediction["swing"]
"""


@pytest.fixture
def arguments(tmp_path):
    return [*folder_arguments(image_folder(tmp_path / "images"), tmp_path / "out"), "split=clean"]


def mean_confidences(out):
    table = pd.read_csv(out / "report" / "metrics.csv")
    return table.set_index(["method", "score"])["confidence"]


def pixels_in(folder):
    return tiny_classifier().pixels(map(Image.open, sorted(folder.glob("*/*.png"))))


def test_a_new_method_and_score_reach_the_report(tmp_path, monkeypatch, arguments):
    (tmp_path / "outside.py").write_text(OUTSIDE)
    (tmp_path / "mine" / "method").mkdir(parents=True)
    config = "upside_down:\n  _target_: outside.UpsideDown\n"
    (tmp_path / "mine" / "method" / "upside_down.yaml").write_text(config)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delitem(sys.modules, "outside", raising=False)

    bmc_run("--config-dir", "mine", *arguments, "method=upside_down")
    report_command.main(["out", "--scores", "outside:steadiness", "--resamples", "0"])

    classifier = tiny_classifier()
    inputs = classifier.preprocessing.normalise(pixels_in(tmp_path / "images"))
    with torch.no_grad():
        upright, turned = classifier.network(inputs), classifier.network(inputs.flip(2))
    found = mean_confidences(tmp_path / "out")["upside_down"]
    assert found["steadiness"] == pytest.approx(-(upright - turned).abs().mean().item(), abs=1e-4)
    mean = (upright.softmax(1) + turned.softmax(1)) / 2
    assert found["softmax"] == pytest.approx(mean.amax(1).mean().item(), abs=1e-4)


def test_python_the_csv_and_the_report_agree(tmp_path, arguments):
    bmc_run(*arguments, "method=all", "method.mask=3", "method.hop=2", "method.passes=2")
    names = {"paper": "bmc", "product": "bmc", "softmax": "vanilla", "energy": "vanilla"}
    report_command.main([str(tmp_path / "out"), "--scores", "product,energy", "--resamples", "0"])
    methods = {
        "bmc": bmc.BlockMasking(tiny_classifier(), 3, 2),
        "vanilla": bmc.Vanilla(tiny_classifier()),
    }
    for name, method in names.items():
        prediction = methods[method](pixels_in(tmp_path / "images"))
        expected = bmc.scores.find(name)(prediction)
        if name in ("paper", "softmax"):
            assert prediction.confidence.tolist() == expected.tolist()
        masking = ["--mask", "3", "--hop", "2"] if method == "bmc" else []
        model = ["--model", TINY_MODEL.partition("=")[2], "--score", name, *masking]
        score_command.main([str(tmp_path / "images"), *model, "--out", str(tmp_path / "s.csv")])
        written = pd.read_csv(tmp_path / "s.csv").sort_values("path")["confidence"]
        assert written.to_numpy() == pytest.approx(expected, abs=1e-5)
        reported = mean_confidences(tmp_path / "out")[method, name]
        assert reported == pytest.approx(expected.mean(), abs=1e-4)


def test_a_subclass_s_own_confidence_is_the_one_that_is_stored(tmp_path):
    class Doubtful(bmc.BlockMasking):
        def _confidence(self, mu, sigma):
            return mu / 2

    classifier = tiny_classifier()
    images = pixels_in(image_folder(tmp_path / "images"))
    method = Doubtful(classifier, 3, 2)
    dataset = [(image, 0) for image in images]
    bmc.evaluate(classifier, dataset, tmp_path, methods=[method], splits="clean")
    stored = read(tmp_path, "Doubtful").prediction
    assert stored.confidence == pytest.approx(stored.mu / 2)


def test_a_score_that_nothing_feeds_stops_the_run_and_lists_the_choices(tmp_path, arguments):
    message = failure_of(*arguments, "method=vanilla", "scores=[product]")
    assert "method=bmc" in message and "energy, entropy, knn" in message
    assert not list(tmp_path.glob("out/predictions/**/*.parquet"))


def test_a_deep_ensemble_runs_from_the_command(tmp_path, arguments):
    for seed in (1, 2):
        torch.save(tiny_classifier(seed).network.state_dict(), tmp_path / f"{seed}.pt")
    bmc_run(*arguments, "method=deep_ensemble", f"method.members=[{tmp_path}/1.pt,{tmp_path}/2.pt]")
    assert read(tmp_path / "out", "deep_ensemble").prediction.passes.tolist() == [2] * 6
    assert "method.members" in failure_of(*arguments, "method=deep_ensemble")
