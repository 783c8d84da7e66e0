"""Scheduling, seeds, counters and progress."""

import random

import pytest
import torch

import ladder
from tests.emulator.kernels import run
from tests.emulator.probes.probe import fill_shared, save


def test_a_lock_that_lanes_and_ctas_fight_over():
    body = """SPIN: atom.global.cas.b32 %r0, [out], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra SPIN;
    membar.gl; ld.global.b32 %r1, [out+4]; add.u32 %r1, %r1, 1; st.global.b32 [out+4], %r1;
    atom.release.global.exch.b32 %r0, [out], 0;"""
    assert run(body, grid=2, block=36, strict=True)[0][:2].tolist() == [0, 72]


def test_a_failed_peek_goes_on_to_other_work():
    body = """mbarrier.init.shared.b64 [bar], 1;
    mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0; selp.b32 %r0, 7, 8, %p0;
    mbarrier.arrive.shared.b64 _, [bar];
    mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0; selp.b32 %r1, 7, 8, %p0;"""
    assert run(body + save("%r0", "%r1"), block=1)[0][:2].tolist() == [8, 7]


@pytest.mark.parametrize("seed", range(20))
def test_batched_arithmetic_equals_one_instruction_at_a_time(seed):
    """Few registers, so that they are overwritten often. A guard keeps an instruction alone."""
    choose, names = random.Random(seed).choice, [f"%r{index}" for index in range(6)]
    forms = ["add.u32 {}, {}, {}", "xor.b32 {}, {}, {}", "mul.lo.u32 {}, {}, 77", "mov.b32 {}, {}"]
    forms += [
        "lop3.b32 {}, {}, {}, t, 0x96",
        "lop3.b32 {}, {}, {}, t, 0xE4",
        "prmt.b32 {}, {}, {}, t",
    ]
    lines = [choose(forms).format(*(choose(names) for _ in range(3))) for _ in range(60)]
    start = "setp.eq.u32 %p0, 0, 0;"
    start += "".join(
        f"mad.lo.u32 {name}, t, {2**i * 999_331}, {i};" for i, name in enumerate(names)
    )
    (batched, counted), (alone, expected) = (
        run(start + "".join(f"{guard} {line};" for line in lines) + save(*names))
        for guard in ("", "@%p0")
    )
    assert torch.equal(batched, alone)
    assert counted["instructions"] == expected["instructions"]


def test_exited_threads_do_not_hold_up_a_barrier():
    out, _ = run("setp.ge.u32 %p0, t, 40; @%p0 ret; bar.sync 0;" + save("t"), block=96)
    assert out[:41].tolist() == [*range(40), 0]


def test_a_seed_fixes_the_order_of_warps_and_the_placement_of_ctas():
    body = """mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 8, out; mov.u32 %r1, %smid;
    atom.global.add.u32 %r2, [out+1020], 1; st.global.v2.b32 [%d0], {%r1, %r2};"""
    first, again, other = (run(body, grid=8, block=1, seed=seed)[0][:16] for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first[0::2], other[0::2])
    assert not torch.equal(first[1::2], other[1::2])


def test_an_asynchronous_copy_lands_after_its_issue():
    body = """st.shared.b32 [smem], -1; cp.async.ca.shared.global [smem], [in+20], 4;
    ld.shared.b32 %r0, [smem]; cp.async.wait_all; ld.shared.b32 %r1, [smem];"""
    assert run(body + save("%r0", "%r1"), block=1, races=False)[0][:2].tolist() == [-1, 5]


@pytest.mark.parametrize(
    ("stride", "vector", "wavefronts", "excess"),
    [
        (4, "", 1, 0),
        (0, "", 1, 0),
        (8, "", 2, 1),
        (128, "", 32, 31),
        (16, ".v4", 4, 0),
        (32, ".v4", 8, 4),
    ],
)
def test_bank_conflicts(stride, vector, wavefronts, excess):
    registers = "{%r1, %r2, %r3, %r4}" if vector else "%r1"
    body = f"mad.lo.u32 %r0, t, {stride}, smem; ld.shared{vector}.b32 {registers}, [%r0];"
    _, counters = run(body, races=False)
    assert (counters["shared_wavefronts"], counters["excess_shared_wavefronts"]) == (
        wavefronts,
        excess,
    )


@pytest.mark.parametrize(("stride", "sectors"), [(4, 4), (8, 8), (32, 32), (0, 1)])
def test_sectors(stride, sectors):
    _, counters = run(f"mad.wide.u32 %d0, t, {stride}, out; st.global.b32 [%d0], 1;")
    assert (counters["global_store_instructions"], counters["global_store_sectors"]) == (1, sectors)


@pytest.mark.parametrize(
    ("name", "wavefronts", "excess", "loaded", "stored"),
    [("step20", 13_824, 640, 32, 0), ("step22", 10_752, 0, 2592, 8192)],
)
def test_counters_against_nsight_compute_on_an_h200(name, wavefronts, excess, loaded, stored):
    """Its figures are memory_l1_wavefronts_shared, less `_ideal`, and the LSU's global sectors."""
    counters = ladder.load(name).count(256, 256, 512, sm_count=2)
    assert counters["excess_shared_wavefronts"] == excess
    assert (counters["global_load_sectors"], counters["global_store_sectors"]) == (loaded, stored)
    # The profiler's total is higher by one amount in both kernels, which do equal MMA work.
    assert counters["shared_wavefronts"] == wavefronts - 8192


def test_lanes_rejoin_after_a_branch_so_a_store_counts_once():
    body = "setp.lt.u32 %p0, t, 9; @%p0 bra LOW; mov.u32 %r0, 1; bra END; LOW: mov.u32 %r0, 2; END:"
    out, counters = run(body + save("%r0"))
    assert out[:32].tolist() == [2] * 9 + [1] * 23
    assert counters["global_store_instructions"] == 1


def test_barrier_waits_are_counted():
    assert run(fill_shared(1024, 128), block=128)[1]["barrier_waits"] == 3


def test_counters_name_lines_of_python_and_the_trace_shows_overlap():
    counters = ladder.load(0).count(256, 256, 3072, trace=True)
    (line,) = counters.by_line("mma_k")
    assert line.startswith("ladder/step00/kernel.py:")
    assert counters["tensor_core_cycles"] == 32 * 128
    loads, mmas = (
        [s for s in counters.trace if s.unit == unit] for unit in ("TMA", "tensor cores")
    )
    assert min(s.start for s in loads) < min(s.start for s in mmas) < max(s.start for s in loads)


def test_progress_is_reported_and_ctrl_c_stops_the_run():
    def interrupt(counters):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("L: bra L;", progress=interrupt)
    assert run(save("t"))[0][31] == 31
