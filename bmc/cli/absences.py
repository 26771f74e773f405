"""The data and weights that a job lacks."""

from collections.abc import Iterable
from pathlib import Path

from bmc.data.benchmark import Absence, Benchmark
from bmc.downloads import is_offline
from bmc.models.loading import missing_weights, pending_downloads


def absences(
    benchmark: Benchmark, splits: Iterable[str], model_name: str, weights: str | Path | None
) -> tuple[list[str], list[str]]:
    """What would stop a job, and what it would download. Loads and downloads nothing."""
    absent = [*benchmark.missing(splits), *_absent_weights(model_name, weights)]
    problems = [one.message for one in absent if not one.will_fetch]
    downloads = [f"{one.message}\n  A run will fetch it." for one in absent if one.will_fetch]
    return problems, downloads


def _absent_weights(name: str, weights: str | Path | None) -> list[Absence]:
    offline = is_offline()
    lead = "BMC_OFFLINE is set, and these" if offline else "These"
    pending = [
        Absence(f"{lead} weights are missing: {files}", will_fetch=not offline)
        for files in pending_downloads(name, weights)
    ]
    return pending + [Absence(problem) for problem in missing_weights(name, weights)]
