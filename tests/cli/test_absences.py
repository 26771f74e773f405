import pytest

from bmc.cli.absences import absences
from bmc.data.benchmark import Benchmark
from bmc.errors import MissingError
from tests.support.datasets import configured


@pytest.mark.parametrize("offline", [False, True])
def test_what_a_run_can_fetch_is_a_problem_only_offline(offline, tmp_path, monkeypatch):
    monkeypatch.setenv("BMC_OFFLINE", str(int(offline)))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    benchmark = configured("places365", tmp_path)
    problems, downloads = absences(benchmark, ["clean"], "vgg16_places365", None)
    data, *weights = problems + downloads
    assert "Places365" in data and "weights are missing" in weights[0]
    assert (downloads if offline else problems) == []
    assert list(tmp_path.iterdir()) == []


def test_a_subclass_reports_absent_data_by_raising_whatever_its_words(tmp_path):
    class Mine(Benchmark):
        def clean(self, model):
            raise MissingError("A run will fetch it.")

    problems, downloads = absences(Mine("mine"), ["clean"], "resnet18", tmp_path / "none.pt")
    assert problems[0] == "A run will fetch it." and "no weights file" in problems[1]
    assert downloads == []
