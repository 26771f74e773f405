"""Stores of an overconfident classifier whose errors show in σ, made without torch."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from bmc.prediction import Prediction
from bmc.store import Inference, Listing, SetName, StoreWriter, Subject
from tests.support.stores import add_results

CLASSES = 4
TRUE_TEMPERATURE = 2.0
FITTING_SETS = [SetName("clean"), SetName("shift", "snow", 3, "generated")]
TEST_SETS = [SetName("clean"), *(SetName("shift", "fog", s, "generated") for s in (1, 3, 5))]


def overconfident(labels, rng):
    """One plain pass whose logits are the true log-posterior times `TRUE_TEMPERATURE`."""
    signal = 1.5
    evidence = rng.normal(size=(len(labels), CLASSES)) + signal * np.eye(CLASSES)[labels]
    log_probs = log_softmax(TRUE_TEMPERATURE * signal * evidence, axis=1).astype(np.float32)
    mu, ones = np.exp(log_probs.max(1)), np.ones(len(labels), dtype=np.int64)
    return Prediction(log_probs.argmax(1), mu, log_probs, mu, np.zeros_like(mu), ones, ones)


def masked(plain, labels, rng):
    sigma = rng.uniform(0, 0.2, len(labels)) + 0.1 * (plain.label != labels)
    return replace(
        plain, sigma=sigma.astype(np.float32), votes=plain.votes * 9, passes=plain.passes * 9
    )


def write_store(out, sets, contents, *, prefix="image", dataset="toy", weights="w1", mask=3):
    """Vanilla and BMC on images whose content is known by the numbers in `contents`."""
    description = {"weights_hash": weights, "outputs": "logits", "preprocessing": {"size": [8, 8]}}
    description["architecture"] = "net"
    writer = StoreWriter(out, Subject(dataset, "net", weights, description=description))
    contents = np.asarray(contents)
    labels = contents % CLASSES
    sources = [f"{prefix}/{i}" for i in range(len(labels))]
    for number, name in enumerate(sets):
        rng = np.random.default_rng([number, contents[0]])
        ids = [f"{name}:{source}" for source in sources]
        images = Listing(ids, sources, [f"{name}#{content}" for content in contents], labels)
        plain = overconfident(labels, rng)
        add_results(writer, Inference("vanilla"), name, images, plain)
        masking = Inference("bmc", {"mask": mask, "hop": 1})
        add_results(writer, masking, name, images, masked(plain, labels, rng))
    return out
