"""Time the engine against the plain loop, Captum and torch.compile, interleaved in one run.

    python scripts/benchmark.py resnet50.tv_in1k --photos DIR --precisions fp32 bf16

Every contender runs the full grid: mask 20 and hop 10, or mask 3 and hop 1 at 32 px.
Needs the `benchmark` extra, and a C++ compiler for torch.compile.
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import contenders
import numpy as np
import pandas as pd
import torch

KINDS = ("plain", "captum", "dense", "bmc")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("network", help="any name that bmc.load_classifier takes")
    parser.add_argument("--weights", help="a local checkpoint")
    parser.add_argument("--untrained", action="store_true", help="random weights; timm names only")
    parser.add_argument("--photos", type=Path, required=True, help="a folder of images")
    parser.add_argument("--images", type=int, default=1, help="per round; give a GPU 8 or more")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precisions", nargs="+", default=["fp32"])
    parser.add_argument("--skip", nargs="+", default=[], choices=["captum", "dense"])
    parser.add_argument("--out", type=Path, help="a CSV file to add the rows to")
    return parser.parse_args()


def measure(options: argparse.Namespace) -> pd.DataFrame:
    setup = contenders.Setup(
        **{name: vars(options)[name] for name in contenders.Setup.__match_args__}
    )
    entries = [
        (kind, precision)
        for kind in KINDS
        for precision in (options.precisions if kind in ("dense", "bmc") else ["fp32"])
        if kind not in options.skip
    ]
    plain, tools = entries[0], ("tools", "")  # the last takes the side measurements
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {
            entry: stack.enter_context(ProcessPoolExecutor(1, spawn, contenders.create, (setup,)))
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
            if entry[0] == "bmc":
                peak = ask(tools, "peak_flops", entry[1]).result()
                row["peak_tflops"] = peak / 1e12
                row["share_of_peak"] = ask(entry, "engine_flops").result() / seconds / peak
            rows.append(row | facts[entry])
    return pd.DataFrame(rows)


def add_rows(table: pd.DataFrame, path: Path) -> None:
    earlier = [pd.read_csv(path)] if path.exists() else []
    pd.concat([*earlier, table]).to_csv(path, index=False, float_format="%.4g")


def main() -> None:
    options = parse()
    table = measure(options)
    print(options.network, table.to_string(index=False, float_format="%.3g", na_rep=""), sep="\n")
    if options.out:
        table.insert(0, "network", options.network)
        table["weights"] = "random" if options.untrained else "trained"
        on_cpu = options.device == "cpu"
        table["device"] = (
            f"{torch.get_num_threads()} CPU threads" if on_cpu else torch.cuda.get_device_name()
        )
        table[["torch", "images", "rounds"]] = torch.__version__, options.images, options.rounds
        add_rows(table, options.out)


if __name__ == "__main__":
    main()
