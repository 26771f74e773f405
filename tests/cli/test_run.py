import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from bmc.store import Store
from tests.support.runs import (
    bmc_run,
    failure_of,
    folder_arguments,
    image_folder,
    read,
    tiny_classifier,
)
from tests.support.stores import assert_same_rows


@pytest.fixture
def images(tmp_path):
    return image_folder(tmp_path / "images")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def arguments(images, out):
    return folder_arguments(images, out)


def test_the_demo_reports_every_method_and_a_rerun_computes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bmc_run("limit=4")
    first = capsys.readouterr()
    assert "outputs/report" in first.out
    assert " path" in first.err
    metrics = pd.read_csv("outputs/report/metrics.csv")
    assert set(metrics.method) == {"vanilla", "mc_dropout", "bmc", "ensemble"}
    assert set(metrics.split) == {"clean", "shift", "ood"}
    assert set(metrics.n) == {4}
    assert [path.name for path in tmp_path.iterdir()] == ["outputs"]

    bmc_run("limit=4")
    second = capsys.readouterr()
    assert ": 0 images run" in second.err
    assert second.out == first.out


def test_a_folder_is_reported_with_its_unreadable_image_counted(arguments, images, out, capsys):
    torn = images / "bee" / "1.png"
    torn.write_bytes(torn.read_bytes()[:60])
    bmc_run(*arguments, "method=vanilla", "split=clean", "report=true", "bins=7")
    assert str(torn) in capsys.readouterr().err
    assert str(torn) in next(out.glob("logs/*/run.log")).read_text()
    (row,) = pd.read_csv(out / "report" / "metrics.csv").itertuples()
    assert (row.n, row.intended, row.unreadable, row.bins) == (5, 6, 1, 7)


def test_the_store_names_no_path(arguments, out, tmp_path):
    torch.save(tiny_classifier().network.state_dict(), tmp_path / "tiny.pt")
    bmc_run(*arguments, "method=vanilla", f"model.weights={tmp_path / 'tiny.pt'}")
    files = [path for path in (out / "predictions").rglob("*") if path.is_file()]
    assert files
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in files)


def test_changed_and_removed_images_lose_their_results_everywhere(arguments, images, out):
    bmc_run(*arguments, "method=vanilla")
    ids = list(read(out, "vanilla").ids)
    Image.new("RGB", (8, 8)).save(images / ids[-1])
    (images / ids[-2]).unlink()
    # Neither image is within this limit, and neither vanilla nor the shifted set is run.
    bmc_run(*arguments, "method=mc_dropout", "split=clean", "limit=1")
    for split in ("clean", "shift"):
        results = read(out, "vanilla", split)
        assert (list(results.source_ids), results.intended) == (ids[:-2], 5)

    bmc_run(*arguments, "method=vanilla")
    assert len(read(out, "vanilla").ids) == 5


def test_corrected_labels_need_no_inference(arguments, images, out, capsys):
    table = images / "labels.csv"
    for label, split in (("ant", "all"), ("cat", "clean")):
        table.write_text(f"path,label\nant/0.png,{label}\n")
        bmc_run(*arguments, f"dataset.root={table}", "method=vanilla", f"split={split}")
    assert ": 0 images run" in capsys.readouterr().err.splitlines()[-2]
    assert [read(out, "vanilla", split).truth[0] for split in ("clean", "shift")] == [2, 2]


def test_replaced_weights_never_give_old_results(arguments, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, spelling, folder in (
        (1, "tiny.pt", out),
        (2, tmp_path / "tiny.pt", out),
        (2, "tiny.pt", "fresh"),
    ):
        torch.save(tiny_classifier(seed).network.state_dict(), "tiny.pt")
        bmc_run(*arguments, "method=vanilla", f"model.weights={spelling}", f"out={folder}")
    assert len(Store(out).series()) == 1
    assert_same_rows(out, tmp_path / "fresh")


def test_changed_preprocessing_is_computed_anew(arguments, out):
    for deviation in (0.1, 0.2):
        bmc_run(*arguments, "method=vanilla", f"model.std=[{deviation},{deviation},{deviation}]")
    store = Store(out)
    first, second = (store.read(one, store.sets(one)[0]).prediction for one in store.series())
    assert not np.allclose(first.log_probs, second.log_probs, atol=1e-2)


def test_skip_takes_the_images_after_the_first(arguments, tmp_path):
    for name, part in (("all", "skip=0"), ("head", "limit=2"), ("tail", "skip=2")):
        bmc_run(*arguments, "method=vanilla", "split=clean", part, f"out={tmp_path / name}")
    whole, head, tail = (read(tmp_path / name, "vanilla").ids for name in ("all", "head", "tail"))
    assert [*head, *tail] == list(whole)


@pytest.mark.parametrize("name", ["epoch=9", "mes données (2), v=1", "it's [a] b"])
def test_awkward_paths_work_without_quotes(tmp_path, name):
    home = tmp_path / name
    image_folder(home / "images")
    torch.save(tiny_classifier().network.state_dict(), home / "epoch=9.ckpt")
    arguments = folder_arguments(home / "images", home / "out")
    bmc_run(*arguments, "method=vanilla", "split=clean", f"model.weights={home / 'epoch=9.ckpt'}")
    assert len(read(home / "out", "vanilla").ids) == 6


@pytest.mark.parametrize(("flags", "name"), [([], "a,b"), (["-m"], "é,b")])
def test_the_quoting_that_an_error_shows_works(arguments, tmp_path, flags, name):
    quick = [*arguments[:-3], "report=false", "method=vanilla", "split=clean"]
    advice = failure_of(*flags, *quick, f"out={tmp_path / name}").split('"')[1]
    bmc_run(*flags, *quick, advice)
    assert len(read(tmp_path / name, "vanilla").ids) == 6


@pytest.mark.parametrize(
    ("mistake", "expected"),
    [
        ("dataset.root=nowhere", "no folder nowhere"),
        ("model.weights=nothing.pt", "no weights file at nothing.pt"),
        (f"model.weights={__file__}", "test_run.py"),
        ("method.mask=9", "larger than the image"),
        ("limt=3", "unknown key 'limt'"),
        ("+limt=3", "unknown key 'limt'"),
        ("method.maks=3", "unknown key 'method.maks'"),
        ("+method.maks=3", "unknown key 'method.maks'"),
        ("+dataset.roots=3", "unknown key 'roots'"),
        ("method=bnc", "mc_dropout"),
        ("model=resnet18.a1_in1k", "model=custom model.name=resnet18.a1_in1k"),
        ("model=50", "take a name"),
        ("limit=few", "limit: Value 'few'"),
        ("limit=0", "at least 1"),
        ("bins=5000", "at most 1,000"),
        ("shard=1", "below shards=1"),
        ("split=test", "clean, shift, ood"),
        ("skip=6", "none after the first 6"),
        ("devices=[99]", "cuda:99 is not available"),
        ("seed=0,1", "add -m"),
        ("cifar10", "expected KEY=VALUE"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_gives_one_message(arguments, out, mistake, expected):
    assert expected in failure_of(*arguments, mistake)
    assert not Store(out).series()


@pytest.mark.parametrize("name", ["run", "train"])
def test_help_is_useful_and_imports_nothing_heavy(name):
    command = [sys.executable, "-X", "importtime", "-m", f"bmc.cli.{name}", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"bmc-{name} dataset=cifar10" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "hydra", "numpy"}


def test_a_users_own_config_folder_is_searched(tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text("# @package _global_\nlimit: 123\n")
    bmc_run("--config-dir", tmp_path, "experiment=mine", "--cfg", "job")
    assert "limit: 123" in capsys.readouterr().out
