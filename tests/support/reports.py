"""Stores with plausible made-up predictions, for testing the report."""

import zlib

import numpy as np
from scipy.special import log_softmax

from bmc.prediction import Prediction
from bmc.report.estimates import Estimates
from bmc.report.gathering import read_studies
from bmc.scores.registry import find_all
from bmc.store import Inference, Listing, SetName, Store, StoreWriter, Subject
from tests.support.stores import declare

CLASSES = 10
CLEAN = SetName("clean")
NOISE = SetName("ood", origin="noise")
VANILLA = Inference("vanilla")
DROPOUT = Inference("mc_dropout", {"passes": 128, "rate": 0.1, "placement": "classifier"})
MASKING = Inference("bmc", {"mask": 3, "hop": 1})
TIMED = {"device": "abacus"}
ALL_METHODS = ([VANILLA], [DROPOUT], [MASKING], [MASKING, DROPOUT])


def shifted(levels=(3,), origin="generated", types=("gaussian_blur", "fog", "contrast")):
    return [SetName("shift", kind, level, origin) for kind in types for level in levels]


def images_of(name, count, first=0):
    numbers = np.arange(first, first + count)
    ids = [f"{name}/{number}" for number in numbers]
    if name.split == "ood":
        return Listing(ids, ids, ids, np.full(count, -1))
    return Listing(ids, [f"source/{number}" for number in numbers], ids, numbers % CLASSES)


def plausible(name, labels, *identity):
    """Worse with severity, and alike across methods, as real predictions are."""
    common = np.random.default_rng(zlib.crc32(str(name).encode()))
    own = np.random.default_rng(zlib.crc32(repr((name, identity)).encode()))
    shape = (len(labels), CLASSES)
    logits = common.normal(0, 2, shape) + own.normal(0, 0.5, shape)
    if name.split != "ood":
        logits[np.arange(len(labels)), labels] += common.uniform(5, 7) - name.severity
    log_probs = log_softmax(logits * own.uniform(0.9, 1.5), axis=1).astype(np.float32)
    mu, passes = np.exp(log_probs.max(1)), np.full(len(labels), 9)
    return Prediction(log_probs.argmax(1), mu, log_probs, mu, mu * (1 - mu), passes, passes)


def fill(out, methods=ALL_METHODS, sets=(CLEAN,), count=60, done=None, first=0, **subject):
    """Run `methods` on `done` of the `count` images of each set. Returns what was stored."""
    subject = Subject(**{"dataset": "digits", "model": "cnn", "weights_hash": "abc"} | subject)
    writer, stored = StoreWriter(out, subject), {}
    for inferences in methods:
        alpha = 0.5 if inferences[0].method == "bmc" else None
        declare(writer, inferences, dict.fromkeys(sets, count), alpha)
    for name in sets:
        images = images_of(name, count, first)
        writer.update_manifest(name, images)
        images = images.select(range(count if done is None else done))
        for inference, *others in methods:
            if images.ids and not others:
                prediction = plausible(name, images.truth, inference, subject)
                writer.append(inference, name, [(images, prediction)], TIMED, seconds=[0.002])
                stored[inference.method, name] = images.truth, prediction
    return stored


def estimates_of(out, bins=15, resamples=50, tier=0, scores=()):
    (study,) = read_studies(Store(out), find_all(scores))
    return Estimates(study, bins, resamples, tier)
