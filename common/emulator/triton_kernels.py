"""Run anyone's Triton kernel in the emulator. Triton is optional, and is imported only here."""

from __future__ import annotations

import importlib.util
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from common.emulator import tensor_maps
from common.emulator.counters import Counters
from common.emulator.launch import Shape, emulate, with_typed_numbers
from common.emulator.observer import Names
from common.emulator.program import load
from common.runtime.tensor_map import SWIZZLES

_SCRATCH_ALIGNMENT = 128
_INLINE_ASSEMBLY = re.compile("// begin inline asm.*?// end inline asm", re.DOTALL)
_LOC = re.compile(r"\.loc\s.*")


def emulate_triton(
    kernel: Any,
    *,
    grid: Shape | Callable[[dict[str, Any]], Shape],
    args: Sequence[Any] = (),
    meta: Mapping[str, Any] | None = None,
    target: str = "sm_90a",
    **options: Any,
) -> Counters:
    """Compile a `@triton.jit` function for `target`, and run it on the CPU.

    Args:
        args: as in `kernel[grid](*args, **meta)`, with CPU tensors, or `TensorDescriptor`s of them.
        meta: its keyword arguments: constants, `num_warps`, `num_stages` and so on.
        options: those of `emulate`, such as `seed`, `strict` and `waive`.
    """
    if not importlib.util.find_spec("triton"):
        raise ImportError("this needs Triton. Run `pip install triton`")
    compiled, values, kinds = _compile(kernel, args, dict(meta or {}), target)
    # Triton counts each line of its inline assembly as one more line of the Python source.
    ptx = _INLINE_ASSEMBLY.sub(lambda block: _LOC.sub("", block[0]), compiled.asm["ptx"])
    about = compiled.metadata
    if about.num_ctas != 1:
        raise NotImplementedError("Triton's num_ctas above 1 is not modelled")
    grid = grid(values) if callable(grid) else grid

    maps = iter(about.tensordesc_meta or ())
    named = [(name, arg) for name in values for arg in _flattened(values[name], kinds[name], maps)]
    ctas = math.prod(grid) if isinstance(grid, Sequence) else grid
    # Every kernel ends in two more pointers: to room for tensor maps, and to a profiler's.
    room = torch.zeros(ctas * about.global_scratch_size + _SCRATCH_ALIGNMENT, dtype=torch.uint8)
    named += [("scratch", room[-room.data_ptr() % _SCRATCH_ALIGNMENT :]), ("profile", 0)]

    tensors = [value.base for value in values.values() if hasattr(value, "block_shape")]
    arguments = [arg for _, arg in named]
    for index, arg in enumerate(arguments):
        if isinstance(arg, torch.Tensor) and not arg.is_contiguous():  # Its strides come with it.
            tensors.append(arg)
            arguments[index] = arg.data_ptr()
    options.setdefault("names", Names([name for name, _ in named]))
    return emulate(
        ptx,
        grid=grid,
        block=32 * about.num_warps,
        args=with_typed_numbers(load(ptx, None), arguments),
        shared_bytes=about.shared,
        tensors=[*tensors, *options.pop("tensors", ())],
        **options,
    )


def _compile(
    kernel: Any, args: Sequence[Any], meta: dict[str, Any], target: str
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """As `kernel[grid](...)` would on that GPU. Also each argument's value and type, by name."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import JITFunction, create_function_from_signature

    if type(kernel).__name__ == "InterpretedFunction":
        raise ValueError(
            "TRITON_INTERPRET is set, so Triton will not compile this kernel, and the emulator "
            "runs compiled code. Unset it before Triton is imported"
        )
    if not isinstance(kernel, JITFunction):
        raise TypeError("pass the @triton.jit function. Of an autotuned kernel, that is its .fn")
    if not (number := re.fullmatch(r"sm_(\d+)[af]?", target)):
        raise ValueError(f'target is {target!r}. Pass an architecture, such as "sm_100a"')
    gpu = GPUTarget("cuda", int(number[1]), 32)
    backend = make_backend(gpu)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    values, specialisation, rest = bind(*args, **meta)
    settings, kinds, constants, hints = kernel._pack_args(
        backend, meta, values, specialisation, rest
    )
    source = ASTSource(kernel, kinds, constants, hints)
    with triton.knobs.compilation.scope():
        # Triton's cache ignores the source's path, so faults could cite a file that is gone.
        triton.knobs.compilation.always_compile = True
        return triton.compile(source, target=gpu, options=vars(settings)), values, kinds


def _flattened(value: Any, kind: Any, maps: Iterator[Mapping[str, Any]]) -> Iterator[Any]:
    """The kernel's parameters that stand for one argument."""
    if isinstance(kind, tuple):
        for part, part_kind in zip(value, kind, strict=True):
            yield from _flattened(part, part_kind, maps)
    elif kind.startswith("tensordesc"):
        yield from (_tensor_map(value, next(maps)), *value.shape, *value.strides)
    elif kind in ("fp32", "fp64"):
        yield np.dtype(f"float{kind[2:]}").type(value)
    elif kind != "constexpr":
        yield value


def _tensor_map(descriptor: Any, about: Mapping[str, Any]) -> bytes:
    if about["fp4_padded"] or about.get("is_im2col") or descriptor.padding != "zero":
        raise NotImplementedError("the emulator models only plain tiled tensor maps")
    size = about["elem_size"]
    tiled = tensor_maps.Tiled(
        descriptor.base.data_ptr(),
        8 * size,
        (*descriptor.shape,)[::-1],
        (*(stride * size for stride in descriptor.strides[-2::-1]),),
        (*about["block_size"],)[::-1],
        SWIZZLES[about["swizzle"]],
    )
    return tensor_maps.encode(tiled)
