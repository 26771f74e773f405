"""What every convolution's kernel does last."""

from typing import Any

from bmc.engine.kernels.sizes import LINE
from bmc.engine.kernels.vectors import add_product, clamped, inlined, load, store


@inlined
def finish(total: Any, row: int, channel: int, ending: Any) -> None:
    """Add the residual to one cache line of sums, clamp them, and store them in the target."""
    target, residual, residual_table, low, high = ending
    outputs = target.shape[1]
    if len(residual_table):
        total = add_product(total, 1, load(residual, residual_table[row] * outputs + channel, LINE))
    store(target, row * outputs + channel, clamped(total, low, high))
