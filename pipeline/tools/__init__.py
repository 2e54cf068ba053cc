"""What helps with logs and is no part of a run: drafts of schemas, and generated logs."""
