import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import bmc
from bmc.engine.grid import Grid
from bmc.sensitivity import save_sensitivity_picture, sensitivity_map


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(5, 12), st.integers(5, 12), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_map_equals_painting_each_mask_in_turn(height, width, mask, hop, has_gaps):
    grid = Grid((height, width), mask, hop)
    probs = np.random.default_rng(0).random(len(grid))
    if has_gaps:
        probs[1::3] = np.nan
    total, count = np.zeros((2, height, width))
    for position in np.flatnonzero(np.isfinite(probs)):
        top, left = grid.corner(position)
        total[top : top + mask, left : left + mask] += probs[position]
        count[top : top + mask, left : left + mask] += 1
    expected = total / np.where(count, count, np.nan) - np.nanmedian(probs)
    np.testing.assert_allclose(sensitivity_map(probs, grid), expected, atol=1e-12)


def test_map_points_at_the_one_pixel_that_a_network_reads():
    network = nn.Sequential(nn.Flatten(), nn.Linear(8 * 12, 1, bias=False))
    nn.init.zeros_(network[1].weight)
    network[1].weight.data[0, 2 * 12 + 9] = 4
    classifier = bmc.load_classifier(network, input_size=[8, 12], mean=0, std=1)
    masking = bmc.BlockMasking(classifier, mask=2, hop=1)
    prediction = masking(torch.ones(1, 1, 8, 12))
    change = sensitivity_map(prediction.position_probs[0], masking.grid)
    assert np.unravel_index(change.argmin(), change.shape) == (2, 9)
    assert not change[4:].any()


@pytest.mark.parametrize(
    ("pixels", "colour"),
    [
        (np.full((8, 8, 3), (10, 200, 30), np.uint8), (10, 200, 30)),
        (np.full((8, 8, 1), 0.25, np.float32), (63, 63, 63)),
    ],
)
def test_picture_shows_the_crop_and_takes_any_title(tmp_path, pixels, colour):
    save_sensitivity_picture(tmp_path / "map.png", pixels, np.zeros((8, 8)), r"$\broken{$.jpg")
    picture = Image.open(tmp_path / "map.png").convert("RGB")
    assert picture.getpixel((picture.width // 5, picture.height // 2)) == colour
