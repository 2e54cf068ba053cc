"""The stages. Each takes records of `data` and returns one, and none imports another. docs/design.md has the order."""
