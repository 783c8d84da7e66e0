"""Check each call of a wrapper against its annotations, while a kernel is being compiled.

The checks refuse and never convert, so a kernel's code is the same without them, as in an export.
On the host, where a wrapper such as `memory.swizzled` is plain arithmetic, nothing is checked.

`Annotated[list[...], 4]` is a list of that length, and `Annotated[int, values]` one of the values.
"""

from __future__ import annotations

import functools
import inspect
import numbers
import re
import sys
import typing
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Annotated, Any

from common.sizes import choices

TENSOR_MAP = "a tensor map"
"""Annotates the one kind of Int64 that is no address of data."""

_CONSTANTS = {int: "an int", bool: "True or False", str: "a str"}
_UNROLL = "If it comes from a loop, use `dsl.range_constexpr` in place of `range`"
_FLOAT_INSTRUCTION = re.compile(r"\b(?!mma\.)([a-z][\w.:]*\.f32)\s([^;]*)")


def check_calls(module: dict[str, Any]) -> None:
    """Have each public function in a module's `globals()` check its arguments."""
    for name, value in [*module.items()]:
        if inspect.isfunction(value) and value.__module__ == module["__name__"] and name[0] != "_":
            module[name] = checked(value, _by_annotations(value))


def ptx_operands(template: str, *, inout: Sequence[Any] = (), **keywords: Any) -> None:
    """The check of `dsl.ptx`, whose operands have no annotations but the instruction's type."""
    for value in inout:
        if not _type_of(value):
            raise TypeError(
                f"the instruction updates {_described(value)}, which is in no register. Wrap it, "
                "as in `dsl.Float32(0)`"
            )
    for opcode, operands in _FLOAT_INSTRUCTION.findall(template):
        for name in re.findall(r"\$(\w+)", re.sub(r"\[.*?\]", "", operands)):
            given = keywords.get(name)
            for value in given if isinstance(given, list | tuple) else [given]:
                if type(value) is int and value:
                    raise TypeError(
                        f"`{opcode}` would read the bits of the int {value} as a float. "
                        f"Write {float(value)}"
                    )


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`dsl.select_`. The DSL's own calls wrong types an internal error, and names no line."""
    import cutlass

    if _type_of(condition) and not _fits(condition, cutlass.Boolean):
        raise TypeError(_refusal("dsl.select_", "its condition", condition, cutlass.Boolean))
    if all(_type_of(side) or isinstance(side, int | float) for side in (if_true, if_false)):
        left, right = (type(cutlass.as_numeric(side)) for side in (if_true, if_false))
        if left.mlir_type != right.mlir_type:
            raise TypeError(
                f"`dsl.select_` chooses between two values of one type, and got "
                f"{_described(if_true)} and {_described(if_false)}. Convert one, as in "
                f"`dsl.{(_type_of(if_true) or right).__name__}(value)`"
            )
    return cutlass.select_(condition, if_true, if_false)


def checked(function: Callable[..., Any], check: Callable[..., None]) -> Callable[..., Any]:
    """`function`, with `check` given its arguments first."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if _is_compiling():
            check(*args, **keywords)
        return function(*args, **keywords)

    return call


def _is_compiling() -> bool:
    ir = sys.modules.get("cutlass._mlir.ir")
    return ir is not None and ir.Context.current is not None


def _by_annotations(function: Callable[..., Any]) -> Callable[..., None]:
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    @functools.cache
    def declared() -> tuple[inspect.Signature, dict[str, Any]]:
        """Not before the first call, since evaluating `dsl.Int32` imports the DSL."""
        return inspect.signature(function), typing.get_type_hints(function, include_extras=True)

    def check(*args: Any, **keywords: Any) -> None:
        signature, kinds = declared()
        try:
            given = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"`{name}({', '.join(signature.parameters)})`: {error}") from None
        for parameter, value in given.items():
            if not _fits(value, kinds[parameter]):
                call = f"{name}({', '.join(signature.parameters)})"
                raise TypeError(_refusal(call, f"`{parameter}`", value, kinds[parameter]))

    return check


def _fits(value: Any, kind: Any) -> bool:
    import cutlass

    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Annotated:
        base, rule = parts
        if rule == TENSOR_MAP:
            return _type_of(value) is base
        return _fits(value, base) and _size(value) in ((rule,) if isinstance(rule, int) else rule)
    if origin in (list, tuple, Sequence):
        return isinstance(value, list | tuple) and all(_fits(each, parts[0]) for each in value)
    if kind is Any:
        return True
    if kind in (int, bool):
        return isinstance(getattr(value, "value", value), numbers.Integral)
    if not issubclass(kind, cutlass.Numeric):
        return isinstance(value, kind)
    if found := _type_of(value):
        return bool(found.mlir_type == kind.mlir_type) and not _is_tensor_map(value)
    if kind is cutlass.Boolean or isinstance(value, bool):
        return kind is cutlass.Boolean and isinstance(value, bool)
    if kind is cutlass.Float32:
        return isinstance(value, int | float)
    is_word = isinstance(value, numbers.Integral) and -(2**31) <= int(value) < 2**32
    return kind is cutlass.Int32 and is_word


def _size(value: Any) -> Any:
    """What an annotation's rule is about: a list's length, or a constant's value."""
    return len(value) if isinstance(value, list | tuple) else getattr(value, "value", value)


def _type_of(value: Any) -> Any:
    """The DSL's type of a value that is in a register, or else None."""
    import cutlass
    from cutlass._mlir import ir

    is_scalar = isinstance(value, ir.Value) and isinstance(
        value.type, ir.IntegerType | ir.FloatType
    )
    is_number = is_scalar or isinstance(value, cutlass.Numeric)
    return type(cutlass.as_numeric(value)) if is_number else None


def _is_tensor_map(value: Any) -> bool:
    """Whether it is a kernel's tensor map, or that plus an offset. Tensors come as integers."""
    value = getattr(value, "value", value)
    if str(getattr(value, "type", "")) != "i64":
        return False
    while (made_by := getattr(value.owner, "name", "")) == "arith.addi":
        value = value.owner.operands[0]
    return made_by == "llvm.ptrtoint"


def _refusal(call: str, parameter: str, value: Any, kind: Any) -> str:
    said = f"`{call}` needs {_wanted(kind)} for {parameter}, and got {_described(value)}"
    return ". ".join(filter(None, [said, _advice(value, kind)]))


def _wanted(kind: Any, length: str = "") -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, UnionType):
        return " or ".join(map(_wanted, parts))
    if origin is Annotated:
        base, rule = parts
        if rule == TENSOR_MAP:
            return TENSOR_MAP
        values = choices((rule,) if isinstance(rule, int) else rule)
        return f"an int ({values})" if base is int else _wanted(base, values.removeprefix("from "))
    if origin:
        return f"a list of {length and length + ' '}values, each {_wanted(parts[0])},"
    return "None" if kind is type(None) else _CONSTANTS.get(kind) or _with_article(kind.__name__)


def _described(value: Any) -> str:
    if found := _type_of(value):
        return TENSOR_MAP if _is_tensor_map(value) else f"a run-time {found.__name__}"
    if isinstance(value, list | tuple):
        items = " and ".join(dict.fromkeys(map(_described, value[:8])))
        return f"a list of {len(value)}" + f": {items}" * bool(items)
    is_plain = isinstance(value, int | float | str | None)
    return repr(value) if is_plain else _with_article(type(value).__name__)


def _advice(value: Any, kind: Any) -> str:
    """Only what follows from the two types."""
    kind = typing.get_args(kind)[0] if typing.get_origin(kind) in (Annotated, UnionType) else kind
    found, wanted = getattr(_type_of(value), "__name__", ""), getattr(kind, "__name__", "")
    if _is_tensor_map(value):
        advice = "Only `tma` reads through one. For an address, pass the tensor as a `torch.Tensor`"
        return advice if wanted == "Int64" else "Look at the order of the arguments"
    if found and kind in _CONSTANTS and not _fits(value, kind):
        return f"It must be a constant. {_UNROLL}"
    if type(value).__name__ == "Slots":
        return "Choose a slot, as in `buffer[0]`"
    if wanted == "Boolean" and found:
        return "Compare it, as in `value != 0`"
    if wanted in ("int", "Int32") and isinstance(value, float):
        return "`/` gives a float, and `//` an int"
    if {found, wanted} <= {"Int32", "Uint32", "Int64", "Uint64"}:
        return (
            "Shared addresses are Int32, and global ones Int64. An MMA takes the Int64 that "
            "`operand_descriptor` makes from a shared address. Otherwise, if the arguments are in "
            f"their order, convert with `dsl.{wanted}(value)`"
        )
    if found and wanted in ("Int32", "Float32"):
        return f"If the arguments are in their order, `dsl.{wanted}(value)` converts the number"
    return ""


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'AEIOaeio' else 'a'} {noun}"
