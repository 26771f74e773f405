"""Which form of a convolution takes a CPU the least work: oneDNN's, or one with a Numba kernel."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, fx

from bmc.engine.capture import shape
from bmc.engine.compiled import CompiledConvolution, OnWholeMaps
from bmc.engine.direct import DenseConvolution, DepthwiseConvolution
from bmc.engine.kernels.sizes import REGISTER
from bmc.engine.layers import Convolution, Curve, Linear, on_onednn, pair
from bmc.engine.operations import Taps
from bmc.engine.regions import Region, window_taps
from bmc.engine.winograd import WinogradConvolution
from bmc.engine.zero_skipping import ZeroSkippingConvolution

FORMS = (WinogradConvolution, ZeroSkippingConvolution, DenseConvolution, DepthwiseConvolution)
# oneDNN's costs, in the time of one multiplication. Like each form's `work`, read off profiles.
_STREAMED = 6  # for a value that it reads or writes
_CURVE = 15  # for a curve's value, beyond what the kernels spend on it
_DEPTHWISE = 2.6  # for a product of a depthwise convolution
_LINEAR = 1 if REGISTER == 16 else 1.15  # for one of a linear layer, tuned only for AVX-512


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
    """The best for that region of a fused layer, if it takes less work a pixel than `to_beat`."""
    layer = node.meta["layer"]
    if not on_onednn(layer.weight):
        return None
    if isinstance(layer, Linear):
        weight = layer.weight.to_dense()[:, :, None, None]
        layer, taps = Convolution(weight, layer.bias, activation=layer.activation), None
    else:
        taps = taps_of(node)
    forms = (kind(layer, taps, node.meta["nonzero"]) for kind in FORMS)
    work = {form: form.work(region, variants) for form in forms if form.is_possible}
    best = min(work, key=work.__getitem__, default=None)
    return best if best and work[best] < to_beat * region.mean_pixels else None


def on_whole_maps(node: fx.Node, batch: int) -> Callable[..., Tensor] | None:
    """What should replace a node's layer at this batch size, if anything."""
    layer = node.meta.get("layer")
    if isinstance(layer, Convolution):
        size, product = shape(node)[2:], _DEPTHWISE if layer.groups == len(layer.bias) > 1 else 1
    elif isinstance(layer, Linear) and node.meta["val"].ndim > 2 and not layer.is_huge:
        size, product = (1, 1), _LINEAR
    else:
        return None
    channels = len(layer.bias)
    values = channels * len(node.args) + layer.weight.shape[1] * getattr(layer, "groups", 1)
    curves = _CURVE * channels if isinstance(layer.activation, Curve) else 0
    work = product * node.meta["weights"] + _STREAMED * values + curves
    if (form := compiled_form(node, Region.whole(size), batch, work)) is None:
        return None
    if isinstance(layer, Linear):
        return OnWholeMaps(form).on_tokens
    return OnWholeMaps(form, shape(node.all_input_nodes[0])[2:])
