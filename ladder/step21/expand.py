"""The pass that decodes A and B to FP16. It is bound by memory, so it is one flat, coalesced map."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from common.device import dsl, fp4, half, memory, thread, wgmma
from common.nvfp4.elements import BLOCK
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import Problem
from common.runtime.tensor_map import TensorMap
from common.sizes import ceil_div
from ladder.step21.geometry import ExpandedGeometry

BLOCK_WORDS = BLOCK // fp4.WORD_VALUES


@dataclass(frozen=True)
class ExpandedOperands(dsl.Fixed):
    """`code × block scale` in FP16, which is exact. The tensor scales wait for the epilogue."""

    threads: int = 256
    thread_words: int = 4
    """Loads in flight in each thread, to cover the latency of memory."""
    shortfall: float = 1.0

    def kernels(self) -> dict[str, Kernel]:
        parameters = {"a_ctas": Parameter.INT32}
        for name in "ab":
            parameters[f"{name}_words"] = Parameter.INT64
            for part in ("codes", "scales", "values"):
                parameters[f"{name}_{part}"] = Parameter.POINTER
        return {"expand": Kernel("expand", expand, self, parameters, self.threads)}

    def parameters(self) -> Mapping[str, Parameter]:
        return {"a": Parameter.TENSOR_MAP, "b": Parameter.TENSOR_MAP}

    def prepare(
        self, problem: Problem, geometry: ExpandedGeometry
    ) -> tuple[list[Launch], dict[str, Any]]:
        launch, a, b = self.expansion(problem.a, problem.b)
        b_rows = geometry.tile_n // geometry.cluster
        return [launch], {
            "a": TensorMap(a, box=(geometry.cta_rows, geometry.stage_k), swizzle=wgmma.ROW_BYTES),
            "b": TensorMap(b, box=(b_rows, geometry.stage_k), swizzle=wgmma.ROW_BYTES),
        }

    def expansion(self, a: NVFP4Tensor, b: NVFP4Tensor) -> tuple[Launch, torch.Tensor, torch.Tensor]:
        """One launch for both operands, and the two matrices that it will fill."""
        args: dict[str, Any] = {}
        ctas = []
        for name, operand in (("a", a), ("b", b)):
            codes, words = operand.codes, operand.codes.numel() // 4
            if not codes.is_contiguous() or codes.data_ptr() % 4:
                codes = codes.clone(memory_format=torch.contiguous_format)
            args[f"{name}_words"] = words
            args[f"{name}_codes"] = codes
            args[f"{name}_scales"] = operand.repacked_scales(torch.Tensor.contiguous)
            args[f"{name}_values"] = codes.new_empty(operand.shape, dtype=torch.float16)
            ctas.append(ceil_div(words, self.threads * self.thread_words))
        launch = Launch("expand", sum(ctas), {**args, "a_ctas": ctas[0]})
        return launch, args["a_values"], args["b_values"]


@dsl.jit
def expand(sizes: ExpandedOperands, args: Any) -> None:
    thread.allow_dependent_launch()
    cta = thread.cta_index()
    if cta < args.a_ctas:
        expand_words(sizes, cta, args.a_words, args.a_codes, args.a_scales, args.a_values)
    else:
        cta -= args.a_ctas
        expand_words(sizes, cta, args.b_words, args.b_codes, args.b_scales, args.b_values)


@dsl.jit
def expand_words(
    sizes: ExpandedOperands,
    cta: dsl.Int32,
    count: dsl.Int64,
    codes: dsl.Int64,
    scales: dsl.Int64,
    values: dsl.Int64,
) -> None:
    """Neighbouring threads read neighbouring words of 8 codes, and write 16 bytes for each."""
    first = dsl.Uint64(cta) * (sizes.threads * sizes.thread_words) + dsl.Uint64(thread.index())
    indices = [first + turn * sizes.threads for turn in range(sizes.thread_words)]
    # Threads past the end read the last word, so that no branch stands between the loads.
    readable = [dsl.min(index, dsl.Uint64(count - 1)) for index in indices]
    words = [memory.load_global(codes + 4 * index) for index in readable]
    scale_bytes = [memory.load_global(scales + index // BLOCK_WORDS, "u8") for index in readable]

    for turn in dsl.range_constexpr(sizes.thread_words):
        if indices[turn] < count:
            pairs = true_values(words[turn], scale_bytes[turn])
            memory.store_global_16_bytes(values + 16 * indices[turn], pairs)


def true_values(word: dsl.Int32, scale_byte: dsl.Int32) -> list[dsl.Int32]:
    """Eight values at their own size and in their own order, so that cuBLAS can use them too."""
    pairs = fp4.decode(word, fp4.decode_scales(scale_byte)[0])
    pairs = [half.multiply(pair, half.constant(fp4.SHORTFALL)) for pair in pairs]
    return [half.join(pairs[first], pairs[first + 1], side) for side in (0, 1) for first in (0, 2)]
