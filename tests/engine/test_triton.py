"""The GPU kernel without a GPU: run in Triton's interpreter, and compiled for two generations."""

import re
import sys

import pytest
import torch
from torch import nn

import bmc
from bmc.engine import lowering
from tests.engine.test_exactness import Residual
from tests.support.networks import error_of, randomised

triton = pytest.importorskip("triton")


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 5e-3)])
def test_in_the_interpreter(precision, limit, monkeypatch):
    """bfloat16 is left out, since the interpreter cannot multiply it."""
    from triton.runtime.interpreter import InterpretedFunction

    from bmc.engine import triton_convolution

    kernel = InterpretedFunction(triton_convolution.gather_matmul.fn)
    monkeypatch.setattr(triton_convolution, "gather_matmul", kernel)
    monkeypatch.setattr(lowering, "uses_triton", lambda weight: True)
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 40, 3, 2), nn.ReLU6(), Residual(40), nn.Conv2d(40, 136, 1), nn.Flatten()]
    network = randomised(nn.Sequential(*layers), (9, 11))
    forward = bmc.MaskedForward(network, (9, 11), 3, 4, precision, path="sparse", emulate=True)
    assert forward.path == "sparse", forward.reason
    kinds = {type(stage.operation) for stage in forward._passes.stages[1:]}
    assert kinds == {triton_convolution.TritonConvolution}
    assert error_of(forward, network, count=2) < limit


def compiled_for(capability, dtype, taps, **changes):
    from triton.backends.compiler import GPUTarget

    from bmc.engine.triton_convolution import gather_matmul, tiling

    tiles = tiling(256, 256, taps, int(dtype[2:]) // 8)._asdict() | changes
    options = {name: tiles.pop(name) for name in ("num_warps", "num_stages", "enable_fp_fusion")}
    constants = {"ONE_TAP": taps == 1, "PRECISION": "tf32" if dtype == "fp32" else "ieee", **tiles}
    pointers = dict.fromkeys(("source", "weight", "bias", "residual", "target"), f"*{dtype}")
    types = {**pointers, "table": "*i32", "residual_table": "*i32", "low": "fp32", "high": "fp32"}
    names = gather_matmul.arg_names
    signature = {
        name: "constexpr" if name in constants else types.get(name, "i32") for name in names
    }
    aligned = {
        (names.index(n),): [["tt.divisibility", 16]] for n in (*pointers, "inputs", "outputs")
    }
    source = triton.compiler.ASTSource(gather_matmul, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def operand_buffers(compiled):
    """How many tiles of each operand of the product shared memory holds at once."""
    rings = re.findall(r"local_alloc.*memdesc<(\d+)x\d+x\d+xf", compiled.asm["ttgir"])
    return list(map(int, rings))


# Hopper's product reads shared memory while it runs, so it needs one more buffer to overlap.
@pytest.mark.parametrize(
    ("capability", "dtype", "taps", "instruction", "buffers"),
    [(80, "fp16", 9, "mma.sync", 2), (80, "fp16", 1, "mma.sync", 2), (90, "fp32", 9, "wgmma", 3)],
)
def test_it_compiles_to_a_pipeline_on_tensor_cores(capability, dtype, taps, instruction, buffers):
    compiled = compiled_for(capability, dtype, taps)
    assert instruction in compiled.asm["ptx"]
    assert operand_buffers(compiled) == [buffers, buffers]
    assert compiled.metadata.shared <= 99 * 1024  # the least that these generations offer


def test_three_stages_would_not_pipeline_the_gather():
    assert operand_buffers(compiled_for(80, "fp16", 9, num_stages=3)) == [1, 1]


def test_a_triton_that_cannot_start_is_left_out(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert not lowering.triton_works.__wrapped__()
    assert "Running without Triton" in caplog.text
