# %% [markdown]
# # 07 · Skip the dead tail
#
# The main loop knows only whole groups of K=768, and 8192 is ten of those and 512 more. So it runs
# an eleventh. The answer is right because TMA fills whatever lies past the end of a matrix with
# zeros, but the tensor cores take as long over zeros as over anything else.
#
# *This notebook and the next are about a K that 96 does not divide. A B200's K=64 MMAs divide 8192,
# so these two steps have no B200 build and are emulated there. Its step09 does skip the dead tail.*

# %%
import ladder
from common.display import stretches
from common.display.style import BLUE, GREEN, GREY, RED
from ladder import evidence, show

before, step = ladder.load("step06"), ladder.load("step07")


def last_group(size, label, colour):
    """Red for what step07 leaves out."""
    parts = stretches.tiled(768, size, label, colour, start=7680)
    return [
        part._replace(colour=RED, label="skipped") if part.start >= 8256 else part for part in parts
    ]


rows = {
    "codes": last_group(256, "stage {}", BLUE),
    "MMAs": last_group(96, "MMA {}", GREY),
    "scales": last_group(192, "stage {}", GREEN),
}
ticks = range(7680, 8449, 96)
stretches.draw("The eleventh group of K=8192", rows, "K", ticks, line=(8192, "the end of A and B"))

# %% [markdown]
# MMAs 6 and 7 multiply nothing but zeros. To drop them sounds like one `if` in the MMA warp. It is
# not, because three warps walk K, each for itself, and they agree only by counting. Let the MMA
# warp skip the last stage of scales while the loader still loads it, and the *next* tile begins
# with that stale stage. Let a loader skip a stage that the MMA warp waits for, and the kernel
# hangs.
#
# Notice stage 2 of the codes. It lies wholly past the end, and it must be loaded all the same,
# since MMA 5 straddles into it.
#
# ## One plan, three readers
#
# So the decision is made in one place. Both loaders have always asked the `k_extent` role how far
# to go. It used to round K up to a group, and now it rounds up to an MMA.

# %%
step.diff("k_extent")

# %% [markdown]
# The loop over whole groups is left alone, with no test added to it. The tail is unrolled code of
# its own in which every MMA is optional. K is known only at run time, so each MMA has a mask of the
# tails that it belongs to, and costs one test of a bit.

# %%
step.source("multiply")

# %%
step.verify()

# %% [markdown]
# ## 8256, not 8448

# %%
evidence.emulated_counts(
    [before, step], (256, 256, 8192), "mma_k", "mma_instructions", "tmem_copies", "tma_loads"
)

# %% [markdown]
# Two MMAs in 88 are 2.3% of the tensor cores' time, and the article measures 0.7%. At smaller K the
# share is far larger: K=1024 falls from 16 MMAs to 11.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: find the deadlock
#
# This loader of codes looks more sensible than ours: it stops where the matrix stops. It works at
# K=768, and at K=512 it would hang a GPU. Run it and read the emulator's report, which lists what
# every warp is waiting for. Most of them are only waiting for each other. Find the one that waits
# for something that nobody will send, and mend the loader.

# %%
from common.device import dsl, mbarrier, memory, tma
from ladder.step07.exercise import check


@dsl.jit
def load_operands(cta, tile, cursor):
    geometry, ring = cta.roles.geometry, cta.rings.operands
    a_row, b_row = 256 * tile.row + 128 * cta.rank, 256 * tile.column + 128 * cta.rank
    for k in range(0, cta.args.k, 256):
        ring.wait_free(cursor)
        if cta.rank == 0:
            mbarrier.arrive_expecting(ring.ready(cursor), 2 * geometry.operand_bytes)
        ready = memory.in_cta(ring.ready(cursor), 0)
        tma.load(cta.shared.a[cursor.slot], cta.args.a, (k // 2, a_row), ready, pair=True)
        tma.load(cta.shared.b[cursor.slot], cta.args.b, (k // 2, b_row), ready, pair=True)
        cursor = ring.next(cursor)
    return cursor


check(load_operands)

# %% [markdown]
# The mended loader is [solutions/07.py](solutions/07.py).
