"""Sizes as users spell them."""

import pytest

from hotset.pipeline.settings import parse_size
from hotset.schemas import SettingsError


@pytest.mark.parametrize(
    ("text", "size"),
    [
        (4096, 4096),
        ("100B", 100),
        ("2k", 2000),
        ("2Ki", 2048),
        ("4.1MB", 4_100_000),
        (" .5 GiB", 2**29),
        ("1tb", 10**12),
    ],
)
def test_a_size(text, size):
    assert parse_size("--memory", text) == size


@pytest.mark.parametrize("text", ["", "MiB", "1.5", "1e6", "4 G B"])
def test_what_is_no_size(text):
    with pytest.raises(SettingsError, match="expected a size"):
        parse_size("--memory", text)
