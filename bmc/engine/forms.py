"""Which form of a convolution takes a CPU the least work: oneDNN's, or one with a Numba kernel."""

import math
from typing import Any

from torch import fx

from bmc.engine.capture import shape
from bmc.engine.compiled import CompiledConvolution, OnWholeMaps
from bmc.engine.layers import Convolution, on_onednn, pair
from bmc.engine.operations import Taps
from bmc.engine.regions import Region, window_taps
from bmc.engine.winograd import WinogradConvolution
from bmc.engine.zero_skipping import ZeroSkippingConvolution

FORMS = (WinogradConvolution, ZeroSkippingConvolution)
# What a CPU spends on a value that oneDNN reads or writes, and on one that is gathered for it
# first, in the time of one multiplication. Like each form's `work`, read off profiles of ResNets.
STREAMED, GATHERED = 12, 25


def window_of(node: fx.Node, *geometry: Any) -> Taps:
    """`geometry` is kernel, stride, padding and dilation, each for both axes."""
    sides = shape(node.all_input_nodes[0])[2:], shape(node)[2:]
    y, x = (window_taps(*axis) for axis in zip(*sides, *map(pair, geometry), strict=True))
    return y, x


def taps_of(node: fx.Node) -> Taps | None:
    """A fused convolution's window; None if it reads pixel by pixel."""
    layer = node.meta["layer"]
    geometry = layer.weight.shape[2:], layer.stride, layer.padding, layer.dilation
    return None if layer.is_by_pixel else window_of(node, *geometry)


def compiled_form(
    node: fx.Node, region: Region, variants: int, to_beat: float
) -> CompiledConvolution | None:
    """The best for that region of its output, if it takes less work a pixel than `to_beat`."""
    layer = node.meta.get("layer")
    if not (isinstance(layer, Convolution) and on_onednn(layer.weight)):
        return None
    taps = taps_of(node)
    forms = (kind(layer, taps, node.meta.get("nonzero", 1.0)) for kind in FORMS)
    work = {form: form.work(region, variants) for form in forms if form.is_possible}
    best = min(work, key=work.__getitem__, default=None)
    return best if best and work[best] < to_beat * region.pixels else None


def whole_work(node: fx.Node) -> float:
    """oneDNN's, for one pixel of a fused convolution on whole maps."""
    values = sum(math.prod(shape(one)) for one in (node, *node.all_input_nodes))
    return node.meta["weights"] + STREAMED * values / math.prod(shape(node)[2:])


def on_whole_maps(node: fx.Node, batch: int) -> OnWholeMaps | None:
    """What should replace a node's layer at this batch size, if anything."""
    if not isinstance(node.meta.get("layer"), Convolution):
        return None
    form = compiled_form(node, Region.whole(shape(node)[2:]), batch, whole_work(node))
    return OnWholeMaps(form) if form else None
