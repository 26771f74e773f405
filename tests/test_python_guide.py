import re
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from bmc.data import digits

GUIDE = Path(__file__).parents[1] / "docs" / "python.md"


def test_the_examples_run_and_do_what_they_say(tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    real = digits.test_set()
    monkeypatch.chdir(tmp_path)
    Image.fromarray(real.array[0]).save("digit.png")

    names = {}
    assert sum(map(bool, examples[0].splitlines())) == 5
    for example in examples:
        exec(example, names)
        assert names["prediction"].label.tolist() == [real.labels[0]]

    assert names["mine"].preprocessing.mean == names["classifier"].preprocessing.mean
    assert names["mine"].preprocessing.std == names["classifier"].preprocessing.std
    assert names["logits"].shape == (1, 225, 10)
    assert names["error"] == pytest.approx(0.475)
    assert Image.open("map.png").format == "PNG"
    table = pd.read_csv("outputs/report/metrics.csv")
    assert table.query("split == 'clean'")["accuracy"].min() > 0.9
    assert "steadiness" in set(pd.read_csv("mine/report/metrics.csv")["score"])
    assert names["score"](names["prediction"]) > 0.5
