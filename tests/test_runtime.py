"""GPUs that PyTorch cannot use, and precisions that a processor lacks, on stand-in machines."""

import os
import subprocess
import sys

import pytest
import torch

import bmc
from bmc import gpus, runtime
from tests.support.networks import small_classifier, small_network


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def build(answer=None, cuda="13.0", on_the_bus=False, capabilities=()):
        if answer is not None:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        (tmp_path / "slot").mkdir()
        (tmp_path / "slot/vendor").write_text("0x10de\n" if on_the_bus else "0x8086\n")
        (tmp_path / "slot/class").write_text("0x030200\n")
        monkeypatch.setattr(gpus, "PCI_DEVICES", tmp_path)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        answers = {
            "is_available": lambda: bool(capabilities),
            "device_count": lambda: len(capabilities) or 1,  # it counts without starting CUDA
            "current_device": lambda: 0,
            "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90a", "sm_100"],
            "get_device_capability": lambda index: capabilities[index],
            "get_device_name": lambda index: f"Card {index}",
        }
        for name, function in answers.items():
            monkeypatch.setattr(torch.cuda, name, function)
        runtime._warn_of.cache_clear()

    return build


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"answer": "NVIDIA A100, 550.54.15"}, "A100 has driver 550.54.15.* needs 580.* Update"),
        ({"answer": "NVIDIA A100, 590.1", "cuda": None}, "without CUDA.*A100. Install a CUDA"),
        ({"answer": "NVIDIA A100, 590.1"}, "does not start on the NVIDIA A100"),
        ({"on_the_bus": True}, "no driver answers. Install"),
        ({"on_the_bus": True, "answer": "Failed to initialize NVML"}, "initialize NVML.*reboot"),
        ({"capabilities": [(7, 0)]}, "no code for the Card 0 .* 7.0.* an older CUDA"),
        ({"capabilities": [(12, 0)]}, "no code for the Card 0 .* 12.0.* a newer CUDA"),
    ],
)
def test_an_unusable_gpu_is_named_with_its_cure(facts, words, machine, caplog):
    machine(**facts)
    with pytest.raises(bmc.BmcError, match=words) as refusal:
        runtime.resolve_device("cuda")
    assert {runtime.resolve_device("auto").type for _ in range(2)} == {"cpu"}
    assert caplog.text.count(str(refusal.value).partition("available: ")[2]) == 1


@pytest.mark.parametrize("is_hidden", [False, True])
def test_nothing_is_said_of_an_absent_or_hidden_gpu(is_hidden, machine, monkeypatch, caplog):
    machine(on_the_bus=is_hidden)
    if is_hidden:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert runtime.resolve_device("auto").type == "cpu" and not caplog.text


def test_an_old_card_is_passed_over_for_a_newer_one(machine, caplog):
    machine(capabilities=[(6, 1), (8, 9), (9, 0)])
    assert runtime.all_gpus() == ["cuda:1", "cuda:2"]
    assert runtime.resolve_device("auto") == torch.device("cuda:1") and "Card 0" in caplog.text


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    "make",
    [
        lambda **options: bmc.Vanilla(small_classifier(), **options),
        lambda **options: bmc.MaskedForward(small_network(), 12, 3, 2, path="plain", **options),
    ],
)
def test_a_precision_that_the_processor_lacks(make, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True})
    with pytest.raises(bmc.BmcError, match=f"no {precision} arithmetic.*emulate"):
        make(precision=precision)
    assert make(precision=precision, emulate=True).arithmetic == precision
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {f"avx512_{precision}": True})
    assert make(precision=precision).arithmetic == precision


@pytest.mark.parametrize(
    ("given", "spins"), [({}, "5000"), ({"OMP_WAIT_POLICY": "active"}, "None")]
)
def test_threads_wait_briefly_unless_the_user_has_chosen(given, spins):
    others = {key: value for key, value in os.environ.items() if "OMP_" not in key}
    program = [sys.executable, "-c", "import bmc, os; print(os.environ.get('GOMP_SPINCOUNT'))"]
    assert subprocess.check_output(program, env=others | given, text=True).strip() == spins
