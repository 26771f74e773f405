"""The report folder: when it is rebuilt, and what a rebuild may touch."""

import json
import subprocess
import sys

import pytest
from pandas import read_csv

from bmc.cli.report import main
from bmc.errors import BmcError
from bmc.report import build, build_report, drawing
from bmc.store import Store
from tests.support.reports import CLEAN, MASKING, NOISE, VANILLA, fill, shifted


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A small store. Pictures take most of a build's time, and are tested elsewhere."""
    monkeypatch.setattr(drawing, "pictures", lambda chart, look: {"png": chart.subtitle.encode()})
    fill(tmp_path, [[VANILLA]], count=20)
    return tmp_path


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_it_is_rebuilt_only_when_something_has_changed(out):
    first = build_report(out)
    again = build_report(out)
    assert (first.rebuilt, again.rebuilt, again.text) == (True, False, first.text)
    fill(out, [[MASKING]], count=20)
    assert "BMC" in build_report(out).text
    (out / "report/index.html").unlink()
    assert build_report(out).rebuilt
    (out / "report" / build.RECORD).write_text("{")
    assert build_report(out).rebuilt
    assert build_report(out, force=True).rebuilt
    assert not build_report(out).rebuilt


def test_the_command_takes_the_bin_count(out, capsys):
    main([str(out)])
    main([str(out), "--bins", "1", "--resamples", "0"])
    (row,) = read_csv(out / "report/metrics.csv").itertuples()
    assert row.ece == pytest.approx(abs(row.accuracy - row.confidence), abs=1e-5)
    assert read_csv(out / "report/summary.csv").low.isna().all()
    assert str(out / "report/index.html") in capsys.readouterr().out


def test_a_rebuild_removes_its_own_stale_files_and_nothing_else(out):
    fill(out, [[VANILLA]], count=20, dataset="other")
    folder = build_report(out).folder
    for name in ("notes.txt", "other/cnn/figure_mine.png"):
        (folder / name).write_text("mine")
    (out / "outside.txt").write_text("mine")
    record = json.loads((folder / build.RECORD).read_text())
    record["files"] += ["../outside.txt", str(out / "outside.txt")]
    (folder / build.RECORD).write_text(json.dumps(record))
    (out / "predictions/other/catalog.json").unlink()
    build_report(out)
    assert files(folder / "other") == {"cnn/figure_mine.png": b"mine"}
    assert (folder / "notes.txt").exists()
    assert (out / "outside.txt").exists()


def test_a_failure_while_drawing_leaves_the_old_report(out, monkeypatch):
    before = files(build_report(out).folder)
    monkeypatch.setattr(drawing, "pictures", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build_report(out, bins=5)
    assert files(out / "report") == before


def test_a_build_cut_short_while_writing_is_done_again(out, monkeypatch):
    before, write = files(build_report(out).folder), build._write

    def until_the_page(path, content):
        if path.name == "index.html":
            raise OSError("No space left on device")
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(build, "_write", until_the_page)
        build_report(out, bins=5)
    assert files(build_report(out).folder) == before


def test_rows_that_arrive_during_a_build_reach_the_next_one(out, monkeypatch):
    read = Store.reduced

    def read_while_a_job_writes(*arguments, **options):
        fill(out, [[MASKING]], count=20)
        return read(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "reduced", read_while_a_job_writes)
        assert "BMC" not in build_report(out).text
    assert "BMC" in build_report(out).text


def test_racing_processes_build_once_and_never_import_torch(tmp_path):
    fill(tmp_path, [[VANILLA]], [NOISE], count=20)
    code = (
        "import sys; from bmc.report import build_report;"
        "built = build_report(sys.argv[1]).rebuilt;"
        "print(built, *(name for name in ('torch', 'matplotlib') if name in sys.modules))"
    )
    command = [sys.executable, "-c", code, tmp_path]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    answers = sorted(job.communicate()[0].strip() for job in jobs)
    assert answers == ["False", "False", "True matplotlib"]


def test_the_terminal_summarises_the_shifted_sets(out):
    fill(out, [[VANILLA]], shifted(levels=(1, 2, 3), types="abcde"), count=20)
    text = build_report(out, resamples=0).text
    median = read_csv(out / "report/metrics.csv").query("split == 'shift'").ece.median()
    (row,) = (line for line in text.splitlines() if line.startswith("Vanilla"))
    assert row.split()[-2] == f"{median:.3f}"
    assert "generated corruptions, n = 300 in 15 sets" in text


def test_a_run_that_has_stored_nothing_yet_says_so(tmp_path):
    fill(tmp_path, sets=[CLEAN, NOISE], done=0)
    report = build_report(tmp_path)
    assert "60 of 60 clean, 60 of 60 OOD images are still to run" in report.text
    assert set(read_csv(report.folder / "metrics.csv").n) == {0}


def test_a_folder_without_predictions_is_refused_and_left_alone(tmp_path):
    with pytest.raises(SystemExit, match="holds no predictions"):
        main([str(tmp_path)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", [{"bins": 0}, {"bins": 2.5}, {"bins": 10**9}, {"resamples": -1}])
def test_bad_options_are_refused(out, option):
    with pytest.raises(BmcError, match=f"{next(iter(option))} must be a whole number"):
        build_report(out, **option)
