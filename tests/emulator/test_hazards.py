"""What the default settings refuse or warn of, and what they say of a missing barrier."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import ladder
from common.device import dsl, memory, thread
from common.emulator import watchdog
from common.emulator.cuda import compile_cuda
from tests.emulator.kernels import run
from tests.emulator.races import LANES, PROXY, Case, X

pytestmark = pytest.mark.filterwarnings("error::ladder.KernelWarning")

PAIR = {"grid": 2, "cluster": 2}
BLACKWELL = {
    "pair_frees_at_once": Case("race", torch.ones(64), **PAIR),
    "allocator_exits_before_the_barrier": Case("race", torch.ones(64), 64, **PAIR),
    "tmem_is_taken_to_start_at_zero": Case("out of bounds", torch.ones(64), grid=2),
}
CASES = BLACKWELL | {
    "half_the_lanes_wait_for_copies": Case("race", X[:64].roll(32), 64),
    "a_neighbours_copy": Case(LANES, X[:32].flip(0)),
    "copies_counted_on_an_mbarrier": Case("race", X[:32], 64),
    "copies_hold_an_mbarrier_back": Case("race", X[:32], 64),
    "an_onlooker_is_lapped": Case("race", X[:96], 96),
    "peer_has_not_started": Case("race", torch.full((64,), 5.0), **PAIR),
    "peer_may_be_gone": Case("exited CTA", X[1].repeat(32), **PAIR),
    "a_volatile_branch_is_no_poll": Case("volatile race", X[:64], 64),
    "a_poll_that_sleeps": Case("race", X[7:8], 64),
    "wgmma_is_compared_early": Case("race", torch.ones(128), 128),
    "load_before_the_launch_is_awaited": Case("race", X[:32]),
    "spare_warps_load_too": Case("race", torch.ones(32), 128),
    "one_lane_signals_and_nobody_fences": Case(PROXY, X[:32]),
    "vectors_are_added_atomically": Case("race", X[:12].view(3, 4).sum(0), 1, grid=3),
    "the_last_cta_resets_the_count": Case("race", torch.tensor([1.0, 0]), 64, grid=3),
    "a_poller_resets_the_count": Case("race", torch.tensor([1.0, 0]), 1, grid=3),
    "refill_after_the_values_are_used": Case(PROXY, X[:64], 64, tolerated=True),
    "onlookers_wait_for_each_copy": Case("race", X[:96], 96, tolerated=True),
    "one_lane_waits": Case(LANES, X[:32], 64, tolerated=True),
    "a_vote_for_a_barrier": Case(LANES, X[:32].flip(0), tolerated=True),
}


@functools.cache
def compiled(file, target="sm_90a", bug=0):
    return compile_cuda(Path(__file__).parent / "cuda" / file, target, [f"-DBUG={bug}"])


def launch(name, bug, **options):
    case, y = CASES[name], torch.zeros(len(X))
    ptx = compiled("hazards.cu", "sm_100a" if name in BLACKWELL else "sm_90a", bug)
    ladder.emulate(ptx, kernel=name, args=[X, y], **case.launch, **options)
    return y[: len(case.result)]


@pytest.mark.parametrize("name", CASES)
def test_the_twin_is_right_and_silent(name):
    for seed in range(4):
        assert torch.equal(launch(name, 0, seed=seed), CASES[name].result)


@pytest.mark.parametrize("name", CASES)
def test_the_bug_is_a_fault_of_its_kind_at_its_line_on_every_schedule(name):
    case = CASES[name]
    for seed in range(4):
        with pytest.raises(ladder.KernelFault, match="// blamed") as caught:
            launch(name, 1, seed=seed, **{"strict": True} if case.tolerated else {})
        assert (caught.value.kind, caught.value.tolerated) == (case.kind, case.tolerated)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.tolerated])
def test_what_shipped_kernels_rely_on_goes_on_with_one_warning(name):
    with pytest.warns(ladder.KernelWarning, match="// blamed") as said:
        assert torch.equal(launch(name, 1), CASES[name].result)
    assert len(said) == 1


def test_a_launch_that_is_said_not_to_be_dependent_may_load_before_its_wait():
    assert torch.equal(launch("load_before_the_launch_is_awaited", 1, dependent=False), X[:32])


def textbook(name, skip, **options):
    args = [X, torch.zeros(128), np.int32(skip)]
    ladder.emulate(compiled("textbook.cu"), kernel=name, grid=1, block=128, args=args, **options)


BARRIERS = dict.fromkeys(["reverse", "stencil", "transpose", "broadcast", "warp_sums"], 1)
BARRIERS |= dict.fromkeys(["reduce", "scan", "matmul", "histogram"], 2)


@pytest.mark.parametrize(
    ("name", "skip"),
    [(name, 1 + skip) for name in BARRIERS for skip in range(BARRIERS[name])]
    + [("reduce_interleaved", 2)],
)
def test_a_missing_syncthreads_is_a_race_with_both_lines_and_its_cure(name, skip):
    textbook(name, 0)
    for seed in range(4):
        with pytest.raises(ladder.KernelFault, match="__syncthreads") as caught:
            textbook(name, skip, seed=seed)
        assert caught.value.kind == "race" and "__syncwarp" not in str(caught.value)
        assert len(re.findall(r"textbook\.cu:\d+", str(caught.value))) == 2


@pytest.mark.parametrize(
    ("name", "kind"), [("within_each_warp", LANES), ("half_is_never_written", "uninitialised read")]
)
def test_a_fault_that_no_syncthreads_would_mend_keeps_its_kind(name, kind):
    with pytest.raises(ladder.KernelFault) as caught:
        textbook(name, 0)
    assert caught.value.kind == kind


@ladder.kernel(threads=32, shared={"words": 400})
def exchange(shared, out: torch.Tensor):
    memory.store_shared_word(shared.words + 4 * (68 + thread.index()), 10_000 + thread.index())
    dsl.ptx("{ .reg .pred p; vote.sync.all.pred p, 1, -1; }")
    word = memory.load_shared(shared.words + 4 * (99 - thread.index()))
    memory.store_global_word(out + 4 * thread.index(), word)


def test_a_call_warns_of_what_inspect_and_the_check_before_a_gpu_refuse():
    out = torch.zeros(32, dtype=torch.int32)
    with pytest.warns(ladder.KernelWarning, match="race between lanes"):
        exchange(out)
    assert ladder.inspect(exchange, out).fault.tolerated
    arguments, launch, _ = exchange._bind((out,), None, {})
    with pytest.raises(ladder.KernelFault, match="race between lanes"):
        exchange._rehearse(arguments, launch, exchange.target)


def test_verify_refuses_what_the_isa_forbids_unless_it_is_told_not_to():
    step = ladder.load(0)
    unfenced = step.with_ptx(step.ptx.replace("tcgen05.fence::after_thread_sync;", ""))
    with pytest.raises(ladder.KernelFault, match="missing tcgen05 fence"):
        unfenced.verify(8, 8, 64, on="emulator")
    with pytest.warns(ladder.KernelWarning):
        unfenced.verify(8, 8, 64, on="emulator", strict=False)


def test_a_buffer_that_ends_in_mid_row_is_shown_whole_with_labels_that_fit():
    run = ladder.inspect(exchange, torch.zeros(32, dtype=torch.int32))
    assert run.shared("words", torch.int32).flatten()[98:101].tolist() == [10_030, 10_031, -1]
    picture = run.draw_shared("words", torch.int32)
    assert "10028" in [text.get_text() for text in picture.axes[0].texts]


def test_an_endless_loop_is_stopped_at_its_line(monkeypatch):
    @ladder.kernel(threads=32)
    def endless(out: torch.Tensor, n: int):
        turn = dsl.Int32(0)
        while turn != n:
            for i in range(n):
                memory.store_global_word(out + 4 * thread.index(), turn + i)
            turn += 2

    monkeypatch.setattr(watchdog, "PATIENCE", 0.5)
    with pytest.raises(ladder.KernelFault, match=r"round this loop\n.*while turn != n"):
        endless(torch.zeros(32), 21)


def test_a_kernel_that_keeps_reading_new_memory_is_not_stopped(monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE", 0.0)
    body = """mov.u32 %r0, t; NEXT: mad.wide.u32 %d0, %r0, 4, in; ld.global.b32 %r1, [%d0];
    add.u32 %r0, %r0, 32; setp.lt.u32 %p0, %r0, 65536; @%p0 bra NEXT;"""
    assert run(body, source=torch.zeros(65536))[1]["global_load_instructions"] == 2048


def test_the_hosts_flush_to_zero_changes_no_result_and_is_kept():
    body = "mul.f32 %r0, 0f00000003, 0f40000000; st.global.b32 [out], %r0;"
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush")
    try:
        assert run(body)[0][0] == 6
        assert torch.tensor([3], dtype=torch.int32).view(torch.float32) * 2 == 0
    finally:
        torch.set_flush_denormal(False)


def test_a_carry_chain_multiplies_and_subtracts_long_numbers():
    a, b, c = 0xFEDCBA98, 0xF0F0F0F1, 0xFFFFFFFF_FFFFFFF0
    body = f"""mad.lo.cc.u32 %r0, {a}, {b}, {c % 2**32}; madc.hi.cc.u32 %r1, {a}, {b}, {c >> 32};
    addc.u32 %r2, 0, 0; sub.cc.u32 %r0, %r0, -1; subc.cc.u32 %r1, %r1, -1; subc.u32 %r2, %r2, 0;
    st.global.v4.b32 [out], {{%r0, %r1, %r2, %r2}};"""
    assert int.from_bytes(run(body)[0][:3].numpy().tobytes(), "little") == a * b + c - (2**64 - 1)
