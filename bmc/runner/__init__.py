"""Streams images through methods into the store, and skips what the store already holds."""

from bmc.runner.planning import set_name
from bmc.runner.running import RunSummary, run, shared_setup

__all__ = ["RunSummary", "run", "set_name", "shared_setup"]
