"""Which library a model's name means, and timm's classifiers."""

import difflib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bmc.errors import BmcError, MissingError
from bmc.models import torchvision_models
from bmc.models.checkpoints import State, WrongWeightsError, awaiting_weights, read_state
from bmc.models.classifier import Classifier
from bmc.models.hub_files import hub_file, hub_path
from bmc.models.rebuilding import class_count, fitted
from bmc.models.timm_config import TimmConfig, names_in, preprocessing_in

Size = tuple[int, int] | None

# timm builds VGG's two dropout layers at rate 0, though the weights were trained with them.
_TIMM_VGG_DROPOUT = ("pre_logits.drop", "head.drop")


def pretrained(name: str, size: Size) -> Classifier:
    if timm_name := _in_timm(name):
        return _timm_pretrained(name, timm_name, size)
    if model := torchvision_models.find(name, default="DEFAULT"):
        return model.pretrained()
    raise BmcError(_unknown(name))


def local(
    name: str, weights: Path, size: Size, config: TimmConfig | None, transform_input: bool | None
) -> Classifier:
    """Where both libraries know a name, the checkpoint's tensors tell which is meant."""
    model, timm_name = torchvision_models.find(name, default="IMAGENET1K_V1"), _in_timm(name)
    if not model and not timm_name:
        raise BmcError(_unknown(name))
    if config and ":" not in name:
        config.require("the architecture", config.architecture, _bare(name))
        if timm_name and model and (_departures(config) or model.needs_transform_input(weights)):
            # Torchvision's network would accept these timm weights, but give other outputs.
            model = None
    state = read_state(weights)
    refusals = []
    if model:
        try:
            classifier = model.local(state, weights)
        except WrongWeightsError as error:
            refusals.append(error)
        else:
            if transform_input is None and model.needs_transform_input(weights):
                raise BmcError(_transform_input_question(name, weights))
            return _configured(classifier, config)
    if timm_name:
        try:
            return _configured(_timm_local(name, timm_name, state, weights, size, config), config)
        except WrongWeightsError as error:
            refusals.append(error)
    raise min(refusals, key=lambda error: error.misfits)


def missing(name: str) -> list[str]:
    return [] if _in_timm(name) or torchvision_models.find(name, "DEFAULT") else [_unknown(name)]


def pending(name: str) -> list[str]:
    if timm_name := _in_timm(name):
        if not (url := _timm_url(timm_name)):
            return [] if _timm_cached(timm_name) else [f"{name} from Hugging Face"]
    elif model := torchvision_models.find(name, "DEFAULT"):
        url = model.published.url
    else:
        return []
    return [] if hub_path(url).is_file() else [f"{name} from {url}"]


def from_timm_network(network: Any, name: str) -> Classifier:
    published, classes = network.pretrained_cfg, getattr(network, "num_classes", None)
    if classes == 0:
        raise BmcError(f"{name} has no classifier, only features. Choose a fine-tuned model.")
    is_vgg = published.get("architecture", "").startswith("vgg")
    modules = dict(network.named_modules())
    return Classifier(
        network,
        preprocessing_in(published),
        name,
        weights_source=name,
        dropout_layers=tuple(n for n in _TIMM_VGG_DROPOUT if is_vgg and n in modules),
        **(names_in(published) if classes == published.get("num_classes") else {}),
    )


def _bare(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _configured(classifier: Classifier, config: TimmConfig | None) -> Classifier:
    if config is None:
        return classifier
    stated = config.settings.get("num_classes")
    config.require("the number of classes", stated, class_count(classifier.network))
    return config.applied_to(classifier)


def _transform_input_question(name: str, weights: Path) -> str:
    return (
        f"{weights} does not say whether its {name} rescales its input, which changes every "
        "output. Give transform_input (model.transform_input= or --transform-input): true if "
        "training began from torchvision's published weights, false if the network was built "
        "without them" + (", or by timm." if _in_timm(name) else ".")
    )


def default_size(name: str) -> Size:
    """The input size that timm publishes for a model, if it has it."""
    config = (timm_name := _in_timm(name)) and _timm_published(timm_name)
    return config.input_size[1:] if config else None


def _in_timm(name: str) -> str | None:
    if name.startswith("torchvision/"):
        return None
    import timm

    name = name.removeprefix("timm/")
    if ":" in name:
        return name
    known = name in timm.list_pretrained() if "." in name else timm.is_model(name)
    return name if known else None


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


def _timm_published(timm_name: str) -> Any:
    import timm

    return None if ":" in timm_name else timm.get_pretrained_cfg(timm_name)


def _timm_url(timm_name: str) -> str | None:
    """The address of weights that are not on Hugging Face."""
    config = _timm_published(timm_name)
    return config.url if config and not config.hf_hub_id and not config.custom_load else None


def _timm_cached(timm_name: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    config = _timm_published(timm_name)
    if config is None or not config.hf_hub_id or config.hf_hub_filename:
        return None
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return file if isinstance(file, str) else None


def _timm_network(timm_name: str, size: Size, **options: Any) -> nn.Module:
    import timm

    config = _timm_published(timm_name)
    if size and config and config.fixed_input_size:
        options["img_size"] = size
    with awaiting_weights():
        return timm.create_model(timm_name, **options)


def _timm_pretrained(name: str, timm_name: str, size: Size) -> Classifier:
    overlay: dict[str, Any] | None = None
    if url := _timm_url(timm_name):
        # Some of these files predate the zip format, so timm can no longer read them.
        overlay = {"state_dict": read_state(hub_file(name, url))}
    elif file := _timm_cached(timm_name):
        # A cached file is used as it is, so that an offline machine waits for no timeout.
        overlay = {"file": file, "custom_load": False}
    try:
        network = _timm_network(timm_name, size, pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception as error:  # timm, the hub's client and its HTTP library each have their own.
        raise MissingError(
            f"Cannot get the weights of {name} ({_first_line(error)}). Check the network, or "
            "give a local checkpoint as the weights."
        ) from error
    return replace(from_timm_network(network, name), architecture=f"timm/{timm_name}")


def _timm_local(
    name: str, timm_name: str, state: State, weights: Path, size: Size, config: TimmConfig | None
) -> Classifier:
    source, architecture, options = timm_name, f"timm/{timm_name}", {}
    if config:
        source = f"local-dir:{weights.parent}"
        if size and config.settings.get("fixed_input_size"):
            options["img_size"] = size
        if departures := _departures(config):
            architecture += json.dumps(departures, sort_keys=True)

    def build(classes: int) -> nn.Module:
        try:
            return _timm_network(source, size, num_classes=classes, **options)
        except Exception as error:  # Whatever the model's class makes of a wrong argument.
            raise BmcError(
                f"timm cannot build {source} ({_first_line(error)}). Check the model's name, "
                "input_size, and any config.json beside the weights."
            ) from error

    classifier = from_timm_network(fitted(build, state, weights), name)
    return replace(classifier, weights_source=str(weights), architecture=architecture)


def _departures(config: TimmConfig) -> dict[str, Any]:
    """The arguments that may change what a network computes, and that no tensor's shape shows."""
    from timm.models import get_model_args

    arguments = {
        key: value
        for key, value in config.arguments.items()
        if key not in ("num_classes", "in_chans", "img_size", "drop_path_rate")
    }
    if "global_pool" in arguments:  # timm saves this argument even where it has its default value
        with torch.device("meta"):
            usual = get_model_args(_timm_network(config.architecture, None))
        if arguments["global_pool"] == usual.get("global_pool"):
            del arguments["global_pool"]
    return arguments


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
