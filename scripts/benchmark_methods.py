"""Time whole methods, from pixels to confidences, beside the plain loops that they replace.

    python scripts/benchmark_methods.py IMAGENET_ROOT bmc:tolerance=0.02 bmc:budget=32 --count 300
    python scripts/benchmark_methods.py IMAGENET_ROOT mc_dropout --network vgg16.tv_in1k

Half of the images are clean, and half have one of five corruptions at level 3: those of
`results/drift`. They are timed in rounds, in each of which the plain loop runs too. It makes one
float32 pass for each position of the full grid, or for each of MC dropout's samples.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from benchmark import add_rows

import bmc
from bmc import runtime
from bmc.data.imagenet import ImageNet
from bmc.engine import networks
from bmc.methods.base import Method
from bmc.runtime import resolve_device
from bmc.store import Store

DRIFT = Path(__file__).parents[1] / "results" / "drift"
METHODS = {
    "vanilla": bmc.Vanilla,
    "mc_dropout": bmc.MCDropout,
    "bmc": functools.partial(bmc.BlockMasking, mask=20, hop=10),
}
PLAIN_PASSES = 64  # timed a round; the loop's cost is in proportion to its passes


def load(classifier: bmc.Classifier, root: Path, count: int) -> tuple[torch.Tensor, list[str]]:
    drift = Store(DRIFT)
    corruptions = [name.corruption for name in drift.sets(drift.series()[0]) if name.corruption]
    shift = {"source": "generated", "corruptions": corruptions, "severities": [3]}
    shift["count"] = max(1, count // 2 // len(corruptions))
    dataset = ImageNet("imagenet", root, count=count // 2, shift=shift)
    sets = dataset.sets(["clean", "shift"], model=classifier)
    fit = classifier.preprocessing.fit
    pixels = np.stack([images.pixels(i, fit) for images in sets for i in range(len(images))])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2), [i for images in sets for i in images.ids]


def build(classifier: bmc.Classifier, variant: str) -> Method:
    name, *settings = variant.split(":")
    pairs = (setting.split("=") for setting in settings)
    return METHODS[name](classifier, **{key: yaml.safe_load(value) for key, value in pairs})


def plain_pass_seconds(classifier: bmc.Classifier, pixels: torch.Tensor, batch: int) -> float:
    device, calls = networks.device_of(classifier.network), max(1, PLAIN_PASSES // batch)
    inputs = classifier.preprocessing.normalise(pixels[:1].to(device)).repeat(batch, 1, 1, 1)
    inputs = inputs.contiguous()
    with torch.no_grad():
        classifier.network(inputs)
        total = runtime.seconds(lambda: [classifier.network(inputs) for _ in range(calls)], device)
    return total / (calls * batch)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("root", type=Path)
    parser.add_argument("variants", nargs="+", help="METHOD[:SETTING=VALUE...]")
    parser.add_argument("--network", default="resnet50.tv_in1k")
    parser.add_argument("--count", type=int, default=40, help="images")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plain-batch", type=int, default=4, help="the best, from benchmark.py")
    parser.add_argument("--out", type=Path, help="a CSV file to add the rows to")
    return parser.parse_args()


def main() -> None:
    options, device = parse(), resolve_device("auto")
    runtime.keep_freed_memory()
    classifier = bmc.load_classifier(options.network)
    classifier.network.to(device)
    pixels, ids = load(classifier, options.root, options.count)
    methods = {variant: build(classifier, variant) for variant in options.variants}
    for method in methods.values():
        method(pixels[:2], ids[:2])

    plain, seconds = [], dict.fromkeys(methods, 0.0)
    for chosen in np.array_split(np.arange(len(ids)), options.rounds):
        plain.append(plain_pass_seconds(classifier, pixels, options.plain_batch))
        for variant, method in methods.items():
            work = functools.partial(method, pixels[chosen], [ids[i] for i in chosen])
            seconds[variant] += runtime.seconds(work, device) / len(ids)

    table = pd.DataFrame({"network": options.network, "variant": [*methods], "images": len(ids)})
    table["seconds"] = [*seconds.values()]
    table["plain_passes"] = table.seconds / np.median(plain)
    replaced = [
        len(m.grid) if m.name == "bmc" else getattr(m, "passes", 1) for m in methods.values()
    ]
    table["speedup"] = replaced / table.plain_passes
    print(table.to_string(index=False, float_format="%.4g"))
    if options.out:
        add_rows(table, options.out)


if __name__ == "__main__":
    main()
