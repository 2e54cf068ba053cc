"""The checks that `hotset verify` makes. Each notes its faults and goes on, so that one run names them all."""
