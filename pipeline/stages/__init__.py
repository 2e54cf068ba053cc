"""The stages, in the order in which `hotset.pipeline.commands.preprocess` lists them. See docs/design.md."""
