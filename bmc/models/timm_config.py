"""timm's description of a model's input and classes: on a network, or in a `config.json`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bmc.errors import BmcError
from bmc.models.classifier import Classifier
from bmc.models.preprocessing import Preprocessing

_RESIZE_MODES = {"center": "shorter", "squash": "squash", "border": "pad"}


@dataclass(frozen=True)
class TimmConfig:
    path: Path
    architecture: str
    arguments: dict[str, Any]
    """What the network was built with, beyond its name."""
    settings: dict[str, Any]
    """timm's `pretrained_cfg`."""

    def applied_to(self, classifier: Classifier) -> Classifier:
        return replace(classifier, **self.fields())

    def fields(self) -> dict[str, Any]:
        """Those of a `Classifier` that the file decides."""
        return {"preprocessing": preprocessing_in(self.settings), **names_in(self.settings)}

    def require(self, what: str, stated: object, actual: object) -> None:
        """Refuse a file that was written for other weights than those beside it."""
        if stated not in (None, actual):
            raise BmcError(
                f"{self.path} gives {what} as {stated}, but this model's is {actual}. Name the "
                "model that it describes, or move the weights to another folder."
            )


def config_beside(weights: Path) -> TimmConfig | None:
    """None if there is no `config.json`, or if another program wrote it."""
    path = weights.with_name("config.json")
    if not path.is_file():
        return None
    try:
        content = json.loads(path.read_bytes())
        keys = content.keys() if isinstance(content, dict) else set()
        # timm's first layout had no pretrained_cfg.
        if "pretrained_cfg" not in keys and not {"architecture", "input_size", "mean"} <= keys:
            return None
        from timm.models._hub import load_model_config_from_path

        settings, architecture, arguments = load_model_config_from_path(path.parent)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BmcError(
            f"{path} may say how the images for {weights.name} are prepared, but cannot be read "
            f"({type(error).__name__}: {error}). Mend it, or move the weights to another folder."
        ) from error
    return TimmConfig(path, architecture.partition(".")[0], arguments, settings)


def preprocessing_in(settings: Mapping[str, Any]) -> Preprocessing:
    from timm.data import resolve_data_config

    config = resolve_data_config(pretrained_cfg=settings)
    return Preprocessing(
        config["input_size"][1:],
        config["mean"],
        config["std"],
        crop_fraction=config["crop_pct"],
        resize_mode=_RESIZE_MODES.get(config["crop_mode"], config["crop_mode"]),
        interpolation=config["interpolation"],
        timm_rounding=True,
    )


def names_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A classifier's `class_names` and `class_aliases`."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    names = settings.get("label_names")
    aliases: list[tuple[str, ...]] | None = None
    if names:
        if isinstance(names, Mapping):  # By index, where some classes have no name.
            known = {str(index): name for index, name in names.items()}
            count = settings.get("num_classes") or len(known)
            names = [known.get(str(index), index) for index in range(count)]
        names = [str(name) for name in names]
        if descriptions := settings.get("label_descriptions"):
            aliases = [(descriptions[name],) if name in descriptions else () for name in names]
    elif subset := infer_imagenet_subset(dict(settings)):
        # A class is called by its first name, its WordNet id, its description or its other names.
        info = ImageNetInfo(subset)
        described = {wnid: info.label_name_to_description(wnid) for wnid in info.label_names()}
        names = [text.split(", ")[0] for text in described.values()]
        aliases = [(wnid, text, *text.split(", ")[1:]) for wnid, text in described.items()]
    return {"class_names": names or None, "class_aliases": aliases}


def imagenet_aliases(names: Sequence[str]) -> list[tuple[str, ...]] | None:
    """Each class's other names, if `names` are ImageNet's 1,000 in their usual order."""
    if len(names) != 1000:
        return None
    usual = names_in({"num_classes": 1000})
    pairs = list(zip(usual["class_names"], usual["class_aliases"], strict=True))
    agreeing = sum(name.startswith(first) for name, (first, _) in zip(names, pairs, strict=True))
    # Publishers respell a few, such as the two that are called crane.
    return [(*others, first) for first, others in pairs] if agreeing >= 990 else None
