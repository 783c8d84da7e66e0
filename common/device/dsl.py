"""CuTe DSL behind a facade that imports it on first use, so that cached kernels run without it.

`dsl.Int32`, `dsl.range_constexpr` and the like are the DSL's own. A function with `@dsl.jit` may
branch and loop on run-time values. In any other function, `if` and `for` run while compiling.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, cast

from common.device import checks

if TYPE_CHECKING:
    Boolean: TypeAlias = Any
    Float32: TypeAlias = Any
    Int16: TypeAlias = Any
    Int32: TypeAlias = Any
    Int64: TypeAlias = Any
    Uint32: TypeAlias = Any

Function = TypeVar("Function", bound=Callable[..., Any])


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # `inspect` and `pickle` probe modules for such names.
        raise AttributeError(name)
    return checks.select if name == "select_" else getattr(importlib.import_module("cutlass"), name)


# The name matters: the DSL looks for the word `jit` among a function's decorators.
def jit(function: Function) -> Function:
    @functools.cache
    def traced() -> Any:
        return importlib.import_module("cutlass.cute").jit(_copy_of(function))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return traced()(*args, **kwargs)

    return cast(Function, call)


def _copy_of(function: Any) -> FunctionType:
    """The DSL rewrites a function's code in place, after which its source lacks the decorator."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    return copy


HOST_ONLY = {"host only": True}
"""The metadata of a role's field that device code never reads, so changing it needs no build."""


class Fixed:
    """An object that loops and branches leave unchanged, so its integers stay compile-time ones.

    The DSL otherwise turns the fields of any object used in a run-time loop into loop variables.
    """

    def __extract_mlir_values__(self) -> list[Any]:
        return []

    def __new_from_mlir_values__(self, values: list[Any]) -> Self:
        return self


_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "f32": "f"}


def ptx(
    template: str, *, out: Any = None, inout: Sequence[Any] = (), pure: bool = False, **inputs: Any
) -> Any:
    """Emit PTX, with each `$name` in `template` replaced by a register.

    Args:
        out: the type of `$out`, or a list of types. The result is a value, or a list of them.
        inout: the values of `$inout`, which the instruction updates. The result is the new ones.
        pure: lets the compiler move, merge or drop the instruction.
        inputs: the other operands. A list becomes a PTX vector, and an `int` an Int32.
    """
    from cutlass import Int32, as_numeric
    from cutlass._mlir import ir
    from cutlass._mlir.dialects import llvm

    result_types = [type(value) for value in inout] or _as_list(out)
    constraints = ["=" + _CONSTRAINTS[str(kind.mlir_type)] for kind in result_types]
    results = _placeholders(0, len(result_types), vector=bool(inout) or isinstance(out, list))
    names = {"out": results, "inout": results}

    operands = []
    for name, given in inputs.items():
        values = [Int32(v) if type(v) is int else as_numeric(v) for v in _as_list(given)]
        names[name] = _placeholders(len(constraints), len(values), isinstance(given, list | tuple))
        constraints += [_CONSTRAINTS[str(type(value).mlir_type)] for value in values]
        operands += values
    constraints += map(str, range(len(inout)))

    mlir_types = [kind.mlir_type for kind in result_types]
    many = len(mlir_types) > 1
    location = ir.Location.file(*_caller(), 0)
    result = llvm.inline_asm(
        llvm.StructType.get_literal(mlir_types) if many else next(iter(mlir_types), None),
        [value.ir_value() for value in (*operands, *inout)],
        # On one line, or the compiler would credit each further one to the next line of Python.
        string.Template(" ".join(template.split())).substitute(names),
        ",".join(constraints if pure else [*constraints, "~{memory}"]),
        has_side_effects=not pure,
        loc=location,
    )
    unpacked = [
        kind(llvm.extractvalue(kind.mlir_type, result, [index], loc=location) if many else result)
        for index, kind in enumerate(result_types)
    ]
    return unpacked if inout or isinstance(out, list) else next(iter(unpacked), None)


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _placeholders(first: int, count: int, vector: bool) -> str:
    registers = ", ".join(f"${index}" for index in range(first, first + count))
    return "{" + registers + "}" if vector else registers


def _caller() -> tuple[str, int]:
    """The line that called into this package: faults and counters should name it, not a wrapper."""
    frame = inspect.currentframe()
    assert frame
    while frame.f_back and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


globals().update(ptx=checks.checked(ptx, checks.ptx_operands))
