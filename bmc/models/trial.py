"""A few passes that show how to read a network, and that an image's scores are its own."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from bmc.engine.belongings import Belongings, left_as_found
from bmc.engine.heads import WEIGHTED, HeadCall, last_call
from bmc.engine.logits import scoring
from bmc.engine.networks import device_of, evaluating, relative_error
from bmc.engine.turns import NETWORK_LOCK
from bmc.errors import BmcError
from bmc.models.endings import Ending, EndingTracer, kind_of_outputs
from bmc.models.preprocessing import Preprocessing, noise_image

WIDEST_FEATURES = 16_384  # 64 kB an image
_REPEATS = 24  # passes to compare, since a network's random draws need not show in every one


class Reading(NamedTuple):
    outputs: str
    num_classes: int
    head: str | None
    """The last weighted layer that runs, if its input can serve as an image's features."""
    logits: str | None
    """Where they are to be had: from the `output`, from the `head` before a softmax, or nowhere."""


def read(
    name: str, network: nn.Module, preprocessing: Preprocessing, declared: str | None
) -> Reading:
    """How to read `network`'s outputs. Refuses one that would give wrong or unsteady scores."""
    inputs = network_inputs(network, preprocessing, probe_images(*preprocessing.size))
    with trying(network):
        state, pair = _random_state(network), inputs[:2].clone()
        tracer = EndingTracer(pair)
        layers: dict[nn.Module, str] = {
            one: key for key, one in network.named_modules() if isinstance(one, WEIGHTED)
        }
        with last_call(layers) as calls, tracer:
            first = scores_of(name, network, pair)
        ending, first = tracer.ending(first), first.clone()
        if first.isnan().any() or (first.shape[1] > 1 and not first.amax(1).isfinite().all()):
            raise BmcError(f"{name} outputs NaN or infinity. Are its weights damaged?")
        passes = _Passes(name, network, inputs, first, ending, tracer.saw_half_precision)
        if _random_state(network) != state:
            passes.require_repeatable(_REPEATS)
        scores = passes.require_independent()
    kind = kind_of_outputs(name, scores, ending, declared)
    call = calls[0] if calls and _has_features(calls[0]) else None
    head = layers[call.layer] if call else None
    return Reading(kind, max(2, scores.shape[1]), head, _logits(kind, ending, first, call))


def _has_features(call: HeadCall) -> bool:
    return len(call.features) == 2 and call.features.shape[1] <= WIDEST_FEATURES


def _logits(kind: str, ending: Ending, scores: Tensor, call: HeadCall | None) -> str | None:
    if kind == "logits" and ending is not Ending.LOG_SOFTMAX:
        return "output"
    if call is None or call.outputs.shape != scores.shape:
        return None
    probs = scores if kind == "probabilities" else scores.exp()
    from_head = call.outputs.sigmoid() if scores.shape[1] == 1 else call.outputs.softmax(1)
    return "head" if from_head.allclose(probs, rtol=1e-4, atol=1e-7) else None


def probe_images(height: int, width: int) -> list[Image.Image]:
    """Noise, a dark picture and a bright one. They differ in mean, contrast and both extremes."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    dark = np.stack([10 + 90 * x, 20 + 60 * y, 40 + 30 * np.sin(9 * x * y)], -1)
    bright = np.stack([190 + 40 * np.sin(7 * y), 220 - 70 * x * x, 160 + 25 * np.cos(8 * x)], -1)
    pictures = (Image.fromarray(one.astype(np.uint8)) for one in (dark, bright))
    return [noise_image(height, width), *pictures]


def network_inputs(
    network: nn.Module, preprocessing: Preprocessing, images: list[Image.Image]
) -> Tensor:
    inputs = preprocessing.normalise(preprocessing.pixels(images))
    return inputs.contiguous().to(device_of(network))


@contextmanager
def trying(network: nn.Module) -> Iterator[Belongings]:
    """For passes that the caller did not ask for, and should find no trace of."""
    # In inference mode PyTorch reports other operations, and under autocast other numbers.
    with (
        NETWORK_LOCK,
        torch.inference_mode(False),
        torch.autocast(device_of(network).type, enabled=False),
        random_states_kept(),
        left_as_found(network) as belongings,
        evaluating(network),
    ):
        yield belongings


@contextmanager
def random_states_kept() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def scores_of(name: str, network: nn.Module, inputs: Tensor) -> Tensor:
    try:
        return scoring(network)(inputs)
    except BmcError:
        raise
    except Exception as error:  # The network's own code, which may raise anything.
        reason = str(error).partition("\n")[0]
        advice = "Check input_size, and that mean and std have one value for each of its channels."
        if len(inputs) == 1:  # tried only after a batch of two has worked
            advice = "If it calls squeeze(), which drops a batch of one, use flatten(1) there."
        raise BmcError(
            f"{name} fails on a batch of shape {list(inputs.shape)} ({reason}). {advice}"
        ) from error


class _Passes(NamedTuple):
    name: str
    network: nn.Module
    inputs: Tensor
    first: Tensor
    """The scores of the first two inputs, as one batch."""
    ending: Ending
    is_half_precision: bool

    def require_repeatable(self, times: int) -> None:
        if not all(self._same(self._scores(0, 1), self.first) for _ in range(times)):
            raise BmcError(
                f"{self.name} is random in evaluation mode, or keeps state between calls: the same "
                "images gave different outputs. The usual cause is F.dropout(x, p) without "
                "training=self.training. Make every random step depend on self.training."
            )

    def require_independent(self) -> Tensor:
        """Returns the scores of all three inputs."""
        # Each of the two rows is replaced in turn, since a network that recurs over the batch lets
        # only earlier rows affect later ones, or the reverse.
        new_second, new_first = self._scores(0, 2), self._scores(2, 1)
        if (
            self._same(new_second[:1], self.first[:1])
            and self._same(new_first[1:], self.first[1:])
            and self._near(new_first[:1], new_second[1:])
            and self._near(self._scores(0), self.first[:1])
        ):
            return torch.cat([self.first, new_second[1:]])
        self.require_repeatable(3)
        cause = (
            "Look for a mean, maximum, softmax, attention or recurrence over the batch axis, and "
            "make it work on each image alone."
        )
        for layer, module in self.network.named_modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm) and (
                module.training or module.running_mean is None
            ):
                why = "stays in training mode" if module.training else "track_running_stats=False"
                cause = (
                    f"Its BatchNorm layer {layer!r} uses each batch's own statistics ({why}). "
                    "Give it running statistics, and let eval() switch to them."
                )
                break
        raise BmcError(
            f"The output of {self.name} for an image depends on the other images in its batch. "
            f"{cause}"
        )

    def _scores(self, *rows: int) -> Tensor:
        return scores_of(self.name, self.network, self.inputs[list(rows)]).clone()

    def _same(self, found: Tensor, expected: Tensor) -> bool:
        """In the same row of an equally large batch, so that the same kernels ran."""
        # Compared as logarithms, since probabilities near 0 all look alike.
        if self.ending in (Ending.SOFTMAX, Ending.SIGMOID):
            found, expected = ((one.abs() + 1e-30).log() for one in (found, expected))
        return _within(found, expected, 1e-2 if self.is_half_precision else 1e-4)

    def _near(self, found: Tensor, expected: Tensor) -> bool:
        """In another row or another size of batch, where rounding differs, on a GPU in TF32."""
        return _within(found, expected, 0.25 if self.is_half_precision else 2e-2)


def _within(found: Tensor, expected: Tensor, share: float) -> bool:
    if found.shape != expected.shape:
        return False
    # Untrained networks give scores so tiny that they are mostly rounding.
    return found.allclose(expected, 0, 1e-6, equal_nan=True) or (
        relative_error(found, expected) <= share
    )


def _random_state(network: nn.Module) -> tuple:
    device = device_of(network)
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    _, keys, *position = np.random.get_state()  # noqa: NPY002
    return [state.tolist() for state in states], list(keys), position, random.getstate()
