"""The arithmetic of a step, three times: in plain PyTorch, in Numba for the CPU, and in Triton for a GPU.

`choice` picks one set, and `fused` builds a model's layers from it.
"""
