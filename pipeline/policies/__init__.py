"""How hot rows are picked."""
