"""Hold an export to its step: the same instructions, and the same launches."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import linecache
import re
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from common.runtime import cache
from common.runtime.launch import Kernel, Launch, Parameter
from ladder.exporting.exportable import Exportable, allowed, launches_of
from ladder.exporting.program import ExportError

_PLANS = (((136, 272, 208), 4), ((1, 24, 2320), 132), ((1100, 1300, 48), 20))
"""Shapes and counts of SMs: ragged, skinny with a long K, and with several tiles for each SM."""


@contextlib.contextmanager
def imported(text: str) -> Iterator[Any]:
    """The file as a module. The DSL reads its source, so it exists until the block ends."""
    name = f"export_{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"{name}.py")).write_text(text, encoding="utf-8")
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
            yield module
        finally:
            del sys.modules[name]
            linecache.cache.pop(str(path), None)


def check(step: Exportable, module: Any, kernels: Mapping[str, Kernel]) -> None:
    """Raise unless the file is the step. `kernels` are the step's, by their names in the file."""
    samples: dict[str, Any] = {}
    for sizes, sm_count in _PLANS:
        shape = allowed(step, sizes)
        problem, wanted = launches_of(step, shape, sm_count)
        a, b = module.checked("a", problem.a), module.checked("b", problem.b)
        made = module.plan(a, b, problem.c, sm_count, **problem.arguments)
        where = f"at {'×'.join(map(str, shape))}"
        if [each.kernel.name for each in wanted] != [kernels[_name(x)].name for x in made]:
            raise ExportError(f"{where}, the file would launch other kernels than the step does")
        for right, launch in zip(wanted, made, strict=True):
            samples.setdefault(_name(launch), launch)
            if difference := _difference(right, launch):
                raise ExportError(
                    f"{where}, the file would launch {right.kernel.name} with another {difference} "
                    "than the step does. Its plan depends on something that is not in its source"
                )
    for name, kernel in kernels.items():
        launch = samples.get(name) or _blank_launch(module, name, kernel)
        ptx = module.packed(launch, torch.device("cpu"))[0].__ptx__
        _compare(kernel, instructions(cache.ptx_of(kernel, step.targets[0])), instructions(ptx))


def instructions(ptx: str) -> list[str]:
    """With the labels and the launch bounds, and without the kernel's name or lines of source."""
    entry = re.findall(r"\.entry\s+(\w+)", ptx)[0]
    lines = (re.sub(r"//.*", "", line).strip() for line in ptx.rpartition(".entry")[2].splitlines())
    code = itertools.takewhile(lambda line: not line.startswith((".file", ".section")), lines)
    kept = re.compile(r"(?!\.).*;( ?\})?|\$L__BB.*|\.(reqntid|maxntid|minnctapersm).*")
    return [line.replace(f"{entry}_param", "param") for line in code if kept.fullmatch(line)]


def _compare(kernel: Kernel, wanted: list[str], made: list[str]) -> None:
    for number, (right, line) in enumerate(itertools.zip_longest(wanted, made), start=1):
        if right != line:
            cause = (
                "The step runs edited PTX, which has no source. Make the edit in a role"
                if kernel.ptx
                else "If a value that it reads has changed since the step was compiled, make the "
                "step again"
            )
            raise ExportError(
                f"the file's {kernel.name} would not be the step's: instruction {number} is "
                f"`{line}`, and not `{right}`. {cause}"
            )


def _name(launch: Any) -> str:
    return str(launch.kernel.function.__name__)


def _blank_launch(module: Any, name: str, kernel: Kernel) -> Any:
    """For a kernel that none of the plans has launched. Only its arguments' types matter."""
    made: list[Any] = [each for each in vars(module).values() if isinstance(each, tuple)]
    record = next(each for each in made if each[:1] == (getattr(module, name),))
    blank = module.TensorMap(torch.empty((1, 16), dtype=torch.uint8), (1, 16))
    values = (blank if kind is Parameter.TENSOR_MAP else 0 for kind in kernel.parameters.values())
    return module.Launch(record, 1, dict(zip(record.function.__annotations__, values, strict=True)))


def _difference(right: Launch, made: Any) -> str:
    kernel, own = right.kernel, made.kernel
    pairs = {
        "grid": (right.grid, made.grid),
        "block": (kernel.block or kernel.threads, own.threads),
        "cluster": (right.cluster or kernel.cluster, made.cluster or own.cluster),
        "preferred cluster": (right.preferred_cluster or 0, made.preferred_cluster or 0),
        "size of shared memory": (kernel.shared_bytes, own.shared_bytes),
        "dependence": (right.dependent, made.dependent),
    }
    for name, own_name in zip(kernel.parameters, own.function.__annotations__, strict=True):
        pairs[f"`{own_name}`"] = _described(right.args[name]), _described(made.args[own_name])
    return next((name for name, (left, other) in pairs.items() if left != other), "")


def _described(value: Any) -> Any:
    """A tensor's values are left out, since a plan's scratch holds anything."""
    if isinstance(value, torch.Tensor):
        steps = [step for step, size in zip(value.stride(), value.shape, strict=True) if size > 1]
        return value.shape, steps, value.dtype
    if hasattr(value, "box"):
        return _described(value.tensor), tuple(value.box), value.swizzle, value.promotion
    return value
