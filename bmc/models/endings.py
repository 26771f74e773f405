"""How a network's scores were made, as its operations show, and so how they are to be read."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bmc.errors import BmcError


class Ending(Enum):
    LINEAR = auto()
    """Nothing has squashed it since the last weighted layer."""
    SOFTMAX = auto()
    SIGMOID = auto()
    """Or any other ratio of exponentials, such as a softmax written by hand."""
    EXP = auto()
    LOG_SOFTMAX = auto()
    LOG_SIGMOID = auto()
    UNKNOWN = auto()


_ENDINGS = {
    **dict.fromkeys(("softmax", "safe_softmax"), Ending.SOFTMAX),
    **dict.fromkeys(("sigmoid", "hardsigmoid"), Ending.SIGMOID),
    "log_softmax": Ending.LOG_SOFTMAX,
    "log_sigmoid_forward": Ending.LOG_SIGMOID,
    "logit": Ending.LINEAR,
}
_LOGS = {Ending.SOFTMAX: Ending.LOG_SOFTMAX, Ending.SIGMOID: Ending.LOG_SIGMOID}
_EXPS = {log: ending for ending, log in _LOGS.items()}
_WEIGHTED = {"addmm", "mm", "bmm", "baddbmm", "mv", "addmv", "linear", "convolution"}
_SQUASHING = {"tanh", "erf", "erfc", "atan", "sin", "cos", "clamp", "clamp_max", "hardtanh"}
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "pow", "sqrt", "sum"}
_MULTI_LABEL = (
    "Multi-label heads are not scored: bmc needs one class an image. To score one label as two "
    "classes, make the network return that column alone."
)


class EndingTracer(TorchDispatchMode):
    """Follows what is computed from `inputs`. ATen has one name for each operation."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        # Keyed by storage, so that a view shares its base's ending. None marks a tensor that does
        # not depend on the images.
        self._endings: dict[StorageWeakRef, Ending | None] = {_storage(inputs): Ending.LINEAR}
        self.saw_half_precision = False

    def ending(self, scores: Tensor) -> Ending:
        return self._of(scores) or Ending.UNKNOWN

    def __torch_dispatch__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        name = func.__name__.partition(".")[0].strip("_")
        sources = [ending for one in tree_leaves((args, kwargs)) if (ending := self._of(one))]
        ending = self._after(name, sources, args) if sources else None
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
                self._endings[_storage(tensor)] = ending
                self.saw_half_precision |= tensor.dtype in (torch.float16, torch.bfloat16)
        return result

    def _of(self, value: object) -> Ending | None:
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return None
        is_number = value.is_floating_point() or value.is_quantized  # not an index or a mask
        return self._endings.get(_storage(value)) if is_number else None

    def _after(self, name: str, sources: list[Ending], args: tuple) -> Ending:
        source = sources[0] if len(set(sources)) == 1 else Ending.UNKNOWN
        if name in _ENDINGS:
            return _ENDINGS[name]
        if name in _WEIGHTED:  # a matrix may merge the probabilities of several classes
            return Ending.UNKNOWN if source is Ending.SOFTMAX else Ending.LINEAR
        if name == "exp":
            return _EXPS.get(source, Ending.EXP)
        if name == "log":
            return _LOGS.get(source, Ending.LINEAR)
        if name == "reciprocal" or (name == "div" and self._of(args[1])):
            return Ending.SIGMOID if source is Ending.EXP else Ending.UNKNOWN
        if name in _SQUASHING and source is Ending.LINEAR:
            return Ending.UNKNOWN
        if name in _ARITHMETIC and source in (Ending.SIGMOID, *_EXPS):
            # PyTorch computes 1 / x as reciprocal(x) * 1.
            is_idle = name == "mul" and isinstance(args[1], int | float) and args[1] == 1
            return source if is_idle else Ending.UNKNOWN
        return source


def kind_of_outputs(name: str, scores: Tensor, ending: Ending, declared: str | None) -> str:
    """`logits` or `probabilities`, for the network `name` that gave these [N,K] scores."""
    is_binary = scores.shape[1] == 1
    in_range = bool(((scores >= 0) & (scores <= 1.001)).all())
    could_be_probabilities = in_range and (is_binary or _sum_to_one(scores))
    is_squashed = ending in (Ending.SOFTMAX, Ending.SIGMOID)

    if ending in _EXPS and is_binary:
        raise BmcError(
            f"The one output of {name} is the logarithm of a probability. Make it return the "
            "logit or the probability itself."
        )
    if not is_binary and (
        (ending is Ending.SIGMOID and in_range and not could_be_probabilities)
        or (ending is Ending.LOG_SIGMOID and not _sum_to_one(scores.exp()))
    ):
        raise BmcError(f"{name} ends in {scores.shape[1]} independent sigmoids. {_MULTI_LABEL}")
    if could_be_probabilities and (is_squashed or (ending is Ending.EXP and not is_binary)):
        if declared == "logits":
            raise BmcError(
                f"{name} is declared to output logits, but it ends in a "
                f"{'sigmoid' if is_binary else 'softmax'}. Declare outputs as probabilities, "
                "or leave it out."
            )
        return "probabilities"
    if ending is Ending.SOFTMAX and not is_binary and (in_range or declared != "logits"):
        raise BmcError(
            f"{name} ends in a softmax, but its outputs for an image do not sum to 1. Make it "
            "return the whole softmax over the classes, unscaled, or the logits before it."
        )
    if declared == "probabilities" and not could_be_probabilities:
        if in_range and ending is not Ending.LINEAR:
            raise BmcError(f"The probabilities of {name} do not sum to 1. {_MULTI_LABEL}")
        raise BmcError(
            f"{name} is declared to output probabilities, but its outputs are not in 0..1 or do "
            "not sum to 1. Declare outputs as logits."
        )
    if declared is not None:
        return declared

    varies = bool((scores != scores[0]).any())
    if could_be_probabilities and (ending is not Ending.LINEAR or (varies and not is_binary)):
        raise BmcError(
            f"The outputs of {name} look like probabilities, but its last operation does not "
            "show whether they are. Declare outputs as probabilities or as logits."
        )
    if in_range and varies and ending is not Ending.LINEAR:
        raise BmcError(
            f"The outputs of {name} lie in 0..1 and do not sum to 1. If they are logits, declare "
            f"outputs as logits. {_MULTI_LABEL}"
        )
    return "logits"


def _sum_to_one(scores: Tensor) -> bool:
    """To bfloat16's precision. An untrained pair of sigmoids comes near, but not so near."""
    is_coarse = scores.equal(scores.half().float()) or scores.equal(scores.bfloat16().float())
    return bool(((scores.sum(1) - 1).abs() < (1e-2 if is_coarse else 1e-3)).all())


def _storage(tensor: Tensor) -> StorageWeakRef:
    """Frees the values as usual, but is never mistaken for a later tensor's."""
    return StorageWeakRef(tensor.untyped_storage())
