from common.device import dsl, thread
from ladder.thin.kernel import real_tokens, store_row
from ladder.thin.split import add_up


@dsl.jit
def store(cta, tile, scale):
    split, warp = thread.cluster_size(), thread.index() // 32
    thread.sync_cluster()
    owners = cta.roles.geometry.warps * split
    for token in range(warp * split + cta.rank, real_tokens(cta, tile), owners):
        store_row(cta, tile, token, add_up(cta, token, split), scale)
    # A CTA's shared memory goes when it exits, so it must outlive its peers' reads.
    thread.meet_cluster()


solution = store
