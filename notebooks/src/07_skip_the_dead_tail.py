# %% [markdown]
# # 07 · Skip the dead tail
#
# Since [step 02](02_wider_stages.ipynb), the main loop knows only whole *groups* of K=768, which
# are eight MMAs each. But 8192 is ten groups and 512 more, so the kernel runs an eleventh. The
# answer is right, because TMA fills whatever lies past the end of a matrix with zeros. The tensor
# cores just take as long over zeros as over anything else. The seventh optimisation of [the
# article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4)
# stops as soon as K is covered.
#
# *This notebook and the next are about a K that 96 does not divide. A B200's K=64 MMAs divide 8192,
# so these two steps have no B200 build and are emulated there. Its step09 does skip the dead tail.*
#
# **Predict.** The last group has eight MMAs, three stages of codes and four stages of scales. With
# only 512 values left, how many of each can be skipped?

# %%
import ladder
from common.display import stretches
from common.display.source import source_of
from common.display.style import UNITS
from ladder import evidence, show
from ladder.step07.main_loop import issue_tail

before, step = ladder.load("step06"), ladder.load("step07")


def last_group(size, label, unit):
    parts = stretches.tiled(768, size, label, UNITS[unit], start=7680)
    skipped = {"colour": UNITS["look here"], "label": "skipped"}
    return [part._replace(**skipped) if part.start >= 8256 else part for part in parts]


rows = {
    "codes": last_group(256, "stage {}", "loads"),
    "MMAs": last_group(96, "MMA {}", "tensor cores"),
    "scales": last_group(192, "stage {}", "scales"),
}
ticks = range(7680, 8449, 96)
stretches.draw("The eleventh group of K=8192", rows, "K", ticks, line=(8192, "the end of A and B"))

# %% [markdown]
# Two MMAs and one stage of scales can go, but none of the codes. Stage 2 lies wholly past the end,
# and it must be loaded all the same, since MMA 5 straddles into it.
#
# ## Three warps must agree
#
# To drop two MMAs sounds like one `if` in the MMA warp. It is not, because three warps walk along
# K, each for itself. Nothing in a ring says which stretch of K a slot holds. The warps agree only
# by counting, and there are two ways to lose count.
#
# - A loader loads a stage that the MMA warp skips. The stage stays in the ring, and the *next* tile
#   begins with it. The result is wrong, and nothing complains.
# - A loader skips a stage that the MMA warp waits for. The MMA warp takes the next tile's first
#   stage in its place, and after the last tile it waits for ever.
#
# So the decision is made in one place. All three warps have always asked the `k_extent` role how
# far to go. It used to round K up to a whole group, and now it rounds up to a whole MMA.

# %%
step.diff("k_extent")

# %% [markdown]
# ## One branch, and straight code
#
# The loop over whole groups is where the time goes, so it is left alone, with no test added to it.
# After it comes the *tail*, which has from one to seven MMAs, or none.
#
# K is known only when the kernel runs, while the waits and releases of step 02 are worked out when
# it is compiled. We reconcile the two by compiling every possible tail, and choosing among them
# once a tile. In the code below, `range_constexpr` is unrolled by the compiler, and the `if` is the
# only test that reaches the GPU. Each tail is made by the same `issue_group` as a whole group, from
# a shorter list of MMAs.

# %%
source_of(step.roles.multiply, issue_tail)

# %%
step.verify()

# %% [markdown]
# ## 8256, not 8448
#
# `mma_k` is the length of K that the tensor cores go through for one tile.

# %%
evidence.emulated_counts(
    [before, step], (256, 256, 8192), "mma_k", "mma_instructions", "tmem_copies", "tma_loads"
)

# %% [markdown]
# Two MMAs in 88 are 2.3% of the tensor cores' work. At smaller K the share is far larger: K=1024
# falls from 16 MMAs to 11.

# %%
show.bounds(before, step)

# %% [markdown]
# The bounds of the tensor cores and of the bytes in flight fall by about that 2%. That of the L2,
# which is the longest, hardly moves, since every stage of codes is still loaded. That fits the
# article's gain of only 0.7%, though a difference so small is well within the model's error.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: find the deadlock
#
# This loader of codes looks more sensible than ours, since it stops where the matrix stops. It
# works at K=768, and at K=512 it would hang a GPU. Run it and read the emulator's report, which
# lists what every warp is waiting for. Most of them are only waiting for each other. Find the one
# that waits for something that nobody will send, and mend the loader so that it is right for every
# K.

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
# <details><summary>Hint 1</summary>
#
# The drain waits for warp 4, and warp 4 waits for a stage of codes. K=512 is just like the tail in
# the picture. How many stages does this loader bring, and how many do six MMAs touch?
#
# <details><summary>Hint 2</summary>
#
# Loading one stage more would mend K=512 and break K=768. Do not work the length out again here.
# Ask the role that the other two warps ask, `cta.roles.k_extent(geometry, cta.args.k)`.
#
# <details><summary>Hint 3</summary>
#
# The mended loader is [solutions/07.py](solutions/07.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [06 An exact block size](06_exact_block_size.ipynb) · [The map](README.md) · [08 Fold the
# tail](08_fold_the_tail.ipynb) →
