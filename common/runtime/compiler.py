"""From a Kernel to PTX. This module imports CuTe DSL, so import it only to compile."""

from __future__ import annotations

import contextlib
import inspect
import re
import tempfile
from types import SimpleNamespace
from typing import Any

import cutlass
from cutlass import cute
from cutlass.experimental import cuda

from common.device import dsl
from common.paths import ROOT
from common.runtime.launch import Kernel, Parameter
from common.runtime.targets import Target

_TYPES = {
    Parameter.TENSOR_MAP: cutlass.GridConstant[cuda.TensorMap],
    Parameter.POINTER: cutlass.Int64,
    Parameter.CONSTANT: cutlass.Int64,
    Parameter.INT32: cutlass.Int32,
    Parameter.INT64: cutlass.Int64,
}


def compile_to_ptx(kernel: Kernel, target: Target) -> str:
    entry = _entry_point(kernel)

    # The DSL compiles a kernel only as part of a host function that launches it. This one is
    # never run: its arguments give types, and its launch gives the PTX's launch bounds.
    # The grid is a run-time value, or the DSL would fold its size into the kernel.
    def host(ctas: cutlass.Int32) -> None:
        block = [kernel.threads, 1, 1]
        placeholders = [_placeholder(*item) for item in enumerate(kernel.parameters.values())]
        entry(*placeholders).launch(
            grid=[ctas, 1, 1],
            block=block,
            smem=kernel.shared_bytes,
            min_blocks_per_mp=1,  # Without it, ptxas drops setmaxnreg.
            **({} if kernel.exact_threads else {"max_number_threads": block}),
        )

    compiled = compile_host(cute.jit(preprocess=False)(host), [cutlass.Int32(1)], target.name)
    return _tidy(compiled.__ptx__, kernel.name)


def compile_host(function: Any, args: list[Any], architecture: str) -> Any:
    """`cute.compile` with no GPU, keeping the PTX and its lines of source."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        if "'" in folder:  # The DSL puts the path between apostrophes, and cannot escape one.
            stack.enter_context(contextlib.chdir(folder))
            folder = "."
        options = f"--gpu-arch {architecture} --keep-ptx --generate-line-info --dump-dir '{folder}'"
        return cute.compile(function, *args, options=options)


def _entry_point(kernel: Kernel) -> Any:
    """A DSL kernel with the declared parameters, which passes them to the body by name."""

    def entry(*values: Any) -> None:
        args = {
            name: value.get_ptr().toint() if kind is Parameter.TENSOR_MAP else value
            for (name, kind), value in zip(kernel.parameters.items(), values, strict=True)
        }
        # The DSL drops a parameter that nothing uses, which would shift the host's arguments.
        dsl.ptx("", **args)
        assert kernel.body
        kernel.body(kernel.constants, SimpleNamespace(**args))

    entry.__annotations__ = {name: _TYPES[kind] for name, kind in kernel.parameters.items()}
    entry.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
            for name, annotation in entry.__annotations__.items()
        ]
    )
    return cute.kernel(preprocess=False)(entry)


def _placeholder(index: int, kind: Parameter) -> Any:
    """No two are equal, because the DSL silently merges equal arguments into one parameter."""
    if kind is Parameter.TENSOR_MAP:
        return cuda.create_tensor_map_tiled(16 * index, cutlass.Uint8, [16, 1], [1], [16, 1])
    return _TYPES[kind](index)


def _tidy(ptx: str, name: str) -> str:
    """Give the kernel its own name and relative source paths, so any checkout can use the text."""
    mangled = re.findall(r"\.entry\s+(\w+)", ptx)[0]
    ptx = ptx.rstrip("\0").replace(mangled, name).replace(f'"{ROOT.as_posix()}/', '"')
    ptx = re.sub(r"^\s*// (begin|end) inline asm\n", "", ptx, flags=re.MULTILINE)
    return re.sub(r"^(\s*\.loc\b.*\n)\1+", r"\1", ptx, flags=re.MULTILINE)
