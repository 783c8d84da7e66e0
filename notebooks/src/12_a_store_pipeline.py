# %% [markdown]
# # 12 · A store pipeline
#
# On this GPU the sums live in the MMA warps' registers, so while those warps write a tile out, no
# one multiplies. Every cycle of the epilogue is a cycle of idle tensor cores.
#
# A tile leaves as four *boxes* of 64 × 64. The warps write a box into one of three buffers, and
# warp 0 hands it to TMA. A buffer must not be rewritten while TMA still reads it, and so far we
# have been more careful about that than we need be. After sending a box we at once wait for the
# *next* buffer, and at the end of each tile we wait for all of them.

# %%
import ladder
from common.display import diagrams
from common.display.source import source_of
from ladder import show
from ladder.step12 import waits

before, step = ladder.load("step11"), ladder.load("step12")

TILES = 3
old, new = (s.count(128, 128 * TILES, 512, sm_count=1, trace=True) for s in (before, step))
units = {"TMA": "TMA", "warp 0": "warp 0", "warp 7": "warp 7", "tensor cores": "tensor cores"}
diagrams.timeline("step11: three short tiles on one SM", old.trace, units)

# %% [markdown]
# Look at the end of each gap in the bottom row. The warps have nothing left to write, and the next
# tile's operands arrived long ago. They are waiting for buffers that they will not touch again
# until a whole main loop later.
#
# ## Wait at the last moment
#
# A wait costs only the part of the copy that has not finished yet, so the later it comes, the
# cheaper it is. Move each one to just before the write that needs it. The only wait for *all*
# stores that must stay is the one before the CTA exits and its shared memory vanishes.

# %%
source_of(type(before.roles.store), type(step.roles.store))

# %% [markdown]
# `wait_stores_read(pending=2)` means "all but my two newest stores have read their source". With
# three buffers used in turn, that frees exactly the one we want. It relies on the turns carrying on
# from one tile into the next: four boxes do not divide by three, so `drain` returns the number of
# the next buffer and does not start again at 0. Getting that wrong is a race which hardware would
# almost never show, and which the emulator reports on every run.

# %%
step.verify(strict=True)

# %%
diagrams.timeline("step12: the last stores overlap the next tile", new.trace, units)

# %% [markdown]
# The counters say the same. Cycles here are the emulator's rough ones, good for comparing only.

# %%
for each, run in ((before, old), (step, new)):
    drains = waits.times_passed(run, each.ptx, waits.DRAIN)
    stalled = waits.on_opcode(run, "barrier_wait_cycles", waits.WAIT_FOR_STORES)
    gaps = waits.gaps_between_tiles(run.trace, TILES)
    print(
        f"{each.name}: full drains: {drains}; cycles stalled on stores: {stalled:,}; "
        f"idle cycles between two tiles: {sum(gaps) / len(gaps):,.0f}"
    )

# %% [markdown]
# ## Does it show?
#
# Hardly, and it is worth seeing why. Our tiles above had K = 512. At K = 8192 a tile is 64 stages
# of about 1,000 cycles each, and the few hundred cycles saved are 1% of it at best. Colfax could
# not tell the gain from noise. The change pays where K is short, and it prepares the next step.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: one barrier a box
#
# The warps now meet twice for each box: once to learn that its buffer is free, and once to say that
# it is full. With more than one buffer, a single meeting can carry both messages. Work out which
# buffer it can vouch for, and how many stores warp 0 may then leave pending. `ladder.step10.store`
# has the pieces. A method that branches on `warp` needs `@dsl.jit`.

# %%
from ladder.step12.exercise import check
from ladder.step12.store import PipelinedStore


class OneBarrier(PipelinedStore):
    pass  # Override before_writing and after_writing.


check(OneBarrier())

# %% [markdown]
# If the race checker will not let you go, see [solutions/12.py](solutions/12.py).
