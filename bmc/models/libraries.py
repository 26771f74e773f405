"""timm's and torchvision's classifiers, with their published weights or a local checkpoint."""

import difflib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bmc.downloads import is_offline
from bmc.errors import BmcError, MissingError
from bmc.models.checkpoints import (
    State,
    WrongWeightsError,
    awaiting_weights,
    load_state,
    read_state,
    renamed_for,
)
from bmc.models.classifier import Classifier
from bmc.models.preprocessing import Preprocessing

Size = tuple[int, int] | None

_TIMM_RESIZE_MODES = {"center": "shorter", "squash": "squash", "border": "pad"}
# timm builds VGG's two dropout layers at rate 0, though the weights were trained with them.
_TIMM_VGG_DROPOUT = ("pre_logits.drop", "head.drop")


def load(name: str, weights: Path | None, size: Size) -> Classifier:
    if weights is None:
        if timm_name := _in_timm(name):
            return _timm_pretrained(name, timm_name, size)
        if found := _in_torchvision(name, default="DEFAULT"):
            return _torchvision_pretrained(name, *found)
        raise BmcError(_unknown(name))

    # Where both libraries know a name, the checkpoint's tensors tell which is meant.
    found = _in_torchvision(name, default="IMAGENET1K_V1")
    if not found and not _in_timm(name):
        raise BmcError(_unknown(name))
    state = read_state(weights)
    if found:
        try:
            return _torchvision_local(name, *found, state, weights)
        except WrongWeightsError:
            if not _in_timm(name):
                raise
    return _timm_local(name, state, weights, size)


def missing(name: str) -> list[str]:
    return [] if _in_timm(name) or _in_torchvision(name, "DEFAULT") else [_unknown(name)]


def pending(name: str) -> list[str]:
    if timm_name := _in_timm(name):
        return [] if _timm_cached(timm_name) else [f"{name} from Hugging Face"]
    if found := _in_torchvision(name, "DEFAULT"):
        url = found[1].url
        return [] if _torchvision_cached(url) else [f"{name} from {url}"]
    return []


def from_timm_network(network: Any, name: str) -> Classifier:
    from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_data_config

    config = resolve_data_config(model=network)
    preprocessing = Preprocessing(
        config["input_size"][1:],
        config["mean"],
        config["std"],
        crop_fraction=config["crop_pct"],
        resize_mode=_TIMM_RESIZE_MODES[config["crop_mode"]],
        interpolation=config["interpolation"],
    )
    classifier = Classifier(network, preprocessing, name, weights_source=name)
    published = network.pretrained_cfg
    if getattr(network, "num_classes", None) == 0:
        raise BmcError(f"{name} has no classifier, only features. Choose a fine-tuned model.")
    if getattr(network, "num_classes", None) == published.get("num_classes"):
        if names := published.get("label_names"):
            classifier.class_names = list(names)
        elif subset := infer_imagenet_subset(network):
            info = ImageNetInfo(subset)
            classifier.class_names, classifier.class_aliases = _imagenet_names(info)
    if published.get("architecture", "").startswith("vgg"):
        modules = dict(network.named_modules())
        classifier.dropout_layers = tuple(n for n in _TIMM_VGG_DROPOUT if n in modules)
    return classifier


def _imagenet_names(info: Any) -> tuple[list[str], list[tuple[str, ...]]]:
    """Each class's first name; and its WordNet id, its full description and its other names."""
    names, aliases = [], []
    for wnid in info.label_names():
        description = info.label_name_to_description(wnid)
        first, *others = description.split(", ")
        names.append(first)
        aliases.append((wnid, description, *others))
    return names, aliases


def _in_timm(name: str) -> str | None:
    if name.startswith("torchvision/"):
        return None
    import timm

    name = name.removeprefix("timm/")
    if ":" in name:
        return name
    known = name in timm.list_pretrained() if "." in name else timm.is_model(name)
    return name if known else None


def _in_torchvision(name: str, default: str) -> tuple[str, Any] | None:
    from torchvision import models

    architecture, _, tag = name.removeprefix("torchvision/").partition(".")
    if architecture not in models.list_models(module=models):
        return None
    members = models.get_model_weights(architecture).__members__
    published = members.get(tag.upper()) if tag else members.get(default, members["DEFAULT"])
    return None if published is None else (architecture, published)


def _unknown(name: str) -> str:
    import timm

    from bmc.models.catalogue import CATALOGUE

    if Path(name).is_file():
        return f"{name} is a file. Give it as the weights, and name its architecture as the model."
    known = [*CATALOGUE, *timm.list_models(), *timm.list_pretrained()]
    close = difflib.get_close_matches(name.rpartition("/")[2], known)
    return f"{name} is no built-in, timm or torchvision model, nor package.module:function." + (
        f" Did you mean {' or '.join(close)}?" if close else ""
    )


def _timm_cached(timm_name: str) -> str | None:
    import timm
    from huggingface_hub import try_to_load_from_cache

    config = None if ":" in timm_name else timm.get_pretrained_cfg(timm_name)
    if config is None or not config.hf_hub_id or config.hf_hub_filename:
        return None
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return file if isinstance(file, str) else None


def _timm_network(timm_name: str, size: Size, **options: Any) -> nn.Module:
    import timm

    config = None if ":" in timm_name else timm.get_pretrained_cfg(timm_name)
    if size and config and config.fixed_input_size:
        options["img_size"] = size
    with awaiting_weights():
        return timm.create_model(timm_name, **options)


def _timm_pretrained(name: str, timm_name: str, size: Size) -> Classifier:
    # A cached file is used as it is, so that an offline machine waits for no timeout.
    file = _timm_cached(timm_name)
    overlay = {"file": file, "custom_load": False} if file else None
    try:
        network = _timm_network(timm_name, size, pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception as error:  # timm, the hub's client and its HTTP library each have their own.
        raise _unobtainable(name, error) from error
    return replace(from_timm_network(network, name), architecture=f"timm/{timm_name}")


def _timm_local(name: str, state: State, weights: Path, size: Size) -> Classifier:
    timm_name = name.removeprefix("timm/")

    def build(classes: int) -> nn.Module:
        return _timm_network(timm_name, size, num_classes=classes)

    classifier = from_timm_network(_fitted(build, state, weights), name)
    return replace(classifier, weights_source=str(weights), architecture=f"timm/{timm_name}")


def _torchvision_cached(url: str) -> bool:
    return Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2]).is_file()


def _torchvision_pretrained(name: str, architecture: str, published: Any) -> Classifier:
    from torchvision.models import get_model

    try:
        # torchvision's own download, since it alone checks the digest in the file's name.
        if is_offline() and not _torchvision_cached(published.url):
            raise OSError("BMC_OFFLINE is set")
        with awaiting_weights():
            network = get_model(architecture, weights=published)
    except (OSError, RuntimeError) as error:
        raise _unobtainable(name, error) from error
    return _from_torchvision(network, name, architecture, published, published.url)


def _torchvision_local(
    name: str, architecture: str, published: Any, state: State, weights: Path
) -> Classifier:
    from torchvision.models import get_model

    options = {}
    if architecture in ("googlenet", "inception_v3"):
        # As torchvision builds them for the published weights, from which fine-tuning starts.
        has_auxiliary = any("aux" in key.lower() for key in state)
        options = {"transform_input": True, "init_weights": False, "aux_logits": has_auxiliary}
    if architecture.startswith("vit") and "SWAG_E2E" in published.name:
        options = {"image_size": published.meta["min_size"][0]}

    def build(classes: int) -> nn.Module:
        with awaiting_weights():
            return get_model(architecture, num_classes=classes, **options)

    network = _fitted(build, state, weights)
    return _from_torchvision(network, name, architecture, published, str(weights))


def _from_torchvision(
    network: nn.Module, name: str, architecture: str, published: Any, source: str
) -> Classifier:
    preset = published.transforms()
    preprocessing = Preprocessing(
        preset.crop_size,
        preset.mean,
        preset.std,
        crop_fraction=preset.crop_size[0] / preset.resize_size[0],
        interpolation=preset.interpolation.value,
    )
    classifier = Classifier(
        network,
        preprocessing,
        name,
        weights_source=source,
        architecture=f"torchvision/{architecture}",
    )
    if len(_layers(network)[-1][1].weight) == len(published.meta["categories"]):
        from timm.data import ImageNetInfo

        classifier.class_names, classifier.class_aliases = _imagenet_names(ImageNetInfo())
    return classifier


def _layers(network: nn.Module) -> list[tuple[str, nn.Conv2d | nn.Linear]]:
    return [(n, m) for n, m in network.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)]


def _fitted(build: Callable[[int], nn.Module], state: State, weights: Path) -> nn.Module:
    """The network with as many classes and input channels as the checkpoint has, loaded."""
    network = build(1000)
    state = renamed_for(network, state, weights)
    classes = len(state[f"{_layers(network)[-1][0]}.weight"])
    if classes != 1000:
        network = build(classes)
    first_name, first = _layers(network)[0]
    kernel = state[f"{first_name}.weight"]
    if isinstance(first, nn.Conv2d) and kernel.shape[1:2] == (1,) and first.groups == 1:
        first.in_channels = 1
        first.weight = nn.Parameter(torch.empty_like(first.weight[:, :1]))
    load_state(network, state, weights)
    return network


def _unobtainable(name: str, error: Exception) -> MissingError:
    reason = str(error).strip().partition("\n")[0]
    return MissingError(
        f"Cannot get the weights of {name} ({reason}). Check the network, or give a local "
        "checkpoint as the weights."
    )
