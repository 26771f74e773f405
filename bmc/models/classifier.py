"""A network together with everything needed to feed it and to read its outputs."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from bmc.engine.running import checked_outputs, evaluating
from bmc.errors import BmcError
from bmc.models.fingerprints import CallRecorder, tensors_digest
from bmc.models.preprocessing import Preprocessing, noise_image


@dataclass(eq=False)
class Classifier:
    """`load_classifier` makes one from a name or from your own `nn.Module`, and checks it."""

    network: nn.Module = field(repr=False)
    preprocessing: Preprocessing
    name: str = "custom"
    class_names: Sequence[str] | None = field(default=None, repr=False)
    class_aliases: Sequence[Sequence[str]] | None = field(default=None, repr=False)
    """Other names of each class, such as its WordNet id, by which a folder may be called."""
    outputs: str = "logits"
    """`logits` or `probabilities`: declared, never guessed."""
    dropout_layers: tuple[str, ...] = ()
    """Dropout modules that the network was trained with, although their rate is now 0."""
    weights_source: str = ""
    architecture: str | None = None
    """Names code that does not change under us. None: the network's calls are hashed instead."""

    def __post_init__(self) -> None:
        if self.outputs not in ("logits", "probabilities"):
            raise BmcError(f"outputs is logits or probabilities, not {self.outputs!r}.")

    @cached_property
    def weights_hash(self) -> str:
        state = self.network.state_dict().values()
        return tensors_digest(value for value in state if isinstance(value, Tensor))

    @cached_property
    def num_classes(self) -> int:
        return max(2, self.trial()[0].numel())

    def pixels(self, images: Iterable[Image.Image]) -> Tensor:
        """PIL images of any size and mode -> the [N,C,H,W] batch that every method takes."""
        return self.preprocessing.pixels(images)

    def log_probs(self, outputs: Tensor) -> Tensor:
        """[..., K] raw outputs -> float32 log-probabilities. One output is class 1 of two."""
        outputs = outputs.float()
        binary = outputs.shape[-1] == 1
        if self.outputs == "probabilities":
            probs = torch.cat([1 - outputs, outputs], -1) if binary else outputs
            # A softmax that underflowed to 0 stays finite; a negative value becomes NaN.
            return (probs + torch.finfo(torch.float32).tiny).log().log_softmax(-1)
        if binary:
            return logsigmoid(torch.cat([-outputs, outputs], -1))
        return outputs.log_softmax(-1)

    def describe(self) -> dict[str, Any]:
        """Everything about the model that changes predictions, as JSON."""
        return {
            "weights_hash": self.weights_hash,
            "architecture": self.architecture or self._calls_hash,
            "preprocessing": self.preprocessing.describe(),
            "outputs": self.outputs,
            "dropout_layers": list(self.dropout_layers),
        }

    def trial(self) -> Tensor:
        """The network's outputs for two fixed images; an error if it cannot take them."""
        return self._forward(self._trial_inputs(), nullcontext())

    def check(self, outputs: Tensor) -> None:
        """Refuse [2,K] trial outputs that contradict what was declared."""
        if not outputs.isfinite().all():
            raise BmcError(f"{self.name} outputs NaN or infinity. Are its weights damaged?")
        in_range = bool(((outputs >= 0) & (outputs <= 1)).all())
        sums_to_one = bool(((outputs.float().sum(-1) - 1).abs() < 1e-2).all())
        binary = outputs.shape[-1] == 1
        if self.outputs == "probabilities" and not (in_range and (binary or sums_to_one)):
            raise BmcError(
                f"{self.name} is declared to output probabilities, but its outputs are not in "
                "0..1 or do not sum to 1. Declare outputs as logits."
            )
        if self.outputs == "logits" and in_range and sums_to_one and not binary:
            warnings.warn(
                f"The outputs of {self.name} are read as logits, yet they sum to 1. "
                "If it ends in a softmax, declare outputs as probabilities.",
                stacklevel=2,
            )
        self.num_classes = max(2, outputs.shape[-1])
        if self.class_names is not None and len(self.class_names) != self.num_classes:
            raise BmcError(
                f"{self.name} has {self.num_classes} classes, but {len(self.class_names)} class "
                "names were given. List one name a class, in the order of the outputs."
            )

    @cached_property
    def _calls_hash(self) -> str:
        inputs = self._trial_inputs()
        recorder = CallRecorder(self.network, inputs)
        self._forward(inputs, recorder)
        return recorder.digest.hexdigest()[:16]

    def _trial_inputs(self) -> Tensor:
        noise = noise_image(*self.preprocessing.size)
        pixels = self.pixels([noise, Image.new("RGB", noise.size, "grey")])
        inputs = self.preprocessing.normalise(pixels).contiguous()
        return inputs.to(next(self.network.parameters(), inputs))

    def _forward(self, inputs: Tensor, watcher: AbstractContextManager) -> Tensor:
        try:
            with evaluating(self.network), watcher:
                outputs = self.network(inputs)
        except Exception as error:  # The network's own code, which may raise anything.
            reason = str(error).partition("\n")[0]
            raise BmcError(
                f"{self.name} fails on a batch of shape {list(inputs.shape)} ({reason}). Check "
                "input_size, and that mean and std have one value for each of its channels."
            ) from error
        checked_outputs(outputs, len(inputs))
        return outputs
