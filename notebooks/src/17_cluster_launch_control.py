# %% [markdown]
# # 17 · Cluster launch control
#
# So far every CTA has known its tiles from the start: its own number, and then every 188th. That is
# a *static* schedule, and it is perfect while all SMs are equally fast and all of them are ours. In
# a real program they may not be. If another stream's kernel holds one SM for a while, that SM's
# whole share is done late, and the product waits for it.
#
# A *dynamic* schedule gives the next tile to whichever SM is free first.
#
# **Predict.** Four SMs have twelve tiles to do, and one of them is busy elsewhere for as long as
# three tiles take. When is the product finished under each schedule?

# %%
import collections

import ladder
from common.display import diagrams, stretches
from common.display.diagrams import Box
from common.display.source import source_of
from common.display.stretches import Stretch
from common.display.style import UNITS
from ladder import show
from ladder.step17.schedule import Stealing

before, step = ladder.load("step16"), ladder.load("step17")

rows = {}
for schedule in ("static", "dynamic"):
    free_at, work = [0, 0, 0, 3], [[], [], [], [Stretch(0, 3, "another kernel", UNITS["idle"])]]
    for tile in range(12):
        sm = tile % 4 if schedule == "static" else free_at.index(min(free_at))
        work[sm].append(
            Stretch(free_at[sm], free_at[sm] + 1, f"tile {tile}", UNITS["tensor cores"])
        )
        free_at[sm] += 1
    rows |= {f"{schedule}, SM {sm}": tiles for sm, tiles in enumerate(work)}
stretches.draw("A sketch: twelve tiles, and one SM that comes late", rows, "time, in tiles")

# %% [markdown]
# At six, and at four. The GPU's own launcher is a dynamic scheduler: launch one CTA for each tile,
# and it starts the next wherever there is room. But then each tile pays for a CTA's start and
# begins with an empty ring, which is what a persistent kernel was meant to avoid.
#
# *Cluster launch control*, new in Blackwell, gives us both. We launch a CTA for every tile. When a
# running CTA wants more work, it *cancels* one that has not started, learns that CTA's number, and
# does its tile. It is the eighth and last version in [Colfax's
# article](https://research.colfax-intl.com/optimizing-an-nvfp4-blockscaled-gemm-on-rtx-pro-6000-blackwell-gpu-sm120/).

# %%
diagrams.flow(
    "How a CTA learns its next tile",
    {
        "ask": Box("load warp", 0.5, "has started the\ntile's last load", "loads"),
        "queue": Box("the GPU's launcher", 0.5, "CTAs that have\nnot started", "idle"),
        "answer": Box("shared memory", 0.5, "16 bytes: a CTA's\nnumber, or none", "memory"),
        "mma": Box("every warp", 0, "next tile", "MMA warps"),
        "exit": Box("every warp", 1, "exit", "idle"),
    },
    [
        ("ask", "queue", "try_cancel"),
        ("queue", "answer", "lands on an\nmbarrier"),
        ("answer", "mma", "granted"),
        ("answer", "exit", "refused"),
    ],
)

# %% [markdown]
# ## Asking, and hearing
#
# The answer arrives the way a TMA load does, in shared memory and counted on a barrier, so it gets
# a small ring of its own. The load warp asks, since it is the first to need a new tile. It asks as
# late as it can, after starting the current tile's last load, so that the stages still in the ring
# cover the wait.

# %%
step.diff("helpers")

# %% [markdown]
# The MMA warps and the store warp are unchanged. They have always asked the schedule for the next
# tile, and now it reads the answer where it used to add 188. The cancelled CTA's number still goes
# through the strips of [step 11](11_tile_swizzle.ipynb), so waves stay square if CTAs are handed
# out roughly in order.

# %%
source_of(Stealing.first, Stealing.next)

# %%
step.verify()

# %% [markdown]
# ## Once, whatever happens
#
# The instruction promises little. It may cancel any waiting CTA, and may refuse although some are
# left. A refused CTA must not ask again, so it exits, and the GPU starts a fresh one in its place.
# The kernel has to be right through all of that, and it is: each CTA either starts and does its own
# tile, or is cancelled by exactly one other, which does the tile for it.
#
# Under every seed but 0 the emulator takes all those liberties. Each row below is the same twelve
# tiles on three SMs, and `count` checks every value of C.

# %%
seeds, shares = range(5), []
for seed in seeds:
    counters = step.count(576, 512, 64, sm_count=3, races=True, trace=True, seed=seed)
    # A CTA asks once for each tile that it computes.
    asked = collections.Counter(s.cta for s in counters.trace if s.unit == "launch control")
    shares.append([asked[cta] for cta in range(12)])

diagrams.grid(
    "How many tiles each CTA computed",
    [[0 if tiles else 1 for tiles in row] for row in shares],
    [[tiles or "" for tiles in row] for row in shares],
    across="CTA",
    rows=[f"seed {seed}: {sum(row)} tiles" for seed, row in zip(seeds, shares, strict=True)],
    key={"ran": UNITS["tensor cores"], "was cancelled": "#DDDDDD"},
)

# %% [markdown]
# ## The top of the article's ladder
#
# **Predict.** A benchmark has the GPU to itself, and all of its tiles are alike. What will this
# step gain there?
#
# <details><summary>Answer</summary>
#
# Nothing, since there is no imbalance to mend. Colfax's last version ties with the one before. Nor
# does it cure the half-empty wave of [notebook 15](15_twelve_mma_warps.ipynb): it moves whole tiles
# about, and cannot divide one.
#
# </details>

# %%
show.bounds(before, step)

# %% [markdown]
# The bounds agree, since the model also assumes that the GPU is all ours. What this step is for
# does not show in them.

# %%
show.throughput(step)

# %% [markdown]
# Choose this step when the GPU is shared between streams, and step 16 otherwise. It is the one step
# that Hopper cannot rehearse, for lack of the instruction, so it has run in the emulator only.
#
# Look back at where the gains were. Two changes mattered, the order of the tiles and their size,
# and neither touched the main loop. Both came from counting what the whole GPU does. If you have an
# SM120 card, `ladder report` measures all of these steps and makes a record that you can send us.
#
# ## Exercise: ask early
#
# If answers were slow, the ring would run dry while the load warp waited for one. Make it claim the
# next tile *before* it loads the current one, taking care that it never asks after a refusal. Then
# consider what your version may do at 2k, where 176 CTAs are still being started on 188 SMs.

# %%
from common.device import dsl
from common.device.ring import Cursor
from ladder.step10.loader import load_tile
from ladder.step17.exercise import check
from ladder.step17.schedule import claim_next


@dsl.jit
def claim_and_load(cta):
    cursor = Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        cursor = load_tile(cta, tile, cursor)
        claim_next(cta, tile)
        tile = cta.roles.schedule.next(cta, tile)


check(claim_and_load)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# `claim_next` only sends the request. It is `schedule.next` that waits for the answer, so the two
# need not stand together.
#
# <details><summary>Hint 2</summary>
#
# At 2k, the first CTA to start could cancel one that an idle SM was just about to run. It would
# then do two tiles in turn, and double the time of the product. That is why ours asks late. The
# reordered loop is [solutions/17.py](solutions/17.py).
#
# </details>
# </details>
#
# ---
#
# ← [16 Autotuning](16_autotuning.ipynb) · [The map](README.md) ·
# [18 A narrow tile](18_a_narrow_tile.ipynb) →
