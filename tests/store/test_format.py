"""format_1/ was written by the first release and must never be rewritten."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bmc.errors import BmcError
from bmc.store import Inference, SetName, Store, StoreWriter, Subject

FIXTURE = Path(__file__).with_name("format_1")
SUBJECT = Subject("pets", "tiny", "0123456789abcdef", 0, {"outputs": "logits"}, "weights/tiny.pt")


def test_format_1_opens_with_its_values():
    store = Store(FIXTURE)
    series = {one.method: one for one in store.series()}
    clean = {name: store.read(one, SetName("clean")) for name, one in series.items()}

    second_score = 0.625 / 2 + np.arctan(4) / np.pi
    expected = {
        "vanilla": [0.875, 0.75],
        "mc_dropout": [0.5, 0.75],
        "bmc": [0.875, second_score],
        "ensemble": [(0.875 + 0.5) / 2, (second_score + 0.25) / 2],
    }
    assert clean.keys() == expected.keys()
    for name, results in clean.items():
        assert results.prediction.confidence == pytest.approx(expected[name])
        assert list(results.ids) == ["cat.png", "dog.png"]
        assert list(results.truth) == [0, 1]
        assert (results.intended, results.unreadable) == (3, ["torn.png"])
    assert clean["bmc"].prediction.position_probs[1].tolist() == [0.375, 0.375, 0.875, 0.875]
    assert np.exp(clean["ensemble"].prediction.log_probs[0]) == pytest.approx([0.625, 0.375])
    assert series["ensemble"].experiments == ("ensemble",)
    fog = store.read(series["vanilla"], SetName("shift", "fog", 3, "generated"))
    assert list(fog.source_ids) == ["cat.png"]


def test_a_run_finds_format_1_rows_under_the_same_key(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    masking = Inference("bmc", {"hop": 1, "mask": 3})
    finished = StoreWriter(tmp_path, SUBJECT).finished(masking, SetName("clean"))
    assert finished == {("cat.png", "aa"), ("dog.png", "bb")}


@pytest.mark.parametrize("opener", [Store, lambda out: StoreWriter(out, SUBJECT)])
def test_a_newer_format_is_refused(tmp_path, opener):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "predictions" / "format.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(BmcError, match=r"store format 2.*Upgrade"):
        opener(tmp_path)


def test_the_store_does_not_import_torch():
    code = "import sys, bmc.store; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
