"""`hotset schema`: a draft schema from a log's first rows."""

from hotset.pipeline.options import SchemaOptions, taking
from hotset.pipeline.tools.drafts.draft import draft
from hotset.pipeline.tools.drafts.peek import peek


@taking(SchemaOptions)
def schema(options: SchemaOptions) -> str:
    """The text of a TOML file for the logs `inputs`, with a comment on each guess. `label` names the label's column."""
    return draft(peek(options.inputs), options.label)
