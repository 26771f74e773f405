"""Why PyTorch cannot use this machine's NVIDIA card, and the cure."""

import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import torch

PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_OLDEST_DRIVER = {"12": 525, "13": 580}  # by the major version of CUDA
_BUILDS = "https://pytorch.org/get-started/locally"


def are_available() -> bool:
    with warnings.catch_warnings(action="ignore"):  # `absence` gives the reason, with its cure
        return torch.cuda.is_available()


def absence() -> str | None:
    """For a PyTorch that sees no GPU. None if there is no card, or if it was hidden on purpose."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    answer = _ask_the_driver()
    card = re.match(r"(.+), ((\d+)[\d.]*)$", answer, re.MULTILINE)
    if card is None:
        if not _has_a_card_on_the_bus():
            return None
        said = f" (nvidia-smi: {answer.splitlines()[0]})" if answer else ""
        return (
            f"this machine has an NVIDIA card, but no driver answers{said}. Install NVIDIA's "
            "driver and reboot; in a container or a batch job, ask for the GPU"
        )
    name, driver, major = card.groups()
    if torch.version.cuda is None:
        return (
            f"PyTorch {torch.__version__} was built without CUDA, so it cannot use the {name}. "
            f"Install a CUDA build of torch and torchvision from {_BUILDS}"
        )
    oldest = _OLDEST_DRIVER.get(torch.version.cuda.partition(".")[0], 0)
    if int(major) < oldest:
        return (
            f"the {name} has driver {driver}, and PyTorch's CUDA {torch.version.cuda} needs "
            f"{oldest} or later. Update the driver, or install torch and torchvision for an older "
            f"CUDA from {_BUILDS}"
        )
    return (
        f"PyTorch's CUDA {torch.version.cuda} does not start on the {name} with driver {driver}. "
        "Check CUDA_VISIBLE_DEVICES, and update the driver; "
        "`python -c 'import torch; torch.cuda.init()'` shows CUDA's own error"
    )


def lack_of_kernels(index: int) -> str | None:
    """For a card that PyTorch sees. None if its build has code that the card can run."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:
        return None
    card = torch.cuda.get_device_capability(index)
    targets = [(kind, (int(major), int(minor))) for kind, major, minor in built]
    # Machine code runs within its own generation, and intermediate code on any later one too.
    if any(one <= card and (kind == "compute" or one[0] == card[0]) for kind, one in targets):
        return None
    age = "an older" if card < min(one for _, one in targets) else "a newer"
    return (
        f"PyTorch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)} "
        f"(compute capability {card[0]}.{card[1]}). Install torch and torchvision for {age} CUDA "
        f"from {_BUILDS}"
    )


def _ask_the_driver() -> str:
    """A line of name and driver version for each card, or the driver's complaint."""
    if not (program := shutil.which("nvidia-smi")):
        return ""
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=10).stdout.strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)


def _has_a_card_on_the_bus() -> bool:
    return any(
        vendor.read_text().strip() == _NVIDIA
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in PCI_DEVICES.glob("*/vendor")
    )
