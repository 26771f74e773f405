"""How far lower precisions, budgets and tolerances move BMC's results on real ImageNet images.

    python scripts/drift.py IMAGENET_ROOT precision=bf16 tolerance=0.01 budget=32

Half of the images are clean, and half have one of the paper's corruptions at level 3. The
reference is the full grid in float32 without TF32. Each image is timed in turn for every variant.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from tqdm import tqdm

import bmc
from bmc.data.imagenet import ImageNet
from bmc.engine import running
from bmc.methods.base import resolve_device
from bmc.methods.block_masking import noise_patch


def load(classifier: bmc.Classifier, root: Path, count: int, skip: int) -> tuple:
    dataset = ImageNet("imagenet", root, shift={"source": "generated", "count": count // 2})
    clean, *shifted = dataset.sets(["clean", "shift"], model=classifier, seed=0, skip=skip)
    chosen = [(clean, i) for i in range(count // 2)]
    chosen += [(shifted[i % len(shifted)], i) for i in range(count // 2)]
    pixels = np.stack([images.pixels(i, classifier.preprocessing.fit) for images, i in chosen])
    ids, labels = zip(*((images.ids[i], images.labels[i]) for images, i in chosen), strict=True)
    return torch.from_numpy(pixels).permute(0, 3, 1, 2), ids, np.array(labels)


def plain_loop_seconds(classifier: bmc.Classifier, pixels: torch.Tensor, batch: int) -> float:
    forward = bmc.MaskedForward(classifier.network, 224, 20, 10, path="plain")
    forward._passes.batch = batch
    inputs = pixels[:1], torch.from_numpy(noise_patch(0, "", 3, 20))[None]
    work = functools.partial(
        forward, *(classifier.preprocessing.normalise(x).contiguous() for x in inputs)
    )
    return float(np.median([running.seconds(work, forward.device) for _ in range(3)]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("root", type=Path)
    parser.add_argument("variants", nargs="+", help="one setting of bmc.BlockMasking each")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--skip", type=int, default=0, help="images to pass over, as in bmc-run")
    parser.add_argument("--batch", type=int, default=1, help="images a call")
    parser.add_argument("--plain-batch", type=int, default=8, help="the best, from benchmark.py")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()

    device = resolve_device("auto")
    classifier = bmc.load_classifier("resnet50.tv_in1k")
    classifier.network.to(device)
    pixels, ids, labels = load(classifier, options.root, options.count, options.skip)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        methods = {"reference": bmc.BlockMasking(classifier, 20, 10)}
        methods["reference"].prepare()
    for variant in options.variants:
        name, value = variant.split("=")
        methods[variant] = bmc.BlockMasking(classifier, 20, 10, **{name: yaml.safe_load(value)})
        methods[variant].prepare()

    rows = []
    for start in tqdm(range(0, len(ids), options.batch), mininterval=10):
        batch = slice(start, start + options.batch)
        for variant, method in methods.items():
            found: list[bmc.Prediction] = []
            work = lambda: found.append(method(pixels[batch], ids[batch]))  # noqa: B023, E731
            seconds = running.seconds(work, device) / len(ids[batch])
            columns = {name: getattr(found[0], name) for name in ("label", "confidence", "passes")}
            rows.append(pd.DataFrame({"variant": variant, "seconds": seconds, **columns}))
    results = dict(list(pd.concat(rows).groupby("variant", sort=False)))

    plain, reference = (
        plain_loop_seconds(classifier, pixels, options.plain_batch),
        results["reference"],
    )
    summary = []
    for variant, found in results.items():
        change = np.abs(found.confidence.to_numpy() - reference.confidence.to_numpy())
        summary.append(
            {
                "variant": variant,
                "images": len(found),
                "positions": found.passes.mean(),
                "seconds": found.seconds.mean(),
                "speedup": plain / found.seconds.mean(),
                "mean_change": change.mean(),
                "p99_change": np.percentile(change, 99),
                "same_class": np.mean(found.label.to_numpy() == reference.label.to_numpy()),
                "ece": bmc.metrics.ece(
                    found.confidence.to_numpy(), found.label.to_numpy() == labels
                ),
            }
        )
    print(pd.DataFrame(summary).to_string(index=False, float_format="%.4g"))
    if options.out:
        pd.DataFrame(summary).to_csv(options.out, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
