# %% [markdown]
# # 13 · A store warp
#
# Warp 0 has two jobs. It multiplies like the other seven, and it also sends each box and waits for
# old ones. Since all eight meet at a barrier around every box, its errands delay everyone.
#
# There is help at hand that costs nothing. Three warps of the load warp's group were launched only
# so that their registers could be taken, and they exit at once. Let one of them stay.

# %%
import ladder
from common.display import diagrams
from common.display.source import source_of
from ladder import show
from ladder.step10 import sass
from ladder.step13.store import run_store_warp, send_tile

before, step = ladder.load("step12"), ladder.load("step13")

multiplies = ["MMA"] * 7
diagrams.grid(
    "The twelve warps of a CTA",
    [[3, *[0] * 7, 1, -1, -1, -1], [*[0] * 8, 1, 2, -1, -1]],
    [
        ["MMA,\nstore", *multiplies, "load", "", "", ""],
        ["MMA", *multiplies, "load", "store", "", ""],
    ],
    across="warp",
    rows=["step12", "step13"],
    height=2,
)

# %% [markdown]
# ## Half a barrier
#
# The two sides talk through *named barriers*. Unlike `__syncthreads`, one of these counts only a
# stated number of warps, nine here. And a warp may take part in two ways: `sync` counts it and
# waits, while `arrive` counts it and walks on.
#
# | Barrier | Means | MMA warps | Store warp |
# |---|---|---|---|
# | `FREE` | the next buffer may be written | `sync` | `arrive` |
# | `READY` | all of it has been written | `arrive` | `sync` |
#
# A named barrier has no phase bit, so a warp must never arrive twice before the barrier opens once.
# The alternation guarantees it: between two of its arrivals at one barrier, each side has waited at
# the other.

# %%
step.source("store")

# %% [markdown]
# The store warp is never told where a box belongs. It walks the same schedule as everybody else,
# and takes the buffers in the same order.

# %%
source_of(run_store_warp, send_tile)

# %%
step.verify(strict=True)

# %% [markdown]
# ## What the MMA warps have left to do
#
# The two branches of the kernel are separate stretches of SASS, so we can count in the MMA warps'
# alone. `UTMASTG` starts a store, and `DEPBAR` is the wait for one.

# %%
for each in (before, step):
    opcodes = sass.mma_warps(each.sass)
    counts = (
        f"{sass.total(opcodes, op)} {op}" for op in ("UTMASTG", "DEPBAR", "BAR.SYNC", "BAR.ARV")
    )
    print(f"{each.name}: {', '.join(counts)}")

# %%
trace = step.count(128, 384, 512, sm_count=1, trace=True).trace
units = {"warp 8": "load warp", "warp 0": "warp 0", "warp 9": "store warp", "TMA": "TMA"}
diagrams.timeline("The store warp wakes only while a tile is leaving", trace, units)

# %% [markdown]
# The MMA warps can still be held up, at `FREE`, when all three buffers are in flight. But they no
# longer stop after writing a box. After the last one, each goes straight into the next tile without
# waiting for its slowest colleague. Colfax measured about one per cent.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: is a second helper needed?
#
# The load warp is idle most of the time too. Give it both jobs: for each tile, call `load_tile`
# from `ladder.step10.loader` and then `send_tile`. Before you run the check, predict what the
# tensor cores will be doing when the next tile begins.

# %%
from common.device import dsl
from ladder.step10.loader import run_loader
from ladder.step13.exercise import check


@dsl.jit
def load_and_store(cta):
    run_loader(cta)  # Write out its loop, and add the stores.


check(load_and_store)

# %% [markdown]
# [solutions/13.py](solutions/13.py) has the loop, and the answer.
