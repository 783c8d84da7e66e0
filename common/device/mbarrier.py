"""mbarriers. A phase ends when its arrivals, and the bytes that it expects, have all come."""

from __future__ import annotations

from typing import Annotated

from common.device import checks, dsl, thread

BYTES = 8


def init(barrier: dsl.Int32, arrivals: Annotated[int, range(1, 2**20)]) -> None:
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


def arrive_expecting(barrier: dsl.Int32, byte_count: Annotated[int, range(2**20)]) -> None:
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


def wait_asleep(barrier: dsl.Int32, parity: dsl.Int32, scope: str = "cta") -> None:
    """Wait until the phase of this parity has ended, asleep for up to 10 ms at a time.

    With the `scope` "cluster" it then also sees what another CTA stored before it arrived.
    """
    order = "" if scope == "cta" else f".acquire.{scope}"
    dsl.ptx(
        f"""{{
        .reg .pred ended;
        RETRY:
        mbarrier.try_wait.parity{order}.shared::cta.b64 ended, [$barrier], $parity, 10000000;
        @!ended bra RETRY;
        }}""",
        barrier=barrier,
        parity=parity,
    )


def signal_peer(barrier: dsl.Int32) -> None:
    """Every thread arrives on another CTA's barrier. It publishes no stores, so needs no fence."""
    dsl.ptx("mbarrier.arrive.release.cta.shared::cluster.b64 _, [$barrier];", barrier=barrier)


def publish_word(word: dsl.Int32, places: list[tuple[dsl.Int32, dsl.Int32]]) -> None:
    """Store `word` in several CTAs, then arrive in each. A place is an address and its barrier."""
    for address, _ in places:
        dsl.ptx("st.shared::cluster.b32 [$at], $word;", at=address, word=word)
    dsl.ptx("fence.acq_rel.cluster;")  # One fence for all, where each releasing arrive costs one.
    for _, barrier in places:
        dsl.ptx(
            "mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [$barrier];", barrier=barrier
        )


def init_counted(barrier: dsl.Int32, arrivals: dsl.Int32) -> None:
    """Make a barrier whose number of arrivals is known only at run time."""
    dsl.ptx(
        "mbarrier.init.shared::cta.b64 [$barrier], $arrivals;", barrier=barrier, arrivals=arrivals
    )


checks.check_calls(globals())
