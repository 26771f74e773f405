"""The types and ranges of bmc-run's settings, checked before anything is loaded."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from bmc.cli.configs import CONFIGS
from bmc.cli.launch import unknown_key
from bmc.data.benchmark import SPLITS
from bmc.errors import BmcError
from bmc.report.build import MAX_BINS

_AT_LEAST = {"limit": 1, "skip": 0, "batch_size": 1, "workers": 0, "shards": 1, "bins": 1}


@dataclass
class RunSettings:
    """configs/run.yaml, resolved, so that it can be sent to other processes."""

    dataset: dict[str, Any]
    model: dict[str, Any]
    method: dict[str, Any]
    scores: Any
    split: Any
    limit: int | None
    skip: int
    seed: int
    sample_seed: int
    device: str
    devices: Any
    precision: str
    emulate: bool
    path: str
    batch_size: int | None
    workers: int | None
    shards: int
    shard: int
    data_root: str
    out: str
    check: bool
    report: bool
    bins: int
    preset: str | None
    is_swept: bool = False
    """Whether it is one job of a multirun."""

    def __post_init__(self) -> None:
        for name, least in _AT_LEAST.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise BmcError(f"{name} must be at least {least}, not {value}.")
        if self.bins > MAX_BINS:
            raise BmcError(f"bins must be at most {MAX_BINS:,}, not {self.bins}.")
        if not 0 <= self.shard < self.shards:
            raise BmcError(
                f"shard counts from 0 and must be below shards={self.shards}, not {self.shard}."
            )
        if not self.splits or any(split not in SPLITS for split in self.splits):
            raise BmcError(f"split is all, {', '.join(SPLITS)} or a list, not {self.split!r}.")
        self.scores = [str(name) for name in as_list(self.scores or [])]
        # Hydra lets `+method.typo=1` through, and nothing would read it.
        known = set(OmegaConf.load(CONFIGS / "run.yaml").method).union(*self.methods)
        if unread := [key for key in _plain_keys(self.method) if key not in known]:
            raise BmcError(unknown_key(f"method.{unread[0]}"))

    @property
    def methods(self) -> list[dict[str, Any]]:
        """Everything under `method` that has a `_target_`."""
        return list(_targets(self.method))

    @property
    def splits(self) -> list[str]:
        return list(SPLITS) if self.split == "all" else as_list(self.split)

    @property
    def folder(self) -> Path:
        return Path(self.out)


@dataclass(frozen=True)
class Outcome:
    """What a job sends back."""

    settings: RunSettings
    problems: list[str] = field(default_factory=list)
    downloads: list[str] = field(default_factory=list)
    method_seconds: float = 0.0


def read_settings(config: DictConfig) -> RunSettings:
    values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    swept = {"is_swept": HydraConfig.get().mode == RunMode.MULTIRUN}
    merged = OmegaConf.merge(OmegaConf.structured(RunSettings), values, swept)
    return cast(RunSettings, OmegaConf.to_object(merged))


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _targets(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "_target_" in config:
        yield config
        return
    for value in config.values():
        if isinstance(value, dict):
            yield from _targets(value)


def _plain_keys(config: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """The dotted keys of the values that lie outside every `_target_`."""
    if "_target_" not in config:
        for key, value in config.items():
            if isinstance(value, dict):
                yield from _plain_keys(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}"
