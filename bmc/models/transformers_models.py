"""Hugging Face transformers classifiers, by name or from a `save_pretrained` folder."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from bmc.errors import BmcError, MissingError
from bmc.models.classifier import Classifier
from bmc.models.preprocessing import Preprocessing
from bmc.models.timm_config import imagenet_aliases
from bmc.models.user_transform import preprocessing_of

_HUB_NAME = re.compile(r"(?!timm/|torchvision/)\w[\w.-]*/\w[\w.-]*")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# What a configuration says about where it came from and what its classes are called.
_NO_EFFECT = ("_name_or_path", "transformers_version", "dtype", "id2label", "label2id")


class ImageProcessing:
    """A model's own image processor, as a transform."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor

    def __call__(self, image: Image.Image) -> Tensor:
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


def is_named(name: str) -> bool:
    """Whether `name` is a folder, or has the form `owner/model`."""
    path = Path(name).expanduser()
    return path.is_dir() or (bool(_HUB_NAME.fullmatch(name)) and not path.exists())


def missing(name: str) -> list[str]:
    folder = Path(name).expanduser()
    if folder.is_dir() and not (folder / "config.json").is_file():
        return [f"The folder {name} has no config.json, so save_pretrained did not write it."]
    if find_spec("transformers") is None:
        return [
            f"{name} is taken for a Hugging Face transformers model, which needs an extra: run "
            "pip install '.[transformers]' in bmc's folder, or pip install transformers. For a "
            f"timm model, write {'local-dir' if folder.is_dir() else 'hf-hub'}:{name}."
        ]
    return []


def pending(name: str) -> list[str]:
    return [] if _is_local(name) else [f"{name} from Hugging Face"]


def pretrained(name: str, preprocessing: Preprocessing | None) -> Classifier:
    """The model, with its own image processor unless a `preprocessing` takes its place."""
    if problems := missing(name):
        raise MissingError(problems[0])
    from transformers import AutoConfig, AutoModelForImageClassification

    source = str(Path(name).expanduser())
    # Cached files are used as they are, so that an offline machine waits for no timeout.
    options: dict[str, Any] = {"trust_remote_code": False, "local_files_only": _is_local(name)}
    with _loading(name):
        config = AutoConfig.from_pretrained(source, **options)
    _require_one_class_an_image(name, config)
    preprocessing = preprocessing or _own_preprocessing(name, source, options)
    with _loading(name), torch.random.fork_rng(devices=[]):
        network, found = AutoModelForImageClassification.from_pretrained(
            source, config=config, dtype=torch.float32, output_loading_info=True, **options
        )
    if absent := sorted(found["missing_keys"]):  # transformers fills them with random numbers
        raise BmcError(
            f"{name} has no weights for {', '.join(absent[:3])}, so its predictions would be "
            "random. Choose a model that was fine-tuned to classify images."
        )
    return Classifier(
        network,
        preprocessing,
        name,
        weights_source=name,
        architecture=f"transformers/{type(network).__name__}-{_digest(config)}",
        **_names_in(config),
    )


def _is_local(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    def is_cached(file: str) -> bool:
        return isinstance(try_to_load_from_cache(name, file), str)

    return Path(name).expanduser().is_dir() or (
        is_cached("config.json")
        and is_cached("preprocessor_config.json")
        and any(map(is_cached, _WEIGHTS))
    )


@contextmanager
def _loading(name: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers, the hub's client and safetensors have their own.
        reason = str(error).strip().partition("\n")[0][:300].rstrip(".")
        if not Path(name).expanduser().is_dir():
            advice += " No folder has that name, so it was looked for on Hugging Face."
        raise MissingError(
            f"Cannot load {name} as one of transformers' own image classifiers ({reason}).{advice}"
        ) from error


def _require_one_class_an_image(name: str, config: Any) -> None:
    kind = config.problem_type
    if kind == "regression" or (kind == "multi_label_classification" and config.num_labels > 1):
        raise BmcError(f"The problem_type of {name} is {kind}, but bmc needs one class an image.")


def _own_preprocessing(name: str, source: str, options: dict[str, Any]) -> Preprocessing:
    from transformers import AutoImageProcessor

    advice = " Save its image processor with it, or give a transform, or input_size, mean and std."
    with _loading(name, advice):
        processor = AutoImageProcessor.from_pretrained(source, **options)
    return preprocessing_of(ImageProcessing(processor), None)


def _digest(config: Any) -> str:
    settings = {key: value for key, value in config.to_diff_dict().items() if key not in _NO_EFFECT}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def _names_in(config: Any) -> dict[str, Any]:
    names = [str(config.id2label.get(index, index)) for index in range(config.num_labels)]
    if len(names) == 1:  # a single output is class 1 of two
        return {"class_names": [f"not {names[0]}", names[0]]}
    return {"class_names": names, "class_aliases": imagenet_aliases(names)}
