"""Sensitivity maps of a label that another method chose."""

import numpy as np
import torch

from bmc.draws import pixel_identity
from bmc.engine.turns import NETWORK_LOCK
from bmc.methods.block_masking import BlockMasking
from bmc.methods.fills import patches_of


def position_probs(masking: BlockMasking, pixels: np.ndarray, label: int) -> np.ndarray:
    """[positions] the probability of `label` under each mask; NaN beyond the budget.

    Args:
        masking: Gives the mask, its fill and the budget. Its own vote plays no part.
        pixels: [H,W,C] as the model sees them.
        label: A class index.
    """
    classifier, grid = masking.classifier, masking.grid
    preprocessing, image = classifier.preprocessing, pixels.transpose(2, 0, 1)
    spots = sorted(grid.spread_order[: masking.budget])
    with NETWORK_LOCK, torch.no_grad():
        masking.prepare()
        inputs = preprocessing.normalise(torch.tensor(image[None], device=masking.device))
        ids = [pixel_identity(image)]
        patches = patches_of(masking.fill, inputs, ids, grid.mask, masking.seed, preprocessing)
        log_probs = classifier.log_probs(masking.forward(inputs, patches, spots))
    probs = np.full(len(grid), np.nan)
    probs[spots] = log_probs[0, :, label].exp().numpy(force=True)
    return probs
