"""Kernels that are right and slower. The checks that every step's folder gets must notice each."""

import re
from dataclasses import replace

import pytest

import ladder
from common.schedule import RowMajor
from ladder import dispatch, regression
from ladder.running import pins
from ladder.step11.schedule import Strips
from ladder.step26.split import SplitK


def roles_of(number, *names):
    """Go back to an earlier step's roles."""
    roles = ladder.load(number).roles
    return lambda step: step.but(**{name: getattr(roles, name) for name in names})


def sized(**sizes):
    return lambda step: step.but(geometry=replace(step.roles.geometry, **sizes))


def with_roles(**roles):
    return lambda step: step.but(**roles)


def in_ptx(pattern, replacement):
    def plant(step):
        ptx, found = re.subn(pattern, replacement, step.ptx)
        assert found
        return step.with_ptx(ptx)

    return plant


BEFORE_03 = roles_of(2, "accumulators", "store", "exact_threads")
FENCED = in_ptx(r"tcgen05\.wait::ld\S*;", r"\g<0> fence.acq_rel.gpu;")
WAIT_FOR_ALL = in_ptx(r"(wgmma\.wait_group\S*) 1;", r"\1 0;")
EXTRA_BARRIER = in_ptx(r"bar\.warp\.sync 0xffffffff;", "barrier.sync 3, 256;")

# The step, the slowdown, a figure that must move, and the steps whose mechanisms must be missed.
PLANTED = {
    "steps 03 to 06 lost": (9, BEFORE_03, "kernel.stores", [3, 4, 5, 6]),
    "a ring of 6 cut to 3": (2, sized(operand_stages=3), "rings.operands: 6 → 3", []),
    "the lane by threadIdx": (2, roles_of(0, "one_lane"), "main_loop.stall_cycles", [1]),
    "no cache hints": (5, roles_of(4, "store"), "kernel.stores", [5]),
    "a fence in the drain": (1, FENCED, "kernel.fences", []),
    "the tail not folded": (8, roles_of(7, "k_extent"), "traffic.mma_k", [8]),
    "no L2 ownership": (9, with_roles(schedule=RowMajor()), "traffic.panels", [9]),
    "a barrier in the main loop": (10, EXTRA_BARRIER, "main_loop.barriers", [10]),
    "a ring of 4 cut to 2": (10, sized(stages=2), "rings.operands: 4 → 2", []),
    "strips of one tile": (11, with_roles(schedule=Strips(1)), "traffic.panels", [11]),
    "every tile drains its stores": (12, roles_of(10, "store"), "kernel.instructions", [12]),
    "no store warp": (13, roles_of(12, "store", "helpers"), "kernel.barriers", [13]),
    "bank conflicts": (14, roles_of(13, "a_scale_layout"), "traffic.shared_wavefronts", [14]),
    "wait(0) for wait(1)": (21, WAIT_FOR_ALL, "main_loop.waits", [20]),
    "no multicast": (21, sized(tile_m=128, cluster=1), "kernel.loads", [21]),
    "the pass not hidden": (
        24,
        roles_of(23, "operands", "produce", "load_stage"),
        "launches",
        [24],
    ),
    "K not split": (26, with_roles(grid=SplitK(most=1)), "launches.16×", [26]),
    "no dependent launch": (27, with_roles(grid=SplitK(most=1)), "launches.16×", [27]),
}


@pytest.mark.full
@pytest.mark.parametrize(("number", "plant", "figure", "lost"), PLANTED.values(), ids=PLANTED)
def test_a_planted_slowdown_is_caught(number, plant, figure, lost):
    step = ladder.load(number)
    slower = plant(step)
    assert any(line.startswith(figure) for line in regression.moved(slower, step.name))
    missed = [int(line[4:6]) for line in regression.lost_mechanisms(slower, step.name)]
    assert missed == lost


def test_gemm_choosing_the_first_step_is_caught(monkeypatch):
    monkeypatch.setattr(dispatch, "best_step", lambda shape, gpu: ladder.load(0))
    (line,) = regression.moved(ladder.load(9), "step09")
    assert line.startswith("gemm_runs_it_for: ['8192³ on sm_103a'") and line.endswith("→ []")


def test_accepting_a_change_pins_it(monkeypatch, tmp_path):
    monkeypatch.setattr(pins, "file", lambda step: tmp_path / "pinned.toml")
    assert "rings.operands: none → 6" in regression.moved(ladder.load(1), "step01")
    regression.accept(ladder.load(1), "step01")
    assert regression.moved(ladder.load(1), "step01") == []
    assert pins.read("step02") == {}  # As when a folder is copied to start another step.


def test_every_step_of_the_project_is_pinned_and_has_a_mechanism(step):
    if step.name < "step40":
        assert pins.read(step.name)["rings"] and regression.mechanism_of(step.name)
