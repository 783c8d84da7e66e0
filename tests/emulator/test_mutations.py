"""Break working kernels in one place each, as a learner might, and see each break caught."""

import re
from typing import NamedTuple

import pytest

import ladder
from common.emulator.program import load

SHAPES = {"step00": (256, 768, 1728), "step20": (256, 384, 640), "step21": (256, 768, 448)}


class Mutation(NamedTuple):
    """In the instructions of `opcode` that come from a line holding `source`, replace `old`."""

    step: str
    source: str
    opcode: str
    old: str
    new: str

    def apply(self):
        step = ladder.load(self.step)
        lines = step.ptx.split("\n")
        for site in load(step.ptx, None).sites:
            if self.source in site.source and site.opcode.startswith(self.opcode):
                lines[site.ptx_line - 1] = re.sub(self.old, self.new, lines[site.ptx_line - 1])
        if "\n".join(lines) == step.ptx:
            pytest.fail("the mutation matches nothing")
        return step.with_ptx("\n".join(lines))

    def run(self, seed):
        self.apply().count(
            *SHAPES[self.step],
            sm_count=2 if self.step != "step20" else 1,
            races=True,
            strict=True,
            seed=seed,
        )


def drop(step, source, opcode):
    return Mutation(step, source, opcode, r".*", "")


def drop_wait(step, source):
    return Mutation(step, source, "mbarrier.try_wait", r"mbarrier.*?;", "setp.eq.u32 ended, 0, 0;")


def freeze_parity(step, source, parity):
    return Mutation(step, source, "mbarrier.try_wait", r"\], %r\d+", f"], {parity}")


def change(step, source, opcode, old, new):
    return Mutation(step, source, opcode, old, new)


RACE, DEADLOCK, COUNT = {"race"}, {"deadlock"}, {"wrong transaction count"}
# What comes first depends on the schedule: reading a slot that is being filled, or never was.
EARLY_READ = {"race", "uninitialised read"}
OVERRUN = {"race", "barrier misuse", "wrong transaction count"}

# The mutation, the kinds of fault that describe it, and a pattern for a line that must be named.
FAULTS = {
    "00 no wait for operands": (
        drop_wait("step00", "operands.wait_ready"),
        EARLY_READ,
        "tcgen05.mma",
    ),
    "00 no wait for scales": (drop_wait("step00", "scales.wait_ready"), EARLY_READ, "copy_scales"),
    "00 no wait for a free slot": (
        drop_wait("step00", "wait_free(cursor)"),
        OVERRUN,
        "tma.load|expecting",
    ),
    "00 no wait for the drain": (
        drop_wait("step00", "wait_free(accumulator)"),
        RACE,
        "tcgen05.load",
    ),
    "00 no wait for the MMAs": (
        drop_wait("step00", "wait_ready(accumulator)"),
        EARLY_READ,
        "tcgen05.load",
    ),
    "00 operands never freed": (
        drop("step00", "operands.free", "tcgen05.commit"),
        DEADLOCK,
        "wait_free",
    ),
    "00 scales never freed": (
        drop("step00", "scales.free", "tcgen05.commit"),
        DEADLOCK,
        "wait_free",
    ),
    "00 tile never announced": (
        drop("step00", "ready(accumulator)", "tcgen05.commit"),
        DEADLOCK,
        r"wait_ready\(accumulator",
    ),
    "00 accumulator never released": (
        drop("step00", "", "mbarrier.arrive.shared::cluster"),
        DEADLOCK,
        r"wait_free\(accumulator",
    ),
    "00 no expect_tx": (
        drop("step00", "operand_bytes", "mbarrier.arrive"),
        DEADLOCK,
        "operands.wait_ready",
    ),
    "00 one CTA's bytes": (
        change("step00", "", "mbarrier.arrive", "49152", "24576"),
        COUNT,
        "operand_bytes",
    ),
    "00 bytes of whole lines": (
        change("step00", "", "mbarrier.arrive", "49152", "65536"),
        COUNT,
        "operand_bytes",
    ),
    "00 consumer's phase not flipped": (
        freeze_parity("step00", "operands.wait_ready", 0),
        RACE | DEADLOCK,
        "tcgen05.mma|operands.wait_ready",
    ),
    "00 producer's phase not flipped": (
        freeze_parity("step00", "wait_free(cursor)", 1),
        OVERRUN | DEADLOCK,
        "tma.load|expecting|wait_free",
    ),
    "00 operands freed at issue": (
        change(
            "step00",
            "operands.free",
            "tcgen05.commit",
            r"tcgen05\S+ \[(%r\d+)\].*",
            r"{ .reg .b32 peer; mbarrier.arrive.shared.b64 _, [\1];"
            r" mapa.shared::cluster.u32 peer, \1, 1;"
            r" mbarrier.arrive.shared::cluster.b64 _, [peer]; }",
        ),
        RACE,
        "tcgen05.mma",
    ),
    "00 commit to one CTA": (
        change("step00", "operands.free", "tcgen05.commit", r"%rs\d+;", "1;"),
        DEADLOCK | COUNT,
        "wait_free",
    ),
    "00 too few arrivals": (
        change("step00", "", "mbarrier.init", r", 8;", ", 4;"),
        RACE | DEADLOCK,
        "tcgen05.load|accumulator",
    ),
    "00 odd scale id": (
        change("step00", "", "tcgen05.mma", "0xd04004a0", "0xb0400490"),
        {"illegal descriptor"},
        "tcgen05.mma",
    ),
    "00 no multicast": (
        change("step00", "", "cp.async.bulk", r"\.multicast::cluster(.*), 3;", r"\1;"),
        COUNT,
        "stage_bytes",
    ),
    "00 no wait::ld": (drop("step00", "", "tcgen05.wait"), RACE, "tcgen05.load"),
    "00 no fence before": (drop("step00", "", "tcgen05.fence::before"), RACE, "tcgen05.load"),
    "00 no fence after": (
        drop("step00", "", "tcgen05.fence::after"),
        {"missing tcgen05 fence"},
        "tcgen05.load",
    ),
    "00 no cluster barriers": (
        drop("step00", "", "barrier.cluster"),
        RACE | {"barrier misuse", "exited CTA"},
        "init_barriers|tma.load|expecting|wait_free",
    ),
    "00 no barrier after alloc": (
        drop("step00", "TMEM_ALLOCATED", "bar.sync"),
        EARLY_READ,
        "load_shared",
    ),
    "00 TMEM kept": (drop("step00", "", "tcgen05.dealloc"), {"TMEM not freed"}, "tcgen05.allocate"),
    "00 too little TMEM": (
        change("step00", "", "tcgen05.alloc", "512", "256"),
        {"out of bounds"},
        "copy_scales",
    ),
    "20 no wait for packed": (
        drop_wait("step20", "operands.wait_ready"),
        EARLY_READ,
        "load_shared",
    ),
    "20 no wait for decoded": (drop_wait("step20", "decoded.wait_ready"), EARLY_READ, "wgmma.mma"),
    "20 no wait to decode": (drop_wait("step20", "decoded.wait_free"), RACE, "store_shared"),
    "20 no wait to load": (drop_wait("step20", "ring.wait_free"), OVERRUN, "tma.load|expecting"),
    "20 decoded never announced": (
        drop("step20", "decoded.ready", "mbarrier.arrive"),
        DEADLOCK,
        "decoded.wait_ready",
    ),
    "20 decoded never freed": (
        drop("step20", "decoded.free", "mbarrier.arrive"),
        DEADLOCK,
        "decoded.wait_free",
    ),
    "20 packed never freed": (
        drop("step20", "operands.free", "mbarrier.arrive"),
        DEADLOCK,
        "ring.wait_free",
    ),
    "20 phase not flipped": (
        freeze_parity("step20", "decoded.wait_ready", 0),
        RACE | DEADLOCK,
        "wgmma.mma|decoded.wait_ready",
    ),
    "20 scales not counted": (
        change("step20", "", "mbarrier.arrive", "27648", "24576"),
        COUNT,
        "stage_bytes",
    ),
    "20 B freed a group early": (
        change("step20", "", "wgmma.wait", " 1;", " 2;"),
        RACE,
        "wgmma.mma",
    ),
    "20 no wait for the MMAs": (drop("step20", "", "wgmma.wait"), RACE, "wgmma.mma"),
    "20 no proxy fences": (
        drop("step20", "", "fence.proxy"),
        {"missing proxy fence"},
        "store_shared",
    ),
    "20 staging reused early": (
        drop("step20", "store_stages - 1", "cp.async.bulk.wait"),
        RACE,
        "tma.store",
    ),
    "20 exit before the last store": (
        drop("step20", "outlive", "cp.async.bulk.wait"),
        {"exited CTA"},
        "tma.store",
    ),
    "20 no wgmma.fence": (drop("step20", "", "wgmma.fence"), {"illegal instruction"}, "wgmma.mma"),
    "20 too many registers": (
        change("step20", "", "setmaxnreg.inc", "208", "216"),
        {"register pool"},
        "claim_registers",
    ),
    "21 no fence before the store": (
        drop("step21", "", "fence.proxy"),
        {"missing proxy fence"},
        "store_matrices",
    ),
}

WRONG_RESULTS = {
    "00 wrong scale id": change("step00", "", "tcgen05.mma", "0xd04004a0", "0x90400480"),
    "00 K=64": change("step00", "", "tcgen05.mma", "0x90400480", "0x10400480"),
    "00 halves of a pair swapped": change(
        "step00", "", "cvt.rn.f16x2", r"(%r\d+), (%r\d+);", r"\2, \1;"
    ),
    "20 magnitudes for signs": change("step20", "", "lop3", "0xE4", "0xD8"),
    "21 A negated": change("step21", "", "wgmma.mma", ", 1, 1, 0, 0;", ", -1, 1, 0, 0;"),
}


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", FAULTS)
def test_reported_as_a_fault_at_the_right_line(name, seed):
    mutation, kinds, line = FAULTS[name]
    with pytest.raises(ladder.KernelFault) as caught:
        mutation.run(seed)
    assert caught.value.kind in kinds, str(caught.value)
    assert any(re.search(line, site.source) for site in caught.value.sites), str(caught.value)


@pytest.mark.parametrize("name", WRONG_RESULTS)
def test_caught_as_a_wrong_result(name):
    with pytest.raises(ladder.VerificationError, match="are wrong"):
        WRONG_RESULTS[name].run(seed=0)


@pytest.mark.parametrize("name", ["00 no wait for the MMAs", "20 no wait for packed"])
def test_late_completion_spoils_the_result_even_with_race_checks_off(name):
    with pytest.raises(ladder.VerificationError):
        FAULTS[name][0].apply().count(256, 128, 128, races=False)


def test_a_race_is_reported_on_a_run_whose_numbers_come_out_right():
    racy = FAULTS["00 no wait for the drain"][0].apply()
    # A slow MMA warp lets the epilogue finish in time, with nothing to guarantee it.
    lucky = racy.with_ptx(racy.ptx.replace("tcgen05.cp", "nanosleep.u32 9000; tcgen05.cp"))
    lucky.count(256, 512, 192, sm_count=2, races=False)
    with pytest.raises(ladder.KernelFault, match=r"race: .*TMEM"):
        lucky.count(256, 512, 192, sm_count=2, races=True)
