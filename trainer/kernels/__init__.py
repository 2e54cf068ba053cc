"""The arithmetic of a step, twice: in plain PyTorch, and fused by Numba or Triton. `choice` picks one."""
