"""mbarriers, clusters, divergence, atomics and CTA barriers."""

from tests.emulator.probes.probe import Probe, dump_shared, fill_shared, save, wait


def phases(name, arrivals, *steps):
    """One thread works an mbarrier, and after each step notes whether each parity has ended."""
    lines = [f"mbarrier.init.shared.b64 [bar], {arrivals};"]
    for index, step in enumerate(("", *steps)):
        lines.append(step and f"mbarrier.{step};")
        for parity in (0, 1):
            lines.append(f"mbarrier.test_wait.parity.shared.b64 %p0, [bar], {parity};")
            lines.append(f"selp.b32 %r0, 1, 0, %p0; st.global.b8 [out+{2 * index + parity}], %r0;")
    return Probe(f"mbarrier {name}", "\n".join(lines), 2 * len(steps) + 2, threads=1)


ARRIVE = "arrive.shared.b64 _, [bar]"
EXPECT = "arrive.expect_tx.shared.b64 _, [bar], {}".format
COMPLETE = "complete_tx.relaxed.cta.shared.b64 [bar], {}".format
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
OWN_OUTPUT = "mov.u32 %r0, %cluster_ctarank; mad.wide.u32 out, %r0, {}, out;".format

PROBES = [
    phases("arrivals", 2, *[ARRIVE] * 5, "arrive.shared.b64 _, [bar], 1", f"{ARRIVE}, 2"),
    phases("bytes", 1, EXPECT(48), COMPLETE(32), COMPLETE(16), EXPECT(16), COMPLETE(16)),
    phases("bytes first", 1, COMPLETE(32), EXPECT(48), COMPLETE(16), COMPLETE(16), EXPECT(16)),
    phases("too many bytes", 1, EXPECT(16), COMPLETE(32)),
    phases("drop", 2, "arrive_drop.shared.b64 _, [bar]", ARRIVE, ARRIVE, ARRIVE),
    Probe(
        "cluster registers and addresses",
        OWN_OUTPUT(32 * 24)
        + """mov.u32 %r1, %cluster_nctarank; mov.u32 %r2, %clusterid.x;
        mov.u32 %r3, %cluster_ctaid.x; and.b32 %r5, t, 3;
        mapa.shared::cluster.u32 %r4, smem, %r5;"""
        + save("%r0", "%r1", "%r2", "%r3", "%r4", "smem"),
        4 * 32 * 24,
        cluster=4,
    ),
    Probe(
        "distributed shared memory",
        OWN_OUTPUT(32 * 8)
        + f"""setp.eq.u32 %p0, t, 0; @%p0 mbarrier.init.shared.b64 [bar], 32;
        fence.mbarrier_init.release.cluster; {CLUSTER_SYNC}
        xor.b32 %r1, %r0, 1; mad.lo.u32 %r2, t, 4, smem; mad.lo.u32 %r3, %r0, 100, t;
        mapa.shared::cluster.u32 %r4, %r2, %r1; mapa.shared::cluster.u32 %r5, bar, %r1;
        st.shared::cluster.b32 [%r4], %r3;
        mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r5];
        {wait().replace("parity.", "parity.acquire.cluster.")}
        ld.shared.b32 %r6, [%r2]; ld.shared::cluster.b32 %r7, [%r4]; {CLUSTER_SYNC}"""
        + save("%r6", "%r7"),
        2 * 32 * 8,
        cluster=2,
    ),
    Probe(
        "divergent loop, then elect",
        """mov.u32 %r0, 0; mov.u32 %r1, t;
        LOOP: mad.lo.u32 %r0, %r0, 3, %r1; shr.u32 %r1, %r1, 1; setp.ne.u32 %p0, %r1, 0;
        @%p0 bra LOOP;
        shfl.sync.bfly.b32 %r2, %r0, 17, 31, -1; elect.sync %r3|%p1, -1; selp.b32 %r4, 1, 0, %p1;"""
        + save("%r0", "%r2", "%r3", "%r4"),
        32 * 16,
    ),
    Probe(
        "indexed branch",
        """rem.u32 %r0, t, 3; mov.u32 %r1, t; TABLE: .branchtargets TWO, ONE, NONE;
        brx.idx %r0, TABLE;
        TWO: add.u32 %r1, %r1, 100; ONE: mul.lo.u32 %r1, %r1, 3;
        NONE: shfl.sync.bfly.b32 %r2, %r1, 1, 31, -1;"""
        + save("%r1", "%r2"),
        32 * 8,
    ),
    Probe(
        "barrier reductions",
        """rem.u32 %r0, t, 3; setp.eq.u32 %p0, %r0, 0; bar.red.popc.u32 %r1, 1, %p0;
        bar.red.and.pred %p1, 2, 96, %p0; bar.red.or.pred %p2, 2, 96, !%p0;
        selp.b32 %r2, 1, 0, %p1; selp.b32 %r3, 1, 0, %p2;"""
        + save("%r1", "%r2", "%r3"),
        96 * 12,
        threads=96,
    ),
    Probe(
        "atomics",
        fill_shared(256, 64)
        + """mul.lo.u32 %r1, t, 0x9E3779B1; atom.shared.add.u32 %r0, [smem], %r1;
        atom.shared.min.s32 %r0, [smem+4], %r1; red.shared.max.u32 [smem+8], %r1;
        atom.shared.xor.b32 %r0, [smem+12], %r1; atom.shared.inc.u32 %r0, [smem+16], 9;
        atom.shared.dec.u32 %r0, [smem+20], 9; atom.shared.cas.b32 %r0, [smem+24], 0xD000C, 5;
        cvt.rn.f32.u32 %r2, t; red.global.add.f32 [out+256], %r2;"""
        + dump_shared(256, 64),
        260,
        threads=64,
    ),
]
