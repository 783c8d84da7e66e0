# %% [markdown]
# # 24 · Hide the pass
#
# While the pass expands B, no tensor core does anything. At 4096³ that is nearly a tenth of
# [step 23](23_agree_on_an_order.ipynb)'s time. Yet the GEMM could start long before the pass ends,
# because its first wave of tiles reads only a few of B's panels. Here are the 16 × 16 tiles of that
# product, on 66 clusters:

# %%
import ladder
from common.display import diagrams
from common.display.diagrams import Box
from common.display.source import source_of
from ladder import show
from ladder.step24 import operands, producers

before, step = ladder.load("step23"), ladder.load("step24")
show.waves(step.roles.schedule, rows=16, columns=16, clusters=66, count=4)

# %% [markdown]
# So the pass shrinks to those first panels, and the rest of B is expanded *inside* the GEMM, ahead
# of its use. Who is free to do it? The producers' warpgroup has four warps, and only one lane of
# one of them has had a job. The other three now expand rows of B while the consumers multiply. Each
# value is still decoded once.
#
# A row that one CTA expands may be loaded by any other, so they keep count in global memory. One
# counter hands out the rows. One more for each panel says how many of its rows are finished.

# %%
diagrams.flow(
    "Spare warps in every CTA expand rows, and a loader waits only for the panel that it needs",
    {
        "next": Box("global memory", 0, "counter:\nthe next row", "look here"),
        "packed": Box("global memory", 1, "B in NVFP4", "memory"),
        "warps": Box("any CTA", 0.5, "three spare warps\nexpand a row each", "loads"),
        "done": Box("global memory ", 0, "counter: the panel's\nfinished rows", "look here"),
        "expanded": Box("global memory ", 1, "B in FP16", "memory"),
        "loader": Box("the tile's CTA", 0.5, "the loader", "loads"),
    },
    [
        ("next", "warps", "1. claim"),
        ("packed", "warps", ""),
        ("warps", "expanded", "2. store"),
        ("warps", "done", "3. add one"),
        ("done", "loader", "4. wait"),
        ("expanded", "loader", "5. TMA"),
    ],
)

# %%
source_of(producers.load_and_expand, producers.expand_rows, producers.expand_row)

# %% [markdown]
# The loader gains one wait, before a tile's first stage.

# %%
step.diff("load_stage")

# %% [markdown]
# ## Three ways to get this wrong
#
# **Waiting for a CTA that is not running.** If the rows were dealt out in advance, a loader could
# wait for a CTA that has no SM, perhaps because another stream's kernel holds it and is waiting in
# the same way. Here warps *claim* rows from the counter, so whichever CTAs are running can finish
# all of B.
#
# **Seeing the count before the data.** Stores by one SM need not become visible to another in the
# order in which they were made. So the add is a *release* and the loader's poll is an *acquire*:
# whoever sees the count also sees the stores before it. Then comes a *proxy fence*, because TMA
# does not read by the path that those stores took.
#
# **Stale counters.** They belong to one call, and the short pass clears them. There is no state for
# a replayed CUDA graph or a second stream to trip over.

# %%
source_of(operands.clear_and_expand)

# %% [markdown]
# The emulator tracks what is ordered before what, so `verify` also checks the second of these.

# %%
step.verify()

# %% [markdown]
# ## How much is hidden
#
# **Predict.** A wave is 66 tiles of 256 × 256, in raster groups 16 tiles high. How much of B must
# the GEMM wait for at 2048³, and how much at 8192³?

# %%
for side in (2048, 4096, 8192, 16384):
    rows = step.roles.operands.first_wave_rows(side, side, step.roles.geometry, sm_count=132)
    print(f"At {side}³ the GEMM waits for {rows / side:.0%} of B")

# %% [markdown]
# The rest is moved, and not repeated. The emulator confirms that nothing is written twice:

# %%
for each in (before, step):
    sectors = each.count(16, 1024, 128, sm_count=2)["global_store_sectors"]
    print(f"{each.name} writes {sectors * 32 // 1024} KB for a B of 1024 × 128")

# %%
show.bounds(before, step, (4096, 4096, 4096))

# %% [markdown]
# The overhead has shrunk with the pass. Our model does not see the work that the spare warps now
# do, so the measurement must decide.

# %%
show.throughput(step)

# %% [markdown]
# At 2048³ there is only one wave, so nothing can hide, and nothing is gained. At 4096³ our H100
# gains 4%. From 8192³ on, this is as fast as cuBLAS on operands that someone else has already
# expanded.
#
# Hiding the pass ties the kernel to its raster groups, since the panels of B must be wanted in the
# order in which they are expanded. That costs little:
# [the guide to the L2's sides](guides/l2_sides.ipynb) times other orders, among them step 09's.
#
# ## Exercise: fewer claims
#
# When K is short, a row is little work, and every row still costs a trip to the counter. Make each
# claim worth four rows. The rows from `args.head_rows` up to `args.b_rows` are left to expand, and
# their number need not be a multiple of four. `dsl.min(a, b)` works on run-time values.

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
# <details><summary>Hint 1</summary>
#
# The counter still gives 0, 1, 2 and so on. Let claim `i` stand for the four rows from
# `args.head_rows + 4 * i`.
#
# <details><summary>Hint 2</summary>
#
# Inside the `while`, add a `for row in range(first, last)`, where `last` stops at `args.b_rows`.
#
# <details><summary>Hint 3</summary>
#
# One answer is in [solutions/24.py](solutions/24.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [23 Agree on an order](23_agree_on_an_order.ipynb) · [The map](README.md) ·
# [25 Swap the operands](25_swap_the_operands.ipynb) →
