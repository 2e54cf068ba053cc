"""Where and how stages run: executors, memory, scratch files, locks and progress. Nothing here shapes a result."""
