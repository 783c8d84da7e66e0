"""Gather the code that a step reaches, give it names that do not clash, and put it in order."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

from common.device import dsl
from common.listing import definition
from common.listing.definition import Definition, Reference, is_ours
from common.listing.values import spelled
from common.listing.walk import Walk
from common.nvfp4.reference import reference
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime import cache, reach
from common.runtime.toolchain import PINNED
from ladder.exporting import rewriting
from ladder.running import fusion

_HEADER = """\
{name}: {title}, for {gpus} ({target}).

Exported from nvfp4-ladder, under its MIT licence. `matmul(a, b)` is `a @ b.T` for NVFP4 operands.

    pip install torch cuda-python "nvidia-cutlass-dsl[cu13]=={dsl}" nvidia-cuda-nvcc=={nvcc}
    python {file}          # checks the result on a GPU
    python {file} --ptx    # prints the PTX, with no GPU

{contents}

Part 1 is the one to read. It reaches its replaceable parts through `cta.roles`. That is ROLES, near
the end, which also holds every size.
"""
_KERNEL, _WRAPPERS, _PLAN, _LAUNCHER = _PARTS = (
    "1. The kernel",
    "2. Wrappers around PTX, rings and shared memory",
    "3. The plan: what the host works out for this kernel",
    "4. The launcher",
)
_RULE = "# ──── "
_PLAIN = (int, float, str, tuple, list, dict)
_STANDALONE = "ladder.exporting.standalone"


Exportable: TypeAlias = Any
"""A step. It imports this module, and so cannot be named here."""


@dataclasses.dataclass(frozen=True)
class Fused:
    """What the kernel computes, and the extra tensors that it takes."""

    reference: fusion.Reference
    arguments: fusion.Arguments


def export(step: Exportable, file_name: str = "kernel.py") -> str:
    """The text of one Python file that compiles, launches and checks `step`."""
    target, versions = step.targets[0], dict(zip(("dsl", "nvcc"), PINNED.values(), strict=True))
    facts = {"name": step.name, "title": step.title, "gpus": target.gpus, "target": target.name}
    code = _File(step).text()
    header = _HEADER.format(**facts, **versions, file=file_name, contents=_contents(code))
    return '"""{}"""\n\n{}'.format(header.replace("\\", "/").replace('"""', ""), code)


def _contents(code: str) -> str:
    sizes = (part.count("\n") for part in code.split(_RULE)[1:])
    return "\n".join(f"    {part:54}{n:5,} lines" for part, n in zip(_PARTS, sizes, strict=True))


class _File:
    def __init__(self, step: Exportable) -> None:
        from ladder.exporting import standalone  # It imports the DSL.

        is_fused = step.reference or step.arguments
        self._values = {
            "ROLES": step.roles,
            "TARGET": step.targets[0],
            "EDITED_PTX": dict(step.edited_ptx),
            "FUSED": Fused(step.reference or reference, step.arguments) if is_fused else None,
        }
        standalone.FUSED = self._values["FUSED"]  # It settles which branches are exported.
        self._stand_ins: dict[Any, Any] = {
            cache.build: standalone.build,
            dsl._caller: standalone.calling_line,
            reference: standalone.exact_product,
            NVFP4Tensor: standalone.Operand,
        }
        self._imports = {
            "from typing import Any",
            "import importlib.metadata",
        }
        self._written: set[Definition | str] = set()

        replaced = {(each.__module__, each.__name__) for each in (*self._stand_ins, dsl.jit)}
        replaced |= {(_STANDALONE, name) for name in self._values}
        parts = [getattr(step.roles, role) for role in _role_names(step.roles)]
        roots = [
            step.roles.geometry,
            *parts,
            *self._values.values(),
            standalone.main,
            *self._stand_ins.values(),
        ]
        self._walk = Walk.complete(roots, lambda *item: item in replaced, {"kernels", "plan"})
        self._on_device = _on_device(step, parts)
        self._names = self._unique_names()

    def text(self) -> str:
        body = []
        for part in _PARTS:
            body.append(f"{_RULE}{part} ".ljust(100, "─") + "\n")
            for found in self._walk.found:
                if self._part(found) == part:
                    body += self._with_what_it_needs(found)
        for name in self._values:
            body += self._value(name)
        body.append('if __name__ == "__main__":\n    main()\n')
        code = re.sub(r"(?m)^([A-Z_].* = .*\n)\n\n(?=[A-Z_])", r"\1", "\n\n".join(body))
        code = re.sub(r"  # (noqa|type: ignore).*", "", code)
        self._imports -= {"import importlib"}
        self._imports |= {"from typing import ClassVar"} if "ClassVar" in code else set()
        return f"from __future__ import annotations\n\n{_tidy_imports(self._imports)}\n\n\n{code}"

    def _part(self, source: Definition) -> str:
        if source.module.startswith("common.device."):
            return _WRAPPERS
        is_shared = source.module.startswith(("common.", "ladder.running.", "ladder.exporting."))
        if is_shared and source.module != "common.schedule":
            return _LAUNCHER
        return _KERNEL if source in self._on_device else _PLAN

    def _with_what_it_needs(self, source: Definition) -> Iterator[str]:
        """Python must have met a base, a decorator or a default before it meets the definition."""
        if source in self._written:
            return
        self._written.add(source)
        methods = self._walk.methods.get(source, {})
        for needed in (source, *methods.values()):
            for found in _evaluated_at_once(needed):
                if earlier := self._definition_of(found):
                    yield from self._with_what_it_needs(earlier)
        name = self._names[source]
        if inspect.isclass(source.value):
            kept = (each.name for each in reach.methods(source.node) if each.name in methods)
            texts = [rewriting.rewritten(methods[each], each, self._spell) for each in kept]
            yield rewriting.rewritten_class(source, name, texts, self._spell)
        else:
            yield rewriting.rewritten(source, name, self._spell)

    def _value(self, name: str) -> Iterator[str]:
        value, named = self._values[name], list[Definition]()
        if name in self._written or value is None:
            return
        self._written.add(name)

        def name_of(item: Any) -> str:
            found = self._of_object(item)
            named.extend([found] if found else [])
            return self._names[found] if found else self._foreign(item)

        text = spelled(value, name_of)
        if name == "ROLES":
            roles = _role_names(value)
            lines = (f"{role}={spelled(getattr(value, role), name_of)}," for role in roles)
            listed = "\n".join(textwrap.fill(line, 92, subsequent_indent="    ") for line in lines)
            text = f"{name_of(type(value))}(\n{textwrap.indent(listed, '    ')}\n)"
        if "functools.partial(" in text:
            self._imports.add("import functools")
        for found in named:
            yield from self._with_what_it_needs(found)
        yield f"{name} = {text}\n"

    def _spell(self, found: Reference) -> str:
        if source := self._definition_of(found):
            return self._names[source] if len(source.names) == 1 else found.name
        if found.module == _STANDALONE and found.name in self._values:
            return found.name
        if found.module == dsl.__name__:
            name = {"jit": "cute.jit", "cute": "cute"}.get(found.name, f"cutlass.{found.name}")
            self._imports.add("import cutlass" if "cutlass" in name else "from cutlass import cute")
            return name
        if inspect.isfunction(found.value) and is_ours(found.value.__module__):
            return "None"  # A default that no call leaves to it.
        if isinstance(found.value, ModuleType) or hasattr(found.value, "__qualname__"):
            return self._foreign(found.value, ast.unparse(found.node).rpartition(".")[2], found)
        return self._literal(found)

    def _foreign(self, value: Any, alias: str = "", found: Reference | None = None) -> str:
        """A module, or a function or class of a library."""
        if isinstance(value, ModuleType) and not (found and found.name):
            module, name = "", value.__name__
        elif isinstance(value, ModuleType):
            module, _, name = value.__name__.rpartition(".")
        elif found and not is_ours(found.module):
            module, name = found.module, found.name
        else:
            module, name = value.__module__, value.__name__
        if is_ours(module or name):
            raise ValueError(f"{alias or name} cannot be exported, as the code uses it whole")
        line = f"from {module} import {name}" if module else f"import {name}"
        self._imports.add(line + f" as {alias}" * (alias not in ("", name)))
        return alias or name

    def _literal(self, found: Reference) -> str:
        """A constant of a notebook's cell, which has no source that we can find."""
        if not is_ours(found.module):
            self._imports.add(f"from {found.module} import {found.name}")
            return found.name
        text = spelled(found.value, lambda item: self._names[self._of_object(item)])
        if re.search(r" at 0x|^tensor\(|^array\(|^<", text):
            raise ValueError(
                f"{found.name} is a {type(found.value).__name__}, which cannot be written as "
                "source. Have the role name a function or a plain value instead"
            )
        return text

    def _definition_of(self, found: Reference) -> Definition | None:
        if found.module == _STANDALONE and found.name in self._values:
            return None
        constant = definition.of_constant(found.module, found.name)
        return constant if constant in self._names else self._of_object(found.value)

    def _of_object(self, item: Any) -> Any:
        if not (inspect.isclass(item) or hasattr(item, "__wrapped__") or inspect.isfunction(item)):
            return None
        item = self._stand_ins.get(item, item)
        item = item if inspect.isclass(item) else inspect.unwrap(item)
        return next((found for found in self._walk.found if found.value is item), None)

    def _unique_names(self) -> dict[Definition, str]:
        """A wrapper keeps its module's name, as in `tma_load`. Others get it only at a clash."""
        methods = [each for kept in self._walk.methods.values() for each in kept.values()]
        taken, qualified = {*self._values, "cute", "cutlass", "Any"}, set()
        for source in (*self._walk.found, *methods):
            for found in source.references(source.node):
                target = self._of_object(found.value)
                if isinstance(found.value, ModuleType) or not is_ours(found.module):
                    taken.add(ast.unparse(found.node))
                elif target and isinstance(found.node, ast.Attribute):
                    is_wrapper = (
                        inspect.isfunction(target.value) and self._part(target) == _WRAPPERS
                    )
                    if (is_wrapper and target.names != ["ptx"]) or found.name in source.local_names:
                        qualified.add(target)
        names = {}
        # Those that must keep their names go first: entry points, and constants assigned together.
        order = sorted(self._walk.found, key=lambda s: (s.module != _STANDALONE, len(s.names) == 1))
        classes = [source.value for source in order if inspect.isclass(source.value)]
        namesakes = {b for each in classes for b in each.__mro__[1:] if b.__name__ == each.__name__}
        for source in order:
            name, path = source.names[0], source.module.strip("_").split(".")
            name = "Base" * (source.value in namesakes) + name
            longer = (_qualified(name, path[-depth:]) for depth in (1, 2))
            numbered = (f"{name}_{number}" for number in range(2, len(order)))
            choices = [*[name] * (source not in qualified), *longer, *numbered]
            names[source] = next(choice for choice in choices if choice not in taken)
            taken |= {names[source], *source.names[1:]}
        return names


def _role_names(roles: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(roles) if field.init]


def _qualified(name: str, path: list[str]) -> str:
    prefix = "_".join(path)
    if name.lstrip("_")[0].islower():
        return f"{prefix}_{name.lstrip('_')}"
    return f"{prefix.upper()}_{name}" if name.isupper() else prefix.title().replace("_", "") + name


def _on_device(step: Exportable, parts: list[Any]) -> set[Definition]:
    """What the kernels' bodies reach. The class of the roles is mostly the host's."""
    for_the_host = {
        (value.__module__, value.__name__)
        for part in filter(dataclasses.is_dataclass, parts)
        for field in dataclasses.fields(part)
        if field.metadata == dsl.HOST_ONLY
        for value in (field.default, getattr(part, field.name))
        if inspect.isfunction(value)
    }
    roots = [(kernel.body, kernel.constants) for kernel in step.kernels.values()]
    walk = Walk.complete(roots, lambda *item: item in for_the_host)
    return {found for found in walk.found if found.value not in type(step.roles).__mro__}


def _evaluated_at_once(source: Definition) -> Iterator[Reference]:
    """What runs when the definition does, and the constants that a reader should have met."""
    node = source.node
    parts: list[ast.AST] = [node]
    if isinstance(node, ast.FunctionDef):
        parts = [*node.decorator_list, node.args]
        yield from (each for each in source.references(node) if isinstance(each.value, _PLAIN))
    elif isinstance(node, ast.ClassDef):
        fields = (each for each in node.body if not isinstance(each, ast.FunctionDef))
        parts = [*node.decorator_list, *node.bases, *fields]
    for part in parts:
        yield from source.references(part)


def _tidy_imports(lines: set[str]) -> str:
    members: dict[str, list[str]] = {}
    for line in sorted(lines):
        start, _, name = line.rpartition("import ") if line.startswith("from") else (line, "", "")
        members.setdefault(start, []).append(name)
    merged = [f"{k}import {', '.join(v)}" if v[0] else k for k, v in members.items()]

    def is_standard(line: str) -> bool:
        return line.split()[1].partition(".")[0] in sys.stdlib_module_names

    merged.sort(key=lambda line: (line.startswith("from"), line))
    groups = (filter(is_standard, merged), (line for line in merged if not is_standard(line)))
    return "\n\n".join("\n".join(group) for group in groups)
