"""Stores made straight from predictions, without torch."""

import numpy as np

from bmc.prediction import Prediction
from bmc.scores import MethodCard
from bmc.store import Listing, Store
from bmc.store.migration import with_card


def listing(labels, prefix="clean"):
    """Images `<prefix>/<i>`, which share their sources with every other prefix."""
    ids = [f"{prefix}/{i}" for i in range(len(labels))]
    return Listing(ids, [f"source/{i}" for i in range(len(ids))], [f"#{i}" for i in ids], labels)


def random_prediction(count, classes=5, seed=0, positions=None):
    rng = np.random.default_rng(seed)
    probs = rng.dirichlet(np.full(classes, 0.5), count).astype(np.float32).clip(1e-30)
    return Prediction(
        label=probs.argmax(1),
        confidence=probs.max(1),
        log_probs=np.log(probs),
        mu=probs.max(1),
        sigma=rng.uniform(0, 0.3, count).astype(np.float32),
        votes=rng.integers(1, 10, count),
        passes=np.full(count, 9),
        outputs={"position_probs": rng.random((count, positions), np.float32)} if positions else {},
    )


def add_results(writer, inference, name, images, prediction, alpha=0.5, experiment=None):
    """List the images, store their predictions and declare the method's series."""
    writer.update_manifest(name, images)
    writer.append(inference, name, [(images, prediction)], {})
    return declare(writer, [inference], {name: len(images.ids)}, alpha, experiment)


def card_of(method):
    """As the built-in method of that name describes itself."""
    entry = {"method": method, "settings": {"alpha": 0.5} if method == "bmc" else {}}
    return MethodCard(**with_card(entry)["card"])


def declare(writer, inferences, asked, alpha=0.5, experiment=None):
    """Two inferences are the halves of the paper's ensemble."""
    card = card_of("ensemble" if len(inferences) == 2 else inferences[0].method)
    settings = {"alpha": alpha} if card.score in ("paper", "ensemble") else {}
    return writer.declare(inferences, asked, card, settings, experiment)


def stored_results(out):
    """Everything readable, by method, settings, seed and set."""
    store = Store(out)
    return {
        (series.method, *sorted(series.settings.items()), series.seed, str(name)): store.read(
            series, name
        )
        for series in store.series()
        for name in store.sets(series)
    }


def assert_same_rows(out, reference):
    """The same ids and classes, and values within float rounding."""
    ours, theirs = stored_results(out), stored_results(reference)
    assert theirs
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        found = ours[name]
        assert list(found.ids) == list(expected.ids), name
        assert len(found.ids) == found.intended - len(found.unreadable) > 0, name
        np.testing.assert_array_equal(found.truth, expected.truth)
        np.testing.assert_allclose(
            found.prediction.confidence, expected.prediction.confidence, atol=1e-4
        )
        for column, values in expected.prediction.arrays().items():
            np.testing.assert_allclose(found.prediction[column], values, atol=1e-4)
