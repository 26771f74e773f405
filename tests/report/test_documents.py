"""One whole report under awkward names, read back by each format's own kind of reader."""

import csv
import html
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from bmc.report import build_report
from bmc.store import SetName
from tests.support.reports import ALL_METHODS, CLEAN, fill, shifted

MODEL = r"=1+1 <b>a&b</b> $\x^_$ 5% #{~} [x](y) *z* a|b ../é 写"
OUTLIERS = SetName("ood", origin="../<i>cats</i>\n$\\frac$")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("documents")
    sets = [CLEAN, OUTLIERS, *shifted(types=("gaussian_blur", "fog"))]
    for seed in (0, 1):
        fill(out, ALL_METHODS[::2], sets, 30, dataset="cifar10", model=MODEL, seed=seed)
    folder = build_report(out, resamples=50).folder
    assert sorted(path.name for path in out.iterdir()) == ["predictions", "report"]
    return folder


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def test_file_names_are_plain_and_the_report_is_small(folder):
    paths = list(folder.rglob("*"))
    assert all(re.fullmatch(r"[a-z0-9_.-]+", path.name) for path in paths)
    assert sum(path.stat().st_size for path in paths) < 2e6


def test_the_page_holds_every_table_and_figure_and_needs_no_other_file(folder):
    page = Page((folder / "index.html").read_text(encoding="utf-8"))
    tags = [tag for tag, _ in page.tags]
    assert not {"b", "i", "script"} & set(tags)
    assert f"cifar10, {MODEL}" in page.text
    assert "Methods not run: mc_dropout, ensemble." in page.text
    assert "nothing on imagenet, inaturalist, places365" in page.text
    assert tags.count("table") == len(list(folder.rglob("*.tex"))) == 9
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == len(list(folder.rglob("*.pdf"))) == 6
    assert all(source.startswith("data:image/png") for source in sources)
    links = [attributes["href"] for tag, attributes in page.tags if tag == "a"]
    assert all((folder / link).is_file() for link in links if not link.startswith("#"))


def test_no_csv_cell_is_a_formula(folder):
    cells = set()
    for path in folder.rglob("*.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            cells.update(cell for row in csv.reader(file) for cell in row)
    assert f"'{MODEL}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


def test_markdown_and_csv_agree_and_names_stay_text(folder):
    (path,) = folder.rglob("table_09_clean.md")
    title, _, heading, _, *rows = path.read_text(encoding="utf-8").splitlines()[:-2]
    assert not set(re.sub(r"\\.", "", title[4:])) & set("<>*_[]|$#")
    assert MODEL in html.unescape(re.sub(r"\\(.)", r"\1", title))
    with path.with_suffix(".csv").open(encoding="utf-8") as file:
        records = list(csv.DictReader(file))
    assert len(rows) == len(records) == 4 + 2
    assert {row.count("|") for row in rows} == {heading.count("|")}
    value, low, high = (float(records[0][key]) for key in ("ece", "ece_low", "ece_high"))
    assert f"| {value:.3f} ({low:.3f}, {high:.3f}) | ≈0.05 |" in rows[0]
    assert records[-1]["series"] == "BMC, mean of 2 seeds"
    assert f"± {float(records[-1]['ece_sd']):.3f}" in rows[-1]


def test_latex_tables_compile_and_fit_the_page(folder, tmp_path):
    tables = (path.read_text(encoding="utf-8") for path in sorted(folder.rglob("*.tex")))
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}"
    document = "\n".join([preamble, r"\begin{document}", *tables, r"\end{document}"])
    (tmp_path / "all.tex").write_text(document, encoding="utf-8")
    command = [program("pdflatex"), "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]
    assert not re.search(rb"Overfull \\hbox \(\d\d", done.stdout)  # by 10 points or more


@pytest.mark.slow
def test_a_browser_shows_the_page_on_its_own(folder, tmp_path):
    probe = """<script>onload = () => { const page = document.documentElement;
        const shown = [...document.images].filter(image => image.naturalWidth > 1000);
        document.title = `${shown.length} images, overflow ${page.scrollWidth > page.clientWidth}`
    }</script>"""
    alone = tmp_path / "index.html"
    alone.write_bytes((folder / "index.html").read_bytes() + probe.encode())
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --window-size=500,800 --dump-dom"
    )
    command = [program("chromium"), *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    done = subprocess.run([*command, alone.as_uri()], capture_output=True, text=True, timeout=120)
    assert "<title>6 images, overflow false</title>" in done.stdout
