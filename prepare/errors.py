"""The failures that a user can mend. The command shows each as a message, with no traceback."""


class DataError(Exception):
    """A source or a cache holds bad data. The message names the file and the place in it."""


class SettingsError(ValueError):
    """A setting, or a combination of settings, is not allowed."""


class RunError(OSError):
    """The data is fine, but the run cannot go on: a full disk, a dead worker, a taken name."""
