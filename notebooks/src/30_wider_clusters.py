# %% [markdown]
# # 30 · Wider clusters
#
# [Step 09](09_l2_ownership.ipynb) is where
# [the article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4) ends, ahead of the
# cuBLAS of its day. cuBLAS has moved since. In a later measurement on a B300 it has drawn level,
# and an open kernel, [GEMM³](https://github.com/vincentzed/gemm3), is ahead of both:

# %%
import ladder
from common.bench import published
from common.display import diagrams
from common.display.source import source_of
from common.display.style import UNITS
from common.display.tables import Table
from ladder import show
from ladder.step30 import cluster, placement
from ladder.step30.patches import Patches

step = ladder.load("step30")
b300 = published.load("b300")
Table(
    ["µs", *(f"{side}³" for side in b300["sides"])],
    [[name, *(f"{t:,.1f}" for t in times)] for name, times in b300["microseconds"].items()],
    "Published by GEMM³'s author, for one B300 with cuBLAS 13.8 and a cold L2.",
)

# %% [markdown]
# GEMM³ has our tile, our seven warps and our rings, and four more ideas. Steps 30 to 33 add them
# one at a time, in kernels that we wrote from its description. Its author publishes a time for the
# whole kernel and none for a single idea, so **nobody knows what each step is worth**, and ours
# have never run on a Blackwell. But we can count what each one changes.
#
# ## Neighbours read the same bytes
#
# A tile of C needs 256 rows of A and 256 rows of B, which we call two *panels*. Step 09 made sure
# that most panels are found in the L2. But each pair of SMs still fetches its own copy from there,
# and that traffic is large: at 8192³ it is 2.4 GB, for operands of 75 MB.
#
# Tiles in one row of C want the same panel of A, at the same moment. Tiles in one column want the
# same panel of B. TMA can *multicast*: read a box from the L2 once, and write it into the shared
# memory of several CTAs. We have done that with B's scales since step 00. It only works inside a
# *cluster*, a group of CTAs that start together on neighbouring SMs, and so far a cluster has been
# one pair. So make it eight pairs, with a *cluster shape* of 4×2 tiles, which we call a *patch*.

# %%
groups = [[0, 1], [2, -1], [2, -1], [2, -1]]
ranks = [[f"CTAs {8 * x + 2 * y} and {8 * x + 2 * y + 1}" for x in range(2)] for y in range(4)]
key = {
    "one pair": UNITS["tensor cores"],
    "shares its panel of A": UNITS["loads"],
    "shares its panel of B": UNITS["memory"],
}
diagrams.grid(
    "A cluster of 16 CTAs on a patch of 4×2 tiles",
    groups,
    ranks,
    across="",
    rows=[f"panel {y} of A" for y in range(4)],
    columns=[f"panel {x} of B" for x in range(2)],
    height=2.6,
    key=key,
)

# %% [markdown]
# **Predict.** A lone pair reads two panels for its tile. How many does this cluster read for each
# of its tiles? Would a patch of 8×1 do as well?
#
# ## The change
#
# Each CTA now loads only a *slice* of each stage: half of its rows of A, since two pairs share
# them, and a quarter of its rows of B. It sends the slice to every CTA that needs it, which it
# names in a mask with one bit for each rank in the cluster. The other slices come from its
# neighbours. As many bytes land in each CTA as before, so the `ready` barriers expect what they
# always did, and the main loop and the drain do not change at all.

# %%
step.diff("load_operands")

# %% [markdown]
# The `free` barriers do change. A loader now writes into other pairs' slots, so it must wait until
# *all* of them have used the slot: the five pairs of its row and its column, its own included. In
# turn, each pair tells those five. The masks all follow from the CTA's rank:

# %%
source_of(cluster.ClusterCta)

# %%
step.verify()

# %% [markdown]
# ## Count the bytes
#
# The size of a patch is an argument of the kernel, so every row of this table is the same build.


# %%
def bytes_a_tile(rows, columns):
    shaped = step.but(schedule=Patches(rows, columns))
    counters = shaped.count(256 * rows, 256 * columns, 768, placement="preferred")
    return counters["tma_load_bytes"] // (rows * columns)


reads = {patch: bytes_a_tile(*patch) for patch in [(1, 1), (2, 1), (2, 2), (4, 1), (4, 2)]}
Table(
    ["patch", "CTAs", "bytes from the L2 for a tile", "of a lone pair's"],
    [[f"{y}×{x}", 2 * y * x, size, f"{size / reads[1, 1]:.1%}"] for (y, x), size in reads.items()],
    "Counted in the emulator, at K=768.",
)

# %% [markdown]
# Six panels serve eight tiles, where lone pairs read sixteen. A patch of 8×1 would read nine. As
# with tiles themselves, the squarer shape wins.
#
# ## The price, and the fallback
#
# A GPU's SMs come in groups called *GPCs*, and a cluster must fit inside one. A GPC of 18 or 20 SMs
# holds one cluster of 16, and the rest of it would stand idle. Blackwell has a way out. A launch
# may name a *preferred* size beside the ordinary one. Wherever 16 free SMs lie together, 16
# consecutive CTAs become one cluster, and elsewhere they run as eight separate pairs.

# %%
Table(
    ["CTAs in a cluster", "GB300, no fallback", "GB300, with it", "H100, which has none"],
    [
        [ctas, placement.idle_without_fallback(ctas), placement.idle_with_fallback(ctas), idle]
        for ctas, idle in placement.H100_IDLE.items()
    ],
    f"Idle SMs. The GB300's are counted for GPCs of {placement.GB300_GPCS} SMs, which is our "
    "assumption. The H100's are measured: they are what its driver reports.",
)

# %% [markdown]
# Eight SMs stay idle even so, since 152 is nine preferred clusters of 16, or *teams*, and half of
# one more. At 8192³ the 1,024 tiles then take 15 waves on 72 pairs, where step 09 took 14 on 76.
# The saving in loads has to pay for that first.
#
# The kernel cannot know in advance which it will get. So a CTA takes its tiles from its index in
# the grid, which is the same either way, and asks for the size of its cluster only to decide whom
# it shares with. A pair that has fallen back is simply a patch of 1×1. That is how each tile is
# computed exactly once under any mix. The emulator deals a different mix for each `seed`, and here
# it runs two teams in all three ways:

# %%
two_teams = step.but(schedule=Patches(2, 2))
runs = {
    name: two_teams.count(512, 1024, 96, placement=name)
    for name in ("preferred", "mixed", "fallback")
}
Table(
    ["placement", "MMAs", "bytes from the L2"],
    [[name, run["mma_instructions"], run["tma_load_bytes"]] for name, run in runs.items()],
    "Counted in the emulator, for eight tiles of one MMA each. Every result is bit-equal.",
)

# %% [markdown]
# One thing is given up. In step 09 a cluster claimed a route on its own side of the L2, and the
# pairs of a team that has fallen apart cannot claim one together. This step just goes down each
# column of patches in turn, and [the next](31_keep_a_in_the_l2.ipynb) finds a better order.

# %%
show.bounds(step.parent, step)

# %% [markdown]
# The L2 has been the longest bar since step 02, and now it is one of the shorter ones. But every
# bar that belongs to an SM has grown by the fifteenth wave, and the bytes in flight, which were
# close behind, now bind.

# %%
show.throughput(step)

# %% [markdown]
# Our model expects no gain. It sees the L2's traffic fall, but the rings cover only so much of a
# load's round trip, and eight SMs are idle. It therefore cannot explain GEMM³'s published lead,
# and may be missing something. Power is one candidate, since fewer reads should draw less of it.
#
# ## Exercise: who must be told?
#
# Take a patch of 2×2. Its ranks go down and then across, so the pair at `(row, column)` has ranks
# `4 * column + 2 * row` and the one after. When a pair's MMAs have used a slot, it tells a mask of
# CTAs, and each `free` barrier waits to hear from three pairs. The mask below is step 09's: the
# pair tells only itself. Run it, read what everyone is waiting for, and mend it.
#
# `row` and `column` are values on the GPU, so use arithmetic and shifts, and no `if`.

# %%
from ladder.step30.exercise import check


def told(row, column):
    return 0b11 << 4 * column + 2 * row


check(told)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Whoever writes into this pair's slots must hear that they are free. Which pairs send it slices of
# A, and which send it slices of B? Telling all four is wrong too. Try it, and see why.
#
# <details><summary>Hint 2</summary>
#
# The top row is the mask `0b00110011`, and the left column is `0b00001111`.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/30.py](solutions/30.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [09 L2 ownership](09_l2_ownership.ipynb) · [The map](README.md) ·
# [31 Keep A in the L2](31_keep_a_in_the_l2.ipynb) →
