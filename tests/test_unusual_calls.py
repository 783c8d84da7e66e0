"""Calls and machines that could get a wrong answer, or a wrong explanation, in silence."""

import tempfile

import pytest
import torch

import ladder
from common.nvfp4.cases import exact_case
from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90
from ladder import cli


@pytest.fixture(params=["cpu", "cuda"])
def case(request):
    if request.param == "cuda" and not ladder.catalog.steps_for(current_gpu()):
        pytest.skip("needs a GPU")
    case = exact_case(16, 16, 512, device=request.param)
    if request.param == "cuda":
        ladder.gemm(case.a, case.b)  # The next call of this kind replays a plan.
    return case


def halves(tensor):
    return tensor.view(torch.float16).flatten()[:256].view(16, 16)


def test_an_out_that_overlaps_an_operand_is_refused(case):
    a, b, before = case.a, case.b, ladder.reference(case.a, case.b)
    for name, out in (
        ("a", halves(a.codes)),
        ("b", halves(b.codes[-2:])),
        ("b", halves(b.scales)),
        ("a", a.codes.view(torch.float16)[:, 100:116]),
    ):
        with pytest.raises(ValueError, match=f"shares memory with {name}"):
            ladder.gemm(a, b, out=out)
    assert torch.equal(ladder.reference(a, b), before)


def test_an_out_beside_an_operand_in_one_buffer_is_filled(case):
    rows = case.a.codes.new_zeros(16, 256 + 32)
    a = ladder.NVFP4Tensor(rows[:, :256].copy_(case.a.codes), case.a.scales, case.a.tensor_scale)
    case.check(ladder.gemm(a, case.b, out=rows[:, 256:].view(torch.float16)))


def test_autograd_learns_that_out_was_overwritten(case):
    out = torch.ones(16, 16, dtype=torch.float16, device=case.a.device)
    leaf = torch.ones_like(out, requires_grad=True)
    loss = (leaf * out).sum()
    ladder.gemm(case.a, case.b, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="requires a gradient"):
        ladder.gemm(case.a, case.b, out=leaf * 2)
    with torch.inference_mode():
        case.check(ladder.gemm(case.a, case.b, out=torch.empty_like(out)))


@pytest.mark.parametrize("shape", ["16x16x0", "16x0x16", "0x100000x100000"])
def test_verify_does_not_vouch_for_a_kernel_that_never_ran(shape, capsys):
    assert cli.main(["verify", "00", "--shape", shape]) == cli.CANNOT_RUN
    assert "nothing to verify" in capsys.readouterr().err


def test_counting_an_empty_product_makes_no_operands():
    assert ladder.load(0).count(0, 10**7, 16 * 10**6)["mma_macs"] == 0


def test_build_fails_when_it_can_keep_nothing(tmp_path, monkeypatch, capsys):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("LADDER_CACHE", str(tmp_path / "a file" / "cache"))
    assert cli.main(["build", "04"]) == cli.CANNOT_RUN
    assert "Set LADDER_CACHE" in capsys.readouterr().err


def test_any_name_of_the_temporary_folder_compiles(tmp_path, monkeypatch):
    compiler = pytest.importorskip("common.runtime.compiler", exc_type=ImportError)
    (folder := tmp_path / 'O\'Brien "Zoë" $HOME').mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert ".entry expand" in compiler.compile_to_ptx(ladder.load(21).kernels["expand"], SM90)
