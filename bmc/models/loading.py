"""One way to get any classifier: by name, from a checkpoint, or from your own code."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from bmc.engine.networks import set_evaluating
from bmc.errors import BmcError, MissingError
from bmc.models import libraries, transformers_models, user_code
from bmc.models.catalogue import CATALOGUE
from bmc.models.checkpoints import load_state, read_state
from bmc.models.checks import checked
from bmc.models.classifier import Classifier
from bmc.models.preprocessing import Preprocessing, height_and_width
from bmc.models.timm_config import TimmConfig, config_beside
from bmc.models.torchvision_models import with_transform_input
from bmc.models.user_transform import preprocessing_of
from bmc.references import imported

_WHOLE_PREPROCESSING = {"size", "mean", "std"}


def load_classifier(
    name: str | Path | nn.Module,
    *,
    weights: str | Path | None = None,
    input_size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    crop_fraction: float | None = None,
    resize_mode: str | None = None,
    interpolation: str | None = None,
    transform: str | Callable | None = None,
    transform_input: bool | None = None,
    class_names: str | Path | Sequence[str] | None = None,
    outputs: str | None = None,
    dropout_layers: Sequence[str] | None = None,
) -> Classifier:
    """A checked classifier. Whatever is left at None comes from the model's own configuration.

    Args:
        name: A built-in model, a timm or torchvision name, a transformers name or folder,
            `package.module:function`, or an `nn.Module`.
        weights: A local checkpoint for it. timm's `config.json` beside it is used.
        input_size: The side, or the height and width, of the network's input.
        mean: One value a channel, for pixels in 0..1 and in RGB order.
        std: Likewise.
        crop_fraction: The share of the resized image's side that the centre crop keeps.
        resize_mode: `shorter`, `squash` or `pad`; see `Preprocessing`.
        interpolation: Pillow's name for the resizing filter, such as `bicubic`.
        transform: A function from a PIL image to a tensor, or `package.module:function`. It
            replaces all other preprocessing.
        transform_input: torchvision's argument, needed with your own GoogLeNet or Inception v3
            weights.
        class_names: A list or a file, in the order of the outputs.
        outputs: `logits` or `probabilities`. By default, whichever the last operation shows.
        dropout_layers: The names of dropout modules that were trained with, but whose rate is 0.
    """
    name = str(name.absolute()) if isinstance(name, Path) else name
    if problem := _problem_with(name, weights):
        raise MissingError(problem)
    path = None if weights is None else Path(str(weights)).expanduser()
    size = None if input_size is None else height_and_width(input_size)
    settings = _given(
        mean=mean,
        std=std,
        crop_fraction=crop_fraction,
        resize_mode=resize_mode,
        interpolation=interpolation,
    )
    changes = _given(outputs=outputs)
    if class_names is not None:
        changes |= {"class_names": _class_names(class_names), "class_aliases": None}
    if dropout_layers is not None:
        changes["dropout_layers"] = tuple(dropout_layers)
    if transform is not None:
        if settings:
            raise BmcError(f"A transform does all preprocessing, so drop {', '.join(settings)}.")
        function = imported(transform) if isinstance(transform, str) else transform
        changes["preprocessing"] = preprocessing_of(function, size)
        size = changes["preprocessing"].size
    settings |= _given(size=size)
    if mean is not None:
        settings["mean_image"] = None

    config = None if path is None else config_beside(path)
    if isinstance(name, str) and _is_transformers(name):
        classifier = _from_transformers(name, path, changes.get("preprocessing"), settings)
    elif isinstance(name, nn.Module) or user_code.is_reference(name):
        classifier = _from_user(name, path, config, changes.get("preprocessing"), settings)
    elif name in CATALOGUE:
        classifier = CATALOGUE[name].load(name, path, size)
        if config and name.startswith(f"{config.architecture}_"):  # such as resnet50_places365
            classifier = config.applied_to(classifier)
    elif path is None:
        classifier = libraries.pretrained(name, size)
    else:
        classifier = libraries.local(name, path, size, config, transform_input)
    if transform_input is not None:
        classifier = with_transform_input(classifier, transform_input)
    if not isinstance(name, nn.Module):
        set_evaluating(classifier.network)
    if transform is None:
        changes["preprocessing"] = replace(classifier.preprocessing, **settings)
    return checked(replace(classifier, **changes))


def missing_weights(name: str, weights: str | Path | None = None) -> list[str]:
    """What would stop `load_classifier`, without loading or downloading anything."""
    if problem := _problem_with(name, weights):
        return [problem]
    if name in CATALOGUE:
        return CATALOGUE[name].missing() if weights is None else []
    if _is_transformers(name):
        return transformers_models.missing(name)
    return [] if user_code.is_reference(name) else libraries.missing(name)


def pending_downloads(name: str, weights: str | Path | None = None) -> list[str]:
    """The weights that `load_classifier` would fetch first."""
    if name and _is_transformers(name):
        return [] if missing_weights(name, weights) else transformers_models.pending(name)
    if weights is not None or missing_weights(name) or user_code.is_reference(name):
        return []
    return CATALOGUE[name].pending() if name in CATALOGUE else libraries.pending(name)


def default_size(name: str | None) -> tuple[int, int] | None:
    """The input's height and width, where that is known without the weights."""
    if name in CATALOGUE:
        return CATALOGUE[name].preprocessing.size
    return libraries.default_size(name) if name and not user_code.is_reference(name) else None


def _problem_with(name: object, weights: str | Path | None) -> str | None:
    if not name or not isinstance(name, str | nn.Module):
        return (
            "Name a model (model.name=NAME or --model NAME): a timm or torchvision name such as "
            "resnet50.tv_in1k, a transformers name or folder, or package.module:function."
        )
    if weights is not None and not Path(str(weights)).expanduser().is_file():
        return f"There is no weights file at {weights}. Give the path of a checkpoint."
    return None


def _is_transformers(name: str) -> bool:
    """A folder that is called as another model is, such as resnet50, needs ./ in front."""
    if not transformers_models.is_named(name) or name in CATALOGUE:
        return False
    return "/" in name or bool(libraries.missing(name))


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _class_names(source: str | Path | Sequence[str]) -> list[str]:
    if isinstance(source, str | Path):
        from bmc.data.class_index import read_class_names

        return read_class_names(source)
    return [str(name) for name in source]


def _from_transformers(
    name: str, weights: Path | None, preprocessing: Preprocessing | None, settings: dict[str, Any]
) -> Classifier:
    if settings and preprocessing is None:
        if not settings.keys() >= _WHOLE_PREPROCESSING:
            raise BmcError(
                f"{name} has its own image processor, which is used whole or not at all. To "
                "replace it, give a transform, or all of input_size, mean and std."
            )
        preprocessing = Preprocessing(**settings)
    classifier = transformers_models.pretrained(name, preprocessing)
    if weights is not None:
        load_state(classifier.network, read_state(weights), weights)
    return replace(classifier, weights_source=str(weights or name))


def _from_user(
    source: str | nn.Module,
    weights: Path | None,
    config: TimmConfig | None,
    preprocessing: Preprocessing | None,
    settings: dict[str, Any],
) -> Classifier:
    made = user_code.built(source) if isinstance(source, str) else source
    name = source if isinstance(source, str) else type(source).__name__
    if isinstance(made, Classifier):
        classifier = replace(made, name=name)
    elif hasattr(made, "pretrained_cfg"):
        classifier = libraries.from_timm_network(made, name)
        if config:
            timm_network: Any = made
            built = timm_network.pretrained_cfg.get("architecture", config.architecture)
            config.require("the architecture", config.architecture, built)
            classifier = config.applied_to(classifier)
    elif config:
        classifier = Classifier(made, name=name, **config.fields())
    elif preprocessing or settings.keys() >= _WHOLE_PREPROCESSING:
        classifier = Classifier(made, preprocessing or Preprocessing(**settings), name)
    else:
        # A guess here would give plausible, wrong numbers.
        raise BmcError(
            f"{name} does not say how its images are prepared. Give a transform, or input_size, "
            "mean and std (one value a channel; means of 0 and stds of 1 for pixels in 0..1)."
        )
    if weights is not None:
        load_state(classifier.network, read_state(weights), weights)
    return replace(classifier, weights_source=str(weights or name), architecture=None)
