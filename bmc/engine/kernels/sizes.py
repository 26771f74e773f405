"""The blocks that the kernels work in, which decide the layers that they can take."""

import torch

LINE = 16
"""The floats in a cache line."""
REGISTER = 16 if torch.cpu.get_capabilities().get("avx512_f") else 8
"""The floats in a vector register."""

# A processor needs eight independent sums under way to keep its multipliers busy. A dense product
# has six rows of two registers, and one that skips zeros a single row of eight.
DENSE_ROWS, DENSE_COLUMNS = 6, 2 * REGISTER
SKIPPING_COLUMNS = 8 * REGISTER
SKIPPING_DEPTH = 64
"""The inputs that one word of bits describes. Their weights stay in the first-level cache."""
DEPTHWISE_CHANNELS = 2 * LINE

# Winograd's interpolation points, besides infinity. These amplify rounding so little that bfloat16
# bears it.
POINTS = (0, 0.5, -0.5, 1.5, -1.5)
# A tile has SPAN × SPAN inputs and SIDE × SIDE outputs.
SPAN = len(POINTS) + 1
SIDE = SPAN - 2

CURVE_NAMES = ("silu", "hardswish", "sigmoid", "gelu")
"""A kernel is told its activation by its place here, or by -1 for a clamp."""
