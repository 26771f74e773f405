"""Whatever state runs leave a store in, the report covers all that is there."""

import io
import tempfile
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bmc.report import drawing
from bmc.report.contents import contents
from bmc.store import Store
from tests.support.reports import ALL_METHODS, CLEAN, NOISE, fill, shifted

SETS = [
    CLEAN,
    NOISE,
    *shifted(levels=(1, 3), types=("gaussian_blur", "fog")),
    *shifted(origin="released", types=("fog",)),
]
runs = st.fixed_dictionaries(
    {
        "methods": st.lists(st.sampled_from(ALL_METHODS), min_size=1, max_size=3, unique_by=str),
        "sets": st.lists(st.sampled_from(SETS), min_size=1, max_size=4, unique=True),
        "done": st.sampled_from([12, 1, 0]),
        "first": st.sampled_from([0, 12]),
        "seed": st.sampled_from([0, 1]),
    }
)


def laid_out_only(chart, look):
    assert drawing.draw(chart, look).axes
    return {"png": b""}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(runs, min_size=1, max_size=3), st.sampled_from(["places365", "digits"]))
def test_any_mix_of_unfinished_runs(jobs, dataset):
    with tempfile.TemporaryDirectory() as out:
        for job in jobs:
            fill(out, count=12, dataset=dataset, **job)
        store = Store(out)
        found = [store.read(one, name) for one in store.series() for name in store.sets(one)]
        with mock.patch.object(drawing, "pictures", laid_out_only):
            files, text = contents(store, bins=15, resamples=10, scores=[])

    listed = pd.read_csv(io.BytesIO(files["metrics.csv"]))
    assert sorted(listed.n) == sorted(len(results.ids) for results in found)
    assert ("Unfinished" in text) == any(len(results.ids) < results.intended for results in found)
    assert b">nan<" not in files["index.html"]
    if "summary.csv" in files:
        summary = pd.read_csv(io.BytesIO(files["summary.csv"]))
        scope = ["split", "corruption", "severity", "origin", "seed", "tier"]
        assert (summary.groupby(scope, dropna=False).n.nunique() == 1).all()
