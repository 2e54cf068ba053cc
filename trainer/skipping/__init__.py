"""Finding stale rows, and skipping the work spent on them."""
