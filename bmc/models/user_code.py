"""Building the network that a user names as `package.module:function`."""

import torch
from torch import nn

from bmc.errors import BmcError
from bmc.models.classifier import Classifier
from bmc.references import imported


def is_reference(name: str) -> bool:
    return ":" in name and not name.startswith(("hf-hub:", "hf_hub:", "local-dir:"))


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
