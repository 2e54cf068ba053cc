"""An MLP's hidden widths, as both commands' `--bottom` and `--top` spell them."""

from hotset.schemas.errors import SettingsError


def parse_widths(name: str, text: str | None) -> tuple[int, ...] | None:
    """An empty text is no hidden layer."""
    if text is None:
        return None
    widths = [width.strip() for width in text.split(",")] if text else []
    if not all(width.isdecimal() and int(width) for width in widths):
        raise SettingsError(f"{name} is {text!r}, but must be widths of at least 1 with commas, such as 512,256.")
    return tuple(map(int, widths))
