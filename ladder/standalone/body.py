"""From the reader's function to the body that the compiler traces."""

from __future__ import annotations

import ast
import contextlib
import inspect
import linecache
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from common.device import dsl
from common.places import Place
from common.runtime.toolchain import BuildError
from ladder.standalone.shared import Layout, Shared


class CtaGroupError(BuildError):
    """Its message has the lines to change, so it needs no others."""


@dataclass(frozen=True)
class Body:
    function: FunctionType
    layout: Layout | None
    cluster: int
    floats: tuple[bool, ...]
    """For each parameter, whether it is a float that travels as its bits."""
    lines: tuple[str, ...] = field(metadata=dsl.HOST_ONLY)
    """The function's file or cell, as `lines_for_the_dsl` gave it."""


def enter(body: Body, args: Any) -> None:
    values = [
        dsl.ptx("mov.b32 $out, $bits;", out=dsl.Float32, bits=value) if is_float else value
        for value, is_float in zip(vars(args).values(), body.floats, strict=True)
    ]
    function = body.function
    _keep_c_remainders()
    # The annotations name the host's types, and the DSL would hold the device's values to them.
    bare = FunctionType(function.__code__, function.__globals__, None, None, function.__closure__)
    with _as_source(function.__code__.co_filename, body.lines):
        dsl.jit(bare)(*([Shared(body.layout)] if body.layout else []), *values)
    if body.cluster % 2 and (lines := _lines_with("cta_group::2")):
        raise CtaGroupError(
            f"these lines drive a pair of CTAs, and {function.__name__} has cluster={body.cluster}."
            " For a CTA that works alone, pass `cta_group=1` to each tcgen05 wrapper that takes it"
            + "".join(f"\n{line}" for line in lines)
        )
    if _lines_with("cta_group::2") and (lines := _lines_with("cta_group::1")):
        raise CtaGroupError(
            "a kernel keeps to one `cta_group`, and these lines say 1 where others drive a pair"
            + "".join(f"\n{line}" for line in lines)
        )


def _keep_c_remainders() -> None:
    """`%` is C's, as in every step. Until that is said, the DSL warns of it at each first use."""
    from cutlass.base_dsl.common import get_current_compile_options
    from cutlass.base_dsl.compiler import DivmodSemantics

    get_current_compile_options().options[DivmodSemantics] = DivmodSemantics("legacy")


def _lines_with(text: str) -> list[Place]:
    """Those whose PTX so far holds `text`. ptxas refuses a mixture without naming a line."""
    from cutlass._mlir import ir

    places: set[Place] = set()

    def visit(operation: Any) -> Any:
        if operation.name == "llvm.inline_asm" and text in operation.attributes["asm_string"].value:
            file, line = re.findall(r'"(.*)":(\d+)', str(operation.location))[0]
            places.add(Place(file, int(line)))
        return ir.WalkResult.ADVANCE

    ir.InsertionPoint.current.block.owner.operation.walk(visit)
    return sorted(places)


def lines_for_the_dsl(function: FunctionType) -> tuple[str, ...]:
    """The function's file as it is now, with `@jit` in place of our decorator.

    The DSL compiles `if` and `for` only under a decorator that it knows, with no other keywords.
    """
    name = function.__name__
    try:
        lines, first = inspect.findsource(function)
    except OSError:
        raise TypeError(
            f"CuTe DSL compiles {name} from its source, which Python has not kept. Define it in a "
            "file or in a notebook's cell"
        ) from None
    source = textwrap.dedent("".join(inspect.getblock(lines[first:])))
    definition = ast.parse(source).body[0] if source.startswith("@") else None
    if not isinstance(definition, ast.FunctionDef) or len(definition.decorator_list) != 1:
        raise TypeError(f"write `@ladder.kernel(...)` above `def {name}`, as its only decorator")
    indent = lines[first].partition("@")[0]
    decorator = [f"{indent}@jit\n", *["\n"] * (definition.lineno - 2)]
    return (*lines[:first], *decorator, *lines[first + len(decorator) :])


def names_in_decorator(function: FunctionType) -> list[str]:
    """The globals from which its settings were worked out, once and for all."""
    if "<locals>" in function.__qualname__:
        return []
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    nodes = ast.walk(definition.decorator_list[0])
    return [node.id for node in nodes if isinstance(node, ast.Name)]


@contextlib.contextmanager
def _as_source(file: str, lines: tuple[str, ...]) -> Iterator[None]:
    real = linecache.cache.get(file)
    linecache.cache[file] = (0, None, [*lines], file)  # With no date, it is never reloaded.
    try:
        yield
    finally:
        linecache.cache.pop(file, None)
        if real:
            linecache.cache[file] = real
