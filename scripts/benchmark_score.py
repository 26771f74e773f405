"""Time whole runs of bmc-score beside a plain batched timm script, and take their peak memory.

    python scripts/benchmark_score.py photos/ --counts 1 500
    python scripts/benchmark_score.py photos/ --counts 1000 8000 --only softmax --repeats 1

Each run is a new process with an empty store, timed from its start to its exit. The contenders
take turns, and the table has each one's fastest run. A first round on one photo is not counted:
it downloads the weights and fills the caches. A count beyond the folder's repeats its photos.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

PLAIN_SCRIPT = """
import csv, sys
import timm, torch
from timm.data import ImageDataset, create_transform, resolve_model_data_config

folder, name, device, out = sys.argv[1:]
model = timm.create_model(name, pretrained=True).eval().to(device)
images = ImageDataset(folder, transform=create_transform(**resolve_model_data_config(model)))
workers = 0 if device == "cpu" else 4
rows = []
with torch.inference_mode():
    for batch, _ in torch.utils.data.DataLoader(images, batch_size=BATCH, num_workers=workers):
        confidence, label = model(batch.to(device)).softmax(1).max(1)
        rows += zip(label.tolist(), confidence.tolist())
with open(out, "w", newline="") as file:
    table = [(path, *row) for path, row in zip(images.filenames(), rows)]
    csv.writer(file).writerows([("path", "label", "confidence"), *table])
"""
BMC_SCORE = "from bmc.cli.score import main; main()"
CONTENDERS = ("timm", "softmax", "default")


def command(contender: str, photos: Path, out: Path, options: argparse.Namespace) -> list[str]:
    if contender == "timm":
        script = PLAIN_SCRIPT.replace("BATCH", str(options.batch_size))
        return [sys.executable, "-c", script, str(photos), options.model, options.device, str(out)]
    flags = ["--model", options.model, "--device", options.device, "--out", str(out)]
    score = [] if contender == "default" else ["--score", contender]
    return [sys.executable, "-c", BMC_SCORE, str(photos), *flags, *score]


def measured(contender: str, photos: Path, options: argparse.Namespace) -> tuple[dict, pd.Series]:
    """Its seconds and peak memory, and the label that it gave each photo."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        out, start = Path(folder) / "scores.csv", time.perf_counter()
        process = subprocess.Popen(command(contender, photos, out, options), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status:
            log.seek(0)
            sys.exit(f"{contender} failed:\n{log.read()}")
        labels = pd.read_csv(out).sort_values("path", ignore_index=True)["label"]
    # Linux counts in kilobytes, and gives the largest of the process and its workers.
    peak, busy = usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime
    return {"seconds": seconds, "cpu_seconds": busy, "peak_mb": peak}, labels


def rows_for(count: int, repeats: int, options: argparse.Namespace) -> list[dict]:
    sources = sorted(p for p in options.photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not sources:
        sys.exit(f"There are no JPEG files in {options.photos}.")
    rows, first = [], None
    with tempfile.TemporaryDirectory() as folder:
        for index, source in zip(range(count), itertools.cycle(sources)):
            shutil.copy(source, Path(folder) / f"{index:07}.jpg")
        for _, contender in itertools.product(range(repeats), options.only):
            costs, labels = measured(contender, Path(folder), options)
            first = labels if first is None else first
            # Not all: bmc-score applies a photo's colour profile and orientation.
            same = (labels == first).mean()
            rows.append({"photos": count, "contender": contender, **costs, "same_label": same})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--model", default="resnet50.tv_in1k", help="a timm name")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 500])
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=16, help="of the timm script")
    parser.add_argument("--out", type=Path, help="a CSV for the printed table")
    options = parser.parse_args()

    rows_for(1, 1, options)
    runs = pd.DataFrame(r for n in options.counts for r in rows_for(n, options.repeats, options))
    table = runs.groupby(["photos", "contender"], sort=False).agg(
        {"seconds": "min", "cpu_seconds": "min", "peak_mb": "max", "same_label": "min"}
    )
    for base in (name for name in CONTENDERS[:2] if name in options.only):
        seconds = table["seconds"]
        table[f"times_{base}"] = seconds.div(seconds.xs(base, level="contender"), level="photos")
    print(f"{options.model} on {options.device}\n{table.round(2).to_string()}")
    if options.out:
        table.round(3).to_csv(options.out)


if __name__ == "__main__":
    main()
