"""ONNX Runtime on whole variants, for benchmark.py. It needs only onnxruntime and numpy.

    python onnx_peer.py NETWORK.onnx FOLDER THREADS

It reads FOLDER/variants.npy, finds its quickest batch size and prints a line of JSON. Then, for
each line of input, it runs all variants, writes FOLDER/logits.npy and prints another.
"""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime


def main(network: str, folder: str, threads: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
    name, variants = session.get_inputs()[0].name, np.load(Path(folder, "variants.npy"))

    def timed(inputs: np.ndarray, batch: int) -> tuple[float, np.ndarray]:
        start, chunks = time.perf_counter(), np.split(inputs, range(batch, len(inputs), batch))
        logits = [session.run(None, {name: chunk})[0] for chunk in chunks]
        return time.perf_counter() - start, np.concatenate(logits)

    sizes = (1, 4, 16, 64, 256) if variants.shape[2] == 32 else (1, 2, 4, 8, 16)
    trials = [(timed(variants[:size], size)[0] / len(variants[:size]), size) for size in sizes * 3]
    batch = min(trials)[1]
    print(json.dumps({"batch": batch, "version": onnxruntime.__version__}), flush=True)
    for _ in sys.stdin:
        seconds, logits = timed(variants, batch)
        np.save(Path(folder, "logits.npy"), logits)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(json.dumps({"seconds": seconds, "peak_gb": peak}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
