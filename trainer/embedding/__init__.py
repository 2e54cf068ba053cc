"""The embedding tables: where their rows live, and how they are looked up, updated and moved."""
