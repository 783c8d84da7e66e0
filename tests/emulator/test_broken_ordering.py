"""Weaken the ordering in the kernels that `gemm` runs on Hopper. Their numbers stay right."""

import re

import pytest

import ladder

# The step, the edit, the kind of fault, and what the two lines that it names must hold.
EXPANDED = ("tma.load", "store_global")
BREAKS = {
    "no proxy fence": (24, r"fence\.proxy\.async\.global;", "", "missing proxy fence", EXPANDED),
    "relaxed release": (24, r"red\.release", "red.relaxed", "race", EXPANDED),
    "relaxed acquire": (24, r"ld\.acquire", "ld.relaxed", "race", EXPANDED),
    "one row too few": (
        24,
        r"setp\.lt\.u32 short",
        r"add.u32 seen, seen, 1; \g<0>",
        "race",
        EXPANDED,
    ),
    "no wait for the pass": (24, r"griddepcontrol\.wait;", "", "race", ("", "store_global")),
    "refill with no fence": (
        27,
        r"fence\.proxy\.async\.shared::cta;",
        "",
        "missing proxy fence",
        ("tma.load", "load_shared"),
    ),
    "relaxed barrier": (
        26,
        r"barrier\.cluster\.arrive;",
        "barrier.cluster.arrive.relaxed;",
        "race",
        ("load_cluster", "store_shared"),
    ),
}
SHAPES = {24: (16, 520, 64), 26: (16, 128, 256), 27: (8, 16, 2304)}


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", BREAKS)
def test_reported_with_both_lines(name, seed):
    number, old, new, kind, lines = BREAKS[name]
    step = ladder.load(number)
    ptx, edits = re.subn(old, new, step.ptx)
    assert edits
    with pytest.raises(ladder.KernelFault) as caught:
        step.with_ptx(ptx).count(*SHAPES[number], sm_count=2, races=True, strict=True, seed=seed)
    assert caught.value.kind == kind, str(caught.value)
    for line, site in zip(lines, caught.value.sites, strict=True):
        assert line in site.source, str(caught.value)
