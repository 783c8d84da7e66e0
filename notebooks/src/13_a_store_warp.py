# %% [markdown]
# # 13 · A store warp
#
# Warp 0 has two jobs. It multiplies like the other seven, and it also sends each box of C and waits
# for old ones. The others cannot ignore that. Only the lane that started a TMA store can wait for
# it, so all eight warps meet at a barrier on either side of every box, and each meeting lasts until
# the slowest has come.
#
# We met this problem before, with loads, and the cure was a warp that does nothing else. Version 4
# in [Colfax's
# article](https://research.colfax-intl.com/optimizing-an-nvfp4-blockscaled-gemm-on-rtx-pro-6000-blackwell-gpu-sm120/)
# gives the stores one too. It costs nothing here. Three warps of the load warp's group were
# launched only so that their registers could be taken, and they exit at once. Let one of them stay.

# %%
import ladder
from common.display import diagrams
from common.display.style import UNITS
from common.display.tables import Table
from ladder import show
from ladder.step10 import sass
from ladder.step12.waits import gaps_between_tiles

before, step = ladder.load("step12"), ladder.load("step13")

multiplies = ["MMA"] * 7
diagrams.grid(
    "The twelve warps of a CTA",
    [[3, *[0] * 7, 1, -1, -1, -1], [*[0] * 8, 1, 2, -1, -1]],
    [
        ["MMA,\nstore", *multiplies, "load", "exit", "exit", "exit"],
        ["MMA", *multiplies, "load", "store", "exit", "exit"],
    ],
    across="warp",
    rows=["step12", "step13"],
    height=2,
    key={
        "multiplies": UNITS["MMA warps"],
        "starts loads": UNITS["loads"],
        "starts stores": UNITS["epilogue"],
        "has two jobs": UNITS["look here"],
    },
)

# %% [markdown]
# ## Half a barrier
#
# The two sides talk through *named barriers*. A CTA has sixteen, and `__syncthreads` is just the
# first. The others can be told to count only a stated number of warps, nine here. And a warp may
# take part in two ways: `sync` counts it and waits, while `arrive` counts it and walks on. That
# lets a warp give news without waiting for any.
#
# | Barrier | Means | MMA warps | Store warp |
# |---|---|---|---|
# | `FREE` | The next buffer may be written | `sync` | `arrive` |
# | `READY` | All of it has been written | `arrive` | `sync` |
#
# Each side waits only for what it needs to hear. The MMA warps need a free buffer, and the store
# warp needs a full one.
#
# **Predict.** A named barrier just counts. It cannot tell two arrivals of one warp from one arrival
# each of two warps. What stops a quick MMA warp from arriving at `READY` for two boxes, before a
# slow one has arrived for the first?
#
# <details><summary>Answer</summary>
#
# It must pass `FREE` in between, and that opens only when all nine warps have come, the slow one
# and the store warp included. Between two of its arrivals at one barrier, each side has waited at
# the other.
#
# </details>
#
# ## The change
#
# Two roles change. `store` is the MMA warps' half of the table, and `helpers` gains the store warp
# with the other half. That warp is never told where a box belongs. It walks the same schedule as
# everybody else and takes the buffers in the same order, so counting is enough to keep it in step.

# %%
step.diff()

# %%
step.verify()

# %% [markdown]
# ## What the MMA warps have left to do
#
# The MMA warps and the helpers run separate stretches of the machine code, so we can count in the
# MMA warps' alone. A tile is four boxes.

# %%
meanings = {
    "UTMASTG": "start a store",
    "DEPBAR": "wait for a store",
    "BAR.SYNC": "wait at a barrier",
    "BAR.ARV": "arrive and walk on",
}
opcodes = [sass.mma_warps(each.sass) for each in (before, step)]
Table(
    ["", before.name, step.name],
    [
        [f"{text} ({op})", *(sass.total(each, op) for each in opcodes)]
        for op, text in meanings.items()
    ],
    "Counted in the MMA warps' SASS.",
)

# %% [markdown]
# The stores have left, and half of the meetings have become mere arrivals. Does that shorten the
# pause between two tiles? Here are three short tiles on one SM again.

# %%
traces = {s.name: s.count(128, 384, 512, sm_count=1, trace=True).trace for s in (before, step)}
for name, trace in traces.items():
    print(f"{name}: {sum(gaps_between_tiles(trace, 3)) / 2:,.0f} modelled cycles between tiles")

units = {"warp 0": "MMA warp 0", "warp 9": "store warp", "tensor cores": "tensor cores"}
diagrams.timelines("The store warp wakes only while a tile is leaving", traces, units)

# %% [markdown]
# It does, a little. The MMA warps can still be held up, at `FREE`, when all three buffers are in
# flight. But they no longer stop *after* writing a box. After the last one, each goes straight into
# the next tile without waiting for its slowest colleague.
#
# ## Does it show?

# %%
show.bounds(before, step)

# %% [markdown]
# This picture is for 2k. The *overhead*, which is the time that nothing overlaps, shrinks a little
# with the MMA warps' share of the epilogue. Colfax measured a gain of about 1%, at 2k and at 16k. A
# difference so small is well within our model's error, so it can neither confirm that gain nor
# explain it.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: is a second helper needed?
#
# The load warp is idle most of the time too, so why not give it both jobs? The starter is its loop.
# Make it call `send_tile(cta, tile, buffer)` after loading each tile. That function returns the
# number of the next buffer, and the first is `dsl.Int32(0)`. Before you run the check, predict what
# the tensor cores will be doing when the next tile begins.

# %%
from common.device import dsl, tma
from common.device.ring import Cursor
from ladder.step10.loader import load_tile
from ladder.step13.exercise import check
from ladder.step13.store import send_tile


@dsl.jit
def load_and_store(cta):
    cursor = Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        cursor = load_tile(cta, tile, cursor)
        tile = cta.roles.schedule.next(cta, tile)


check(load_and_store)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Carry `buffer` round the loop as `cursor` is carried: set it before the loop, and assign to it
# inside.
#
# <details><summary>Hint 2</summary>
#
# Shared memory must outlive the last store, so end with `tma.wait_stores_read(pending=0)`.
#
# <details><summary>Hint 3</summary>
#
# It works, but while the warp serves the epilogue it loads nothing, so every tile starts with an
# empty ring. The checker's count of idle cycles shows that. Its estimate does not, since the model
# cannot see waits. Ours is [solutions/13.py](solutions/13.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [12 A store pipeline](12_a_store_pipeline.ipynb) · [The map](README.md) · [14 Scales without
# conflicts](14_scales_without_conflicts.ipynb) →
