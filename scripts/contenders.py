"""The ways of running every masked variant that `benchmark.py` compares."""

import json
import math
import os
import resource
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import bmc
from bmc import runtime
from bmc.data.file_sets import image_files
from bmc.engine.grid import Grid
from bmc.engine.plain import WholePasses
from bmc.files import cache_folder, written_atomically
from bmc.methods.fills import noise_patch
from bmc.models.resnet20 import ResNet20


@dataclass(frozen=True)
class Setup:
    network: str
    weights: str | None
    untrained: bool
    photos: Path
    images: int
    device: str
    positions: int | None
    onnx_python: str | None


class Contender:
    """Lives in a worker process, so that its peak memory is its own."""

    def __init__(self, setup: Setup) -> None:
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        runtime.keep_freed_memory()  # the engine does so, and it helps the others as much
        self.device = torch.device(setup.device)
        classifier = _untrained(setup.network) if setup.untrained else None
        classifier = classifier or bmc.load_classifier(setup.network, weights=setup.weights)
        self.network, preprocessing = classifier.network.to(self.device), classifier.preprocessing
        self.grid = Grid(preprocessing.size, *((3, 1) if preprocessing.size[0] == 32 else (20, 10)))
        self.setup, self.classifier = setup, classifier
        # For the contenders whose cost a variant is the same everywhere. A 32 px grid is quick.
        wanted = None if preprocessing.size[0] == 32 else setup.positions
        self.sample = sorted(self.grid.spread_order[:wanted])
        self.positions = range(len(self.grid))
        files, count = image_files([setup.photos]), setup.images
        pixels = [
            torch.tensor(files.pixels(i % len(files), preprocessing.fit)) for i in range(count)
        ]
        noise = [torch.tensor(noise_patch(0, str(i), 3, self.grid.mask)) for i in range(count)]
        self.images, self.patches = (
            preprocessing.normalise(values).contiguous().to(self.device)
            for values in (torch.stack(pixels).permute(0, 3, 1, 2), torch.stack(noise))
        )

    def prepare(self, kind: str, precision: str, batch: int) -> dict:
        start = time.perf_counter()
        facts = getattr(self, f"_{kind}")(precision, batch)
        if self.device.type == "cuda":
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        return {
            "preparation_s": time.perf_counter() - start,
            "positions": len(self.positions),
            **facts,
        }

    def seconds_an_image(self) -> float:
        """On the full grid, scaled up from the positions that this contender runs."""
        return self._seconds() / len(self.images) * len(self.grid) / len(self.positions)

    def _seconds(self) -> float:
        def work() -> None:
            self.logits = self.run()

        if hasattr(self, "forward"):  # or the engine would reuse the last round's clean pass
            self.forward(-self.images[:1], self.patches[:1], [0])
        return runtime.seconds(work, self.device)

    def outcome(self) -> tuple[object, float]:
        """The sample's last logits, and the peak memory in GB: the GPU's, or the process's."""
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        peak = torch.cuda.max_memory_reserved() if self.device.type == "cuda" else resident
        if self.logits is None:
            return None, peak / 1e9
        columns = [self.positions.index(position) for position in self.sample]
        return self.logits[:, columns].cpu().numpy(), peak / 1e9

    def reference(self) -> object:
        """On a GPU, the plain loop once more without TF32; on a CPU it is exact as it is."""
        if self.device.type == "cuda":
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                return self.run().cpu().numpy()
        return self.logits.numpy()

    def best_batch(self) -> int:
        """The plain loop's quickest batch size, among powers of two."""
        on_gpu, small = self.device.type == "cuda", self.grid.size[0] == 32
        sizes = {
            (False, False): (1, 2, 4, 8, 16),
            (False, True): (16, 32, 64, 128, 256, 512),
            (True, False): (64, 128, 256, 512),
            (True, True): (512, 1024, 2048, 4096, 8192),
        }[on_gpu, small]
        costs = dict.fromkeys(sizes, float("inf"))
        for size in sizes * 3:  # in turns, so that a slow spell cannot hide the best size
            inputs = self.images[:1].repeat(size, 1, 1, 1)
            seconds = runtime.seconds(lambda x=inputs: self.network(x), self.device)
            costs[size] = min(costs[size], seconds / size)
        return min(costs, key=costs.get)

    def _plain(self, precision: str, batch: int) -> dict:
        passes = WholePasses(self.network, self.grid, batch)
        self.positions = self.sample
        self.run = lambda: passes(self.images, self.patches, self.positions)
        self._warm_up(passes)
        return {"batch": batch}

    def _captum(self, precision: str, batch: int) -> dict:
        """As many windows. It fills them with a constant and returns no logits."""
        from captum.attr import Occlusion

        mask, hop = self.grid.mask, self.grid.hop
        if len(self.sample) < len(self.grid):
            # A larger window costs the same, and fits less often.
            across = math.isqrt(len(self.sample))
            mask, self.positions = self.grid.size[0] - hop * (across - 1), range(across**2)
        window, strides = (3, mask, mask), (3, hop, hop)

        def run() -> None:
            for images in self.images.split(together):
                Occlusion(self.network).attribute(
                    images, window, strides, target=0, perturbations_per_eval=batch // len(images)
                )

        # It builds each window's mask on its own, so on a GPU it does best on many images at once.
        together = min(batch, len(self.images))
        self.run = run
        return {"batch": batch}

    def _dense(self, precision: str, batch: int) -> dict:
        """Inductor's freezing folds BatchNorm and packs the weights."""
        dtype = runtime.DTYPES[precision]
        layout = {"dtype": dtype, "memory_format": torch.channels_last}
        compiled = torch.compile(
            self.network.to(**layout), dynamic=False, options={"freezing": True}
        )
        # One shape, so one compilation: a batch that divides the variants.
        self.positions = self.sample
        variants = len(self.images) * len(self.sample)
        divisors = [size for size in range(1, variants + 1) if variants % size == 0]
        batch = min(divisors, key=lambda size: abs(size - 2 * max(batch, 8)))
        passes = WholePasses(lambda x: compiled(x.to(**layout)), self.grid, batch)
        images, patches = self.images.to(**layout), self.patches.to(dtype)
        self.run = lambda: passes(images, patches, self.sample)
        self._warm_up(passes, images, patches)
        return {"batch": batch}

    def _warm_up(self, passes: WholePasses, *inputs: torch.Tensor) -> None:
        images, patches = inputs or (self.images, self.patches)
        passes(images[:1], patches[:1], [0] * passes.batch)

    def _bmc(self, precision: str, batch: int) -> dict:
        torch.backends.cudnn.benchmark = False  # as users have it
        os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp()  # so that compiling is counted
        grid = self.grid
        self.forward = bmc.MaskedForward(self.network, grid.size, grid.mask, grid.hop, precision)
        self.run = lambda: self.forward(self.images, self.patches)
        return {"path": self.forward.path}


class OnnxRuntime(Contender):
    """Stands in for onnx_peer.py. Its variants are made beforehand, which the others pay for."""

    def _onnxruntime(self, precision: str, batch: int) -> dict:
        self.positions, self.folder = self.sample, tempfile.TemporaryDirectory()
        variants = WholePasses(torch.clone, self.grid, batch)(
            self.images, self.patches, self.sample
        )
        np.save(Path(self.folder.name, "variants.npy"), variants.flatten(0, 1).numpy())
        program = [self.setup.onnx_python, Path(__file__).with_name("onnx_peer.py")]
        self.peer = subprocess.Popen(
            [*program, self._exported(), self.folder.name, str(torch.get_num_threads())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return {**self._answer(), "preparation_s": None}  # most of it is the search for a batch

    def _exported(self) -> Path:
        """Kept for the next run, since exporting takes longer than measuring."""
        name = f"{type(self.network).__name__}-{self.classifier.weights_hash}"
        path = cache_folder() / "onnx" / f"{name}-{self.grid.size[0]}-{torch.__version__}.onnx"
        if not path.exists():
            examples = (self.images[:1].repeat(2, 1, 1, 1),)
            shapes = [{0: torch.export.Dim.DYNAMIC}]
            program = torch.onnx.export(
                self.network, examples, dynamic_shapes=shapes, verbose=False
            )
            with written_atomically(path) as draft:
                draft.write_bytes(program.model_proto.SerializeToString())
        return path

    def _answer(self) -> dict:
        if not (line := self.peer.stdout.readline()):
            raise RuntimeError(f"onnx_peer.py failed under {self.setup.onnx_python}; see above")
        return json.loads(line)

    def _seconds(self) -> float:
        print(file=self.peer.stdin, flush=True)
        self.latest = self._answer()
        return self.latest["seconds"]

    def outcome(self) -> tuple[object, float]:
        logits = np.load(Path(self.folder.name, "logits.npy"))
        self.peer.communicate()
        self.folder.cleanup()
        return logits.reshape(len(self.images), len(self.sample), -1), self.latest["peak_gb"]


def _untrained(name: str) -> bmc.Classifier:
    import timm

    torch.manual_seed(0)
    side = 32 if name == "resnet20" else 224
    network = (ResNet20() if side == 32 else timm.create_model(name.partition(".")[0])).eval()
    for layer in network.modules():  # so that activations neither fade nor start as zeros
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.fill_(0.7)
    return bmc.Classifier(network, bmc.Preprocessing((side, side), (0.45,) * 3, (0.225,) * 3))


contender: Contender


def create(setup: Setup, kind: str) -> None:
    global contender
    contender = (OnnxRuntime if kind == "onnxruntime" else Contender)(setup)


def call(method: str, *arguments: object) -> object:
    return getattr(contender, method)(*arguments)
