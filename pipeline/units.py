"""Numbers as people read them."""

import math


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' or size >= 100 else 1}f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def format_share(share: float | None) -> str:
    """To one decimal, and never 0% or 100% by rounding alone."""
    if share is None:
        return "n/a"
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def format_bound(share: float | None) -> str:
    """Rounded up, so that it is still a bound."""
    return format_share(None if share is None else math.ceil(round(share * 1000, 9)) / 1000)


def format_floor(share: float) -> str:
    """Rounded down, for a share that is promised."""
    return format_share(math.floor(round(share * 1000, 9)) / 1000)


def budget_option(size: int, *, down: bool = False) -> str:
    """A size as `--hot-budget` takes it: a whole number of some unit, rounded up by under 1%, or `down`."""
    power = max(power for power in range(4) if size % 1024**power == 0 or size >= 100 * 1024**power)
    number = size // 1024**power if down else -(-size // 1024**power)
    return f"{number}{('B', 'KiB', 'MiB', 'GiB')[power]}"
