"""Block masking confidence: slide a noise patch over an image and score the agreement."""

import importlib
import os
from typing import Any

__version__ = "0.5.1"  # here, so that a checkout that was never installed knows it too

# By default OpenMP's threads spin for milliseconds after each operation. Where another program
# needs a core too, they spin in place of the thread that they wait for, and a run takes many times
# as long. OpenMP reads this once, when PyTorch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")

# Loaded on first use, so that reports and --help never import torch.
_HOMES = {
    "BlockMasking": "bmc.methods.block_masking",
    "BmcError": "bmc.errors",
    "Classifier": "bmc.models.classifier",
    "DeepEnsemble": "bmc.methods.deep_ensemble",
    "Ensemble": "bmc.methods.ensemble",
    "MCDropout": "bmc.methods.mc_dropout",
    "MaskedForward": "bmc.engine.forward",
    "Method": "bmc.methods.base",
    "Prediction": "bmc.prediction",
    "Preprocessing": "bmc.models.preprocessing",
    "Scorer": "bmc.scorer.service",
    "TTA": "bmc.methods.tta",
    "Tally": "bmc.methods.tally",
    "Vanilla": "bmc.methods.vanilla",
    "Witnesses": "bmc.methods.witnesses",
    "evaluate": "bmc.evaluation",
    "load_classifier": "bmc.models.loading",
}
_MODULES = ("metrics", "scores")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"bmc.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'bmc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
