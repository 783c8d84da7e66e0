# %% [markdown]
# # 12 · A store pipeline
#
# When a tile's last MMA is done, its sums must be scaled, rounded to FP16 and written to C. That
# part of a kernel is the *epilogue*. On this GPU the sums live in the MMA warps' registers, so
# while those warps write a tile out, nobody multiplies. Every cycle of the epilogue is a cycle of
# idle tensor cores. This step, which is version 3 in [Colfax's
# article](https://research.colfax-intl.com/optimizing-an-nvfp4-blockscaled-gemm-on-rtx-pro-6000-blackwell-gpu-sm120/),
# shortens it by moving two waits.
#
# ## How a tile leaves
#
# A lane holds scattered pairs of C, which would make poor stores. So the warps assemble the tile in
# shared memory, as four *boxes* of 64 × 64 (epilogue subtiles), and TMA writes each box to C in
# whole lines. There are three buffers, used in turn. For each box:
#
# 1. All eight warps write their part of it into the next buffer.
# 2. They meet at a barrier, so that the box is known to be complete.
# 3. One lane of warp 0 hands the buffer to TMA, which reads it in the background.
#
# A buffer must not be rewritten while TMA is still reading it. `wait_stores_read(pending=n)` waits
# until all but the newest `n` stores have read their source. With three buffers, `pending=2` frees
# exactly the one whose turn comes next, and `pending=0` frees them all.
#
# So far we have been more careful than we need be. After sending a box we at once wait for the
# *next* buffer, even if there is no next box. And at the end of each tile we wait for all three.
#
# ## Wait at the last moment
#
# A wait costs only the part of the copy that has not finished yet, so the later it comes, the
# cheaper it is. Move each one to just before the write that needs it. After a tile's last box, that
# write is a whole main loop away, and the wait has become free. The only wait for *all* stores that
# must stay is the one before the CTA exits and its shared memory vanishes.

# %%
import ladder
from common.display import diagrams
from common.display.tables import Table
from ladder import show
from ladder.step12 import waits

before, step = ladder.load("step11"), ladder.load("step12")
step.diff()

# %% [markdown]
# In the emulator, `verify` insists on every ordering that the PTX manual asks for, including those
# that real kernels are known to get away without. That is *strict mode*.

# %%
step.verify()

# %% [markdown]
# ## See it happen
#
# **Predict.** Below, one SM computes three short tiles, before and after the change. The gaps in
# the tensor cores' row are the epilogues. Will they vanish, shrink, or stay as they were?

# %%
TILES = 3
runs = {s.name: s.count(128, 128 * TILES, 512, sm_count=1, trace=True) for s in (before, step)}
diagrams.timelines(
    "Three short tiles on one SM",
    {name: run.trace for name, run in runs.items()},
    {"TMA": "TMA, in and out", "warp 0": "MMA warp 0", "tensor cores": "tensor cores"},
)

# %% [markdown]
# They shrink. The warps still have to convert and write their sums, and the fourth box still has to
# wait for the first one's buffer. What has gone is the end of each gap, where the warps had nothing
# left to write and were waiting for buffers that they did not yet need. The last stores now run
# alongside the next tile's MMAs.


# %%
def idle_between_tiles(run):
    gaps = waits.gaps_between_tiles(run.trace, TILES)
    return round(sum(gaps) / len(gaps))


Table(
    ["", *runs],
    [
        [
            "waits for all stores",
            *(waits.times_passed(runs[s.name], s.ptx, waits.DRAIN) for s in (before, step)),
        ],
        ["idle cycles between two tiles", *map(idle_between_tiles, runs.values())],
    ],
    "Counted in the emulator, whose cycles are rough and good only for comparing.",
)

# %% [markdown]
# ## Does it show?
#
# **Predict.** Our tiles had K = 512, which is four stages. At K = 8192 a tile is 64 stages of about
# 1,000 cycles each. What share of its time do the cycles in the table save?
#
# <details><summary>Answer</summary>
#
# About 700 in 64,000, or 1%. The epilogue happens once a tile and the main loop once a stage, so
# the longer K is, the less any epilogue matters.
#
# </details>

# %%
show.bounds(before, step)

# %% [markdown]
# Even at 2k, where the epilogue counts for most, the bounds stand still. The model counts an
# epilogue's instructions and bytes, and this step changes neither. It only moves waits, which the
# model cannot see.

# %%
show.throughput(step)

# %% [markdown]
# Colfax could not tell the gain from noise. The change should matter more where K is short, and it
# prepares the next step.
#
# ## What the early wait was hiding
#
# The old code emptied all three buffers after every tile, so a tile could begin with whichever it
# liked. Now the turns must carry on from one tile into the next. Four boxes do not divide by three,
# so the second tile starts in buffer 1, and `drain` returns the next buffer's number for that
# reason.
#
# Test that claim with a drain that starts every tile in buffer 0. On a GPU it would pass almost any
# test, since a main loop lies between the two uses of the buffer. The emulator asks whether
# anything *guarantees* that order. This cell needs the compiler.

# %%
from common.device import dsl
from ladder.step10.epilogue import drain


def forgetful(cta, warp, tile, sums, scale, buffer):
    return drain(cta, warp, tile, sums, scale, dsl.Int32(0))


try:
    step.but(drain=forgetful).count(128, 256, 128, sm_count=1, races=True)
except ladder.KernelFault as fault:
    print(fault)

# %% [markdown]
# ## Exercise: one barrier a box
#
# The warps now meet twice for each box: once to learn that its buffer is free, and once to say that
# it is full. With more than one buffer, a single meeting can carry both messages. Work out which
# buffer it can vouch for, and how many stores warp 0 may then leave pending.
#
# The starter is this step's store, written out. `send_when_ready` is a barrier followed by warp 0's
# store. `wait_for_stores` is warp 0's `tma.wait_stores_read(pending)` followed by a barrier.

# %%
from common.device import dsl, tma
from ladder.step10.store import send_when_ready, wait_for_stores
from ladder.step12.exercise import check
from ladder.step12.store import PipelinedStore


class OneBarrier(PipelinedStore):
    def before_writing(self, cta, warp):
        wait_for_stores(cta, warp, pending=cta.roles.geometry.store_stages - 1)

    @dsl.jit  # This lets the method branch on `warp`, which is known only at run time.
    def after_writing(self, cta, warp, box):
        send_when_ready(cta, warp, box)


check(OneBarrier())

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Keep the barrier inside `send_when_ready`, and let `before_writing` do nothing. Whatever warp 0
# has waited for before that barrier, every warp knows after it.
#
# <details><summary>Hint 2</summary>
#
# So warp 0 must wait for the *next* box's buffer just before this box's barrier. This box has not
# been sent yet at that point. Of the two other buffers, how many may still be in flight?
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/12.py](solutions/12.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [11 Tile swizzle](11_tile_swizzle.ipynb) · [The map](README.md) · [13 A store
# warp](13_a_store_warp.ipynb) →
