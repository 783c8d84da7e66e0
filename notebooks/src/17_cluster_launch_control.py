# %% [markdown]
# # 17 · Cluster launch control
#
# So far every CTA has known its tiles from the start: its own number, then every 188th. That is
# perfect while all SMs are equally fast and all of them are ours. If another kernel holds one SM
# for a while, that SM's whole share is done late, and the product waits for it.
#
# Launching one CTA for each tile would balance itself, but each tile would then pay for a CTA's
# start and an empty ring. Blackwell offers both halves. Launch a CTA for every tile, and let a
# running CTA *cancel* one that has not started, and do that tile itself.

# %%
import collections

import ladder
from common.display import diagrams
from common.display.diagrams import Box
from common.display.source import source_of
from ladder import show
from ladder.step17.schedule import claim_next, load_and_claim

step = ladder.load("step17")

diagrams.flow(
    "How a CTA learns its next tile",
    {
        "ask": Box("load warp", 0.5, "has started the\ntile's last load"),
        "queue": Box("the GPU's launcher", 0.5, "CTAs that have\nnot started"),
        "answer": Box("shared memory", 0.5, "16 bytes: a CTA's\nnumber, or none"),
        "mma": Box("every warp", 0, "next tile"),
        "exit": Box("every warp", 1, "exit"),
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
# The answer arrives the way a TMA load does, so it gets a small ring of its own. The load warp
# asks, because it is the first to need a new tile. It asks late, when the stages already in flight
# are just enough to cover the wait.

# %%
source_of(load_and_claim, claim_next)

# %% [markdown]
# The MMA warps and the store warp are unchanged. They always asked the schedule for the next tile,
# and now it reads the answer where it used to add. The cancelled CTA's number still goes through
# step 11's strips.

# %%
step.source("schedule")

# %%
step.verify(strict=True)

# %% [markdown]
# ## Once, whatever happens
#
# The instruction promises little. It may cancel any waiting CTA, and may refuse although some are
# left. A refused CTA must not ask again, so it exits, and the GPU starts a fresh one in its place.
# Under every seed but 0 the emulator takes all those liberties. Each row below is the same twelve
# tiles on three SMs.

# %%
seeds, shares = range(5), []
for seed in seeds:
    counters = step.count(576, 512, 64, sm_count=3, races=True, trace=True, seed=seed)
    # A CTA asks once after each tile. `count` has checked every output.
    asked = collections.Counter(s.cta for s in counters.trace if s.unit == "launch control")
    shares.append([asked[cta] for cta in range(12)])
    print(f"seed {seed}: {len(asked)} CTAs ran, and stored {counters['tma_stores'] // 4} tiles")

diagrams.grid(
    "The tiles that each CTA computed. Grey CTAs were cancelled",
    [[0 if tiles else -1 for tiles in row] for row in shares],
    [[tiles or "" for tiles in row] for row in shares],
    across="CTA",
    rows=[f"seed {seed}" for seed in seeds],
)

# %% [markdown]
# ## The top of this ladder
#
# A benchmark has the GPU to itself and all its tiles are alike, so there is no imbalance to mend,
# and Colfax's last version ties with the one before. Choose it when the GPU is shared between
# streams. This is also the one step that Hopper cannot rehearse, since it lacks the instruction: it
# has run in the emulator only.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: ask early
#
# If answers were slow, the ring would drain while the load warp waited for one. Make it claim the
# next tile *before* it loads the current one, taking care that it never asks after a refusal. Then
# consider what your version may do at 2k, where 176 CTAs are still being started on 188 SMs.

# %%
from common.device import dsl
from ladder.step17.exercise import check


@dsl.jit
def claim_and_load(cta):
    load_and_claim(cta)  # Copy its loop from above, and reorder it.


check(claim_and_load)

# %% [markdown]
# Ours is [solutions/17.py](solutions/17.py).
