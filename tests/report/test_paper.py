"""The paper's numbering, and its values beside ours."""

import re

import pytest

from bmc.report import notes, paper
from bmc.report.charts import study_charts
from bmc.report.tables import study_tables
from bmc.report.typesetting import grid
from tests.support.reports import ALL_METHODS, CLEAN, NOISE, estimates_of, fill, shifted

SETS = [CLEAN, NOISE, *shifted(types=("gaussian_blur",))]


def tables_of(out):
    return {table.name: table for table in study_tables(estimates_of(out, resamples=0))}


def beside(table, heading):
    """The published column that follows ours, by row."""
    headings, *rows = ([cell.value for cell in row] for row in grid(table))
    column = headings.index(heading) + 1
    assert headings[column] == "Paper"
    return {row[0]: row[column] for row in rows}


@pytest.mark.parametrize(
    ("dataset", "tables", "figures"),
    [
        ("cifar10", "09", "04 blur, 05 shift, 06 ood"),
        ("imagenet", "10", "07 blur, 08 shift, 09 ood"),
        ("inaturalist", "11", "10 clean, 11 blur, 12 shift, 13 ood"),
        (
            "places365",
            "12 13",
            "14 clean, 15 blur, 16 shift, 17 ood, 18 clean, 19 blur, 20 shift, 21 ood",
        ),
        ("digits", "", ""),
    ],
)
def test_numbering(tmp_path, dataset, tables, figures):
    fill(tmp_path, sets=SETS, count=10, dataset=dataset)
    assert re.findall(r"table_(\d+)", " ".join(tables_of(tmp_path))) == tables.split()
    names = " ".join(chart.name for chart in study_charts(estimates_of(tmp_path, resamples=0)))
    assert ", ".join(map(" ".join, re.findall(r"_(\d+)_[a-z]+_([a-z]+)", names))) == figures
    for kind in ("accuracy_clean", "accuracy_blur", "ece_shift", "entropy_ood", "reliability"):
        assert kind in names


def test_only_the_fifth_experiment_shows_the_ensemble(tmp_path):
    fill(tmp_path, sets=SETS, count=10, dataset="places365", model="vgg16_places365")
    tables = tables_of(tmp_path)
    fourth = {"Vanilla": "0.043", "MC dropout": "0.047", "BMC": "0.062"}
    assert beside(tables["table_12_clean"], "ECE") == fourth
    assert beside(tables["table_13_clean"], "ECE") == fourth | {"Ensemble": "0.079"}
    assert beside(tables["table_median_ece_generated"], "Level 3")["Ensemble"] == "0.151"
    assert beside(tables["table_ood_noise"], "Peak entropy")["BMC"] == "1.43"
    curves = {c.name: len(c.labels) for c in study_charts(estimates_of(tmp_path, resamples=0))}
    assert (curves["figure_14_accuracy_clean"], curves["figure_18_accuracy_clean"]) == (3, 4)


def test_borrowed_values_are_approximate_and_departures_are_named(tmp_path):
    fill(tmp_path, ALL_METHODS[:3], SETS, count=10, dataset="cifar10", model="resnet20")
    tables = tables_of(tmp_path)
    accuracies = {"Vanilla": "≈90.5", "MC dropout": "≈91.2", "BMC": "87.8"}
    assert beside(tables["table_09_clean"], "Accuracy %") == accuracies
    assert tables["table_09_clean"].notes[-1] == (
        "Not like for like: the paper used the model resnet20_v1, not resnet20; "
        "10,000 images, not 10."
    )
    assert "svhn as OOD, not noise" in " ".join(tables["table_ood_noise"].notes)


def test_a_run_like_the_papers_gets_no_such_note(tmp_path):
    fill(tmp_path, ALL_METHODS[:1], [NOISE], 1000, dataset="places365", model="vgg16_places365")
    table = tables_of(tmp_path)["table_ood_noise"]
    assert beside(table, "Peak entropy") == {"Vanilla": "1.06"}
    assert "like for like" not in " ".join(table.notes)


def test_other_datasets_get_no_published_values(tmp_path):
    fill(tmp_path, sets=SETS, count=10, dataset="photos")
    headings = {c.heading for table in tables_of(tmp_path).values() for c in table.columns}
    assert "ECE" in headings
    assert "Paper" not in headings


def test_a_partly_run_experiment_names_what_it_lacks(tmp_path):
    fill(tmp_path, ALL_METHODS[:1], [CLEAN], count=10, dataset="places365")
    estimates = estimates_of(tmp_path, resamples=0)
    assert notes.not_run(estimates.study, estimates.comparisons) == [
        "Methods not run: mc_dropout, bmc, ensemble.",
        "No Table 13, Figure 18, Figure 19, Figure 20, Figure 21: no ensemble.",
        "No level 3 Gaussian blur images to compare, so no Figure 15.",
        "No labelled shifted images to compare, so no Figure 16.",
        "No OOD images to compare, so no Figure 17.",
    ]


@pytest.mark.parametrize("dataset", paper.EXPERIMENTS)
def test_the_presets_run_what_the_report_takes_for_the_papers_setup(dataset):
    from hydra import compose, initialize_config_dir

    from bmc.cli.configs import CONFIGS

    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = compose("run", [f"experiment={dataset}"])
    experiment, data = paper.EXPERIMENTS[dataset][0], config.dataset
    shift = data.shift.count * len(data.shift.corruptions) * len(data.shift.severities)
    assert (data.name, config.model.name) == (dataset, experiment.model)
    outliers = data.ood.count or 26_032  # all of SVHN's test set
    assert (data.count, shift, outliers) == tuple(experiment.images.values())
    assert (data.shift.source, data.ood.source) == tuple(experiment.origins.values())
    assert (data.mask, data.hop) == (experiment.settings["mask"], experiment.settings["hop"])
