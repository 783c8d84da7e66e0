# %% [markdown]
# # 08 · Fold the tail
#
# [Step 07](07_skip_the_dead_tail.ipynb) still pads K=8192 to 8256, because its last MMA is 96 long
# and only 32 of that is real. But a GB300 can also issue the older MMA with K=64, and the two sizes
# can be mixed in one accumulator. The tail of 512 is exactly 4 × 96 + 2 × 64. [The
# article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4)
# calls this *folding* the tail.
#
# *A B200 has only one size of MMA, so there this step runs in the emulator.*
#
# **Predict.** The table of [notebook 00](00_a_working_kernel.ipynb) gives 128 cycles for an MMA of
# either size. How many cycles of the tensor cores does the exact tail save?

# %%
import ladder
from common.display import stretches
from common.display.stretches import Stretch
from common.display.style import UNITS
from ladder import evidence, show

before, step = ladder.load("step07"), ladder.load("step08")
key = {"long MMA": UNITS["tensor cores"], "short MMA": UNITS["look here"]}


def tail(step, k):
    geometry, plan = step.roles.geometry, step.roles.k_extent
    mmas = plan.tail(geometry, plan.tail_k(geometry, plan(geometry, k)))
    return [
        Stretch(a, b, str(b - a), key["long MMA" if b - a == 96 else "short MMA"])
        for a, b, _ in mmas
    ]


rows = {
    "codes": stretches.tiled(768, 256, "stage {}", UNITS["loads"]),
    "step07": tail(before, 8192),
    "step08": tail(step, 8192),
}
axis = "K, from the start of the tail"
stretches.draw("The last 512 of K=8192", rows, axis, range(0, 769, 64), (512, "the end"), key)

# %% [markdown]
# None. There are six MMAs in both rows. What has changed is in the top row. The folded tail ends
# exactly where stage 1 does, so stage 2, which is all zeros, is no longer loaded, waited for or
# given a slot in the ring. The counters agree:

# %%
evidence.emulated_counts(
    [before, step], (256, 256, 8192), "mma_k", "mma_instructions", "tensor_core_cycles", "tma_loads"
)

# %% [markdown]
# The four loads that have gone are A's and B's, in each of the two CTAs. A tile now takes 32 turns
# of the ring where it took 33, so the next tile's first stage gets its slot sooner.
#
# ## Any K
#
# The article's text works through 8192 alone, and its code has a compiled tail for each of eight
# classes of remainder. Our plan folds where that code does. To see which tails can be folded, we
# need the rules for where an MMA may start.
#
# - A **long** MMA may begin at the start of an atom of scales or half-way through one, and it may
#   straddle two stages of codes.
# - A **short** MMA takes one whole atom of scales, and cannot straddle. Both conditions hold if it
#   starts on a multiple of 64.
#
# Two long MMAs make 192, which is a multiple of 64. So use pairs of long MMAs for as long as they
# fit. What is left is at most 192, and gets one of four endings: 64, 96, 64 + 64 or 96 + 96. We
# take the shortest that covers it.

# %%
rows = {f"K = {k}": tail(step, k) for k in range(224, 385, 32)}
stretches.draw("Six tails: the short MMAs always come last", rows, "K", range(0, 385, 32), key=key)

# %% [markdown]
# Four of these six are exact. K=224 and K=352 are still padded by 32. On paper they could be met
# too, as 64 + 64 + 96 for instance, but that puts a long MMA after a short one. We know of no
# kernel that has done so on a GPU, and it would not save an MMA, so we leave it.
#
# The main loop and the loaders are step07's. They follow whatever plan they are given, so only the
# plan is new:

# %%
step.diff()

# %%
step.verify(300, 520, 768 + 512)

# %% [markdown]
# One thing here rests on practice and not on the manual. The PTX ISA promises that a thread's MMAs
# accumulate in order only when they have the same shape. We rely on that order from K=96 to K=64,
# as the article's kernel does on real hardware.
#
# ## Does it show?

# %%
show.bounds(before, step)

# %% [markdown]
# This is the reverse of the last step. The tensor cores' bound stays, and that of the L2 falls,
# which agrees with the article's gain of 0.9%. But be wary. The model charges for the stage of
# zeros as for any other, and a real TMA may make its zeros without asking the L2. So we know what
# has changed, and we do not know for certain that it is the cause of the gain.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: exact is not the same as fast
#
# 512 is also 8 × 64, which is simpler and just as exact. Write that plan: round K up to 64, and
# fill the tail with short MMAs only. `even_mmas(length, mma_k, scale_k)` lays out MMAs of one size.
# Before you run it, work out what it will cost.

# %%
from common.sizes import round_up
from ladder.step02.group import even_mmas
from ladder.step07.plan import WholeMmas
from ladder.step08.exercise import check


class ShortTail(WholeMmas):
    def __call__(self, geometry, k):
        return round_up(k, 96)

    def tail(self, geometry, tail_k):
        return even_mmas(tail_k, 96, geometry.scale_k)


check(ShortTail())

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# `__call__` says how far every warp walks, and `tail` says which MMAs cover the last part of that.
# They must agree, so both need the new size.
#
# <details><summary>Hint 2</summary>
#
# Eight MMAs in place of six are 256 more cycles for every tile, which gives back all that step 07
# saved the tensor cores. The plan is [solutions/08.py](solutions/08.py).
#
# </details>
# </details>
#
# ---
#
# ← [07 Skip the dead tail](07_skip_the_dead_tail.ipynb) · [The map](README.md) · [09 L2
# ownership](09_l2_ownership.ipynb) →
