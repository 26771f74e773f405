from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from bmc.metrics import ece
from bmc.report import drawing
from bmc.report.charts import Chart, Panel, study_charts
from bmc.report.looks import Looks
from bmc.report.trade_offs import trade_off_charts
from bmc.store import Inference
from tests.support.reports import ALL_METHODS, CLEAN, NOISE, VANILLA, estimates_of, fill, shifted

SETS = [CLEAN, NOISE, *shifted(levels=(1, 3), types=("gaussian_blur", "fog"))]


def charts_of(out):
    estimates = estimates_of(out, resamples=0)
    charts = (*study_charts(estimates), *trade_off_charts(estimates))
    return {chart.name: chart for chart in charts}, Looks(estimates.study.entries)


def drawn_texts(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw(renderer)
    hidden = {
        tick.label1
        for axes in figure.axes
        for axis in (axes.xaxis, axes.yaxis)
        for tick in axis.majorTicks
        if not axis.get_view_interval()[0] <= tick.get_loc() <= axis.get_view_interval()[1]
    }
    texts = [
        t for t in figure.findobj(Text) if t.get_visible() and t.get_text() and t not in hidden
    ]
    return [(text.get_text(), text.get_window_extent(renderer)) for text in texts]


@pytest.mark.parametrize("series", [1, 12])
def test_no_text_overlaps_or_leaves_the_figure(tmp_path, series):
    sweep = [[Inference("bmc", {"mask": mask, "hop": 1, "budget": 64})] for mask in range(7)]
    fill(tmp_path, [*ALL_METHODS, *sweep][:series], SETS, count=20, dataset="W" * 90)
    if series > 1:
        fill(tmp_path, [[VANILLA]], SETS, 20, dataset="W" * 90, description={"x" * 150: 1})
    charts, looks = charts_of(tmp_path)
    assert (len(charts), len(looks)) == (6 if series == 1 else 10, series)
    for chart in charts.values():
        with drawing.house_style():
            figure = drawing.draw(chart, looks)
            texts = drawn_texts(figure)
        for text, box in texts:
            assert figure.bbox.count_contains(box.corners()) == 4, (chart.name, text)
        for (first, a), (second, b) in combinations(texts, 2):
            assert not a.overlaps(b), (chart.name, first, second)
        assert figure.get_figwidth() <= 3.3 and figure.get_figheight() < 9.5
    assert len({look["color"] for look in looks.values()}) == len(looks)


@pytest.mark.parametrize("ends", [(100, 100), (0, 0), (98.3, 100), (97.9, 100), (50, 50), (0, 100)])
def test_a_percentage_axis_has_short_ticks_within_0_and_100(ends):
    panel = Panel("curves", "x", "y", {"one": (np.array([0, 1]), np.array(ends, float))})
    with drawing.house_style():
        figure = drawing.draw(Chart("name", "Title", "", [panel], ""), {"one": {}})
        texts = drawn_texts(figure)
    assert all(figure.bbox.count_contains(box.corners()) == 4 for _, box in texts)
    (axes,) = figure.axes
    low, high = axes.get_ylim()
    ticks = [tick for tick in axes.get_yticks() if low <= tick <= high]
    assert len(ticks) >= 3 and min(ticks) >= 0 and max(ticks) <= 100


def test_figures_plot_what_was_stored(tmp_path):
    stored = fill(tmp_path, [[VANILLA]], SETS)
    charts, looks = charts_of(tmp_path)

    def lines(name):
        axes = drawing.draw(charts[name], looks).axes[0]
        return [line.get_xydata().T for line in axes.lines]

    labels, prediction = stored["vanilla", SETS[3]]
    ((thresholds, accuracies),) = lines("figure_accuracy_blur_generated")
    correct = prediction.label == labels
    assert list(accuracies) == pytest.approx(
        [100 * correct[prediction.mu >= threshold].mean() for threshold in thresholds]
    )
    assert (prediction.mu >= thresholds[-1]).sum() >= 10

    eces = {name: ece(p.mu, p.label == y) for (_, name), (y, p) in stored.items()}
    medians = [np.median([v for n, v in eces.items() if n.severity == level]) for level in (1, 3)]
    assert list(lines("figure_ece_shift_generated")[0][1]) == pytest.approx(medians)

    labels, prediction = stored["vanilla", CLEAN]
    ((coverage, risk),) = lines("figure_risk_coverage")
    assert (coverage[-1], risk[-1]) == pytest.approx((1, 100 * (prediction.label != labels).mean()))

    assert "generated corruptions" in charts["figure_ece_shift_generated"].subtitle
    assert "OOD: noise; n = 60" in charts["figure_entropy_ood_noise"].subtitle


def test_pictures_repeat_exactly_and_ignore_the_users_settings(tmp_path):
    fill(tmp_path, [[VANILLA]], [NOISE], count=1)
    charts, looks = charts_of(tmp_path)
    (chart,) = charts.values()
    first = drawing.pictures(chart, looks)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert drawing.pictures(chart, looks) == first
        assert matplotlib.rcParams["font.size"] == 30
    assert first["png"].startswith(b"\x89PNG")
    assert b"/FontFile2" in first["pdf"]  # an embedded TrueType font
