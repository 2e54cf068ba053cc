"""Settings for a process that runs one command and ends. A library may not make them for its caller."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_KEPT_BYTES = 256 << 20


def tune() -> None:
    # The libraries make many objects that live to the end. The collector would go through them again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # Keep a task's freed arrays for the next, or the system must clear new pages for each.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)  # only the first arena can hold over 64 MiB in one piece
        libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
