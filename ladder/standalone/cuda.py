"""`ladder.cuda_kernel`: a kernel of CUDA C++ that is called as an `@ladder.kernel` is."""

from __future__ import annotations

import functools
import numbers
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from common.emulator.cuda import compile_cuda, is_code
from common.nvfp4.validation import describe
from common.runtime import targets
from common.runtime.launch import Dimensions, Kernel, Parameter, volume
from common.runtime.targets import SM103, Target
from common.runtime.tensor_map import TensorMap
from ladder.standalone import signature
from ladder.standalone.kernel import StandaloneKernel, checked_count

_SCALARS: dict[str, type[np.generic]] = {
    "bool": np.bool_,
    "char": np.int8,
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned int": np.uint32,
    "long": np.int64,
    "unsigned long": np.uint64,
    "long long": np.int64,
    "unsigned long long": np.uint64,
    "__half": np.float16,
    "float": np.float32,
    "double": np.float64,
}
_TENSOR_MAP = "CUtensorMap_st"
_PROBE = """
// This kernel's mangled name gives the parameters' types, and its body the kernel's own name.
template <class Function> __global__ void ladder_probe(void** out) {{ *out = (void*)&{name}; }}
template __global__ void ladder_probe<decltype({name})>(void**);
"""


class CudaKernel(StandaloneKernel):
    """What `ladder.cuda_kernel` returns."""

    def __init__(
        self,
        source: str,
        name: str,
        threads: Dimensions,
        shared_bytes: int,
        cluster: Dimensions | None,
        target: Target,
        flags: Sequence[str],
    ) -> None:
        self._source, self._flags = source + _PROBE.format(name=name), flags
        self._entry_name = re.sub(r"\W+", "_", name).strip("_")
        self._compiled = functools.cache(self._compile)
        ptx, self._types = self._compiled(target)
        if unknown := [kind for kind in self._types if _passed_as(kind) is None]:
            raise TypeError(
                f"{name} takes a {unknown[0]}. A kernel's parameters may be pointers, numbers, and "
                "tensor maps that are passed as `const __grid_constant__ CUtensorMap`"
            )
        if cluster is None:
            declared = re.search(r"\.reqnctapercluster\s+([\d, ]+)", ptx)
            cluster = tuple(map(int, declared[1].split(","))) if declared else 1
        compiled = Kernel(
            self._entry_name,
            None,
            None,
            {
                f"p{index}": _passed_as(kind) or Parameter.SCALAR
                for index, kind in enumerate(self._types)
            },
            volume(threads),
            shared_bytes,
            cluster,
            block=threads,
            ptx=lambda other: self._compiled(other)[0],
            argument_names=_parameter_names(source, name, len(self._types)),
            wants_hints=True,
        )
        super().__init__(name, compiled, target)

    def arguments(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
        names = self.kernel.argument_names
        given = dict(zip(names, args, strict=False)) | dict(keywords)
        if len(args) + len(keywords) != len(names) or given.keys() != {*names}:
            found = ", ".join([f"{len(args)} arguments", *keywords])
            raise TypeError(f"{self.name} takes ({', '.join(names)}), and got {found}")
        return {
            name: _checked(f"{self.name}'s argument `{name}`", kind, given[name])
            for name, kind in zip(names, self._types, strict=True)
        }

    def _checked_grid(self, grid: Any) -> Dimensions:
        return _dimensions("grid", grid, 2**31 - 1)

    def _compile(self, target: Target) -> tuple[str, list[str]]:
        """PTX that holds this kernel alone under a plain name, and its parameters' C++ types."""
        ptx = compile_cuda(self._source, target.name, self._flags)
        entries = re.findall(r"\.entry\s+([\w$]+)", ptx)
        probe = next(name for name in entries if "ladder_probe" in name)
        entry = next(
            name for name in entries if re.search(rf", {re.escape(name)};", _entry(ptx, probe))
        )
        for other in entries:
            ptx = ptx if other == entry else ptx.replace(_entry(ptx, other), "")
        # nvcc needs a host compiler, which brings c++filt.
        spelled = subprocess.check_output(["c++filt", probe], text=True)
        listed = re.findall(r"<void \((.*)\)>\(void\*\*\)", spelled)[0]
        types = [kind.strip() for kind in re.split(r",(?![^<(]*[>)])", listed) if kind]
        return ptx.replace(entry, self._entry_name), types


def cuda_kernel(
    source: str | os.PathLike[str],
    name: str,
    *,
    threads: Dimensions = 128,
    shared_bytes: int = 0,
    cluster: Dimensions | None = None,
    target: Target | str = SM103,
    flags: Sequence[str] = (),
) -> CudaKernel:
    """Compile a `__global__` function, which CPU tensors then emulate and CUDA tensors launch.

    A pointer takes a contiguous tensor, a `CUtensorMap` a `ladder.TensorMap`, and any other
    parameter a number. Host code in the source is not run.

    Args:
        source: the path of a `.cu` file, or the code itself.
        name: the kernel as C++ spells it, such as "gemm" or "gemm<128, 4>".
        threads: in each CTA, as one number or as (x, y, z).
        shared_bytes: dynamic shared memory.
        cluster: the CTAs in a cluster. The default is the kernel's `__cluster_dims__`, or 1.
        target: the architecture that the emulator runs, as "sm_90a" or "H100". A GPU gets its own.
        flags: more options for nvcc, such as "-DTILE=64" or "-Iinclude".

    Raises:
        BuildError: with nvcc's own message.
    """
    if not is_code(source):
        path = Path(source).expanduser().resolve()
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path}. Pass a .cu file's path, or its code")
        # The text is read now, so that a GPU's build is of the code that the emulator has run.
        source = f'#line 1 "{path.as_posix()}"\n{path.read_text("utf-8-sig", "replace")}'
        flags = flags if isinstance(flags, str) else [f"-I{path.parent}", *flags]
    return CudaKernel(
        str(source),
        name,
        _dimensions("threads", threads, 1024),
        shared_bytes and checked_count("shared_bytes", shared_bytes, 2**31 - 1),
        None if cluster is None else _dimensions("cluster", cluster, 16),
        targets.named(target),
        flags,
    )


def _dimensions(name: str, value: Any, most: int) -> Dimensions:
    if not isinstance(value, tuple | list):
        return checked_count(name, value, most)
    sides = tuple(checked_count(name, side, most) for side in value)
    if not 1 <= len(sides) <= 3 or volume(sides) > most:
        raise ValueError(f"{name} is {value}, and must be one to three sizes of {most:,} in all")
    return sides


def _passed_as(kind: str) -> Parameter | None:
    if _TENSOR_MAP in kind:
        return Parameter.TENSOR_MAP if kind == _TENSOR_MAP else None
    return Parameter.POINTER if "*" in kind else Parameter.SCALAR if kind in _SCALARS else None


def _checked(about: str, kind: str, value: Any) -> Any:
    if kind not in _SCALARS:
        return signature.checked(about, TensorMap if kind == _TENSOR_MAP else torch.Tensor, value)
    scalar = _SCALARS[kind]
    if not isinstance(value, numbers.Real if issubclass(scalar, np.floating) else numbers.Integral):
        raise TypeError(f"{about} is a C++ {kind}, and got {describe(value)}")
    try:
        return scalar(value if issubclass(scalar, np.floating) else int(value))  # type: ignore[call-overload]
    except OverflowError:
        raise ValueError(f"{about} is {value}, which does not fit a C++ {kind}") from None


def _parameter_names(source: str, name: str, count: int) -> list[str]:
    """Their names in the source, or else their numbers. Compiled code does not keep them."""
    code = re.sub(r"//.*|/\*(?s:.*?)\*/", "", source)
    function = re.escape(name.partition("<")[0].rpartition("::")[2].strip())
    declared = re.search(rf"__global__[^;{{]*?\b{function}\s*\(([^()]*)\)\s*{{", code)
    names = re.findall(r"(\w+)\s*(?:,|$)", declared[1].strip()) if declared else []
    is_usable = len({*names}) == len(names) == count and not {*names} & {*signature.OPTIONS}
    return names if is_usable else [f"argument{index}" for index in range(count)]


def _entry(ptx: str, entry: str) -> str:
    """One kernel's text."""
    start = re.search(rf"(\.(visible|weak)\s+)?\.entry\s+{re.escape(entry)}\b", ptx)
    assert start
    depth = 0
    for token in re.compile(r"//.*|[{}]").finditer(ptx, start.end()):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if token[0] == "}" and not depth:
            return ptx[start.start() : token.end()]
    return ptx[start.start() :]
