"""Compile each Triton kernel for a GPU that need not be there, with the arguments that its launcher gives it.

The compiler refuses some things that the interpreter accepts. Prints the size of each kernel's cubin.
"""

import json
import sys
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from hotset.trainer.kernels import fused, gpu
from hotset.trainer.kernels.interface import Rule
from tests.trainer.kernels import test_fused

TYPES = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.bool: "*u1",
    int: "i32",
    float: "fp32",
}


def main(architecture):
    cubin_bytes = {}

    def compile_only(kernel, *arguments, grid, warmup, **options):
        signature = {}
        constants = {}
        for parameter, value in zip(kernel.params, arguments, strict=True):
            if parameter.is_constexpr or (type(value) is int and value == 1):  # as a launch treats a one
                signature[parameter.name] = "constexpr"
                constants[parameter.name] = value
            else:
                signature[parameter.name] = TYPES[getattr(value, "dtype", type(value))]
        source = ASTSource(kernel, signature, constants)
        compiled = triton.compile(source, target=GPUTarget("cuda", architecture, 32), options=options)
        cubin_bytes[kernel.__name__] = len(compiled.asm["cubin"])

    kernels = fused.kernels_of(gpu)
    with mock.patch.object(triton.JITFunction, "run", compile_only):
        test_fused.interaction(kernels, 2, 16, 26)
        test_fused.interaction(kernels, 2, 70, 66, slot_type=torch.int64)
        test_fused.perceptron(kernels, 300, (40, 1))
        test_fused.update(kernels, Rule.ADAGRAD, 150, 16)
        test_fused.update(kernels, Rule.SGD, 1, 70, watched=1, slot_type=torch.int64)
        test_fused.update(kernels, Rule.ROWWISE_ADAGRAD, 150, 70)
        for rule in Rule:
            test_fused.descent(kernels, rule, 2500)
        kernels.loss_gradient(*torch.zeros(3, 5), 0.5, torch.zeros(2, dtype=torch.float64))
    print(json.dumps(cubin_bytes))


if __name__ == "__main__":
    main(int(sys.argv[1]))
