"""An exported step stands alone, and is the kernel that the step runs."""

import dataclasses
import subprocess
import sys

import pytest
import torch

import ladder
from common.device import dsl, thread
from common.paths import ROOT
from ladder import cli
from ladder.exporting.export import export
from ladder.step21.schedule import Bands
from tests import exported, test_fusion

pytest.importorskip("cutlass")

HEIGHT = 2


@dataclasses.dataclass(frozen=True)
class LowBands(Bands):
    def place(self, turn, rows, columns):
        return Bands(HEIGHT).place(turn, rows, columns)


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def emulate_exports(steps, folder):
    paths = [step.export(folder / f"kernel{index}.py") for index, step in enumerate(steps)]
    checked = python("-m", "ruff", "check", "--isolated", "--select=F", *paths)
    assert checked.returncode == 0, checked.stdout
    done = python(exported.__file__, *paths)
    assert done.returncode == 0, done.stderr
    for step, path in zip(steps, paths, strict=True):
        assert str(ROOT) not in path.read_text(encoding="utf-8")
        saved = torch.load(path.with_suffix(".pt"), weights_only=False)
        for ptx, settings in saved["runs"]:
            args = [ladder.TensorMap(**a) if isinstance(a, dict) else a for a in settings["args"]]
            ladder.emulate(ptx, **{**settings, "args": args}, races=False)
        expected = ladder.reference(*(ladder.NVFP4Tensor(*saved[name]) for name in "ab"))
        assert torch.equal(saved["c"], expected.half()), step.name


@pytest.mark.full
@pytest.mark.parametrize("family", ladder.families.FAMILIES, ids=lambda family: family.name)
def test_every_export_compiles_alone_and_is_bit_equal(family, tmp_path):
    emulate_exports(family.steps(), tmp_path)


@pytest.mark.full
def test_edited_steps_are_exported_too(tmp_path):
    first = ladder.load(1)
    edited = first.but(one_lane=lambda: thread.lane() == dsl.Int32(0), schedule=LowBands())
    emulate_exports([edited, first.with_ptx(first.ptx)], tmp_path)


@pytest.mark.full
def test_a_fused_export_prints_its_ptx_and_says_which_gpu_it_needs(tmp_path):
    path = test_fusion.STEP.export(tmp_path / "fused.py")
    assert "max.f16x2" in python(path, "--ptx").stdout
    if not torch.cuda.is_available():
        assert "needs this GPU: GB300" in python(path).stderr


def test_an_export_holds_only_what_its_step_reaches():
    text = export(ladder.load(5))
    assert "def store_wide(" in text and "C takes no line of the L1" in text
    for absent in ("def thread_zero_of_warp(", "wgmma.mma_async", "Routed", "FUSED", "from ladder"):
        assert absent not in text


def test_the_first_part_holds_every_kernel_and_none_of_the_hosts_orders():
    kernel, _, plan, _ = export(ladder.load(9)).split("# ──── ")[1:]
    assert "def claim_route(" in kernel and "def owned_hilbert(" in plan
    assert "def clear_and_expand(" in export(ladder.load(24)).split("# ──── ")[1]


def test_the_command_keeps_a_file_that_was_edited(tmp_path, capsys):
    command = ["export", "27", "--out", str(path := tmp_path / "kernel.py")]
    assert cli.main(command) == 0
    path.write_text("my edits")
    assert cli.main(command) == cli.CANNOT_RUN and path.read_text() == "my edits"
    assert "--force" in capsys.readouterr().err
    assert cli.main([*command, "--target", "sm_100a"]) == cli.CANNOT_RUN
