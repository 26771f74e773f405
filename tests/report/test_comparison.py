"""The main table, and the figures of cost and sweeps."""

import io

import numpy as np
import pandas as pd
import pytest

from bmc.metrics import auroc
from bmc.report import csv_rows, typesetting
from bmc.report.main_table import main_table
from bmc.report.trade_offs import trade_off_charts
from bmc.store import Inference
from tests.support.reports import CLEAN, NOISE, VANILLA, estimates_of, fill, shifted


def test_the_main_table_marks_the_best_and_gives_the_cost(tmp_path):
    fill(tmp_path, sets=[CLEAN, NOISE, *shifted()])
    table = main_table(estimates_of(tmp_path, scores=["entropy", "product"]))
    rows = pd.read_csv(io.BytesIO(typesetting.as_csv(table))).set_index("series")
    assert len(rows) == 4 + 4 + 1
    for column, best in [
        ("clean_ece", np.min),
        ("shift_generated_error_auroc", np.max),
        ("ood_noise_ood_auroc", np.max),
    ]:
        values = rows[column].round(3)
        assert list(rows[f"{column}_best"]) == list(values == best(values))
        assert f"**{best(values):.3f}**" in typesetting.as_markdown(table).decode()
        assert rf"\textbf{{{best(values):.3f}}}" in typesetting.as_latex(table).decode()
    assert list(rows["clean_ece"].isna()) == ["entropy" in label for label in rows.index]
    # The ensemble pays for both of its halves.
    assert rows.loc["BMC", ["passes", "milliseconds"]].tolist() == [9, 2]
    assert rows.loc["Ensemble", ["passes", "milliseconds"]].tolist() == [18, 4]
    assert "on abacus" in table.notes[-1]


def test_a_sweep_is_drawn_against_its_setting(tmp_path):
    stored = {}
    for fill_name in ("grey", "blur"):
        for mask in (10, 2, 4):
            masking = Inference("bmc", {"mask": mask, "hop": 1 + mask // 5, "fill": fill_name})
            stored[mask, fill_name] = fill(tmp_path, [[VANILLA], [masking]])["bmc", CLEAN]
    charts = {chart.name: chart for chart in trade_off_charts(estimates_of(tmp_path))}
    assert charts.keys() == {"figure_sweep_bmc_mask", "figure_sweep_bmc_fill"}  # costs are equal
    panel = charts["figure_sweep_bmc_mask"].panels[0]
    assert panel.ticks == ["2", "4", "10"]
    assert list(panel.data) == ["BMC (fill blur)", "BMC (fill grey)"]
    runs = (stored[mask, "grey"] for mask in (2, 4, 10))
    expected = [auroc(one.mu, one.label == truth) for truth, one in runs]
    assert list(panel.data["BMC (fill grey)"][1][:, 0]) == pytest.approx(expected, abs=1e-9)


def test_a_setting_never_overwrites_a_column(tmp_path):
    fill(tmp_path, [[Inference("vanilla", {"n": 7})]])
    (record,) = csv_rows.metric_records(estimates_of(tmp_path))
    assert (record["n"], record["setting_n"]) == (60, 7)
