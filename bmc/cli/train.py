"""Train the two networks that have no published weights, by the paper's recipes.

  bmc-train dataset=cifar10                       ResNet-20 V1
  bmc-train dataset=inaturalist                   ResNet-50
  bmc-train dataset=cifar10 epochs=80 batch_size=256 learning_rate=0.003
  torchrun --standalone --nproc-per-node gpu --no-python bmc-train dataset=inaturalist

Repeat a command to resume it. `--cfg job` lists every key.
"""

# Loaded on first use, so that --help and mistakes are answered at once.
__lazy_modules__ = [
    "bmc.models.catalogue",
    "bmc.models.preprocessing",
    "bmc.runtime",
    "bmc.training.recipe",
    "bmc.training.session",
    "bmc.training.tasks",
    "bmc.training.team",
    "omegaconf",
]

import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from bmc.cli.exits import plain_errors
from bmc.cli.launch import hydra_parser, launch, raise_errors
from bmc.models.catalogue import Trained
from bmc.models.preprocessing import height_and_width
from bmc.runtime import DTYPES, require_precision, resolve_device
from bmc.training.recipe import Recipe
from bmc.training.session import Options, train
from bmc.training.tasks import task_for
from bmc.training.team import joined


def main(argv: Sequence[str] | None = None) -> None:
    arguments = hydra_parser("bmc-train", __doc__).parse_intermixed_args(argv)
    with plain_errors():
        raise_errors(launch("train", _job, arguments))


def _job(config: DictConfig) -> None:
    values: Any = OmegaConf.to_container(config, resolve=True)
    recipe = Recipe(**{field.name: values[field.name] for field in fields(Recipe)})
    options = Options(**{field.name: values[field.name] for field in fields(Options)})
    device = resolve_device(config.device)
    if options.precision in DTYPES:
        require_precision(options.precision, device, config.emulate)
    dataset = config.dataset.name
    task = task_for(dataset, config.dataset.root, config.data_root)
    if config.input_size is not None:
        task = replace(task, input_size=height_and_width(values["input_size"]))
    folder = None if config.out is None else Path(str(config.out)).expanduser()
    files = Trained(task.model, dataset, folder)

    with joined(device) as team:
        record = train(task, recipe, files, team, options)
    if team.leads:
        usage = ["bmc-run", f"dataset={dataset}", f"model={task.model}"]
        if folder is not None:
            usage.append(f"model.weights={files.path}")
        if task.input_size is not None:
            usage.append("model.input_size=[{},{}]".format(*task.input_size))
        print(f"Validation accuracy: {record['validation_accuracy']:.2%}")
        if record["test_accuracy"] is not None:
            print(f"Test accuracy: {record['test_accuracy']:.2%}")
        print(f"Checkpoint: {files.path}\nUse it with: {shlex.join(usage)}")


if __name__ == "__main__":
    main()
