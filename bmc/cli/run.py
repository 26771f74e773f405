"""Run confidence methods on a dataset, store the predictions and write the report.

With no arguments it runs an offline demo. A rerun computes only what is missing.

examples:
  bmc-run dataset=places365 method=bmc
  bmc-run dataset=cifar10 dataset.root=DIR model.weights=FILE split=clean limit=1000
  bmc-run dataset=folder dataset.root=DIR model.name=resnet50.tv_in1k
  bmc-run dataset=cifar10 method=compare limit=500
  bmc-run -m method=bmc method.mask=3,5 seed=0,1,2
  bmc-run -m experiment=cifar10,imagenet,inaturalist,places365,ensemble check=true

main keys (the first value is the default; --cfg job lists all):
  dataset     digits | cifar10 | imagenet | inaturalist | places365 | folder
  model       follows the dataset; model.weights=FILE names a local checkpoint
  method      all | compare | vanilla | mc_dropout | bmc | ensemble | tta | witnesses |
              few_passes | deep_ensemble. all is the paper's four; witnesses is our confidence,
              and few_passes compares it with softmax
  method.*    mask, hop, fill, alpha, sigma_scale, budget, tolerance; passes, rate, placement;
              views, flip; members
  scores      more to report, from [product,entropy,energy,max_logit,temperature,knn]
  experiment  a preset with the paper's model and counts, as in the last example
  split       all | clean | shift | ood
  limit       at most this many images per set
  precision   fp32 | bf16 | fp16; emulate=true allows one that the device lacks
  path        auto | sparse | dense | plain: pins the engine's path
  device      auto | cpu | cuda:N; or devices=all to share the run among all GPUs
  data_root   data: the folder that holds the datasets
  out         outputs: the folder for predictions/, report/ and logs/
  check       true checks the settings, lists missing data and weights, and runs nothing
  report      false leaves the report to bmc-report
"""

# Loaded on first use, so that --help and mistakes are answered at once.
__lazy_modules__ = [
    "bmc.cli.devices",
    "bmc.cli.run_job",
    "bmc.cli.run_settings",
    "bmc.report",
    "omegaconf",
]

import sys
import time
from collections.abc import Sequence

from omegaconf import DictConfig

from bmc.cli.devices import run_on_devices
from bmc.cli.exits import plain_errors
from bmc.cli.launch import hydra_parser, launch, raise_errors
from bmc.cli.run_job import job_absences, rehearse
from bmc.cli.run_settings import Outcome, RunSettings, read_settings
from bmc.errors import BmcError, MissingError
from bmc.report import build_report


def main(argv: Sequence[str] | None = None) -> None:
    started = time.perf_counter()
    arguments = hydra_parser("bmc-run", __doc__).parse_intermixed_args(argv)
    with plain_errors():
        ended = launch("run", _job, arguments)
        outcomes = [outcome for outcome in ended if not isinstance(outcome, BmcError)]
        # Here and not in each job, so that a sweep builds its report once.
        _report([outcome.settings for outcome in outcomes if not outcome.settings.check])
        checked = [outcome for outcome in outcomes if outcome.settings.check]
        problems = _print_absences(checked)
        raise_errors(ended)
        if problems:
            raise MissingError(f"{problems} of the above must be put right before a run.")
        if checked:
            print("Nothing stands in the way of a run.")
        elif outcomes:
            _print_time(outcomes, time.perf_counter() - started)


def _job(config: DictConfig) -> Outcome:
    settings = read_settings(config)

    if settings.check:
        rehearse(settings)
        return Outcome(settings, *job_absences(settings))
    return Outcome(settings, method_seconds=run_on_devices(settings))


def _report(jobs: Sequence[RunSettings]) -> None:
    for out, bins in {job.folder: job.bins for job in jobs if job.report}.items():
        scores = [score for job in jobs if job.folder == out for score in job.scores]
        print(build_report(out, scores=scores, bins=bins).text)


def _print_time(outcomes: Sequence[Outcome], total: float) -> None:
    methods = sum(outcome.method_seconds for outcome in outcomes)
    summed = ", summed over the jobs" if len(outcomes) > 1 else ""
    print(f"Time: {total:.1f} s in all; {methods:.1f} s in the methods{summed}.", file=sys.stderr)


def _print_absences(outcomes: Sequence[Outcome]) -> int:
    """List each once, and count those that a run cannot fetch."""
    problems = dict.fromkeys(line for outcome in outcomes for line in outcome.problems)
    downloads = dict.fromkeys(line for outcome in outcomes for line in outcome.downloads)
    for message in [*downloads, *problems]:
        print(f"- {message}")
    return len(problems)


if __name__ == "__main__":
    main()
