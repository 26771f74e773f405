import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import bmc
from tests.support.networks import pixels, small_classifier, small_network


def backdrop(fill, image):
    """[C,H,W] in 0..1: what a mask of 4 px shows, wherever it is."""
    if fill == "blur":
        blur = {"sigma": (0, 2, 2), "mode": "constant", "truncate": 10}
        return gaussian_filter(image, **blur) / gaussian_filter(np.ones_like(image), **blur)
    return np.broadcast_to(
        0.5 if fill == "grey" else image.mean((1, 2), keepdims=True), image.shape
    )


@pytest.mark.parametrize("fill", ["grey", "mean", "blur"])
def test_each_fill_gives_what_a_plain_loop_gives(fill):
    classifier = small_classifier(small_network().eval())
    method = bmc.BlockMasking(classifier, mask=4, hop=3, fill=fill)
    found = method(pixels(2))
    for row, image in enumerate(pixels(2).numpy() / 255):
        variants = np.repeat(image[None], len(method.grid), 0)
        for position, variant in enumerate(variants):
            top, left = method.grid.corner(position)
            window = np.s_[:, top : top + 4, left : left + 4]
            variant[window] = backdrop(fill, image)[window]
        with torch.no_grad():
            logits = classifier.network(classifier.preprocessing.normalise(torch.tensor(variants)))
        expected = logits.softmax(1)[:, found.label[row]].numpy()
        assert found.position_probs[row] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("path", ["sparse", "dense"])
def test_one_engine_takes_patches_and_second_images_in_turn(path):
    images, seconds = torch.randn(2, 2, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    fast, plain = (bmc.MaskedForward(small_network(), 12, 4, 3, path=p) for p in (path, "plain"))
    assert fast.path == path
    for patches in (seconds, seconds[:, :, :4, :4], seconds):
        torch.testing.assert_close(fast(images, patches), plain(images, patches), atol=1e-4, rtol=0)


def test_the_papers_fill_and_scale_leave_the_stores_key_alone():
    classifier = small_classifier()
    assert bmc.BlockMasking(classifier, 4, 3, sigma_scale=10).identity == {"mask": 4, "hop": 3}
    assert bmc.BlockMasking(classifier, 4, 3, fill="grey").identity["fill"] == "grey"
    with pytest.raises(bmc.BmcError, match="noise, grey, mean, blur, not 'gray'"):
        bmc.BlockMasking(classifier, fill="gray")
