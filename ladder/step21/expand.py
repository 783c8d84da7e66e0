"""The pass that decodes A and B to FP16. Memory bounds it, so it is one flat, coalesced map."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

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
_MATRICES = ("first", "last")


@dataclass(frozen=True)
class ExpandedOperands(dsl.Fixed):
    """`code × block scale` in FP16, which is exact. The tensor scales wait for the epilogue."""

    threads: int = 256
    thread_words: int = 2
    """Loads in flight in each thread, to cover the latency of memory."""
    shortfall: float = 1.0
    value_bytes: ClassVar[tuple[float, float]] = (2, 2)

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        parameters = {"first_ctas": Parameter.INT32}
        for name in _MATRICES:
            parameters[f"{name}_words"] = Parameter.INT64
            for part in ("codes", "scales", "values"):
                parameters[f"{name}_{part}"] = Parameter.POINTER
        return {"expand": Kernel("expand", expand, self, parameters, self.threads)}

    def parameters(self) -> Mapping[str, Parameter]:
        return {"a": Parameter.TENSOR_MAP, "b": Parameter.TENSOR_MAP}

    def prepare(
        self, problem: Problem, geometry: ExpandedGeometry
    ) -> tuple[list[Launch], dict[str, Any]]:
        launch, (a, b) = self.expansion(problem.a, problem.b)
        return [launch], {
            "a": TensorMap(a, (geometry.cta_rows, geometry.stage_k), wgmma.ROW_BYTES),
            "b": TensorMap(b, (geometry.b_share, geometry.stage_k), wgmma.ROW_BYTES),
        }

    def expansion(self, *operands: NVFP4Tensor) -> tuple[Launch, list[torch.Tensor]]:
        """One launch for one or two operands, and the matrices that it will fill."""
        matrices = [_describe(*self.flatten(operand)) for operand in operands]
        ctas = [ceil_div(matrix["words"], self.threads * self.thread_words) for matrix in matrices]
        args = {
            f"{name}_{part}": value
            for name, matrix in zip(_MATRICES, (matrices[0], matrices[-1]), strict=True)
            for part, value in matrix.items()
        }
        values = [matrix["values"] for matrix in matrices]
        args["first_ctas"] = ctas[0]
        return Launch(self.kernels["expand"], sum(ctas), args, scratch=(*values,)), values

    def flatten(self, operand: NVFP4Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The codes and the scales, flat and aligned for the kernel's loads."""
        codes = operand.codes
        if not codes.is_contiguous() or codes.data_ptr() % 4:
            codes = codes.clone(memory_format=torch.contiguous_format)
        return codes, operand.repacked_scales(torch.Tensor.contiguous)

    def read(self, codes: dsl.Int64, scales: dsl.Int64, index: dsl.Int64) -> list[dsl.Int32]:
        """What goes into the matrix's 8 values number `index`."""
        word = memory.load_global(codes + 4 * index)
        return [word, memory.load_global(scales + index // BLOCK_WORDS, "u8")]

    def decode(self, index: dsl.Int64, packed: list[dsl.Int32]) -> list[dsl.Int32]:
        return true_values(*packed)


def _describe(codes: torch.Tensor, scales: torch.Tensor) -> dict[str, Any]:
    values = codes.new_empty((len(codes), 2 * codes.shape[1]), dtype=torch.float16)
    return {"words": codes.numel() // 4, "codes": codes, "scales": scales, "values": values}


@dsl.jit
def expand(sizes: ExpandedOperands, args: Any) -> None:
    thread.allow_dependent_launch()
    cta = thread.cta_index()
    if cta < args.first_ctas:
        expand_words(
            sizes, cta, args.first_words, args.first_codes, args.first_scales, args.first_values
        )
    else:
        cta -= args.first_ctas
        expand_words(
            sizes, cta, args.last_words, args.last_codes, args.last_scales, args.last_values
        )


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
    expand_at(sizes, indices, count, codes, scales, values)


@dsl.jit
def expand_at(
    sizes: ExpandedOperands,
    indices: list[dsl.Int64],
    count: dsl.Int64,
    codes: dsl.Int64,
    scales: dsl.Int64,
    values: dsl.Int64,
) -> None:
    """Expand the words at those `indices` that are below `count`."""
    # Threads past the end read the last word, so that no branch stands between the loads.
    readable = [dsl.min(index, dsl.Uint64(count - 1)) for index in indices]
    packed = [sizes.read(codes, scales, index) for index in readable]

    for turn in dsl.range_constexpr(len(indices)):
        if indices[turn] < count:
            pairs = sizes.decode(indices[turn], packed[turn])
            memory.store_global_16_bytes(values + 16 * indices[turn], pairs)


def true_values(word: dsl.Int32, scale_byte: dsl.Int32) -> list[dsl.Int32]:
    """Eight values at their own size and in their own order, so that cuBLAS can use them too."""
    pairs = fp4.decode(word, fp4.decode_scales(scale_byte)[0])
    pairs = [half.multiply(pair, half.constant(fp4.SHORTFALL)) for pair in pairs]
    return [half.join(pairs[first], pairs[first + 1], side) for side in (0, 1) for first in (0, 2)]
