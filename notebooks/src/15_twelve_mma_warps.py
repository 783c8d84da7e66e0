# %% [markdown]
# # 15 · Twelve MMA warps
#
# Since [step 11](11_tile_swizzle.ipynb) we have been polishing, and the smallest shape is still far
# from the peak. No profile of one SM will show why, because the SMs that lose the time are those
# that have finished.
#
# A 2048 × 2048 product is 256 tiles. An RTX PRO 6000 does 188 of them at once, and then the other
# 68 while 120 SMs look on. Make the tile half as tall again, and there are only 176. Each takes
# half as long again, but they all run together.

# %%
import ladder
from common.display.tables import Table
from common.runtime.gpu import current_gpu
from ladder import show
from ladder.show import sm120 as show_sm120
from ladder.step15.waves import rows_an_sm

before, step = ladder.load("step14"), ladder.load("step15")
tiles = {"128 × 128": before.roles.geometry, "192 × 128": step.roles.geometry}

gpu = current_gpu()
name, sm_count = (
    (f"your {gpu.name}", gpu.sm_count) if step.runs_on(gpu) else ("an RTX PRO 6000", 188)
)
show_sm120.occupancy(2048, 2048, tiles, name, sm_count)

# %% [markdown]
# ## Making it fit
#
# We grow the tile by adding warps, six down instead of four, so that each does exactly the work
# that it did before. Three budgets have to give.
#
# - **Registers.** Sixteen warps share the SM's 65,536. With 32 for each helper thread, an MMA
#   thread gets 160 where it had 232. The loop turns out to need no more.
# - **Shared memory.** Stages and boxes both grow, so there is one fewer of each.
# - **A's scales.** A tile of 192 rows would start in the middle of every other 128-row atom. Atoms
#   of 96 rows fit, and put neighbouring rows three banks apart, which is free of conflicts too.

# %%
step.diff()

# %%
show.shared_memory(step)

# %%
step.verify()

# %% [markdown]
# A taller tile also shares each piece of B among more rows, which helps the large shapes a little:

# %%
for each in (before, step):
    counters = each.count(384, 128, 256)
    print(
        f"{each.name}: {counters['tma_load_bytes']:,} bytes loaded, "
        f"{counters['excess_shared_wavefronts']} excess wavefronts, "
        f"{each.build().spill_bytes} bytes of spills"
    )

# %%
show.throughput(step)

# %% [markdown]
# ## Do not copy this to your GPU
#
# The gain at 2k rests on 176 being a little less than 188. An RTX 5090 is the same chip with 170
# SMs enabled. Six tiles are left over, and they cost a whole second wave of the *longer* kind.

# %%
show_sm120.occupancy(2048, 2048, tiles, "an RTX 5090", 170)

# %% [markdown]
# Here is the time of the tall tile over that of the short one, counted from waves alone. Below 1
# the tall tile wins. No one choice is right everywhere, which is the case for
# [the next step](16_autotuning.ipynb).

# %%
sides = (1024, 1536, 2048, 3072, 4096, 8192)
rows = []
for card, sms in {"RTX PRO 6000": 188, "RTX 5090": 170, "DGX Spark": 48}.items():
    times = ([rows_an_sm(side, side, tile, sms) for tile in tiles.values()] for side in sides)
    rows.append([f"{card}, {sms} SMs", *(f"{tall / short:.2f}" for short, tall in times)])
Table(["M = N", *map(str, sides)], rows)

# %% [markdown]
# ## Exercise: 256 rows
#
# A still taller tile would load less again. Find a `Geometry` with `tile_m=256` that keeps three
# stages, fits in 99 KB and does not spill. Adding yet more warps is not the way.

# %%
from ladder.step10.geometry import Geometry
from ladder.step15.exercise import check

check(Geometry(tile_m=256))

# %% [markdown]
# One that works is in [solutions/15.py](solutions/15.py).
