"""Short runs take nothing from a store or its report, and large stores need little memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from torch import nn
from torch.utils.data import Subset

import bmc
from bmc.calibration.fitting import fit_score
from bmc.report import build_report, drawing
from bmc.report.gathering import read_studies
from bmc.store import CLEAN, Inference, Store, StoreWriter, Subject
from tests.support.runs import (
    bmc_run,
    failure_of,
    folder_arguments,
    image_folder,
    random_pixels,
    tiny_classifier,
)
from tests.support.stores import declare, listing, random_prediction, stored_results


@pytest.fixture
def arguments(tmp_path):
    return [*folder_arguments(image_folder(tmp_path / "images", 9), tmp_path), "method=vanilla"]


@pytest.mark.parametrize(
    "shorter",
    [
        ["dataset.count=2", "dataset.shift.count=1", "dataset.ood.count=1"],
        ["split=clean", "dataset.shift.count=1", "dataset.ood.count=1"],
        ["skip=2", "limit=1"],
        ["model.class_names=[bee,ant,cat]", "split=clean", "limit=1"],
        ["sample_seed=1", "limit=2"],
    ],
    ids=str,
)
def test_a_short_run_takes_no_row_away(tmp_path, arguments, shorter):
    def rows():
        return {name: (set(r.ids), r.intended) for name, r in stored_results(tmp_path).items()}

    bmc_run(*arguments)
    before = rows()
    bmc_run(*arguments, *shorter)
    assert rows() == before
    assert sorted(len(ids) for ids, _ in before.values()) == [3, 9, 9]


def test_a_subset_or_another_network_takes_no_row_away(tmp_path, monkeypatch):
    monkeypatch.setattr("bmc.report.build_report", lambda *_, **__: None)
    dataset = [(pixels, index % 3) for index, pixels in enumerate(random_pixels(6))]

    def stored_after(network, items):
        classifier = bmc.load_classifier(network, input_size=8, mean=[0] * 3, std=[1] * 3)
        bmc.evaluate(classifier, items, tmp_path, methods=[bmc.Vanilla(classifier)], splits="clean")
        store = Store(tmp_path)
        return [sorted(store.read(one, CLEAN).truth) for one in store.series()]

    network, whole = tiny_classifier().network, [0, 0, 1, 1, 2, 2]
    assert (
        stored_after(network, dataset) == stored_after(network, Subset(dataset, [4, 2])) == [whole]
    )
    other = nn.Sequential(nn.Flatten(), nn.Linear(192, 3))
    assert stored_after(other, Subset(dataset, [4, 2])) == [whole, [1, 2]]


def test_fit_can_choose_between_preprocessings(tmp_path, arguments):
    for mean in (0.4, 0.6):
        bmc_run(*arguments, "split=clean", f"model.mean=[{mean},0,0]")
    with pytest.raises(bmc.BmcError, match=r"(\n  --where variant=\w{6}){2}"):
        fit_score(tmp_path, "temperature")


def test_a_short_trial_of_another_method_leaves_the_tables_whole(tmp_path, arguments, monkeypatch):
    monkeypatch.setattr(drawing, "pictures", lambda *_: {"png": b""})
    bmc_run(*arguments)
    folder = build_report(tmp_path, resamples=20).folder
    tables = {path: path.read_text() for path in folder.rglob("table*.csv")}
    bmc_run(*arguments, "method=bmc", "limit=2")
    assert (
        "Run on fewer images (clean), and so compared below: BMC."
        in build_report(tmp_path, resamples=20).text
    )
    assert tables and {path: path.read_text() for path in tables} == tables

    def clean_accuracy(name):
        return pd.read_csv(folder / name).query("split == 'clean' and metric == 'accuracy'")

    assert clean_accuracy("summary.csv").set_index("method").n.to_dict() == {"vanilla": 9, "bmc": 2}
    assert list(clean_accuracy("differences.csv").n) == [2]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("method.mask=99", "larger than the image"),
        ("method.alpha=2", "alpha must lie"),
        ("method.placement=trained", "no nn.Dropout"),
        ("precision=fp8", "precision must be"),
        ("skip=50", "none after the first 50"),
    ],
)
def test_check_fails_as_the_run_would(arguments, setting, cause):
    checked = failure_of(*arguments, "method=all", setting, "check=true")
    assert cause in checked
    assert checked == failure_of(*arguments, "method=all", setting)


@pytest.mark.parametrize("setting", ["method.mask=300", "method.passes=0"])
def test_check_needs_no_weights_to_refuse_a_setting(tmp_path, setting):
    message = failure_of("dataset=inaturalist", setting, "check=true", f"out={tmp_path}")
    assert setting[7:11] in message


@pytest.mark.parametrize(
    "reader",
    [
        lambda out: list(read_studies(Store(out))),
        lambda out: fit_score(out, clean_only=True),
        lambda out: fit_score(out, "temperature", clean_only=True),
    ],
    ids=["report", "fit", "temperature"],
)
def test_readers_hold_one_part_at_a_time(tmp_path, reader):
    classes, size, parts = 21_841, 4, 40
    description = {"weights_hash": "", "architecture": "", "outputs": ""}
    description["preprocessing"] = {"size": [8, 8]}
    writer = StoreWriter(tmp_path, Subject("many", "wide", "abc", description=description))
    prediction = random_prediction(size, classes)
    images = listing(np.tile(prediction.label * (np.arange(size) % 2), parts))
    writer.update_manifest(CLEAN, images)
    methods = [Inference(name) for name in ("bmc", "mc_dropout", "vanilla")]
    for method in methods:
        declare(writer, [method], {CLEAN: size * parts})
        for start in range(0, size * parts, size):
            writer.append(
                method, CLEAN, [(images.select(range(start, start + size)), prediction)], {}
            )
    declare(writer, methods[:2], {CLEAN: size * parts})

    import scipy.optimize, sklearn.linear_model  # noqa: E401, F401, I001 (not what is measured)

    tracemalloc.start()
    reader(tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < size * parts * classes * 4 / 2
