"""What a run says while it works. All of it goes to standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """Shown only for work that takes a while; in a log file it is redrawn rarely."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(items, delay=2, mininterval=interval, smoothing=0.1, dynamic_ncols=True, **options)


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
