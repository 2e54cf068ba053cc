"""The stages, in the order in which `hotset.pipeline.preprocessing` lists them. docs/design.md draws the flow."""
