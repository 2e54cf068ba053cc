"""`hotset schema`: a draft schema from a log's first rows."""

from hotset.pipeline.inputs.files import Paths
from hotset.pipeline.tools.drafts.draft import draft
from hotset.pipeline.tools.drafts.peek import peek


def schema(inputs: Paths, *, label: str | None = None) -> str:
    """The text of a TOML file for the logs `inputs`, with a comment on each guess. `label` names the label's column."""
    return draft(peek(inputs), label)
