"""What an exported file has in place of the build cache, NVFP4Tensor and `verify`.

Nothing here runs in this package. It is copied, with the step's own values for the four constants.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import importlib.metadata
import inspect
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import swizzle
from common.runtime import compiler, gpu
from common.runtime.launch import Kernel
from common.runtime.operands import OUTPUT_COLUMNS, Problem
from common.runtime.targets import Target
from common.sizes import round_up
from ladder.running import fusion

ROLES: Any = None
TARGET: Any = None
EDITED_PTX: dict[str, str] = {}
FUSED: Any = None

CUBINS: dict[str, bytes] = {}


class Operand(NamedTuple):
    """A [rows, K] matrix whose values are `e2m1(code) * block scale * tensor scale`."""

    codes: torch.Tensor
    """uint8 [rows, K/2], with the even index in the low nibble."""
    scales: torch.Tensor
    """float8_e4m3fn [rows, K/16], row-major."""
    tensor_scale: torch.Tensor
    """One FP32 number, on the same device."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), 2 * self.codes.shape[1]

    @property
    def device(self) -> torch.device:
        return self.codes.device

    def repacked_scales(self, repack: Callable[..., torch.Tensor] = swizzle) -> torch.Tensor:
        """This runs at every call. To time the GEMM, keep its result."""
        return repack(self.scales)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=self.device)
        codes = torch.stack([self.codes & 15, self.codes >> 4], -1).flatten(1).long()
        scales = (self.scales.float() * self.tensor_scale).repeat_interleave(BLOCK, 1)
        return (torch.cat([sizes, -sizes])[codes] * scales).to(dtype)


class Build(NamedTuple):
    cubin: bytes
    entry: str


def calling_line() -> tuple[str, int]:
    """The PTX names the line that emitted each instruction."""
    frame: Any = inspect.currentframe()
    return __file__, frame.f_back.f_back.f_lineno


def ptx_of(kernel: Kernel, target: Target) -> str:
    return EDITED_PTX.get(kernel.name) or compiler.compile_to_ptx(kernel, target)


def build(kernel: Kernel, target: Target) -> Build:
    """Compile once, and assemble with the ptxas of the package nvidia-cuda-nvcc."""
    if kernel.name not in CUBINS:
        files = importlib.metadata.files("nvidia-cuda-nvcc") or ()
        ptxas = next(str(file.locate()) for file in files if file.stem == "ptxas")
        with tempfile.TemporaryDirectory() as folder:
            source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
            source.write_text(ptx_of(kernel, target))
            subprocess.run([ptxas, f"-arch={target.name}", source, "-o", cubin], check=True)
            CUBINS[kernel.name] = cubin.read_bytes()
    return Build(CUBINS[kernel.name], kernel.name)


@functools.cache
def all_kernels() -> dict[str, Kernel]:
    kernels: dict[str, Kernel] = dict(ROLES.kernels)
    if FUSED:
        kernels["gemm"] = fusion.with_parameters(kernels["gemm"], FUSED.arguments)
    return kernels


def launches(a: Any, b: Any, c: torch.Tensor, sm_count: int, **arguments: torch.Tensor) -> Any:
    *passes, gemm = ROLES.plan(Problem(a, b, c, sm_count))
    args = {**gemm.args, **arguments}
    return [*passes, dataclasses.replace(gemm, kernel=all_kernels()["gemm"], args=args)]


def matmul(a: Any, b: Any, **arguments: torch.Tensor) -> torch.Tensor:
    """`a @ b.T` for two `Operand`s, on torch's current stream."""
    device, m, n = gpu.gpu_at(a.device.index), a.shape[0], b.shape[0]
    dtype = torch.bfloat16 if ROLES.output == "bf16" else torch.float16
    c = torch.empty((m, round_up(n, OUTPUT_COLUMNS)), dtype=dtype, device=a.device)
    for launch in launches(a, b, c, device.sm_count, **arguments):
        built = build(launch.kernel, TARGET)
        gpu.execute(built.cubin, built.entry, device, **launch.settings())
    return c[:, :n]


def exact_operand(rows: int, k: int, device: str = "cuda") -> Operand:
    """Random codes under coarse scales. FP32 sums their products exactly, in any order."""
    codes = torch.randint(256, (rows, k // 2), dtype=torch.uint8, device=device)
    scales = torch.randint(1, 5, (rows, k // BLOCK), device=device) / 2
    return Operand(codes, scales.to(torch.float8_e4m3fn), torch.tensor(0.25, device=device))


def exact_product(a: Operand, b: Operand) -> torch.Tensor:
    return a.dequantize(torch.float64) @ b.dequantize(torch.float64).T


def check(m: int, n: int, k: int) -> None:
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != TARGET.capability:
        raise SystemExit(f"This kernel needs this GPU: {TARGET.gpus}. --ptx needs none.")
    a, b = exact_operand(m, k), exact_operand(n, k)
    if FUSED:
        extra = fusion.examples(FUSED.arguments, (m, n, k), a.device)
        expected = FUSED.reference(a, b, **{name: each.clone() for name, each in extra.items()})
        fusion.check_results(expected, {"c": matmul(a, b, **extra), **extra})
    else:
        c, expected = matmul(a, b), exact_product(a, b)
        if wrong := int((c != expected.to(c.dtype)).sum()):
            raise SystemExit(f"{wrong} of {c.numel()} values are wrong.")
    print(f"Right at {m}x{n}x{k} on {torch.cuda.get_device_name()}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Check this kernel on a GPU.")
    parser.add_argument("--ptx", action="store_true", help="print its PTX instead, with no GPU")
    parser.add_argument("--shape", type=int, nargs=3, default=[2000, 3000, 2064], help="M, N and K")
    options = parser.parse_args()
    if min(options.shape) < 1 or options.shape[2] % BLOCK:
        parser.error(f"M, N and K must be above 0, and K a multiple of {BLOCK}")
    if options.ptx:
        print(ptx_of(all_kernels()["gemm"], TARGET))
    else:
        check(*options.shape)
