import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from PIL import Image

from bmc.cli import fit, score_options
from bmc.cli.configs import CONFIGS
from bmc.cli.launch import hydra_parser
from bmc.data import digits

REPOSITORY = Path(__file__).parents[1]
PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]
PARSERS = {"bmc-score": score_options.parser, "bmc-fit": fit._parser}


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


def shown_commands():
    blocks = re.findall(
        r"```bash\n(.*?)```", "".join(p.read_text("utf-8") for p in PAGES), re.DOTALL
    )
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    # An example with --config-dir needs the reader's files; test_extending.py runs its like.
    return sorted({one for one in lines if one.startswith("bmc-") and "--config-dir" not in one})


@pytest.mark.parametrize("line", shown_commands())
def test_every_command_has_only_flags_and_keys_that_exist(line):
    program, *arguments = shlex.split(line, comments=True)
    if program in PARSERS:
        assert PARSERS[program]().parse_intermixed_args(arguments).out
        return
    overrides = hydra_parser(program, None).parse_intermixed_args(arguments).overrides
    choices = [
        [f"{one.get_key_element()}={value}" for value in one.sweep_string_iterator()]
        if one.is_sweep_override()
        else [one.input_line]
        for one in OverridesParser.create().parse_overrides(overrides)
    ]
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        assert compose(program.removeprefix("bmc-"), [values[-1] for values in choices])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
