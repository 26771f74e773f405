"""The errors that a user can cause and mend. Commands print them without a traceback."""


class BmcError(Exception):
    """Bad input or settings; the message names the cause and, where there is one, the fix."""


class MissingError(BmcError):
    """Data or weights are absent; the message says what to get and where to put it."""


class UnreadableImageError(BmcError):
    """One image cannot be read. A run names it, counts it and goes on."""
