import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch

from bmc.cli import devices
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

JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
SUBMITIT = ["hydra/launcher=submitit_local"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return image_folder(tmp_path_factory.mktemp("images"))


@pytest.fixture
def arguments(images, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))  # for the model, in jobs
    return [*folder_arguments(images, tmp_path), "split=[clean,ood]"]


@pytest.fixture(scope="module")
def single_run(images, tmp_path_factory):
    out = tmp_path_factory.mktemp("single")
    bmc_run(*folder_arguments(images, out), "split=[clean,ood]", "method=vanilla")
    return out


def settings_of(out, name):
    return sorted((one.method, one.settings.get(name)) for one in Store(out).series())


def test_a_sweep_over_masks_with_all_methods(arguments, tmp_path):
    bmc_run("-m", *arguments, "method.mask=3,5")
    masked = [("bmc", 3), ("bmc", 5), ("ensemble", 3), ("ensemble", 5)]
    assert settings_of(tmp_path, "mask") == [*masked, ("mc_dropout", None), ("vanilla", None)]


def test_a_sweeps_report_does_not_log_its_fonts(arguments, capsys):
    bmc_run("-m", *arguments, "method=vanilla", "split=clean", "report=true")
    printed = capsys.readouterr().out
    assert "index.html" in printed and "glyf" not in printed


def test_a_list_of_values_equals_a_sweep(arguments, tmp_path):
    bmc_run(*arguments, "method=bmc", "method.mask=3,5", "-m")
    bmc_run(*arguments, "method=bmc", "method.mask=[3,5]", f"out={tmp_path / 'listed'}")
    assert settings_of(tmp_path, "mask") == [("bmc", 3), ("bmc", 5)]
    assert_same_rows(tmp_path / "listed", tmp_path)


def test_a_sweep_over_alpha_infers_once(arguments, tmp_path, capsys):
    bmc_run("-m", *arguments, "method=bmc", "method.alpha=0.5,1")
    assert ": 0 images run" in capsys.readouterr().err
    assert settings_of(tmp_path, "alpha") == [("bmc", 0.5), ("bmc", 1)]


def test_weight_files_and_seeds_give_separate_series(arguments, tmp_path):
    for seed in (1, 2):
        torch.save(tiny_classifier(seed).network.state_dict(), tmp_path / f"{seed}.pt")
    weights = f"model.weights={tmp_path}/1.pt,{tmp_path}/2.pt"
    bmc_run("-m", *arguments, "method=vanilla", weights, "seed=0,1")
    store = Store(tmp_path)
    sizes = {
        (one.weights_name, one.seed): [len(store.read(one, name).ids) for name in store.sets(one)]
        for one in store.series()
    }
    assert sizes == {(name, seed): [6, 3] for name in ("1.pt", "2.pt") for seed in (0, 1)}


def test_a_failed_job_stops_no_other(arguments, tmp_path):
    message = failure_of("-m", *arguments, "method=bmc", "method.mask=9,3")
    assert "1 of 2 jobs failed" in message
    assert len(read(tmp_path, "bmc").ids) == 6


def test_an_unknown_key_stops_a_sweep_before_it_starts(arguments, tmp_path):
    assert "unknown key 'method.maks'" in failure_of("-m", *arguments, "method.maks=3,5")
    assert not Store(tmp_path).series()


@pytest.mark.parametrize("launcher", [JOBLIB, SUBMITIT], ids=["joblib", "submitit"])
def test_a_sharded_sweep_equals_the_single_run(arguments, tmp_path, single_run, launcher, capfd):
    """The third shard does not exist, which shows how a job's error comes back."""
    sharded = ["method=vanilla", "workers=1", "shards=2", "shard=range(3)"]
    message = failure_of("-m", *launcher, *arguments, *sharded)
    assert "1 of 3 jobs failed.\nshard counts from 0" in message
    assert "Traceback" not in capfd.readouterr().err
    assert_same_rows(tmp_path, single_run)


WITHOUT_EXTRAS = """
import sys
for name in ("submitit", "hydra_plugins.hydra_submitit_launcher", "google.protobuf"):
    sys.modules[name] = None
import pkgutil
walk = pkgutil.walk_packages  # by which Hydra finds its plugins
pkgutil.walk_packages = lambda *a, **k: (m for m in walk(*a, **k) if "submitit" not in m.name)
import bmc.models.caffe
from bmc.cli.run import main
main()
"""


def test_without_the_slurm_extra_its_launcher_names_it(tmp_path):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, "-m", *SUBMITIT, f"out={tmp_path}"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stderr.startswith("error: the submitit launchers need the slurm extra")


def test_with_the_slurm_extra_a_misspelt_launcher_lists_the_others(arguments):
    assert "submitit_slurm" in failure_of("-m", "hydra/launcher=submitit_slrum", *arguments)


def test_devices_share_one_run(arguments, tmp_path, single_run, capfd):
    bmc_run(*arguments, "method=vanilla", "devices=[cpu,cpu]")
    said = capfd.readouterr().err
    assert "shard 0 of 2: 5 images run" in said
    assert "shard 1 of 2: 4 images run" in said
    assert_same_rows(tmp_path, single_run)


@pytest.fixture
def two_gpus(monkeypatch):
    """Records the jobs that would start, since there may be no GPU to run them."""
    started = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", list)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(devices, "run_job", lambda job: started.append(job) or 0.0)
    monkeypatch.setattr(devices, "_run_side_by_side", lambda jobs: started.extend(jobs) or 0.0)
    return started


def test_devices_all_splits_a_shard_among_the_gpus(arguments, two_gpus):
    bmc_run(*arguments, "method=vanilla", "devices=all", "shards=3", "shard=1")
    placed = [(job.device, job.shard, job.shards) for job in two_gpus]
    assert placed == [("cuda:0", 1, 6), ("cuda:1", 4, 6)]


def test_joblib_jobs_are_given_a_gpu(arguments, two_gpus):
    bmc_run("-m", JOBLIB[0], "hydra.launcher.n_jobs=1", *arguments, "device=auto")
    assert [job.device for job in two_gpus] == ["cuda:0"]


def test_a_gpu_holds_one_job_at_a_time(tmp_path):
    busy, seen = [], []

    def job():
        with devices.free_gpu(["cuda:0", "cuda:1"], tmp_path) as gpu:
            busy.append(gpu)
            time.sleep(0.2)
            seen.append(sorted(busy))
            busy.remove(gpu)

    jobs = [threading.Thread(target=job) for _ in range(4)]
    for thread in jobs:
        thread.start()
    for thread in jobs:
        thread.join()
    assert len(seen) == 4
    assert ["cuda:0", "cuda:1"] in seen
    assert all(len(set(held)) == len(held) for held in seen)
