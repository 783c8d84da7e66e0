"""Steps that compute something other than `a @ b.T`: their extra arguments, and their reference."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from common.nvfp4.cases import VerificationError
from common.nvfp4.validation import describe
from common.runtime.launch import Kernel, Parameter
from common.sizes import Shape

Tensors: TypeAlias = Mapping[str, torch.Tensor]
Arguments: TypeAlias = Mapping[str, Callable[[int, int, int], torch.Tensor]]
"""For each extra argument, a function that makes an example of it from M, N and K."""
Reference: TypeAlias = Callable[..., torch.Tensor | Tensors]
"""From A, B and the extra arguments by name, to C or to {"c" or an argument: its right value}."""


def with_parameters(gemm: Kernel, arguments: Arguments) -> Kernel:
    """The GEMM with each extra argument as a parameter, whose address it finds in `cta.args`."""
    if taken := arguments.keys() & gemm.parameters.keys():
        raise ValueError(f"the kernel has an argument {min(taken)!r} already. Choose another name")
    parameters = {**gemm.parameters, **dict.fromkeys(arguments, Parameter.POINTER)}
    return dataclasses.replace(gemm, parameters=parameters)


def examples(arguments: Arguments, shape: Shape, device: torch.device, seed: int = 0) -> Tensors:
    with torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(seed)
        return {name: make(*shape).to(device).contiguous() for name, make in arguments.items()}


def check_given(arguments: Arguments, given: Tensors, shape: Shape, device: torch.device) -> None:
    """The kernel gets only addresses, so it could not tell a tensor that is too small."""
    for name, make in arguments.items():
        with torch.device("meta"):
            like = make(*shape)
        value, wanted = given.get(name), f"a contiguous {like.dtype} {list(like.shape)} on {device}"
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"this step needs {name}=, {wanted}, and got {describe(value)}")
        fits = (value.shape, value.dtype, value.device) == (like.shape, like.dtype, device)
        if not fits or not value.is_contiguous():
            raise ValueError(
                f"{name} must be {wanted}, and is a {value.dtype} {list(value.shape)} with strides "
                f"{value.stride()} on {value.device}"
            )


def check_results(expected: Any, results: Tensors) -> bool:
    """Raise unless they are right, and say whether they are even bit-equal.

    Floats of 16 bits or more may be a rounding off, as a GPU's `exp` or `tanh` is. Others may not.
    """
    named = expected if isinstance(expected, Mapping) else {"c": expected}
    if not named or not named.keys() <= results.keys():
        raise ValueError(f"the reference gives {list(named)}, and may give any of {list(results)}")
    is_equal = True
    for name, right in named.items():
        result = results[name]
        if not isinstance(right, torch.Tensor) or right.shape != result.shape:
            found = list(right.shape) if isinstance(right, torch.Tensor) else describe(right)
            raise ValueError(f"{name} is {list(result.shape)}, and the reference gives {found}")
        got, right = result.double(), right.to(result.device, result.dtype).double()
        is_wide_float = result.is_floating_point() and result.itemsize > 1
        rounding = max(torch.finfo(result.dtype).eps, 2**-20) if is_wide_float else 0
        if (wrong := ~torch.isclose(got, right, rounding, rounding / 16)).any():
            first = tuple(wrong.nonzero()[0].tolist())
            raise VerificationError(
                f"On exact data, {wrong.sum()} of {wrong.numel()} values of {name} differ from the "
                f"step's own reference. The first is at {list(first)}: it is {got[first]:g}, and "
                f"should be {right[first]:g}.",
                result[first],
            )
        is_equal &= torch.equal(got, right)
    return is_equal
