import re
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from bmc.data import digits

REPOSITORY = Path(__file__).parents[1]
PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]


def test_the_examples_run_and_do_what_they_say(tmp_path, monkeypatch):
    guide = (REPOSITORY / "docs/own-method.md").read_text(encoding="utf-8")
    real = digits.test_set()
    monkeypatch.chdir(tmp_path)
    Image.fromarray(real.array[0]).save("digit.png")

    names = {}
    for example in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(example, names)
    assert names["prediction"].label.tolist() == [real.labels[0]]
    assert names["logits"].shape == (1, 225, 10)
    assert names["error"] == pytest.approx(0.475)
    table = pd.read_csv("outputs/report/metrics.csv")
    assert table.query("split == 'clean' and method == 'witnesses'")["accuracy"].min() > 0.9
    assert "steadiness" in set(table["score"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
