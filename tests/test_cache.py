"""The build cache, from fresh processes as users meet it."""

import dataclasses
import os
import shutil
import subprocess
import sys

import pytest

import ladder
from common.paths import ROOT
from common.runtime import cache, fingerprint, reach, toolchain
from common.runtime.targets import SM90, SM103

KERNEL = ladder.load(21).kernels["expand"]
NO_DSL = "import sys; sys.modules['cutlass'] = None; "


def python(code, folder, cwd=ROOT):
    environment = {**os.environ, "LADDER_CACHE": str(folder)}
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LADDER_CACHE", str(tmp_path / "a cache"))
    return tmp_path / "a cache"


def test_two_processes_fill_one_cache_and_another_checkout_uses_it_without_the_dsl(
    folder, tmp_path
):
    verify = "import ladder; print(ladder.load(0).verify(8, 8, 16, on='emulator').step)"
    builders = [python(verify, folder) for _ in range(2)]
    assert [builder.communicate()[0] for builder in builders] == ["step00\n"] * 2
    assert len(list(folder.iterdir())) == 1

    for part in ("common", "ladder", "data"):
        shutil.copytree(ROOT / part, tmp_path / "elsewhere" / part)
    code = f"{NO_DSL}{verify}; print(ladder.__file__)"
    step, origin = python(code, folder, tmp_path / "elsewhere").communicate()[0].splitlines()
    assert step == "step00"
    assert "elsewhere" in origin


def flip_a_byte(data):
    return data[:500] + bytes([data[500] ^ 1]) + data[501:]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-40], flip_a_byte])
def test_a_damaged_entry_is_rebuilt(folder, damage, monkeypatch):
    good = cache.load(KERNEL, SM90)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.load(KERNEL, SM90).sass == good.sass
    monkeypatch.setattr(cache, "_compile", None)
    assert cache.load(KERNEL, SM90).sass == good.sass


def test_a_cache_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("A file is in the folder's place, which stops root too.")
    assert cache.load(KERNEL, SM90).registers > 0


def test_a_cold_cache_without_the_dsl_says_what_to_do(folder, monkeypatch):
    def missing(package):
        raise toolchain.importlib.metadata.PackageNotFoundError

    monkeypatch.setattr(toolchain.importlib.metadata, "distribution", missing)
    with pytest.raises(toolchain.BuildError, match=r"pip install nvidia-cutlass-dsl.*LADDER_CACHE"):
        cache.load(KERNEL, SM90)


def test_the_key_covers_the_target_the_roles_the_options_and_the_tools(monkeypatch):
    step = ladder.load(0)
    shallower = dataclasses.replace(step.roles.geometry, operand_stages=5)
    steps = (step, step.but(geometry=shallower), step.but(exact_threads=True))
    keys = [fingerprint.fingerprint(each.kernels["gemm"], SM103) for each in steps]
    keys.append(fingerprint.fingerprint(step.kernels["gemm"], SM90))
    monkeypatch.setitem(toolchain.PINNED, "nvidia-cutlass-dsl", "5.0")
    keys.append(fingerprint.fingerprint(step.kernels["gemm"], SM103))
    assert len(set(keys) - {None}) == 5


def test_outside_roles_and_edited_source_skip_the_disk(monkeypatch):
    outside = ladder.load(0).but(one_lane=flip_a_byte)
    assert fingerprint.fingerprint(outside.kernels["gemm"], SM103) is None
    monkeypatch.setitem(reach.SOURCES, "common.device.fp4", b"# As it was at import.")
    assert fingerprint.fingerprint(KERNEL, SM90) is None


def edit(monkeypatch, module, old, new):
    """As if the file had been edited before this process started."""
    assert old.encode() in reach.SOURCES[module]
    edited, read = reach.SOURCES[module].replace(old.encode(), new.encode()), reach.read
    monkeypatch.setattr(reach, "read", lambda f: edited if f == reach.FILES[module] else read(f))
    monkeypatch.setitem(reach.SOURCES, module, edited)


@pytest.mark.parametrize(
    ("module", "old", "new", "matters"),
    [
        ("ladder.step21.expand", "values + 16 *", "values + 32 *", True),
        ("common.device.half", "mul.", "add.", True),
        ("common.nvfp4.elements", "BLOCK = 16", "BLOCK = 32", True),
        ("common.runtime.compiler", "min_blocks_per_mp=1", "min_blocks_per_mp=2", True),
        ("ladder.step21.expand", "import BLOCK", "import OTHER as BLOCK", True),
        ("common.nvfp4.validation", "must", "has to", False),
        ("common.runtime.tensor_map", "illegal", "impossible", False),
        ("ladder.step21.expand", "geometry.b_share", "geometry.tile_n", False),
        ("ladder.step00.kernel", "tcgen05.mma(", "tcgen05.other(", False),
    ],
)
def test_the_key_covers_the_code_that_a_kernel_reaches(module, old, new, matters, monkeypatch):
    before = fingerprint.fingerprint(KERNEL, SM90)
    edit(monkeypatch, module, old, new)
    after = fingerprint.fingerprint(KERNEL, SM90)
    assert after is not None
    assert (after != before) == matters


def test_code_that_only_moves_is_built_again_for_its_lines_and_keeps_its_winners(monkeypatch):
    before = [fingerprint.fingerprint(KERNEL, SM90, lines) for lines in (True, False)]
    edit(monkeypatch, "ladder.step21.expand", "import torch\n", "import torch\n\n")
    assert fingerprint.fingerprint(KERNEL, SM90) != before[0]
    assert fingerprint.fingerprint(KERNEL, SM90, lines=False) == before[1]


@pytest.mark.full
@pytest.mark.parametrize("number", [9, 17, 24, 27])
def test_every_function_that_runs_while_compiling_is_in_the_key(number):
    from common.runtime.compiler import compile_to_ptx

    step, code = ladder.load(number), reach.Reach()
    kernel, ran = step.kernels["gemm"], set()
    code.add("common.runtime.compiler", "compile_to_ptx")
    fingerprint._describe(fingerprint._compiled_fields(kernel), code)
    sys.setprofile(lambda frame, event, _: event == "call" and ran.add(frame.f_code))
    try:
        compile_to_ptx(kernel, step.targets[0])
    finally:
        sys.setprofile(None)

    modules = {str(file): module for module, file in reach.FILES.items()}
    ran = {c for c in ran if c.co_name != "<module>"}  # The DSL defines each rewritten function so.
    ours = [(modules[c.co_filename], c) for c in ran if c.co_filename in modules]
    covered = {
        (module, line)
        for module, statements in code.statements.items()
        for statement in statements
        for line in reach._own_lines(statement)
    }
    assert len(ours) > 50
    assert [c for module, c in ours if (module, c.co_firstlineno) not in covered] == []


def test_ptx_names_no_path_of_this_checkout(step):
    assert str(ROOT) not in step.ptx
    assert f'"ladder/{ladder.catalog.lineage(step)[0].name}/kernel.py"' in step.ptx


def test_the_pins_agree():
    project = (ROOT / "pyproject.toml").read_text().replace("[cu13]", "")
    assert all(f"{name}=={version}" in project for name, version in toolchain.PINNED.items())
