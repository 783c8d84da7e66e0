"""Each kind of fault from a small kernel, beside the nearest kernel that is right."""

import numpy as np
import pytest
import torch

import ladder
from tests.emulator.kernels import run
from tests.emulator.probes.probe import SHARED_BYTES, module, wait
from tests.emulator.probes.sync import CLUSTER_SYNC

WARP_ZERO = "setp.lt.u32 %p0, t, 32;"
TO_PEER = (
    "mov.u32 %r0, %cluster_ctarank; setp.eq.u32 %p0, %r0, 0; mapa.shared::cluster.u32 %r1, smem, 1;"
)
ALLOCATE = (
    "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [smem], 32; ld.shared.b32 %r9, [smem];"
)
FREE = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r9, 32;"
STORE, STORED = "tcgen05.st.sync.aligned.32x32b.x1.b32", "tcgen05.wait::st.sync.aligned;"
LOAD, LOADED = "tcgen05.ld.sync.aligned.32x32b.x1.b32", "tcgen05.wait::ld.sync.aligned;"
BLACKWELL = {"target": "sm_100a"}

# The kind, the body with a hole, what fills it wrongly and rightly, and the launch.
CASES = {
    "read after write": (
        "race",
        WARP_ZERO + "@%p0 st.shared.b32 [smem], 1; @!%p0 nanosleep.u32 9000;"
        "{} @!%p0 ld.shared.b32 %r0, [smem];",
        "",
        "bar.sync 0;",
        {"block": 64},
    ),
    "write after read": (
        "race",
        WARP_ZERO + "@%p0 st.shared.b32 [smem], 1; bar.sync 0; ld.shared.b32 %r0, [smem];"
        " {} @%p0 st.shared.b32 [smem], 1;",
        "bar.warp.sync -1;",
        "bar.sync 0;",
        {"block": 64},
    ),
    "neighbouring bytes": (
        "race",
        "shr.u32 %r0, t, {}; add.u32 %r0, %r0, smem; shr.u32 %r1, t, 5; st.shared.b8 [%r0], %r1;",
        6,
        5,
        {"block": 64},
    ),
    "plain beside atomic": (
        "race",
        WARP_ZERO + "@%p0 st.shared.b32 [smem], 1; bar.sync 0; @%p0 red.shared.add.u32 [smem], 1;"
        " @!%p0 nanosleep.u32 9000; @!%p0 ld{}.shared.b32 %r0, [smem];",
        "",
        ".volatile",
        {"block": 64},
    ),
    "never written": (
        "uninitialised read",
        "st.shared.b32 [smem], 1; ld.shared.b32 %r0, [smem+{}];",
        4,
        0,
        {},
    ),
    "past a tensor": ("out of bounds", "st.global.b32 [out+{}], 1;", 1024, 1020, {}),
    "before a tensor": ("out of bounds", "ld.global.b32 %r0, [in+{}];", -4, 0, {}),
    "null pointer": ("out of bounds", "mov.b64 %d0, {}; ld.b32 %r0, [%d0];", 0, "in", {}),
    "past shared": (
        "out of bounds",
        "st.shared.b32 [smem+{}], 1;",
        SHARED_BYTES,
        SHARED_BYTES - 4,
        {},
    ),
    "past local": (
        "out of bounds",
        ".local .align 4 .b8 frame[16]; st.local.b32 [frame+{}], t;",
        16,
        12,
        {},
    ),
    "no such rank": (
        "out of bounds",
        "mapa.shared::cluster.u32 %r0, smem, {}; st.shared::cluster.b32 [%r0], 1;",
        1,
        0,
        {},
    ),
    "vector": ("misaligned access", "ld.global.v2.b32 {{%r0, %r1}}, [in+{}];", 4, 8, {}),
    "store to an exited CTA": (
        "exited CTA",
        CLUSTER_SYNC
        + TO_PEER
        + "@%p0 nanosleep.u32 9000; @%p0 st.shared::cluster.b32 [%r1], 1; {}",
        "",
        CLUSTER_SYNC,
        {"cluster": 2},
    ),
    "store that is in time by luck": (
        "exited CTA",
        CLUSTER_SYNC
        + TO_PEER
        + "@%p0 st.shared::cluster.b32 [%r1], 1; @!%p0 nanosleep.u32 9000; {}",
        "",
        CLUSTER_SYNC,
        {"cluster": 2},
    ),
    "two barriers": (
        "deadlock",
        WARP_ZERO + "@%p0 barrier.sync 1; @!%p0 barrier.sync {};",
        2,
        1,
        {"block": 64},
    ),
    "mbarrier count": (
        "deadlock",
        "mbarrier.init.shared.b64 [bar], {}; mbarrier.arrive.shared.b64 _, [bar];"
        + wait().replace("{", "{{").replace("}", "}}"),
        33,
        32,
        {},
    ),
    "mbarrier never made": (
        "barrier misuse",
        "mbarrier.init.shared.b64 [bar], 1; mbarrier.arrive.shared.b64 _, [bar+{}];",
        8,
        0,
        {},
    ),
    "lanes that never meet": (
        "deadlock",
        "setp.lt.u32 %p0, t, 7; @%p0 bra LOW; barrier.sync 0; ret;"
        " LOW: shfl.sync.idx.b32 %r0, t, 0, 31, {}; barrier.sync 0;",
        -1,
        127,
        {},
    ),
    "TMEM kept": ("TMEM not freed", ALLOCATE + "{}", "", FREE, BLACKWELL),
    "another warp's TMEM": (
        "out of bounds",
        ALLOCATE + "add.u32 %r0, %r9, {};" + STORE + " [%r0], {{t}};" + STORED + FREE,
        32 << 16,
        0,
        BLACKWELL,
    ),
    "a TMEM address for each lane": (
        "illegal instruction",
        ALLOCATE + "mad.lo.u32 %r0, t, {}, %r9;" + STORE + " [%r0], {{t}};" + STORED + FREE,
        1 << 16,
        0,
        BLACKWELL,
    ),
    "a TMEM store with no wait": (
        "race",
        ALLOCATE + STORE + " [%r9], {{t}}; {}" + LOAD + " {{%r0}}, [%r9];" + LOADED + FREE,
        LOADED,
        STORED,
        BLACKWELL,
    ),
    "endless loop": (
        "instruction budget",
        "L: setp.eq.u32 %p0, t, {}; @%p0 bra L;",
        0,
        99,
        {"budget": 5000},
    ),
    "trap": ("trap", "setp.eq.u32 %p0, t, {}; @%p0 trap;", 5, 99, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_fault_and_its_fix(name):
    kind, body, wrong, right, launch = CASES[name]
    for seed in range(3):
        with pytest.raises(ladder.KernelFault) as caught:
            run(body.format(wrong), seed=seed, **launch)
        assert caught.value.kind == kind, str(caught.value)
        assert "PTX line" in str(caught.value)
        run(body.format(right), seed=seed, **launch)


def test_a_deadlock_names_the_warps_the_barrier_and_what_it_lacks():
    body = "setp.eq.u32 %p0, t, 0; @%p0 mbarrier.init.shared.b64 [bar], 3; bar.sync 0;" + wait()
    with pytest.raises(ladder.KernelFault, match=r"CTA 0 warp 0, 1: .*byte 24512.*3 of 3 arrivals"):
        run(body, block=64)


def test_ctas_that_wait_alike_share_one_entry():
    body = "setp.eq.u32 %p0, t, 0; @%p0 mbarrier.init.shared.b64 [bar], 3; bar.sync 0;" + wait()
    with pytest.raises(ladder.KernelFault, match=r"warp 0, 1 in CTAs 0, 1, 2, 3: ") as caught:
        run(body, block=64, cluster=4)
    assert len(caught.value.parties) == 1


@pytest.mark.parametrize(
    "launch",
    [
        {"block": 1025},
        {"shared_bytes": 232_449},
        {"shared_bytes": 101_377, "target": "sm_120a"},
        {"cluster": 17, "grid": 17},
        {"cluster": 9, "grid": 9, "target": "sm_120a"},
        {"cluster": 2, "preferred_cluster": 3, "grid": 6, "target": "sm_100a"},
        {"cluster": 2, "preferred_cluster": 4, "grid": 6, "target": "sm_100a"},
        {"cluster": 2, "grid": 3},
        {"grid": (1, 65_536)},
    ],
    ids=str,
)
def test_launch_limits(launch):
    with pytest.raises(ladder.KernelFault, match="launch limit"):
        run("", **launch)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ([torch.zeros(4)], ValueError, "takes 2 arguments, but got 1"),
        ([torch.zeros(4), np.int32(0)], ValueError, "argument 1 has 4 bytes, but out_ takes 8"),
        ([torch.zeros(4), 0], TypeError, "np.int32"),
        ([torch.zeros(4), torch.zeros(4, 4).T], ValueError, "contiguous"),
        ([torch.zeros(4), torch.zeros(4, device="meta")], ValueError, "on the CPU"),
    ],
)
def test_bad_arguments(args, error, message):
    with pytest.raises(error, match=message):
        ladder.emulate(module(""), grid=1, block=1, args=args)


@pytest.mark.parametrize("grid", [0, -1, 1.5, (1, 1, 1, 1), "1"])
def test_bad_grid(grid):
    with pytest.raises(ValueError, match="grid must be"):
        run("", grid=grid)


def test_a_slice_gives_no_access_to_the_rest_of_its_storage():
    whole = torch.zeros(64, dtype=torch.int32)
    ptx = module("st.global.b32 [out+64], 1;")
    with pytest.raises(ladder.KernelFault, match="bytes 64 to 67 of argument 1, which has 64"):
        ladder.emulate(ptx, grid=1, block=1, args=[torch.zeros(1), whole[:16]])
    assert not whole.any()
