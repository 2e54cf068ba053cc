"""The versions on which scratch files and the bytes of shards depend."""

import functools
import importlib.metadata


@functools.cache
def versions() -> dict[str, str | None]:
    """None stands for a package that is run from a checkout, without being installed."""
    return {name: _version(name) for name in ("hotset", "distributed", "numpy", "polars", "pyarrow")}


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None
