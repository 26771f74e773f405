"""The demo's network: small enough to train on the spot, and to run 900 times an image."""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import nn

from bmc.data.digits import training_set
from bmc.files import cache_folder, written_atomically
from bmc.models.preprocessing import Preprocessing

PREPROCESSING = Preprocessing((32, 32), mean=(0.5,) * 3, std=(0.5,) * 3)

_VERSION = 1  # Raise it when the network, its training or the digits' pixels change.
_EPOCHS = 12
_BATCH_SIZE = 32
_SHIFT = 2


def digits_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, width in pairwise((3, 8, 16, 32, 32)):
        convolution = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers[:-1], nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))


def trained_weights() -> Path:
    """The cached checkpoint. Of several jobs that find none, one trains and the others wait."""
    path = cache_folder() / "trained" / f"digits_cnn-{_VERSION}.pt"
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file():
                print("Training the digits network, once.", file=sys.stderr)
                state = _trained().state_dict()
                with written_atomically(path) as draft, draft.open("wb") as file:
                    torch.save(state, file)
    return path


def _trained() -> nn.Module:
    # The thread count decides the order of sums, and so the weights' last bits.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            return _train(digits_cnn())
    finally:
        torch.set_num_threads(threads)


def _train(network: nn.Module) -> nn.Module:
    digits = training_set()
    pixels = np.stack([digits.pixels(index, PREPROCESSING.fit) for index in range(len(digits))])
    inputs = PREPROCESSING.normalise(torch.from_numpy(pixels).permute(0, 3, 1, 2))
    inputs = nn.functional.pad(inputs, (_SHIFT,) * 4, mode="replicate")
    labels = torch.tensor(digits.labels)
    steps = len(labels) // _BATCH_SIZE
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=_EPOCHS * steps)
    for _ in range(_EPOCHS):
        for batch in torch.randperm(len(labels)).split(_BATCH_SIZE)[:steps]:
            top, left = torch.randint(2 * _SHIFT + 1, (2,)).tolist()
            shifted = inputs[batch, :, top : top + 32, left : left + 32]
            outputs = network(shifted.contiguous(memory_format=torch.channels_last))
            optimiser.zero_grad()
            nn.functional.cross_entropy(outputs, labels[batch]).backward()
            optimiser.step()
            schedule.step()
    return network
