"""Raw logs to a dataset."""
