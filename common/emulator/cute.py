"""Run anyone's CuTe DSL function in the emulator."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from typing import Any

import torch

from common.emulator.config import target_named
from common.emulator.counters import Counters
from common.emulator.launch import emulate
from common.emulator.races.launches import Stream
from common.runtime.toolchain import require

_WIDEST_ACCESS = 32


def emulate_cute(
    function: Any,
    *args: Any,
    target: str | None = None,
    tensors: Sequence[torch.Tensor] = (),
    **options: Any,
) -> Counters:
    """Call a `@cute.jit` host function, and run the kernels that it launches on the CPU.

    Args:
        function: the function, or the result of `cute.compile` with `--keep-ptx`.
        args: its arguments. CPU tensors are passed as CuTe tensors, and may be read and written.
        target: the architecture to compile for, such as "sm_100a", unless it is compiled already.
        tensors: the CPU tensors behind any pointers or CuTe tensors among `args`.
        options: those of `emulate`, such as `seed`, `strict` and `sm_count`.
    """
    require("nvidia-cutlass-dsl")
    from cutlass.cute.runtime import from_dlpack

    from common.emulator.cute_host import capture

    given = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if elsewhere := [tensor.device for tensor in (*given, *tensors) if not tensor.is_cpu]:
        raise ValueError(f"a tensor is on {elsewhere[0]}, and the emulator needs it on the CPU")
    values = [
        from_dlpack(
            arg.detach(), assumed_align=min(_WIDEST_ACCESS, arg.data_ptr() & -arg.data_ptr()) or 16
        )
        if isinstance(arg, torch.Tensor)
        else arg
        for arg in args
    ]
    if not hasattr(function, "ir_module"):
        function, values = _compile(function, values, target)
    if not isinstance(ptx := function.__ptx__, str):
        raise ValueError('the function has no PTX. Compile it with options="--keep-ptx"')

    gpu = target_named(re.findall(r"\.target\s+(\w+)", ptx)[0])
    counters = Counters()
    options.setdefault("stream", Stream())
    for launch in capture(function, values, gpu, options.get("sm_count") or gpu.sm_count):
        counters += emulate(ptx, **launch._asdict() | options, tensors=[*given, *tensors])
    return counters


def _compile(function: Any, args: list[Any], target: str | None) -> tuple[Any, list[Any]]:
    """The compiled function, and the arguments that it still takes."""
    from common.runtime.compiler import compile_host

    if not target:
        raise ValueError('say which GPU to compile for, as with target="sm_100a"')
    compiled = compile_host(function, args, target)
    parameters = inspect.signature(function).parameters.values()
    constant = {
        i for i, parameter in enumerate(parameters) if "Constexpr" in str(parameter.annotation)
    }
    return compiled, [arg for index, arg in enumerate(args) if index not in constant]
