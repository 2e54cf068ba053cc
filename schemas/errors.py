"""Failures that a user can fix. The commands print these as one message, without a traceback."""


class HotsetError(Exception):
    """The message names the place, the cause and, where there is one, the way out."""


class SettingsError(HotsetError):
    """An option is out of range, or at odds with another."""


class InputError(HotsetError):
    """A raw log is missing, damaged or ambiguous."""


class DatasetError(HotsetError):
    """A dataset is missing, damaged, in use, or of a format that this version does not know."""


class StoreError(HotsetError, OSError):
    """An object store is down, or refuses a request."""
