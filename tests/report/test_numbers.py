"""The report's numbers, against independent arithmetic on what was stored."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score

from bmc.metrics import ece
from bmc.report import csv_rows, notes
from bmc.store import Inference, Listing, StoreWriter, Subject
from tests.support.reports import (
    CLEAN,
    MASKING,
    NOISE,
    VANILLA,
    estimates_of,
    fill,
    images_of,
    plausible,
    shifted,
)
from tests.support.stores import declare

SHIFTED = shifted(levels=(1, 3)) + shifted(origin="released")


def frame(make, estimates):
    return pd.DataFrame(make(estimates))


def one(table, **wanted):
    (row,) = table[(table[list(wanted)] == pd.Series(wanted)).all(axis=1)].itertuples()
    return row


def outcome(labels, prediction):
    return prediction.mu, prediction.label == labels


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    return fill(out, sets=[CLEAN, NOISE, *SHIFTED]), estimates_of(out, bins=10, resamples=200)


def test_metrics_has_a_row_for_each_series_and_set(whole):
    stored, estimates = whole
    table = frame(csv_rows.metric_records, estimates)
    assert len(table) == 4 * (2 + len(SHIFTED))
    labels, prediction = stored["bmc", CLEAN]
    probs, correct = np.exp(prediction.log_probs), prediction.label == labels
    score = prediction.mu / 2 + np.arctan(1 / prediction.sigma.astype(float)) / np.pi
    row = one(table, method="bmc", split="clean")
    assert (row.n, row.intended, row.unreadable, row.mask, row.alpha) == (60, 60, 0, 3, 0.5)
    assert row.accuracy == pytest.approx(correct.mean())
    assert row.ece == pytest.approx(ece(score, correct, bins=10))
    assert row.nll == pytest.approx(log_loss(labels, probs), rel=1e-5)
    assert row.brier == pytest.approx(((probs - np.eye(10)[labels]) ** 2).sum(1).mean())
    assert row.entropy == pytest.approx(stats.entropy(probs, axis=1).mean(), rel=1e-5)


def test_metrics_that_need_labels_are_empty_on_ood(whole):
    ood = frame(csv_rows.metric_records, whole[1]).query("split == 'ood'")
    assert ood[["accuracy", "ece", "brier", "nll", "error_auroc", "aurc"]].isna().all(axis=None)
    assert (ood.entropy > 0).all()


@pytest.mark.parametrize(
    ("origin", "severity", "sets"), [("generated", 0, 6), ("generated", 1, 3), ("released", 0, 3)]
)
def test_median_ece_keeps_origins_and_levels_apart(whole, origin, severity, sets):
    stored, estimates = whole
    names = [n for n in SHIFTED if n.origin == origin and severity in (0, n.severity)]
    expected = np.median([ece(*outcome(*stored["vanilla", name]), bins=10) for name in names])
    summary = frame(csv_rows.summary_records, estimates)
    row = one(summary, method="vanilla", metric="median_ece", origin=origin, severity=severity)
    assert (row.n, row.sets) == (60 * sets, sets)
    assert row.low < row.value == pytest.approx(expected)
    assert row.high > row.value


def test_ood_summary(whole):
    stored, estimates = whole
    summary = frame(csv_rows.summary_records, estimates).query("split == 'ood'")
    value = summary.query("method == 'vanilla'").set_index("metric").value
    clean, noise = stored["vanilla", CLEAN][1], stored["vanilla", NOISE][1]
    is_clean = np.arange(120) < 60
    entropy = stats.entropy(np.exp(np.r_[clean.log_probs, noise.log_probs]), axis=1)
    assert value.ood_auroc == pytest.approx(roc_auc_score(is_clean, np.r_[clean.mu, noise.mu]))
    assert value.ood_auroc_entropy == pytest.approx(roc_auc_score(~is_clean, entropy))
    assert value.ood_fpr95 == pytest.approx((noise.mu >= np.sort(clean.mu)[3]).mean())
    pooled = estimates.comparisons[NOISE].pooled.values()
    top = np.ceil(10 * max(images.entropy.max() for images in pooled)) / 10
    heights, edges = np.histogram(entropy[60:], 40, (0, top))
    assert value.peak_entropy == pytest.approx(edges[heights.argmax() :][:2].mean())


def test_differences_are_paired(whole):
    summary = frame(csv_rows.summary_records, whole[1]).query("split == 'clean'")
    differences = frame(csv_rows.difference_records, whole[1]).query("split == 'clean'")
    ours, theirs = (one(summary, method=name, metric="nll") for name in ("bmc", "vanilla"))
    row = one(differences, series="BMC", baseline="Vanilla", metric="nll")
    assert row.value == pytest.approx(ours.value - theirs.value)
    assert row.high - row.low < ours.high - ours.low
    # The ensemble takes BMC's class, so on paired resamples their accuracies never differ.
    row = one(differences, series="Ensemble", baseline="BMC", metric="accuracy")
    assert (row.low, row.high) == (0, 0)


def test_methods_are_compared_on_shared_images_and_listed_on_their_own(tmp_path):
    labels, prediction = fill(tmp_path, [[VANILLA]])["vanilla", CLEAN]
    fill(tmp_path, [[MASKING]], done=25)
    estimates = estimates_of(tmp_path)
    listed = frame(csv_rows.metric_records, estimates)
    assert listed[["n", "intended"]].to_numpy().tolist() == [[60, 60], [25, 60]]
    row = one(frame(csv_rows.summary_records, estimates), method="vanilla", metric="nll")
    assert row.n == 25
    assert row.value == pytest.approx(-prediction.log_probs[np.arange(25), labels[:25]].mean())
    unfinished, unshared = notes.gaps(estimates)
    assert unfinished == "Unfinished: 35 of 60 clean images are still to run for BMC."
    assert "25 of the 60 images of Vanilla" in unshared


def test_a_median_covers_only_sets_that_every_series_has(tmp_path):
    fill(tmp_path, [[VANILLA]], shifted(levels=(1, 3)))
    fill(tmp_path, [[MASKING]], shifted()[:2])
    for tier, sets in enumerate([{0: 6, 1: 3, 3: 3}, {0: 2, 1: 3, 3: 2}]):
        summary = frame(csv_rows.summary_records, estimates_of(tmp_path, tier=tier))
        medians = summary.query("metric == 'median_ece' and method == 'vanilla'")
        assert dict(zip(medians.severity, medians.sets, strict=True)) == sets


def test_a_series_without_results_does_not_empty_the_comparison(tmp_path):
    fill(tmp_path, [[VANILLA]])
    fill(tmp_path, [[MASKING]], done=0)
    estimates = estimates_of(tmp_path)
    assert set(frame(csv_rows.summary_records, estimates).n) == {60}
    assert "No results (clean) for BMC." in notes.gaps(estimates)


def test_unreadable_and_unlabelled_images_are_counted(tmp_path):
    ids = images_of(CLEAN, 10).ids
    images = Listing(ids, ids, ["", *ids[1:]], np.array([0, -1, -1, *range(7)]))
    writer = StoreWriter(tmp_path, Subject("photos", "cnn", "abc"))
    writer.update_manifest(CLEAN, images)
    declare(writer, [VANILLA], {CLEAN: 10})
    readable = images.select(range(1, 10))
    prediction = plausible(CLEAN, np.array(readable.truth))
    writer.append(VANILLA, CLEAN, [(readable, prediction)], {})
    estimates = estimates_of(tmp_path)
    row = one(frame(csv_rows.metric_records, estimates), method="vanilla")
    assert (row.intended, row.unreadable, row.n, row.labelled) == (10, 1, 9, 7)
    assert row.accuracy == (prediction.label[2:] == np.arange(7)).mean()
    unreadable, unlabelled = notes.gaps(estimates)
    assert unreadable == "Unreadable images, left out: 1 (clean/0)."
    assert "7 of the 9" in unlabelled


def test_seeds_keep_their_own_images_and_get_a_mean_and_spread(tmp_path):
    runs = [fill(tmp_path, [[VANILLA]], seed=seed, first=60 * seed) for seed in range(3)]
    expected = [ece(*outcome(*run["vanilla", CLEAN])) for run in runs]
    estimates = estimates_of(tmp_path)
    rows = frame(csv_rows.summary_records, estimates).query("metric == 'ece'")
    assert list(rows.series) == [f"Vanilla (seed {seed})" for seed in range(3)]
    assert list(rows.value) == pytest.approx(expected)
    row = one(frame(csv_rows.seed_records, estimates), series="Vanilla", metric="ece")
    assert (row.mean, row.sd, row.seeds) == pytest.approx(
        (np.mean(expected), np.std(expected, ddof=1), 3)
    )


def masking(**settings):
    return Inference("bmc", {"mask": 3, "hop": 1} | settings)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(masking(mask=10), {}), (masking(mask=2), {})], ["BMC (mask 2)", "BMC (mask 10)"]),
        ([(masking(budget=16), {})], ["BMC (approximate: budget 16)"]),
        (
            [(masking(tolerance=0.02), {}), (MASKING, {}), (VANILLA, {})],
            ["Vanilla", "BMC", "BMC (approximate: tolerance 0.02)"],
        ),
        (
            [(VANILLA, {}), (Inference("vanilla", precision="bf16"), {})],
            ["Vanilla (bf16)", "Vanilla (fp32)"],
        ),
        (
            [(VANILLA, {"weights_hash": h, "weights_source": f"{h}.pt"}) for h in "ab"],
            ["Vanilla (a.pt)", "Vanilla (b.pt)"],
        ),
        (
            [(VANILLA, {"weights_hash": h, "weights_source": f"{h}/w.pt"}) for h in "ab"],
            ["Vanilla (w.pt a)", "Vanilla (w.pt b)"],
        ),
        (
            [(VANILLA, {"description": {"input": {"size": [s, s], "bgr": 0}}}) for s in (224, 256)],
            ["Vanilla (size 224×224)", "Vanilla (size 256×256)"],
        ),
    ],
)
def test_labels_name_what_varies(tmp_path, runs, expected):
    for inference, subject in runs:
        fill(tmp_path, [[inference]], count=3, **subject)
    assert [entry.label for entry in estimates_of(tmp_path, resamples=0).study.entries] == expected
