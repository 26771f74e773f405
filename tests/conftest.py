import os
from pathlib import Path

import pytest

os.environ["BMC_OFFLINE"] = "1"  # no test reaches a publisher
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already take the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_DATA = Path(os.environ.get("BMC_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not REAL_DATA.is_dir():
        pytest.skip("the sample data is absent; set BMC_TEST_DATA to its folder")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def real_data():
    return REAL_DATA.resolve()


@pytest.fixture
def without_tf32():
    import torch

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
