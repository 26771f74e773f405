"""A stored number belongs to the weights, settings and pixels in its key."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch import nn

import bmc
from bmc.cli import score
from bmc.runner import run
from bmc.store import Store
from tests.support.runs import (
    TINY_MODEL,
    array_sets,
    bmc_run,
    folder_arguments,
    four_methods,
    image_folder,
    random_pixels,
    read,
    tiny_classifier,
)


def batch(count, seed=0):
    return torch.from_numpy(random_pixels(count, seed)).permute(0, 3, 1, 2)


def everything(out):
    store = Store(out)
    return [store.read(one, name) for one in store.series() for name in store.sets(one)]


def test_threads_that_share_methods_each_get_their_own_answers():
    batches = [batch(1 + seed % 3, seed) for seed in range(8)]
    expected = [[m(one).log_probs for one in batches] for m in four_methods(tiny_classifier())]
    shared = four_methods(tiny_classifier())  # not yet prepared
    jobs = [(m, b) for _ in range(4) for b in range(8) for m in range(4)]
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda job: shared[job[0]](batches[job[1]]), jobs)
        for (m, b), found in zip(jobs, answers, strict=True):
            np.testing.assert_allclose(found.log_probs, expected[m][b], atol=1e-5)


@pytest.mark.parametrize("first_use", ["call", "run"])
def test_used_methods_follow_changed_weights_into_the_store(tmp_path, first_use):
    classifier, sets = tiny_classifier(), array_sets(4)[:1]
    methods = four_methods(classifier)
    if first_use == "run":
        run(classifier, methods, sets, tmp_path, dataset="toys")
    for method in methods:
        method(batch(1))
    classifier.network[3].bias.data[2] = 200  # through .data, which leaves no version mark
    run(classifier, methods, sets, tmp_path, dataset="toys")
    assert [list(results.prediction.label) for results in everything(tmp_path)] == [[2] * 4] * 4


def test_used_methods_follow_loaded_weights():
    classifier, other = tiny_classifier(), tiny_classifier(1)
    methods = four_methods(classifier)
    for method in methods:
        method(batch(2))
    classifier.network.load_state_dict(other.network.state_dict())
    for used, fresh in zip(methods, four_methods(other), strict=True):
        assert used(batch(2)).log_probs == pytest.approx(fresh(batch(2)).log_probs, abs=1e-5)


@pytest.mark.parametrize("kind", [Fraction, Decimal, lambda limit: pd.Series({"a": limit})])
def test_a_value_of_any_kind_on_a_rare_branch_changes_the_description(kind):
    def described(limit):
        def transform(image):
            image = image.rotate(90) if np.any(limit < image.width) else image
            return torch.from_numpy(np.array(image.resize((8, 8)))).permute(2, 0, 1) / 255

        return bmc.load_classifier(tiny_classifier().network, transform=transform).describe()

    assert described(kind(5000)) == described(kind(5000)) != described(kind(6000))


def test_a_setting_changed_on_a_used_method_reaches_its_numbers(tmp_path):
    classifier, sets = tiny_classifier(), array_sets(2)[:1]
    masking = bmc.BlockMasking(classifier, mask=3, hop=2)
    run(classifier, [masking], sets, tmp_path / "before", dataset="toys")
    masking.budget = 5
    run(classifier, [masking], sets, tmp_path / "after", dataset="toys")
    assert list(read(tmp_path / "after", "bmc").prediction.passes) == [5, 5]


def test_a_changed_layer_of_a_named_model_changes_its_description():
    classifier = bmc.load_classifier("digits_cnn")
    before = classifier.describe()
    bmc.BlockMasking(classifier, budget=2)(torch.zeros(1, 3, 32, 32))
    assert classifier.describe() == before
    classifier.network[2] = nn.LeakyReLU(0.5)
    assert classifier.describe() != before


def test_a_subclass_never_gets_the_rows_of_its_parent_or_of_other_arguments(tmp_path):
    class Cooled(bmc.Vanilla):
        def __init__(self, classifier, temperature):
            super().__init__(classifier)
            self._temperature = temperature

        def _log_probs(self, outputs):
            return (outputs / self._temperature).log_softmax(-1)

    classifier, sets = tiny_classifier(), array_sets(4)[:1]
    for method in (bmc.Vanilla(classifier), Cooled(classifier, 2), Cooled(classifier, 3)):
        summary = run(classifier, [method], sets, tmp_path, dataset="toys")
        stored = Store(tmp_path).read(summary.series[0], *summary.series[0].asked)
        assert stored.prediction.confidence == pytest.approx(method(batch(4)).confidence, abs=1e-6)
        assert run(classifier, [method], sets, tmp_path, dataset="toys").computed == 0
    assert sorted(one.method for one in Store(tmp_path).series()) == ["Cooled", "Cooled", "vanilla"]


def test_a_file_scores_by_its_pixels_everywhere(tmp_path):
    images = image_folder(tmp_path / "images", 1)
    original = images / "ant" / "0.png"
    (images / "bee").mkdir()
    shutil.copy(original, images / "bee" / "0.png")
    Image.open(original).save(images / "bee" / "other name.bmp")
    classifier = tiny_classifier()
    masking, pixels = bmc.BlockMasking(classifier), classifier.pixels([Image.open(original)])
    (expected,) = masking(pixels).sigma

    model = TINY_MODEL.partition("=")[2]
    score.main([str(images), "--model", model, "--score=paper", f"--out={tmp_path}/scores.csv"])
    bmc_run(*folder_arguments(images, tmp_path / "run"), "method=bmc")
    items = [(Image.open(original), 0)] * 3
    bmc.evaluate(classifier, items, tmp_path / "python", methods=[masking], splits="clean")
    for found in (
        pd.read_csv(tmp_path / "scores.csv").sigma,
        read(tmp_path / "run", "bmc").prediction.sigma,
        read(tmp_path / "python", "bmc").prediction.sigma,
        masking(pixels.repeat(3, 1, 1, 1) / 255).sigma,
    ):
        assert list(found) == pytest.approx([expected] * 3, abs=1e-6)
    assert np.ptp(read(tmp_path / "run", "bmc", "shift").prediction.sigma) < 1e-6


def test_rows_drawn_by_name_stay_readable_and_are_never_reused(tmp_path, capsys):
    arguments = *folder_arguments(image_folder(tmp_path / "images"), tmp_path), "split=clean"
    bmc_run(*arguments, "method=bmc")
    right = read(tmp_path, "bmc").prediction.sigma
    for path in tmp_path.glob("predictions/*/bmc-*/clean/*.parquet"):
        table = pq.read_table(path).drop_columns(["by_pixels", "sigma"])
        path.unlink()
        pq.write_table(table.append_column("sigma", [np.ones(6, "f")]), path.with_stem("last"))
    assert list(read(tmp_path, "bmc").prediction.sigma) == [1] * 6
    capsys.readouterr()
    bmc_run(*arguments, "method=bmc", "limit=2")
    assert "2 images run" in capsys.readouterr().err
    assert list(read(tmp_path, "bmc").prediction.sigma) == pytest.approx([*right[:2], 1, 1, 1, 1])


@pytest.fixture
def listed(tmp_path):
    """Six listed images, stored under two corruptions and two seeds."""
    images = image_folder(tmp_path / "images")
    table = images / "labels.csv"
    rows = [f"{path.relative_to(images)},{path.parent.name}" for path in images.glob("*/*")]
    table.write_text("\n".join(["path,label", *sorted(rows)]))
    arguments = [*folder_arguments(table, tmp_path), "method=vanilla", "split=[clean,shift]"]
    for seed in (0, 1):
        bmc_run(*arguments, f"seed={seed}", "dataset.shift.corruptions=[fog,contrast]")
    return table, arguments


def test_a_corrected_label_reaches_every_set_and_seed(tmp_path, listed):
    table, arguments = listed
    table.write_text(table.read_text().replace("ant/0.png,ant", "ant/0.png,cat"))
    bmc_run(*arguments, "split=shift", "limit=1")
    labels = [one.truth[one.source_ids == "ant/0.png"].item() for one in everything(tmp_path)]
    assert labels == [2] * 6


@pytest.mark.parametrize("change", ["edit", "remove"])
def test_a_changed_image_stops_counting_in_every_set_and_seed(tmp_path, listed, change):
    table, arguments = listed
    if change == "edit":
        Image.fromarray(random_pixels(1, 9)[0]).save(table.parent / "ant/0.png")
    else:
        table.write_text(table.read_text().replace("ant/0.png,ant\n", ""))
    bmc_run(*arguments, "split=ood", "seed=2")
    earlier = [one for one in everything(tmp_path) if one.truth.min() >= 0]
    assert [len(one.ids) for one in earlier] == [5] * 6
    assert not any("ant/0.png" in one.source_ids for one in earlier)


def test_seeds_share_their_subsample(tmp_path):
    images = image_folder(tmp_path / "images", 30)

    def subsample(setting):
        out = tmp_path / setting.replace("=", "")
        bmc_run(*folder_arguments(images, out), "method=vanilla", "split=clean", "limit=4", setting)
        return list(read(out, "vanilla").ids)

    assert subsample("seed=0") == subsample("seed=1") != subsample("sample_seed=1")
