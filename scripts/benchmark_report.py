"""Time `bmc-report` on a store of the paper's full size, and measure its peak memory.

The store holds made-up predictions in the paper's shapes: its sets, image counts, classes and
mask positions, for all four methods. They serve for timing only. That is 201,032 images; the
paper's 222,032 counts Places365 for two experiments, and the report draws it twice as well.
The report has ten scores: the methods' own three, and those of `FURTHER_SCORES`.

    python scripts/benchmark_report.py [--keep DIR]
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from bmc.prediction import Prediction
from bmc.report.paper import EXPERIMENTS
from bmc.scores import MethodCard
from bmc.store import CLEAN, Inference, Listing, SetName, StoreWriter, Subject
from bmc.store.migration import with_card

# Classes, mask positions, corruption types and levels.
SHAPES = {
    "cifar10": (10, 900, 16, (1, 2, 3, 4, 5)),
    "imagenet": (1000, 484, 16, (1, 2, 3, 4, 5)),
    "inaturalist": (14, 484, 15, (3,)),
    "places365": (365, 484, 15, (3,)),
}
FEATURES = {"cifar10": 64, "imagenet": 2048, "inaturalist": 2048, "places365": 4096}
FURTHER_SCORES = "mean,product,entropy,energy,max_logit,temperature,knn"
ROWS_PER_PART = 500
MOST_SECONDS, MOST_GIGABYTES = 60, 2


def made_up(labels: np.ndarray, classes: int, widths: dict[str, int], seed: int) -> Prediction:
    generator, images = np.random.default_rng(seed), len(labels)
    logits = 2 * generator.standard_normal((images, classes), dtype=np.float32)
    logits[np.arange(images), labels] += generator.gamma(3, np.log(classes) / 2 + 1, images)
    log_probs = log_softmax(logits, axis=1)
    mu, passes = np.exp(log_probs.max(1)), np.full(images, widths.get("position_probs", 1))
    sigma = generator.random(images, dtype=np.float32) * mu * (1 - mu)
    outputs = {name: generator.random((images, n), dtype=np.float32) for name, n in widths.items()}
    if "features" in outputs:
        outputs["log_partition"] = logits[:, 0] - log_probs[:, 0]
    return Prediction(log_probs.argmax(1), mu, log_probs, mu, sigma, passes, passes, outputs)


def write_store(out: Path) -> None:
    seeds, total = iter(range(10**6)), 0
    for dataset, (classes, positions, types, levels) in SHAPES.items():
        experiment = EXPERIMENTS[dataset][0]
        images, origins, settings = experiment.images, experiment.origins, experiment.settings
        corruptions = ["gaussian_blur", *(f"type_{index}" for index in range(1, types))]
        shifted = [SetName("shift", c, s, origins["shift"]) for c in corruptions for s in levels]
        counts = dict.fromkeys(shifted, images["shift"] // len(shifted))
        counts[CLEAN] = images["clean"]
        counts[SetName("ood", origin=origins["ood"])] = images["ood"]
        total += sum(counts.values())

        vanilla = Inference("vanilla")
        dropout = Inference("mc_dropout", {name: settings[name] for name in ("passes", "rate")})
        masking = Inference("bmc", {name: settings[name] for name in ("mask", "hop")})
        writer = StoreWriter(out, Subject(dataset, experiment.model, "made-up"))
        for series in ([vanilla], [dropout], [masking], [masking, dropout]):
            method = "ensemble" if len(series) == 2 else series[0].method
            alpha = {"alpha": 0.5} if masking in series else {}
            card = with_card({"method": method, "settings": alpha})["card"]
            writer.declare(series, counts, MethodCard(**card), alpha)
        widths = {vanilla: {"features": FEATURES[dataset]}, masking: {"position_probs": positions}}
        for name, count in counts.items():
            is_ood = name.split == "ood"
            ids = [f"{name}/image_{index:08}" for index in range(count)]
            sources = ids if is_ood else [f"image_{index:08}" for index in range(count)]
            labels = np.arange(count) % classes
            listing = Listing(ids, sources, ids, np.full(count, -1) if is_ood else labels)
            writer.update_manifest(name, listing)
            for rows in np.array_split(np.arange(count), -(-count // ROWS_PER_PART)):
                for inference in (vanilla, dropout, masking):
                    outputs = widths.get(inference, {})
                    prediction = made_up(labels[rows], classes, outputs, next(seeds))
                    writer.append(inference, name, [(listing.select(rows), prediction)], {})
    print(f"{total:,} images by four methods")


def measure(what: str, *arguments: str) -> bool:
    command = [sys.executable, "-c", "from bmc.cli.report import main; main()", *arguments]
    silenced = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(sys.executable, command, os.environ, file_actions=silenced), 0
    )
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{what}: {wall:.1f} s wall, {cpu:.1f} s CPU, {gigabytes:.2f} GB peak")
    # Wall time is the higher on a busy machine, and CPU time on an idle one with many cores.
    return status == 0 and min(wall, cpu) < MOST_SECONDS and gigabytes < MOST_GIGABYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the store here, or reuse it")
    kept = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as temporary:
        out = kept or Path(temporary)
        if not (out / "predictions").exists():
            # In a process of its own, since a child's peak memory starts from its parent's.
            writing = multiprocessing.Process(target=write_store, args=(out,))
            writing.start()
            writing.join()
        arguments = (str(out), "--scores", FURTHER_SCORES)
        passed = [measure("full build", *arguments, "--force"), measure("unchanged", *arguments)]
    if not all(passed):
        sys.exit(f"failed, or over {MOST_SECONDS} s or {MOST_GIGABYTES} GB")


if __name__ == "__main__":
    main()
