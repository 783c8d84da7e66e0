"""The text of an export: the kernels' entry points, the launcher and the header."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Mapping
from itertools import compress
from typing import Any

import torch

from common.device import dsl
from common.listing import definition
from common.runtime.launch import Kernel, Parameter
from common.runtime.targets import SM90
from common.runtime.toolchain import PINNED
from common.version import VERSION
from ladder.exporting import printing, stand_ins, standalone, tidying
from ladder.exporting.exportable import Exportable, OwnLaunch, allowed, launches_of
from ladder.exporting.facts import NOT_NONE, Parts, Value
from ladder.exporting.program import (
    ExportError,
    Item,
    Kind,
    Section,
    assignment,
    attribute,
    call,
    load,
)
from ladder.exporting.specialiser import Specialiser

_HEADER = """\
{title}

{about}

    pip install torch "nvidia-cutlass-dsl[cu13]=={dsl}"
    python {file}            # checks the result on a GPU
    python {file} --emulate  # checks it on the CPU, with nvfp4-ladder's emulator
    python {file} --ptx      # prints the PTX, with no GPU
"""
_SHAPES = {"_SHAPE": (2000, 3008, 2064), "_EMULATED_SHAPE": (136, 272, 208)}


class Writer:
    def __init__(self, step: Exportable) -> None:
        self._step, self._entries = step, dict[Any, tuple[Item, Item]]()
        self.kernels: dict[str, Kernel] = {}
        """The step's own kernel behind each of the file's, by the name of its function."""
        roles, target = step.roles, step.targets[0]
        own = roles if isinstance(roles, OwnLaunch) else None
        shapes = {name: allowed(step, each) for name, each in _SHAPES.items()}
        launched = [each.kernel for each in launches_of(step, shapes["_EMULATED_SHAPE"], 4)[1]]
        gemm = step.kernels["gemm"]
        values: dict[str, Any] = {
            **shapes,
            "TARGET": target.name,
            "CAPABILITY": target.capability,
            "DTYPE": torch.bfloat16 if roles.output == "bf16" else torch.float16,
            "MULTIPLES": own and own.multiples,
            "ARGUMENTS": dict(step.arguments),
            "_ROLES": roles,
            "_REFERENCE": step.reference,
            "_HAS_ARGUMENTS": bool(step.arguments),
            "_IS_OWN_LAUNCH": bool(own),
            "_GPUS": target.gpus,
            "_SHARED_BYTES": target.shared_bytes,
            "_GEMM": launched.index(gemm) if gemm in launched else -1,
            "_GEMM_NAME": gemm.name,
        }
        replaced = {getattr(standalone, name): value for name, value in values.items()}
        makers: dict[type, Any] = {Kernel: self._kernel}
        for each in own.called if own else ():
            _refuse_other_code(each.kernel)
            replaced[type(each).__call__] = standalone.call
            makers[type(each)] = lambda reader_s: self._kernel(reader_s.kernel)
        self._world = Specialiser(stand_ins.STAND_INS | replaced, makers)
        self._program, self._lift = self._world.program, self._world.statics.lift
        for name, make in step.arguments.items():
            self._world.statics.label(make, f"example_{name}")
        self._world.statics.label(step.reference, "reference")

    def text(self, file_name: str, inlines: bool = True) -> str:
        world = self._world
        entry_points = (standalone.matmul, standalone.main, standalone.exact_operand)
        roots = world.run(lambda: [world.function(each) for each in entry_points])
        kernels = sorted(self._entries.values(), key=lambda pair: pair[0].names != ["gemm"])
        items = tidying.tidy(self._program, [*(entry for entry, _ in kernels), *roots], inlines)
        for item in items:
            if item.value in (inspect.unwrap(standalone.ptx), standalone.by_name, dsl.Fixed):
                item.section = Section.WRAPPERS
        return printing.printed(self._program, items, self._header(file_name))

    def _kernel(self, made: Kernel) -> ast.expr:
        """The file's `Kernel` for one of the roles'."""
        is_own = isinstance(self._step.roles, OwnLaunch)
        kernel = made if is_own else self._step.kernels.get(made.name, made)
        key = made if is_own else made.name
        if kernel.body is None:
            _refuse_other_code(kernel)
        if key not in self._entries:
            taken = sum(each.name == kernel.name for each in self.kernels.values())
            name = kernel.name + "_kernel" * hasattr(standalone, kernel.name)
            name += f"_{taken + 1}" * bool(taken)
            entry = Item(Kind.FUNCTION, [name], Section.KERNEL, is_jit=True, is_pinned=True)
            record = Item(Kind.CONSTANT, [name.upper(), f"{name.upper()}_KERNEL"])
            self._entries[key] = self._program.add(entry), self._program.add(record)
            self.kernels[name] = kernel
        entry, record = self._entries[key]
        entry.node = self._entry(entry, kernel, is_own)

        statics, settings = self._world.statics, {}
        for name in ("threads", "shared_bytes", "cluster", "exact_threads"):
            value = statics.spelling(made, name) or self._lift(getattr(kernel, name))
            if value.value != standalone.Kernel._field_defaults.get(name):
                settings[name] = value.node
        if is_own and kernel.constants.layout:
            plan = self._lift(kernel.constants.layout.plan)
            settings["shared_bytes"] = self._world.attribute(
                plan, "bytes", self._world.frame({})
            ).node
        if is_own and any(floats := kernel.constants.floats):
            settings["floats"] = self._lift((*compress(kernel.argument_names, floats),)).node
        kind = standalone.OwnKernel if is_own else standalone.Kernel
        record.node = call(self._lift(kind).node, entry.name, **settings)
        return record.name

    def _entry(self, entry: Item, kernel: Kernel, is_own: bool) -> ast.FunctionDef:
        """`@cute.kernel def gemm(...)`, which hands its parameters to the body by name."""
        world, names = self._world, tuple(kernel.argument_names if is_own else kernel.parameters)
        frame, args = world.frame({}, on_device=True), Parts((NOT_NONE,) * len(names), names)
        by_name = call(self._lift(standalone.by_name).node, call(load("locals")))
        statements: list[ast.stmt] = [assignment("args", by_name)]
        body, given = kernel.body, [self._lift(kernel.constants), Value(load("args"), args)]
        defaults = []
        if is_own:
            own = kernel.constants
            body, given = dsl.jit(own.function), []
            for name, is_float in zip(names, own.floats, strict=True):
                given.append(value := Value(attribute(load("args"), name), NOT_NONE))
                if is_float:
                    bits = world.call(self._lift(stand_ins.as_float), [(None, value)], frame)
                    statements.append(assignment(f"{name}_value", bits.node))
                    given[-1] = Value(load(f"{name}_value"), NOT_NONE)
            if own.layout:
                layout = [(None, self._lift(own.layout))]
                given.insert(0, world.call(self._lift(stand_ins.Shared), layout, frame))
            defaults = [self._lift(each).node for each in own.function.__defaults__ or ()]
        run = world.call(self._lift(body), [(None, each) for each in given], frame)
        statements.append(ast.Expr(run.node))
        kinds = map(self._annotation, kernel.parameters.values())
        parameters = ast.arguments([], [*map(ast.arg, names, kinds)], None, [], [], None, defaults)
        decorator = attribute(self._program.imported("cutlass", "cute"), "kernel")
        return ast.FunctionDef(entry.token, parameters, statements, [decorator], None, lineno=0)

    def _annotation(self, kind: Parameter) -> ast.expr:
        imported = self._program.imported
        if kind is not Parameter.TENSOR_MAP:
            return imported("cutlass", "Int32" if kind is Parameter.INT32 else "Int64")
        return self._map.name

    @functools.cached_property
    def _map(self) -> Item:
        """The type of a parameter that is a tensor map."""
        imported = self._program.imported
        tensor_map = attribute(imported("cutlass.experimental", "cuda"), "TensorMap")
        node = ast.Subscript(attribute(imported("cutlass"), "GridConstant"), tensor_map, ast.Load())
        names = ["Map", "MapParameter"]
        return self._program.add(Item(Kind.CONSTANT, names, Section.CONSTANTS, node))

    def _header(self, file_name: str) -> str:
        step, target = self._step, self._step.targets[0]
        signature = ", ".join(["a", "b", *(f"{name}=" for name in step.arguments)])
        output = "BF16" if step.roles.output == "bf16" else "FP16"
        has_run = target is SM90 and not step.edited
        about = [
            f"`matmul({signature})` computes {_computation(step.reference, step.arguments)} for "
            f"NVFP4 operands, with C in {output}.",
            f"Exported from nvfp4-ladder {VERSION}, under its MIT licence, with the step's own "
            "instructions.",
            "This file's launch has never run on a GPU, though the kernel has run on Hopper."
            if has_run
            else "The project has never run this kernel, or this file's launch, on its GPU.",
        ]
        title = f"{step.name}: {step.title}, for {target.gpus} ({target.name})."
        header = _HEADER.format(
            title=textwrap.fill(title, printing.WIDTH - 3),
            about=textwrap.fill(" ".join(about), printing.WIDTH),
            dsl=PINNED["nvidia-cutlass-dsl"],
            file=file_name,
        )
        return header.replace("\\", "/").replace('"""', "")


def _computation(reference: Any, arguments: Mapping[str, Any]) -> str:
    if reference is None:
        return "`a @ b.T`"
    function = inspect.unwrap(getattr(reference, "func", reference))
    if not inspect.isfunction(function):
        return "what its reference does (see `main`)"
    body = [
        each
        for each in definition.of_function(function).node.body  # type: ignore[attr-defined]
        if not isinstance(each, ast.Expr)
    ]
    if len(body) == 1 and isinstance(body[0], ast.Return) and body[0].value:
        text = re.sub(r"(ladder\.)?\breference\(a, b\)", "(a @ b.T)", ast.unparse(body[0].value))
        return f"`{text}`"
    return f"what `{function.__name__}({', '.join(['a', 'b', *arguments])})` below does"


def _refuse_other_code(kernel: Kernel) -> None:
    if kernel.body is None:
        raise ExportError(
            f"{kernel.name} is written in CUDA C++ or PTX, and an export is CuTe DSL. Its source "
            "stands alone already: build that with nvcc"
        )
