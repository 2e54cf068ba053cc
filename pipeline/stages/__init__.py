"""The stages, in the order in which `hotset.pipeline.preprocessing` lists them. See docs/design.md."""
