"""Importing what a user names as `package.module:name`."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path

from bmc.errors import BmcError


def imported(reference: str) -> Callable:
    module, _, attribute = reference.rpartition(":")
    if not module or not attribute or module.endswith(".py") or "/" in module:
        raise BmcError(
            f"Write {reference} as package.module:function, as in an import statement: "
            "nets/small.py's build() is nets.small:build."
        )
    # Installed commands do not search the current folder as `python` does. It stays on the path
    # so that loader workers can import the module too.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(reference)
    except Exception as error:  # Importing runs the user's code.
        raise BmcError(
            f"Cannot import {reference} ({type(error).__name__}: {error}). "
            "The module must be installed, or lie in the current folder."
        ) from error
    if not callable(found):
        raise BmcError(f"{reference} is a {type(found).__name__}, not a function.")
    return found
