"""Each rule of the memory model, from a CUDA kernel that breaks it and a twin that does not."""

import functools
import resource

import pytest
import torch

import ladder
from common.emulator import Stream
from common.emulator.cuda import compile_cuda
from tests.emulator.kernels import run
from tests.emulator.probes.probe import module
from tests.emulator.races import CASES, SOURCE, X


@functools.cache
def compiled(bug):
    return compile_cuda(SOURCE, "sm_90a", [f"-DBUG={bug}"])


def launch(name, bug, **options):
    case, y = CASES[name], torch.zeros(len(X))
    counters = ladder.emulate(compiled(bug), kernel=name, args=[X, y], **case.launch, **options)
    return y[: len(case.result)], counters


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
def test_the_twin_is_right_and_clean(name):
    for seed in range(4):
        y, _ = launch(name, 0, seed=seed, strict=seed < 3)
        assert torch.equal(y, CASES[name].result)


@pytest.mark.parametrize("name", CASES)
def test_the_bug_is_a_fault_of_its_kind_at_its_line_on_every_schedule(name):
    case = CASES[name]
    for seed in range(4):
        with pytest.raises(ladder.KernelFault) as caught:
            launch(name, 1, seed=seed, strict=case.tolerated or seed % 2 == 0)
        assert caught.value.kind == case.kind, str(caught.value)
        assert "// blamed" in str(caught.value), str(caught.value)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.tolerated])
def test_what_shipped_kernels_rely_on_is_one_warning_with_its_line(name):
    with pytest.warns(ladder.KernelWarning, match="// blamed") as said:
        y, counters = launch(name, 1)
    assert [each.filename for each in said] == [__file__]
    assert {fault.kind for fault in counters.tolerated} == {CASES[name].kind}
    assert not y.isnan().any()


@pytest.mark.filterwarnings("ignore::ladder.KernelWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_waived_fault_is_listed_and_the_run_goes_on(name):
    kind = CASES[name].kind
    _, counters = launch(name, 1, strict=CASES[name].tolerated, waive=kind)
    assert {fault.kind for fault in counters.waived} == {kind}
    assert f"Waived {kind}" in repr(counters)


def test_waiving_one_kind_leaves_the_others():
    with pytest.raises(ladder.KernelFault, match="race between lanes"):
        launch("lanes_exchange", 1, waive=["race", "volatile race"])
    with pytest.raises(ValueError, match="'deadlock' cannot be waived"):
        launch("lanes_exchange", 0, waive="deadlock")


def test_ctas_may_store_the_same_value_to_one_word_except_in_strict_mode():
    with pytest.warns(ladder.KernelWarning):
        run("st.global.b32 [out], 7;", grid=2)
    with pytest.raises(ladder.KernelFault, match=r"CTA \d warp 0 writes byte 0 of argument 1"):
        run("st.global.b32 [out], 7;", grid=2, strict=True)
    with pytest.raises(ladder.KernelFault, match="race"):
        run("mov.u32 %r0, %ctaid.x; st.global.b32 [out], %r0;", grid=2)


def test_neighbouring_bytes_of_global_memory_do_not_race():
    body = "mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 1, out; st.global.b8 [%d0+16], %r0;"
    wide = "ld.global.v4.b32 {{%r1, %r2, %r3, %r4}}, [out+{}];"
    run(wide.format(0) + body, grid=8, block=1, strict=True)
    with pytest.raises(ladder.KernelFault, match="race"):
        run(wide.format(16) + body, grid=8, block=1, strict=True)


WAIT, TRIGGER = "griddepcontrol.wait;", "griddepcontrol.launch_dependents;"
READ_IN, READ_OUT = "ld.global.b32 %r0, [in];", "ld.global.b32 %r0, [out];"
WRITE_IN, WRITE_OUT = "st.global.b32 [in], 1;", "st.global.b32 [out], 1;"


@pytest.mark.filterwarnings("ignore::ladder.KernelWarning")  # Both warps store the same 1.
@pytest.mark.parametrize(
    ("later", "races"),
    [
        ([WAIT + READ_OUT + WRITE_IN], False),
        ([READ_IN + "st.global.b32 [out+4], 1;"], False),
        ([READ_OUT + WAIT], True),
        ([WRITE_IN + WAIT], True),
        ([f"setp.lt.u32 %p0, t, 32; @%p0 {WAIT} bar.sync 0;" + READ_OUT], False),
        ([f"setp.lt.u32 %p0, t, 32; @%p0 {WAIT}" + READ_OUT], True),
        ([WAIT + TRIGGER, READ_OUT], False),
        ([TRIGGER + WAIT, READ_OUT], True),
    ],
)
def test_a_dependent_launch_must_wait_before_it_touches_what_an_earlier_one_did(later, races):
    def run_all(dependent):
        options = {"grid": 1, "args": [torch.zeros(4), torch.zeros(4)], "stream": Stream()}
        ladder.emulate(module(TRIGGER + READ_IN + WRITE_OUT), block=1, **options)
        for body in later:
            ladder.emulate(module(body), block=64, dependent=dependent, **options)

    run_all(dependent=False)
    if not races:
        return run_all(dependent=True)
    with pytest.raises(ladder.KernelFault, match=r"griddepcontrol.wait(.|\n)*the launch before"):
        return run_all(dependent=True)


def test_a_launch_that_depends_on_an_unknown_one_may_touch_nothing_before_its_wait():
    run(WAIT + READ_IN, dependent=True)
    with pytest.raises(ladder.KernelFault, match=r"before griddepcontrol\.wait"):
        run(READ_IN + WAIT, dependent=True)


@pytest.fixture
def little_memory():
    """Allows 512 MB more than the process has now."""
    psutil, limits = pytest.importorskip("psutil"), resource.getrlimit(resource.RLIMIT_AS)

    def limit():
        size = psutil.Process().memory_info().vms + 2**29
        resource.setrlimit(resource.RLIMIT_AS, (size, limits[1]))

    yield limit
    resource.setrlimit(resource.RLIMIT_AS, limits)


def test_the_checks_take_memory_only_for_what_is_touched(little_memory):
    huge = torch.empty(2**30, dtype=torch.uint8)
    little_memory()
    body = "mad.wide.u32 %d0, t, 33554432, in; st.global.b8 [%d0], t; ld.global.b8 %r0, [%d0];"
    run(body, source=huge)
    assert huge[:: 2**25].tolist() == [*range(32)]


def test_a_huge_grid_stops_at_its_budget(little_memory):
    little_memory()
    with pytest.raises(ladder.KernelFault, match="instruction budget"):
        run("", grid=2**31 - 1, budget=1000)
