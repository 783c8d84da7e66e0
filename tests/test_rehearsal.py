"""An edited step meets the emulator before it may meet a GPU."""

import pytest

import ladder
from common.device import dsl
from common.nvfp4.cases import exact_case
from ladder.running import pins

STEP = ladder.load(0)


@dsl.jit
def loads_nothing(cta, tile, cursor):
    return cursor


@pytest.fixture
def verified(monkeypatch):
    steps, real = [], ladder.Step.verify
    monkeypatch.setattr(ladder.Step, "verify", lambda s, **on: (steps.append(s), real(s, **on)))
    return steps


def test_a_deadlock_is_kept_off_the_gpu_every_time(monkeypatch):
    stuck = STEP.but(load_scales=loads_nothing)
    for _ in range(2):
        with pytest.raises(ladder.KernelFault, match=r"(?s)deadlock.*kept off the GPU"):
            stuck.rehearse()
    monkeypatch.setenv("LADDER_REHEARSE", "0")
    stuck.rehearse()


def test_a_pass_is_remembered_and_shipped_steps_need_none(verified, tmp_path, monkeypatch):
    ptx = STEP.ptx
    monkeypatch.setenv("LADDER_CACHE", str(tmp_path))
    for step in (STEP, STEP.with_ptx(ptx), STEP.with_ptx(ptx), STEP.with_ptx(ptx + "\n")):
        step.rehearse()
    assert len(verified) == 2
    assert not any(step.edited for step in ladder.steps() if step.name in pins.pinned_steps())
    assert STEP.but(name="step00").edited


def test_a_launch_on_the_gpu_is_rehearsed(step, gpu):
    case = exact_case(8, 8, 16, device=gpu.device)
    wrong = step.with_ptx(step.ptx.replace("cvt.rn.f16x2.f32", "cvt.rn.bf16x2.f32"))
    with pytest.raises(ladder.VerificationError, match="kept off the GPU"):
        wrong(case.a, case.b)
