"""The flags of bmc-score, most of which bmc-fit shares. Nothing heavy is imported here."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from bmc import scores
from bmc.errors import BmcError


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() == "true"


# Each is the keyword of `load_classifier` with the same name.
MODEL_FLAGS: dict[str, dict[str, Any]] = {
    "weights": {"metavar": "FILE", "help": "a local checkpoint, plain or Lightning's"},
    "class_names": {"metavar": "FILE", "help": "one name a line, in the order of the outputs"},
    "outputs": {"choices": ["logits", "probabilities"], "help": "what the network returns"},
    "input_size": {"type": int, "nargs": "+", "metavar": "PX", "help": "a side, or height width"},
    "mean": {"type": float, "nargs": "+", "help": "one value a channel, on the 0..1 scale"},
    "std": {"type": float, "nargs": "+", "help": "one value a channel"},
    "crop_fraction": {"type": float, "metavar": "F", "help": "such as 0.875 for 224 of 256"},
    "resize_mode": {"metavar": "MODE", "help": "shorter, squash or pad"},
    "interpolation": {"metavar": "KIND", "help": "such as bilinear or bicubic"},
    "transform_input": {
        "type": _switch,
        "metavar": "true|false",
        "help": "as your own GoogLeNet or Inception v3 was built",
    },
    "transform": {
        "metavar": "MODULE:FUNCTION",
        "help": "from a PIL image to a tensor, in place of all other preprocessing",
    },
}
# The same for `BlockMasking`.
MASKING_FLAGS: dict[str, dict[str, Any]] = {
    "mask": {"type": int, "metavar": "PX", "help": "default: a tenth of the input's side"},
    "hop": {"type": int, "metavar": "PX", "help": "default: half the mask"},
    "fill": {"metavar": "KIND", "help": "noise (default), grey, mean or blur"},
    "budget": {"type": int, "metavar": "N", "help": "approximate: only N well-spread positions"},
    "tolerance": {
        "type": float,
        "metavar": "T",
        "help": "approximate: stop an image at this standard error, such as 0.02",
    },
}
# The same for every method.
RUNNING_FLAGS: dict[str, dict[str, Any]] = {
    "device": {"default": "auto", "help": "auto (default), cpu, cuda or cuda:N"},
    "precision": {"default": "fp32", "choices": ["fp32", "bf16", "fp16"]},
    "seed": {"type": int, "default": 0, "help": "of the noise patches"},
    "batch_size": {"type": int, "metavar": "N", "help": "most inputs in one call of the network"},
    "path": {
        "default": "auto",
        "choices": ["auto", "sparse", "dense", "plain"],
        "help": "the engine's; plain runs the network as it is",
    },
    "emulate": {"action": "store_true", "help": "allow a half precision that the device lacks"},
}


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(
        prog="bmc-score",
        usage="%(prog)s PATH... --model NAME [--out scores.csv] [options]",
        description="Classify images, and say how far each prediction can be trusted.",
        epilog="After an interruption, or when images were added, run the same command again: "
        "only what is missing is computed.",
    )
    command.add_argument("paths", nargs="+", metavar="PATH", help="image files, or folders of them")
    add_scoring_flags(command, needs_model=True)

    output = command.add_argument_group("output").add_argument
    output("--out", type=as_path, default="scores.csv", metavar="FILE", help=".csv or .parquet")
    output("--show", type=_count, default=10, metavar="N", help="list the N least trusted (10)")
    output("--html", type=as_path, metavar="FILE", help="write a page to review the images on")
    output(
        "--html-maps",
        type=_count,
        default=6,
        metavar="N",
        help="how many of the page's first images get a sensitivity map, at 49 passes each (6)",
    )
    output("--maps", type=as_path, metavar="DIR", help="draw their sensitivity maps here")
    output(
        "--explain",
        type=as_path,
        action="append",
        metavar="IMAGE",
        help="draw this image's map instead; may be repeated",
    )
    return command


def add_scoring_flags(command: argparse.ArgumentParser, *, needs_model: bool) -> None:
    """Those that say which model and score to run on some files, and how."""
    model = command.add_argument_group("model (what is not given comes from its own configuration)")
    model.add_argument(
        "--model",
        required=needs_model,
        metavar="NAME",
        help="a timm or torchvision name such as resnet50.tv_in1k, a transformers name or folder, "
        "or package.module:function",
    )
    names = [name for name, one in scores.built_in().items() if not one.fit and name != "ensemble"]
    score = command.add_argument_group("score")
    score.add_argument(
        "--score",
        metavar="NAME|FILE",
        help=f"{', '.join(names)}, a file from bmc-fit, or package.module:name "
        f"(default: {scores.DEFAULT}; with any flag of the mask, product)",
    )
    score.add_argument(
        "--flip",
        action=argparse.BooleanOptionalAction,
        help="whether a mirrored image keeps its class (default: decided from the model)",
    )
    running = command.add_argument_group("running")
    for group, flags in ((model, MODEL_FLAGS), (score, MASKING_FLAGS), (running, RUNNING_FLAGS)):
        for name, options in flags.items():
            group.add_argument(f"--{name.replace('_', '-')}", **options)
    running.add_argument("--workers", type=_count, metavar="N", help="processes that decode images")
    running.add_argument(
        "--store", type=as_path, metavar="DIR", help="keeps predictions (bmc-store, beside --out)"
    )
    running.add_argument(
        "--bit-depth",
        type=int,
        metavar="N",
        help="such as 12, for 16-bit files that use fewer bits and do not say so",
    )


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BmcError(f"Cannot write into the folder {folder}: {error.strerror}.") from error


def as_path(text: str) -> Path:
    return Path(text).expanduser()


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected 0 or more, not {text!r}")
    return int(text)
