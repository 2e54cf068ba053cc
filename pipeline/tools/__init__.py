"""What is no part of a run: the checks of `verify`, the writers of `export`, drafts of schemas, and generated logs."""
