"""Running a command's jobs through Hydra, with its errors and theirs as plain messages."""

# Loaded on first use, so that --help and mistakes are answered at once.
__lazy_modules__ = [
    "hydra",
    "hydra.core.global_hydra",
    "hydra.core.override_parser.overrides_parser",
    "hydra.core.override_parser.types",
    "hydra.errors",
    "omegaconf",
    "omegaconf.errors",
]

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, InstantiationException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from bmc.cli.configs import CONFIGS
from bmc.errors import BmcError


def hydra_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    """Hydra's usual flags. Its own parser would compose the configuration just to print help."""
    parser = argparse.ArgumentParser(
        program, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over KEY=A,B,C")
    parser.add_argument(
        "-c", "--cfg", choices=["job", "hydra", "all"], help="print the configuration; run nothing"
    )
    parser.add_argument("--resolve", action="store_true", help="with --cfg, fill in each ${...}")
    parser.add_argument(
        "-cd", "--config-dir", type=Path, metavar="DIR", help="a folder of your own YAML files"
    )
    return parser


def launch[T](
    config_name: str, job: Callable[[DictConfig], T], arguments: argparse.Namespace
) -> list[T | BmcError]:
    """Each job's result, or the error that stopped it. A failed job does not stop the others."""
    overrides = [_quoted_if_needed(text, arguments.multirun) for text in arguments.overrides]
    if arguments.config_dir:
        if not arguments.config_dir.is_dir():
            raise BmcError(f"--config-dir {arguments.config_dir} is not a folder.")
        overrides.append(f"hydra.searchpath=[{_quote(f'file://{arguments.config_dir.resolve()}')}]")
    task = partial(result_or_error, job)
    # Not @hydra.main, which keeps the jobs' results to itself and prints tracebacks.
    with initialize_config_dir(str(CONFIGS), job_name=config_name, version_base="1.3"):
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        try:
            if arguments.cfg:
                hydra.show_cfg(config_name, overrides, arguments.cfg, None, arguments.resolve)
                return []
            if arguments.multirun:
                batches = hydra.multirun(config_name, task, [*overrides, "hydra.mode=MULTIRUN"])
                return [ended.return_value for batch in batches for ended in batch]
            return [hydra.run(config_name, task, overrides).return_value]
        except (HydraException, OmegaConfBaseException) as error:
            raise BmcError(_explain(error)) from error
        except ValueError as error:
            if not str(error).startswith("Config group override"):  # Hydra has no type for it
                raise
            raise BmcError("dataset, model and the like take a name, not a number.") from error
        except RuntimeError as error:
            if not _is_launcher_failure(error):
                raise
            raise BmcError(f"the launcher failed; what is stored is safe. {error}") from error


def raise_errors(outcomes: Sequence[object]) -> None:
    """Raise the jobs' errors as one, each distinct message once."""
    errors = [str(outcome) for outcome in outcomes if isinstance(outcome, BmcError)]
    if errors:
        count = f"{len(errors)} of {len(outcomes)} jobs failed.\n" if len(outcomes) > 1 else ""
        raise BmcError(count + "\n".join(dict.fromkeys(errors)))


def result_or_error[C, T](job: Callable[[C], T], config: C) -> T | BmcError:
    """Returned, not raised, since launchers wrap what a job raises in a traceback."""
    try:
        try:
            return job(config)
        except InstantiationException as error:
            cause = error.__cause__
            if isinstance(cause, TypeError) and "unexpected keyword" in str(cause):
                raise BmcError(unknown_key(str(cause).split("'")[1])) from error
            raise cause or error from None
    except OmegaConfBaseException as error:
        return BmcError(_explain(error))
    except (BmcError, OSError) as error:
        return BmcError(str(error))


def unknown_key(key: str) -> str:
    return f"unknown key {key!r}. `--cfg job` lists the keys."


def _is_launcher_failure(error: RuntimeError) -> bool:
    """A job that was killed, timed out or was refused, as opposed to a bug in it."""
    if isinstance(error, BrokenExecutor):
        return True
    submitit = sys.modules.get("submitit.core.utils")  # optional, and loaded by its launchers
    if submitit is None:
        return False
    kinds = submitit.UncompletedJobError | submitit.FailedSubmissionError
    return isinstance(error, kinds) or 'detect "srun"' in str(error)  # a bare RuntimeError


def _quote(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


def _quoted_if_needed(override: str, multirun: bool) -> str:
    """Hydra's grammar rejects bare `=`, brackets and accents, all of which paths may hold."""
    key, equals, value = override.partition("=")
    if value.startswith("~/"):  # which shells leave alone after an equals sign
        value = str(Path(value).expanduser())
        override = f"{key}={value}"
    quoted = f"{key}={_quote(value)}"
    try:
        is_sweep = OverridesParser.create().parse_override(override).is_sweep_override()
    except HydraException as error:
        if not equals:
            raise BmcError(f"expected KEY=VALUE, but found {override!r}; see --help.") from error
        if multirun and "," in value:
            each = ",".join(map(_quote, value.split(",")))
            raise BmcError(
                f'{override} needs quotes: "{quoted}" for one value, "{key}={each}" for a sweep.'
            ) from error
        return quoted
    if is_sweep and not multirun:
        raise BmcError(f'{override} is a sweep: add -m, or write "{quoted}" for one value.')
    return override


def _explain(error: Exception) -> str:
    """Hydra's or OmegaConf's message, without their internals."""
    if isinstance(error, MissingConfigException):
        return _explain_missing(error)
    text, cause = str(error).strip(), error.__cause__
    if isinstance(error, ConfigAttributeError | ConfigKeyError):
        return unknown_key(str(error.key))
    # Only Hydra's text holds the whole key as it was typed.
    if unknown := re.match(r"Could not override '(.+?)'", text):
        return unknown_key(unknown[1])
    if isinstance(error, HydraException) and isinstance(cause, OmegaConfBaseException):
        text = f"{text}: {cause}"
    text = re.split(r"\n\s+full_key:", text)[0]
    key = getattr(error, "full_key", None)
    return f"{key}: {text}" if key else text


def _explain_missing(error: "MissingConfigException") -> str:
    """For a choice that its group lacks, such as `method=bnc`."""
    text = str(error).split("Config search path:")[0].strip()
    group, _, name = (error.missing_cfg_file or "").partition("/")
    if group == "model":
        return f"{text}\n\nA timm or torchvision model is given as model=custom model.name={name}"
    is_submitit = group == "hydra" and name.startswith("launcher/submitit")
    if is_submitit and not find_spec("hydra_plugins.hydra_submitit_launcher"):
        return (
            "the submitit launchers need the slurm extra: "
            'pip install "block-masking-confidence[slurm]", or ".[slurm]" in a checkout.'
        )
    return text
