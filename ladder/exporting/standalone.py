"""The launcher of an exported file. Nothing here runs in this package.

It is specialised with the step's code, so a file gets only the parts and branches that it needs.
Each `object()` below stands for a value that the exporter gives it. A name with a leading
underscore dissolves, and the others become constants of the file.
"""

from __future__ import annotations

import argparse
import array
import functools
import inspect
import itertools
import string
import struct
import tempfile
import threading
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import cutlass
import torch
from cuda.bindings.driver import CUstream
from cutlass import Int32, Int64, cute
from cutlass._mlir.dialects import llvm
from cutlass.cutlass_dsl import dsl_user_op
from cutlass.experimental import cuda

from common.nvfp4.elements import BLOCK
from common.nvfp4.reference import reference
from common.nvfp4.scale_layout import swizzle
from common.runtime.operands import Problem
from common.sizes import ceil_div, round_up

TARGET: Any = object()
CAPABILITY: Any = object()
DTYPE: Any = object()
"""Of C."""
MULTIPLES: Any = object()
"""M, N and K must be multiples of these."""
ARGUMENTS: Any = object()
"""For each further argument of `matmul`, what makes an example of it from M, N and K."""
_ROLES: Any = object()
_REFERENCE: Any = object()
_HAS_ARGUMENTS: Any = object()
_IS_OWN_LAUNCH: Any = object()
_GPUS: Any = object()
_SHARED_BYTES: Any = object()
_GEMM: Any = object()
_GEMM_NAME: Any = object()
_EMULATED_SHAPE: Any = object()
_SHAPE: Any = object()

EMULATED_SMS = 4
"""So few that each takes several tiles of a small product."""


@dsl_user_op  # type: ignore[untyped-decorator]
def ptx(
    template: str,
    *,
    out: Any = None,
    inout: Any = (),
    pure: bool = False,
    loc: Any = None,
    ip: Any = None,
    **inputs: Any,
) -> Any:
    """Emit PTX, with a register for each `$name`, or a vector of them for a list.

    `out` is the type of `$out`, and `inout` the values that `$inout` updates. The compiler may
    move, merge or drop an instruction that is `pure`.
    """
    letters = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "f32": "f"}
    is_vector = bool(inout) or isinstance(out, list)
    kinds = [type(each) for each in inout] or (out if is_vector else [out] if out else [])
    types, operands = [kind.mlir_type for kind in kinds], []
    slots = (f"${index}" for index in itertools.count())
    results = ", ".join(next(slots) for _ in kinds)
    names = dict.fromkeys(("out", "inout"), "{" + results + "}" if is_vector else results)
    for name, given in inputs.items():
        values = given if (is_list := isinstance(given, list | tuple)) else [given]
        operands += [Int32(x) if type(x) is int else cutlass.as_numeric(x) for x in values]
        names[name] = ("{%s}" if is_list else "%s") % ", ".join(next(slots) for _ in values)
    rules = ["=" + letters[str(kind)] for kind in types]
    rules += [letters[str(type(each).mlir_type)] for each in operands]
    rules += [*map(str, range(len(inout))), *["~{memory}"] * (not pure)]
    whole = llvm.StructType.get_literal(types) if len(types) > 1 else next(iter(types), None)
    text = string.Template(" ".join(template.split())).substitute(names)
    values = [each.ir_value() for each in (*operands, *inout)]
    got = llvm.inline_asm(whole, values, text, ",".join(rules), has_side_effects=not pure, loc=loc)
    parts = [llvm.extractvalue(x, got, [i]) if len(types) > 1 else got for i, x in enumerate(types)]
    parts = [kind(part) for kind, part in zip(kinds, parts, strict=True)]
    return parts if is_vector else next(iter(parts), None)


def by_name(variables: dict[str, Any]) -> SimpleNamespace:
    """A kernel's parameters, with each tensor map as its address."""
    given = {k: v for k, v in variables.items() if isinstance(v, (Int32, Int64, cuda.TensorMap))}
    args = {
        k: v.get_ptr().toint() if isinstance(v, cuda.TensorMap) else v for k, v in given.items()
    }
    ptx("", **args)  # Read each of them here, and not where it is first used.
    return SimpleNamespace(**args)


class Operand(NamedTuple):
    """A [rows, K] matrix whose values are `e2m1(code) * block scale * tensor scale`."""

    codes: torch.Tensor
    """uint8 or float4_e2m1fn_x2 [rows, K/2], with the even index in the low nibble."""
    scales: torch.Tensor
    """float8_e4m3fn: [rows, K/16], or any shape if they are `swizzled`."""
    tensor_scale: object = 1.0
    swizzled: bool = False
    """The scales are in cuBLASLt's layout already."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0], 2 * self.codes.shape[1]

    @property
    def device(self) -> torch.device:
        return self.codes.device

    def memory(self) -> list[Any]:
        return [self.codes, self.scales, self.tensor_scale]

    def repacked_scales(self, repack: Any = swizzle) -> Any:
        """The scales in the kernel's layout. Swizzled ones cost nothing if that is cuBLASLt's."""
        if not self.swizzled:
            return repack(self.scales)
        atoms = self.scales.view(torch.uint8).view(ceil_div(len(self.codes), 128), -1, 512)
        if repack is swizzle:
            return atoms
        plain = atoms.view(len(atoms), -1, 32, 4, 4).permute(0, 3, 2, 1, 4).flatten(3).flatten(0, 2)
        return repack(plain[: self.shape[0], : self.shape[1] // BLOCK].view(self.scales.dtype))

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Any:
        sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=self.device)
        codes = torch.stack([self.codes & 15, self.codes >> 4], -1).flatten(1).long()
        scales = (self.scales.float() * self.tensor_scale).repeat_interleave(BLOCK, 1)  # type: ignore[operator]
        return (torch.cat([sizes, -sizes])[codes] * scales).to(dtype)


@dataclass(frozen=True)
class TensorMap:
    """A tensor, and the box that one TMA instruction moves, in the tensor's order of dimensions."""

    tensor: torch.Tensor
    box: tuple[int, ...]
    swizzle: int = 0
    promotion: int = 128
    """The least that a miss in the L2 fetches, in bytes."""


class Kernel(NamedTuple):
    function: Any
    threads: int
    shared_bytes: int = 0
    cluster: int = 1
    exact_threads: bool = True
    """Promise ptxas exactly that many threads, and not at most."""
    floats: tuple[str, ...] = ()
    """The parameters that come as the bits of a float."""


class OwnKernel(Kernel):
    def __call__(self, *args: Any, **named: Any) -> None:
        call(self, *args, **named)


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: int
    args: dict[str, Any]
    dependent: bool = False
    """It may start while the launch before it still runs (PDL)."""
    cluster: int = 0
    scratch: tuple[torch.Tensor, ...] = ()
    preferred_cluster: int = 0


def encoded(take: Any, dtype: torch.dtype, rank: int, swizzle: int, promotion: int) -> Any:
    """A tensor map of the next numbers. The DSL lists the contiguous dimension first."""
    address = next(take)
    shape, strides, box = ([next(take) for _ in range(rank)][::-1] for _ in range(3))
    name = str(dtype).removeprefix("torch.").title().replace("Bf", "BF")
    return cuda.create_tensor_map_tiled(
        address,
        cutlass.Uint8 if dtype.itemsize == 1 else getattr(cutlass, name),
        shape,
        [stride * dtype.itemsize >> 4 for stride in strides[1:]],
        [Int32(side) for side in box],
        swizzle=cuda.TensorMapSwizzle((0, 32, 64, 128).index(swizzle)),
        l2_promotion=cuda.TensorMapL2Promotion((0, 64, 128, 256).index(promotion)),
    )


@cute.jit(preprocess=False)  # type: ignore[untyped-decorator]
def launch(form: cutlass.Constexpr, numbers: Int64, stream: CUstream) -> None:
    """All that varies comes in one array, since the DSL takes microseconds to pass each value."""
    kernel, maps, dependent, has_fallback = form
    words = cute.make_tensor(cute.make_ptr(Int64, numbers), cute.make_layout(1024))
    take, maps = (words[index] for index in itertools.count()), dict(maps)
    ctas, cluster, block = Int32(next(take)), Int32(next(take)), [kernel.threads, 1, 1]
    types = kernel.function.__annotations__.items()
    args = [encoded(take, *maps[x]) if x in maps else kind(next(take)) for x, kind in types]
    # Without min_blocks_per_mp, ptxas drops setmaxnreg.
    kernel.function(*args).launch(
        grid=[ctas, 1, 1],
        block=block,
        max_number_threads=[0, 0, 0] if kernel.exact_threads else block,
        cluster=[cluster, 1, 1],
        fallback_cluster=[kernel.cluster, 1, 1] if has_fallback else None,
        smem=kernel.shared_bytes,
        min_blocks_per_mp=1,
        use_pdl=dependent,
        stream=stream,
    )


@functools.cache
def compiled(form: tuple[Any, ...], device: torch.device) -> Any:
    """Compile once for all shapes. This needs no GPU."""
    with tempfile.TemporaryDirectory() as folder:
        options = (
            f"--gpu-arch {TARGET} --divmod-semantics=legacy --generate-line-info --keep-ptx "
            f"--dump-dir '{folder}'"
        )
        function = cute.compile(launch, form, Int64(0), CUstream(0), options=options)
    return function.to(device.index) if device.type == "cuda" else function


def packed(each: Launch, device: torch.device) -> tuple[Any, Any]:
    """The compiled `launch`, and its array of numbers."""
    maps, numbers = [], [each.grid, each.preferred_cluster or each.cluster or each.kernel.cluster]
    for name in each.kernel.function.__annotations__:
        if isinstance(value := each.args[name], TensorMap):
            tensor = value.tensor
            maps.append((name, (tensor.dtype, tensor.ndim, value.swizzle, value.promotion)))
            numbers += [tensor.data_ptr(), *tensor.shape, *tensor.stride(), *value.box]
        else:
            numbers.append(value.data_ptr() if isinstance(value, torch.Tensor) else value)
    form = each.kernel, tuple(maps), each.dependent, bool(each.preferred_cluster)
    return compiled(form, device), array.array("q", numbers)


def run(each: Launch, device: torch.device) -> None:
    function, numbers = packed(each, device)
    address = numbers.buffer_info()[0]
    if device.type == "cuda":
        with torch.cuda.device(device):
            function(address, CUstream(torch.cuda.current_stream().cuda_stream))
    else:
        from ladder import emulate_cute  # Only a run with no GPU needs nvfp4-ladder.

        tensors = [getattr(value, "tensor", value) for value in each.args.values()]
        tensors = [value for value in tensors if isinstance(value, torch.Tensor)]
        emulate_cute(function, address, CUstream(0), tensors=tensors, sm_count=sm_count_of(device))


@functools.cache
def sm_count_of(device: torch.device) -> int:
    if device.type == "cpu":
        return EMULATED_SMS
    if device.type != "cuda" or torch.cuda.get_device_capability(device) != CAPABILITY:
        raise ValueError(f"this kernel needs this GPU: {_GPUS}, and its operands are on {device}")
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


@functools.cache
def called_in(thread: int) -> list[Launch]:
    return []


def call(kernel: Kernel, *args: Any, grid: int = 0, dependent: bool = False, **named: Any) -> None:
    """Add a launch to the plan that is being made."""
    signature = inspect.signature(kernel.function)
    bound = signature.bind(*args, **{k: v for k, v in named.items() if k in signature.parameters})
    bound.apply_defaults()
    given = dict(bound.arguments)
    for name in kernel.floats:
        (given[name],) = struct.unpack("i", struct.pack("f", given[name]))
    called_in(threading.get_ident()).append(
        Launch(kernel, grid or kernel.cluster, given, dependent)
    )


def plain(operand: Any) -> Operand:
    """As a kernel that gets bare addresses expects it: contiguous, with its scales row by row."""
    scales = operand.repacked_scales(torch.Tensor.contiguous)
    return Operand(operand.codes.contiguous(), scales, operand.tensor_scale)


def plan(a: Any, b: Any, c: torch.Tensor, sm_count: int, **arguments: Any) -> list[Launch]:
    """The launches that fill `c`, in order."""
    if _IS_OWN_LAUNCH:
        if any(size % unit for size, unit in zip((*c.shape, a.shape[1]), MULTIPLES, strict=True)):
            raise ValueError(f"M, N and K must be multiples of {MULTIPLES}")
        a, b, launches = plain(a), plain(b), called_in(threading.get_ident())
        try:
            if _HAS_ARGUMENTS:
                _ROLES.launch(a, b, c, **arguments)
            else:
                _ROLES.launch(a, b, c)
            return launches.copy()
        finally:
            launches.clear()
    elif _HAS_ARGUMENTS:
        launches = _ROLES.plan(Problem(a, b, c, sm_count, arguments))
        return [replace(each, args=arguments | each.args) for each in launches]
    else:
        return _ROLES.plan(Problem(a, b, c, sm_count))  # type: ignore[no-any-return]


def checked(name: str, operand: Any) -> Operand:
    """With its codes as bytes, and its tensor scale as one FP32 number on their device."""
    if not hasattr(operand, "codes"):
        raise TypeError(f"{name} must be an Operand, and is a {type(operand).__name__}")
    codes, scales, swizzled = operand.codes, operand.scales, getattr(operand, "swizzled", False)
    is_fp4 = codes.dtype in (torch.uint8, torch.float4_e2m1fn_x2)
    if not is_fp4 or scales.dtype != torch.float8_e4m3fn:
        raise TypeError(f"{name} has {codes.dtype} codes and {scales.dtype} scales. See Operand")
    if codes.ndim != 2 or not codes.numel() or codes.shape[1] % 8:
        raise ValueError(f"{name}'s codes are {[*codes.shape]}, not [rows, K/2] with K in sixteens")
    rows, blocks = codes.shape[0], codes.shape[1] // 8
    wanted = (round_up(rows, 128) * round_up(blocks, 4),) if swizzled else (rows, blocks)
    scales = scales.contiguous().view(-1) if swizzled else scales
    if scales.shape != wanted or scales.device != codes.device:
        raise ValueError(
            f"{name}'s scales must be {[*wanted]} on {codes.device}, as swizzled={swizzled}"
        )
    scale = torch.as_tensor(operand.tensor_scale, dtype=torch.float32, device=codes.device)
    if scale.numel() != 1:
        raise ValueError(f"{name}'s tensor scale must be one number, and is {[*scale.shape]}")
    return Operand(codes.view(torch.uint8), scales, scale.reshape(()), swizzled)


@functools.lru_cache(maxsize=1024)
def examples_like(m: int, n: int, k: int) -> dict[str, torch.Tensor]:
    with torch.device("meta"):
        return {name: make(m, n, k) for name, make in ARGUMENTS.items()}


def check_arguments(given: dict[str, Any], shape: Any, device: torch.device) -> None:
    """The kernel gets only addresses, so it could not tell a tensor that is too small."""
    if given.keys() != (wanted := examples_like(*shape)).keys():
        raise TypeError(f"matmul takes {[*wanted]} by name, and got {[*given]}")
    for name, like in wanted.items():
        value = given[name]
        found = torch.is_tensor(value) and (value.shape, value.dtype, value.device)
        if found != (like.shape, like.dtype, device) or not value.is_contiguous():
            raise ValueError(
                f"{name} must be a contiguous {like.dtype} {[*like.shape]} on {device}"
            )


def matmul(a: Any, b: Any, *, out: Any = None, **arguments: Any) -> Any:
    """The kernel's C for two `Operand`s: on torch's current stream, or emulated on the CPU."""
    a, b = checked("a", a), checked("b", b)
    (m, k), (n, b_k), device = a.shape, b.shape, a.device
    if (k, device) != (b_k, b.device):
        raise ValueError(f"a has K = {k} on {device}, and b has K = {b_k} on {b.device}")
    if out is not None and (out.shape, out.dtype, out.device) != ((m, n), DTYPE, device):
        raise ValueError(f"out must be a {DTYPE} [{m}, {n}] on {device}")
    if _HAS_ARGUMENTS:
        check_arguments(arguments, (m, n, k), device)
    # The kernel writes whole, aligned rows, and must not overwrite what it has yet to read.
    c, columns = out, _ROLES.columns(n)
    fits = out is not None and columns == n and out.is_contiguous() and out.data_ptr() % 32 == 0
    if not fits or any(x.untyped_storage() is out.untyped_storage() for x in (*a[:3], *b[:3])):
        c = torch.empty((m, columns), dtype=DTYPE, device=device)
    for each in plan(a, b, c, sm_count_of(device), **(arguments if _HAS_ARGUMENTS else {})):
        run(each, device)
    if out is None:
        return c if columns == n else c[:, :n].contiguous()
    return out if c is out else out.copy_(c[:, :n])


def exact_operand(rows: int, k: int, device: str = "cuda") -> Any:
    """Random codes under coarse scales. FP32 sums their products exactly, in any order."""
    codes = torch.randint(256, (rows, k // 2), dtype=torch.uint8, device=device)
    scales = torch.randint(1, 5, (rows, k // BLOCK), device=device) / 2
    return Operand(codes, scales.to(torch.float8_e4m3fn), torch.tensor(0.25, device=device))


def main() -> None:
    parser = argparse.ArgumentParser(description="Check this kernel on a GPU.")
    parser.add_argument("--emulate", action="store_true", help="in nvfp4-ladder's emulator instead")
    parser.add_argument("--ptx", action="store_true", help="print its PTX instead, with no GPU")
    parser.add_argument("--shape", type=int, nargs=3, help="M, N and K")
    options = parser.parse_args()
    device = "cpu" if options.emulate or options.ptx else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit(f"This kernel needs this GPU: {_GPUS}. --emulate and --ptx need none.")
    m, n, k = options.shape or (_EMULATED_SHAPE if device == "cpu" else _SHAPE)
    a, b = exact_operand(m, k, device), exact_operand(n, k, device)
    if _HAS_ARGUMENTS:
        extra = {name: make(m, n, k).to(device).contiguous() for name, make in ARGUMENTS.items()}
    if options.ptx:
        c = torch.empty((m, _ROLES.columns(n)), dtype=DTYPE)
        launches = plan(a, b, c, EMULATED_SMS, **(extra if _HAS_ARGUMENTS else {}))
        text = packed(launches[_GEMM], c.device)[0].__ptx__.rstrip("\0")
        print(text.replace(text.partition(".entry ")[2].partition("(")[0], _GEMM_NAME))
        return
    if _REFERENCE:
        if _HAS_ARGUMENTS:
            right = _REFERENCE(a, b, **{name: each.clone() for name, each in extra.items()})
            results = {"c": matmul(a, b, **extra), **extra}
        else:
            right, results = _REFERENCE(a, b), {"c": matmul(a, b)}
        for name, wanted in (right if isinstance(right, dict) else {"c": right}).items():
            got = results[name]  # A GPU's `exp` or `tanh` may leave a float one rounding off.
            is_wide = got.is_floating_point() and got.itemsize > 1
            error = max(torch.finfo(got.dtype).eps, 2**-20) if is_wide else 0
            torch.testing.assert_close(got, wanted.to(got), rtol=error, atol=error / 16)
    else:
        right = reference(a, b)
        c = matmul(a, b, **(extra if _HAS_ARGUMENTS else {}))
        torch.testing.assert_close(c, right.to(DTYPE), rtol=0, atol=0)
    print(f"Right at {m}x{n}x{k}.")
