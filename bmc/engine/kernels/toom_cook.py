"""The matrices of Winograd's minimal filtering (Lavin and Gray, 2016), in one dimension."""

from functools import cache
from typing import NamedTuple

import numpy as np

from bmc.engine.kernels.sizes import POINTS, SIDE


class Transforms(NamedTuple):
    """Three weights g slide over inputs d as Aᵀ·(G·g ⊙ Bᵀ·d)."""

    inputs: np.ndarray  # Bᵀ
    kernel: np.ndarray  # G
    outputs: np.ndarray  # Aᵀ


@cache
def transforms() -> Transforms:
    others = [np.delete(POINTS, index) for index in range(len(POINTS))]
    inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(POINTS)[::-1]]
    scales = np.array([np.prod(point - roots) for point, roots in zip(POINTS, others, strict=True)])
    kernel = np.vstack([np.vander(POINTS, 3, increasing=True) / scales[:, None], np.eye(3)[-1]])
    outputs = np.vstack([np.vander(POINTS, SIDE, increasing=True), np.eye(SIDE)[-1]]).T
    return Transforms(np.array(inputs), kernel, outputs)
