"""The failures that a user can mend. The command shows each as a message, with no traceback."""

from prepare.messages import printable


class _Printable(Exception):
    """Messages hold the names of files, which must not be able to command a terminal."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DataError(_Printable):
    """A source or a cache holds bad data. The message names the file and the place in it."""


class SettingsError(_Printable, ValueError):
    """A setting, or a combination of settings, is not allowed."""


class RunError(_Printable, OSError):
    """The data is fine, but the run cannot go on: a full disk, a dead worker, a taken name."""
