"""Compile each Triton kernel for a GPU that need not be there, with the arguments that its launcher gives it.

The compiler refuses some things that the interpreter accepts. Prints how many bytes of registers each kernel spills
to its stack, at the presets' sizes.
"""

import json
import re
import subprocess
import sys
import tempfile
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from hotset.trainer.kernels import gpu
from hotset.trainer.kernels.interface import Optimizer
from tests.trainer.kernels import test_fused

TYPES = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.bfloat16: "*bf16",
    int: "i32",
    float: "fp32",
}


def stack_bytes(cubin):
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])


def main(architecture):
    spilled = {}

    def compile_only(kernel, *arguments, grid, warmup, **options):
        signature = {}
        constants = {}
        aligned = {}
        for parameter, value in zip(kernel.params, arguments, strict=True):
            if parameter.is_constexpr or (type(value) is int and value == 1):  # as a launch treats a one
                signature[parameter.name] = "constexpr"
                constants[parameter.name] = value
            else:
                signature[parameter.name] = TYPES[getattr(value, "dtype", type(value))]
                if torch.is_tensor(value):
                    aligned[parameter.num,] = [["tt.divisibility", 16]]
        source = ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(source, target=GPUTarget("cuda", architecture, 32), options=options)
        spilled[kernel.__name__] = max(stack_bytes(compiled.asm["cubin"]), spilled.get(kernel.__name__, 0))

    with mock.patch.object(triton.JITFunction, "run", compile_only):
        for dim in (16, 64):
            test_fused.interaction(gpu, 2, dim, 26, padding=1)
            test_fused.update(gpu, Optimizer.ADAGRAD, 150, dim)
        test_fused.relu(gpu, 300, 512)
        test_fused.relu(gpu, 300, 16, torch.bfloat16)
        for optimizer in Optimizer:
            test_fused.descent(gpu, optimizer, 2500)
        test_fused.adam(gpu, 2500, 1)
        gpu.loss_backward(*torch.zeros(3, 5), 0.5, torch.zeros(2, dtype=torch.float64))
        of_presets = dict(spilled)
        test_fused.interaction(gpu, 2, 70, 66, slot_type=torch.int64)
        test_fused.update(gpu, Optimizer.SGD, 1, 70, slot_type=torch.int64)
        test_fused.update(gpu, Optimizer.ROWWISE_ADAGRAD, 150, 70)
    print(json.dumps(of_presets))


if __name__ == "__main__":
    main(int(sys.argv[1]))
