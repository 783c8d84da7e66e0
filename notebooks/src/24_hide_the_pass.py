# %% [markdown]
# # 24 · Hide the pass
#
# While the pass expands B, no tensor core does anything. At 4096³ that is nearly a tenth of the
# time. Yet the GEMM could start long before the pass ends: its first wave of tiles reads only a
# few of B's panels.

# %%
import ladder
from ladder import show
from ladder.hopper import figures

before, step = ladder.load("step23"), ladder.load("step24")
show.waves(step.roles.schedule, rows=16, columns=16, clusters=66, count=4)

# %% [markdown]
# So the pass shrinks to those first panels, and the rest is expanded *inside* the GEMM, a wave or
# more ahead of its use. Who is free to do it? The producers' warpgroup has four warps, and only one
# lane of one of them has had a job. Each value is still decoded once.

# %%
step.source("produce", "load_stage")

# %% [markdown]
# ## Three ways to get this wrong
#
# **Waiting for a CTA that is not running.** If rows were dealt out in advance, a loader could wait
# for a CTA that has no SM, perhaps because another stream's kernel holds it and is waiting in the
# same way. Here warps *claim* rows from a counter. Whoever runs can finish all of B.
#
# **Seeing the count before the data.** The add is a release and the loader's poll is an acquire.
# Then comes a proxy fence, because TMA does not read by the path that the stores took.
#
# **Stale counters.** They belong to one call, and the short pass clears them, so there is no state
# for a replayed graph or a second stream to trip over.

# %%
step.source("operands")

# %%
step.verify()

# %% [markdown]
# ## How much is hidden
#
# The emulator confirms that nothing is written twice, and the plan says how much of it must still
# come first.

# %%
for each in (before, step):
    sectors = each.count(16, 1024, 128, sm_count=2)["global_store_sectors"]
    print(f"{each.name} writes {sectors * 32 // 1024} KB for a B of 1024 × 128")

for side in (2048, 4096, 8192, 16384):
    rows = step.roles.operands.first_wave_rows(side, side, step.roles.geometry, sm_count=132)
    print(f"At {side}³ the GEMM waits for {rows / side:.0%} of B")

# %%
show.throughput(step)

# %% [markdown]
# At 2048³ there is only one wave, so nothing can hide. Beyond that, this is about as fast as
# cuBLAS on operands that someone else has already expanded.
#
# ## Does the L2 have to be owned?
#
# Hiding the pass ties us to the bands, so first we checked that no other order is better. An H100's
# L2 has two sides, as a GB300's has, and step 23 can run on [step 09](09_l2_ownership.ipynb)'s
# probe and route table unchanged. Its own order, in the first bar, is bands.

# %%
figures.bars("tile-orders")

# %%
figures.dram_reads(8192)

# %% [markdown]
# Leaving row-major matters, and after that little does. Ownership sends less between the sides, but
# at 8192³ reads as much from DRAM as plain pockets. These tensor cores are a ninth as fast as a
# GB300's, so the L2 is seldom what they wait for. [docs/hopper.md](../docs/hopper.md) has the
# simulation's error at each size.
#
# ## Exercise: fewer claims
#
# When K is short, a row is so little work that the trip to the counter takes longer. Make each
# claim worth four rows. The rows that are left need not be a multiple of four.

# %%
from common.device import counter, dsl
from ladder.step21.loader import only_load
from ladder.step24.exercise import check
from ladder.step24.producers import expand_row


@dsl.jit
def produce(cta, warp):
    args = cta.args
    if warp == 0:
        only_load(cta, warp)
    else:
        row = args.head_rows + counter.claim(args.counters)
        while row < args.b_rows:
            expand_row(cta, row)
            row = args.head_rows + counter.claim(args.counters)


check(produce)

# %% [markdown]
# One answer is in [solutions/24.py](solutions/24.py).
