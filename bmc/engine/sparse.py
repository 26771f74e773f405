"""The fast path: run the clean images once, then recompute only what each mask reaches."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from bmc.engine.buffers import Buffers
from bmc.engine.cuda_graphs import Recorder, Replayed
from bmc.engine.fusion import needed, result_of
from bmc.engine.grid import Grid, shown
from bmc.engine.lanes import lane_count, side_by_side
from bmc.engine.layers import as_rows
from bmc.engine.lowering import Stage
from bmc.engine.operations import Source, Step
from bmc.engine.regions import Layout, Pixels
from bmc.engine.segments import batched
from bmc.runtime import power_of_two_below, working_memory

Program = Callable[[Tensor, Tensor], Tensor]
Block = Callable[[Tensor], Tensor]

# Index tables are cached for this many variants. Beyond that they are rebuilt on every call, which
# takes about a tenth longer.
KEPT_VARIANTS = {"cpu": 4096, "cuda": 32_768}
MOST_VARIANTS = {"cpu": 256, "cuda": 8192}


class SparsePasses:
    """Runs `stages` on reached pixels, and the rest of their graph on whole maps."""

    def __init__(
        self, stages: Sequence[Stage], grid: Grid, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.stages, self.grid, self.device, self.dtype = stages, grid, device, dtype
        by_node = {stage.node: stage for stage in stages}
        result = result_of(stages[0].node.graph)
        rest = needed([result], by_node.__contains__)
        self.frontier = [by_node[node] for node in rest if node in by_node]
        frontier = [stage.node for stage in self.frontier]
        self.rest, self.rest_batch = batched(frontier, [result], device)
        self.aligned = {
            stage: [
                source.region.same_as(stage.region) and not (index == 0 and stage.operation.taps)
                for index, source in enumerate(stage.sources)
            ]
            for stage in stages
            if stage.operation
        }
        self.buffers = Buffers(stages, self.frontier)
        fitting = working_memory(device) // (self.buffers.values_per_variant * dtype.itemsize + 1)
        self.batch = min(max(16, fitting), MOST_VARIANTS.get(device.type, 128))
        """Variants per block."""
        self._patch_size = torch.Size()
        self.release()

    def __call__(self, images: Tensor, patches: Tensor, positions: Sequence[int]) -> Tensor:
        """Images and patches → [N, positions, outputs]."""
        if self._allocated != self.batch or self.lanes != lane_count(self.device):
            self._allocate()
        if self._patch_size != patches.shape[2:]:  # a recording holds for one shape
            self._patch_size = patches.shape[2:]
            self.programs.clear()
        positions = tuple(positions)
        fitting = min(self.lanes * self.batch // len(positions), self.most_images)
        outputs, done = [], 0
        while done < len(images):
            count = power_of_two_below(min(fitting, len(images) - done))
            group = slice(done, done + count)
            outputs.append(self._program(count, positions)(images[group], patches[group]))
            done += count
        return torch.cat(outputs)

    def release(self) -> None:
        """Free the buffers, tables and recordings. The next call makes them again."""
        self._allocated = 0
        self.places: dict[Stage, tuple[Tensor, int, list[int]]] = {}
        self.programs: dict[tuple[int, tuple[int, ...]], Program] = {}
        # Empty, or the number of images whose clean maps the buffers now hold.
        self.held: set[int] = set()
        self.recorder: Recorder | None = None

    def _allocate(self) -> None:
        self.release()
        self.lanes = lane_count(self.device)
        self.recorder = Recorder(self.device) if self.device.type == "cuda" else None
        # The unmasked images' maps may take at most half as much memory as the masked variants' do.
        room = self.batch * self.buffers.values_per_variant // self.buffers.values_per_image // 2
        self.most_images = max(1, min(room, self.batch // 8))
        self.places = self.buffers.allocate(
            self.most_images, self.batch, self.lanes, self.device, self.dtype
        )
        self._allocated = self.batch

    def _program(self, count: int, positions: tuple[int, ...]) -> Program:
        if (count, positions) in self.programs:
            return self.programs[count, positions]
        room = KEPT_VARIANTS.get(self.device.type, 0) - count * len(positions)
        clean = self._layouts(torch.arange(count), None)
        clean_steps, pixels = self._steps(clean), clean[self.stages[0]].rows
        variants = torch.cartesian_prod(torch.arange(count), torch.tensor(positions))
        shares = variants.tensor_split(min(self.lanes, len(variants)))
        # A lane builds its own blocks, whose chunks must suit its share of the threads.
        blocks: Sequence[Iterable[Block]] = list(itertools.starmap(self._blocks, enumerate(shares)))
        if room >= 0:
            blocks = side_by_side([[partial(list, lane)] for lane in blocks])
        # What is kept must not refer to `self`. In a cycle, the buffers and graphs of a rejected
        # candidate would wait for the garbage collector, which may run in a recording or a fork.
        held = self.held

        def program(images: Tensor, patches: Tensor) -> Tensor:
            rows = as_rows(images).to(pixels.dtype)
            # A call with the same images as the last one reuses their clean maps. Only on a CPU,
            # since comparing the images would make the host wait for a GPU.
            if not (count in held and rows.is_cpu and torch.equal(rows, pixels)):
                held.clear()
                pixels.copy_(rows)
                for step in clean_steps:
                    step()
                held.add(count)
            jobs = [(partial(block, patches) for block in lane) for lane in blocks]
            return torch.cat(side_by_side(jobs)).unflatten(0, (count, len(positions)))

        if room < 0:
            return program  # too large to cache: its blocks are generators, which one call uses up
        while sum(images * len(spots) for images, spots in self.programs) > room:
            del self.programs[next(iter(self.programs))]
        recorder = self.recorder
        self.programs[count, positions] = Replayed(program, recorder) if recorder else program
        return self.programs[count, positions]

    def _blocks(self, lane: int, variants: Tensor) -> Iterator[Block]:
        """`variants` is [V, 2]: the image and the position of each."""
        for block in variants.tensor_split(math.ceil(len(variants) / self.batch)):
            yield self._block(lane, *block.unbind(1))

    def _block(self, lane: int, image: Tensor, position: Tensor) -> Block:
        layouts = self._layouts(image, position, lane)
        steps = self._steps(layouts)
        masked, image = layouts[self.stages[0]].rows, layouts[self.stages[0]].image
        whole = [(layouts[stage].buffer, _whole_maps(layouts[stage])) for stage in self.frontier]
        ys, xs = (axis.to(self.device) for axis in self.grid.covered(position))
        rest, rest_batch = self.rest, self.rest_batch

        def block(patches: Tensor) -> Tensor:
            masked.copy_(shown(patches, image, ys, xs).flatten(0, 2))
            for step in steps:
                step()
            outputs = []
            for start in range(0, len(image), rest_batch):
                chunk = slice(start, start + rest_batch)
                maps = [_gathered(buffer, table[chunk]) for buffer, table in whole]
                outputs.append(rest(*maps)[0].float())
            return torch.cat(outputs)

        return block

    def _layouts(
        self, image: Tensor, position: Tensor | None, lane: int = 0
    ) -> dict[Stage, Layout]:
        """Without positions, the clean images: variants in which every pixel is reached."""
        layouts, image = {}, image.to(self.device)
        for stage in self.stages:
            buffer, clean_start, starts = self.places[stage]
            ys, xs, start = stage.region.ys, stage.region.xs, starts[lane]
            if position is None:
                ys, xs = (axis.new_ones(len(image), axis.shape[1]) for axis in (ys, xs))
                start = clean_start
            else:
                ys, xs = ys[position // len(xs)], xs[position % len(xs)]
            ys, xs = ys.to(self.device), xs.to(self.device)
            layouts[stage] = Layout(buffer, clean_start, start, image, ys, xs)
        return layouts

    def _steps(self, layouts: dict[Stage, Layout]) -> list[Step]:
        steps = []
        for stage in self.stages:
            if stage.operation and len(layouts[stage].rows):
                inputs = (layouts[source] for source in stage.sources)
                sources = [Source(*pair) for pair in zip(inputs, self.aligned[stage], strict=True)]
                steps += stage.operation.bind(sources, layouts[stage])
        return steps


def _whole_maps(layout: Layout) -> Tensor:
    """[variants, H, W] the row of every pixel, reached or not."""
    count, device = len(layout.image), layout.image.device
    ys, xs = (torch.arange(axis.shape[1], device=device) for axis in (layout.ys, layout.xs))
    variant = torch.arange(count, device=device)
    return layout.table(Pixels(variant, ys.expand(count, -1), xs.expand(count, -1)))


def _gathered(buffer: Tensor, table: Tensor) -> Tensor:
    return buffer.index_select(0, table.flatten()).unflatten(0, table.shape).permute(0, 3, 1, 2)
