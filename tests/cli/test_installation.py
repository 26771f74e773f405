"""The package as users get it. Its dependencies are borrowed from the running environment."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest

PROJECT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_a_sweep(tmp_path, source):
    environment = tmp_path / "venv"
    venv.create(environment, with_pip=True)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["XDG_CACHE_HOME"] = str(tmp_path / "cache")

    def call(program, *arguments):
        command = [environment / "bin" / program, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    if source == "wheel":
        call("pip", "wheel", "--no-deps", PROJECT)
        call("pip", "install", "--no-deps", *tmp_path.glob("*.whl"))
    else:
        call("pip", "install", "--no-deps", f"git+{PROJECT.as_uri()}")
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    assert str(packages) in call("python", "-c", "from bmc.cli.configs import *; print(CONFIGS)")
    assert "index.html" in call("bmc-run", "limit=5")
    call("bmc-run", "-m", "method=bmc", "method.mask=3,5", "limit=5")
    metrics = pd.read_csv(tmp_path / "outputs" / "report" / "metrics.csv")
    assert set(metrics[metrics.method == "bmc"]["mask"]) == {3, 5}
