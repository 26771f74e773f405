"""Finding and calling what a user names as `package.module:function`."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from bmc.errors import BmcError
from bmc.models.classifier import Classifier


def is_reference(name: str) -> bool:
    return ":" in name and not name.startswith(("hf-hub:", "hf_hub:", "local-dir:"))


def imported(reference: str) -> Callable:
    module, _, attribute = reference.rpartition(":")
    if not module or not attribute or module.endswith(".py") or "/" in module:
        raise BmcError(
            f"Write {reference} as package.module:function, as in an import statement: "
            "nets/small.py's build() is nets.small:build."
        )
    # Installed commands do not search the current folder as `python` does. It stays on the path
    # so that loader workers can import the module too.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(reference)
    except Exception as error:  # Importing runs the user's code.
        raise BmcError(
            f"Cannot import {reference} ({type(error).__name__}: {error}). "
            "The module must be installed, or lie in the current folder."
        ) from error
    if not callable(found):
        raise BmcError(f"{reference} is a {type(found).__name__}, not a function.")
    return found


def built(reference: str) -> nn.Module | Classifier:
    with torch.random.fork_rng(devices=[]):
        function = imported(reference)
        try:
            made = function if isinstance(function, nn.Module) else function()
        except Exception as error:
            raise BmcError(f"{reference}() raised {type(error).__name__}: {error}") from error
    if not isinstance(made, nn.Module | Classifier):
        raise BmcError(
            f"{reference}() must return a torch.nn.Module or a bmc.Classifier, "
            f"not {type(made).__name__}."
        )
    return made
