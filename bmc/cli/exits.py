"""How every command ends when the cause is the user's to mend."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bmc.errors import BmcError


@contextmanager
def plain_errors() -> Iterator[None]:
    """One message and a non-zero exit, with no traceback."""
    try:
        yield
    except (BmcError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
        sys.exit(130)
