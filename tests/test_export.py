"""An exported file is the step, stands alone, is safe to call, and destroys nothing."""

import ast
import contextlib
import dataclasses
import functools
import re
import runpy
import subprocess
import sys

import pytest
import torch

import ladder
from common.device import dsl, memory, thread
from common.device.shared import Barriers
from common.nvfp4.cases import exact_case
from common.nvfp4.scale_layout import swizzle
from common.paths import ROOT
from common.version import VERSION
from ladder import cli
from ladder.exporting import export as exporting
from ladder.exporting.program import ExportError
from ladder.step21.schedule import Bands
from tests import test_fusion

pytest.importorskip("cutlass")
from ladder.exporting import equivalence, writing

RAGGED = (130, 264, 848)
BASE = ladder.load(5)
ONE = 0x3C003C00
FLOOR = 0


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def assert_bit_equal(module, shape):
    case = exact_case(*shape)
    assert torch.equal(module.matmul(case.a, case.b), ladder.reference(case.a, case.b).half())


def assert_clean(text):
    rules = "--select=B,C4,E,F,I,UP,W"
    options = ["--isolated", "--no-cache", "--line-length=120", "--target-version=py311", "-"]
    for command in (["check", rules], ["format", "--diff"]):
        done = subprocess.run(
            [sys.executable, "-m", "ruff", *command, *options],
            input=text,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert str(ROOT) not in text and not re.search(r"\.roles\b|\bgeometry\.|\bdsl\.", text)


def stale_names(text):
    """What a function's comments put in backticks, and neither it nor the file's top level has."""
    tree, lines = ast.parse(text), text.splitlines()
    defined = {getattr(node, "name", None) or getattr(node, "attr", "") for node in ast.walk(tree)}
    defined |= {*re.findall(r"^(\w+) =", text, re.MULTILINE), "bar"}  # PTX's instruction.
    stale = set()
    for each in (node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)):
        own = {getattr(node, "id", None) or getattr(node, "arg", "") for node in ast.walk(each)}
        quoted = re.findall(r"`([\w.]+)`", "\n".join(lines[each.lineno - 1 : each.end_lineno]))
        stale |= {name for name in quoted if not {*name.split(".")} <= own | defined}
    return stale


@pytest.fixture(scope="module")
def step13():
    with exporting.exported(ladder.load(13)) as made:
        yield made


@pytest.mark.full
@pytest.mark.parametrize("step", ladder.steps(), ids=lambda step: step.name)
def test_every_export_is_clean_and_bit_equal(step):
    with exporting.exported(step) as (text, module):
        assert_clean(text)
        assert not stale_names(text)
        assert_bit_equal(module, RAGGED)
        assert module.compiled.cache_info().currsize <= len(step.kernels)


def test_sizes_are_constants_and_the_header_is_true(step13):
    text, module = step13
    assert (module.TILE_M, module.STAGES) == (128, 4)
    assert module.GEMM.shared_bytes == module.SHARED_BYTES and "shared_bytes=SHARED_BYTES" in text
    header = " ".join(module.__doc__.split())
    assert VERSION in header and "never run this kernel" in header and "`a @ b.T`" in header
    assert "must not overtake them" in text and "tcgen05" not in text
    assert text.count("\n") < 920


def test_matmul_takes_operands_as_libraries_keep_them(step13):
    module, case = step13[1], exact_case(130, 48, 80)
    right = ladder.reference(case.a, case.b).half()
    a = module.Operand(
        case.a.codes.view(torch.float4_e2m1fn_x2), case.a.scales, case.a.tensor_scale.double()
    )
    atoms = swizzle(case.b.scales).view(torch.float8_e4m3fn).flatten()
    b = module.Operand(case.b.codes, atoms, float(case.b.tensor_scale), swizzled=True)
    for out in (torch.zeros_like(right), torch.zeros_like(right.T.contiguous()).T):
        assert module.matmul(a, b, out=out) is out and torch.equal(out, right)
    assert module.compiled.cache_info().currsize == 1


def test_matmul_refuses_what_it_cannot_multiply(step13):
    module, case = step13[1], exact_case(16, 16, 512)
    a, b = (module.Operand(x.codes, x.scales) for x in (case.a, case.b))
    for error, message, args, keywords in [
        (ValueError, "K = 512.*K = 256", (a, exact_case(16, 16, 256).b), {}),
        (TypeError, "bias", (a, b), {"bias": torch.ones(16)}),
        (ValueError, "out must be", (a, b), {"out": torch.empty(16, 16)}),
        (TypeError, "float32 scales", (a, b._replace(scales=b.scales.float())), {}),
        (ValueError, r"scales must be \[16, 32\]", (a, b._replace(scales=b.scales[:, 1:])), {}),
        (ValueError, r"scales must be \[4096\]", (a, b._replace(swizzled=True)), {}),
        (TypeError, "must be an Operand", (a.codes, b), {}),
        (ValueError, "one number", (a._replace(tensor_scale=torch.ones(16)), b), {}),
        (ValueError, "codes are", (a._replace(codes=a.codes[:0]), b), {}),
    ]:
        with pytest.raises(error, match=message):
            module.matmul(*args, **keywords)


@pytest.mark.full
def test_the_file_stands_alone_and_follows_an_edit(step13, tmp_path):
    text = step13[0]
    (path := tmp_path / "kernel.py").write_text(text, encoding="utf-8")
    alone = (
        "import runpy, sys; sys.modules['ladder'] = sys.modules['common'] = None; "
        f"sys.argv[1:] = ['--ptx']; runpy.run_path({str(path)!r}, run_name='__main__')"
    )
    ptx = python("-c", alone).stdout
    assert equivalence.instructions(ptx) == equivalence.instructions(ladder.load(13).ptx)

    with equivalence.imported(text.replace("\nSTAGES = 4", "\nSTAGES = 2")) as edited:
        assert edited.SHARED_BYTES < step13[1].SHARED_BYTES
        assert_bit_equal(edited, RAGGED)
        if not torch.cuda.is_available():
            with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="RTX"):
                patch.setattr(sys, "argv", ["kernel.py"])
                edited.main()


class Config:
    floor = 0


@dataclasses.dataclass(frozen=True)
class LowBands(Bands):
    def place(self, turn, rows, columns):
        return Bands(2).place(turn, rows, columns)


def store_above(cta, row, column, pairs, floor):
    pairs = [dsl.ptx("max.f16x2 $out, $x, $z;", out=dsl.Int32, x=x, z=floor) for x in pairs]
    BASE.roles.store(cta, row, column, pairs)


@pytest.mark.full
def test_roles_are_exported_with_the_values_that_they_run_with(monkeypatch):
    monkeypatch.setattr(Config, "floor", ONE)
    for floor in (1,):

        def store(cta, row, column, pairs, floor=floor, *, unit):
            store_above(cta, row, column, pairs, Config.floor + floor * unit)

    step = BASE.but(
        store=functools.partial(store, unit=2),
        one_lane=lambda: thread.lane() == dsl.Int32(0),
        schedule=LowBands(),
    )
    with exporting.exported(step.variant("sm_100a", torch.bfloat16)) as (text, module):
        assert_clean(text)
        assert (ONE, 64, torch.bfloat16) == (module.FLOOR, module.MMA_K, module.DTYPE)
        assert text.count("def gemm(") == 1 and text.count("\n") < 1100


@pytest.mark.full
def test_a_constant_that_has_changed_gives_no_other_kernel(monkeypatch):
    step = BASE.but(store=lambda cta, row, column, x: store_above(cta, row, column, x, FLOOR))
    assert "max.f16x2" in step.ptx
    monkeypatch.setitem(globals(), "FLOOR", ONE)
    with contextlib.suppress(ExportError), exporting.exported(step) as (_, module):
        assert module.FLOOR == ONE and str(ONE) in step.ptx


@pytest.mark.full
def test_a_file_that_would_differ_is_refused(tmp_path):
    with pytest.raises(ExportError, match=r"instruction \d+ is .*edited PTX"):
        BASE.with_ptx(BASE.ptx.replace(".L2::evict_first", "")).export(tmp_path / "kernel.py")
    assert not list(tmp_path.iterdir())


def test_a_launch_that_would_differ_is_refused(step13, monkeypatch):
    step, module = ladder.load(13), step13[1]
    plan = module.plan
    monkeypatch.setattr(module, "plan", lambda *x: [dataclasses.replace(plan(*x)[0], grid=999)])
    with pytest.raises(ExportError, match="another grid"):
        equivalence.check(step, module, {"gemm": step.kernels["gemm"]})


@pytest.mark.full
def test_a_fused_export_says_what_it_computes_and_checks_its_arguments(monkeypatch, capsys):
    with exporting.exported(test_fusion.STEP) as (text, module):
        assert_clean(text)
        assert "torch.maximum((a @ b.T), floor" in " ".join(module.__doc__.split())
        monkeypatch.setattr(sys, "argv", ["kernel.py", "--emulate", "--shape", "40", "48", "16"])
        module.main()
        assert "Right at 40x48x16" in capsys.readouterr().out
        case = exact_case(40, 48, 16)
        with pytest.raises(TypeError, match="floor"):
            module.matmul(case.a, case.b)
        with pytest.raises(ValueError, match="floor must be"):
            module.matmul(case.a, case.b, floor=torch.zeros(1).half())


def test_a_reference_may_quantise():
    def reference(a, b):
        return ladder.quantize(ladder.reference(a, b), tensor_scale=1.0).dequantize()

    text = writing.Writer(ladder.load(13).but(reference=reference)).text("kernel.py")
    with equivalence.imported(text) as module:
        x = torch.randn(8, 32)
        assert torch.equal(module.quantize(x).dequantize(), ladder.quantize(x, 1.0).dequantize())


@ladder.kernel(threads=32, shared={"word": 16, "ring": Barriers(2)}, target="sm_90a")
def fill(shared, c: torch.Tensor, count: int, value: float, step: int = 32):
    if thread.index() == 0:
        shared.init_rings()
        memory.store_shared_word(shared.word, 0)
    pair = dsl.ptx("cvt.rn.f16x2.f32 $out, $x, $x;", out=dsl.Int32, x=value)
    for index in range(thread.index(), count, step):
        memory.store_global_word(c + 4 * dsl.Int64(index), pair)


def fill_with_threes(a, b, c):
    fill(c, c.numel() // 2, value=3, grid=1)


@pytest.mark.full
def test_an_export_of_as_step_is_the_readers_kernel_and_launch():
    step = ladder.as_step(fill_with_threes, multiples=(1, 2, 16))
    with exporting.exported(step) as (text, module):
        assert_clean(text)
        assert "def fill(" in text and "c.numel() // 2" in text
        case = exact_case(5, 14, 32)
        assert (module.matmul(case.a, case.b) == 3).all()
        with pytest.raises(ValueError, match="multiples"):
            module.matmul(case.a, exact_case(5, 13, 32).b)


Map = ladder.TensorMap


@ladder.kernel(threads=32, target="sm_90a")
def matmul(unused: Map, codes: torch.Tensor, scales: torch.Tensor, c: torch.Tensor):
    """It copies words of both, so the result shows how they lay in memory."""
    memory.store_global_word(c + 4 * thread.index(), memory.load_global(codes + 4 * thread.index()))
    if thread.index() < 8:
        word = memory.load_global(scales + 4 * thread.index())
        memory.store_global_word(c + 128 + 4 * thread.index(), word)


def copy_operand(a, b, c):
    kernel = matmul if a.shape[1] < 4096 else None
    kernel(Map(b.codes, box=(8, 16)), a.codes, a.scales, c.zero_(), grid=1)


@pytest.mark.full
def test_an_export_of_as_step_takes_any_layout_and_any_names():
    with exporting.exported(ladder.as_step(copy_operand, multiples=(16, 8, 32))) as (_, module):
        case = exact_case(16, 8, 32)
        codes, scales, atoms = case.a.codes, case.a.scales, case.a.repacked_scales()
        right = torch.cat([codes.flatten()[:128], scales.view(torch.uint8).flatten()])
        for a in (
            module.Operand(codes.repeat(1, 2)[:, :16], scales.T.contiguous().T),
            module.Operand(codes, atoms.view(scales.dtype), swizzled=True),
        ):
            assert module.matmul(a, case.b).view(torch.uint8).flatten()[:160].equal(right)


@pytest.mark.full
def test_the_last_puzzles_solution_is_exported():
    answer = runpy.run_path(str(ROOT / "notebooks/solutions/basics/10.py"), {"SLOTS": 4})
    with exporting.exported(ladder.as_step(answer["launch"], multiples=(1, 8, 32))) as (
        text,
        module,
    ):
        assert_clean(text)
        assert_bit_equal(module, (130, 264, 288))


@pytest.mark.full
def test_cuda_c_is_refused_with_the_cause(tmp_path):
    source = 'extern "C" __global__ void clear(short* c) { c[0] = 0; }'
    clear = ladder.cuda_kernel(source, "clear", threads=32)
    with pytest.raises(ExportError, match=r"clear is written in CUDA C\+\+"):
        ladder.as_step(lambda a, b, c: clear(c)).export(tmp_path / "kernel.py")


def test_only_an_unchanged_export_is_replaced(step13, tmp_path, monkeypatch, capsys):
    made = exporting.Export(*step13)
    monkeypatch.setattr(exporting, "exported", lambda *_: contextlib.nullcontext(made))
    monkeypatch.setenv("HOME", str(tmp_path))
    step, path = ladder.load(13), tmp_path / "kernel.py"
    assert step.export("~/kernel.py") == step.export(path) == path

    original = path.read_text(encoding="utf-8")
    for edited in (original.replace("STAGES = 4", "STAGES = 3"), original + "# mine\n", "", "x"):
        path.write_text(edited, encoding="utf-8")
        with pytest.raises(FileExistsError, match="may hold your edits"):
            step.export(path)
        assert path.read_text(encoding="utf-8") == edited

    command = ["export", "13", "--out", str(path)]
    assert cli.main(command) == cli.CANNOT_RUN and "--force" in capsys.readouterr().err
    assert cli.main([*command, "--force"]) == 0 and path.read_text(encoding="utf-8") == original
    assert cli.main([*command, "--target", "sm_100a"]) == cli.CANNOT_RUN
    path.chmod(0o444)
    with pytest.raises(FileExistsError, match="read-only"):
        step.export(path)
