"""Where a thread is in the launch, and the barriers between threads."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

from common.device import checks, dsl

WARP = 32
WARPGROUP = 4 * WARP

Registers: TypeAlias = Annotated[int, range(24, 257, 8)]


def index() -> dsl.Int32:
    """threadIdx.x."""
    return dsl.cute.arch.thread_idx()[0]


def lane() -> dsl.Int32:
    """%laneid."""
    return dsl.cute.arch.lane_idx()


def uniform(value: dsl.Int32) -> dsl.Int32:
    """Lane 0's `value`. The shuffle tells ptxas that it fits in a uniform register."""
    return dsl.cute.arch.make_warp_uniform(value)


def smallest_in_warp(value: dsl.Int32) -> dsl.Int32:
    """Every lane must take part. The result arrives in a uniform register."""
    return dsl.ptx("redux.sync.min.s32 $out, $value, 0xffffffff;", out=dsl.Int32, value=value)


def sm_index() -> dsl.Int32:
    """%smid: where the hardware has put this CTA."""
    return dsl.ptx("mov.u32 $out, %smid;", out=dsl.Int32)


def elect() -> dsl.Boolean:
    """True in one lane of a converged warp, and always in the same one."""
    return dsl.ptx("elect.sync _|$out, 0xffffffff;", out=dsl.Boolean)


def cta_index() -> dsl.Int32:
    return dsl.cute.arch.block_idx()[0]


def cluster_index() -> dsl.Int32:
    """In a launch without clusters, each CTA is a cluster of one."""
    return dsl.cute.arch.cluster_idx()[0]


def cluster_count() -> dsl.Int32:
    return dsl.cute.arch.cluster_dim()[0]


def cluster_rank() -> dsl.Int32:
    return dsl.cute.arch.block_idx_in_cluster()


def cluster_size() -> dsl.Int32:
    return dsl.ptx("mov.u32 $out, %cluster_nctarank;", out=dsl.Int32, pure=True)


def meet_cluster() -> None:
    """Wait for the whole cluster. This thread publishes no stores, which spares it a fence."""
    dsl.ptx("barrier.cluster.arrive.relaxed;")
    dsl.ptx("barrier.cluster.wait;")


def sync_warp() -> None:
    dsl.ptx("bar.warp.sync 0xffffffff;")


def sync_cta() -> None:
    dsl.ptx("barrier.sync 0;")


def sync_cluster() -> None:
    dsl.ptx("barrier.cluster.arrive;")
    dsl.ptx("barrier.cluster.wait;")


def release_registers(keep: Registers) -> None:
    """Shrink a whole warpgroup to `keep` registers a thread."""
    dsl.ptx(f"setmaxnreg.dec.sync.aligned.u32 {keep};")


def claim_registers(total: Registers) -> None:
    """Grow a whole warpgroup to `total` registers a thread, once others have released them."""
    dsl.ptx(f"setmaxnreg.inc.sync.aligned.u32 {total};")


def allow_dependent_launch() -> None:
    """Let the next kernel start its prologue while this one finishes."""
    dsl.ptx("griddepcontrol.launch_dependents;")


def wait_for_previous_launch() -> None:
    """Wait until the kernel before this one has finished and its writes are visible."""
    dsl.ptx("griddepcontrol.wait;")


def from_lane(value: Any, lane: dsl.Int32) -> Any:
    """Another lane's `value`. The lane's number is taken modulo 32."""
    return dsl.ptx(
        "shfl.sync.idx.b32 $out, $value, $lane, 31, 0xffffffff;",
        out=type(value),
        value=value,
        lane=lane,
    )


checks.check_calls(globals())
