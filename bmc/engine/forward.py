"""The engine's public face: prepare the candidates, check them, and keep the quickest."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from bmc import runtime
from bmc.engine import networks
from bmc.engine.belongings import left_as_found
from bmc.engine.capture import CaptureError, capture
from bmc.engine.fusion import extract, fuse, largest_activation, result_of
from bmc.engine.grid import Grid, require_count
from bmc.engine.logits import dtype_of, scoring
from bmc.engine.lowering import Stage, lower
from bmc.engine.plain import WholePasses
from bmc.engine.sparse import SparsePasses
from bmc.engine.turns import NETWORK_LOCK
from bmc.errors import BmcError

log = logging.getLogger(__name__)

Passes = SparsePasses | WholePasses
PATHS = ("auto", "sparse", "dense", "plain")
SATURATED = 0.85  # from this share of reached pixels on, whole maps may be quicker


class MismatchError(Exception):
    """A fast path disagrees with the network."""


class MaskedForward:
    """Outputs of `model` for every masked variant of an image. A snapshot of its weights.

    Prepared once per network and geometry, on the model's device. `path` then names what runs:
    "sparse" recomputes only the pixels that a mask reaches, "dense" runs the fused graph on whole
    variants, and "plain" runs the model as it is. `reason` says why. Threads may share one; their
    calls take turns.

    Args:
        model: A network from [N,C,H,W] to [N, outputs].
        size: The side, or the height and width, of its input.
        mask: The side of the square patch, in pixels.
        hop: The distance between neighbouring positions, in pixels.
        precision: `fp32`, `fp16` or `bf16`.
        channels: Of the input. By default 3, or 1 if the first convolution takes one.
        batch_size: The most variants that run at once. By default, chosen for the device.
        path: One of the three, or "auto" for the quickest. Whatever is asked for, a network that
            cannot be captured, or whose fast result differs from its own, takes the plain path.
    """

    def __init__(
        self,
        model: nn.Module,
        size: int | Sequence[int],
        mask: int,
        hop: int,
        precision: str = "fp32",
        *,
        channels: int | None = None,
        batch_size: int | None = None,
        path: str = "auto",
    ) -> None:
        if path not in PATHS:
            raise BmcError(f"path must be one of {', '.join(PATHS)}, not {path!r}")
        if batch_size is not None:
            require_count("batch_size", batch_size)
        height, width = (size, size) if isinstance(size, int) else size
        self.grid = Grid((height, width), mask, hop)
        self.channels = channels or _input_channels(model)
        self.device = networks.device_of(model)
        self.arithmetic = runtime.arithmetic(precision, self.device)
        self._dtype, self._batch_size = runtime.DTYPES[precision], batch_size

        runtime.keep_freed_memory()
        self.path, self.reason = "plain", "as asked"
        model = scoring(model)
        with NETWORK_LOCK, left_as_found(model), networks.evaluating(model):
            if path != "plain":
                try:
                    self.path, self._passes, self.reason = self._fast_path(model, path)
                except (CaptureError, MismatchError) as error:
                    trouble = "cannot be captured" if isinstance(error, CaptureError) else "differs"
                    self.reason = f"the network's graph {trouble} ({error})"
                    log.warning("Taking the plain path: %s", self.reason)
            if self.path == "plain":
                self._passes = self._plain(networks.copied(model))

    def __call__(
        self, images: Tensor, patches: Tensor, positions: Sequence[int] | None = None
    ) -> Tensor:
        """[N, positions, outputs], as float32 on the model's device.

        Args:
            images: [N,C,H,W] floats, in the model's input space.
            patches: [N,C,mask,mask], in the same space: what covers each image. Or [N,C,H,W]:
                a second image, of which each mask shows the part that lies under it.
            positions: Row-major numbers on `grid`; all of them by default.
        """
        positions = range(len(self.grid)) if positions is None else list(map(int, positions))
        self._check_call(images, patches, positions)
        inputs = [
            x.to(self.device, torch.float32, non_blocking=x.is_cpu) for x in (images, patches)
        ]
        with NETWORK_LOCK:
            return self._run(self._passes, inputs[0], inputs[1], positions)

    def _check_call(self, images: Tensor, patches: Tensor, positions: Sequence[int]) -> None:
        is_whole = patches.shape[2:] == self.grid.size
        patch = self.grid.size if is_whole else (self.grid.mask,) * 2
        sides = {"images": self.grid.size, "patches": patch}
        for (name, side), tensor in zip(sides.items(), (images, patches), strict=True):
            expected = [max(1, len(images)), self.channels, *side]
            if list(tensor.shape) != expected or not tensor.is_floating_point():
                found = f"{tensor.dtype} {list(tensor.shape)}"
                raise BmcError(f"{name} must be floating point of shape {expected}, not {found}")
        if not positions or min(positions) < 0 or max(positions) >= len(self.grid):
            raise BmcError(f"positions must be one or more of 0 to {len(self.grid) - 1}")

    def _run(
        self, passes: Passes, images: Tensor, patches: Tensor, positions: Sequence[int]
    ) -> Tensor:
        def attempt(batch: int) -> Tensor:
            passes.batch = batch
            return passes(images, patches, positions)

        batch = min(passes.batch, self._batch_size or passes.batch)
        # Buffers made in inference mode could not be written outside it, and these outlive the
        # call.
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.cuda.device_of(images),  # Triton, DLPack and graphs use the current GPU
            runtime.autocast(self.device, self._dtype),
        ):
            return runtime.halving_on_oom(attempt, batch)[0]

    def _plain(self, model: nn.Module) -> WholePasses:
        batch = runtime.guessed_batch(self.device, self.grid.size)
        return WholePasses(model, self.grid, min(batch, self._batch_size or batch))

    def _fast_path(self, model: nn.Module, asked: str) -> tuple[str, Passes, str]:
        generator = torch.Generator().manual_seed(0)
        image, patch = (
            torch.randn(1, self.channels, *side, generator=generator).to(self.device)
            for side in (self.grid.size, (self.grid.mask,) * 2)
        )
        with _giving_up("building the fast paths"):
            single = networks.in_float32(model)
            # The reference runs in float32, since half precision's rounding would hide a fault. A
            # float64 network stays as it is, since it may need that precision.
            reference = model if dtype_of(model) == torch.float64 else single
            with runtime.autocast(self.device, torch.float32):
                expected = self._plain(reference)(image, patch, self.grid.landmarks)
            candidates = self._candidates(single, image, asked)
        for name, passes in candidates:
            with _giving_up(f"the {name} path"):
                # On a GPU, the second run is the first to use the recorded CUDA graph.
                for _ in range(2 if image.is_cuda else 1):
                    found = self._run(passes, image, patch, self.grid.landmarks)
            difference = networks.relative_error(found, expected)
            if not difference <= networks.ALLOWED_ERROR[self.arithmetic]:
                raise MismatchError(f"the {name} path is off by {difference:.1e} of the top logit")
        if len(candidates) == 1:
            return *candidates[0], "as asked" if asked != "auto" else "a mask reaches everything"

        # The dense path is timed first, so that its large temporaries are freed before the others
        # fill their buffers.
        with _giving_up("a full batch"):
            costs = [self._cost(passes, image, patch) for _, passes in candidates[::-1]][::-1]
        name, passes = candidates[costs.index(min(costs))]
        trials = (
            f"{n} {cost * 1e3:.3g} ms" for (n, _), cost in zip(candidates, costs, strict=True)
        )
        return name, passes, f"quickest a variant of {', '.join(trials)}"

    def _candidates(self, model: nn.Module, image: Tensor, asked: str) -> list[tuple[str, Passes]]:
        graph = capture(model, [image.repeat(2, 1, 1, 1)])
        fuse(graph, self._dtype)
        candidates: list[tuple[str, Passes]] = []
        if asked != "dense":
            stages = lower(graph, self.grid, tf32=self.arithmetic == "tf32")
            cuts = [len(stages)] if asked == "sparse" else _cuts(stages)
            for cut in cuts:
                passes = SparsePasses(stages[:cut], self.grid, self.device, self._dtype)
                candidates.append(("sparse", passes))
        if asked != "sparse":
            network = extract(graph.find_nodes(op="placeholder"), [result_of(graph)])
            batch = runtime.dense_batch(self.device, largest_activation(list(graph.nodes)))
            candidates.append(("dense", WholePasses(lambda x: network(x)[0], self.grid, batch)))
        return candidates

    def _cost(self, passes: Passes, image: Tensor, patch: Tensor) -> float:
        """Seconds a variant, on about one full batch."""
        positions = self.grid.spread_order[: passes.batch]
        count = passes.batch // len(positions)
        inputs = image.expand(count, -1, -1, -1), patch.expand(count, -1, -1, -1)
        times: list[float] = []
        cold = 2 if image.is_cuda else 1  # one run warms up, and on a GPU the next records a graph
        while len(times) <= cold or (len(times) < 5 and sum(times[cold:]) < 0.1):
            times.append(
                runtime.seconds(lambda: self._run(passes, *inputs, positions), self.device)
            )
        return min(times) / (count * len(positions))


@contextmanager
def _giving_up(work: str) -> Iterator[None]:
    """A fault of the engine's own, such as a kernel that fails to compile, means the plain path."""
    try:
        yield
    except (BmcError, CaptureError):
        raise
    except Exception as error:
        raise MismatchError(f"{work} raised {error!r:.200}") from error


def _cuts(stages: Sequence[Stage]) -> list[int]:
    """How many stages to run on reached pixels: all, or those before the maps are saturated."""
    saturated = (i for i, stage in enumerate(stages) if stage.region.share >= SATURATED)
    return sorted({len(stages), next(saturated, len(stages))} - {0, 1}, reverse=True)


def _input_channels(model: nn.Module) -> int:
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    return 1 if first is not None and first.in_channels == 1 else 3
