"""The engine's public face: prepare the candidates, check them, and keep the quickest."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, fx, nn

from bmc import runtime
from bmc.engine import choosing, networks
from bmc.engine.belongings import left_as_found
from bmc.engine.capture import CaptureError, capture
from bmc.engine.checking import MismatchError, Normalise, Probe, usual_range
from bmc.engine.choosing import Memo
from bmc.engine.fusion import fuse, result_of
from bmc.engine.grid import Grid, require_count
from bmc.engine.logits import dtype_of, scoring
from bmc.engine.lowering import Stage, lower
from bmc.engine.plain import WholePasses
from bmc.engine.segments import batched
from bmc.engine.sparse import SparsePasses
from bmc.engine.turns import NETWORK_LOCK
from bmc.errors import BmcError

log = logging.getLogger(__name__)

Passes = SparsePasses | WholePasses
PATHS = ("auto", "sparse", "dense", "plain")


def require_path(path: str) -> str:
    if path not in PATHS:
        raise BmcError(f"path must be one of {', '.join(PATHS)}, not {path!r}")
    return path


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
        emulate: Allow a half precision that the device lacks, though it is far slower.
        normalise: From pixels in 0..1 to the model's inputs, for the images of the self-check.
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
        emulate: bool = False,
        normalise: Normalise = usual_range,
    ) -> None:
        require_path(path)
        if batch_size is not None:
            require_count("batch_size", batch_size)
        height, width = (size, size) if isinstance(size, int) else size
        self.grid = Grid((height, width), mask, hop)
        self.channels = channels or _input_channels(model)
        self.device = networks.device_of(model)
        runtime.require_precision(precision, self.device, emulate)
        self.arithmetic = runtime.arithmetic(precision, self.device)
        self._dtype, self._batch_size = runtime.DTYPES[precision], batch_size

        runtime.keep_freed_memory()
        self._passes: Passes
        self.path, self.reason = "plain", "as asked"
        model = scoring(model)
        with NETWORK_LOCK, left_as_found(model), networks.evaluating(model):
            if path != "plain":
                self._choose(model, path, normalise)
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

    def _choose(self, model: nn.Module, asked: str, normalise: Normalise) -> None:
        """Take the best candidate that passes the check, if any does."""
        faults: list[str] = []
        candidates: dict[str, Passes] = {}
        with _noting(faults, "the network's graph"):
            single = networks.in_float32(model)
            # The reference runs in float32, since half precision's rounding would hide a fault. A
            # float64 network stays as it is, since it may need that precision.
            reference = self._plain(model if dtype_of(model) == torch.float64 else single)
            with runtime.autocast(self.device, torch.float32):
                probe = Probe(
                    reference, self.grid, self.channels, normalise, self.arithmetic, self.device
                )
            graph = capture(single, [probe.images])
            candidates = self._candidates(graph, probe, asked, faults)

        memo, reason = None, "as asked"
        if asked == "auto":
            reason = "it takes the least work"
            if len(candidates) > 1 and self.device.type in choosing.TIMED_DEVICES:
                memo = Memo(graph, self.device, self.grid, self.arithmetic, self._batch_size)
        if memo and (earlier := memo.read(candidates)):
            candidates = {earlier: candidates[earlier], **candidates}
            memo, reason = None, "the quickest in an earlier trial"

        costs = self._tried(candidates, probe, faults, timed=bool(memo)) if candidates else {}
        if costs:
            quickest = min(costs, key=costs.__getitem__)
            self.path, self._passes = quickest.split()[-1], candidates[quickest]
            if memo and not faults:
                memo.write(quickest)
                trials = (f"{name} {cost * 1e3:.3g} ms" for name, cost in costs.items())
                reason = f"quickest a variant of {', '.join(trials)}"
        self.reason = "; ".join(faults) or reason
        if faults:
            log.warning("Taking the %s path: %s", self.path, self.reason)

    def _tried(
        self, candidates: dict[str, Passes], probe: Probe, faults: list[str], *, timed: bool
    ) -> dict[str, float]:
        """The cost of each sound candidate; unless `timed`, only the first, at a cost of 0."""
        costs: dict[str, float] = {}
        for name, passes in candidates.items():
            with _noting(faults, f"the {name} path"):
                probe.check(partial(self._run, passes))
                costs[name] = self._cost(passes, probe) if timed else 0
            passes.release()  # so that one candidate at a time holds memory
            torch.cuda.empty_cache()
            if costs and not timed:
                break
        return costs

    def _candidates(
        self, graph: fx.Graph, probe: Probe, asked: str, faults: list[str]
    ) -> dict[str, Passes]:
        fuse(graph, self._dtype, [probe.images])
        candidates: dict[str, Passes] = {}
        if asked != "dense":
            with _noting(faults, "the sparse path"):
                stages = lower(graph, self.grid, tf32=self.arithmetic == "tf32")
                for cut in [len(stages)] if asked == "sparse" else self._cuts(stages):
                    name = "sparse" if cut == len(stages) else "partly sparse"
                    candidates[name] = SparsePasses(
                        stages[:cut], self.grid, self.device, self._dtype
                    )
        if asked != "sparse":
            image = graph.find_nodes(op="placeholder")
            network, batch = batched(image, [result_of(graph)], self.device)
            candidates["dense"] = WholePasses(
                lambda x: network(x)[0], self.grid, batch, in_lanes=True
            )
        return candidates

    def _cuts(self, stages: Sequence[Stage]) -> list[int]:
        if self.device.type in choosing.TIMED_DEVICES:
            return choosing.cuts_to_time(stages)
        return [cut] if (cut := choosing.cheapest_cut(stages)) > 1 else []

    def _cost(self, passes: Passes, probe: Probe) -> float:
        """Seconds a variant, on about one full batch."""
        image, patch = probe.images[:1], probe.patches[:1]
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
def _noting(faults: list[str], subject: str) -> Iterator[None]:
    """A fault, such as a kernel that fails to compile, ends the block and is put into words."""
    try:
        yield
    except BmcError:
        raise
    except CaptureError as error:
        faults.append(f"{subject} cannot be captured ({error})")
    except MismatchError as error:
        faults.append(f"{subject} {error}")
    except Exception as error:
        faults.append(f"{subject} raised {error!r:.200}")


def _input_channels(model: nn.Module) -> int:
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    return 1 if first is not None and first.in_channels == 1 else 3
