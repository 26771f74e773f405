"""Where MC dropout acts in a network, and the network with dropout acting there."""

import math
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bmc.draws import generator
from bmc.engine.heads import WEIGHTED
from bmc.engine.logits import scoring
from bmc.engine.networks import device_of
from bmc.errors import BmcError
from bmc.models.classifier import Classifier
from bmc.models.trial import scores_of, trying

PLACEMENTS = ("auto", "trained", "classifier", "every_layer")
CHANNEL_DROPOUT = (nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
DROPOUT = (nn.Dropout, *CHANNEL_DROPOUT)
_IMAGES = 2  # in the pass that finds the sites; squeeze() would drop a batch of one


class Site(NamedTuple):
    """One call of a module, whose input is dropped out."""

    module: str
    call: int
    """Counts that module's calls within a pass."""
    shape: tuple[int, ...]
    """Of the mask for one image."""


def find_sites(classifier: Classifier, placement: str) -> tuple[str, list[Site]]:
    """The placement with `auto` resolved, and its sites in the order that they run."""
    modules = dict(classifier.network.named_modules())
    calls = _calls(classifier)
    trained = [
        site
        for site in calls
        if isinstance(layer := modules[site.module], DROPOUT)
        and (layer.p > 0 or site.module in classifier.dropout_layers)
    ]
    weighted = [site for site in calls if isinstance(modules[site.module], WEIGHTED)]
    if placement == "auto":
        placement = "trained" if trained else "classifier"
    # The image itself is spared, as in Ovadia et al.
    sites = {"trained": trained, "classifier": weighted[-1:], "every_layer": weighted[1:]}[
        placement
    ]

    if not sites and placement == "trained":
        raise BmcError(
            f"{classifier.name} runs no nn.Dropout layer with a rate above 0 (functional dropout, "
            "F.dropout, is not sampled). Insert dropout with placement=classifier or every_layer."
        )
    if not sites:
        raise BmcError(f"{classifier.name} runs no nn.Linear or nn.Conv2d to put dropout before")
    if stray := next((site for site in sites if site.shape[0] != _IMAGES), None):
        raise BmcError(
            f"the input of {stray.module} does not have the batch first, so its dropout cannot be "
            "drawn per image; use placement=classifier"
        )
    return placement, [site._replace(shape=(1, *site.shape[1:])) for site in sites]


def _calls(classifier: Classifier) -> list[Site]:
    network, preprocessing = classifier.network, classifier.preprocessing
    names = {module: name for name, module in network.named_modules()}
    calls: list[Site] = []

    def record(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        shape = tuple(inputs[0].shape)
        if isinstance(module, CHANNEL_DROPOUT):
            shape = shape[:2] + (1,) * len(shape[2:])
        earlier = sum(site.module == names[module] for site in calls)
        calls.append(Site(names[module], earlier, shape))

    with trying(network), ExitStack() as hooks:
        for module in names:
            if isinstance(module, DROPOUT + WEIGHTED):
                hooks.enter_context(module.register_forward_pre_hook(record))
        size = (_IMAGES, preprocessing.channels, *preprocessing.size)
        scores_of(classifier.name, network, torch.zeros(size, device=device_of(network)))
    return calls


class WithDropout(nn.Module):
    """A network whose dropout masks are a function of its second input.

    Each element has a fixed random number a, and each image, pass and site draws an odd b and a c.
    The element is dropped if a·b + c (mod 2³²) is low. That map is a bijection, so the elements of
    a mask are independent, and it is integer arithmetic, so every device drops the same ones.
    """

    numbers: Tensor

    def __init__(self, network: nn.Module, sites: list[Site], rate: float, seed: int) -> None:
        super().__init__()
        self.network, self.sites, self.rate = network, sites, rate
        largest = max(math.prod(site.shape) for site in sites)
        numbers = generator(seed, "", "dropout").integers(-(2**31), 2**31, largest, "int32")
        self.register_buffer("numbers", torch.from_numpy(numbers).to(device_of(network)))

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        """`draws` is int32 [images, sites, 2]."""
        index = {site[:2]: number for number, site in enumerate(self.sites)}
        names = {self.network.get_submodule(site.module): site.module for site in self.sites}
        calls = dict.fromkeys(names, -1)

        def drop(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            calls[module] += 1
            if (number := index.get((names[module], calls[module]))) is None:
                return inputs
            return self._dropped(inputs[0], self.sites[number].shape, draws[:, number]), *inputs[1:]

        with ExitStack() as hooks:
            for module in names:
                hooks.enter_context(module.register_forward_pre_hook(drop))
            return scoring(self.network)(images)

    def _dropped(self, values: Tensor, shape: tuple[int, ...], draws: Tensor) -> Tensor:
        hashed = torch.addcmul(draws[:, 1:], self.numbers[: math.prod(shape)], draws[:, :1] | 1)
        kept = hashed >= int(self.rate * 2**32) - 2**31
        if len(shape) == 4:  # channels-last, as the values are
            kept = kept.view(-1, *shape[2:], shape[1]).permute(0, 3, 1, 2)
        else:
            kept = kept.view(-1, *shape[1:])
        return values * kept.to(values.dtype) * (1 / (1 - self.rate))
