"""The CTAs of a cluster add up their partial sums through each other's shared memory.

No atomics, no workspace and no counter: the result is the same in every run, and two launches
share nothing.
"""

from __future__ import annotations

from common.device import dsl, memory, named_barrier, thread
from common.device.cta import Cta
from common.schedule import Tile
from ladder.step20.geometry import CONSUMER_WARPS, DecodingGeometry
from ladder.step20.roles import Roles, Slabs
from ladder.step25.epilogue import store_transposed
from ladder.step26.decoder import load_and_decode_few_rows

CONSUMER_THREADS = CONSUMER_WARPS * thread.WARP


@dsl.jit
def add_up_and_store(
    cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32, tile: Tile, slabs: Slabs, scale: dsl.Float32
) -> None:
    """Each warp's rows have one owner in the cluster, which adds them up and stores them."""
    split = thread.cluster_size()
    owns = dsl.Uint32(warp) % dsl.Uint32(split) == cta.rank
    if split > 1:
        named_barrier.sync(1, CONSUMER_WARPS)  # The sums go where the operands were.
        write_partial_sums(cta, slabs)
        thread.sync_cluster()
        if owns:
            slabs = read_partial_sums(cta, 0)
            for rank in range(1, split):
                slabs = add(slabs, read_partial_sums(cta, rank))
    if owns:
        store_transposed(cta, warp, tile, slabs, scale)
    if split > 1:
        thread.meet_cluster()  # No CTA may leave while another still reads it.


@dsl.jit
def produce_and_join(cta: Cta[Roles[DecodingGeometry]], warp: dsl.Int32) -> None:
    """A cluster's barrier counts every thread, so the producers must come to both."""
    load_and_decode_few_rows(cta, warp)
    if thread.cluster_size() > 1:
        thread.meet_cluster()
        thread.meet_cluster()


def places(cta: Cta[Roles[DecodingGeometry]]) -> list[list[dsl.Int32]]:
    """Where this thread keeps each four sums of each slab. Neighbours lie side by side."""
    geometry = cta.roles.geometry
    fours, stride = geometry.tile_n // 8, CONSUMER_THREADS * 16
    spans = geometry.shared.spans
    if spans["a"].start + geometry.slabs * fours * stride > spans["b_decoded"].stop:
        raise ValueError("the partial sums do not fit where the operands were. Add a stage")
    first = cta.shared.a[0] + thread.index() * 16
    return [
        [first + (slab * fours + four) * stride for four in range(fours)]
        for slab in range(geometry.slabs)
    ]


def write_partial_sums(cta: Cta[Roles[DecodingGeometry]], slabs: Slabs) -> None:
    for slab, addresses in zip(slabs, places(cta), strict=True):
        for four, address in enumerate(addresses):
            memory.store_shared_16_bytes(address, slab[4 * four : 4 * four + 4])


def read_partial_sums(cta: Cta[Roles[DecodingGeometry]], rank: dsl.Int32) -> Slabs:
    return [
        [value for at in addresses for value in memory.load_cluster_floats(memory.in_cta(at, rank))]
        for addresses in places(cta)
    ]


def add(left: Slabs, right: Slabs) -> Slabs:
    return [[x + y for x, y in zip(*slabs, strict=True)] for slabs in zip(left, right, strict=True)]
