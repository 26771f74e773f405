"""The GPU kernel without a GPU: run in Triton's interpreter, and compiled for two generations."""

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


@pytest.mark.parametrize(
    ("capability", "dtype", "instruction"), [(80, "fp16", "mma.sync"), (90, "fp32", "wgmma")]
)
def test_it_compiles_to_tensor_core_instructions(capability, dtype, instruction):
    from triton.backends.compiler import GPUTarget

    from bmc.engine.triton_convolution import gather_matmul, tiling

    tiles = tiling(256, 256, 9, int(dtype[2:]) // 8)._asdict()
    options = {name: tiles.pop(name) for name in ("num_warps", "num_stages", "enable_fp_fusion")}
    constants = {"ONE_TAP": False, "PRECISION": "tf32" if dtype == "fp32" else "ieee", **tiles}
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
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    assert instruction in compiled.asm["ptx"]
    assert "cp.async" in compiled.asm["ptx"]  # the gather is pipelined
    assert compiled.metadata.shared <= 99 * 1024  # the least that these generations offer


def test_a_triton_that_cannot_start_is_left_out(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert not lowering.triton_works.__wrapped__()
    assert "Running without Triton" in caplog.text
