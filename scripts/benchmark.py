"""Time the engine against the plain loop and its peers, interleaved in one run.

    python scripts/benchmark.py resnet50.tv_in1k --photos DIR --precisions fp32 bf16
    python scripts/benchmark.py vgg16.tv_in1k resnet20=FILE vit_small_patch16_224=random \\
        --photos DIR --skip captum dense --positions 48 --onnx-python ENVIRONMENT/bin/python

Times are for the full grid: mask 20 and hop 10, or mask 3 and hop 1 at 32 px. The peers are Captum,
torch.compile (`dense`) and, on a CPU, ONNX Runtime on whole variants. That has no build for Python
3.15, so it runs in an environment of its own, with onnxruntime and numpy; the exported networks
are kept in bmc's cache folder. Needs the `benchmark` extra, and a C++ compiler for torch.compile.
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from importlib import resources
from pathlib import Path

import contenders
import numpy as np
import pandas as pd
import torch

from bmc import runtime

KINDS = ("plain", "captum", "dense", "onnxruntime", "bmc")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "networks",
        nargs="+",
        help="a name that bmc.load_classifier takes, NAME=FILE or NAME=random",
    )
    parser.add_argument("--weights", help="a local checkpoint")
    parser.add_argument(
        "--untrained", action="store_true", help="random weights; timm names or resnet20"
    )
    parser.add_argument(
        "--photos",
        type=Path,
        default=resources.files("sklearn.datasets.images"),
        help="a folder of images; by default the two photographs that come with scikit-learn",
    )
    parser.add_argument("--images", type=int, default=1, help="per round; give a GPU 8 or more")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precisions", nargs="+", default=["fp32"])
    parser.add_argument("--skip", nargs="+", default=[], choices=["captum", "dense"])
    parser.add_argument(
        "--positions",
        type=int,
        help="time the plain loop and the peers on only this many, and scale up",
    )
    parser.add_argument("--onnx-python", help="a Python that has onnxruntime")
    parser.add_argument("--out", type=Path, help="a CSV file to add the rows to")
    options = parser.parse_args()
    if options.onnx_python and options.device != "cpu":
        parser.error("--onnx-python needs --device cpu")
    if options.positions is not None and options.positions < 1:
        parser.error("--positions must be 1 or more")
    return options


def measure(setup: contenders.Setup, options: argparse.Namespace) -> pd.DataFrame:
    entries = [
        (kind, precision)
        for kind in KINDS
        for precision in (options.precisions if kind in ("dense", "bmc") else ["fp32"])
        if kind not in options.skip and (kind != "onnxruntime" or options.onnx_python)
    ]
    plain, tools = entries[0], ("tools", "")  # the last takes the side measurements
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {
            entry: stack.enter_context(
                ProcessPoolExecutor(1, spawn, contenders.create, (setup, entry[0]))
            )
            for entry in (*entries, tools)
        }

        def ask(entry: tuple[str, str], *call: object) -> Future:
            return workers[entry].submit(contenders.call, *call)

        for started in [worker.submit(int) for worker in workers.values()]:
            started.result()
        batch = ask(tools, "best_batch").result()
        # Compiling takes minutes, so those contenders prepare together, and the others alone.
        compiling = {e: ask(e, "prepare", *e, batch) for e in entries if e[0] == "dense"}
        facts = {entry: future.result() for entry, future in compiling.items()}
        facts |= {e: ask(e, "prepare", *e, batch).result() for e in entries if e not in facts}
        for entry in entries:
            if entry[0] == "bmc":  # its first call builds the tables
                facts[entry]["first_call_s"] = (
                    ask(entry, "seconds_an_image").result() * setup.images
                )
            if options.device != "cpu":  # cuDNN searches, and CUDA graphs are recorded
                ask(entry, "seconds_an_image").result()

        times: dict[tuple[str, str], list[float]] = {entry: [] for entry in entries}
        for _ in range(options.rounds):
            for entry in entries:
                times[entry].append(ask(entry, "seconds_an_image").result())

        outcomes = {entry: ask(entry, "outcome").result() for entry in entries}
        reference = ask(plain, "reference").result()
        rows = []
        for entry in entries:
            (logits, memory), seconds = outcomes[entry], statistics.median(times[entry])
            row = {"contender": entry[0], "precision": entry[1], "seconds": seconds}
            row["spread"] = np.ptp(times[entry]) / seconds
            row["speedup"] = statistics.median(times[plain]) / seconds
            row["peak_gb"] = memory
            if logits is not None:
                row["error"] = np.abs(logits - reference).max() / np.abs(reference).max()
            rows.append(row | facts[entry])
    return pd.DataFrame(rows)


def add_rows(table: pd.DataFrame, path: Path) -> None:
    earlier = [pd.read_csv(path)] if path.exists() else []
    pd.concat([*earlier, table]).to_csv(path, index=False, float_format="%.4g")


def setup_of(network: str, options: argparse.Namespace) -> contenders.Setup:
    name, _, weights = network.partition("=")
    given = {**vars(options), "network": name, "weights": weights or options.weights}
    given["untrained"] |= weights == "random"
    return contenders.Setup(*(given[field] for field in contenders.Setup.__match_args__))


def main() -> None:
    options = parse()
    for setup in [setup_of(network, options) for network in options.networks]:
        table = measure(setup, options)
        text = table.to_string(index=False, float_format="%.3g", na_rep="")
        print(setup.network, text, sep="\n", flush=True)
        if options.out:
            table.insert(0, "network", setup.network)
            table["weights"] = "random" if setup.untrained else "trained"
            table["device"] = runtime.device_name(torch.device(options.device))
            table[["torch", "images", "rounds"]] = torch.__version__, setup.images, options.rounds
            add_rows(table, options.out)


if __name__ == "__main__":
    main()
