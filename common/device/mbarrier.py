"""mbarriers. A phase ends when its arrivals, and the bytes that it expects, have all come."""

from __future__ import annotations

from common.device import dsl, thread

BYTES = 8


def init(barrier: dsl.Int32, arrivals: int) -> None:
    dsl.ptx(f"mbarrier.init.shared::cta.b64 [$barrier], {arrivals};", barrier=barrier)


def fence_inits() -> None:
    """Publish this thread's inits. Follow it with a CTA or cluster barrier."""
    dsl.ptx("fence.mbarrier_init.release.cluster;")


def arrive(barrier: dsl.Int32, when: dsl.Boolean = True) -> None:
    """`when` is a predicate, because a branch between wgmmas in flight can serialise them."""
    dsl.ptx("@$when mbarrier.arrive.shared::cta.b64 _, [$barrier];", barrier=barrier, when=when)


def arrive_in_cluster(barrier: dsl.Int32, when: dsl.Boolean = True) -> None:
    """Arrive on a barrier that may be another CTA's: see `memory.in_cta`."""
    dsl.ptx("@$when mbarrier.arrive.shared::cluster.b64 _, [$barrier];", barrier=barrier, when=when)


def arrive_expecting(barrier: dsl.Int32, byte_count: int) -> None:
    """Arrive, and hold the phase open until TMA has delivered `byte_count` more bytes."""
    dsl.ptx(
        f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$barrier], {byte_count};", barrier=barrier
    )


def wait(barrier: dsl.Int32, parity: dsl.Int32) -> None:
    """Wait until the phase of this parity has ended. On a new barrier, parity 1 passes at once."""
    dsl.ptx(
        """{
        .reg .pred ended;
        RETRY:
        mbarrier.try_wait.parity.shared::cta.b64 ended, [$barrier], $parity;
        @!ended bra RETRY;
        }""",
        barrier=barrier,
        parity=parity,
    )


def arrive_for_warp(barrier: dsl.Int32, when: dsl.Boolean = True) -> None:
    """Arrive once, after every lane of the warp has come this far."""
    thread.sync_warp()
    arrive(barrier, when=(thread.lane() == 0) & when)
