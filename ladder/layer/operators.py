"""The layer as `torch.library` operators, which `torch.compile` and `torch.export` keep whole."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from common.nvfp4.tensor import NVFP4Tensor, Swizzled
from ladder.layer import eager, packing


@torch.library.custom_op("ladder::linear", mutates_args=())
def linear(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    tensor_scale: Tensor,
    bias: Tensor | None,
    input_scale: Tensor | None,
    activations: str | None,
    portable: bool = False,
) -> Tensor:
    """The weights are `NVFP4Tensor.parts()`."""
    weight = NVFP4Tensor.of_parts(codes, scales, tensor_scale)
    if activations == "nvfp4":
        return eager.nvfp4_linear(x, weight, bias, input_scale)
    return eager.packed_linear(x, packing.kept_with(weight), bias, activations == "fp8", portable)


@torch.library.custom_op("ladder::packed_linear", mutates_args=())
def packed_linear(
    x: Tensor,
    panels: Tensor,
    exponents: Tensor,
    tensor_scale: Tensor,
    bias: Tensor | None,
    fp8: bool,
) -> Tensor:
    weight = packing.PackedWeight(
        eager.dense(panels), exponents.contiguous(), tensor_scale, x.shape[-1]
    )
    return eager.packed_linear(x, weight, bias, fp8)


@torch.library.custom_op("ladder::swizzled_linear", mutates_args=())
def swizzled_linear(
    x: Tensor,
    codes: Tensor,
    atoms: Tensor,
    tensor_scale: Tensor,
    bias: Tensor | None,
    input_scale: Tensor | None,
) -> Tensor:
    weight = Swizzled(codes, eager.dense(atoms), tensor_scale)
    return eager.nvfp4_linear(x, weight, bias, input_scale)


@swizzled_linear.register_fake
@linear.register_fake
def linear_result(x: Tensor, codes: Tensor, *rest: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], codes.shape[0]))


@packed_linear.register_fake
def packed_linear_result(x: Tensor, panels: Tensor, exponents: Tensor, *rest: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], exponents.shape[0]))


@torch.library.custom_op("ladder::no_gradient", mutates_args=())
def _no_gradient(of_output: Tensor, size: list[int]) -> Tensor:
    """An operator, so that compiling a model succeeds and only running its backward pass fails."""
    raise RuntimeError(
        "ladder.linear has no gradient: its kernels are for inference only. To train through "
        "this layer, use torch.nn.functional.linear with weight.dequantize(x.dtype)"
    )


@_no_gradient.register_fake
def _gradient_result(of_output: Tensor, size: list[int]) -> Tensor:
    return of_output.new_empty(size)


def _note_sizes(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.sizes = [value.shape if isinstance(value, Tensor) else None for value in inputs]


def _refuse(ctx: Any, of_output: Tensor) -> tuple[Tensor | None, ...]:
    # Torch asks nothing about a last argument that was left at its default.
    wanted = zip(ctx.sizes, ctx.needs_input_grad, strict=False)
    return tuple(_no_gradient(of_output, size) if needed else None for size, needed in wanted)


def refuse_gradients(*operators: Any) -> None:
    for operator in operators:
        operator.register_autograd(_refuse, setup_context=_note_sizes)


refuse_gradients(linear, packed_linear, swizzled_linear)
