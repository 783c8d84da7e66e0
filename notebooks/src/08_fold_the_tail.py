# %% [markdown]
# # 08 · Fold the tail
#
# step07 still pads K=8192 to 8256, because its last MMA is 96 long and only 32 of that is real. But
# a GB300 can also issue the older K=64 MMA, and 512 = 4 × 96 + 2 × 64.
#
# *Folding means mixing two sizes of MMA, and a B200 has one. There this step runs in the emulator.*

# %%
import ladder
from common.display import stretches
from common.display.stretches import Stretch
from common.display.style import GREY, ORANGE
from ladder import evidence, show

before, step = ladder.load("step07"), ladder.load("step08")


def tail(step, k):
    geometry, plan = step.roles.geometry, step.roles.k_extent
    mmas = plan.tail(geometry, plan.tail_k(geometry, plan(geometry, k)))
    return [Stretch(a, b, str(b - a), GREY if b - a == 96 else ORANGE) for a, b, _ in mmas]


rows = {
    "codes": stretches.tiled(768, 256, "stage {}"),
    "step07": tail(before, 8192),
    "step08": tail(step, 8192),
}
stretches.draw(
    "The last 512 of K=8192",
    rows,
    "K, from the start of the tail",
    range(0, 769, 64),
    (512, "the end"),
)

# %% [markdown]
# Count the MMAs: six in both rows. By the article's own table a short MMA takes the same 128 cycles
# as a long one, so the tensor cores gain nothing. The gain is in the top row. The folded tail ends
# exactly where stage 1 does, so stage 2, all zeros, is no longer loaded, waited for or given a slot
# in the ring. The next tile's first stage gets that slot sooner.

# %%
evidence.emulated_counts(
    [before, step], (256, 256, 8192), "mma_k", "mma_instructions", "tensor_core_cycles", "tma_loads"
)

# %% [markdown]
# ## Any K
#
# The article folds this one shape by hand. To fold them all, we need the rules for where an MMA may
# start.
#
# - A **short** MMA takes one whole atom of scales, and has no descriptor that can straddle two
#   stages. Both are satisfied if it starts on a multiple of 64.
# - A **long** MMA may begin at an atom or half-way through one, which is any multiple of 32.
#
# So 160 cannot be 96 + 64, which would start the short one at 96. It can be 64 + 96. With the short
# MMAs first, every multiple of 32 but 32 itself can be met exactly, and never by more MMAs than
# step07 issues.

# %%
rows = {f"K = {k}": tail(step, k) for k in range(192, 385, 32)}
stretches.draw("Seven tails", rows, "K", range(0, 385, 32))

# %% [markdown]
# In the tail of 224, the last MMA needs the last atom of one stage of scales and the first of the
# next. They must be neighbours in TMEM, so the plan gives that MMA a `window` of its own, and the
# scales are copied again from there. The main loop and the loaders are step07's. Only the plan is
# new:

# %%
step.source("k_extent")

# %%
step.verify(300, 520, 768 + 224)

# %% [markdown]
# One thing here rests on practice and not on the manual. The PTX ISA promises that a thread's MMAs
# accumulate in order only when they have the same shape. We rely on it across K=96 and K=64, as the
# article's kernel does on real hardware.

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
# Then check your sum against [solutions/08.py](solutions/08.py).
