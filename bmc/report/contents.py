"""Every file of the report, made in memory so that a failure leaves the old report whole."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jinja2
import pandas as pd

from bmc.report import csv_rows, drawing, notes, paper, typesetting
from bmc.report.charts import study_charts
from bmc.report.estimates import Estimates
from bmc.report.gathering import read_studies
from bmc.report.looks import Looks
from bmc.report.main_table import main_table
from bmc.report.tables import difference_tables, study_tables
from bmc.report.terminal import study_text
from bmc.report.trade_offs import trade_off_charts
from bmc.scores import Score
from bmc.spreadsheet import csv_bytes
from bmc.store import Store
from bmc.store.layout import folder_name

_RECORDS = {
    "metrics.csv": csv_rows.metric_records,
    "summary.csv": csv_rows.summary_records,
    "differences.csv": csv_rows.difference_records,
    "seeds.csv": csv_rows.seed_records,
}
_TABLE_FORMATS = {
    "csv": typesetting.as_csv,
    "md": typesetting.as_markdown,
    "tex": typesetting.as_latex,
}


def contents(
    store: Store, bins: int, resamples: int, scores: Sequence[Score]
) -> tuple[dict[str, bytes], str]:
    """The files by their path inside `report/`, and the summary for the terminal."""
    files: dict[str, bytes] = {}
    rows: dict[str, list[csv_rows.Record]] = defaultdict(list)
    sections, texts, looks = [], [], Looks()
    for study in read_studies(store, scores):
        looks.admit(study.entries)
        tiers = [Estimates(study, bins, resamples, tier) for tier in range(study.tiers)]
        for name, make in _RECORDS.items():
            rows[name] += csv_rows.from_first_tier(make, tiers)
        for estimates in tiers:
            gaps = notes.gaps(estimates)
            sections.append(_section(estimates, gaps, looks, files))
            texts.append(study_text(estimates, gaps))
    for name, found in rows.items():
        if found:
            files[name] = csv_bytes(pd.DataFrame(found), typesetting.FLOAT_FORMAT)
    files["index.html"] = _page(sections, [name for name in rows if name in files], bins)
    return files, "\n\n".join(texts)


def _section(
    estimates: Estimates, gaps: list[str], looks: Looks, files: dict[str, bytes]
) -> dict[str, Any]:
    """Add a study's tables and figures to `files`, and return what the page shows of them."""
    study = estimates.study
    folder = f"{folder_name(study.dataset)}/{folder_name(study.model)}"
    if estimates.tier:
        folder += f"/with_shorter_runs_{estimates.tier}"

    def add(name: str, formats: dict[str, bytes]) -> dict[str, str]:
        paths = {extension: f"{folder}/{folder_name(name)}.{extension}" for extension in formats}
        files.update({paths[extension]: content for extension, content in formats.items()})
        return paths

    tables = []
    for table in (main_table(estimates), *study_tables(estimates), *difference_tables(estimates)):
        if table.columns:
            paths = add(table.name, {kind: make(table) for kind, make in _TABLE_FORMATS.items()})
            shown = {"grid": typesetting.grid(table), "groups": typesetting.groups(table)}
            tables.append(vars(table) | shown | {"paths": paths})

    figures = []
    for chart in (*study_charts(estimates), *trade_off_charts(estimates)):
        if chart.labels:
            pictures = drawing.pictures(chart, looks)
            png = base64.b64encode(pictures["png"]).decode()
            figures.append(vars(chart) | {"png": png, "paths": add(chart.name, pictures)})

    return {
        "dataset": study.dataset,
        "title": estimates.title,
        "anchor": folder,
        "experiments": [experiment.numeral for experiment in paper.experiments_of(study)],
        "missing": gaps + notes.not_run(study, estimates.comparisons),
        "tables": tables,
        "figures": figures,
    }


def _page(sections: list[dict[str, Any]], data_files: list[str], bins: int) -> bytes:
    present = {section["dataset"] for section in sections} & paper.EXPERIMENTS.keys()
    absent = [dataset for dataset in paper.EXPERIMENTS if present and dataset not in present]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bmc.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html")
    page = template.render(sections=sections, absent=absent, data_files=data_files, bins=bins)
    return page.encode()
