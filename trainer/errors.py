"""The trainer's own kind of failure."""

from hotset.schemas import HotsetError


class RunError(HotsetError):
    """A run cannot start or go on: its folder, its checkpoint, its device or its loss is at fault."""
