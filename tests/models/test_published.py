"""The real weights, against values that were measured independently of this project."""

import numpy as np
import pytest
import torch
from PIL import Image

from bmc import load_classifier, metrics
from bmc.data import cifar10

pytestmark = pytest.mark.real_data


def vanilla_metrics(classifier, batches, labels):
    network = classifier.network.to(memory_format=torch.channels_last)
    with torch.inference_mode():
        outputs = torch.cat([network(classifier.preprocessing.normalise(b)) for b in batches])
    log_probs = classifier.log_probs(outputs).numpy()
    correct = log_probs.argmax(1) == labels
    return correct.sum(), [
        metrics.ece(np.exp(log_probs.max(1)), correct, bins=15),
        metrics.brier(log_probs, labels).mean(),
        metrics.nll(log_probs, labels).mean(),
        metrics.entropy(log_probs).mean(),
    ]


def test_resnet20_on_all_of_cifar10(real_data):
    classifier = load_classifier("resnet20", weights=real_data / "weights/resnet20-12fca82f.th")
    images = cifar10.test_set(real_data / "cifar10")
    batches = torch.from_numpy(images.array).permute(0, 3, 1, 2).split(50)
    correct, values = vanilla_metrics(classifier, batches, images.labels)
    assert correct == 9173
    assert values == pytest.approx([0.0532, 0.1344, 0.3727, 0.0770], abs=1e-4)


@pytest.mark.slow
def test_resnet50_on_the_imagenet_sample(real_data):
    classifier = load_classifier("resnet50.tv_in1k")
    published = (real_data / "imagenet/synset_words.txt").read_text().splitlines()
    wnids = [line.split()[0] for line in published]
    assert [aliases[0] for aliases in classifier.class_aliases] == wnids

    files = sorted((real_data / "imagenet/val").glob("*/*"))
    labels = np.array([wnids.index(file.parent.name) for file in files])
    batches = (classifier.pixels(map(Image.open, files[i : i + 4])) for i in range(0, 900, 4))
    correct, values = vanilla_metrics(classifier, batches, labels)
    assert (correct, len(files)) == (742, 900)
    assert values == pytest.approx([0.0469, 0.2552, 0.7072, 0.5117], abs=1e-4)
