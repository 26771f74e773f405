"""The shipped dataset configs, and the little that data needs to know of a model."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
from hydra.utils import get_class
from omegaconf import OmegaConf

CONFIGS = Path(__file__).parents[2] / "configs" / "dataset"


def configured(name, data_root, *overrides):
    """Overrides are keys under `dataset`, as in "shift.source=generated"."""
    dataset = OmegaConf.load(CONFIGS / f"{name}.yaml")
    dataset.merge_with_dotlist(list(overrides))
    config = OmegaConf.create({"data_root": str(data_root), "dataset": dataset})
    settings = OmegaConf.to_container(config.dataset, resolve=True)
    settings = {key: settings[key] for key in settings.keys() - {"mask", "hop", "flip"}}
    return get_class(settings.pop("_target_"))(**settings)


def model(classes=10, side=32, channels=3, aliases=None):
    """`classes` is their number or their names."""
    names = None if isinstance(classes, int) else list(classes)
    return SimpleNamespace(
        num_classes=len(names) if names else classes,
        class_names=names,
        class_aliases=aliases,
        preprocessing=SimpleNamespace(size=(side, side), channels=channels),
    )


def all_pixels(images, fit=np.array):
    return [images.pixels(index, fit) for index in range(len(images))]


def labels_by_id(images):
    return dict(zip(images.ids, images.labels.tolist(), strict=True))
