"""What the tilings of both of the layer's kernels share: their operands, trials and limits."""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterator
from typing import Any

import torch

from common.limits.model import LAYER_ERROR
from common.nvfp4.cases import exact_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.gpu import Gpu
from common.runtime.launch import Launch
from common.runtime.operands import Problem
from common.sizes import Shape, ceil_div
from ladder.layer import checks, eager, packing, reference
from ladder.layer.decoders import Bf16, Fp16
from ladder.layer.packing import PackedWeight
from ladder.layer.quantizer import KINDS
from ladder.limits import analysis
from ladder.running.execution import Options
from ladder.running.program import Program
from ladder.running.verification import Trial


class LayerProgram(Program):
    """A kernel, and the choices that its launch makes. It has a step's `verify` and `count`."""

    roles: Any
    estimate_error = LAYER_ERROR

    @property
    def is_fp8(self) -> bool:
        return False

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.roles.output == "bf16" else torch.float16

    @abc.abstractmethod
    def packed_launches(
        self,
        x: torch.Tensor,
        weight: PackedWeight,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        sm_count: int,
    ) -> list[Launch]:
        """The launches that fill y. x and y are contiguous, with rows at multiples of 16 bytes."""

    def tiles(self, m: int, n: int) -> tuple[int, int]:
        """How many tiles there are along the features, and along the tokens."""
        geometry = self.roles.geometry
        return ceil_div(n, geometry.features), ceil_div(m, geometry.tokens)

    def __call__(
        self, x: torch.Tensor, weight: NVFP4Tensor, bias: torch.Tensor | None = None, **options: Any
    ) -> torch.Tensor:
        """`x @ weight.T + bias` by this tiling, for a matrix x."""
        checks.check_operands(x, weight.shape, weight.device, bias)
        if x.dim() != 2:
            raise ValueError(f"a tiling takes a matrix, and x is {list(x.shape)}. Flatten it")
        x, bias = eager.dense(x), None if bias is None else bias.contiguous()
        n, arguments = weight.shape[0], {} if bias is None else {"bias": bias}
        y = x.new_full((len(x), self.columns(n)), torch.nan)
        self.variant(dtype=x.dtype).run(x, weight, y, Options(**options), **arguments)
        return y[:, :n]

    def limits(self, m: int, n: int, k: int, gpu: Gpu | str | None = None) -> analysis.Limits:
        """The least time that each of a GPU's resources allows, as `Step.limits` gives it."""
        return analysis.limits(self, (m, n, k), gpu)

    def problem(self, a: NVFP4Tensor, b: NVFP4Tensor, c: torch.Tensor, sm_count: int) -> Problem:
        x = c.new_empty(a.shape) if c.is_meta else a.dequantize(self.dtype)
        return Problem(x, b, c, sm_count)

    def trials(self, shape: Shape, seed: int, device: torch.device) -> Iterator[Trial]:
        """Whole numbers for x and the bias, whose sums are exact in FP32 in any order."""
        (m, n, k), generator = shape, torch.Generator().manual_seed(seed)
        x, bias = (
            torch.randint(-8, 9, size, generator=generator).to(device, self.dtype)
            for size in ((m, k), (n,))
        )
        weight = exact_case(0, n, k, seed, device).b
        check = functools.partial(reference.check, x, weight, bias, self.is_fp8)
        yield Trial(x, weight, check, {"bias": bias})

    def launches(self, problem: Problem) -> list[Launch]:
        weight, bias = packing.kept_with(problem.b), problem.arguments.get("bias")
        return self.packed_launches(problem.a, weight, bias, problem.c, problem.sm_count)


def decoder_for(dtype: torch.dtype | None) -> Fp16:
    return Bf16() if dtype == torch.bfloat16 else Fp16()


def output_of(dtype: torch.dtype | None) -> str:
    """The name in PTX of a type that the layer writes."""
    if dtype not in checks.DTYPES:
        raise ValueError(f"the layer writes torch.float16 or torch.bfloat16, and not {dtype}")
    return KINDS[dtype]


def output_arguments(
    weight: PackedWeight, bias: torch.Tensor | None, y: torch.Tensor
) -> dict[str, Any]:
    """What every epilogue takes, besides y itself."""
    return {
        "tensor_scale": weight.tensor_scale,
        "bias": weight.tensor_scale if bias is None else bias,  # With none, it is not read.
        "m": len(y),
        "y_columns": y.shape[1],
        "bias_count": 0 if bias is None else len(weight.exponents),
    }
