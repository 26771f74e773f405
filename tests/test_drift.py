import numpy as np
import pytest

from bmc.store import CLEAN, Inference, Listing, StoreWriter, Subject
from scripts.drift import compare
from tests.support.scores import overconfident
from tests.support.stores import add_results


def test_drift_is_measured_on_shared_images_of_the_same_mask(tmp_path):
    def add(store, inference, count, change):
        labels = np.arange(count) % 4
        names = [str(i) for i in range(count)]
        prediction = overconfident(labels, np.random.default_rng(0))
        prediction.mu[:] = 0.5 + change
        subject = Subject("toy", "net", "w", description={"preprocessing": {"size": [8, 8]}})
        writer = StoreWriter(tmp_path / store, subject)
        add_results(writer, inference, CLEAN, Listing(*[names] * 3, labels), prediction)

    add("a", Inference("bmc", {"mask": 3, "hop": 1}, "bf16"), 50, 0.02)
    add("a", Inference("bmc", {"mask": 5, "hop": 1}, "bf16"), 50, 0.2)
    add("b", Inference("bmc", {"mask": 3, "hop": 1}), 20, 0)
    (row,) = compare([tmp_path / "a", tmp_path / "b"], "toy").itertuples()
    assert (row.precision, row.reference, row.images, row.same_class) == ("bf16", "fp32", 20, 1)
    assert row.mean_change == pytest.approx(0.01, abs=1e-6)  # α = 0.5 of the change in μ
