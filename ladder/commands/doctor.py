"""Say what this machine can run, and how to mend what it cannot."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.metadata
import importlib.util
import platform
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from common.bench import baselines, cublas_releases, records
from common.runtime import cache, diagnosis, toolchain
from common.runtime import gpu as runtime
from common.runtime.targets import ARCHITECTURES, SM90, target_for
from common.runtime.toolchain import BuildError
from ladder import catalog
from ladder.commands.arguments import check_writable
from ladder.commands.notebooks import NOTEBOOKS_STAMP
from ladder.commands.output import CANNOT_RUN, SUCCESS, Output
from ladder.step import Step

ABILITIES = {
    "emulate": "verify and count every step in the emulator",
    "notebooks": "run every notebook up to its exercise",
    "compile": "compile your own roles, as many exercises ask",
    "gpu": "run and time steps on a GPU",
    "layer": "run ladder.linear on a GPU, and time notebooks/layer/6 and 7",
}

_HANDED_OUT = "Set LADDER_CACHE to a cache that `ladder build --notebooks` made from this version"
_REINSTALL = "Install again into a new environment, as docs/install.md describes"
_EMPTY_KERNEL = ".version 8.0\n.target sm_90a\n.address_size 64\n.visible .entry empty() { ret; }"
EXAMPLES = """\
  ladder doctor                        exits with 0 if the notebooks can run, GPU or none
  ladder doctor --json                 to send to whoever helps you"""

_MARKS = {"ok": "ok", "limited": "no", "broken": "FIX"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none of its own."""


def run(args: argparse.Namespace, output: Output) -> int:
    findings = []
    for finding in examine():
        findings.append(finding)
        lines = [f"{_MARKS[finding.state]:<4} {finding.subject:<12} {finding.found}"]
        if finding.remedy:
            lines.append(textwrap.indent(finding.remedy, " " * 18))
        output.result("\n".join(lines), **dataclasses.asdict(finding))
    can = abilities(findings)
    output.summary("\nOn this machine you can:", can=can)
    for ability, able in can.items():
        output.summary(f"{'yes' if able else 'no':<4} {ABILITIES[ability]}")
    return CANNOT_RUN if any(finding.state == "broken" for finding in findings) else SUCCESS


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "limited", "broken"]
    """The notebooks run in spite of what is limited, and not until what is broken is mended."""
    found: str
    remedy: str = ""


def examine() -> Iterator[Finding]:
    yield _system()
    yield (compiler := _guarded("Compiler", _compiler, "limited"))
    can_compile = compiler.state == "ok"
    yield _guarded("Build cache", lambda: _cache(can_compile), "broken")
    if not can_compile:
        yield _guarded("Variants", _variants, "broken")
    yield _guarded("Emulator", _emulator, "broken")
    yield _guarded("Jupyter", _jupyter, "broken")
    yield (gpu := _guarded("GPU", _gpu, "limited"))
    if gpu.state == "ok":
        yield _guarded("cuBLAS", _cublas, "limited")
    if not diagnosis.gpu_obstacle(among=ARCHITECTURES):
        yield _guarded("Layer", _layer, "limited")
    yield _guarded("Records", _records, "limited")


def abilities(findings: Sequence[Finding]) -> dict[str, bool]:
    ok = {finding.subject for finding in findings if finding.state == "ok"}
    broken = {finding.subject for finding in findings if finding.state == "broken"}
    return {
        "emulate": not broken & {"Build cache", "Emulator"},
        "notebooks": not broken,
        "compile": "Compiler" in ok,
        "gpu": "GPU" in ok,
        "layer": "Layer" in ok,
    }


def _guarded(
    subject: str, check: Callable[[], Finding], state: Literal["limited", "broken"]
) -> Finding:
    """One check that raises must not hide the others."""
    try:
        return check()
    except Exception as error:
        return Finding(subject, state, f"{type(error).__name__}: {error}", _REINSTALL)


def _system() -> Finding:
    system = platform.system().replace("Darwin", "macOS")
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    return Finding("System", "ok", f"{system} on {platform.machine()}, {versions}")


def _compiler() -> Finding:
    if platform.system() not in ("Linux", "Windows"):
        found = "NVIDIA ships neither CuTe DSL nor ptxas for this system"
        return Finding("Compiler", "limited", found, "To compile, use a Linux machine or Colab")
    wanted = {**toolchain.PINNED, "nvidia-cuda-nvdisasm": None}
    for package, version in wanted.items():
        try:
            toolchain.require(package)
        except BuildError:
            name = f"{package}=={version}" if version else package
            remedy = f"Run `pip install '{name.replace('dsl', 'dsl[cu13]')}'`"
            return Finding("Compiler", "limited", _shortfall(package, version), remedy)
    importlib.import_module("common.runtime.compiler")
    toolchain.assemble(_EMPTY_KERNEL, SM90)
    found = "CuTe DSL {} loads, and ptxas {} runs".format(*toolchain.PINNED.values())
    return Finding("Compiler", "ok", found)


def _shortfall(package: str, wanted: str | None) -> str:
    try:
        return f"{package} is at {importlib.metadata.version(package)}, and we need {wanted}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} is not installed"


def _cache(can_compile: bool) -> Finding:
    folder, steps = cache.cache_folder(), catalog.steps()
    if can_compile:
        try:
            check_writable(folder, "Every kernel will be compiled at every use")
        except OSError as error:
            return Finding("Build cache", "limited", str(error), "Set LADDER_CACHE to another")
        return Finding("Build cache", "ok", f"{folder} keeps each kernel from its first use")
    held = sum(map(_builds, steps))
    found = f"{folder} holds {held} of {len(steps)} steps"
    if held < len(steps):
        return Finding("Build cache", "broken", f"{found}, and nothing can compile", _HANDED_OUT)
    return Finding("Build cache", "ok", found)


def _variants() -> Finding:
    """Notebooks build variants of the steps, so with no compiler the cache needs those too."""
    folder = cache.cache_folder()
    if not (folder / NOTEBOOKS_STAMP).exists():
        return Finding("Variants", "broken", "the cache lacks the notebooks' own", _HANDED_OUT)
    if not folder.is_absolute():
        found = "a notebook runs in its own folder, and would not find the cache"
        return Finding("Variants", "broken", found, f"Set LADDER_CACHE to {folder.resolve()}")
    return Finding("Variants", "ok", "the cache was filled for the notebooks")


def _builds(step: Step) -> bool:
    try:
        return all(step.build(kernel) for kernel in step.kernels)
    except BuildError:
        return False


def _emulator() -> Finding:
    step = catalog.steps()[0]
    try:
        step.verify(16, 16, 64, on="emulator")
    except BuildError:
        return Finding("Emulator", "broken", "it has no kernel to run", "Mend the build cache")
    return Finding("Emulator", "ok", f"{step.name} gives the right product")


def _jupyter() -> Finding:
    for package in ("jupyterlab", "ipykernel"):
        if not importlib.util.find_spec(package):
            remedy = f"Run `pip install {package}`"
            return Finding("Jupyter", "broken", f"{package} is not installed", remedy)
    importlib.import_module("ladder.show")
    return Finding("Jupyter", "ok", "JupyterLab is installed, and the plotting code loads")


def _gpu() -> Finding:
    machine = diagnosis.inspect_machine()
    if obstacle := diagnosis.gpu_obstacle(machine):
        if machine.capability and target_for(machine.capability, ARCHITECTURES):
            # Whatever keeps the layer off this GPU can be mended, and a missing ladder cannot.
            obstacle = diagnosis.gpu_obstacle(machine, ARCHITECTURES) or obstacle
        return Finding("GPU", "limited", obstacle.cause, obstacle.remedy or diagnosis.STILL_WORKS)
    gpu = runtime.current_gpu()
    assert gpu
    torch.ones(1, device=gpu.device).sum().item()  # It fails if torch has no code for this GPU.
    names = [step.name.removeprefix("step") for step in catalog.steps_for(gpu)]
    driver = "its driver supports CUDA {}.{}".format(*runtime.driver_version())
    found = f"{gpu} runs steps {', '.join(names)}; {driver}"
    return Finding("GPU", "ok", found, str(diagnosis.torch_advice(machine) or ""))


def _layer() -> Finding:
    gpu = runtime.current_gpu()
    assert gpu and gpu.architecture
    kernel = "the Hopper kernel" if gpu.target == SM90 else "the portable kernel"
    return Finding("Layer", "ok", f"ladder.linear runs {kernel}, built for {gpu.architecture.name}")


def _cublas() -> Finding:
    gpu, version = runtime.current_gpu(), baselines.cublas_version()
    assert gpu and gpu.target
    if not (advice := cublas_releases.advice(version, gpu.target.name)):
        return Finding("cuBLAS", "ok", f"{version} is the rival in benchmarks")
    return Finding("cuBLAS", "limited", advice[0], "\n".join(advice[1:]))


def _records() -> Finding:
    folder = records.results_folder()
    with warnings.catch_warnings(record=True) as skipped:
        warnings.simplefilter("always")
        found = f"{len(records.load_all(folder))} of your own in {folder.resolve()}"
    remedy = "\n".join(str(warning.message) for warning in skipped)
    return Finding("Records", "limited" if skipped else "ok", found, remedy)
