from common.device import dsl, named_barrier, thread
from ladder.step25.epilogue import store_transposed
from ladder.step26.reduction import add, read_partial_sums, write_partial_sums


@dsl.jit
def store(cta, warp, tile, slabs, scale):
    split = thread.cluster_size()
    owns = dsl.Uint32(warp) % dsl.Uint32(split) == cta.rank
    if split > 1:
        named_barrier.sync(1, 8)
        if not owns:
            write_partial_sums(cta, slabs)
        thread.sync_cluster()
        if owns:
            # Each owner now adds in another order, but in the same one in every run.
            for rank in range(split):
                if rank != cta.rank:
                    slabs = add(slabs, read_partial_sums(cta, rank))
    if owns:
        store_transposed(cta, warp, tile, slabs, scale)
    if split > 1:
        thread.meet_cluster()


solution = store
